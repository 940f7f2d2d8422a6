/** The life of a job, a session or a reservation: submitted, started, exited, and perhaps queued again. */

import { describeExit, describeMemoryKill, KILLED } from "../../common/format.js";
import type { Problem } from "../../common/problem.js";
import { describeStop } from "../explain/stops.js";
import { ledgerOf } from "../ledger/ledger.js";
import { admissionOf, isTemporary } from "../policy/admission.js";
import { fitsWithin } from "../policy/nested-shares.js";
import { isLostInParking, isRequeuedAsLost } from "../policy/parking.js";
import { describeClaim } from "../policy/problems.js";
import { canBePreempted } from "../policy/yielding.js";
import type { SubmitChange } from "../state/backlog.js";
import type { Claim } from "../state/claim.js";
import { RETRIED, satisfiesAfter } from "../state/end.js";
import type { EventOf } from "../state/events.js";
import { sensorsOf } from "../state/sensors.js";
import { ancestorsOf, liveWorkload, nextFreeId } from "../state/state.js";
import type { Step } from "../state/step.js";
import type { Submission } from "../state/submission.js";
import { ownerKey, type Task } from "../state/task.js";
import { addWaiter, transition } from "../state/transition.js";
import {
  type Holder,
  isHolder,
  nameOf,
  newQueueEntry,
  type StopRequest,
  type Waiter,
  Workload,
} from "../state/workload.js";
import { addNestedRun } from "./nested.js";
import { dependencyFailed, enqueue, finish, nothingFailed, offerToPlanner } from "./queue.js";
import { readAgain } from "./sensors.js";
import { requestStop } from "./stop.js";

const MAX_QUEUED = 100_000;
const MAX_QUEUED_OF_USER = 20_000;

export function submit(step: Step, caller: number, submission: Submission): void {
  const { state } = step;
  const { kind, name, claim, owner, project, priority, array, withinParent } = submission;
  const [parent] = ancestorsOf(state, submission.task);
  const within = parent !== undefined && withinParent !== null && fitsWithin(state, parent, withinParent);
  const isSame = (other: Workload) =>
    other.kind === "reservation" &&
    other.name === name &&
    ownerKey(other) === ownerKey(submission) &&
    !other.stop;
  const existing = within
    ? parent
    : kind === "reservation"
      ? [...state.holders, ...state.lanes.heads()].find(isSame)
      : undefined;
  const problem = within
    ? addNestedRun(step, parent, withinParent, submission.task.onConflict)
    : existing
      ? mismatchOf(existing, claim)
      : refusalOf(step, submission);
  if (problem) step.emit({ type: "refuse", caller, problem });
  else if (existing) step.emit({ type: "accept", caller, workloads: [existing], within });
  if (problem || existing) return;

  const { unmet, ...dependencies } = dependenciesOf(step, submission);
  const id = nextFreeId(state, array?.indices.length);
  const terms: Task = Object.assign({ submission: id, array: null }, submission.task, dependencies);
  // Each job has its own, and V8 is slow to add a field to a copy.
  if (array?.params) terms.params = {};
  const fields = { kind, name, claim, owner, project, priority, array, createdAtMs: step.nowMs };
  const change: SubmitChange = { type: "submit", ...fields, terms, unmet };
  const workloads = (array?.indices ?? [null]).map((_, nth) => submittedWorkload(change, nth));
  state.nextId = id + workloads.length;
  for (const workload of workloads) {
    workload.queue.intent = terms.onConflict === "replace" ? caller : 0;
    addWaiter(state, workload);
  }
  const { after, afterAny } = terms;
  step.changes.submissions.push({ id, workloads, details: submission.details, after, afterAny });
  step.emit({ type: "accept", caller, workloads, within: false });
  if (workloads.length > 1) step.defer(change, workloads);
  else for (const workload of workloads) admitSubmitted(step, workload, change);
}

/** The submission's workload at this position, from 0. A submission's IDs are consecutive. */
export function submittedWorkload(change: SubmitChange, nth: number): Waiter {
  const { kind, claim, owner, project, priority, createdAtMs, terms, array } = change;
  const [id, task] = [terms.submission + nth, { ...terms }];
  const [index, params] = [array?.indices[nth], array?.params?.[nth]];
  if (array && index !== undefined) task.array = { index, limit: array.limit };
  if (params) task.params = params;
  const name = index === undefined ? change.name : `${change.name}[${index}]`;
  const fields = { id, kind, name, claim, owner, project, priority, createdAtMs, task };
  return new Workload(fields, { name: "queued", queue: newQueueEntry(id, task) }) as Waiter;
}

