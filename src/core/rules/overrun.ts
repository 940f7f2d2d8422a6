/** A GPU cannot enforce a share. So a workload that takes more is flagged, and one that fails beside it is told. */

import { formatMib } from "../../common/format.js";
import { sum } from "../../common/numbers.js";
import { modelRoomOn } from "../ledger/ledger.js";
import { recordFailure } from "../policy/launch-budget.js";
import { amountOf } from "../state/claim.js";
import { type Device, labelOf, NOISE_MIB } from "../state/hardware.js";
import { modelOf, type State } from "../state/state.js";
import type { Step } from "../state/step.js";
import { type Holder, isTask, mayBeOffCard, nameOf } from "../state/workload.js";
import { requestStop } from "./stop.js";

/** A workload can overrun only a size that a person stated, the room for models, or a card that it was not given. */
function isBounded(state: State, holder: Holder, card: Device): boolean {
  const { claim, lease, task } = holder;
  if (card.unified || mayBeOffCard(holder)) return false;
  if (!lease.devices.includes(card.uuid)) return claim.gpus !== "every" && !task?.adopted;
  if (lease.provisional || claim.vram === null) return false;
  return claim.vram !== "whole" || (isTask(holder) && modelRoomOn(state, card) > 0);
}

/** Describes an overrun on this card, as a clause to follow the workload's name. */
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
    // A process that hotdesk did not start is never signalled, so ending its lease would free nothing.
    if (state.settings.onOverrun !== "stop" || task?.start === "none") continue;
    const model = modelOf(state, holder);
    if (model) recordFailure(model, `${name} ${facts}.`, step.nowMs);
    const advice = !lease.devices.includes(card.uuid)
      ? "Have it use only the GPUs in its CUDA_VISIBLE_DEVICES"
      : claim.vram === "whole"
        ? "The rest is kept for models"
        : `Ask for a larger ${task ? "--vram" : "`vram`"}`;
    requestStop(step, holder, { reason: "vram_exceeded", message: `because it ${facts}. ${advice}` });
    return;
  }
}

/** An overrun that ended longer ago than this is no likely cause of a failure. */
const RECENT_MS = 2 * 60_000;

/** Names whoever took a failed workload's room. The reading that confirms its end may be the first to show that. */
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
