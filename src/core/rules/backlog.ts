/** Works off the backlog, within each turn's share. `state/backlog.ts` says what it is for. */

import type { BacklogEntry, JobChange } from "../state/backlog.js";
import type { Step } from "../state/step.js";
import type { Waiter } from "../state/workload.js";
import { cancelWaiter } from "./commands.js";
import { followDependency } from "./queue.js";
import { admitSubmitted } from "./tasks.js";
import { applyUpdate } from "./update.js";

/** As many as one turn may start, so that an array whose change is not the oldest still keeps its place in the queue. */
const JOBS_OUT_OF_TURN = 16;
/** How many entries behind the oldest are looked at in one pass. */
const MAX_ENTRIES_OUT_OF_TURN = 500;
/** To take in and store a change to more jobs than this is work enough for one turn. */
const LARGE_CHANGE = 5000;

/** How many of the entry's next jobs, up to `most`, no other entry has yet to change. */
function unsharedJobsOf({ state }: Step, { ids, done }: BacklogEntry, most: number): number {
  const next = ids.slice(done, done + most);
  const shared = next.findIndex((id) => (state.waiters.get(id)?.queue.pendingChanges ?? 1) > 1);
  return shared < 0 ? next.length : shared;
}

/** A new change does not wait behind a large one, unless the two have a job in common. A small one is made whole. */
export function beginNewChanges(step: Step): void {
  for (let entry = step.deferred.shift(); entry; entry = step.deferred.shift()) {
    const count = entry.ids.length;
    if (entry.done > 0) continue;
    if (count > LARGE_CHANGE) step.jobsLeft = step.jobsLeftOutOfTurn = 0;
    if (count <= step.jobsLeft && unsharedJobsOf(step, entry, count) === count) applyInTurn(step, entry);
    else if (step.state.backlog.entries.size > 1) applyOutOfTurn(step, entry);
  }
}

export function workOffBacklog(step: Step): void {
  const { entries } = step.state.backlog;
  beginNewChanges(step);
  for (const entry of entries) {
    if (step.jobsLeft === 0) break;
    applyInTurn(step, entry);
  }
  let nth = 0;
  for (const entry of entries) {
    if (step.jobsLeftOutOfTurn === 0 || nth > MAX_ENTRIES_OUT_OF_TURN) break;
    if (nth++ > 0) applyOutOfTurn(step, entry);
  }
  if (entries.size > 0) step.wakeAtMs = step.nowMs;
}

function applyInTurn(step: Step, entry: BacklogEntry): void {
  const count = Math.min(step.jobsLeft, entry.ids.length - entry.done);
  step.jobsLeft -= count;
  applyNext(step, entry, count);
}

function applyOutOfTurn(step: Step, entry: BacklogEntry): void {
  const count = unsharedJobsOf(step, entry, Math.min(JOBS_OUT_OF_TURN, step.jobsLeftOutOfTurn));
  step.jobsLeftOutOfTurn -= count;
  if (count > 0) applyNext(step, entry, count);
}

/** Changes the entry's next jobs. A job that has ended meanwhile is passed over. */
function applyNext(step: Step, entry: BacklogEntry, count: number): void {
  const { waiters, backlog } = step.state;
  const ids = entry.ids.slice(entry.done, entry.done + count);
  const jobs = ids.flatMap((id) => waiters.get(id) ?? []);
  entry.done += ids.length;
  step.changes.backlog.add(entry);
  if (entry.done === entry.ids.length) backlog.entries.delete(entry);
  for (const { queue } of jobs) queue.pendingChanges -= 1;
  apply(step, entry.change, jobs);
}

function apply(step: Step, change: JobChange, jobs: Waiter[]): void {
  switch (change.type) {
    case "submit":
      for (const job of jobs) admitSubmitted(step, job, change);
      break;
    case "dependency":
      for (const job of jobs) followDependency(step, job, change);
      break;
    case "cancel":
      for (const job of jobs) {
        cancelWaiter(step, job, change.message);
        // The history is in order of end, and would otherwise have the jobs backwards.
        if (job.end) job.end.atMs = change.atMs;
      }
      break;
    case "update":
      applyUpdate(step, jobs, change.changes);
      break;
    default:
      change satisfies never;
  }
}
