// Where an origin sends its jobs, and what it makes of reports, with no clock, no Valkey and no daemon.
import { expect, test } from "vitest";
import { ledgerOf } from "../../src/core/ledger/ledger.js";
import { machineFaultOf } from "../../src/daemon/machine/faults.js";
import { roomsForJobs, whyClosed } from "../../src/fleet/hosts/row.js";
import { submittedJobs } from "../../src/fleet/origin/backlog.js";
import { dispatch } from "../../src/fleet/origin/dispatch.js";
import { JobTable } from "../../src/fleet/origin/job-table.js";
import { submissionOf } from "./keys.js";
import { machine } from "./machine.js";

/** Each host is a real core on made-up cards. Messages arrive only when `settle` delivers them. */
class Fleet {
  table = new JobTable();
  wallMs = 0;
  tokens = 0;
  jobs = {};
  /** By token. */
  attempts = new Map();
  silent = new Set();

  constructor(cards) {
    this.hosts = Object.fromEntries(Object.entries(cards).map(([name, gpus]) => [name, machine({ gpus })]));
  }

  submit(name, { host = null, retries = 0, mayOverlap, after = [], array = null, submission, ...keys } = {}) {
    const { claim, owner, project, priority } = submissionOf({ name, ...keys });
    const number = Object.keys(this.jobs).length + 1;
    this.jobs[name] = {
      id: name,
      number,
      submission: submission ?? number,
      name,
      claim,
      owner,
      project,
      priority,
      keys,
      host,
      after,
      array,
      retriesLeft: retries,
      mayOverlap,
      needs: [],
      container: null,
      notBeforeMs: null,
      offer: null,
      moves: 0,
      refusals: [],
      abandoned: [],
      past: [],
      end: null,
    };
    this.table.add(this.jobs[name]);
    return this.jobs[name];
  }

  decide() {
    const hosts = Object.entries(this.hosts).map(([name, { state }]) => {
      const rooms = roomsForJobs(state, ledgerOf(state));
      const json = { running: state.holders.size, queued: state.waiters.size, drivers: [] };
      const row = { name, json, rooms, devices: state.devices, faults: [], pausedDevices: [], models: [] };
      const bar = state.pauses.length > 0 ? "is paused" : null;
      return { row: { ...row, bar, atMs: ++this.wallMs }, state: this.silent.has(name) ? "silent" : "alive" };
    });
    dispatch(this.table, {
      hosts,
      wallMs: this.wallMs,
      newToken: () => `t${++this.tokens}`,
      isSilent: (name) => this.silent.has(name),
      hasCompleted: (id) => (this.jobs[id].end ? this.jobs[id].end.reason === "completed" : undefined),
    });
    return this.places();
  }

  report(host, token, fields) {
    this.table.takeReport(host, { token, atMs: ++this.wallMs, ...fields }, this.wallMs);
  }

  deliver(job, { token, host, order }) {
    const box = this.hosts[host];
    if (!this.attempts.has(token))
      this.attempts.set(token, box.submit({ ...job.keys, name: `${job.name} ${token}` }));
    const attempt = this.attempts.get(token);
    const isWithdrawn = order === "withdraw" && attempt.workload.attempts === 0;
    if (isWithdrawn || order === "stop") box.stop(attempt.name);
    const { state, attempts, end } = attempt.workload;
    const workload = {
      state,
      attempt: attempts,
      priority: job.priority,
      reason: end?.reason,
      exit_code: end?.exitCode,
    };
    const started_at = attempts > 0 ? "2026-01-01" : null;
    this.report(
      host,
      token,
      isWithdrawn ? { is: "withdrawn" } : { is: "seen", code: state, workload: { ...workload, started_at } },
    );
  }

