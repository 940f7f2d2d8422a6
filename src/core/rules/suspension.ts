/**
 * Giving up the card while staying alive, and coming back later, as one workload with one ID. A suspension leaves the
 * barrier after the drain, and the lease shrinks only as far as the card is then seen to empty. Whatever goes wrong on
 * the way leads back into the barrier. This file has an engine's own sleep, and what parking shares with it.
 */

import { formatMib } from "../../common/format.js";
import { clamp, sum } from "../../common/numbers.js";
import { assert } from "../../common/problem.js";
import { ledgerOf } from "../ledger/ledger.js";
import { AS_IT_IS, roomsOf } from "../ledger/room.js";
import { amountOf, isCard, MEMORY, type Portion } from "../state/claim.js";
import { NOISE_MIB } from "../state/hardware.js";
import { countedOn, type GrantTerms, type Lease, type Suspension } from "../state/lease.js";
import { hasReached, sensorsOf } from "../state/sensors.js";
import { modelOf } from "../state/state.js";
import type { Step } from "../state/step.js";
import { transition } from "../state/transition.js";
import { type Holder, newQueueEntry, type Phase, type StopRequest, type Waiter } from "../state/workload.js";
import { noteCardGivenUp } from "./preload.js";
import { enqueue } from "./queue.js";
import { readAgain } from "./sensors.js";
import { requestStop } from "./stop.js";

/** An engine answers before its memory is free. Whatever is left after this long is taken to stay. */
export const SETTLE_MS = 10_000;
/** The range of what a sleeping engine usually keeps on a card. Within it, there is no more to wait for. */
const USUAL_REST_MIB = [1024, 2048] as const;

export const withMemory = (portions: Portion[], amount: number): Portion[] => [
  ...portions.filter(({ pool }) => pool !== MEMORY),
  ...(amount > 0 ? [{ pool: MEMORY, amount, whole: false }] : []),
];

export function newSuspension(lease: Lease, { reason, message }: StopRequest, nowMs: number): Suspension {
  const before = lease.portions.map((portion) => ({
    ...portion,
    usedMib: lease.measured.get(portion.pool) ?? 0,
  }));
  return { sinceMs: nowMs, before, reason, message, isSettled: false };
}

/** Returns false, and changes nothing, if the host has no room for what would move off the card. */
export function beginSuspension(step: Step, holder: Holder, stop: StopRequest): boolean {
  const { state, nowMs } = step;
  const { lease, queue } = holder;
  const model = modelOf(state, holder);
  const onCardsMib = sum(lease.devices, (uuid) => lease.measured.get(uuid) || countedOn(lease, uuid));
  const keepsWeights = typeof model?.spec.sleep === "object" && model.spec.sleep.keepsWeights;
  const movedMib = keepsWeights ? Math.min(model.weights.mappedMib || Infinity, onCardsMib) : 0;
  if (movedMib > 0 && movedMib > (roomsOf(ledgerOf(state), state.round.holds, AS_IT_IS)(MEMORY)?.free ?? 0))
    return false;
  const suspension = newSuspension(lease, stop, nowMs);
  lease.portions = withMemory(lease.portions, countedOn(lease, MEMORY) + movedMib);
  lease.unsized = false;
  transition(step, holder, { name: "suspending", lease, stop, suspension, queue });
  step.emit({ type: "suspend", token: lease.token });
  return true;
}

export function noteSuspended(step: Step, holder: Holder, failure: string | undefined): void {
  if (holder.phase.name !== "suspending") return;
  if (failure !== undefined) stopInstead(step, holder, holder.phase.suspension, failure);
  else enterSuspended(step, holder, holder.phase);
}

/** The lease keeps its size until readings from now on show what has left the card. */
export function enterSuspended(
  step: Step,
  holder: Holder,
  { lease, suspension, queue }: Extract<Phase, { name: "suspending" | "parking" }>,
): void {
  transition(step, holder, {
    name: "suspended",
    lease,
    suspension: { ...suspension, sinceMs: step.nowMs },
    queue,
  });
  noteCardGivenUp(step, holder, suspension);
  lease.readyMark = readAgain(step, sensorsOf(holder.claim));
}

