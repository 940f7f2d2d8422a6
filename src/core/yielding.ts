/** Who yields to whom, and what it costs. */
import { modelOf, type State } from "./state.js";
import { type Holder, isDraining, isRevocable, type Waiter } from "./workload.js";

/** Orders of cost. Any number of holders of one order is cheaper than one of the next. */
const DRAINING = 1e6;
const BUSY = 1e8;
const NOT_YET = 1e10;
const NEVER = 1e12;

export interface Offer {
  holder: Holder;
  /** When it would yield: `Infinity` is never, and `null` is some time after it has loaded. */
  atMs: number | null;
  /** It can go with nobody's request to wait for. */
  idle: boolean;
  cost: number;
}

export function offerOf(state: State, holder: Holder, waiter: Waiter, nowMs: number): Offer {
  const { service } = holder.lease;
  const model = modelOf(state, holder);
  if (isDraining(holder)) {
    // Its own earlier attempt is on its way out in any case.
    const idle = holder.name === waiter.name;
    return { holder, atMs: nowMs, idle, cost: isRevocable(holder) ? 2 * DRAINING : DRAINING };
  }
  if (!model || holder.pinned || holder.state === "stuck") {
    return { holder, atMs: Infinity, idle: false, cost: NEVER };
  }
  if (!service) return { holder, atMs: null, idle: false, cost: NOT_YET };

  const idle = service.inFlight === 0;
  // Used again with its turn over and someone waiting: a trickle of requests must not keep it.
  const overstayed = service.lastActiveAtMs > Math.max(service.turnEndsAtMs, waiter.createdAtMs);
  const idleAtMs = service.lastActiveAtMs + (overstayed ? 0 : model.spec.lingerMs);
  const atMs = idle ? idleAtMs : service.turnEndsAtMs;
  // The time that a reload takes, times the rate at which it seems to be asked for.
  const reloadCost = (service.loadMs + 1000) / (Math.max(0, nowMs - service.lastActiveAtMs) + 100);
  if (atMs > nowMs) return { holder, atMs, idle, cost: NOT_YET + Math.min(atMs - nowMs, BUSY) };
  return { holder, atMs, idle, cost: reloadCost + (idle ? 0 : BUSY) };
}

export const yieldsNow = ({ atMs }: Offer, nowMs: number): boolean => atMs !== null && atMs <= nowMs;
export const yieldsEver = ({ atMs }: Offer): boolean => atMs !== Infinity;