  settle(seconds = 1) {
    for (let round = 0; round < 8; round++) {
      this.wallMs += (seconds * 1000) / 8;
      for (const job of this.table.placed) {
        const attempts = [
          ...job.abandoned.map((one) => ({ ...one, order: "stop" })),
          ...(job.offer ? [job.offer] : []),
        ];
        for (const attempt of attempts) if (!this.silent.has(attempt.host)) this.deliver(job, attempt);
      }
      this.decide();
    }
    return this.places();
  }

  exit(job, code = 0) {
    this.attempts.get(job.offer.token).exit(code);
    return this.settle();
  }

  /** By job: its host, with a ? while it waits there. */
  places() {
    const placed = Object.values(this.jobs).filter(({ offer }) => offer);
    const mark = ({ seen }) => (seen?.workload.state === "running" ? "" : "?");
    return Object.fromEntries(placed.map(({ name, offer }) => [name, offer.host + mark(offer)]));
  }
}

test("a burst is spread over the room that there is, smallest card first, and one of the rest waits on each host", () => {
  const fleet = new Fleet({ big: ["48G"], small: ["24G"] });
  for (const name of "abcdefg") fleet.submit(name, { vram: "20G" });
  expect(fleet.decide()).toEqual({ a: "small?", b: "big?", c: "big?" });
  expect(fleet.settle()).toEqual({ a: "small", b: "big", c: "big", d: "big?", e: "small?" });
});

test("higher priority leaves the origin first, and an array keeps its limit across hosts", () => {
  const fleet = new Fleet({ one: ["24G"], two: ["24G"] });
  const array = [1, 2, 3].map((index) =>
    fleet.submit(`part${index}`, { array: { index, limit: 1 }, submission: 1 }),
  );
  fleet.submit("low", { gpus: 1, host: "one" });
  fleet.submit("high", { gpus: 1, host: "one", priority: 1 });
  expect(fleet.settle()).toEqual({ part1: "two", high: "one", low: "one?" });
  expect(fleet.exit(array[0])).toMatchObject({ part2: "two" });
  expect(array[2].offer).toBeNull();
});

test("a job is offered elsewhere only once its withdrawal is confirmed, and stays if it has started meanwhile", () => {
  const fleet = new Fleet({ one: ["24G"], two: ["24G"] });
  const own = Object.values(fleet.hosts).map((box) => box.submit({ gpus: 1 }));
  const job = fleet.submit("job", { gpus: 1 });
  expect(fleet.settle()).toEqual({ job: "one?" });
  own[1].exit(0);
  for (let round = 0; round < 3; round++) expect(fleet.decide()).toEqual({ job: "one?" });
  expect(job.offer.order).toBe("withdraw");
  own[0].exit(0);
  expect(fleet.settle()).toEqual({ job: "one" });
  expect([job.offer.order, fleet.attempts.size]).toEqual(["run", 1]);
});

test("a job behind long work moves to the host on which younger ones keep passing it", () => {
  const fleet = new Fleet({ slow: ["24G"], quick: ["24G"] });
  fleet.hosts.slow.submit({ gpus: 1 });
  const jobs = [..."abcdefghij"].map((name) => fleet.submit(name, { gpus: 1 }));
  expect(fleet.settle()).toMatchObject({ a: "quick", b: "slow?" });
  const order = [];
  while (order.length < 6) {
    const running = jobs.find(({ name }) => fleet.places()[name] === "quick");
    order.push(running.name);
    fleet.exit(running);
  }
  expect(order).toContain("b");
});

test("a job that waits on a host that is paused moves on, even to a busy one", () => {
  const fleet = new Fleet({ one: ["24G"], two: ["24G"] });
  for (const box of Object.values(fleet.hosts)) box.submit({ gpus: 1 });
  fleet.submit("job", { gpus: 1 });
  expect(fleet.settle()).toEqual({ job: "one?" });
  fleet.hosts.one.send({ type: "pause", devices: null, forMs: Infinity });
  expect(fleet.settle()).toEqual({ job: "two?" });
});

