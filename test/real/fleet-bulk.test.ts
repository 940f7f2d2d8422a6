// Commands on more fleet jobs than one turn of their origin changes, with a kill -9 in the middle of each.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { databaseOf, withDatabase } from "../rig/database.js";
import { eventually } from "../rig/desk.js";
import { startFleet } from "../rig/fleet.js";

const JOBS = 3000;
const rowsOf = (desk, sql) => withDatabase(databaseOf(desk), (database) => database.prepare(sql).all());
const backlogOf = (desk) => rowsOf(desk, "SELECT done FROM fleet_backlog");

/** Kills the daemon once the command has changed some of its jobs, and starts the next. Fails if it had changed all. */
async function crashDuring(desk, path, body) {
  let isAnswered = false;
  const answer = desk
    .api(path, body)
    .catch(() => "none")
    .finally(() => {
      isAnswered = true;
    });
  while (!isAnswered && !(backlogOf(desk)[0]?.done > 0))
    await new Promise((resolve) => setImmediate(resolve));
  await desk.crash();
  expect([await answer, backlogOf(desk).length]).toEqual(["none", 1]);
  await desk.serve();
}

test("an origin that is killed during a submit, an update and a stop finishes each, and tells of each job once", async (context) => {
  // These targets confirm nothing, so all their events stay in the outbox.
  const notify = ["each", "summary"].map((arrays) => ({
    run: ["/bin/false", arrays],
    arrays,
    on: ["queued", "ended"],
  }));
  const { a } = await startFleet(context, { a: { cards: [], notify } });
  const first = await a.submit(["sh", "-c", ":"], { host: "any", name: "first", hold: true });
  const sweep = {
    kind: "job",
    name: "many",
    host: "any",
    command: ["sh", "-c", ": > ran", "{x}", "{y}"],
    cwd: a.folder,
    params: { x: ["p", "q"], y: Array.from({ length: JOBS / 2 }, (_, nth) => `${nth}`) },
    after_any: [first],
    idempotency_key: "k",
  };
  await crashDuring(a, "/workloads", sweep);
  const [next, { ids }] = await Promise.all([
    a.submit(["sh"], { host: "any", hold: true }),
    a.api("/workloads", sweep),
  ]);
  expect([ids.length, next]).toEqual([JOBS, `a:${JOBS + 2}`]);

  await crashDuring(a, "/update", { ids, priority: -3 });
  await eventually(() => expect(backlogOf(a)).toEqual([]));
  expect(await a.api(`/workloads/${ids.at(-1)}`)).toMatchObject({
    name: `many[${JOBS}]`,
    params: { x: "q", y: `${JOBS / 2 - 1}` },
    priority: -3,
  });

  // Once `first` is cancelled, any job that the stop has lost is free to run.
  await crashDuring(a, "/stop", { ids: ["first", "many"] });
  await a.ended(ids.at(-1));
  expect(await a.api(`/workloads/${ids[0]}/summary`)).toMatchObject({ cancelled: JOBS });
  expect(existsSync(join(a.folder, "ran"))).toBe(false);

  const events = rowsOf(a, "SELECT body FROM outbox ORDER BY event").map(({ body }) => JSON.parse(body));
  const messagesOf = (picks) =>
    events.filter(({ workload }) => picks(workload.name)).map(({ message }) => message);
  const ofEach = messagesOf((name) => name.startsWith("many["));
  expect([ofEach.length, new Set(ofEach).size]).toEqual([2 * JOBS, 2 * JOBS]);
  expect(messagesOf((name) => name === "many")).toEqual([
    `many is queued, with ${JOBS} jobs.`,
    `many has ended, with ${JOBS} jobs: ${JOBS} cancelled.`,
  ]);
});