/** Stores a submitted workload's own record, and lets it be planned for, unless it can never run. */
export function admitSubmitted(step: Step, waiter: Waiter, { terms, array, unmet }: SubmitChange): void {
  const { id, name } = waiter;
  const isFirst = id === terms.submission;
  if (unmet !== undefined) {
    const end = unmet === "nothing_failed" ? nothingFailed(waiter) : dependencyFailed(waiter, `${unmet}`);
    finish(step, waiter, end);
    if (isFirst) step.report("cancelled", waiter, end.message);
    return;
  }
  const count = array?.indices.length ?? 1;
  offerToPlanner(step, waiter);
  step.notify("queued", waiter, `${name} is queued.`, isFirst ? count : 0);
  const more = count > 1 ? `, with ${count - 1} more of its array` : "";
  if (isFirst) step.report("queued", waiter, `${name} is queued${more}.`);
}

/** What a new submission still has to wait for. `unmet` is set if its jobs can never run. */
function dependenciesOf({ state, changes }: Step, { task, failedAfter }: Submission) {
  // A dependency may have failed in this very turn, after `failedAfter` was worked out.
  const [named, mayFail] = [new Set(task.after), new Set(task.afterAny)];
  const changed = named.size > 0 ? [...changes.workloads] : [];
  const failedNow = changed.filter(({ id, end }) => end && !satisfiesAfter(end.reason) && named.has(id));
  const failed = [...failedAfter, ...failedNow.map(({ id }) => id)];
  const fatal = failed.find((id) => !mayFail.has(id));
  const after = task.after.filter((id) => liveWorkload(state, id));
  const needsFailure = task.needsFailure === true && failed.length === 0;
  return {
    after,
    ...(task.afterAny && { afterAny: after.length > 0 ? task.afterAny : undefined, needsFailure }),
    unmet: fatal ?? (needsFailure && after.length === 0 ? ("nothing_failed" as const) : undefined),
  };
}

function mismatchOf(existing: Workload, claim: Claim): Problem | undefined {
  if (JSON.stringify(existing.claim) === JSON.stringify(claim)) return undefined;
  const message = `${nameOf(existing)} is reserved already, with another size: ${describeClaim(existing.claim)}.`;
  return {
    code: "invalid_request",
    message,
    hint: `Release it with \`hotdesk stop ${existing.id}\`, or choose another name.`,
  };
}

const queueFull = (message: string): Problem => ({
  code: "queue_full",
  message,
  hint: "Wait for some to run, or cancel some with `hotdesk stop --queued`.",
  retryAfterMs: 60_000,
});

function refusalOf({ state, nowMs }: Step, submission: Submission): Problem | undefined {
  const { task, array } = submission;
  const forced = task.onConflict === "best_effort";
  const { problems } = admissionOf(state, ledgerOf(state), submission, nowMs, { forced });
  const refusal = problems.find((problem) => !isTemporary(state, problem));
  if (refusal) return refusal;
  const wanted = array?.indices.length ?? 1;
  if (state.waiters.size + wanted > MAX_QUEUED)
    return queueFull(`The queue holds ${state.waiters.size} of at most ${MAX_QUEUED}.`);
  if (task.limitedTo === undefined || state.waiters.size + wanted <= MAX_QUEUED_OF_USER) return undefined;
  const own = [...state.waiters.values()].filter((one) => ownerKey(one) === task.limitedTo).length;
  if (own + wanted <= MAX_QUEUED_OF_USER) return undefined;
  return queueFull(`${submission.owner} has ${own} in the queue, of at most ${MAX_QUEUED_OF_USER}.`);
}

export function noteStarted(step: Step, holder: Holder): void {
  if (holder.state !== "starting") return;
  transition(step, holder, { name: "running", lease: holder.lease });
  // A task with no GPU has allocated nothing yet that is worth a reading of its own.
  if (holder.claim.gpus !== 0) holder.lease.readyMark = readAgain(step, sensorsOf(holder.claim));
  const news = holder.kind === "reservation" ? "is granted" : "is running";
  step.announce("ready", holder, `${holder.name} ${news}.`);
}

