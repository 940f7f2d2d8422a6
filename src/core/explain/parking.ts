/** Puts into words why a workload is parked, or why it is not. */

import { formatDuration } from "../../common/format.js";
import { ledgerOf } from "../ledger/ledger.js";
import {
  hasJustReturned,
  isPaused,
  lastingObstacleOf,
  parkObstacleOf,
  yieldsByParking,
} from "../policy/parking.js";
import { planFor } from "../policy/plan.js";
import type { Suspension } from "../state/lease.js";
import type { State } from "../state/state.js";
import { type Holder, isHolder, isTask, type Waiter, type Workload } from "../state/workload.js";
import { describeRoomToReturn } from "./shortfall.js";

/** Why a running task that would be parked for a waiter cannot be, as a clause. */
export function whyNotParked(state: State, holder: Holder, nowMs: number): string | undefined {
  if (!isRunningOnCard(state, holder)) return undefined;
  const { kind, lease, task } = holder;
  const wouldBe =
    kind === "session" ? lease.idle?.wantedSinceMs !== undefined : yieldsByParking(state, holder);
  if (wouldBe || lease.parking?.failure) return parkObstacleOf(state, ledgerOf(state), holder, nowMs);
  // Under `allJobs`, a job with no flag of its own is left out only for a failed rehearsal.
  if (kind !== "job" || !state.settings.parking.allJobs || task?.park !== undefined) return undefined;
  return (
    lastingObstacleOf(state, holder) ??
    "its GPU failed `hotdesk doctor --gpu`, so `parking.allJobs` does not apply there"
  );
}

const isRunningOnCard = (state: State, holder: Holder): boolean =>
  holder.phase.name === "running" && holder.lease.devices.length > 0 && !hasJustReturned(state, holder);

/** Whether `hotdesk park` would take this task off its card now. */
export const mayParkByHand = (state: State, workload: Workload, nowMs: number): boolean =>
  isHolder(workload) &&
  isTask(workload) &&
  isRunningOnCard(state, workload) &&
  !parkObstacleOf(state, ledgerOf(state), workload, nowMs);

/** A sentence on why a running task is still on its card, where a waiter or a pause wants it off. */
export function describeNotParked(state: State, holder: Holder, nowMs: number): string | undefined {
  const isLeftByPause = isRunningOnCard(state, holder) && isPaused(state, holder);
  const obstacle = isLeftByPause
    ? parkObstacleOf(state, ledgerOf(state), holder, nowMs)
    : whyNotParked(state, holder, nowMs);
  if (obstacle) return `It cannot be parked, as ${obstacle}.`;
  return isLeftByPause ? `\`hotdesk park ${holder.id}\` takes it off the paused GPU.` : undefined;
}

export function describeParked(state: State, holder: Holder, suspension: Suspension, nowMs: number): string {
  const { id, name, phase, lease, queue } = holder;
  const { message, parked, reason } = suspension;
  if (phase.name === "unparking") return `${name} is being restored to its GPU.`;
  if (phase.name === "parking") {
    const stalled = phase.transfer.awaits === "retry" ? ` That is delayed, as ${phase.transfer.cause}.` : "";
    return `${name} is being parked ${message}.${stalled}`;
  }
  const since = `${name} was parked ${formatDuration(nowMs - (parked?.atMs ?? nowMs))} ago, ${message}.`;
  if (lease.parking?.awaitsUnpark && !queue)
    return `${since} It stays parked until \`hotdesk unpark ${id}\`, and then needs ${describeRoomToReturn(state, holder)}.`;
  if (isPaused(state, holder)) return `${since} It cannot return before \`hotdesk resume\`.`;
  const isIdle = reason === "session_idle_timeout" && !queue;
  return isIdle ? `${since} Using it, or \`hotdesk unpark ${id}\`, brings it back.` : since;
}

/** Names `parking.allJobs` to a waiter that it would have served. */
export function hintOfAllJobs(state: State, waiter: Waiter, nowMs: number): string | undefined {
  const { settings } = state;
  if (settings.parking.allJobs || !settings.parking.enabled) return undefined;
  const withAllJobs = {
    ...state,
    settings: { ...settings, parking: { ...settings.parking, allJobs: true } },
  };
  const plan = planFor({ state: withAllJobs, ledger: ledgerOf(state), holds: [], nowMs }, waiter);
  const parks =
    plan.action === "evict" && plan.toSuspend.some((job) => job.task && !yieldsByParking(state, job));
  return parks
    ? "With `parking.allJobs`, a job is parked for a request and continues afterwards. Test that with `hotdesk doctor --gpu` first."
    : undefined;
}
