/**
 * Sleep in place of a stop. It leaves the barrier after the drain, and its lease shrinks only as far
 * as the card is then seen to empty. Whatever goes wrong on the way goes back to the barrier.
 */

import { formatMib } from "../common/format.js";
import { clamp, sum } from "../common/numbers.js";
import { requestStop } from "./barrier.js";
import { amountOf, isCard, MEMORY, type Portion } from "./claim.js";
import type { Demand } from "./demand.js";
import { countedOn, NOISE_MIB } from "./foreign.js";
import { hasReached, readAgain } from "./gauges.js";
import { type Ledger, ledgerOf } from "./ledger.js";
import { noteGivenUp } from "./models.js";
import { dequeue, sensorsOf } from "./queue.js";
import { AS_IT_IS, roomsOf } from "./room.js";
import { modelOf, type State } from "./state.js";
import type { Step } from "./step.js";
import type { Holder, Lease, Slumber, StopRequest } from "./workload.js";

/** An engine answers before its memory is free. This long after, what is left is taken to stay. */
const SETTLE_MS = 10_000;
/** What a sleeping engine usually keeps on a card. Within it there is no more to wait for. */
const USUAL_REST_MIB = [1024, 2048] as const;

/** On the host's own memory, sleep would free nothing. */
export const canSleep = (state: State, holder: Holder): boolean =>
  holder.state === "running" &&
  modelOf(state, holder)?.spec.sleep !== undefined &&
  holder.lease.portions.some(({ pool }) => isCard(pool));

const withMemory = (portions: Portion[], amount: number): Portion[] => [
  ...portions.filter(({ pool }) => pool !== MEMORY),
  ...(amount > 0 ? [{ pool: MEMORY, amount, whole: false }] : []),
];

/** Whether it is on its way. It is not where the host has no room for its weights. */
export function beginSleep(step: Step, holder: Holder, stop: StopRequest): boolean {
  const { state } = step;
  const { lease } = holder;
  const model = modelOf(state, holder);
  const onCardsMib = sum(lease.devices, (uuid) => lease.measured.get(uuid) || countedOn(lease, uuid));
  const movedMib = model?.spec.sleep?.keepsWeights
    ? Math.min(model.weights.mappedMib || Infinity, onCardsMib)
    : 0;
  if (movedMib > 0 && movedMib > (roomsOf(ledgerOf(state), state.round.holds, AS_IT_IS)(MEMORY)?.free ?? 0))
    return false;
  lease.slumber = {
    phase: "asked",
    sinceMs: step.nowMs,
    awake: lease.portions.map((portion) => ({ ...portion, usedMib: lease.measured.get(portion.pool) ?? 0 })),
    reason: stop.reason,
    message: stop.message,
  };
  lease.portions = withMemory(lease.portions, countedOn(lease, MEMORY) + movedMib);
  lease.unsized = false;
  stop.step = { name: "sleep" };
  step.save(holder);
  step.emit({ type: "sleep", token: lease.token });
  return true;
}

export function noteSlept(step: Step, holder: Holder, failure: string | undefined): void {
  const { stop, lease } = holder;
  if (stop?.step.name !== "sleep" || !lease.slumber) return;
  if (failure !== undefined) {
    giveUp(step, holder, lease.slumber, failure);
    return;
  }
  delete holder.stop;
  holder.state = "sleeping";
  noteGivenUp(step, holder, stop);
  Object.assign(lease.slumber, { phase: "settling", sinceMs: step.nowMs });
  lease.readyMark = readAgain(step, sensorsOf(holder.claim));
  step.save(holder);
}

function giveUp(step: Step, holder: Holder, { reason, message }: Slumber, cause: string): void {
  requestStop(step, holder, {
    reason,
    message: `${message}, as it did not go to sleep: ${cause}`,
    drain: false,
  });
}

