/** How much host memory a model may fill with caches that it could do without. */

import { amountOf, isCard, MEMORY } from "../state/claim.js";
import type { Estimate } from "../state/model.js";
import type { State } from "../state/state.js";
import type { Holder } from "../state/workload.js";
import { freeOf, ledgerOf } from "./ledger.js";

/** The most that one model's caches get of the host's budget, or of a stated `memory` where there is no estimate. */
const LARGEST_PART = 1 / 4;

/** Spare memory is not claimed, so it keeps no other model out. A cache is counted as it really grows. */
export function spareHostMibOf(
  state: State,
  { claim, lease }: Holder,
  estimate: Estimate | undefined,
): number {
  // A stated `memory` can be a hard limit, so the caches have to fit inside it.
  if (claim.memoryMib) {
    if (!estimate) return claim.memoryMib * LARGEST_PART;
    if (lease.portions.some(({ pool }) => isCard(pool)))
      return Math.max(0, claim.memoryMib - estimate.memoryMib);
    return Math.max(0, amountOf(lease.portions, MEMORY) - estimate.onCpuMib);
  }
  const account = ledgerOf(state).get(MEMORY);
  if (!account) return 0;
  const mostMib = Math.min(account.capacity, state.host?.limitMib ?? 0) * LARGEST_PART;
  const hasWholeHost = lease.portions.some(({ pool, whole }) => pool === MEMORY && whole);
  // Memory that a stopped model is about to give back will be free by the time a cache fills.
  const freeMib = freeOf(account) + account.doubtful + account.awaited;
  return hasWholeHost ? mostMib : Math.max(0, Math.min(mostMib, freeMib));
}