test("the result of an attempt that was given up does not count, and neither does a report that is old or from another host", () => {
  const fleet = new Fleet({ one: ["24G"], two: ["48G"] });
  const job = fleet.submit("job", { vram: "1G", retries: 1, mayOverlap: true });
  fleet.settle();
  const { token } = job.offer;
  const completed = { is: "seen", workload: { state: "ended", reason: "completed", attempt: 1 } };
  fleet.report("two", token, completed);
  fleet.report("one", token, { is: "unknown", atMs: 0 });
  fleet.report("one", token, { is: "seen", atMs: 0, workload: { state: "queued", attempt: 0 } });
  expect(fleet.places()).toEqual({ job: "one" });
  fleet.silent.add("one");
  expect(fleet.settle()).toEqual({ job: "two" });
  fleet.report("one", token, completed);
  expect([job.end, job.abandoned]).toEqual([null, []]);
  fleet.exit(job, 7);
  expect([job.end.exitCode, job.past.map(({ host, reason }) => `${host} ${reason}`)]).toEqual([
    7,
    ["one lost", "two failed"],
  ]);
});

test("retries alone start no job beside an attempt that may still be running", () => {
  const fleet = new Fleet({ one: ["24G"], two: ["48G"] });
  const [job, forgotten] = ["job", "forgotten"].map((name) => fleet.submit(name, { vram: "1G", retries: 1 }));
  expect(fleet.settle()).toEqual({ job: "one", forgotten: "one" });
  fleet.report("one", forgotten.offer.token, { is: "unknown" });
  fleet.silent.add("one");
  expect([fleet.settle(3600), forgotten.end.reason]).toEqual([{ job: "one" }, "lost"]);
  fleet.silent.clear();
  fleet.exit(job, 1);
  expect([job.end, job.past.map(({ reason }) => reason)]).toEqual([null, ["failed"]]);
});

test("a stopped job is not tried again, and takes those that wait for it along", () => {
  const fleet = new Fleet({ one: ["24G"] });
  const [first, second] = [
    fleet.submit("first", { retries: 5 }),
    fleet.submit("second", { after: ["first"] }),
  ];
  expect(fleet.settle()).toEqual({ first: "one" });
  fleet.attempts.get(first.offer.token).exit(1);
  fleet.table.cancel(first, "on request", fleet.wallMs);
  expect(fleet.settle()).toEqual({});
  expect([first.end.reason, second.end.reason, fleet.attempts.size]).toEqual([
    "failed",
    "dependency_failed",
    1,
  ]);
});

test("a job that no other host could take is not given up, whatever its retries", () => {
  const fleet = new Fleet({ one: ["48G"], two: ["24G"] });
  fleet.submit("named", { host: "one", retries: 1, mayOverlap: true });
  fleet.submit("large", { vram: "30G", retries: 1, mayOverlap: true });
  fleet.settle();
  fleet.silent.add("one");
  expect(fleet.settle()).toEqual({ named: "one", large: "one" });
});

test("a host that turns down one job of an array is not offered the rest", () => {
  const fleet = new Fleet({ one: ["24G"], two: ["48G"] });
  const jobs = [1, 2, 3, 4].map((index) =>
    fleet.submit(`part${index}`, { gpus: 1, array: { index }, submission: 1 }),
  );
  expect(fleet.decide()).toMatchObject({ part1: "one?" });
  fleet.report("one", jobs[0].offer.token, {
    is: "refused",
    message: "There is no folder.",
    isLasting: true,
  });
  expect(fleet.settle()).toEqual({ part2: "two", part1: "two?" });
});

test("a job that has completed need not be remembered for those that still wait for another", () => {
  const fleet = new Fleet({ one: ["24G"] });
  const [first] = [fleet.submit("first"), fleet.submit("second")];
  const last = fleet.submit("last", { after: ["first", "second"] });
  fleet.settle();
  fleet.exit(first);
  expect(last.after).toEqual(["second"]);
});

