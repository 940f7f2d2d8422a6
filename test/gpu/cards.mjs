// `npm run test:gpu`: the tests that need an NVIDIA card with 4 GiB free. They take most of that card while they run.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, afterEach, before, test } from "node:test";
import { cardObstacleOf } from "../../dist/hardware/nvidia/park-obstacles.js";
import { findProgram } from "../../dist/system/programs.js";
import { COMPUTE, GpuDesk, HOLD, isAlive, keep, readCards, until } from "./rig.mjs";

const SMALL_MIB = 512;
/** More than any card's CUDA context takes. */
const CONTEXT_MIB = 1024;
/** What a desktop may move meanwhile. */
const NOISE_MIB = 200;

const idle = await readCards();
keep("idle", idle);
const cards = idle.devices.filter(
  ({ vendor, namedOnly, freeMib }) => vendor === "nvidia" && !namedOnly && freeMib >= 4096,
);
if (cards.length === 0) {
  const causes = idle.faults.map(({ message }) => message);
  console.error("These tests need an NVIDIA card with 4 GiB of its own memory free.", ...causes);
  process.exit(1);
}
const [card] = cards.toSorted((a, b) => b.freeMib - a.freeMib);
/** Two of these really do not fit. */
const LARGE_MIB = Math.floor(card.freeMib * 0.55);

const digitsOf = (uuid) => uuid.replaceAll(/^(GPU|MIG)-|-/g, "").toLowerCase();
const desk = new GpuDesk();
const model = {
  cmd: `${HOLD.map((word) => JSON.stringify(word)).join(" ")} --mib ${LARGE_MIB} --port \${PORT}`,
  vram: `${LARGE_MIB + CONTEXT_MIB}M`,
  device: card.uuid,
};

const isEmptyAgain = async () => (await desk.card(card.uuid)).used_mib <= card.usedMib + NOISE_MIB;

/** This fits only beside a job that is parked. The job is small, as its copy has to fit the host. */
const wide = {
  ...model,
  cmd: model.cmd.replace(`--mib ${LARGE_MIB}`, `--mib ${card.freeMib - 2 * CONTEXT_MIB}`),
  vram: `${card.freeMib - CONTEXT_MIB}M`,
};
const cannotPark = cardObstacleOf(card) ?? false;

before(() => desk.serve({ models: { one: model, two: model, wide } }));
afterEach(async () => {
  const { workloads } = await desk.api("/workloads");
  for (const { id } of workloads) await desk.api(`/workloads/${id}/stop`, {});
  await until(isEmptyAgain, "the card is as empty as it was");
});
after(() => desk.close());

test("NVML and nvidia-smi agree", {
  skip: !findProgram("nvidia-smi") && "there is no nvidia-smi",
}, async () => {
  await desk.holding(await desk.submit(card.uuid, SMALL_MIB + CONTEXT_MIB, "--mib", `${SMALL_MIB}`));
  const [nvml, smi] = [await readCards(), await readCards({ viaSmi: true })];
  keep("a job, through NVML", nvml);
  keep("a job, through nvidia-smi", smi);
  assert.deepEqual(nvml.printed, [], "NVML could not be loaded");
  const [direct, viaSmi] = [nvml, smi].map(({ devices }) => devices.find(({ uuid }) => uuid === card.uuid));
  for (const key of ["index", "slice", "name", "bus", "driverVersion"])
    assert.equal(direct[key], viaSmi[key], key);
  // nvidia-smi gives no figures for a MIG slice.
  for (const key of card.slice === undefined ? ["totalMib", "usedMib", "freeMib"] : [])
    assert.ok(Math.abs(direct[key] - viaSmi[key]) <= NOISE_MIB, `${key}: ${direct[key]} and ${viaSmi[key]}`);
});

test("placement: a job sees only the card of its lease, and is measured there", async (context) => {
  for (const { uuid, usedMib } of cards) {
    const id = await desk.submit(uuid, SMALL_MIB + CONTEXT_MIB, "--mib", `${SMALL_MIB}`);
    const seen = await desk.holding(id);
    assert.deepEqual([seen.uuid, seen.cards], [digitsOf(uuid), 1]);
    const measured = await until(async () => {
      const gpu = await desk.card(uuid);
      return gpu.holders[0]?.used_mib >= SMALL_MIB && gpu;
    }, "its memory is put down to it");
    keep("placement", measured);
    context.diagnostic(`${measured.name}: its context takes ${measured.holders[0].used_mib - SMALL_MIB} MiB`);
    assert.ok(measured.foreign_mib <= usedMib + NOISE_MIB, `${measured.foreign_mib} MiB pass for foreign`);
    await desk.api(`/workloads/${id}/stop`, {});
  }
});

test("a swap: two models that cannot share the card take turns", async (context) => {
  let earlier;
  for (const name of ["one", "two", "one"]) {
    const startMs = performance.now();
    const answer = await fetch(`${desk.url}/v1/completions`, {
      method: "POST",
      body: JSON.stringify({ model: name }),
    });
    const seen = await answer.json();
    const tookMs = Math.round(performance.now() - startMs);
    context.diagnostic(`${earlier ? "a swap" : "a cold start"} of ${LARGE_MIB} MiB took ${tookMs} ms`);
    keep("swap", { tookMs, mib: LARGE_MIB, card: await desk.card(card.uuid) });
    assert.equal(seen.uuid, digitsOf(card.uuid), JSON.stringify(seen));
    assert.ok(!earlier || !isAlive(earlier.pid));
    earlier = seen;
  }
});

