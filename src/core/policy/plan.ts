/** Decides what can be done for one waiter: grant, evict, wait or refuse. `rules/planner.ts` acts on the plan. */

import type { Problem } from "../../common/problem.js";
import { type Ledger, ledgerOf } from "../ledger/ledger.js";
import { place, placeByForce } from "../ledger/placement.js";
import { AS_IT_IS } from "../ledger/room.js";
import type { Portion } from "../state/claim.js";
import { ancestorsOf, type Hold, restartHoldFor, type State } from "../state/state.js";
import {
  type ConflictProblem,
  type Holder,
  isParkedTask,
  isRevocable,
  isSuspended,
  isTask,
  nameOf,
  type QueueEntry,
  type Verdict,
  verdictFor,
  type Waiter,
  Workload,
} from "../state/workload.js";
import { admissionOf } from "./admission.js";
import { Feasibility } from "./feasibility.js";
import { restoreDeferralOf } from "./parking.js";
import type { ResourceRequest } from "./resource-request.js";
import { type Eviction, VictimSearch } from "./victims.js";
import { type Candidate, mayBorrow, yieldsEver } from "./yielding.js";

export type Plan =
  /** `placed` has one list of portions for each of the request's demands. */
  | { action: "grant"; request: ResourceRequest; placed: Portion[][]; bestEffort: boolean }
  /** The victims are `hold.after`. `quick`: they are all idle, so even a caller who will not wait is served. */
  | { action: "evict"; hold: Hold; verdict: Verdict; quick: boolean; toSuspend: Holder[] }
  | { action: "wait"; hold?: Hold; verdict: Verdict }
  | { action: "refuse"; problem: Problem };

export interface PlanContext {
  state: State;
  ledger: Ledger;
  /** The room that is held for the waiters ahead. */
  holds: readonly Hold[];
  nowMs: number;
}

export function planFor(context: PlanContext, waiter: Waiter): Plan {
  const plan = planWith(context, waiter, false);
  if (plan.action !== "wait") return plan;
  // A suspended or needed model is tied to its cards, and launching it elsewhere may leave room.
  const own = (waiter.task?.needs ?? [waiter.name]).map((name) => context.state.models.get(name)?.holder);
  const isHopeless = plan.verdict.code === "foreign_use" && own.some((holder) => holder && !holder.stop);
  const isTiedDown = plan.verdict.code === "gpu_lease_conflict" && own.some(isSuspended);
  const afresh = isHopeless || isTiedDown ? planWith(context, waiter, true) : plan;
  const isBetter =
    afresh.action !== "wait" ||
    (isHopeless ? afresh.verdict.code !== "foreign_use" : afresh.verdict.code === "barred");
  return isBetter ? afresh : plan;
}

/** The holders that a `replace` by this waiter would evict, given full consent. `undefined` if that makes no room. */
export function victimsOfReplace(
  state: State,
  waiter: Waiter,
  nowMs: number,
): { victims: Holder[]; toPark: Holder[] } | undefined {
  const queue: QueueEntry = { ...waiter.queue, onConflict: "replace", mayReplaceJobs: true };
  // Only an admin's `replace` goes ahead of the waiters that room is held for.
  const holds =
    queue.limitedTo === undefined ? [] : state.round.holds.filter((hold) => hold.waiter !== waiter);
  const replacing = new Workload(waiter, { name: "queued", queue }) as Waiter;
  const plan = planFor({ state, ledger: ledgerOf(state), holds, nowMs }, replacing);
  return plan.action === "evict"
    ? { victims: plan.hold.after, toPark: plan.toSuspend.filter(isTask) }
    : undefined;
}

function planWith(context: PlanContext, waiter: Waiter, relaunches: boolean): Plan {
  const { state, ledger, nowMs } = context;
  const { onConflict } = waiter.queue;
  const options = { forced: onConflict === "best_effort", relaunches };
  const { request, problems } = admissionOf(state, ledger, waiter, nowMs, options);
  const [problem] = problems;
  const deferral = request && restoreDeferralOf(state, waiter, nowMs);
  if (deferral) return { action: "wait", verdict: deferral };
  if (request) return new RoomSearch(context, waiter, request).plan();
  if (!problem) return { action: "wait", verdict: verdictFor("checking") };
  if (problem.code === "gpu_unverifiable") return { action: "wait", verdict: verdictFor(problem.code) };
  // An accepted task is not thrown away for a pause, or for a config edit that may yet be taken back.
  if (waiter.task && onConflict === "wait")
    return { action: "wait", verdict: { ...verdictFor("barred"), problem } };
  return { action: "refuse", problem };
}

