/** Entering, ordering and leaving the queue. */
import { refuseCallers } from "./callers.js";
import type { Claim } from "./claim.js";
import { type GaugeName, readAgain } from "./gauges.js";
import type { Problem } from "./problem.js";
import { modelOf } from "./state.js";
import type { Step } from "./step.js";
import type { EndReason, QueueEntry, Waiter, Workload } from "./workload.js";

/** The readings that work of this size depends on. */
export const gaugesOf = (claim: Claim): GaugeName[] => (claim.gpus === 0 ? ["host"] : ["gpu", "host"]);

export function enqueue(
  step: Step,
  wanted: Pick<Workload, "kind" | "name" | "claim" | "exclusions" | "pinned">,
): Waiter {
  const queue: QueueEntry = {
    onConflict: "wait",
    intent: 0,
    prepared: false,
    verdictAtMs: step.nowMs,
    mark: readAgain(step, gaugesOf(wanted.claim)),
    verdict: { code: "checking", blockedBy: [], pools: [] },
  };
  const waiter: Waiter = {
    ...wanted,
    id: step.state.nextId++,
    state: "queued",
    createdAtMs: step.nowMs,
    queue,
  };
  step.state.waiters.add(waiter);
  step.save(waiter);
  step.emit({ type: "prepare", workload: waiter });
  return waiter;
}

/** The newest `replace` first, then by age, and last those who only want spare room. */
function rank({ queue, pinned }: Waiter): number {
  if (queue.onConflict === "replace") return -queue.intent;
  if (queue.onConflict === "spare") return pinned ? 1 : 2;
  return 0;
}

export const inOrder = (waiters: Iterable<Waiter>): Waiter[] =>
  [...waiters].sort((a, b) => rank(a) - rank(b) || a.id - b.id);

export function dequeue(step: Step, waiter: Waiter, reason: EndReason, message: string): void {
  const model = modelOf(step.state, waiter);
  if (model) model.waiter = undefined;
  step.state.waiters.delete(waiter);
  waiter.state = "ended";
  waiter.end = { atMs: step.nowMs, reason, message, exitCode: null };
  step.save(waiter);
}

export function refuseWaiter(step: Step, waiter: Waiter, problem: Problem): void {
  const model = modelOf(step.state, waiter);
  if (model) model.wantsPreload = false;
  step.report(problem.code === "cancelled" ? "cancelled" : "error", waiter, problem.message);
  refuseCallers(step, waiter, problem);
  dequeue(step, waiter, problem.code === "launch_failed" ? "launch_failed" : "cancelled", problem.message);
}
