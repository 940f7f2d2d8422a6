/** Entering the queue, leaving it without a lease, and ending. */

import { assert, type Problem } from "../../common/problem.js";
import { pullKeysOf } from "../policy/containers.js";
import type { DependencyChange } from "../state/backlog.js";
import { type End, type EndReason, satisfiesAfter } from "../state/end.js";
import { type Caller, modelFieldsOf } from "../state/model.js";
import { sensorsOf } from "../state/sensors.js";
import { modelOf, nextFreeId } from "../state/state.js";
import type { Step } from "../state/step.js";
import { addWaiter, transition } from "../state/transition.js";
import {
  isWaiter,
  nameOf,
  newQueueEntry,
  type QueueEntry,
  type Waiter,
  Workload,
  type WorkloadFields,
} from "../state/workload.js";
import { readAgain } from "./sensors.js";

/** The new workload is in the phase `queued`, but the planner sees it only after `enqueue`. */
export function newWorkload(
  { state, nowMs }: Step,
  fields: Omit<WorkloadFields, "id" | "createdAtMs">,
  queue?: QueueEntry,
): Workload {
  const id = nextFreeId(state);
  state.nextId = id + 1;
  const all = { ...fields, id, createdAtMs: nowMs };
  return new Workload(all, { name: "queued", queue: queue ?? newQueueEntry(id, fields.task) });
}

export function enqueue(step: Step, workload: Workload): Waiter {
  assert(isWaiter(workload), `workload ${workload.id} has a queue entry when it is queued`);
  addWaiter(step.state, workload);
  offerToPlanner(step, workload);
  return workload;
}

/** The part of `enqueue` that takes time, which for the jobs of an array is spread over several turns. */
export function offerToPlanner(step: Step, waiter: Waiter): void {
  const { queue, task, claim } = waiter;
  queue.prepared = task !== undefined && (!!waiter.lease || pullKeysOf(step.state, waiter).length === 0);
  queue.mark = readAgain(step, sensorsOf(claim));
  queue.verdictAtMs = step.nowMs;
  queue.arrival = step.state.arrivals++;
  joinLane(step, waiter);
}

/** A model that waited to resume is being ended after all, so a new workload takes over its place in the queue. */
export function queueSuccessor(
  step: Step,
  { id, kind, name, queuedAtMs }: Workload,
  queue: QueueEntry,
): void {
  const model = modelOf(step.state, { kind, name });
  assert(model, `workload ${id} is a configured model, as it waits to resume`);
  const successor = newWorkload(step, { ...modelFieldsOf(model), queuedAtMs }, queue) as Waiter;
  for (const { lease } of step.state.holders)
    if (lease.borrowedFrom.includes(id)) lease.borrowedFrom.push(successor.id);
  addWaiter(step.state, successor);
  joinLane(step, successor);
}

/** A job is not prepared while it waits for others, as one of them may build its image. */
function joinLane(step: Step, waiter: Waiter): void {
  step.state.lanes.join(waiter);
  step.save(waiter);
  if (!waiter.queue.prepared && !waiter.task?.after.length) step.emit({ type: "prepare", workload: waiter });
}

/** Records the end, and passes it on to the jobs that waited for this one. */
export function finish(step: Step, workload: Workload, end: Omit<End, "atMs">): void {
  const { state, nowMs } = step;
  const { id, task, lease } = workload;
  const { reason, message } = end;
  transition(step, workload, { name: "ended", end: { ...end, atMs: nowMs }, lease });
  // A model that never got a lease stands for a refused request, and a client may send those without end.
  const isNews = reason === "launch_failed" && modelOf(state, workload)?.lastRefusal?.message !== message;
  if (task || lease || isNews) step.notify("ended", workload, message);
  const hasCompleted = satisfiesAfter(reason);
  for (const [outcome, waiters] of state.dependencies.settle(id, hasCompleted))
    step.defer({ type: "dependency", job: nameOf(workload), hasCompleted, outcome }, waiters);
}

export function followDependency(step: Step, waiter: Waiter, change: DependencyChange): void {
  const { task } = waiter;
  const cancel = (end: Omit<End, "atMs">) => {
    finish(step, waiter, end);
    step.report("cancelled", waiter, end.message);
  };
  if (task?.needsFailure && !change.hasCompleted) task.needsFailure = false;
  if (change.outcome === "broken") cancel(dependencyFailed(waiter, change.job));
  else if (change.outcome === "pending") step.save(waiter);
  else if (task?.needsFailure) cancel(nothingFailed(waiter));
  else endDependency(step, waiter);
}

function endDependency(step: Step, waiter: Waiter): void {
  const { state, nowMs } = step;
  state.dependencies.leave(waiter);
  if (waiter.task) Object.assign(waiter.task, { after: [], afterAny: undefined });
  waiter.queuedAtMs = nowMs;
  joinLane(step, waiter);
}

export function nothingFailed({ name }: Workload): Omit<End, "atMs"> {
  const message = `${name} did not run, as it was to run only after a failure, and the jobs before it completed.`;
  return { reason: "dependency_failed", message, exitCode: null };
}

export function dependencyFailed({ name }: Workload, dependency: string): Omit<End, "atMs"> {
  const message = `${name} did not run, as ${dependency} did not complete.`;
  return { reason: "dependency_failed", message, exitCode: null };
}

const endReasonOf = (problem?: Problem): EndReason =>
  problem?.code === "launch_failed" ? problem.code : "cancelled";

/** Ends a waiter. A workload that waited to resume only leaves the queue, and keeps its lease. */
export function dequeue(step: Step, waiter: Waiter, message: string, problem?: Problem): void {
  const { phase } = waiter;

  if ("lease" in phase && "queue" in phase) transition(step, waiter, { ...phase, queue: undefined });
  else
    finish(step, waiter, {
      reason: endReasonOf(problem),
      message,
      exitCode: null,
      ...(problem && { problem }),
    });
}

export function refuseWaiter(step: Step, waiter: Waiter, problem: Problem): void {
  const model = modelOf(step.state, waiter);
  if (model) model.wantsPreload = false;
  dequeue(step, waiter, problem.message, problem);
  // A workload that waited to resume has no end to take the reason from, and the reason decides who may see the message.
  const phase = problem.code === "cancelled" ? "cancelled" : "error";
  step.emit({
    type: "progress",
    progress: { phase, workload: waiter, message: problem.message, reason: endReasonOf(problem) },
  });
  refuseCallers(step, waiter, problem);
}

export function refuseCallers(
  step: Step,
  of: Pick<Workload, "kind" | "name">,
  problem: Problem,
  pick: (caller: Caller) => boolean = () => true,
): void {
  const model = modelOf(step.state, of);
  if (!model) return;
  for (const caller of model.callers.filter(pick)) step.emit({ type: "refuse", caller: caller.id, problem });
  // The next request starts afresh, as the room that this one lacked may have come free.
  if (model.callers.some(pick)) Object.assign(model, { lastRefusal: problem, needsCardsAlone: false });
  model.callers = model.callers.filter((caller) => !pick(caller));
}

export function notePull(step: Step, key: string, progress: string | null): void {
  const { state } = step;
  if (progress === null) state.pulls.delete(key);
  else state.pulls.set(key, progress);
  for (const waiter of state.lanes.heads()) {
    if (waiter.queue.prepared || !pullKeysOf(state, waiter).includes(key)) continue;
    // Time spent on a download does not count towards the queue timeout.
    for (const caller of modelOf(state, waiter)?.callers ?? []) caller.sinceMs = step.nowMs;
    if (progress !== null) step.report("waiting", waiter, progress);
  }
}
