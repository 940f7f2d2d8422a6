/**
 * Chooses every victim: for a waiter, for a lease that has outgrown its claim, and for a pause. `yielding.ts` says
 * when each holder would yield and what that costs, and `rules/evict.ts` carries the choice out.
 */

import { sum } from "../../common/numbers.js";
import { freeOf, leasedOf, type PoolAccount } from "../ledger/ledger.js";
import { type Options, place } from "../ledger/placement.js";
import type { Assumption } from "../ledger/room.js";
import { amountOf, isCard, type Portion } from "../state/claim.js";
import { type Hold, jobsNeeding, modelOf, type State } from "../state/state.js";
import { ownerKey } from "../state/task.js";
import { type Holder, idOf, isMakingRoom, isSettling, isTask, type QueueEntry } from "../state/workload.js";
import { cheapestSet } from "./cheapest-set.js";
import type { Feasibility } from "./feasibility.js";
import { type Candidate, candidateOf, yieldsEver, yieldsNow } from "./yielding.js";

export interface Eviction {
  candidates: Candidate[];
  /** The candidates' holders. The costliest, which is the one most in the way, comes first. */
  victims: Holder[];
  /** The room that the waiter gets once they have gone. */
  portions: Portion[];
}

/** Finds the holders whose going would make room for one waiter. */
export class VictimSearch {
  /** The holders near the waiter's pools that are giving up their room already, and the rest of them. */
  readonly leaving: Holder[];
  readonly candidates: Candidate[];
  /** By model: the running jobs that need it. Such a model goes only together with them. */
  private readonly jobsByModel = new Map<string, Holder[]>();

  constructor(
    private readonly feasibility: Feasibility,
    private readonly nowMs: number,
  ) {
    const { state, ledger, waiter, request, others, rivals } = feasibility;
    const hasModelSets = request.models.some((name) => state.models.get(name)?.spec.runsWith);
    const nearby = others.filter(
      (holder) =>
        rivals.includes(holder) ||
        (hasModelSets && holder.kind === "model") ||
        request.pools.some((pool) => ledger.get(pool)?.leases.has(holder)),
    );
    for (const { kind, name } of [...nearby]) {
      const jobs = kind === "model" ? jobsNeeding(state, name) : [];
      if (jobs.length > 0) this.jobsByModel.set(name, jobs);
      nearby.push(...jobs.filter((job) => !nearby.includes(job)));
    }
    this.leaving = nearby.filter(isMakingRoom);
    this.candidates = nearby
      .filter((holder) => !isMakingRoom(holder))
      .map((holder) => candidateOf(state, holder, waiter, nowMs));
  }

  /** The cheapest eviction that the waiter may have now. */
  allowed(holds: readonly Hold[]): Eviction | undefined {
    const allowed = this.candidates.filter((candidate) => this.mayEvict(candidate));
    const replaces = this.feasibility.waiter.queue.onConflict === "replace";
    for (const candidates of replaces ? replacementTiers(allowed, this.nowMs) : [allowed]) {
      const eviction = this.cheapest(candidates, holds);
      if (eviction) return eviction;
    }
    return undefined;
  }

  /** The victims that need only be suspended, as the waiter can run beside what they would keep. */
  toSuspend(victims: Holder[]): Holder[] {
    const { state, rivals, wantsCardsBare } = this.feasibility;
    return victims.filter(
      (victim) => !wantsCardsBare && !rivals.includes(victim) && canSuspend(state, victim),
    );
  }

  /** The cheapest set of `among` that makes room and leaves `holds` intact, whether or not it may be evicted. */
  cheapest(among: readonly Candidate[], holds: readonly Hold[]): Eviction | undefined {
    const { feasibility } = this;
    const placeWithout = (candidates: readonly Candidate[], claims?: Options[]) =>
      feasibility.place(place, holds, this.without(candidates), claims);
    const open = among.filter((candidate) => !holds.some(({ keeps }) => keeps.includes(candidate.holder)));
    if (!placeWithout(open)) return undefined;
    // A search among each card's few holders is far quicker than one among all, and need not give up early.
    const cards = this.jobsByModel.size === 0 ? feasibility.byCard(holds, this.without([])) : undefined;
    let best = cards ? undefined : cheapestSet(open, (chosen) => placeWithout(chosen) !== undefined);
    for (const [pool, claims] of cards?.toReversed() ?? []) {
      const there = open.filter(({ holder }) => feasibility.ledger.get(pool)?.leases.has(holder));
      best = cheapestSet(there, (chosen) => placeWithout(chosen, claims) !== undefined, best?.cost) ?? best;
    }
    const candidates = best?.chosen;
    const portions = candidates && placeWithout(candidates)?.flat();
    return (
      candidates && portions && { candidates, portions, victims: candidates.map(({ holder }) => holder) }
    );
  }

