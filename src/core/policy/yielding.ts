/** When each holder would yield to a waiter, and what its going would cost. */

import type { Ledger } from "../ledger/ledger.js";
import type { ServiceState } from "../state/lease.js";
import type { Model } from "../state/model.js";
import { ancestorsOf, type Hold, jobsNeeding, modelOf, type State } from "../state/state.js";
import {
  type Holder,
  isParkedTask,
  isPersonal,
  isRevocable,
  isSuspended,
  type Waiter,
  type Workload,
} from "../state/workload.js";
import { lapseOf } from "./deadlines.js";
import { waitingSinceMs } from "./order.js";
import { hasJustReturned, lastingObstacleOf, parkObstacleOf, yieldsByParking } from "./parking.js";

const MAX_PREEMPTIONS = 3;

/** Tiers of cost. Any number of holders in one tier is cheaper than one holder in the next. */
const SLEEPING = 1e4;
const DRAINING = 1e6;
const PARKING = 1e7;
const BUSY = 1e9;
const NOT_YET = 1e11;
const ENDING = 1e13;
const NEVER = 1e15;

export interface Candidate {
  holder: Holder;
  /** When the holder would yield: `Infinity` is never, and `null` is some time after it has loaded. */
  atMs: number | null;
  /** When the holder ends if it does not yield: `Infinity` is not known, and `null` is not to be waited for. */
  endsAtMs: number | null;
  /** The holder can go with nobody's work to wait for or cut short. */
  idle: boolean;
  cost: number;
  /** Set if the holder can be parked, which the other fields then describe. This is how it would go otherwise. */
  ifNotParked?: Candidate;
}

export const yieldsNow = ({ atMs }: Candidate, nowMs: number): boolean => atMs !== null && atMs <= nowMs;
export const yieldsEver = ({ atMs }: Candidate): boolean => atMs !== Infinity;

export const canBePreempted = ({ task }: Workload): boolean =>
  task?.preemptible === true && task.preemptions < MAX_PREEMPTIONS;

const endOf = (state: State, holder: Holder): number => lapseOf(state, holder)?.atMs ?? Infinity;

export interface Contest {
  state: State;
  ledger: Ledger;
  waiter: Waiter;
  nowMs: number;
}

function yielding(
  holder: Holder,
  nowMs: number,
  atMs: number | null,
  idle: boolean,
  cost: number,
): Candidate {
  const later = atMs === null || atMs > nowMs;
  return {
    holder,
    atMs,
    endsAtMs: Infinity,
    idle,
    cost: later ? NOT_YET + Math.min((atMs ?? Infinity) - nowMs, BUSY) : cost,
  };
}

const outranks = (waiter: Waiter, holder: Holder): boolean =>
  isPersonal(waiter) || waiter.priority > holder.priority;

export function candidateOf(contest: Contest, holder: Holder): Candidate {
  const ifNotParked = withoutParking(contest, holder);
  const parking = holder.task && !holder.stop ? withParking(contest, holder, ifNotParked) : undefined;
  return parking ? { ...parking, ifNotParked } : ifNotParked;
}

/** Parking loses no one's work, so it is done for a person at once, even for one who will not wait. */
function withParking(contest: Contest, holder: Holder, otherwise: Candidate): Candidate | undefined {
  const { state, ledger, waiter, nowMs } = contest;
  const { lease, phase } = holder;
  const borrowed = lease.borrowedFrom.includes(waiter.id);
  // A pinned model never gives its room back, so the job could never return.
  const yields = (borrowed || outranks(waiter, holder)) && !waiter.pinned && yieldsByParking(state, holder);
  if (!yields && waiter.queue.onConflict !== "replace") return undefined;
  if (lastingObstacleOf(state, holder) || ancestorsOf(state, waiter.task).includes(holder)) return undefined;
  if (hasJustReturned(state, holder)) return yielding(holder, nowMs, null, false, NOT_YET);
  if (phase.name !== "running" || parkObstacleOf(state, ledger, holder, nowMs)) return undefined;
  if (!yields) return otherwise;
  const { returnedAtMs = lease.grantedAtMs, isOwedTurn = false } = lease.parking ?? {};
  const isAtOnce = borrowed || waiter.task?.isKernel || (isPersonal(waiter) && !isOwedTurn);
  const atMs = isAtOnce ? nowMs : returnedAtMs + state.settings.graceMs;
  // The more VRAM a job has, the longer the copy takes.
  return yielding(holder, nowMs, atMs, true, PARKING + (lease.measured.get(lease.devices[0] ?? "") ?? 0));
}

