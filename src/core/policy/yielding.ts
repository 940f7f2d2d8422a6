/** When each holder would yield to a waiter, and what its going would cost. */

import type { ServiceState } from "../state/lease.js";
import type { Model } from "../state/model.js";
import { type Hold, jobsNeeding, modelOf, type State } from "../state/state.js";
import {
  type Holder,
  isPersonal,
  isRevocable,
  isSuspended,
  type Waiter,
  type Workload,
} from "../state/workload.js";
import { lapseOf } from "./deadlines.js";
import { waitingSinceMs } from "./order.js";

const MAX_PREEMPTIONS = 3;

/** Tiers of cost. Any number of holders in one tier is cheaper than one holder in the next. */
const SLEEPING = 1e4;
const DRAINING = 1e6;
const BUSY = 1e8;
const NOT_YET = 1e10;
const ENDING = 1e12;
const NEVER = 1e14;

export interface Candidate {
  holder: Holder;
  /** When the holder would yield: `Infinity` is never, and `null` is some time after it has loaded. */
  atMs: number | null;
  /** When the holder ends if it does not yield: `Infinity` is not known, and `null` is not to be waited for. */
  endsAtMs: number | null;
  /** The holder can go with nobody's work to wait for or cut short. */
  idle: boolean;
  cost: number;
}

export const yieldsNow = ({ atMs }: Candidate, nowMs: number): boolean => atMs !== null && atMs <= nowMs;
export const yieldsEver = ({ atMs }: Candidate): boolean => atMs !== Infinity;

export const canBePreempted = ({ task }: Workload): boolean =>
  task?.preemptible === true && task.preemptions < MAX_PREEMPTIONS;

const endOf = (state: State, holder: Holder): number => lapseOf(state, holder)?.atMs ?? Infinity;

export function candidateOf(state: State, holder: Holder, waiter: Waiter, nowMs: number): Candidate {
  const yields = (atMs: number | null, idle: boolean, cost: number): Candidate => {
    const later = atMs === null || atMs > nowMs;
    return {
      holder,
      atMs,
      endsAtMs: Infinity,
      idle,
      cost: later ? NOT_YET + Math.min((atMs ?? Infinity) - nowMs, BUSY) : cost,
    };
  };
  const stays = (endsAtMs: number | null): Candidate => {
    const cost = endsAtMs === null ? NEVER : ENDING + Math.min(endsAtMs - nowMs, NOT_YET);
    return { holder, atMs: Infinity, endsAtMs, idle: false, cost };
  };
  // The waiter's own earlier attempt counts as idle, as it is on its way out in any case.
  if (holder.phase.name === "draining")
    return yields(nowMs, holder.name === waiter.name, isRevocable(holder) ? 2 * DRAINING : DRAINING);
  // Stopping a suspended model loses a load that was kept, but no one's work.
  if (isSuspended(holder)) return yields(nowMs, true, SLEEPING);
  if (holder.pinned || holder.state === "stuck") return stays(null);

  const { lease } = holder;
  const borrowed = lease.borrowedFrom.includes(waiter.id);
  const model = modelOf(state, holder);
  if (!model) {
    const outranked = isPersonal(waiter) || waiter.priority > holder.priority;
    if (!canBePreempted(holder) || !(borrowed || outranked)) return stays(endOf(state, holder));
    // The longer a job has run, the more work is lost.
    const cost = 2 * BUSY + Math.min((nowMs - lease.grantedAtMs) / 1000, DRAINING);
    // An editor gives up on a kernel that waits.
    if (waiter.task?.isKernel) return yields(nowMs, true, cost);
    return yields(borrowed ? nowMs : lease.grantedAtMs + state.settings.graceMs, false, cost);
  }
  const needers = jobsNeeding(state, holder.name);
  if (needers.length > 0) {
    const candidates = needers.map((job) => candidateOf(state, job, waiter, nowMs));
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
  const patientUntilMs = waitingSinceMs(state, waiter) + patienceMs;
  if (inFlight > 0) return Math.max(patientUntilMs, turnEndsAtMs);
  return Math.min(lastActiveAtMs + graceMs, Math.max(patientUntilMs, turnEndsAtMs));
}

/** A waiter may use held room if it will have ended, or can be evicted, by the time that the room is needed. */
export function mayBorrow(waiter: Waiter, hold: Hold, nowMs: number): boolean {
  if (hold.wait === "restarting") return waiter.queue.onConflict === "replace";
  if (hold.wait === "making" || waiter.queue.onConflict === "spare") return false;
  if (waiter.kind === "model") return !waiter.pinned && (hold.wait === "ending" || !isPersonal(hold.waiter));
  const endsAtMs = nowMs + (waiter.task?.timeLimitMs ?? Infinity);
  return waiter.kind === "job" && (canBePreempted(waiter) || endsAtMs <= (hold.untilMs ?? -Infinity));
}
