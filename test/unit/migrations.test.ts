// The states of sleep that the first release could leave, made by editing the rows of a database that it wrote.
import { copyFileSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Store } from "../../src/store/store.js";
import { withDatabase } from "../rig/database.js";

const SLEEPER = 4;

function migrated(sql, read = (store) => store.unfinished()) {
  const home = mkdtempSync(join(tmpdir(), "hotdesk-"));
  onTestFinished(() => rmSync(home, { recursive: true }));
  const file = join(home, "hotdesk.db");
  copyFileSync(new URL("../fixtures/format-4-at-work.db", import.meta.url), file);
  withDatabase(file, (database) => database.exec(sql));
  const store = new Store(home);
  onTestFinished(() => store.close());
  return read(store);
}

function workloadsAfter(sql) {
  const workloads = migrated(sql);
  return (id = SLEEPER) => workloads.find((one) => one.id === id);
}

const sleeperAs = (state, memo) =>
  `UPDATE workloads SET state = '${state}', memo = ${memo} WHERE id = ${SLEEPER};`;
const inPhase = (phase) => `json_set(memo, '$.model.slumber.phase', '${phase}')`;
const STOP = `json('{"reason": "evicted", "message": "for a pause"}')`;

test.each([
  [
    "asleep",
    sleeperAs("sleeping", "memo"),
    { name: "suspended", suspension: { isSettled: true, before: [{ usedMib: 18014 }, {}] } },
  ],
  [
    "settling",
    sleeperAs("sleeping", inPhase("settling")),
    { name: "suspended", suspension: { isSettled: false } },
  ],
  [
    "waking",
    sleeperAs("starting", `json_remove(${inPhase("waking")}, '$.model.service')`),
    { name: "resuming" },
  ],
  [
    "asked to sleep",
    sleeperAs("stopping", `json_set(${inPhase("asked")}, '$.stop', ${STOP})`),
    { name: "draining", stop: { reason: "evicted", wasSuspended: true }, drain: { thenSuspend: false } },
  ],
])("a model that was %s is found in the matching phase", (_, sql, phase) => {
  expect(workloadsAfter(sql)().phase).toMatchObject(phase);
});

test("a lease keeps its queue time, and that work was ended for it", () => {
  const { lease, queue, queuedAtMs } = workloadsAfter(
    sleeperAs("sleeping", "json_set(memo, '$.replacedWork', json('true'))"),
  )();
  expect([lease.replacedWork, lease.queuedAtMs, lease.driverReportsOurPids, queue]).toEqual([
    true,
    queuedAtMs,
    true,
    undefined,
  ]);
});

test("a wake that work was ended for moves from its second workload to the sleeping one", () => {
  const workload = workloadsAfter(`UPDATE workloads SET name = 'asleep', state = 'queued', ended_at = NULL,
    memo = '{"createdAtMs": 1, "queuedAtMs": 1, "replacedWork": true}' WHERE id = 5`);
  expect([workload().queue.replacedWork, workload(5).queue.replacedWork]).toEqual([true, false]);
});

test("a task's consent and its fleet job move to their new keys", () => {
  const workload = workloadsAfter(`UPDATE workloads SET task = json_set(task, '$.mayEndWork', json('["7"]'),
    '$.guest', json('{"id": "box:1"}')) WHERE id = 6`);
  const [edited, plain] = [workload(6).task, workload(7).task];
  expect([edited.mayReplaceJobs, edited.fleetAttempt, plain.mayReplaceJobs]).toEqual([
    ["7"],
    { id: "box:1" },
    false,
  ]);
  expect(Object.keys(plain).filter((key) => /mayEndWork|guest|fleetAttempt/.test(key))).toEqual([]);
});

test("a container's kill counter moves to its new key", () => {
  const sql = `INSERT INTO attempts VALUES ('t', '{}', '{"id": "c", "witness": {"kills": 2}}')`;
  expect(JSON.parse(migrated(sql, (store) => store.attempt("t").handle))).toEqual({
    id: "c",
    killCounter: { kills: 2 },
  });
});

test("old leases keep their hours with an unknown busy time, and foreign use is recorded from the upgrade on", async () => {
  const sql = `DELETE FROM spans; INSERT INTO spans VALUES
    (1, 'GPU-0', 7, 'job', 'train', 'ana', 'p', 1000, 500, 250, NULL, 3600000, 10800000),
    (2, 'GPU-0', NULL, NULL, NULL, NULL, NULL, 1000, 0, 100, 80, 3600000, 10800000)`;
  const beforeAt = Date.now() - 1000;
  const [rows, start] = migrated(sql, ({ spans: { usage } }) => [
    usage.between(0, Date.now(), { user: true, project: true }),
    usage.start(),
  ]);
  expect(await rows).toEqual([
    { isForeign: 0, owner: "ana", project: "p", leased: 1, used: 0.5, busy: null, busyUnknown: 1 },
  ]);
  expect([start.leasesAt, start.foreignAt >= beforeAt]).toEqual([3_600_000, true]);
});
