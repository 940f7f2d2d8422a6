/**
 * Says which turns need no commit of their own. That a job has started, or has exited with 0, is nothing that the daemon
 * decided: after a crash, the next daemon finds the job's processes or its exit file, and comes to the same state.
 * A power cut can lose such an exit, but only before anyone has been told that the job has ended.
 * A model that has only joined the queue need not be stored yet either, as its callers would go with the daemon.
 */

import type { Changes, Effect, Event, Workload } from "../../core/index.js";

/** Events that no caller waits to have stored. */
const OBSERVATIONS = new Set<Event["type"]>([
  "started",
  "exited",
  "gone",
  "host_read",
  "gpus_read",
  "activity",
  "other_grants",
  "called",
  "weighed",
  "prepared",
]);

function isFoundAgain({ kind, task, lease, stop }: Workload, events: readonly Event[]): boolean {
  if (kind !== "job" || task?.start !== "daemon" || !lease || lease.parking) return false;
  const has = (type: Event["type"]) =>
    events.some((event) => event.type === type && "token" in event && event.token === lease.token);
  return stop ? stop.reason === "completed" && has("exited") : has("started");
}

const isWaitingModel = ({ kind, lease, queue }: Workload): boolean =>
  kind === "model" && !lease && queue !== undefined && !queue.replacedWork;

export function canWait(events: readonly Event[], changes: Changes, effects: readonly Effect[]): boolean {
  const { workloads, sizes, pauses, attempts, backlog, notices } = changes;
  if (
    sizes.size + attempts.length + backlog.size > 0 ||
    pauses ||
    !events.every(({ type }) => OBSERVATIONS.has(type))
  )
    return false;
  const tokens = new Set<string | undefined>();
  for (const workload of workloads) {
    if (!isFoundAgain(workload, events) && !isWaitingModel(workload)) return false;
    tokens.add(workload.lease?.token);
  }
  const isHarmless = (effect: Effect) =>
    effect.type === "read" ||
    effect.type === "prepare" ||
    effect.type === "progress" ||
    ((effect.type === "close" || effect.type === "end") && tokens.has(effect.token));
  return notices.every(({ type }) => type === "ready") && effects.every(isHarmless);
}
