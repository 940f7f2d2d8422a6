/** Works off the backlog, within each turn's share. `state/backlog.ts` says what it is for. */

import type { BacklogEntry, JobChange } from "../state/backlog.js";
import type { Step } from "../state/step.js";
import type { Waiter } from "../state/workload.js";
import { cancelWaiter } from "./commands.js";
import { followDependency } from "./queue.js";
import { admitSubmitted } from "./tasks.js";
import { applyUpdate } from "./update.js";

/** A new change to a few jobs does not wait behind a large one, unless the two have a job in common. */
export function applySmallChanges(step: Step): void {
  const { waiters } = step.state;
  const hasNoOtherChange = (id: number) => (waiters.get(id)?.queue.pendingChanges ?? 1) === 1;
  for (let entry = step.deferred.shift(); entry; entry = step.deferred.shift())
    if (entry.done === 0 && entry.ids.length <= step.jobsLeft && entry.ids.every(hasNoOtherChange))
      applyNext(step, entry);
}

export function workOffBacklog(step: Step): void {
  const { entries } = step.state.backlog;
  applySmallChanges(step);
  for (const entry of entries) {
    if (step.jobsLeft === 0) break;
    applyNext(step, entry);
  }
  if (entries.size > 0) step.wakeAtMs = step.nowMs;
}

/** Changes as many of the entry's jobs as the turn has room for. A job that has ended meanwhile is passed over. */
function applyNext(step: Step, entry: BacklogEntry): void {
  const { waiters, backlog } = step.state;
  const ids = entry.ids.slice(entry.done, entry.done + step.jobsLeft);
  const jobs = ids.flatMap((id) => waiters.get(id) ?? []);
  step.jobsLeft -= ids.length;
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