export function stopInstead(
  step: Step,
  holder: Holder,
  { reason, message }: Suspension,
  cause: string,
): void {
  requestStop(step, holder, {
    reason,
    message: `${message}, as it did not go to sleep: ${cause}`,
    drain: false,
  });
}

/** A suspended workload's use of one card: `usedMib` before the suspension, and `restMib` now. */
type CardRest = { pool: string; usedMib: number; restMib: number };

/** Shrinks a sleeping model's lease as its cards are seen to empty. */
export function followSuspension(step: Step, holder: Holder): void {
  if (holder.phase.name !== "suspended" || holder.parked) return;
  const { lease, suspension } = holder.phase;
  const ledger = ledgerOf(step.state);
  const cards = suspension.before
    .filter(({ pool }) => isCard(pool))
    .map((card) => ({ ...card, restMib: lease.measured.get(card.pool) ?? 0 }));
  const isRead =
    lease.readyMark !== undefined &&
    hasReached(step.state.sensors, lease.readyMark) &&
    cards.every(({ pool }) => ledger.has(pool) && lease.measured.has(pool));
  if (!suspension.isSettled) settle(step, holder, suspension, isRead ? cards : undefined);
  else if (isRead && cards.some(({ pool, restMib }) => restMib < amountOf(lease.portions, pool) - NOISE_MIB))
    shrink(step, holder, cards);
}

function settle(step: Step, holder: Holder, suspension: Suspension, cards: CardRest[] | undefined): void {
  const isLow = cards?.every(({ usedMib, restMib }) => restMib <= clamp(usedMib / 2, ...USUAL_REST_MIB));
  if (!isLow && !step.isDue(suspension.sinceMs + SETTLE_MS)) return;
  if (!cards) stopInstead(step, holder, suspension, "its card cannot be read");
  else if (!isLow && cards.every(({ usedMib, restMib }) => restMib > usedMib - NOISE_MIB))
    stopInstead(step, holder, suspension, "it freed nothing");
  else {
    suspension.isSettled = true;
    shrink(step, holder, cards);
    const keptMib = sum(cards, ({ restMib }) => restMib);
    step.report("sleeping", holder, `${holder.name} is asleep, and keeps ${formatMib(keptMib)} of VRAM.`);
  }
}

/** Keeps at least 1 MiB of each card, so that the workload stays on that card's account. */
function shrink(step: Step, holder: Holder, cards: CardRest[]): void {
  const { lease } = holder;
  const rests = cards.map(({ pool, restMib }) => ({
    pool,
    amount: clamp(restMib, 1, amountOf(lease.portions, pool)),
    whole: false,
  }));
  lease.portions = withMemory(rests, amountOf(lease.portions, MEMORY));
  step.save(holder);
}

/** Puts a workload that is, or is about to be, suspended in the queue for its old room. */
export function queueToResume(step: Step, holder: Holder): Waiter {
  const { phase } = holder;
  assert("lease" in phase && "queue" in phase && !phase.queue, `workload ${holder.id} can wait to resume`);
  // Room that was lent during an earlier wait of this workload is not owed to this one.
  for (const { lease } of step.state.holders)
    lease.borrowedFrom = lease.borrowedFrom.filter((id) => id !== holder.id);
  transition(step, holder, { ...phase, queue: newQueueEntry(step.state.nextId) });
  holder.queuedAtMs = step.nowMs;
  return enqueue(step, holder);
}

export function resume(step: Step, holder: Holder, terms: GrantTerms): void {
  assert(holder.phase.name === "suspended", `workload ${holder.id} is suspended when it is resumed`);
  const { lease, suspension } = holder.phase;
  Object.assign(lease, terms);
  delete lease.service;
  transition(step, holder, { name: "resuming", lease, suspension: { ...suspension, sinceMs: step.nowMs } });
  step.report("launching", holder, `Waking ${holder.name}.`);
  step.emit({ type: "resume", holder });
}

/** Gives back the host memory that held what was moved off the card. */
export function releaseHostCopy(lease: Lease, { before, parked }: Suspension): void {
  lease.portions = withMemory(lease.portions, amountOf(before, MEMORY));
  if (parked) lease.peak.set(MEMORY, parked.memoryPeakMib);
  else lease.peak.delete(MEMORY);
}