export function noteExit(step: Step, holder: Holder, exit: EventOf<"exited">): void {
  const { name, task, lease } = holder;
  const { exitCode, memoryKill } = exit;
  if (isLostInParking(holder, exit, step.nowMs)) {
    const code = typeof exitCode === "number" ? exitCode : KILLED;
    const message = `${name} was lost in parking: it ${memoryKill ? "ran out of host memory" : describeExit(code)}.`;
    requestStop(step, holder, { reason: "lost", message, exitCode: code, lostInParking: true });
  } else if (memoryKill) {
    const message = describeMemoryKill(name, memoryKill, task ? "--memory" : "`memory`");
    requestStop(step, holder, {
      reason: "oom_killed",
      message,
      exitCode: typeof exitCode === "number" ? exitCode : KILLED,
    });
  } else if (
    task?.warningSignal &&
    lease.signalledForMs !== undefined &&
    exitCode === 128 + task.warningSignal.number
  ) {
    const message = `near its time limit, by the ${task.warningSignal.name} of its --signal, which it does not handle`;
    requestStop(step, holder, { reason: "time_limit_exceeded", message, exitCode });
  } else if (typeof exitCode === "number") {
    requestStop(step, holder, {
      reason: exitCode === 0 ? "completed" : "failed",
      message: `${name} ${describeExit(exitCode)}.`,
      exitCode,
    });
  } else if (exitCode === "unstarted") {
    requestStop(step, holder, {
      reason: "lost",
      message: `${name} was not started after all.`,
      unstarted: true,
    });
  } else if (exitCode === "rebooted") {
    const message = `${name} was running when the machine went down.`;
    requestStop(step, holder, { reason: "lost", message, requeues: task?.requeuesIfInterrupted });
  } else if (task?.start === "none") {
    requestStop(step, holder, {
      reason: task.adopted ? "unknown" : "completed",
      message: `The process of ${name} has ended. hotdesk did not start it, so whether it succeeded is not known.`,
    });
  } else {
    const message = `${name} is gone and left no exit code: it was killed outright, or the database is a backup from before its end.`;
    requestStop(step, holder, { reason: "lost", message, drain: false });
  }
}

/** A job may ask to be queued again as its time runs out, but not once it has completed, or someone has stopped it. */
export const mayRequeue = ({ stop }: Workload): boolean => !stop?.explicit && stop?.reason !== "completed";

/** Stops a job, to run it again under the same ID. */
export function requestRequeue(step: Step, { id, isHeld }: EventOf<"requeue">): void {
  const job = liveWorkload(step.state, id);
  if (job?.kind !== "job" || !job.task || !isHolder(job) || !mayRequeue(job)) return;
  job.task.isHeld = isHeld;
  requestStop(step, job, { reason: "cancelled", message: "on request" });
  if (job.stop) job.stop.requeues = true;
  step.save(job);
}

/** Puts a task whose lease has ended back in the queue, if it has another attempt coming. */
export function requeue(step: Step, holder: Holder, stop: StopRequest): boolean {
  const { task } = holder;
  if (!task || stop.explicit) return false;
  const preempted = stop.reason === "evicted" && canBePreempted(holder);
  const wasLost = isRequeuedAsLost(holder, stop);
  const wasInterrupted = stop.reason === "evicted" && task.requeuesIfInterrupted;
  const isFree = stop.unstarted || stop.requeues || wasLost || wasInterrupted;
  const retried = !isFree && RETRIED.includes(stop.reason) && task.retriesLeft > 0;
  if (!preempted && !retried && !isFree) return false;
  if (wasLost) task.wasLostInParking = true;
  if (preempted) task.preemptions += 1;
  if (retried) task.retriesLeft -= 1;
  if (!stop.unstarted)
    step.notify("requeued", holder, `${describeStop(holder.name, stop)} It is queued again.`);
  task.onConflict = task.freeRoomOnly ? "fail" : "wait";
  transition(step, holder, { name: "queued", queue: newQueueEntry(holder.id, task) });
  holder.queuedAtMs = step.nowMs;
  enqueue(step, holder);
  step.report("queued", holder, `${holder.name} is queued again.`);
  return true;
}
