// The longest delay of a request to a loaded model, while a command works on up to 100,000 jobs.
// CASES=stop,usage runs only those. A client follows the event stream throughout, and two `notify` targets get every event.
// The case `fleet` has a daemon of its own, and needs valkey-server.
import { once } from "node:events";
import { createServer, get } from "node:http";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { withDatabase } from "../dist/store/database.js";
import { figure, judge, timeMs } from "./measure.mjs";
import { CLI, here, Missing, program, until } from "./rig.mjs";
import { modelOn, nodeUpstream } from "./upstream.mjs";

const [ARRAY, QUEUE, SPANS] = [10_000, 100_000, 300_000];
const WHOLE_ARRAY = ["--array", `1-${ARRAY}`];
const HUNDRED = Array.from({ length: 100 }, (_, nth) => `value-${nth}`).join();
const SWEEP = ["--param", `a=${HUNDRED}`, "--param", `b=${HUNDRED}`];
const CHANGES = ["--hold", "--release", "--priority 5 --memory 1G --array-limit 4"];

/** Each case calls `probe` for what it measures, and first brings the queue to the length that it needs. */
const CASES = {
  async submit({ probe, submit, empty }) {
    await empty();
    await probe("submit 6 arrays", () => submit(6, "plain", WHOLE_ARRAY));
    await probe("submit 2 sweeps", () => submit(2, "sweep", SWEEP));
    await probe("submit 2 arrays --after", () => submit(2, "later", [...WHOLE_ARRAY, "--after", "plain"]));
  },
  async list({ probe, probeCommand, fill, api, url }) {
    await fill();
    await probeCommand("status");
    await probeCommand("status --json");
    await probeCommand("why plain");
    await probeCommand("slurm squeue");
    await probe("a search by name", () => api("/workloads?name=[77]&max_queued=50"));
    await probe("/metrics", async () => (await fetch(`${url}/metrics`)).text());
  },
  async update({ probeCommand, fill }) {
    await fill();
    for (const change of CHANGES) await probeCommand(`update plain ${change}`);
  },
  async backup({ probeCommand, fill }) {
    await fill();
    await probeCommand("backup backup.db");
  },
  async stop({ probe, probeCommand, fill, pruned }) {
    await fill();
    await probeCommand("stop --queued");
    await probe("pruning the history after that", pruned);
  },
  async stopByIds({ probe, empty, fill, api }) {
    await empty();
    await fill();
    const first = Number((await api("/workloads?max_queued=1")).workloads.at(-1).id);
    const ids = Array.from({ length: QUEUE }, (_, nth) => `${first + nth}`);
    await probe("stop 100,000 jobs by their IDs", () => api("/stop", { ids }));
  },
  async history({ probe, probeCommand, hotdesk, submit, empty, api }) {
    await empty();
    await submit(1, "past", WHOLE_ARRAY);
    await probeCommand("stop past");
    await probeCommand("history");
    await probeCommand("history --limit 10000 --json");
    await probeCommand("history --name nothing");
    await probeCommand("slurm sacct");
    await probeCommand("rerun past");
    const { jobs } = await api("/workloads/past/array");
    await hotdesk("stop", "past");
    const after = jobs.map(({ id }) => id);
    await probe("submit --after an ended array", () =>
      api("/workloads", { kind: "job", command: ["/bin/true"], array: `1-${ARRAY}`, after }),
    );
  },
  async dependants({ probe, submit, empty, api, queued }) {
    await empty();
    const job = { kind: "job", command: ["/bin/false"], cpus: 0, hold: true };
    const [id] = (await api("/workloads", job)).ids;
    await submit(QUEUE / ARRAY - 1, "doomed", [...WHOLE_ARRAY, "--after", id]);
    await probe("a job fails, and 90,000 waited", async () => {
      await api("/update", { ids: [id], hold: false });
      await until(async () => (await queued()) === 0, 200);
    });
  },
  async usage({ probe, probeCommand, api, home }) {
    const sql = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${SPANS})
      INSERT INTO spans SELECT NULL, 'GPU-' || (i % 8), i, 'job', 'train', 'user' || (i % 20), 'project' || (i % 7),
        24576, 8192, 6000, 80, ?1 - (${SPANS} - i) * 8000 - 60000, ?1 - (${SPANS} - i) * 8000, 0 FROM n`;
    withDatabase(join(home, "hotdesk.db"), { readOnly: false, timeout: 5000 }, (queries) =>
      queries.run(sql, Date.now()),
    );
    // Within this time the daemon has copied the new rows out of the write-ahead log.
    await sleep(2500);
    await probeCommand("usage");
    await probe("reading a month's spans for the timeline", () => api("/timeline?since=30d"));
  },
};

/** An origin can have 20,000 unfinished fleet jobs. This one is the only host of its fleet. */
async function fleetCase(rig) {
  const valkey = await rig.server((port) => [
    ...[program("valkey-server"), "--port", `${port}`],
    ...["--bind", "127.0.0.1", "--save", ""],
  ]);
  const secret = "the-secret-of-the-benchmark-and-no-other";
  const fleet = { url: `redis://127.0.0.1:${valkey.port}`, name: "a", secret };
  const daemon = await startDaemon(rig, { fleet }, "origin");
  const { probe, probeCommand, delaysMs } = await startProbing(rig, daemon, "with fleet jobs, during");
  await probe("submit a sweep --host any", () => daemon.submit(1, "sweep", [...SWEEP, "--host", "any"]));
  await probe("submit an array --host any", () =>
    daemon.submit(1, "plain", [...WHOLE_ARRAY, "--host", "any"]),
  );
  await probeCommand("status");
  await probeCommand("status --json");
  for (const change of CHANGES) await probeCommand(`update plain ${change}`);
  await probeCommand("stop --queued");
  await probe("pruning the history after that", daemon.pruned);
  await probeCommand("rerun plain");
  const job = { kind: "job", command: ["/bin/false"], hold: true, host: "any" };
  await daemon.hotdesk("stop", "plain");
  const [id] = (await daemon.api("/workloads", job)).ids;
  await daemon.submit(1, "doomed", [...WHOLE_ARRAY, "--host", "any", "--after", id]);
  await probe("a job is stopped, and 10,000 waited", async () => {
    await daemon.api("/stop", { ids: [id] });
    await until(async () => (await daemon.api("/workloads?max_queued=1")).workloads.length <= 2, 200);
  });
  judge("the longest with fleet jobs, in ms", [Math.max(...delaysMs)], { most: 100 });
}