export function followSleep(step: Step, holder: Holder): void {
  const { lease, stop } = holder;
  const { slumber, readyMark } = lease;
  if (stop || holder.state !== "sleeping" || !slumber) return;
  const ledger = ledgerOf(step.state);
  const cards = slumber.awake
    .filter(({ pool }) => isCard(pool))
    .map((card) => ({ ...card, restMib: lease.measured.get(card.pool) ?? 0 }));
  const isRead =
    readyMark !== undefined &&
    hasReached(step.state.sensors, readyMark) &&
    cards.every(({ pool }) => ledger.has(pool) && lease.measured.has(pool));
  if (slumber.phase === "settling") settle(step, holder, slumber, isRead ? cards : undefined);
  else if (isRead && cards.some(({ pool, restMib }) => restMib < amountOf(lease.portions, pool) - NOISE_MIB))
    shrink(step, holder, cards);
}

/** What it used of a card when awake, and what it does now. */
type Rest = { pool: string; usedMib: number; restMib: number };

function settle(step: Step, holder: Holder, slumber: Slumber, cards: Rest[] | undefined): void {
  const isLow = cards?.every(({ usedMib, restMib }) => restMib <= clamp(usedMib / 2, ...USUAL_REST_MIB));
  if (!isLow && !step.isDue(slumber.sinceMs + SETTLE_MS)) return;
  if (!cards) giveUp(step, holder, slumber, "its card cannot be read");
  else if (!isLow && cards.every(({ usedMib, restMib }) => restMib > usedMib - NOISE_MIB))
    giveUp(step, holder, slumber, "it freed nothing");
  else {
    slumber.phase = "asleep";
    shrink(step, holder, cards);
    const keptMib = sum(cards, ({ restMib }) => restMib);
    step.report("sleeping", holder, `${holder.name} is asleep, and keeps ${formatMib(keptMib)} of VRAM.`);
  }
}

/** It stays on each card's account, even with nothing there. */
function shrink(step: Step, holder: Holder, cards: Rest[]): void {
  const { lease } = holder;
  const rests = cards.map(({ pool, restMib }) => ({
    pool,
    amount: clamp(restMib, 1, amountOf(lease.portions, pool)),
    whole: false,
  }));
  lease.portions = withMemory(rests, amountOf(lease.portions, MEMORY));
  step.save(holder);
}

/** What it had before, on the same cards. Its weights stay on the host until it is awake. */
export function wakeDemand(ledger: Ledger, holder: Holder, { awake }: Slumber): Demand | "unverifiable" {
  if (!awake.every(({ pool }) => ledger.has(pool))) return "unverifiable";
  const parts = awake.flatMap(({ pool, amount, whole, usedMib }) => {
    if (pool === MEMORY) return [];
    // It may have grown in its sleep.
    const nowMib = countedOn(holder.lease, pool);
    const needMib = Math.min(Math.max(amount, usedMib), ledger.get(pool)?.capacity ?? 0);
    return {
      pools: [pool],
      ...(whole
        ? { share: "whole" as const, leastMib: Math.max(nowMib, Math.min(usedMib || amount, amount)) }
        : { share: Math.max(nowMib, needMib) }),
    };
  });
  const memoryMib = amountOf(holder.lease.portions, MEMORY);
  const memory = memoryMib > 0 ? [{ pools: [MEMORY], share: memoryMib }] : [];
  return { options: [[...parts, ...memory]], unified: [], source: "measured", wakes: holder };
}

export function wake(
  step: Step,
  holder: Holder,
  terms: Pick<Lease, "portions" | "bestEffort" | "intent" | "borrowedFrom">,
): void {
  const { lease } = holder;
  const model = modelOf(step.state, holder);
  if (model?.waiter)
    dequeue(step, model.waiter, "cancelled", `${holder.name} was woken, and not launched again.`);
  if (model)
    Object.assign(model, {
      wantsPreload: false,
      wasStopped: false,
      lastRefusal: undefined,
      evictedIdleSinceMs: undefined,
    });
  Object.assign(lease, terms);
  Object.assign(lease.slumber ?? {}, { phase: "waking", sinceMs: step.nowMs });
  delete lease.service;
  holder.state = "starting";
  step.grants += 1;
  step.save(holder);
  step.report("launching", holder, `Waking ${holder.name}.`);
  step.emit({ type: "wake", holder });
}

/** Gives back the room that its weights had on the host. */
export function noteAwake(lease: Lease): void {
  if (!lease.slumber) return;
  lease.portions = withMemory(lease.portions, amountOf(lease.slumber.awake, MEMORY));
  lease.peak.delete(MEMORY);
  delete lease.slumber;
}
