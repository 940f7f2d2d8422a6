/** When a workload is parked, how its lease shrinks, and when it asks to return. `checkpoint.ts` drives the driver. */

import { formatMib } from "../../common/format.js";
import { assert } from "../../common/problem.js";
import { ledgerOf } from "../ledger/ledger.js";
import { keepsWhileParked } from "../ledger/room.js";
import {
  copyMibOf,
  hasOptedIn,
  isOffCard,
  parkObstacleOf,
  processesOf,
  yieldsByParking,
} from "../policy/parking.js";
import { amountOf, isCard, MEMORY } from "../state/claim.js";
import { NOISE_MIB } from "../state/hardware.js";
import { countedOn, type GrantTerms, type Lease, type Suspension } from "../state/lease.js";
import type { CheckpointCall, ParkingRecord, Transfer } from "../state/parking.js";
import { hasReached } from "../state/sensors.js";
import { liveWorkload, pauseOf, type State } from "../state/state.js";
import type { Step } from "../state/step.js";
import { transition } from "../state/transition.js";
import { type Holder, isHolder, isWaiter, type StopRequest } from "../state/workload.js";
import { dequeue } from "./queue.js";
import { requestStop } from "./stop.js";
import { newSuspension, queueToResume, SETTLE_MS, stopInstead, withMemory } from "./suspension.js";

/** A model has to be idle this long before a parked job takes its room back, and longer if it keeps being asked for. */
const LEAST_RETURN_DELAY_MS = 60_000;

export function recordOf(lease: Lease): ParkingRecord {
  lease.parking ??= { processes: [], isHeld: false, totalMs: 0, returnDelayMs: 0, waitingSinceMs: 0 };
  return lease.parking;
}

export function callDriver(step: Step, holder: Holder, call: CheckpointCall, failure?: string): Transfer {
  step.emit({ type: "checkpoint_call", holder, call });
  return { awaits: "call", call, failure };
}

/** Parks a running task, or a model that has drained, in place of `stop`. Returns false if something is in the way. */
export function beginParking(step: Step, holder: Holder, stop: StopRequest): boolean {
  const { state, nowMs } = step;
  const { name, lease, queue } = holder;
  if (parkObstacleOf(state, ledgerOf(state), holder, nowMs)) return false;
  const record = recordOf(lease);
  record.processes = processesOf(state, holder);
  paceReturn(record, state.settings.graceMs, nowMs);
  const copyMib = copyMibOf(record.processes);
  const parked = { atMs: nowMs, copyMib, memoryPeakMib: lease.peak.get(MEMORY) ?? 0 };
  const suspension = { ...newSuspension(lease, stop, nowMs), parked };
  lease.portions = withMemory(lease.portions, countedOn(lease, MEMORY) + copyMib);
  lease.unsized = false;
  forgetWanted(lease);
  const transfer = callDriver(step, holder, "lock");
  transition(step, holder, { name: "parking", lease, suspension, transfer, queue });
  if (holder.task) step.report("parking", holder, `Parking ${name} ${stop.message}.`, stop.forWaiter);
  return true;
}

/**
 * A run shorter than `sharing.grace` means that requests keep coming. The next return then waits twice as long, so that
 * sparse chat causes few swaps, and the job's patience runs on, so that short runs cannot starve it.
 */
function paceReturn(record: ParkingRecord, graceMs: number, nowMs: number): void {
  const wasShort = nowMs - (record.returnedAtMs ?? -Infinity) < graceMs;
  record.returnDelayMs = wasShort ? Math.min(2 * record.returnDelayMs, graceMs) : LEAST_RETURN_DELAY_MS;
  if (!wasShort) record.waitingSinceMs = nowMs;
}

/** A session that is still in someone's way once it is parked gets a whole warning of its own. */
function forgetWanted({ idle }: Lease): void {
  for (const key of ["wantedSinceMs", "wantedUntilMs", "lapseMark"] as const) delete idle?.[key];
}

export function noteParkFailure({ nowMs }: Step, { lease }: Holder, cause: string): void {
  const record = recordOf(lease);
  record.failure = { cause, atMs: nowMs, count: (record.failure?.count ?? 0) + 1 };
  record.isHeld = false;
}

/** `hotdesk park`. A workload that cannot be parked is not held, and `parkObstacleOf` says why. */
export function holdParked(step: Step, id: number): void {
  const holder = liveWorkload(step.state, id);
  if (!holder || !isHolder(holder) || !(holder.parked || holder.phase.name === "running")) return;
  const record = recordOf(holder.lease);
  record.isHeld = true;
  delete record.failure;
  step.save(holder);
}

/** `hotdesk unpark`, which for a session counts as activity. */
export function releaseParked(step: Step, id: number): void {
  const holder = liveWorkload(step.state, id);
  if (!holder?.lease?.parking) return;
  const { parking, idle } = holder.lease;
  if (parking.isHeld) Object.assign(parking, { isHeld: false, waitingSinceMs: step.nowMs });
  if (idle) idle.lastActiveAtMs = step.nowMs;
  step.save(holder);
}

const isPaused = (state: State, { lease }: Holder): boolean =>
  [null, ...lease.devices].some((device) => pauseOf(state, device));

/** A session that no one has opted in is parked only once it would have lapsed for a waiter. */
function yieldsToPause({ state, nowMs }: Step, holder: Holder): boolean {
  const { idle } = holder.lease;
  if (holder.kind !== "session" || !idle) return yieldsByParking(state, holder);
  const idleUntilMs = Math.max(idle.lastActiveAtMs + state.settings.idleWhenWantedMs, idle.firmUntilMs);
  return hasOptedIn(state, holder) || nowMs >= idleUntilMs;
}