/** Resolves to the URL of a webhook that never answers, so that its events stay in the outbox. */
async function silentWebhook(rig) {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  rig.cleanUps.push(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

async function startDaemon(rig, config = {}, name = undefined) {
  const webhook = await silentWebhook(rig);
  const daemon = await rig.daemon(
    {
      budget: { cpus: 1 },
      models: { chat: await modelOn(rig, nodeUpstream) },
      notify: ["each", "summary"].map((arrays) => ({
        url: `${webhook}/${arrays}`,
        arrays,
        on: ["queued", "ended"],
      })),
      ...config,
    },
    name,
  );
  const { api, home, url } = daemon;
  await api("/models/chat/load", {});
  // This job has the only CPU, so all others stay queued.
  await api("/workloads", { kind: "job", command: ["sleep", "3600"], cpus: 1 });
  get({ socketPath: join(home, "control.sock"), path: "/api/v1/events?changes=true" }, (events) =>
    events.resume(),
  ).on("error", () => undefined);

  const hotdesk = (...words) => rig.run([process.execPath, CLI, ...words], { HOTDESK_HOME: home });
  const submit = async (count, name, flags) => {
    const command = ["/bin/true", ...(flags.includes("--param") ? ["{a}", "{b}"] : [])];
    for (let nth = 0; nth < count; nth++) await hotdesk("submit", "--name", name, ...flags, "--", ...command);
  };
  const queued = async () => (await api("/hosts")).hosts[0].queued;
  const isPruned = async () => (await api(`/history?limit=1&offset=${ARRAY + 1000}`)).workloads.length === 0;
  return {
    ...{ api, home, url, pid: daemon.pid, hotdesk, submit, queued },
    fill: async () => submit((QUEUE - (await queued())) / ARRAY, "plain", WHOLE_ARRAY),
    empty: () => api("/stop", { queued: true }),
    pruned: () => until(isPruned, 500),
  };
}

async function startProbing(rig, daemon, heading) {
  const stdio = ["ignore", "ignore", "inherit", "ipc"];
  const prober = rig.start(
    [process.execPath, here("peers/prober.mjs"), daemon.url, `${daemon.pid}`],
    {},
    stdio,
  );
  const longestSinceLast = async () => {
    prober.send("report");
    return (await once(prober, "message"))[0];
  };
  const row = (what, ...figures) =>
    console.log(`  ${what.padEnd(54)}${figures.map((one) => one.padStart(14)).join("")}`);
  const delaysMs = [];
  const probe = async (what, work) => {
    await longestSinceLast();
    const tookMs = await timeMs(work);
    const { ms, cpuMs } = await longestSinceLast();
    row(what, ...[ms, cpuMs, tookMs].map(figure));
    delaysMs.push(ms);
  };
  const probeCommand = (line) => probe(line, () => daemon.hotdesk(...line.split(" ")));

  // The first requests are slow, until their code has been compiled.
  await sleep(1000);
  console.log("\nThe longest delay of a request to a loaded model, in ms");
  row(heading, "delay", "daemon's CPU", "it took");
  await probe("nothing", () => sleep(2000));
  return { probe, probeCommand, delaysMs, prober };
}

export default async function measure(rig) {
  const known = [...Object.keys(CASES), "fleet"];
  const names = process.env.CASES?.split(",") ?? known;
  if (!names.every((name) => known.includes(name)))
    throw new Missing(`CASES can name only ${known.join(", ")}`);
  const ofOneHost = names.filter((name) => name !== "fleet");
  if (ofOneHost.length > 0) {
    const daemon = await startDaemon(rig);
    const { probe, probeCommand, delaysMs, prober } = await startProbing(rig, daemon, "during");
    for (const name of ofOneHost) await CASES[name]({ ...daemon, probe, probeCommand });
    judge("the longest of all, in ms", [Math.max(...delaysMs)], { most: 100 });
    await prober.end();
  }
  if (names.includes("fleet")) await fleetCase(rig);
}
