/**
 * An editor restarts a kernel by ending it and starting another. The room is held in between, or the queue would take
 * it.
 */

import type { Step } from "../state/step.js";
import type { Holder, StopRequest } from "../state/workload.js";

const RESTART_HOLD_MS = 30_000;

/** A kernel that lapsed, or that someone stopped, is not restarted. */
export function holdForRestart({ state, nowMs }: Step, holder: Holder, { reason }: StopRequest): void {
  if (!holder.task?.isKernel || !["completed", "failed", "oom_killed", "lost"].includes(reason)) return;
  const { portions } = holder.lease;
  const untilMs = nowMs + RESTART_HOLD_MS;
  state.restartHolds.push({ waiter: holder, portions, after: [], keeps: [], wait: "restarting", untilMs });
}

export function expireRestartHolds(step: Step): void {
  const { state } = step;
  state.restartHolds = state.restartHolds.filter(({ untilMs = 0 }) => !step.isDue(untilMs));
}
