// The few events of an array, from a real store, for this host's jobs and for the fleet's.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { PLAIN_TASK } from "../../src/core/index.js";
import { fleetArrayRecords } from "../../src/fleet/origin/array-records.js";
import { noticeOf } from "../../src/fleet/origin/job-table.js";
import { FleetRecords } from "../../src/fleet/records.js";
import { hostArrayRecords } from "../../src/notify/array-records.js";
import { Notifier } from "../../src/notify/notifier.js";
import { Store } from "../../src/store/store.js";

const STATE_AFTER = { queued: "queued", requeued: "queued", ended: "ended" };

/** Each stores jobs as that kind of job is stored, with the events of their notices. */
const HOST = {
  recordsOf: hostArrayRecords,
  noticeOf({ number, submission, first, index, name, fleetAttempt }, type, message, reason = null) {
    const task = { ...PLAIN_TASK, submission, array: { index, limit: null }, fleetAttempt };
    if (first !== submission) task.arrayId = `${first}`;
    return { type, message, reason, workload: { id: number, kind: "job", name, owner: "ana", task } };
  },
  save(store, jobs, notices, events) {
    const workloads = notices.map(({ type, workload, reason, message }, nth) => ({
      ...workload,
      ...{
        project: null,
        priority: 0,
        claim: {},
        lease: null,
        recovery: null,
        reason,
        message,
        exitCode: null,
      },
      ...{ createdAt: 1, startedAt: null, endedAt: type === "ended" ? 2 : null },
      state: STATE_AFTER[type] ?? "running",
      attempts: type === "queued" ? 0 : Math.max(1, jobs[nth].past.length),
    }));
    store.commit({ workloads, submissions: [], attempts: [], released: [], sizes: new Map(), events });
  },
};
const FLEET = {
  recordsOf: fleetArrayRecords,
  noticeOf(job, type, message, reason) {
    Object.assign(job, { id: `box:${job.number}`, owner: "ana", abandoned: [] });
    job.array = { id: `box:${job.first}`, index: job.index, limit: null };
    job.end = type === "ended" ? { atMs: 2, reason, message } : null;
    return noticeOf(type, job, message, reason && { reason });
  },
  save: (store, jobs, _, events) =>
    new FleetRecords(store.queries, store.outbox, store.environments).save({ jobs, events }),
};

/** `targets` are, by name, what differs from a target that gets a summary of everything. */
function daemonOf(kind, targets = { all: {} }) {
  const home = mkdtempSync(join(tmpdir(), "hotdesk-"));
  const store = new Store(home);
  onTestFinished(() => {
    store.close();
    rmSync(home, { recursive: true });
  });
  const on = ["queued", "ready", "requeued", "overrun", "stuck", "ended"];
  const senders = Object.entries(targets).map(([key, own]) => ({
    target: { key, on, arrays: "summary", ...own },
  }));
  const records = kind.recordsOf(store.queries);
  let [notifier, lastNumber] = [undefined, 0];
  const daemon = {
    store,
    records,
    restart() {
      notifier = Object.assign(new Notifier(), { senders });
    },
    eventsOf: (notices) => notifier.eventsOf(notices, "ana", "box", records),
    tell(jobs, type, reason) {
      for (const job of type === "requeued" || type === "ended" ? jobs : []) job.past.push({ number: 1 });
      const notices = jobs.map((job) => kind.noticeOf(job, type, `${job.name} ${reason ?? type}.`, reason));
      kind.save(store, jobs, notices, daemon.eventsOf(notices));
    },
    /** With `first`, this is a rerun of the array that has that number. */
    submit(name, indices, first = lastNumber + 1) {
      const submission = lastNumber + 1;
      const jobs = indices.map((index) => ({
        number: ++lastNumber,
        submission,
        first,
        index,
        name: `${name}[${index}]`,
        past: [],
      }));
      daemon.tell(jobs, "queued");
      return jobs;
    },
    events: (target = "all") =>
      store.queries
        .column("SELECT body FROM outbox WHERE target = ? ORDER BY event", target)
        .map((body) => JSON.parse(body)),
    types: (target) => daemon.events(target).map(({ type }) => type),
  };
  daemon.restart();
  return daemon;
}

const upTo = (count) => [...Array(count).keys()];

