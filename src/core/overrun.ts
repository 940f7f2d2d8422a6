/** A GPU cannot hold anyone to a share. What takes more is flagged, and whatever fails beside it is told. */

import { formatMib } from "../common/format.js";
import { sum } from "../common/numbers.js";
import { requestStop } from "./barrier.js";
import { amountOf } from "./claim.js";
import { recordFailure } from "./failures.js";
import { NOISE_MIB } from "./foreign.js";
import { type Device, labelOf } from "./hardware.js";
import { modelRoomOn } from "./ledger.js";
import { modelOf, type State } from "./state.js";
import type { Step } from "./step.js";
import { type Holder, isTask, nameOf } from "./workload.js";

/** Only a size that a person stated, the room for models, or a card that it was not given is held against a workload. */
function isBounded(state: State, holder: Holder, card: Device): boolean {
  const { claim, lease, task } = holder;
  if (card.unified || lease.slumber) return false;
  if (!lease.devices.includes(card.uuid)) return claim.gpus !== "every" && !task?.adopted;
  if (lease.provisional || claim.vram === null) return false;
  return claim.vram !== "whole" || (isTask(holder) && modelRoomOn(state, card) > 0);
}

/** As a clause after its name. Nothing, if it keeps to its lease on that card. */
function overrunOn(state: State, holder: Holder, card: Device, usedMib: number): string | undefined {
  const grantedMib = amountOf(holder.lease.portions, card.uuid);
  if (usedMib <= grantedMib + NOISE_MIB || !isBounded(state, holder, card)) return undefined;
  const claimed =
    grantedMib > 0 ? `and had claimed ${formatMib(grantedMib)}` : "which its lease does not cover";
  return `took ${formatMib(usedMib)} of ${labelOf(card)}, ${claimed}`;
}

export function flagOverrun(step: Step, holder: Holder): void {
  const { state } = step;
  const { name, claim, task, lease } = holder;
  if (holder.stop) return;
  for (const card of state.devices) {
    const facts = overrunOn(state, holder, card, lease.measured.get(card.uuid) ?? 0);
    if (!facts) continue;
    for (const other of state.holders)
      if (other !== holder && other.lease.devices.includes(card.uuid))
        other.lease.overrunBeside = { facts: `${nameOf(holder)} ${facts}`, atMs: step.nowMs };
    if (!lease.overran) {
      lease.overran = true;
      step.note(holder, `It ${facts}. It is counted at its real size.`);
      step.notify("overrun", holder, `${name} ${facts}.`);
    }
    // What hotdesk did not start is never signalled, so to end its lease would free nothing.
    if (state.settings.onOverrun !== "stop" || task?.start === "none") continue;
    const model = modelOf(state, holder);
    if (model) recordFailure(model, `${name} ${facts}.`, step.nowMs);
    const advice = !lease.devices.includes(card.uuid)
      ? "Have it keep to the cards in its CUDA_VISIBLE_DEVICES"
      : claim.vram === "whole"
        ? "The rest is kept for models"
        : `State a larger ${task ? "--vram" : "`vram`"}`;
    requestStop(step, holder, { reason: "vram_exceeded", message: `because it ${facts}. ${advice}` });
    return;
  }
}

/** An overrun that ended longer ago than this is no likely cause of a failure. */
const RECENT_MS = 2 * 60_000;

/**
 * For the record of a workload that has failed: who took its room, if anyone did. The reading that confirms its end
 * may be the first to show that.
 */
export function overrunBeside({ state, nowMs }: Step, failed: Holder): string | undefined {
  const cards = state.devices.filter(({ uuid }) => failed.lease.devices.includes(uuid));
  const current = cards.flatMap((card) =>
    [...state.holders].flatMap((other) => {
      const own = (card.processes ?? []).filter(({ token }) => token === other.lease.token);
      const facts =
        other !== failed &&
        overrunOn(
          state,
          other,
          card,
          sum(own, ({ usedMib }) => usedMib ?? 0),
        );
      return facts ? `${nameOf(other)} ${facts}` : [];
    }),
  );
  const earlier = failed.lease.overrunBeside;
  const facts = current[0] ?? (earlier && nowMs - earlier.atMs < RECENT_MS ? earlier.facts : undefined);
  return facts && `It may have run out of GPU memory, as ${facts}.`;
}