/** Holders that would yield in time are not what is in the way. */
const unyielding = (candidates: Candidate[]): Holder[] =>
  candidates.flatMap((candidate) => (yieldsEver(candidate) ? [] : candidate.holder));

class RoomSearch {
  private readonly feasibility: Feasibility;
  private readonly victims: VictimSearch;
  private readonly ancestors: Holder[];
  /** The holds that the waiter has to leave intact. */
  private readonly holds: Hold[];
  private readonly nowMs: number;

  constructor(
    { state, ledger, holds, nowMs }: PlanContext,
    private readonly waiter: Waiter,
    private readonly request: ResourceRequest,
  ) {
    this.nowMs = nowMs;
    this.feasibility = new Feasibility(state, ledger, waiter, request);
    this.victims = new VictimSearch(this.feasibility, nowMs);
    this.ancestors = ancestorsOf(state, waiter.task);
    const ownHold = restartHoldFor(state, waiter);
    // A hold that waits for the lease which this waiter was started from waits, in effect, for this waiter.
    // So does one that waits for the host memory of this parked task, which has to return before it can end.
    const waitsForUs = ({ after }: Hold) =>
      after.some((one) => this.ancestors.includes(one) || (one === waiter && isParkedTask(one)));
    this.holds = holds.filter(
      (hold) => hold !== ownHold && !mayBorrow(waiter, hold, nowMs) && !waitsForUs(hold),
    );
  }

  plan(): Plan {
    const { waiter, request, feasibility, holds } = this;
    // If the waiter's own model drains for someone else, counting on that room would keep the drain going.
    const isOwn = ({ name }: Holder) => name === waiter.name || waiter.task?.needs.includes(name);
    const drainsFor = feasibility.rivals.find((rival) => isOwn(rival) && isRevocable(rival))?.stop?.forWaiter;
    if (drainsFor && drainsFor !== waiter) return this.wait("behind_waiter", [drainsFor]);

    const placed = feasibility.place(waiter.task?.adopted ? placeByForce : place, holds, AS_IT_IS);
    if (placed)
      return this.afterLoads(placed.flat()) ?? { action: "grant", request, placed, bestEffort: false };
    const measuring = request.beside.filter(
      ({ lease }) => lease.unsized && !lease.bestEffort && lease.portions.some(({ whole }) => whole),
    );
    if (measuring.length > 0) return this.wait("making_room", measuring);

    const eviction = this.victims.allowed(holds);
    if (eviction) return this.afterLoads(eviction.portions, eviction.victims) ?? this.evict(eviction);
    const forced =
      waiter.queue.onConflict === "best_effort" && feasibility.place(placeByForce, holds, AS_IT_IS);
    if (forced) return { action: "grant", request, placed: forced, bestEffort: true };
    return this.deadlock() ?? this.findObstacle();
  }

  private evict(eviction: Eviction): Plan {
    const { candidates, portions, victims } = eviction;
    return {
      action: "evict",
      hold: this.hold("making", portions, victims),
      verdict: verdictFor("making_room", [...victims, ...this.victims.leaving], this.request.pools),
      quick: candidates.every(({ idle }) => idle),
      toSuspend: this.victims.toSuspend(eviction),
    };
  }

  /** Holds the room and waits, while taking it would upset a loading model that sizes itself by what is free. */
  private afterLoads(portions: Portion[], victims: Holder[] = []): Plan | undefined {
    const { onConflict, limitedTo } = this.waiter.queue;
    const isForced = (onConflict === "replace" && limitedTo === undefined) || onConflict === "best_effort";
    const loading = isForced ? [] : this.feasibility.loadsInTheWay(portions);
    if (loading.length === 0 || victims.some(({ stop }) => stop)) return undefined;
    const hold = this.hold("making", portions, victims);
    return { action: "wait", hold, verdict: verdictFor("waiting_for_load", loading) };
  }