function withoutParking(contest: Contest, holder: Holder): Candidate {
  const { state, waiter, nowMs } = contest;
  const yields = (atMs: number | null, idle: boolean, cost: number) =>
    yielding(holder, nowMs, atMs, idle, cost);
  const stays = (endsAtMs: number | null): Candidate => {
    const cost = endsAtMs === null ? NEVER : ENDING + Math.min(endsAtMs - nowMs, NOT_YET);
    return { holder, atMs: Infinity, endsAtMs, idle: false, cost };
  };
  // The waiter's own earlier attempt counts as idle, as it is on its way out in any case.
  if (holder.phase.name === "draining")
    return yields(nowMs, holder.name === waiter.name, isRevocable(holder) ? 2 * DRAINING : DRAINING);
  // Stopping a suspended model loses a load that was kept, but no one's work.
  if (isSuspended(holder) && !holder.task) return yields(nowMs, true, SLEEPING);
  if (holder.pinned || holder.state === "stuck") return stays(null);

  const { lease } = holder;
  const borrowed = lease.borrowedFrom.includes(waiter.id);
  const model = modelOf(state, holder);
  if (!model) {
    if (lease.parking?.awaitsUnpark) return stays(lease.idle ? endOf(state, holder) : null);
    if (!canBePreempted(holder) || !(borrowed || outranks(waiter, holder)))
      return stays(endOf(state, holder));
    // The longer a job has run, the more work is lost.
    const cost = 2 * BUSY + Math.min((nowMs - lease.grantedAtMs) / 1000, DRAINING);
    // An editor gives up on a kernel that waits.
    if (waiter.task?.isKernel) return yields(nowMs, true, cost);
    return yields(borrowed ? nowMs : lease.grantedAtMs + state.settings.graceMs, false, cost);
  }
  const needers = jobsNeeding(state, holder.name);
  if (needers.length > 0) {
    const candidates = needers.map((job) => candidateOf(contest, job));
    if (!candidates.every(yieldsEver)) return stays(Math.max(...needers.map((job) => endOf(state, job))));
    return yields(
      Math.max(...candidates.map(({ atMs }) => Number(atMs))),
      candidates.every(({ idle }) => idle),
      BUSY,
    );
  }
  const { service } = lease;
  if (!service) return yields(null, false, NOT_YET);
  const idle = service.inFlight === 0;
  const atMs = Math.max(
    isPersonal(waiter) || borrowed
      ? yieldToPerson(model, service, waiter)
      : yieldToJob(state, service, waiter),
    lease.replacedWork ? service.turnEndsAtMs : -Infinity,
  );
  // The cost is the time that a reload takes, times the rate at which the model seems to be asked for.
  const reloadCost = (service.loadMs + 1000) / (Math.max(0, nowMs - service.lastActiveAtMs) + 100);
  return atMs === Infinity ? stays(Infinity) : yields(atMs, idle, reloadCost + (idle ? 0 : BUSY));
}

function yieldToPerson(
  { spec }: Model,
  { inFlight, lastActiveAtMs, turnEndsAtMs }: ServiceState,
  waiter: Waiter,
): number {
  if (inFlight > 0) return turnEndsAtMs;
  // A trickle of requests must not keep a model loaded once its turn is over and someone waits.
  const overstayed = lastActiveAtMs > Math.max(turnEndsAtMs, waiter.queuedAtMs);
  return lastActiveAtMs + (overstayed ? 0 : spec.lingerMs);
}

function yieldToJob(
  state: State,
  { inFlight, lastActiveAtMs, turnEndsAtMs }: ServiceState,
  waiter: Waiter,
): number {
  const { graceMs, patienceMs } = state.settings;
  const { parking } = waiter.lease ?? {};
  const patientUntilMs = (parking?.waitingSinceMs ?? waitingSinceMs(state, waiter)) + patienceMs;
  if (inFlight > 0) return Math.max(patientUntilMs, turnEndsAtMs);
  const idleMs = Math.min(graceMs, parking?.returnDelayMs ?? Infinity);
  return Math.min(lastActiveAtMs + idleMs, Math.max(patientUntilMs, turnEndsAtMs));
}

/** A waiter may use held room if it will have ended, or can be evicted, by the time that the room is needed. */
export function mayBorrow(waiter: Waiter, hold: Hold, nowMs: number): boolean {
  if (hold.wait === "restarting") return waiter.queue.onConflict === "replace";
  if (hold.wait === "making" || waiter.queue.onConflict === "spare") return false;
  if (waiter.kind === "model") return !waiter.pinned && (hold.wait === "ending" || !isPersonal(hold.waiter));
  const endsAtMs = nowMs + (waiter.task?.timeLimitMs ?? Infinity);
  const wouldYield = canBePreempted(waiter) && !isParkedTask(hold.waiter);
  return waiter.kind === "job" && (wouldYield || endsAtMs <= (hold.untilMs ?? -Infinity));
}
