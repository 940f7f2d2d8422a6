/** Decides what can be done for one waiter. It changes nothing: the planner acts on the plan. */

import type { Problem } from "../common/problem.js";
import type { Portion } from "./claim.js";
import { cheapestSet } from "./eviction.js";
import { Feasibility } from "./fitting.js";
import { type Ledger, ledgerOf } from "./ledger.js";
import { type Options, place, placeByForce } from "./placement.js";
import { consentsTo, replacementTiers } from "./replacing.js";
import { restartHoldFor } from "./restarts.js";
import { AS_IT_IS, type Assumption, type Hold } from "./room.js";
import { ancestorsOf, jobsNeeding, modelOf, type State } from "./state.js";
import { type ResourceRequest, resourceRequestOf } from "./wish.js";
import {
  type ConflictProblem,
  type Holder,
  isMakingRoom,
  isRevocable,
  mayReplace,
  nameOf,
  type QueueEntry,
  type Verdict,
  type Waiter,
  type Workload,
} from "./workload.js";
import { type Candidate, candidateOf, mayBorrow, yieldsEver, yieldsNow } from "./yielding.js";

export type Plan =
  /** One list of portions for each of the request's demands. */
  | { action: "grant"; request: ResourceRequest; placed: Portion[][]; bestEffort: boolean }
  /** `quick`: only idle holders have to go, so even a caller who will not wait is served. `sleepers` need only sleep. */
  | { action: "evict"; hold: Hold; verdict: Verdict; quick: boolean; sleepers: Holder[] }
  | { action: "wait"; hold?: Hold; verdict: Verdict }
  | { action: "refuse"; problem: Problem };

export interface PlanContext {
  state: State;
  ledger: Ledger;
  /** Of the waiters ahead. */
  holds: readonly Hold[];
  nowMs: number;
}

export function planFor(situation: PlanContext, waiter: Waiter): Plan {
  const plan = planWith(situation, waiter, false);
  if (plan.action !== "wait") return plan;
  // A model that it wakes or needs is tied to its cards, and another placement may leave room.
  const own = (waiter.task?.needs ?? [waiter.name]).map((name) => situation.state.models.get(name)?.holder);
  const isHopeless = plan.verdict.code === "foreign_use" && own.some((holder) => holder && !holder.stop);
  const isTiedDown =
    plan.verdict.code === "gpu_lease_conflict" && own.some((holder) => holder?.state === "sleeping");
  const afresh = isHopeless || isTiedDown ? planWith(situation, waiter, true) : plan;
  const isBetter =
    afresh.action !== "wait" ||
    (isHopeless ? afresh.verdict.code !== "foreign_use" : afresh.verdict.code === "barred");
  return isBetter ? afresh : plan;
}

/** What a `replace` by this waiter would end, if it had everyone's consent. Nothing, if that would not make room. */
export function victimsOfReplace(state: State, waiter: Waiter, nowMs: number): Holder[] | undefined {
  const queue: QueueEntry = { ...waiter.queue, onConflict: "replace", mayReplaceJobs: true };
  // Only an admin's `replace` goes ahead of those for whom room is held.
  const holds =
    queue.limitedTo === undefined ? [] : state.round.holds.filter((hold) => hold.waiter !== waiter);
  const plan = planFor({ state, ledger: ledgerOf(state), holds, nowMs }, { ...waiter, queue });
  return plan.action === "evict" ? plan.hold.after : undefined;
}

function planWith(situation: PlanContext, waiter: Waiter, relaunches: boolean): Plan {
  const { state, ledger, nowMs } = situation;
  const { onConflict } = waiter.queue;
  const resolved = resourceRequestOf(
    state,
    ledger,
    waiter,
    { forced: onConflict === "best_effort", relaunches },
    nowMs,
  );
  if (resolved === "unverifiable")
    return { action: "wait", verdict: { code: "gpu_unverifiable", blockedBy: [], pools: [] } };
  if ("request" in resolved) return new Search(situation, waiter, resolved.request).plan();
  // What was accepted is not thrown away for a pause, or for an edit that may yet be taken back.
  if (!waiter.task || onConflict !== "wait") return { action: "refuse", problem: resolved.problem };
  return { action: "wait", verdict: { code: "barred", blockedBy: [], pools: [], problem: resolved.problem } };
}