  /** Refuses a waiter that would have to wait for the lease that it was started from, which in turn waits for it. */
  private deadlock(): Plan | undefined {
    const { victims, ancestors, waiter } = this;
    const [parent] = ancestors;
    // A parked task has started already, so it can only wait.
    if (!parent || isParkedTask(waiter)) return undefined;
    const isOther = ({ holder }: Candidate) => !ancestors.includes(holder);
    if (victims.cheapestOf(isOther, []) || !victims.cheapestOf(() => true, [])) return undefined;
    const problem: ConflictProblem = {
      code: "gpu_lease_conflict",
      message: `${waiter.name} needs a lease of its own, and too little is free for one beside ${nameOf(parent)}, which it was started from.`,
      hint: "To run in that lease, ask for no more than it has, with no --time, --at, --after, --needs or --retries. Or use `hotdesk submit`.",
      conflict: { requested: waiter, holders: [parent], replaceable: false, toPark: [] },
    };
    return { action: "refuse", problem };
  }

  /** Finds what is in the way, from the mildest cause to the worst. */
  private findObstacle(): Plan {
    const { holds, victims } = this;
    const yielding = victims.cheapestOf(yieldsEver, holds);
    if (yielding && this.waiter.queue.onConflict === "spare")
      return this.wait("gpu_lease_conflict", yielding.victims);
    if (yielding) return this.waitWithHold(yielding, "yielding");
    const butForHolds = holds.length > 0 ? victims.cheapestOf(yieldsEver, []) : undefined;
    if (butForHolds) {
      const ahead = holds.filter(
        ({ waiter, portions }) =>
          this.feasibility.isRival(waiter) || portions.some(({ pool }) => this.request.pools.includes(pool)),
      );
      // A hold on other pools can be in the way too, through the models that it needs or may not run beside.
      const waiters = (ahead.length > 0 ? ahead : holds).map(({ waiter }) => waiter);
      const verdict = verdictFor("behind_waiter", waiters, this.request.pools);
      if (!isParkedTask(this.waiter)) return { action: "wait", verdict };
      // A parked task cannot go elsewhere, so queued jobs must not take what the waiters ahead leave of its card.
      const after = [...butForHolds.victims, ...ahead.flatMap((hold) => hold.after)];
      return { action: "wait", verdict, hold: this.hold("yielding", butForHolds.portions, after) };
    }
    const ending = victims.cheapestOf(({ endsAtMs }) => endsAtMs !== null, holds);
    if (ending) return this.waitWithHold(ending, "ending");
    const byForce = victims.cheapestOf(() => true, []);
    return byForce
      ? this.wait("gpu_lease_conflict", unyielding(byForce.candidates))
      : this.wait("foreign_use", []);
  }

  private waitWithHold({ candidates, portions, victims }: Eviction, wait: "yielding" | "ending"): Plan {
    const times = candidates.map((one) => (yieldsEver(one) ? one.atMs : one.endsAtMs) ?? Infinity);
    const untilMs = Math.max(this.nowMs, ...times);
    const until = untilMs < Infinity && { untilMs };
    const { pools } = this.request;
    const cause =
      wait === "ending"
        ? verdictFor("gpu_lease_conflict", unyielding(candidates), pools)
        : verdictFor("waiting_for_turn", victims, pools);
    const verdict = { ...cause, ...until };
    if (this.waiter.queue.onConflict === "spare") return { action: "wait", verdict };
    return { action: "wait", verdict, hold: { ...this.hold(wait, portions, victims), ...until } };
  }

  private hold(wait: Hold["wait"], portions: Portion[], after: Holder[]): Hold {
    return { waiter: this.waiter, portions, after, keeps: this.request.beside, wait };
  }

  private wait(code: Verdict["code"], blockedBy: Workload[]): Plan {
    return { action: "wait", verdict: verdictFor(code, blockedBy, this.request.pools) };
  }
}