test("a refusal that may pass costs no retry, and that host is asked again later", () => {
  const fleet = new Fleet({ one: ["24G"] });
  const job = fleet.submit("job");
  fleet.decide();
  fleet.report("one", job.offer.token, { is: "refused", message: "Its disk is full.", isLasting: false });
  expect(fleet.decide()).toEqual({});
  expect([fleet.settle(10), job.past]).toEqual([{ job: "one" }, []]);
});

test("a job is sent to no room that a host keeps for its models", () => {
  const fleet = new Fleet({ two: ["24G"] });
  fleet.hosts.one = machine({ gpus: ["24G"], modelRoom: [{ selector: "0", share: 12 * 1024 }] });
  const first = fleet.submit("first", { vram: "16G" });
  fleet.submit("second", { vram: "16G" });
  fleet.submit("small", { vram: "10G" });
  expect(fleet.settle()).toEqual({ first: "two", second: "two?", small: "one" });
  expect(fleet.exit(first)).toEqual({ second: "two", small: "one" });
});

test.for([
  ["ENOSPC", "cannot write to its state folder"],
  ["EMFILE", "is out of file descriptors, processes or memory"],
])("a host that has met %s tells the others that it %s", ([code, clause]) => {
  const box = machine({ gpus: ["24G"] });
  box.send({ type: "machine_fault", fault: machineFaultOf(Object.assign(new Error(code), { code })) });
  expect(whyClosed(box.state)).toBe(clause);
});

test("a GPU job waits for a card, and goes to a host's built-in GPU only if it names that host", () => {
  const fleet = new Fleet({
    laptop: [{ size: "unified", class: "built-in" }],
    server: [{ size: "24G", class: "compute" }],
  });
  fleet.submit("first", { vram: "20G" });
  fleet.submit("second", { vram: "20G" });
  fleet.submit("named", { vram: "20G", host: "laptop" });
  expect(fleet.settle()).toEqual({ first: "server", second: "server?", named: "laptop" });
});

/** A fleet whose origin changes two jobs in a turn, with five jobs that all fit its host. */
function fiveJobs(keys = {}) {
  const fleet = new Fleet({ one: ["24G"] });
  fleet.table = new JobTable(2);
  const jobs = [..."abcde"].map((name, index) =>
    fleet.submit(name, { vram: "1G", array: { id: "a", index }, submission: 1, ...keys }),
  );
  return { fleet, table: fleet.table, jobs };
}

const reasonsOf = (jobs) => jobs.map(({ end }) => end?.reason);

test("a large stop reaches a job on a host at once, and none of its other jobs is offered meanwhile", () => {
  const { fleet, table, jobs } = fiveJobs();
  const [placed, ...queued] = jobs;
  table.offer(placed, "one", "token", 0);
  fleet.submit("spared", { vram: "4G" });
  table.stop(jobs, "on request", fleet.wallMs);
  table.stop(jobs, "on request", fleet.wallMs);
  expect([placed.offer.order, table.backlog.entries.length]).toEqual(["stop", 1]);
  table.workOffBacklog();
  expect(fleet.settle()).toEqual({ spared: "one" });
  expect(reasonsOf(queued)).toEqual(["cancelled", "cancelled", undefined, undefined]);
  table.workOffBacklog();
  expect([reasonsOf(queued), table.backlog.isEmpty]).toEqual([Array(4).fill("cancelled"), true]);
});

test("a job that is stopped together with the one it waits for is cancelled, and does not fail", () => {
  const { fleet, table, jobs } = fiveJobs();
  const last = fleet.submit("last", { after: ["a"] });
  table.stop([...jobs, last], "on request", 0);
  while (!table.backlog.isEmpty) {
    table.workOffBacklog();
    fleet.decide();
  }
  expect(last.end.reason).toBe("cancelled");
});