test("foreign use: a job waits for a process that hotdesk did not start", async (context) => {
  const env = { ...process.env, CUDA_VISIBLE_DEVICES: card.uuid };
  const foreign = spawn(HOLD[0], [HOLD[1], "--mib", `${LARGE_MIB}`], {
    env,
    stdio: ["ignore", "pipe", "inherit"],
  });
  try {
    await Promise.race([once(foreign.stdout, "data"), once(foreign, "exit")]);
    const gpu = await desk.card(card.uuid);
    keep("foreign use", await readCards());
    assert.ok(gpu.foreign_mib >= LARGE_MIB, `only ${gpu.foreign_mib} MiB are foreign`);
    const id = await desk.submit(card.uuid, LARGE_MIB + CONTEXT_MIB, "--mib", `${LARGE_MIB}`);
    const why = await until(async () => {
      const answer = await desk.api(`/workloads/${id}/why`);
      return answer.code === "foreign_use" && answer;
    }, "the job waits for the foreign use");
    context.diagnostic(why.message);
    foreign.kill("SIGKILL");
    await desk.holding(id);
  } finally {
    foreign.kill("SIGKILL");
  }
});

test("teardown: a worker that ignores SIGTERM is ended before its memory is handed on", async () => {
  const submit = (...flags) =>
    desk.submit(card.uuid, LARGE_MIB + CONTEXT_MIB, "--mib", `${LARGE_MIB}`, ...flags);
  const first = await submit("--worker");
  const worker = await desk.holding(first);
  const next = await submit();
  assert.equal((await desk.api(`/workloads/${next}`)).state, "queued");
  await desk.api(`/workloads/${first}/stop`, {});
  assert.ok(!isAlive(worker.pid));
  await desk.holding(next);
  keep("teardown", await readCards());
});

test("parking: a computation makes way for a request, and its result is right", {
  skip: cannotPark,
}, async (context) => {
  const done = join(desk.folder, "done");
  const command = [...COMPUTE, "--mib", "2048", "--until", done];
  const id = await desk.submitCommand(card.uuid, 2048 + CONTEXT_MIB, command, { park: true });
  const { pid } = await desk.holding(id);
  const timed = async (what, action) => {
    const startMs = performance.now();
    await action();
    const tookMs = Math.round(performance.now() - startMs);
    context.diagnostic(`${what} took ${tookMs} ms`);
    keep(what, { tookMs, card: await desk.card(card.uuid) });
  };
  const runsAgain = async () => {
    const { state, attempt, notes } = await desk.api(`/workloads/${id}`);
    assert.equal(attempt, 1, notes.join(" "));
    return state === "running";
  };
  keep("before parking", { uvm: readFileSync(`/proc/${pid}/maps`, "latin1").match(/.*nvidia-uvm$/gm) });

  await timed("parking 2 GiB", () => desk.api(`/workloads/${id}/park`, {}));
  await until(isEmptyAgain, "the card is empty");
  await timed("unparking it", () =>
    desk.api(`/workloads/${id}/unpark`, {}).then(() => until(runsAgain, "it runs")),
  );
  await timed("a request that parks it", async () => {
    const answer = await fetch(`${desk.url}/v1/completions`, { method: "POST", body: '{"model":"wide"}' });
    assert.equal(answer.status, 200, await answer.text());
  });
  await until(runsAgain, "it has returned");
  writeFileSync(done, "");
  const { reason, attempt, message } = await desk.api(`/workloads/${id}/wait`);
  assert.deepEqual([reason, attempt], ["completed", 1], message);
});

test("parking: managed memory is recognised, and left alone", { skip: cannotPark }, async () => {
  const command = [...COMPUTE, "--mib", "64", "--managed", "--until", join(desk.folder, "never")];
  const id = await desk.submitCommand(card.uuid, SMALL_MIB + CONTEXT_MIB, command);
  const { pid } = await desk.holding(id);
  keep("managed memory", { uvm: readFileSync(`/proc/${pid}/maps`, "latin1").match(/.*nvidia-uvm$/gm) });
  await assert.rejects(desk.api(`/workloads/${id}/park`, {}), /managed memory/);
});

test("the rehearsal passes", async (context) => {
  const { code, stdout } = await desk.cli(
    "doctor",
    "--gpu",
    "--json",
    ...cards.flatMap(({ uuid }) => ["--device", uuid]),
  );
  const report = JSON.parse(stdout);
  keep("rehearsal", report);
  for (const { name, result, took_ms, message } of report.gpus?.flatMap(({ checks }) => checks) ?? [])
    context.diagnostic(`${name}: ${result}${took_ms === null ? "" : ` in ${took_ms} ms`}. ${message}`);
  assert.deepEqual([code, report.ok], [0, true], stdout);
});
