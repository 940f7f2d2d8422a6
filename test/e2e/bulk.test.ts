// Commands on more jobs than one turn of the daemon changes, with a kill -9 in the middle of each.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { databaseOf, withDatabase } from "../rig/database.js";
import { eventually, startDesk } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

const JOBS = 4000;
const array = `1-${JOBS}`;
const mark = ["sh", "-c", ": > ran"];

/** Kills the daemon as soon as it prints `line`, and starts the next. Fails unless that was midway. */
async function crashDuring(desk, line, command) {
  const crashed = desk.says(line).then(() => desk.crash());
  await Promise.all([
    crashed,
    command().then(
      ({ error }) => expect(error).toBeUndefined(),
      () => undefined,
    ),
  ]);
  const backlog = withDatabase(databaseOf(desk), (database) =>
    database.prepare("SELECT done FROM backlog").all(),
  );
  expect(backlog).toEqual([{ done: expect.toSatisfy((done) => done > 0 && done < JOBS) }]);
  await desk.serve();
}

const summaryOf = (desk, id) => desk.api(`/workloads/${id}/summary`);

test("a sweep whose daemon is killed while it stores the jobs is queued whole, and once", async () => {
  const desk = await startDesk({ cards: [] });
  const params = { a: ["x", "y"], b: Array.from({ length: JOBS / 2 }, (_, nth) => `${nth}`) };
  const sweep = {
    kind: "job",
    command: ["/bin/echo", "{a}", "{b}"],
    params,
    hold: true,
    idempotency_key: "k",
  };
  await crashDuring(desk, /is queued, with/, () => desk.api("/workloads", sweep));
  const next = await desk.submit(["sh"]);
  const { ids } = await desk.api("/workloads", sweep);
  expect([ids.length, Number(next)]).toEqual([JOBS, Number(ids.at(-1)) + 1]);
  expect(await summaryOf(desk, ids[0])).toMatchObject({ waiting: JOBS });
  await desk.api("/update", { ids: ids.slice(-1), hold: false });
  await desk.ended(ids.at(-1));
  expect((await desk.cli("logs", ids.at(-1))).stdout).toBe(`y ${JOBS / 2 - 1}\n`);
});

test("the next daemon finishes a stop, and starts none of its jobs", async () => {
  const desk = await startDesk({ cards: [], budget: { cpus: 1 } });
  await desk.submit(["sleep", "60"], { cpus: 1, project: "p" });
  const id = await desk.submit(mark, { array, cpus: 1, project: "p", cwd: desk.folder });
  await crashDuring(desk, /was cancelled/, () => desk.api("/stop", { project: "p" }));
  await desk.ended(id);
  expect(await summaryOf(desk, id)).toMatchObject({ cancelled: JOBS });
  expect(existsSync(join(desk.folder, "ran"))).toBe(false);
});

test("the next daemon ends the rest of a failed job's dependants, and a target hears of the array twice in all", async () => {
  const run = ["sh", "-c", "/bin/cat >> events; echo >> events"];
  const desk = await startDesk({
    cards: [],
    notify: [{ run, arrays: "summary", on: ["queued", "dependency_failed"] }],
  });
  const first = await desk.submit(["sh", "-c", "exit 1"], { hold: true });
  const id = await desk.submit(mark, { name: "later", array, after: [first], cwd: desk.folder });
  await crashDuring(desk, /did not run/, () => desk.api("/update", { ids: [first], hold: false }));
  // An event that was on its way at the crash is sent again, under the same ID.
  const messages = () => {
    const events = desk
      .read("events")
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
    return [...new Map(events.map((event) => [event.id, event.message])).values()];
  };
  await eventually(() =>
    expect(messages().slice(1)).toEqual([
      `later is queued, with ${JOBS} jobs.`,
      expect.stringContaining(`${JOBS} had a dependency fail`),
    ]),
  );
  expect(await summaryOf(desk, id)).toMatchObject({ failed: JOBS });
  expect(existsSync(join(desk.folder, "ran"))).toBe(false);
});

test("an array whose rows cannot all be written is not reported as a shorter one", async (context) => {
  const prlimit = needProgram(context, "prlimit");
  const desk = await startDesk({ cards: [] });
  const limit = (bytes) => execFileSync(prlimit, ["--pid", `${desk.daemon.pid}`, `--fsize=${bytes}:`]);
  const job = { kind: "job", name: "a", command: mark, array: "1-10000", hold: true, idempotency_key: "k" };
  void desk.says(/is queued, with/).then(() => limit(4096));
  expect((await desk.api("/workloads", job)).ids).toHaveLength(10_000);
  const answers = await Promise.all([desk.api("/workloads/a/array"), desk.api("/workloads", job)]);
  limit("unlimited");
  expect(answers.map(({ error }) => error?.code)).toEqual(["storage_failed", "storage_failed"]);
  await eventually(async () => expect((await desk.api("/workloads/a/array")).jobs).toHaveLength(10_000));
});
