// Three daemons and a real Valkey, all killed and cut off by turns, under a stream of mixed jobs.
import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { eventually, job } from "../rig/desk.js";
import { sees, startFleet } from "../rig/fleet.js";
import { Chance } from "../sim/chance.mjs";

const JOBS = Number(process.env.JOBS ?? 300);
const SEED = Number(process.env.SEED ?? 1);
/** Each fault comes at least once, so that the run does not depend on the speed of the machine. */
const FAULTS = ["kill", "cut", "kill Valkey", "kill for long", "cut all", "wipe Valkey", "cut for long"];

/** Asks again while the daemon or Valkey is away, as a script would. */
async function ask(desk, path, body) {
  for (;;) {
    const answer = await desk.api(path, body).catch(() => undefined);
    if (answer && answer.error?.code !== "fleet_unavailable") return answer;
    await sleep(100);
  }
}

async function strike(fault, desk, { valkey, desks, chance }) {
  const other = desks.find((one) => one !== desk);
  const isSilent = async () =>
    (await ask(other, "/hosts")).hosts.some(({ name, alive }) => name === desk.name && !alive);
  const lasts = async () => {
    if (fault.endsWith("long")) await eventually(async () => expect(await isSilent()).toBe(true));
    await sleep(1000 + chance.upTo(1500));
  };
  if (fault.endsWith("Valkey")) {
    await valkey.kill({ wipe: fault.startsWith("wipe") });
    await lasts();
    await valkey.start();
  } else if (fault.startsWith("kill")) {
    await desk.crash();
    await lasts();
    await desk.serveAgain();
  } else {
    const wires = (fault === "cut all" ? desks : [desk]).map(({ wire }) => wire);
    for (const wire of wires) wire.cut();
    await lasts();
    for (const wire of wires) wire.mend();
  }
  await sees(desk, ["a", "b", "c"]);
}

test(`of ${JOBS} jobs none is lost or counted twice, and no card is over-committed`, {
  // Only a hang should reach this: on a busy machine, a job takes up to half a second.
  timeout: 120_000 + 600 * JOBS,
}, async (context) => {
  const chance = new Chance(SEED);
  const budget = { memory: "off", cpus: 8 };
  const { valkey, a, b, c } = await startFleet(
    context,
    { a: { cards: [8], budget }, b: { cards: [24, 24], budget }, c: { cards: [48], budget } },
    { expiry: "3s" },
  );
  const desks = [a, b, c];
  for (const { wire } of desks) wire.sent = undefined;
  const ran = join(a.folder, "ran");
  appendFileSync(ran, "");
  const starts = () => readFileSync(ran, "utf8").split("\n").slice(0, -1);
  const submitted = new Map();
  const struck = [];

  async function submit() {
    const origin = chance.among(desks);
    const size = chance.odds(0.2) ? chance.oneOf(4, 6, 12, 20, 40, "whole") : 0;
    const count = Math.min(chance.odds(0.1) ? 10 : 1, JOBS - submitted.size);
    const [exitCode, retries] = [chance.odds(0.1) ? 1 + chance.upTo(99) : 0, chance.oneOf(0, 0, 2)];
    const mayOverlap = submitted.size % 3 > 0;
    const work = size
      ? job("gpu", size === "whole" ? 7 : size, "--for", `${chance.upTo(200)}`)
      : ["sleep", `${chance.oneOf(0, 0, 0.1, 0.5, retries ? 4 : 1)}`];
    const { ids, error } = await ask(origin, "/workloads", {
      kind: "job",
      retries,
      allow_overlap: mayOverlap,
      cpus: 1,
      project: chance.oneOf("p", "q"),
      idempotency_key: `${submitted.size}`,
      command: ["sh", "-c", `echo $HOTDESK_ID >>"$0"; "$@" && exit ${exitCode}`, ran, ...work],
      host: size === 0 && chance.odds(0.2) ? chance.among(desks).name : "any",
      ...(size === "whole" ? { gpus: 1 } : size && { vram: `${size}G` }),
      ...(count > 1 && { array: `1-${count}%4` }),
    });
    expect(error).toBeUndefined();
    const isStopped = chance.odds(0.02);
    for (const id of ids) submitted.set(id, { origin, exitCode, retries, mayOverlap, isStopped });
    if (isStopped) await ask(chance.among(desks), "/stop", { ids });
  }

  // Each fault strikes in the midst of its share of the jobs.
  for (const [nth, fault] of FAULTS.entries()) {
    const submitUpTo = async (share) => {
      while (submitted.size < Math.min(JOBS, (JOBS * share) / FAULTS.length)) await submit();
    };
    await submitUpTo(nth + 0.5);
    await Promise.all([
      strike(fault, desks[nth % 3], { valkey, desks, chance: new Chance(SEED + nth) }),
      submitUpTo(nth + 1),
    ]);
    struck.push(fault);
  }
  const ends = new Map();
  for (const [id, { origin }] of submitted) ends.set(id, await ask(origin, `/workloads/${id}/wait`));
  for (const desk of desks) await desk.untilStates({});

  const counts = new Map();
  for (const id of starts()) counts.set(id, (counts.get(id) ?? 0) + 1);
  let givenUp = 0;
  for (const [id, { origin, exitCode, retries, mayOverlap, isStopped }] of submitted) {
    const { reason, exit_code, attempts } = await origin.api(`/workloads/${id}`);
    const [count, counted] = [
      counts.get(id) ?? 0,
      attempts.filter((attempt) => attempt.reason !== "lost").length,
    ];
    givenUp += attempts.length - counted;
    expect(count, id).toBeLessThanOrEqual(retries + 1);
    if (isStopped && reason === "cancelled") continue;
    if (!mayOverlap) expect([id, counted]).toEqual([id, attempts.length]);
    expect([id, reason, exit_code]).toEqual([id, exitCode ? "failed" : "completed", exitCode]);
    expect([id, count >= counted, count <= attempts.length]).toEqual([id, true, true]);
    expect([id, exitCode ? attempts.length : counted]).toEqual([id, exitCode ? retries + 1 : 1]);
  }
  const outcome = ({ id, reason, exit_code }) => `${id} ${reason} ${exit_code}`;
  for (const desk of desks) {
    await eventually(async () =>
      expect((await desk.api("/history?limit=10000")).workloads.map(outcome).sort()).toEqual(
        [...ends.values()].map(outcome).sort(),
      ),
    );
    expect(desk.events("start").length).toBeGreaterThan(0);
  }
  expect(submitted.size).toBe(JOBS);
  console.log(
    `${JOBS} jobs, ${starts().length} starts, ${givenUp} attempts given up, through: ${struck.join(", ")}.`,
  );
});
