/** What is done about a lease that takes more than it was granted. */

import { sum } from "../common/numbers.js";
import { requestStop } from "./barrier.js";
import { amountOf } from "./claim.js";
import { freeOf, leasedOf, ledgerOf } from "./ledger.js";
import { jobsNeeding } from "./state.js";
import type { Step } from "./step.js";
import { type Holder, isMakingRoom, nameOf } from "./workload.js";

const lastActive = ({ lease }: Holder): number => lease.service?.lastActiveAtMs ?? 0;

/** Where a lease has outgrown its claim and the pool with it, idle models make way, oldest first. */
export function relieveGrowth(step: Step): void {
  // Adopted leases are on the ledger before the host has been read, when its budget is not yet known.
  if (!step.state.host) return;
  for (const account of ledgerOf(step.state).values()) {
    const leases = [...account.leases];
    const excessOf = ([{ lease }, amount]: [Holder, number]) =>
      amount - amountOf(lease.portions, account.pool);
    const going = sum(leases, ([holder, amount]) =>
      holder.state === "stopping" || isMakingRoom(holder) ? amount : 0,
    );
    // Only growth is made up for. Foreign use and `best_effort` are no reason to unload anything.
    const grownBy = sum(leases, (lease) =>
      amountOf(lease[0].lease.portions, account.pool) > 0 ? excessOf(lease) : 0,
    );
    let short =
      Math.min(
        -(freeOf(account) + account.doubtful + account.awaited),
        Math.max(grownBy, leasedOf(account) - account.capacity),
      ) - going;
    if (short <= 0 || leases.some(([{ lease }]) => lease.bestEffort)) continue;

    const [grown] = leases.reduce((a, b) => (excessOf(b) > excessOf(a) ? b : a));
    const idle = leases
      .filter(
        ([holder]) =>
          holder !== grown &&
          !holder.stop &&
          !holder.pinned &&
          jobsNeeding(step.state, holder.name).length === 0 &&
          holder.lease.service?.inFlight === 0,
      )
      .sort(([a], [b]) => lastActive(a) - lastActive(b));
    for (const [holder, amount] of idle) {
      if (short <= 0) break;
      requestStop(step, holder, { reason: "evicted", message: `because ${nameOf(grown)} outgrew its claim` });
      short -= amount;
    }
  }
}