interface Way {
  candidates: Candidate[];
  portions: Portion[];
  after: Holder[];
}

/** Those that would yield are not what is in the way. */
const unyielding = (candidates: Candidate[]): Holder[] =>
  candidates.flatMap((candidate) => (yieldsEver(candidate) ? [] : candidate.holder));

class Search {
  private readonly fitting: Feasibility;
  private readonly leaving: Holder[];
  private readonly candidates: Candidate[];
  /** The holds that it has to leave intact. */
  private readonly holds: Hold[];
  /** By model: the jobs that it stays for. It goes only together with them. */
  private readonly needers = new Map<string, Holder[]>();

  constructor(
    private readonly situation: PlanContext,
    private readonly waiter: Waiter,
    private readonly request: ResourceRequest,
  ) {
    const { state, ledger, holds, nowMs } = situation;
    this.fitting = new Feasibility(state, ledger, waiter, request);
    const keepsCompany = request.models.some((name) => state.models.get(name)?.spec.runsWith);
    // A hold that waits for the lease which this waiter came from waits, in effect, for this waiter.
    const ancestors = ancestorsOf(state, waiter.task);
    const ownHold = restartHoldFor(state, waiter);
    this.holds = holds.filter(
      (hold) =>
        hold !== ownHold &&
        !mayBorrow(waiter, hold, nowMs) &&
        !hold.after.some((one) => ancestors.includes(one)),
    );
    const nearby = this.fitting.others.filter(
      (holder) =>
        this.fitting.rivals.includes(holder) ||
        (keepsCompany && holder.kind === "model") ||
        request.pools.some((pool) => ledger.get(pool)?.leases.has(holder)),
    );
    for (const { kind, name } of [...nearby]) {
      const jobs = kind === "model" ? jobsNeeding(state, name) : [];
      if (jobs.length > 0) this.needers.set(name, jobs);
      nearby.push(...jobs.filter((job) => !nearby.includes(job)));
    }
    this.leaving = nearby.filter(isMakingRoom);
    this.candidates = nearby
      .filter((holder) => !isMakingRoom(holder))
      .map((holder) => candidateOf(state, holder, waiter, nowMs));
  }

  plan(): Plan {
    const { waiter, request } = this;
    const { onConflict } = waiter.queue;
    // The model's last attempt drains for someone else. To count on that would keep the drain going.
    const isOwn = ({ name }: Holder) => name === waiter.name || waiter.task?.needs.includes(name);
    const drainsFor = this.fitting.rivals.find((rival) => isOwn(rival) && isRevocable(rival))?.stop
      ?.forWaiter;
    if (drainsFor && drainsFor !== waiter) return this.wait("behind_waiter", [drainsFor]);

    const placed = this.fitting.place(waiter.task?.adopted ? placeByForce : place, this.holds, AS_IT_IS);
    if (placed)
      return this.afterLoads(placed.flat()) ?? { action: "grant", request, placed, bestEffort: false };
    const measuring = request.beside.filter(
      ({ lease }) => lease.unsized && !lease.bestEffort && lease.portions.some(({ whole }) => whole),
    );
    if (measuring.length > 0) return this.wait("making_room", measuring);

    const eviction = this.eviction();
    if (eviction) {
      const { candidates, portions, after } = eviction;
      const verdict = this.verdict("making_room", [...after, ...this.leaving]);
      return (
        this.afterLoads(portions, after) ?? {
          action: "evict",
          hold: { waiter, portions, after, keeps: request.beside, wait: "making" },
          verdict,
          quick: candidates.every(({ idle }) => idle),
          sleepers: this.fitting.wantsCardsBare
            ? []
            : after.filter((holder) => !this.fitting.rivals.includes(holder)),
        }
      );
    }
    const forced = onConflict === "best_effort" && this.fitting.place(placeByForce, this.holds, AS_IT_IS);
    if (forced) return { action: "grant", request, placed: forced, bestEffort: true };
    return this.deadlock() ?? this.explainWait();
  }

