/** Requests and loads that wait for a model, and how long they do. */

import { formatDuration } from "../common/format.js";
import type { Problem } from "../common/problem.js";
import { explain } from "./explain.js";
import { victimsOfReplace } from "./plan.js";
import { refuseWaiter } from "./queue.js";
import { type Caller, hasLastingFault, type Model, modelOf, type State } from "./state.js";
import type { Step } from "./step.js";
import type { ConflictProblem, QueueEntry, Verdict, Waiter, Workload } from "./workload.js";

const RETRY_AFTER_MS = 10_000;
/** A client may sleep for as long as it is told, and a holder may well end early. */
const MAX_RETRY_AFTER_MS = 60_000;

export function refuseCallers(
  step: Step,
  of: Pick<Workload, "kind" | "name">,
  problem: Problem,
  pick: (caller: Caller) => boolean = () => true,
): void {
  const model = modelOf(step.state, of);
  if (!model) return;
  for (const caller of model.callers.filter(pick)) step.emit({ type: "refuse", caller: caller.id, problem });
  // The next request starts afresh: the room that it lacked may have come free.
  if (model.callers.some(pick)) Object.assign(model, { lastRefusal: problem, needsCardsAlone: false });
  model.callers = model.callers.filter((caller) => !pick(caller));
}

/**
 * Answers those who said `fail`, now that it is clear that they would have to wait. Returns whether
 * that leaves no one for the waiter to wait for.
 */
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
  const victims = isAtLimit(verdict) ? undefined : victimsOfReplace(step.state, waiter, step.nowMs);
  const replaceable = victims !== undefined && victims.length > 0;
  // Whoever goes on to `replace` has to have been shown what that would end.
  const { pools, blockedBy } = verdict;
  const isShown = !replaceable || victims.every((victim) => blockedBy.includes(victim));
  const shown: Verdict = isShown ? verdict : { code: "gpu_lease_conflict", blockedBy: victims, pools };
  const { message } = explain(step.state, waiter, step.nowMs, shown);
  const problem: ConflictProblem = {
    code: "gpu_lease_conflict",
    message,
    hint: hintFor(queue, verdict, replaceable),
    conflict: { requested: waiter, holders: replaceable ? victims : blockedBy, replaceable },
  };
  if (queue.onConflict === "replace" && willNotPass(verdict)) waiter.replacedWork = false;
  if (!model) refuseWaiter(step, waiter, problem);
  else {
    step.report("error", waiter, message);
    refuseCallers(step, waiter, problem, isImpatient);
  }
  return !model || (model.callers.length === 0 && !waiter.replacedWork);
}

function hintFor(
  { onConflict, limitedTo, mayReplaceJobs }: QueueEntry,
  verdict: Verdict,
  replaceable: boolean,
): string {
  if (replaceable && onConflict === "replace")
    return Array.isArray(mayReplaceJobs) && mayReplaceJobs.length > 0
      ? "That is not the work that you agreed to end. Agree again, if you still want it."
      : "To end a job, a session or a reservation, add --yes.";
  if (isAtLimit(verdict))
    return "Wait with --on-conflict wait, or make room under that limit with `hotdesk stop ID`.";
  if (limitedTo === undefined)
    return `Choose what to do with --on-conflict ${replaceable ? "wait, replace" : "wait"} or best_effort.`;
  return replaceable
    ? "Choose what to do with --on-conflict wait or replace."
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
  const { message, hint } = explain(step.state, waiter, step.nowMs);
  refuseWaiter(step, waiter, { code: "gpu_unverifiable", message, hint });
}

/** Only time in the queue counts: once the model is launching, `startTimeout` takes over. */
export function timeOutCallers(step: Step, { waiter, callers }: Model): void {
  if (!waiter) return;
  const { verdict, verdictAtMs } = waiter.queue;
  // With no caller left to give up, a replacement that something else has come to block would wait for ever.
  const isBlocked = waiter.replacedWork && verdict.code !== "making_room";
  if (isBlocked && step.isDue(verdictAtMs + step.state.settings.queueTimeoutMs)) {
    waiter.replacedWork = false;
    step.save(waiter);
  }
  for (const caller of callers) {
    if (!step.isDue(deadlineOf(step.state, caller, waiter.queue))) continue;
    const { code, message, hint } = explain(step.state, waiter, step.nowMs);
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