describe.each([
  ["on this host", HOST, ""],
  ["in a fleet", FLEET, "box:"],
])("an array %s", (_, kind, origin) => {
  test("is summed up when its last job ends, through a restart, and again after a rerun", () => {
    const daemon = daemonOf(kind, { all: {}, each: { arrays: "each" } });
    const jobs = daemon.submit("my sweep", upTo(5));
    daemon.submit("other", [0]);
    daemon.tell([jobs[4]], "ended", "oom_killed");
    daemon.tell([jobs[1]], "ended", "failed");
    daemon.restart();
    daemon.tell([jobs[0]], "ended", "completed");
    expect(daemon.events().map(({ message }) => message)).toEqual([
      "my sweep is queued, with 5 jobs.",
      "other is queued, with 1 job.",
    ]);
    daemon.tell([jobs[2], jobs[3]], "ended", "completed");
    expect(daemon.events().slice(2)).toMatchObject([
      {
        type: "ended",
        reason: "failed",
        workload: { id: `${origin}1`, name: "my sweep", owner: "ana" },
        array: { jobs: 5, reasons: { completed: 3, failed: 1, oom_killed: 1 } },
        message: [
          "my sweep has ended, with 5 jobs: 3 completed, 1 failed and 1 ran out of memory.",
          `The first failure is job ${origin}2: my sweep[1] failed.`,
          `Run all the failed jobs again with \`hotdesk rerun ${origin}2 --failed\`.`,
        ].join("\n"),
      },
    ]);
    expect(daemon.events("each").filter(({ array }) => !array)).toHaveLength(11);

    const reruns = [1, 4].map((index) => daemon.submit("my sweep", [index], 1));
    for (const rerun of reruns.reverse()) daemon.tell(rerun, "ended", "completed");
    expect(
      daemon
        .events()
        .filter(({ type }) => type === "ended")
        .slice(1),
    ).toMatchObject([{ reason: "completed", message: "my sweep has ended, with 5 jobs: 5 completed." }]);
  });

  test("is heard of by a target that would hear of the end of any of its jobs", () => {
    const reasons = ["completed", "failed", "cancelled", "oom_killed"];
    const daemon = daemonOf(kind, Object.fromEntries(reasons.map((reason) => [reason, { on: [reason] }])));
    for (const [nth, job] of daemon.submit("a", upTo(3)).entries()) daemon.tell([job], "ended", reasons[nth]);
    expect(reasons.map((reason) => daemon.types(reason))).toEqual([["ended"], ["ended"], ["ended"], []]);
  });

  test("suggests no rerun if a dependency failed, as that would be refused", () => {
    const daemon = daemonOf(kind);
    daemon.tell(daemon.submit("a", [0]), "ended", "dependency_failed");
    expect(daemon.events().at(-1).message).toMatch(/The first failure is .*$/);
  });

  test("tells only of the first job that is queued again, through a restart", () => {
    const daemon = daemonOf(kind);
    const jobs = daemon.submit("a", upTo(5));
    daemon.tell([jobs[0]], "ended", "completed");
    daemon.tell([jobs[1], jobs[2]], "requeued", "failed");
    daemon.tell([jobs[3]], "requeued", "failed");
    daemon.restart();
    daemon.tell([jobs[4]], "requeued", "failed");
    expect(daemon.events().slice(1)).toMatchObject([{ type: "requeued", workload: { name: "a[1]" } }]);
  });

  test("is read as a whole only once, and counts the jobs that have left the history", () => {
    const daemon = daemonOf(kind);
    const jobsOf = vi.spyOn(daemon.records, "jobsOf");
    daemon.submit("earlier", [0]);
    const jobs = daemon.submit("a", upTo(6));
    for (const job of jobs.slice(1)) daemon.tell([job], "ended", "completed");
    daemon.store.queries.run("DELETE FROM workloads WHERE id = 3");
    daemon.store.queries.run("DELETE FROM fleet_jobs WHERE number = 3");
    daemon.tell([jobs[0]], "ended", "cancelled");
    expect(daemon.events().at(-1)).toMatchObject({
      reason: "cancelled",
      message: "a has ended, with 6 jobs: 4 completed, 1 cancelled and 1 no longer in the history.",
    });
    expect(jobsOf).toHaveBeenCalledOnce();
  });
});

test("an array tells of its first job to run, through a restart, and of every job that is stuck", () => {
  const daemon = daemonOf(HOST);
  const jobs = daemon.submit("a", upTo(3));
  for (const type of ["ready", "overrun", "stuck"])
    for (const job of jobs.slice(0, 2)) daemon.tell([job], type);
  daemon.restart();
  daemon.tell([jobs[2]], "ready");
  expect(daemon.types()).toEqual(["queued", "ready", "overrun", "stuck", "stuck"]);
});

test("a host that runs a fleet array's jobs tells only of the first, though each is a submission", () => {
  const daemon = daemonOf(HOST);
  for (const index of upTo(3)) {
    const number = index + 1;
    const attempt = { number, submission: number, first: "far:7", index, name: `a[${index}]`, past: [] };
    daemon.tell([{ ...attempt, fleetAttempt: { id: `far:${7 + index}` } }], "ready");
    if (index === 1) daemon.restart();
  }
  expect(daemon.events()).toMatchObject([{ type: "ready", workload: { id: "far:7" } }]);
});

test("an array's event is not lost with a write that failed", () => {
  const daemon = daemonOf(HOST);
  const jobs = daemon.submit("a", upTo(2));
  const notices = jobs.map((job) => HOST.noticeOf(job, "ready", "It runs."));
  daemon.eventsOf(notices);
  HOST.save(daemon.store, jobs, notices, daemon.eventsOf(notices));
  expect(daemon.types()).toEqual(["queued", "ready"]);
});
