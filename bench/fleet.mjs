// What a fleet adds to a job's start, and what it asks of Valkey: three hosts of eight cards, at the default heartbeat.
import { mkdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { Seal } from "../dist/fleet/hosts/seal.js";
import { Cards } from "../test/rig/cards.mjs";
import { installNvidiaSmi } from "../test/rig/nvidia-smi.mjs";
import { interleave, percentile, pick, show, timeMs } from "./measure.mjs";
import { program, until } from "./rig.mjs";

const NAMES = ["a", "b", "c"];
const SECRET = "the-secret-of-the-benchmark-and-no-other";
const IDLE_S = 60;
const [SAMPLES, BURST] = [40, 1000];

async function startHosts(rig, url) {
  const cards = new Cards(rig.folder);
  const gpu = (_, index) => ({
    uuid: `GPU-${index}000abcd-0000-0000-0000-000000000000`,
    name: "RTX 4090",
    totalMib: 24_576,
  });
  cards.update({ gpus: Array.from({ length: 8 }, gpu) });
  mkdirSync(rig.path("bin"));
  rig.cleanUps.push(installNvidiaSmi(cards, rig.path("bin")));
  const models = Object.fromEntries(
    [..."0123456789"].map((nth) => [`model-${nth}`, { cmd: "true ${PORT}", vram: "8G" }]),
  );
  const hosts = [];
  for (const name of NAMES) {
    const config = { budget: { memory: "off", cpus: 8 }, models, fleet: { url, name, secret: SECRET } };
    hosts.push(
      await rig.daemon(config, name, { PATH: `${rig.path("bin")}:${rig.env.PATH}`, HOTDESK_NVML: "/none" }),
    );
  }
  await until(async () => (await hosts[0].api("/hosts")).hosts.length === NAMES.length);
  return hosts;
}

export default async function measure(rig) {
  const flags = ["--bind", "127.0.0.1", "--appendonly", "yes"];
  const valkey = await rig.server((port) => [program("valkey-server"), "--port", `${port}`, ...flags]);
  const redis = new Redis(valkey.port, "127.0.0.1");
  rig.cleanUps.push(() => redis.disconnect());
  const [origin] = await startHosts(rig, `redis://127.0.0.1:${valkey.port}`);
  const submit = (fields) => origin.api("/workloads", { kind: "job", cwd: rig.folder, ...fields });

  async function load(work, count) {
    const read = async () => {
      const info = await redis.info("everything");
      const field = (name) => Number(info.match(new RegExp(`^${name}[:=]([\\d.]+)`, "m"))?.[1] ?? 0);
      return {
        "commands, with those of scripts": field("total_commands_processed"),
        "rows published": field("cmdstat_publish:calls"),
        "KiB in": field("total_net_input_bytes") / 1024,
        "KiB out": field("total_net_output_bytes") / 1024,
        "ms of Valkey's CPU": 1000 * (field("used_cpu_sys") + field("used_cpu_user")),
      };
    };
    const before = await read();
    await work();
    return Object.fromEntries(
      Object.entries(await read()).map(([what, after]) => [what, (after - before[what]) / count]),
    );
  }

  /** From the call to the job's first instruction. The pause lets each change be published by itself. */
  async function delayMs(fields) {
    const startMs = performance.timeOrigin + performance.now();
    const { ids } = await submit({ command: ["sh", "-c", "date +%s%N >started"], ...fields });
    await origin.api(`/workloads/${ids[0]}/wait`);
    await sleep(120);
    return Number(readFileSync(rig.path("started"), "utf8")) / 1e6 - startMs;
  }
  const sample = (fields) => async () => {
    const delays = [];
    while (delays.length < SAMPLES) delays.push(await delayMs(fields));
    return delays;
  };
  const delays = await interleave({ "with no --host": sample({}), "--host b": sample({ host: "b" }) });
  show(
    "From a submission to the job's start, in ms: p50",
    pick(delays, (round) => percentile(round, 0.5)),
  );
  const all = Object.entries(delays).map(([name, rounds]) => [name, percentile(rounds.flat(), 0.99)]);
  show("The same: p99 of all rounds", Object.fromEntries(all));

  show(
    "Valkey's load for each idle host and minute",
    await load(() => sleep(IDLE_S * 1000), (NAMES.length * IDLE_S) / 60),
  );
  const alone = async () => {
    for (let count = 0; count < SAMPLES; count++)
      await origin
        .api(`/workloads/${(await submit({ command: ["sleep", "0.3"], host: "b" })).ids[0]}/wait`)
        .then(() => sleep(200));
  };
  show("Valkey's load for each job, one at a time", await load(alone, SAMPLES));
  let burstMs;
  const burst = async () => {
    burstMs = await timeMs(async () => {
      const { ids } = await submit({ command: ["true"], host: "any", array: `1-${BURST}` });
      for (const id of ids) await origin.api(`/workloads/${id}/wait`);
    });
  };
  show(`Valkey's load for each job of an array of ${BURST}`, {
    ...(await load(burst, BURST)),
    "jobs a second": (1000 * BURST) / burstMs,
  });

  const [seal, row] = [new Seal(SECRET), await redis.hget("hotdesk:hosts", "b")];
  const openMs = await timeMs(() => Array.from({ length: 2000 }, () => seal.open(["row"], row).name));
  const mirrored = await redis.memory("USAGE", "hotdesk:jobs:a", "SAMPLES", 0);
  show("Sizes", {
    "KiB of a row": row.length / 1024,
    "ms for a host to open a row": openMs / 2000,
    "KiB of a job in the mirror": mirrored / (await redis.hlen("hotdesk:jobs:a")) / 1024,
  });
}
