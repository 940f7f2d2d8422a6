/** An editor restarts a kernel by ending it and starting another. Its room is held in between, or the queue would take it. */

import type { Hold } from "./room.js";
import type { State } from "./state.js";
import type { Step } from "./step.js";
import type { Holder, StopRequest, Workload } from "./workload.js";

const RESTART_HOLD_MS = 30_000;

/** To switch a notebook to another kernel is a restart too. */
export const isKernelOf = (owner: string | null, workload: Workload): boolean =>
  workload.task?.isKernel === true && workload.owner === owner;

/** One that lapsed, or that someone stopped, is not coming back. */
export function holdForRestart({ state, nowMs }: Step, holder: Holder, { reason }: StopRequest): void {
  if (!holder.task?.isKernel || !["completed", "failed", "oom_killed", "lost"].includes(reason)) return;
  const { portions } = holder.lease;
  const untilMs = nowMs + RESTART_HOLD_MS;
  state.restartHolds.push({ waiter: holder, portions, after: [], keeps: [], wait: "restarting", untilMs });
}

/** The hold that this waiter would take over. */
export function restartHoldFor({ restartHolds }: State, waiter: Workload): Hold | undefined {
  const own = restartHolds.filter((hold) => isKernelOf(hold.waiter.owner, waiter));
  return own.find((hold) => hold.waiter.name === waiter.name) ?? own[0];
}

export function expireRestartHolds(step: Step): void {
  const { state } = step;
  state.restartHolds = state.restartHolds.filter(({ untilMs = 0 }) => !step.isDue(untilMs));
}