  private mayEvict(candidate: Candidate): boolean {
    const { state, waiter, request } = this.feasibility;
    const { holder, idle } = candidate;
    const { onConflict } = waiter.queue;
    if (waiter.task?.freeRoomOnly) return false;
    if (onConflict === "spare") {
      // Preloaded models that no one has used yet step aside, and come back, so that another can be measured.
      const isUnusedPreload =
        modelOf(state, holder)?.spec.preload === true && holder.lease.service?.served === false;
      const isToBeMeasured = request.demands.some(({ demand }) => demand.source === "unknown");
      return isToBeMeasured && isUnusedPreload && !holder.lease.unsized && idle && yieldsEver(candidate);
    }
    if (onConflict === "replace") return yieldsNow(candidate, this.nowMs) || mayReplace(waiter.queue, holder);
    return yieldsNow(candidate, this.nowMs) && (idle || onConflict === "wait");
  }

  private without(candidates: readonly Candidate[]): Assumption {
    const gone = new Set(this.leaving);
    for (const { holder } of candidates) gone.add(holder);
    for (const [name, jobs] of this.jobsByModel) {
      const model = this.feasibility.state.models.get(name)?.holder;
      if (model && !model.stop && !jobs.every((job) => gone.has(job))) gone.delete(model);
    }
    return { gone, settled: true };
  }
}

/** A model with no card of its own would free nothing by sleeping. */
export const canSuspend = (state: State, holder: Holder): boolean =>
  holder.state === "running" &&
  modelOf(state, holder)?.spec.sleep !== undefined &&
  holder.lease.portions.some(({ pool }) => isCard(pool));

/** An adopted process is never signalled, so ending its lease would free nothing. */
function mayReplace({ limitedTo, mayReplaceJobs: consent }: QueueEntry, holder: Holder): boolean {
  if (holder.state === "stuck" || holder.task?.adopted) return false;
  if (limitedTo !== undefined && limitedTo !== ownerKey(holder)) return false;
  return !isTask(holder) || consent === true || (consent !== false && consent.includes(idOf(holder)));
}

/** Above the cost of any model. */
const WORK_COST = 1e3;

/** A task that is stopping already loses nothing more. */
const losesWork = ({ holder }: Candidate): boolean => isTask(holder) && !holder.stop;

/**
 * The candidates that `replace` searches among, in turn: the models, and then with them the tasks of each priority and
 * below. So any number of jobs of a low priority go before one of a higher, and within a tier the least work is lost.
 */
function replacementTiers(candidates: Candidate[], nowMs: number): Candidate[][] {
  const priced = candidates.map((candidate) => {
    const { grantedAtMs, devices } = candidate.holder.lease;
    const lostSeconds = ((nowMs - grantedAtMs) / 1000) * Math.max(1, devices.length);
    // The logarithm keeps the models' own order, and all of them together below any task.
    return {
      ...candidate,
      cost: losesWork(candidate) ? WORK_COST * (1 + lostSeconds) : Math.log1p(candidate.cost),
    };
  });
  const priorities = new Set(priced.filter(losesWork).map(({ holder }) => holder.priority));
  return [-Infinity, ...[...priorities].sort((a, b) => a - b)].map((highest) =>
    priced.filter((candidate) => !losesWork(candidate) || candidate.holder.priority <= highest),
  );
}

/** Where a lease has outgrown its claim and overfilled the pool, idle models make way, the longest idle first. */
export function victimsOfGrowth(
  state: State,
  account: PoolAccount,
): { grown: Holder; victims: Holder[] } | undefined {
  const leases = [...account.leases].map(([holder, amount]) => ({
    holder,
    amount,
    claimed: amountOf(holder.lease.portions, account.pool),
  }));
  const going = sum(leases, ({ holder, amount }) =>
    holder.state === "stopping" || isSettling(holder) ? amount : 0,
  );
  // Only growth is made up for. Foreign use and `best_effort` are no reason to unload anything.
  const grownBy = sum(leases, ({ amount, claimed }) => (claimed > 0 ? amount - claimed : 0));
  const overfilledBy = -(freeOf(account) + account.doubtful + account.awaited);
  let short = Math.min(overfilledBy, Math.max(grownBy, leasedOf(account) - account.capacity)) - going;
  if (short <= 0 || leases.some(({ holder }) => holder.lease.bestEffort)) return undefined;

  const grown = leases.reduce((a, b) => (b.amount - b.claimed > a.amount - a.claimed ? b : a)).holder;
  const isIdle = ({ stop, pinned, name, lease }: Holder) =>
    !stop && !pinned && lease.service?.inFlight === 0 && jobsNeeding(state, name).length === 0;
  const activeAtMs = ({ lease }: Holder) => lease.service?.lastActiveAtMs ?? 0;
  const idle = leases.filter(({ holder }) => holder !== grown && isIdle(holder));
  const victims: Holder[] = [];
  for (const { holder, amount } of idle.sort((a, b) => activeAtMs(a.holder) - activeAtMs(b.holder))) {
    if (short > 0) victims.push(holder);
    short -= amount;
  }
  return { grown, victims };
}

/** A pause unloads the models on its devices, and leaves tasks to run. `null` is the whole machine. */
export const victimsOfPause = (state: State, devices: string[] | null): Holder[] =>
  [...state.holders].filter(
    ({ kind, lease }) =>
      kind === "model" &&
      (devices?.some((uuid) => lease.devices.includes(uuid) || lease.measured.get(uuid)) ?? true),
  );