test("a small change waits only behind an earlier change to the same job", () => {
  const { fleet, table, jobs } = fiveJobs();
  const other = fleet.submit("other", { vram: "1G" });
  table.update(jobs, { priority: 1 });
  table.update([jobs[4]], { priority: 2 });
  table.update([other], { priority: 3 });
  expect([jobs[4].priority, other.priority, fleet.decide()]).toEqual([0, 3, { other: "one?" }]);
  table.workOffBacklog(5);
  expect(Object.keys(fleet.settle())).toEqual([..."abcd", "other"]);
  table.workOffBacklog();
  expect([jobs.map(({ priority }) => priority), fleet.settle().e]).toEqual([[1, 1, 1, 1, 2], "one"]);
});

test("a new limit holds for all of an array before any more of it is offered", () => {
  const { fleet, table, jobs } = fiveJobs();
  table.update([jobs[0]], { arrayLimit: 1 });
  expect(fleet.settle()).toEqual({ a: "one" });
  table.workOffBacklog(Infinity);
  expect([fleet.settle(), jobs[4].array.limit]).toEqual([{ a: "one" }, 1]);
});

test("the jobs that waited for a failed one end a few in each round", () => {
  const { fleet, table, jobs } = fiveJobs({ after: ["first"] });
  table.cancel(fleet.submit("first"), "on request", 0);
  const ended = () => fleet.decide() && jobs.filter(({ end }) => end?.reason === "dependency_failed").length;
  expect([ended(), ended(), ended()]).toEqual([2, 4, 5]);
});

test("a host's refusal of a large array is noted once, and the host gets no more of it", () => {
  const { fleet, table, jobs } = fiveJobs();
  for (const { offer } of fleet.decide() && table.placed)
    fleet.report("one", offer.token, { is: "refused", message: "There is no folder.", isLasting: true });
  expect([fleet.decide(), table.backlog.entries.length]).toEqual([{}, 1]);
  table.workOffBacklog(Infinity);
  expect([fleet.settle(), reasonsOf(jobs)]).toEqual([{}, Array(5).fill("launch_failed")]);
});

test("the next daemon makes the rest of a sweep, then its stop, and tells of each job once", () => {
  const template = { ...new Fleet({}).submit("s"), origin: "a", array: { id: "a:1", limit: null } };
  const params = [..."vwxyz"].map((value) => ({ value }));
  const change = { type: "submit", template, array: { indices: [1, 2, 3, 4, 5], params } };
  const jobs = submittedJobs(change);
  const ids = jobs.map(({ id }) => id);
  const table = new JobTable(2);
  const later = { ...template, id: "a:6", number: 6, submission: 6 };
  table.restore(
    [...jobs.slice(0, 2), later],
    [
      { number: 1, change, ids, done: 2 },
      { number: 2, change: { type: "cancel", stopMessage: "on request", atMs: 0 }, ids, done: 0 },
    ],
  );
  expect([...table.jobs.values()]).toEqual([...jobs, later]);
  expect(table.jobs.get("a:5")).toMatchObject({ name: "s[5]", params: { value: "z" }, array: { index: 5 } });
  while (!table.backlog.isEmpty) table.workOffBacklog();
  expect(table.notices.map(({ type, workload }) => `${type} ${workload.id}`)).toEqual([
    ...ids.slice(2).map((id) => `queued ${id}`),
    ...ids.map((id) => `ended ${id}`),
  ]);
});

test("a blocked array does not hold back a job of it whose terms have changed", () => {
  const fleet = new Fleet({ one: ["24G"] });
  const jobs = [..."abcde"].map((name) => fleet.submit(name, { vram: "20G", submission: 1 }));
  for (const job of jobs) job.claim = jobs[0].claim;
  expect(fleet.settle()).toEqual({ a: "one", b: "one?" });
  fleet.table.update([jobs[4]], { size: { vram: 1024 } });
  expect(fleet.decide()).toEqual({ a: "one", b: "one?", e: "one?" });
});
