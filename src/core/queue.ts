/** Entering and leaving the queue, and ending. */

import type { Problem } from "../common/problem.js";
import { refuseCallers } from "./callers.js";
import type { Claim } from "./claim.js";
import { readAgain, type SensorName } from "./gauges.js";
import { containersOf } from "./runtimes.js";
import { liveWorkload, modelOf, type State } from "./state.js";
import type { Step } from "./step.js";
import { type End, type EndReason, nameOf, satisfiesAfter, type Waiter, type Workload } from "./workload.js";

/** The readings that work of this size depends on. */
export const sensorsOf = (claim: Claim): SensorName[] => (claim.gpus === 0 ? ["host"] : ["gpu", "host"]);

type Newcomer = Pick<Workload, "kind" | "name" | "claim"> &
  Partial<Pick<Workload, "owner" | "project" | "priority" | "attempts" | "exclusions" | "pinned" | "task">>;

/** With no spread, which for an array of thousands is most of the time that it takes to accept. */
export function newWorkload({ state, nowMs }: Step, fields: Newcomer): Workload {
  const workload: Workload = {
    id: state.nextId++,
    kind: fields.kind,
    name: fields.name,
    claim: fields.claim,
    state: "queued",
    owner: fields.owner ?? null,
    project: fields.project ?? null,
    priority: fields.priority ?? 0,
    createdAtMs: nowMs,
    queuedAtMs: nowMs,
    attempts: fields.attempts ?? 0,
    exclusions: fields.exclusions ?? [],
    pinned: fields.pinned ?? false,
  };
  if (fields.task) workload.task = fields.task;
  return workload;
}

export function enqueue(step: Step, workload: Workload, intent = 0): Waiter {
  const { state, nowMs } = step;
  const { task } = workload;
  const waiter: Waiter = Object.assign(workload, {
    state: "queued" as const,
    queue: {
      onConflict: task?.onConflict ?? "wait",
      mayReplaceJobs: task?.mayReplaceJobs ?? false,
      limitedTo: task?.limitedTo,
      intent,
      prepared: task !== undefined && containersOf(state, workload).length === 0,
      committed: false,
      mark: readAgain(step, sensorsOf(workload.claim)),
      verdict: { code: "checking" as const, blockedBy: [], pools: [] },
      verdictAtMs: nowMs,
      round: 0,
    },
  });
  state.waiters.set(waiter.id, waiter);
  state.dependencies.join(waiter, (id) => liveWorkload(state, id) !== undefined);
  state.lanes.join(waiter);
  step.save(waiter);
  prepare(step, waiter);
  return waiter;
}

/** A job that it waits for may be the one that builds its image. */
function prepare(step: Step, waiter: Waiter): void {
  if (!waiter.queue.prepared && !waiter.task?.after.length) step.emit({ type: "prepare", workload: waiter });
}

export function leaveQueue(state: State, waiter: Waiter): void {
  const model = modelOf(state, waiter);
  if (model) model.waiter = undefined;
  state.waiters.delete(waiter.id);
  state.lanes.leave(waiter);
  state.dependencies.leave(waiter);
}

/** Records the end, and passes it on to the jobs that waited for this one, and so on down. */
export function finish(step: Step, workload: Workload, end: Omit<End, "atMs">): void {
  const { state } = step;
  const ending = [{ workload, end }];
  for (const { workload: ended, end: how } of ending) {
    ended.state = "ended";
    ended.end = { ...how, atMs: step.nowMs };
    step.save(ended);
    // A model that never got a lease is a request that was refused, and there may be no end of those.
    const isNews =
      how.reason === "launch_failed" && modelOf(state, ended)?.lastRefusal?.message !== how.message;
    if (ended.task || ended.lease || isNews) step.notify("ended", ended, how.message);
    if (ended !== workload) step.report("cancelled", ended, how.message);
    const hasCompleted = satisfiesAfter(how.reason);
    for (const dependent of state.dependencies.settle(ended.id, hasCompleted)) {
      if (!hasCompleted) {
        leaveQueue(state, dependent);
        ending.push({ workload: dependent, end: dependencyFailed(dependent, nameOf(ended)) });
      } else if (dependent.task) {
        state.dependencies.leave(dependent);
        dependent.task.after = [];
        dependent.queuedAtMs = step.nowMs;
        state.lanes.join(dependent);
        step.save(dependent);
        prepare(step, dependent);
      }
    }
  }
}

export function dependencyFailed({ name }: Workload, dependency: string): Omit<End, "atMs"> {
  return {
    reason: "dependency_failed",
    message: `${name} did not run, as ${dependency} did not complete.`,
    exitCode: null,
  };
}

export function dequeue(
  step: Step,
  waiter: Waiter,
  reason: EndReason,
  message: string,
  problem?: Problem,
): void {
  leaveQueue(step.state, waiter);
  finish(step, waiter, { reason, message, exitCode: null, ...(problem && { problem }) });
}

export function refuseWaiter(step: Step, waiter: Waiter, problem: Problem): void {
  const model = modelOf(step.state, waiter);
  if (model) model.wantsPreload = false;
  dequeue(
    step,
    waiter,
    problem.code === "launch_failed" ? "launch_failed" : "cancelled",
    problem.message,
    problem,
  );
  step.report(problem.code === "cancelled" ? "cancelled" : "error", waiter, problem.message);
  refuseCallers(step, waiter, problem);
}
