/** Puts into words why a workload is parked, or why it is not. */

import { formatDuration } from "../../common/format.js";
import { ledgerOf } from "../ledger/ledger.js";
import { hasJustReturned, parkObstacleOf, yieldsByParking } from "../policy/parking.js";
import { planFor } from "../policy/plan.js";
import type { Suspension } from "../state/lease.js";
import type { State } from "../state/state.js";
import type { Holder, Waiter } from "../state/workload.js";

/** Why a running task that would be parked for a waiter cannot be, as a clause. */
export function whyNotParked(state: State, holder: Holder, nowMs: number): string | undefined {
  const { kind, lease, phase } = holder;
  const wouldBe =
    kind === "session" ? lease.idle?.wantedSinceMs !== undefined : yieldsByParking(state, holder);
  if (!wouldBe || phase.name !== "running" || lease.devices.length === 0 || hasJustReturned(state, holder))
    return undefined;
  return parkObstacleOf(state, ledgerOf(state), holder, nowMs);
}

export function describeParked(holder: Holder, { message, parked }: Suspension, nowMs: number): string {
  const { id, name, phase, lease, queue } = holder;
  if (phase.name === "unparking") return `${name} is being restored to its card.`;
  if (phase.name === "parking") {
    const stalled = phase.transfer.awaits === "retry" ? ` That waits, as ${phase.transfer.cause}.` : "";
    return `${name} is being parked ${message}.${stalled}`;
  }
  const since = `${name} was parked ${formatDuration(nowMs - (parked?.atMs ?? nowMs))} ago, ${message}.`;
  if (lease.parking?.awaitsUnpark && !queue)
    return `${since} It stays parked until \`hotdesk unpark ${id}\`.`;
  return lease.idle && !queue ? `${since} Using it, or \`hotdesk unpark ${id}\`, brings it back.` : since;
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
    ? "With `parking.allJobs`, a job is parked for a request and then goes on: try `hotdesk doctor --gpu` first."
    : undefined;
}
