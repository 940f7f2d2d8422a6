/** Splits what a pool is measured to hold between the leases and everyone else. */

import { clamp, sum } from "../../common/numbers.js";
import { amountOf, type PoolId } from "../state/claim.js";
import { NOISE_MIB } from "../state/hardware.js";
import { countedOn, type Lease } from "../state/lease.js";
import { hasReached, type SensorName } from "../state/sensors.js";
import { foreignUse, type State } from "../state/state.js";
import type { Step } from "../state/step.js";
import { type Holder, isLeaving, isSuspended, mayBeOffCard } from "../state/workload.js";

/** How long a driver may take to free what a stopped attempt held. */
const AWAIT_MS = 10_000;

export interface Measurement {
  sensor: SensorName;
  usedMib: number;
  /** A lease's use, or `null` where the hardware cannot tell. */
  useOf: (holder: Holder) => number | null;
  /** `usedMib` leaves out the leases whose use is `null`, so nothing can be inferred of them. */
  omitsUnseen?: boolean | undefined;
  /** Use by processes that are known not to be hotdesk's. */
  foreignMib: number;
  /** Use by all listed processes that no lease owns. */
  unownedMib: number;
}

export function recordUse(lease: Lease, pool: PoolId, mib: number): void {
  lease.measured.set(pool, mib);
  lease.peak.set(pool, Math.max(mib, lease.peak.get(pool) ?? 0));
}

/** Whether the holder's use may have changed during the reading, or since. */
function isInFlux(state: State, holder: Holder, pool: PoolId, sensor: SensorName): boolean {
  const { readyMark, grantMark } = holder.lease;
  if (holder.state === "starting" || holder.phase.name === "unparking" || isLeaving(holder)) return true;
  if (grantMark && state.sensors[sensor].finished < grantMark[sensor]) return true;
  // A model that was suspended before it was ever measured may be newer than the reading.
  const isOnlyShrinking = isSuspended(holder) && holder.lease.measured.has(pool);
  return !isOnlyShrinking && readyMark !== undefined && !hasReached(state.sensors, readyMark);
}

export function attribute(state: State, pool: PoolId, measurement: Measurement): void {
  const use = foreignUse(state, pool);
  const unseen: Holder[] = [];
  let restMib = measurement.usedMib;
  let fluxMib = 0;
  let anyOutside = false;
  for (const holder of state.holders) {
    const { lease } = holder;
    const countedMib = countedOn(lease, pool);
    const seenMib = measurement.useOf(holder);
    // A leaving attempt's memory stays on its lease, as the driver may not have freed it yet.
    if (seenMib !== null && !(isLeaving(holder) && seenMib < countedMib)) recordUse(lease, pool, seenMib);
    restMib -= seenMib ?? 0;
    if (seenMib === null && measurement.omitsUnseen) {
      // A reading from before the process opened the card must not pass for its size.
      if (lease.peak.get(pool) === 0)
        for (const figures of [lease.peak, lease.measured]) figures.delete(pool);
      continue;
    }
    if (countedMib === 0) continue;
    anyOutside ||= lease.outside;
    if (isInFlux(state, holder, pool, measurement.sensor))
      fluxMib += Math.max(0, countedMib - (seenMib ?? 0));
    else if (seenMib === null) unseen.push(holder);
  }
  restMib = Math.max(0, restMib);
  // Suspended models are credited last, so that memory which has gone is taken off them.
  unseen.sort((a, b) => Number(mayBeOffCard(a)) - Number(mayBeOffCard(b)));

  const floorMib = Math.min(restMib, Math.max(use.baselineMib, anyOutside ? 0 : measurement.foreignMib));
  const explainedMib = shareOut(unseen, pool, restMib - floorMib, fluxMib === 0 && use.awaited.length === 0);
  // The excess is attributed to a stopped attempt first, and only then to one that is starting.
  const excessMib = restMib - floorMib - explainedMib;
  use.awaitedMib = Math.min(
    excessMib,
    sum(use.awaited, ({ mib }) => mib),
  );
  if (use.awaitedMib <= NOISE_MIB) {
    use.awaitedMib = 0;
    use.awaited = [];
  }
  use.doubtfulMib = Math.min(excessMib - use.awaitedMib, fluxMib);
  use.mib = restMib - explainedMib - use.doubtfulMib;
  use.computeMib = clamp(measurement.unownedMib - explainedMib - use.doubtfulMib, 0, use.mib);
  use.estimated = explainedMib > 0;
  const certain = unseen.length === 0 && use.doubtfulMib === 0 && use.awaitedMib === 0;
  use.baselineMib = certain ? use.mib : Math.min(use.baselineMib, use.mib);
}

/**
 * Credits the leases that cannot be seen with what they used before, and returns the sum. If nothing is starting,
 * ending or awaited, they get any more too, the newest first, up to their claims.
 */
function shareOut(holders: Holder[], pool: PoolId, mostMib: number, settled: boolean): number {
  const unseen = holders.map(({ lease }) => lease);
  const credits = new Map<Lease, number>();
  let restMib = mostMib;
  const creditUpTo = (lease: Lease, mib: number) => {
    const moreMib = clamp(mib - (credits.get(lease) ?? 0), 0, restMib);
    credits.set(lease, (credits.get(lease) ?? 0) + moreMib);
    restMib -= moreMib;
  };
  const claimOf = (lease: Lease) => amountOf(lease.portions, pool);
  for (const lease of unseen)
    creditUpTo(lease, lease.measured.get(pool) ?? (settled || !lease.service ? 0 : claimOf(lease)));
  for (const lease of settled ? unseen.toReversed() : []) creditUpTo(lease, claimOf(lease));
  // A guess will do for a model's size, but is no figure to hold against a job's claim.
  for (const [lease, mib] of credits)
    if (lease.service) recordUse(lease, pool, mib);
    else lease.measured.set(pool, mib);
  return mostMib - restMib;
}

/** For a while, treats up to `mib` of the pool's foreign use as memory that a stopped attempt will give back. */
export function awaitMemory(step: Step, pool: PoolId, mib: number): void {
  if (mib > 0) foreignUse(step.state, pool).awaited.push({ mib, untilMs: step.nowMs + AWAIT_MS });
}

export function expireAwaited(step: Step): void {
  for (const use of step.state.foreign.values()) {
    use.awaited = use.awaited.filter(({ untilMs }) => !step.isDue(untilMs));
    use.awaitedMib = Math.min(
      use.awaitedMib,
      sum(use.awaited, ({ mib }) => mib),
    );
  }
}