  /** Keeps the room, and waits, while to take it would upset a model that is measuring what is free. */
  private afterLoads(portions: Portion[], after: Holder[] = []): Plan | undefined {
    const { waiter, request } = this;
    const { onConflict, limitedTo } = waiter.queue;
    const isForced = (onConflict === "replace" && limitedTo === undefined) || onConflict === "best_effort";
    const loading = isForced ? [] : this.fitting.loadsInTheWay(portions);
    if (loading.length === 0 || after.some(({ stop }) => stop)) return undefined;
    const hold: Hold = { waiter, portions, after, keeps: request.beside, wait: "making" };
    return { action: "wait", hold, verdict: { code: "waiting_for_load", blockedBy: loading, pools: [] } };
  }

  private eviction(): Way | undefined {
    const allowed = this.candidates.filter((candidate) => this.mayEvict(candidate));
    const replaces = this.waiter.queue.onConflict === "replace";
    for (const candidates of replaces ? replacementTiers(allowed, this.situation.nowMs) : [allowed]) {
      const way = this.cheapest(candidates, this.holds);
      if (way) return way;
    }
    return undefined;
  }

  private mayEvict(candidate: Candidate): boolean {
    const { onConflict, mayReplaceJobs } = this.waiter.queue;
    const { holder } = candidate;
    if (this.waiter.task?.freeRoomOnly) return false;
    // Preloaded models that no one has used yet step aside, and come back, for one to be measured.
    if (onConflict === "spare")
      return (
        this.request.demands.some(({ demand }) => demand.source === "unknown") &&
        this.isUnusedPreload(candidate)
      );
    if (onConflict !== "replace")
      return yieldsNow(candidate, this.situation.nowMs) && (candidate.idle || onConflict === "wait");
    if (yieldsNow(candidate, this.situation.nowMs)) return true;
    return (
      mayReplace(this.waiter.queue, holder) && (holder.kind === "model" || consentsTo(mayReplaceJobs, holder))
    );
  }

  private isUnusedPreload(candidate: Candidate): boolean {
    const { service, unsized } = candidate.holder.lease;
    const isPreloaded = modelOf(this.situation.state, candidate.holder)?.spec.preload === true;
    return isPreloaded && candidate.idle && yieldsEver(candidate) && service?.served === false && !unsized;
  }

  /** It was submitted from within a lease that waits for it, and that it would have to wait for. */
  private deadlock(): Plan | undefined {
    const ancestors = ancestorsOf(this.situation.state, this.waiter.task);
    const [parent] = ancestors;
    if (
      !parent ||
      this.cheapest(
        this.candidates.filter(({ holder }) => !ancestors.includes(holder)),
        [],
      ) ||
      !this.cheapest(this.candidates, [])
    )
      return undefined;
    const problem: ConflictProblem = {
      code: "gpu_lease_conflict",
      message: `${this.waiter.name} needs a lease of its own, and there is no room for one beside ${nameOf(parent)}, which it was started from.`,
      hint: "To run in that lease, ask for no more than it has, with no --time, --at, --after, --needs or --retries. Or use `hotdesk submit`.",
      conflict: { requested: this.waiter, holders: [parent], replaceable: false },
    };
    return { action: "refuse", problem };
  }

