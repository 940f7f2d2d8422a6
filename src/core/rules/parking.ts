/** When a workload is parked, and how its lease shrinks. `checkpoint.ts` drives the driver. */

import { formatMib } from "../../common/format.js";
import { ledgerOf } from "../ledger/ledger.js";
import { keepsWhileParked } from "../ledger/room.js";
import {
  copyMibOf,
  hasOptedIn,
  isOffCard,
  isPaused,
  isRunningOrParked,
  parkObstacleOf,
  processesOf,
  yieldsByParking,
} from "../policy/parking.js";
import { amountOf, MEMORY } from "../state/claim.js";
import { NOISE_MIB } from "../state/hardware.js";
import { countedOn, type Lease, type Suspension } from "../state/lease.js";
import type { CheckpointCall, ParkingRecord, Transfer } from "../state/parking.js";
import { hasReached } from "../state/sensors.js";
import { liveWorkload, type State } from "../state/state.js";
import type { Step } from "../state/step.js";
import { transition } from "../state/transition.js";
import type { Holder, StopRequest } from "../state/workload.js";
import { requestStop } from "./stop.js";
import { newSuspension, SETTLE_MS, stopInstead, withMemory } from "./suspension.js";

/** A model has to be idle this long before a parked job takes its room back, and longer if it keeps being asked for. */
const LEAST_RETURN_DELAY_MS = 60_000;

export function ensureParkingRecord(lease: Lease): ParkingRecord {
  lease.parking ??= { processes: [], awaitsUnpark: false, totalMs: 0, returnDelayMs: 0, waitingSinceMs: 0 };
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
  const record = ensureParkingRecord(lease);
  record.processes = processesOf(state, holder);
  paceReturn(record, state.settings.graceMs, nowMs);
  const copyMib = copyMibOf(record.processes);
  const stopsIdleClock = lease.idle?.sample?.busySinceMs != null;
  const parked = { atMs: nowMs, copyMib, memoryPeakMib: lease.peak.get(MEMORY) ?? 0, stopsIdleClock };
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
  const record = ensureParkingRecord(lease);
  record.failure = { cause, atMs: nowMs, count: (record.failure?.count ?? 0) + 1 };
  record.awaitsUnpark = false;
}

/** `hotdesk park`. If the workload cannot be parked, the same turn clears `awaitsUnpark` again. */
export function notePark(step: Step, id: number): void {
  const holder = liveWorkload(step.state, id);
  if (!holder || !isRunningOrParked(holder)) return;
  const record = ensureParkingRecord(holder.lease);
  record.awaitsUnpark = true;
  delete record.failure;
  step.save(holder);
}

/** A session counts as idle for a pause once it would have been parked for a waiter. */
const isIdleForPause = ({ state, nowMs }: Step, { lease: { idle } }: Holder): boolean =>
  idle !== undefined &&
  idle.sample?.busySinceMs == null &&
  nowMs >= Math.max(idle.lastActiveAtMs + state.settings.idleWhenWantedMs, idle.firmUntilMs);

const yieldsToPause = (step: Step, holder: Holder): boolean =>
  holder.kind === "session"
    ? hasOptedIn(step.state, holder) || isIdleForPause(step, holder)
    : yieldsByParking(step.state, holder);

/** Why a workload is to be off its card though no waiter needs the room. A shutdown lifts `park` until the next daemon. */
export function causeToStayParked(state: State, holder: Holder): "on request" | "for a pause" | undefined {
  if (holder.lease.parking?.awaitsUnpark && !state.shuttingDown) return "on request";
  return isPaused(state, holder) ? "for a pause" : undefined;
}

export function followParking(step: Step, holder: Holder): void {
  const { phase } = holder;
  if (phase.name === "running") parkIfAsked(step, holder);
  if (phase.name !== "suspended" || !phase.suspension.parked) return;
  const record = ensureParkingRecord(holder.lease);
  record.processes = record.processes.filter(
    ({ pid }) => step.state.host?.parkedProcesses?.get(pid) !== "ended",
  );
  followCard(step, holder, phase.suspension);
}

function parkIfAsked(step: Step, holder: Holder): void {
  const { state, nowMs } = step;
  const { lease, task } = holder;
  if (state.shuttingDown || (state.pauses.length === 0 && !lease.parking?.awaitsUnpark)) return;
  const message = causeToStayParked(state, holder);
  if (!message || (message === "for a pause" && !yieldsToPause(step, holder))) return;
  if (!state.host || !lease.readyMark || !hasReached(state.sensors, lease.readyMark)) return;
  const stop = { reason: message === "on request" ? "cancelled" : "evicted", message } as const;
  if (!parkObstacleOf(state, ledgerOf(state), holder, nowMs)) {
    if (task) beginParking(step, holder, stop);
    else requestStop(step, holder, { ...stop, thenSuspend: true });
  } else if (lease.parking?.awaitsUnpark) {
    lease.parking.awaitsUnpark = false;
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
    restMib === undefined ? "its GPU could not be read" : `${formatMib(restMib)} stayed on its GPU`;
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
