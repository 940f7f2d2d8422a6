/** Who yields to whom, and what it costs. */

import { lapseOf } from "./clocks.js";
import { waitingSinceMs } from "./order.js";
import type { Hold } from "./room.js";
import { jobsNeeding, type Model, modelOf, type State } from "./state.js";
import {
  type Holder,
  isDraining,
  isPersonal,
  isRevocable,
  type ServiceState,
  type Waiter,
  type Workload,
} from "./workload.js";

const MAX_PREEMPTIONS = 3;

/** Orders of cost. Any number of holders of one order is cheaper than one of the next. */
const SLEEPING = 1e4;
const DRAINING = 1e6;
const BUSY = 1e8;
const NOT_YET = 1e10;
const ENDING = 1e12;
const NEVER = 1e14;

export interface Candidate {
  holder: Holder;
  /** When it would yield: `Infinity` is never, and `null` is some time after it has loaded. */
  atMs: number | null;
  /** When it is gone if it does not yield: `Infinity` is not known, and `null` is not to be waited for. */
  endsAtMs: number | null;
  /** It can go with nobody's work to wait for or cut short. */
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
  // Its own earlier attempt is on its way out in any case.
  if (isDraining(holder))
    return yields(nowMs, holder.name === waiter.name, isRevocable(holder) ? 2 * DRAINING : DRAINING);
  // To stop it loses a load that was kept, but no one's work.
  if (holder.state === "sleeping") return yields(nowMs, true, SLEEPING);
  if (holder.pinned || holder.state === "stuck") return stays(null);

  const { lease } = holder;
  const borrowed = lease.borrowedFrom.includes(waiter.id);
  const model = modelOf(state, holder);
  if (!model) {
    const outranked = isPersonal(waiter) || waiter.priority > holder.priority;
    if (!canBePreempted(holder) || !(borrowed || outranked)) return stays(endOf(state, holder));
    // The longer it has run, the more is lost.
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
    holder.replacedWork ? service.turnEndsAtMs : -Infinity,
  );
  // The time that a reload takes, times the rate at which it seems to be asked for.
  const reloadCost = (service.loadMs + 1000) / (Math.max(0, nowMs - service.lastActiveAtMs) + 100);
  return atMs === Infinity ? stays(Infinity) : yields(atMs, idle, reloadCost + (idle ? 0 : BUSY));
}

function yieldToPerson(
  { spec }: Model,
  { inFlight, lastActiveAtMs, turnEndsAtMs }: ServiceState,
  waiter: Waiter,
): number {
  if (inFlight > 0) return turnEndsAtMs;
  // Used again with its turn over and someone waiting: a trickle of requests must not keep it.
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

/** Held room may be used by what will be gone, or can be sent away, when the waiter's time comes. */
export function mayBorrow(waiter: Waiter, hold: Hold, nowMs: number): boolean {
  if (hold.wait === "restarting") return waiter.queue.onConflict === "replace";
  if (hold.wait === "making" || waiter.queue.onConflict === "spare") return false;
  if (waiter.kind === "model") return !waiter.pinned && (hold.wait === "ending" || !isPersonal(hold.waiter));
  const endsAtMs = nowMs + (waiter.task?.timeLimitMs ?? Infinity);
  return waiter.kind === "job" && (canBePreempted(waiter) || endsAtMs <= (hold.untilMs ?? -Infinity));
}