  /** Finds what is in the way, from the mildest cause to the worst. */
  private explainWait(): Plan {
    const { holds } = this;
    const willYield = this.candidates.filter(yieldsEver);
    const yielding = this.cheapest(willYield, holds);
    if (yielding && this.waiter.queue.onConflict === "spare")
      return this.wait("gpu_lease_conflict", yielding.after);
    if (yielding) return this.holdFor(yielding, "yielding");
    if (holds.length > 0 && this.cheapest(willYield, [])) {
      const ahead = holds.filter(
        ({ waiter, portions }) =>
          this.fitting.isRival(waiter) || portions.some(({ pool }) => this.request.pools.includes(pool)),
      );
      // A hold can also be in the way through the models that it needs, or may not run beside.
      return this.wait(
        "behind_waiter",
        (ahead.length > 0 ? ahead : holds).map(({ waiter }) => waiter),
      );
    }
    const ending = this.cheapest(
      this.candidates.filter(({ endsAtMs }) => endsAtMs !== null),
      holds,
    );
    if (ending) return this.holdFor(ending, "ending");
    const byForce = this.cheapest(this.candidates, []);
    if (byForce) return this.wait("gpu_lease_conflict", unyielding(byForce.candidates));
    return this.wait("foreign_use", []);
  }

  private holdFor({ candidates, portions, after }: Way, wait: "yielding" | "ending"): Plan {
    const times = candidates.map(
      (candidate) => (yieldsEver(candidate) ? candidate.atMs : candidate.endsAtMs) ?? Infinity,
    );
    const untilMs = Math.max(this.situation.nowMs, ...times);
    const until = untilMs < Infinity && { untilMs };
    const verdict = {
      ...(wait === "ending"
        ? this.verdict("gpu_lease_conflict", unyielding(candidates))
        : this.verdict("waiting_for_turn", after)),
      ...until,
    };
    if (this.waiter.queue.onConflict === "spare") return { action: "wait", verdict };
    return {
      action: "wait",
      verdict,
      hold: { waiter: this.waiter, portions, after, keeps: this.request.beside, wait, ...until },
    };
  }

  /** The dearest holder, which is the one most in the way, comes first. */
  private cheapest(among: readonly Candidate[], holds: readonly Hold[]): Way | undefined {
    const placeWithout = (candidates: readonly Candidate[], claims?: Options[]) =>
      this.fitting.place(place, holds, this.without(candidates), claims);
    const open = among.filter((candidate) => !holds.some(({ keeps }) => keeps.includes(candidate.holder)));
    if (!placeWithout(open)) return undefined;
    // A search among each card's few holders is far quicker than one among all, and need not give up early.
    const cards = this.needers.size === 0 ? this.fitting.byCard(holds, this.without([])) : undefined;
    let best = cards ? undefined : cheapestSet(open, (chosen) => placeWithout(chosen) !== undefined);
    for (const [pool, claims] of cards?.toReversed() ?? []) {
      const there = open.filter(({ holder }) => this.situation.ledger.get(pool)?.leases.has(holder));
      best = cheapestSet(there, (chosen) => placeWithout(chosen, claims) !== undefined, best?.cost) ?? best;
    }
    const candidates = best?.chosen;
    const placed = candidates && placeWithout(candidates);
    return (
      candidates &&
      placed && { candidates, portions: placed.flat(), after: candidates.map(({ holder }) => holder) }
    );
  }

  private without(candidates: readonly Candidate[]): Assumption {
    const gone = new Set(this.leaving);
    for (const { holder } of candidates) gone.add(holder);
    for (const [name, jobs] of this.needers) {
      const model = this.situation.state.models.get(name)?.holder;
      if (model && !model.stop && !jobs.every((job) => gone.has(job))) gone.delete(model);
    }
    return { gone, settled: true };
  }

  private wait(code: Verdict["code"], blockedBy: Workload[]): Plan {
    return { action: "wait", verdict: this.verdict(code, blockedBy) };
  }

  private verdict(code: Verdict["code"], blockedBy: Workload[]): Verdict {
    return { code, blockedBy, pools: this.request.pools };
  }
}
