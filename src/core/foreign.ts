/** Splits what a pool is measured to hold between the leases and everyone else. */

import { clamp, sum } from "../common/numbers.js";
import { amountOf, type PoolId } from "./claim.js";
import { hasReached, type SensorName } from "./gauges.js";
import type { ForeignUse, State } from "./state.js";
import type { Step } from "./step.js";
import { type Holder, isLeaving, type Lease } from "./workload.js";

/** A desktop moves this much by itself. */
export const NOISE_MIB = 64;
/** How long a driver may take to free what a stopped attempt held. */
const AWAIT_MS = 10_000;

export interface Measurement {
  sensor: SensorName;
  usedMib: number;
  /** A lease's use, or `null` where the hardware cannot tell. */
  useOf: (holder: Holder) => number | null;
  /** `usedMib` leaves out the leases whose use is `null`, so nothing can be inferred of them. */
  omitsUnseen?: boolean | undefined;
  /** Use by processes that are known not to be ours. */
  strangersMib: number;
  /** Use by all listed processes that no lease owns. */
  unownedMib: number;
}

export function foreignUse(state: State, pool: PoolId): ForeignUse {
  let use = state.foreign.get(pool);
  if (!use) {
    use = {
      mib: 0,
      computeMib: 0,
      estimated: false,
      baselineMib: 0,
      doubtfulMib: 0,
      awaitedMib: 0,
      awaited: [],
    };
    state.foreign.set(pool, use);
  }
  return use;
}

/** A lease counts as the larger of its claim and its measured use. */
export const countedOn = (lease: Lease, pool: PoolId): number =>
  Math.max(amountOf(lease.portions, pool), lease.measured.get(pool) ?? 0);

export function recordUse(lease: Lease, pool: PoolId, mib: number): void {
  lease.measured.set(pool, mib);
  lease.peak.set(pool, Math.max(mib, lease.peak.get(pool) ?? 0));
}

/** Its use may have changed between two queries of the same reading, or since it. */
function isInFlux(state: State, holder: Holder, pool: PoolId, sensor: SensorName): boolean {
  const { readyMark, grantMark } = holder.lease;
  if (holder.state === "starting" || isLeaving(holder)) return true;
  if (grantMark && state.sensors[sensor].finished < grantMark[sensor]) return true;
  // One that went to sleep before it was ever measured may be newer than the reading.
  const isSettling = holder.state === "sleeping" && holder.lease.measured.has(pool);
  return !isSettling && readyMark !== undefined && !hasReached(state.sensors, readyMark);
}

export function attribute(state: State, pool: PoolId, measurement: Measurement): void {
  const use = foreignUse(state, pool);
  const unseen: Lease[] = [];
  let restMib = measurement.usedMib;
  let fluxMib = 0;
  let anyOutside = false;
  for (const holder of state.holders) {
    const { lease } = holder;
    const countedMib = countedOn(lease, pool);
    const seenMib = measurement.useOf(holder);
    // What a leaving attempt held stays on its lease: the driver may not have freed it.
    if (seenMib !== null && !(isLeaving(holder) && seenMib < countedMib)) recordUse(lease, pool, seenMib);
    restMib -= seenMib ?? 0;
    if (seenMib === null && measurement.omitsUnseen) {
      // A reading from before it opened the card must not pass for its size.
      if (lease.peak.get(pool) === 0)
        for (const figures of [lease.peak, lease.measured]) figures.delete(pool);
      continue;
    }
    if (countedMib === 0) continue;
    anyOutside ||= lease.outside;
    if (isInFlux(state, holder, pool, measurement.sensor))
      fluxMib += Math.max(0, countedMib - (seenMib ?? 0));
    else if (seenMib === null) unseen.push(lease);
  }
  restMib = Math.max(0, restMib);
  // Memory that has gone is put down to one that went to sleep.
  unseen.sort((a, b) => Number(a.slumber !== undefined) - Number(b.slumber !== undefined));

  const floorMib = Math.min(restMib, Math.max(use.baselineMib, anyOutside ? 0 : measurement.strangersMib));
  const explainedMib = shareOut(unseen, pool, restMib - floorMib, fluxMib === 0 && use.awaited.length === 0);
  // What is left over is put down to a stopped attempt first, and only then to one that is starting.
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
 * Credits leases that cannot be seen with what they used before, and returns the sum. If nothing is
 * starting, ending or awaited, any more is put down to them too, the newest first, up to their claims.
 */
function shareOut(unseen: Lease[], pool: PoolId, mostMib: number, settled: boolean): number {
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

/** For a while, up to `mib` of the pool's foreign use is taken for a stopped attempt's. */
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
