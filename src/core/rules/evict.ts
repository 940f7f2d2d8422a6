/** Carries out evictions. `policy/victims.ts` chooses the victims. */

import { whyNotParked } from "../explain/parking.js";
import { ledgerOf } from "../ledger/ledger.js";
import { pausedProblem } from "../policy/problems.js";
import { victimsOfGrowth, victimsOfPause } from "../policy/victims.js";
import type { Step } from "../state/step.js";
import { type Holder, isTask, isWaiter, nameOf, type Waiter } from "../state/workload.js";
import { beginParking } from "./parking.js";
import { refuseCallers, refuseWaiter } from "./queue.js";
import { hasFreshReadings } from "./sensors.js";
import { requestStop } from "./stop.js";

/** Returns whether every victim is now on its way out. Readings must be fresh for a new eviction to begin. */
export function evictFor(step: Step, waiter: Waiter, victims: Holder[], toSuspend: Holder[]): boolean {
  const { queue } = waiter;
  const newer = victims.find(({ lease }) => lease.intent > queue.intent);
  if (newer && queue.onConflict === "replace") {
    const message = `${waiter.name} was overtaken by ${nameOf(newer)}, which was requested later.`;
    const problem = { code: "cancelled", message, hint: "Ask again if you still want it." } as const;
    queue.replacedWork = false;
    if (waiter.task) refuseWaiter(step, waiter, problem);
    else refuseCallers(step, waiter, problem, ({ onConflict }) => onConflict === "replace");
    return false;
  }
  for (const { stop } of victims) {
    if (!stop?.forWaiter) continue;
    // Waiters earlier in this round may have been told that they are behind one that has left the queue.
    step.moved ||= !isWaiter(stop.forWaiter);
    stop.forWaiter = waiter;
  }
  const staying = victims.filter((victim) => !victim.stop);
  if (staying.length > 0 && !hasFreshReadings(step, waiter)) return false;
  if (queue.onConflict === "replace" && staying.some(isTask)) {
    queue.replacedWork = true;
    step.save(waiter);
  }
  // Tasks go first, as the plan has set host memory aside for their copies.
  for (const victim of staying.toSorted((a, b) => Number(isTask(b)) - Number(isTask(a)))) {
    const message =
      victim.id === waiter.id
        ? "to launch it again where there is enough memory"
        : `to make room for ${nameOf(waiter)}`;
    const cancelled = `The load of ${victim.name} was cancelled ${message}.`;
    if (victim.state === "starting")
      refuseCallers(step, victim, { code: "cancelled", message: cancelled, hint: "Try again." });
    const stop = { reason: "evicted", message, forWaiter: waiter } as const;
    const thenSuspend = toSuspend.includes(victim);
    if (victim.task && thenSuspend) beginParking(step, victim, stop);
    else {
      const obstacle = victim.task?.preemptible && whyNotParked(step.state, victim, step.nowMs);
      if (obstacle) step.note(victim, `It cannot be parked, as ${obstacle}.`);
      requestStop(step, victim, { ...stop, thenSuspend });
    }
  }
  return true;
}

export function evictForGrowth(step: Step): void {
  // Recovered leases are on the ledger before the host has been read, when its budget is not yet known.
  if (!step.state.host) return;
  for (const account of ledgerOf(step.state).values()) {
    const growth = victimsOfGrowth(step.state, account);
    if (!growth) continue;
    const message = `because ${nameOf(growth.grown)} outgrew its claim`;
    for (const victim of growth.victims) requestStop(step, victim, { reason: "evicted", message });
  }
}

export function evictForPause(step: Step, devices: string[] | null, mostDrainMs: number): void {
  const problem = pausedProblem(step.state, devices ?? [], step.nowMs);
  for (const victim of victimsOfPause(step.state, devices)) {
    refuseCallers(step, victim, problem, ({ onConflict }) => onConflict !== null);
    requestStop(step, victim, { reason: "evicted", message: "for a pause", mostDrainMs });
  }
}
