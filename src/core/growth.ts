/** What is done about a lease that takes more than it was granted. */
import { requestStop } from "./barrier.js";
import { amountOf } from "./claim.js";
import { recordFailure } from "./failures.js";
import { NOISE_MIB } from "./foreign.js";
import { formatMib } from "./format.js";
import { type Device, labelOf } from "./hardware.js";
import { freeOf, leasedOf, ledgerOf, modelRoomOn } from "./ledger.js";
import { sum } from "./numbers.js";
import { jobsNeeding, modelOf } from "./state.js";
import type { Step } from "./step.js";
import { type Holder, isMakingRoom, isTask, nameOf } from "./workload.js";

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

/** A GPU cannot hold anyone to a share. Only a size that a person stated, or the room for models, is held against a workload. */
export function flagOverrun(step: Step, holder: Holder): void {
  const { state } = step;
  const { name, claim, task, lease } = holder;
  if (holder.stop || lease.slumber || lease.provisional || claim.vram === null) return;
  const isBounded = (card: Device) =>
    !card.unified && (claim.vram !== "whole" || (isTask(holder) && modelRoomOn(state, card) > 0));
  const card = state.devices.find(
    (one) =>
      isBounded(one) && (lease.measured.get(one.uuid) ?? 0) > amountOf(lease.portions, one.uuid) + NOISE_MIB,
  );
  if (!card) return;
  const [used, granted] = [lease.measured.get(card.uuid) ?? 0, amountOf(lease.portions, card.uuid)];
  const facts = `took ${formatMib(used)} of ${labelOf(card)}, and had claimed ${formatMib(granted)}`;
  if (!lease.overran) {
    lease.overran = true;
    step.note(holder, `It ${facts}. It is counted at its real size.`);
    step.notify("overrun", holder, `${name} ${facts}.`);
  }
  // What hotdesk did not start is never signalled, so to end its lease would free nothing.
  if (state.settings.onOverrun !== "stop" || task?.start === "none") return;
  const model = modelOf(state, holder);
  if (model) recordFailure(model, `${name} ${facts}.`, step.nowMs);
  const advice =
    claim.vram === "whole" ? "The rest is kept for models" : `State a larger ${task ? "--vram" : "`vram`"}`;
  const message = `because it ${facts}. ${advice}`;
  requestStop(step, holder, { reason: "vram_exceeded", message });
}