/** Why a workload is to be off its card though no waiter needs the room. A shutdown lifts `park` until the next daemon. */
export function causeToStayParked(state: State, holder: Holder): "on request" | "for a pause" | undefined {
  if (holder.lease.parking?.isHeld && !state.shuttingDown) return "on request";
  return isPaused(state, holder) ? "for a pause" : undefined;
}

export function followParking(step: Step, holder: Holder): void {
  const { phase } = holder;
  if (phase.name === "running") parkIfAsked(step, holder);
  if (phase.name !== "suspended" || !phase.suspension.parked) return;
  const record = recordOf(holder.lease);
  record.processes = record.processes.filter(
    ({ pid }) => step.state.host?.parkedProcesses?.get(pid) !== "ended",
  );
  followCard(step, holder, phase.suspension);
  if (holder.task && phase.suspension.isSettled) followWishToReturn(step, holder, phase.suspension);
}

function parkIfAsked(step: Step, holder: Holder): void {
  const { state, nowMs } = step;
  const { lease, task } = holder;
  if (state.shuttingDown || (state.pauses.length === 0 && !lease.parking?.isHeld)) return;
  const message = causeToStayParked(state, holder);
  if (!message || (message === "for a pause" && !yieldsToPause(step, holder))) return;
  if (!state.host || !lease.readyMark || !hasReached(state.sensors, lease.readyMark)) return;
  const stop = { reason: message === "on request" ? "cancelled" : "evicted", message } as const;
  if (task ? beginParking(step, holder, stop) : !parkObstacleOf(state, ledgerOf(state), holder, nowMs)) {
    if (!task) requestStop(step, holder, { ...stop, thenSuspend: true });
  } else if (lease.parking?.isHeld) {
    lease.parking.isHeld = false;
    step.save(holder);
  }
}

/** Hands on only as much of the card as it is seen to have got back. */
function followCard(step: Step, holder: Holder, suspension: Suspension): void {
  const { state } = step;
  const { name, task, lease } = holder;
  const [card = ""] = lease.devices;
  const isRead =
    lease.readyMark !== undefined && hasReached(state.sensors, lease.readyMark) && ledgerOf(state).has(card);
  const restMib = isRead ? lease.measured.get(card) : undefined;
  const hasLeft = restMib !== undefined && restMib <= NOISE_MIB;
  if (!suspension.isSettled && !hasLeft && !step.isDue(suspension.sinceMs + SETTLE_MS)) return;
  if (restMib !== undefined) shrink(step, holder, hasLeft ? 0 : restMib);
  if (suspension.isSettled) return;
  suspension.isSettled = true;
  forgetWanted(lease);
  step.save(holder);
  if (isOffCard(holder)) {
    delete lease.parking?.failure;
    if (holder.state === "sleeping") step.report("sleeping", holder, `${name} is asleep, and keeps no VRAM.`);
    else step.announce("parked", holder, `${name} is parked ${suspension.message}.`);
    return;
  }
  const cause =
    restMib === undefined ? "its card could not be read" : `${formatMib(restMib)} stayed on its card`;
  noteParkFailure(step, holder, cause);
  if (task) step.note(holder, `It was checkpointed, but ${cause}.`);
  else stopInstead(step, holder, suspension, cause);
}

function shrink(step: Step, holder: Holder, restMib: number): void {
  const { lease } = holder;
  const [card = ""] = lease.devices;
  const heldMib = amountOf(lease.portions, card);
  if (heldMib === 0 || (restMib > 0 && restMib >= heldMib - NOISE_MIB)) return;
  const rest = restMib > 0 ? [{ pool: card, amount: restMib, whole: false }] : [];
  lease.portions = [...rest, ...lease.portions.filter(({ pool }) => keepsWhileParked(holder, pool))];
  step.save(holder);
}

/** A job asks to return at once. So does a session, unless it was parked for being idle and still is. */
function followWishToReturn(step: Step, holder: Holder, { reason, parked }: Suspension): void {
  const { state } = step;
  const { lease } = holder;
  const isInUse = lease.idle !== undefined && lease.idle.lastActiveAtMs > (parked?.atMs ?? 0);
  const wishes =
    state.shuttingDown || (!lease.parking?.isHeld && (reason !== "session_idle_timeout" || isInUse));
  if (!wishes && isWaiter(holder)) dequeue(step, holder, "");
  if (!wishes) return;
  if (!isWaiter(holder)) {
    // While it waited for readings of its own it would have no hold, and queued jobs could take its room.
    queueToResume(step, holder).queue.mark = { gpu: 0, host: 0, sessions: 0 };
  }
  if (holder.queue) holder.queue.isUnattended = !isInUse;
}

/** Gives a parked workload its room back. The restore follows once the card has been read again. */
export function beginUnparking(step: Step, holder: Holder, terms: GrantTerms): void {
  const { phase, lease, queue, parked } = holder;
  assert(phase.name === "suspended" && parked, `workload ${holder.id} is parked when it is unparked`);
  const { state, nowMs } = step;
  const record = recordOf(lease);
  // A job that had to wait out its patience would otherwise lose the card to the very next request.
  const isOwedTurn = queue?.committed && nowMs - record.waitingSinceMs >= state.settings.patienceMs;
  record.isOwedTurn = isOwedTurn === true;
  const kept = lease.portions.filter(({ pool }) => !isCard(pool) && amountOf(terms.portions, pool) === 0);
  Object.assign(lease, terms, { portions: [...terms.portions, ...kept] });
  delete lease.service;
  const suspension = { ...phase.suspension, parked, sinceMs: nowMs };
  const transfer = callDriver(step, holder, "inspect");
  transition(step, holder, { name: "unparking", lease, suspension, transfer });
  if (!holder.task) step.report("launching", holder, `Waking ${holder.name}.`);
}
