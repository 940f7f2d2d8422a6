/** When a request, a load or a task gives up waiting, and what it is told. */

import { formatDuration } from "../../common/format.js";
import type { Problem } from "../../common/problem.js";
import { explainWait } from "../explain/explain.js";
import { victimsOfReplace } from "../policy/plan.js";
import type { Caller, Model } from "../state/model.js";
import { hasLastingFault, modelOf, type State } from "../state/state.js";
import type { Step } from "../state/step.js";
import {
  type ConflictProblem,
  isTask,
  type QueueEntry,
  type Verdict,
  verdictFor,
  type Waiter,
} from "../state/workload.js";
import { refuseCallers, refuseWaiter } from "./queue.js";

const RETRY_AFTER_MS = 10_000;
/** A client may sleep for as long as it is told, and a holder may well end early. */
const MAX_RETRY_AFTER_MS = 60_000;

/** Refuses the callers, or the task, that will not wait as this verdict needs. Returns whether none is left waiting. */
export function refuseImpatient(step: Step, waiter: Waiter, verdict: Verdict): boolean {
  const isImpatient = ({ onConflict }: { onConflict: string | null }) =>
    (onConflict !== "wait" && isAtLimit(verdict)) ||
    (onConflict === "fail" ? verdict.pools.length > 0 : onConflict === "replace" && willNotPass(verdict));
  const model = modelOf(step.state, waiter);
  if (waiter.task && waiter.queue.onConflict !== "wait" && verdict.problem) {
    refuseWaiter(step, waiter, verdict.problem);
    return true;
  }
  if (!(model ? model.callers.some(isImpatient) : isImpatient(waiter.queue))) return false;
  const { queue } = waiter;
  const { victims, toPark = [] } =
    (isAtLimit(verdict) ? undefined : victimsOfReplace(step.state, waiter, step.nowMs)) ?? {};
  const replaceable = victims !== undefined && victims.length > 0;
  // A caller who goes on to `replace` must have been shown what that would end.
  const { pools, blockedBy } = verdict;
  const isShown = !replaceable || victims.every((victim) => blockedBy.includes(victim));
  const shown = isShown ? verdict : verdictFor("gpu_lease_conflict", victims, pools);
  const { message } = explainWait(step.state, waiter, step.nowMs, shown);
  const problem: ConflictProblem = {
    code: "gpu_lease_conflict",
    message,
    hint: hintFor(queue, verdict, replaceable, victims?.filter(isTask).length === toPark.length),
    conflict: { requested: waiter, holders: replaceable ? victims : blockedBy, replaceable, toPark },
  };
  if (queue.onConflict === "replace" && willNotPass(verdict)) waiter.queue.replacedWork = false;
  if (!model) refuseWaiter(step, waiter, problem);
  else {
    step.report("error", waiter, message);
    refuseCallers(step, waiter, problem, isImpatient);
  }
  return !model || (model.callers.length === 0 && !waiter.queue.replacedWork);
}

function hintFor(
  { onConflict, limitedTo, mayReplaceJobs, mayParkJobs = [] }: QueueEntry,
  verdict: Verdict,
  replaceable: boolean,
  onlyParks: boolean,
): string {
  if (replaceable && onConflict === "replace") {
    if (Array.isArray(mayReplaceJobs) && mayReplaceJobs.length + mayParkJobs.length > 0)
      return "That is not what you agreed to. Confirm again if you still want it.";
    return onlyParks
      ? "To park it, or to end it if parking fails, add --yes."
      : "To end a job, a session or a reservation, add --yes.";
  }
  if (isAtLimit(verdict))
    return "Wait with --on-conflict wait, or get under that limit with `hotdesk stop ID`.";
  if (limitedTo === undefined)
    return `To say what should happen instead, add --on-conflict ${replaceable ? "wait, replace" : "wait"} or best_effort.`;
  return replaceable
    ? "To say what should happen instead, add --on-conflict wait or replace."
    : "Wait with --on-conflict wait. You can replace only work of your own.";
}

const isAtLimit = ({ code }: Verdict): boolean => code === "project_limit" || code === "user_limit";

const willNotPass = ({ code }: Verdict): boolean => code === "gpu_lease_conflict" || code === "foreign_use";

function deadlineOf(state: State, caller: Caller, { verdict, verdictAtMs }: QueueEntry): number {
  if (verdict.code === "pulling") return Infinity;
  const { turnMs, queueTimeoutMs } = state.settings;
  const shortMs = Math.min(turnMs, queueTimeoutMs);
  const blockedAtMs = Math.max(caller.sinceMs, verdictAtMs);
  const lastMs = caller.onConflict === null ? caller.sinceMs + queueTimeoutMs : Infinity;
  if (verdict.code === "gpu_unverifiable" && caller.onConflict !== "wait") {
    // A fault that needs a person gets one wait in all, not one for each caller.
    const lasting = hasLastingFault(state);
    return Math.min(
      lastMs,
      Math.min(blockedAtMs, lasting ? (state.faultySinceMs ?? Infinity) : Infinity) + shortMs,
    );
  }
  const endsSoon = (verdict.untilMs ?? Infinity) <= caller.sinceMs + shortMs;
  if (caller.hasFallback && willNotPass(verdict) && !endsSoon) return blockedAtMs;
  const endsInTime = (verdict.untilMs ?? Infinity) <= lastMs && verdict.untilMs !== undefined;
  return caller.onConflict === null && willNotPass(verdict) && !endsInTime
    ? Math.min(lastMs, blockedAtMs + shortMs)
    : lastMs;
}

/** A task that will not wait gives the GPU tool as long as a request does. */
export function timeOutUnverifiable(step: Step, waiter: Waiter): void {
  const { onConflict, verdict, verdictAtMs } = waiter.queue;
  if (!waiter.task || onConflict === "wait" || verdict.code !== "gpu_unverifiable") return;
  if (!step.isDue(verdictAtMs + step.state.settings.turnMs)) return;
  const { message, hint } = explainWait(step.state, waiter, step.nowMs);
  refuseWaiter(step, waiter, { code: "gpu_unverifiable", message, hint });
}

/** Only time in the queue counts: once the model is launching, `startTimeout` takes over. */
export function timeOutCallers(step: Step, { waiter, callers }: Model): void {
  if (!waiter) return;
  const { verdict, verdictAtMs } = waiter.queue;
  // A replacement whose callers have hung up would otherwise wait for ever behind something else.
  const isBlocked = waiter.queue.replacedWork && verdict.code !== "making_room";
  if (isBlocked && step.isDue(verdictAtMs + step.state.settings.queueTimeoutMs)) {
    waiter.queue.replacedWork = false;
    step.save(waiter);
  }
  for (const caller of callers) {
    if (!step.isDue(deadlineOf(step.state, caller, waiter.queue))) continue;
    const { code, message, hint } = explainWait(step.state, waiter, step.nowMs);
    const waited = formatDuration(step.nowMs - caller.sinceMs);
    const retryAfterMs = Math.min(
      (verdict.untilMs ?? step.nowMs + RETRY_AFTER_MS) - step.nowMs,
      MAX_RETRY_AFTER_MS,
    );
    const problem: Problem =
      code === "gpu_unverifiable"
        ? { code, message, hint, retryAfterMs }
        : { code: "queue_timeout", message: `Gave up after ${waited}. ${message}`, hint, retryAfterMs };
    refuseCallers(step, waiter, problem, (other) => other === caller);
  }
}
