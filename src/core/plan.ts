/** Decides what can be done for one waiter. It changes nothing: the planner acts on the plan. */
import type { Portion } from "./claim.js";
import { type Demand, poolsOf } from "./demand.js";
import { cheapestSet } from "./eviction.js";
import type { Ledger } from "./ledger.js";
import { force, place } from "./placement.js";
import { AS_IT_IS, type Hold, roomsOf } from "./room.js";
import type { State } from "./state.js";
import { type Holder, isLeaving, isRevocable, type Verdict, type Waiter, type Workload } from "./workload.js";
import { type Offer, offerOf, yieldsEver, yieldsNow } from "./yielding.js";

export type Plan =
  | { action: "grant"; portions: Portion[]; bestEffort: boolean }
  /** `quick`: only idle holders have to go, so even a caller who will not wait is served. */
  | { action: "evict"; hold: Hold; verdict: Verdict; quick: boolean }
  | { action: "wait"; hold?: Hold; verdict: Verdict };

export interface Situation {
  state: State;
  ledger: Ledger;
  /** Of the waiters ahead. */
  holds: readonly Hold[];
  nowMs: number;
}

export function planFor(situation: Situation, waiter: Waiter, demand: Demand): Plan {
  const search = new Search(situation, waiter, demand);
  const { nowMs } = situation;
  const { onConflict } = waiter.queue;

  // Its own last attempt drains for someone else. To count on that would keep the drain going.
  const own = search.rivals.find((rival) => rival.name === waiter.name && isRevocable(rival));
  if (own?.stop?.forWaiter) return search.wait("behind_waiter", [own.stop.forWaiter]);

  const portions = search.placeNow(place);
  if (portions) return { action: "grant", portions, bestEffort: false };

  const mayEvict = (offer: Offer) => {
    if (onConflict === "spare") return false;
    if (onConflict === "replace") return offer.holder.state !== "stuck";
    return yieldsNow(offer, nowMs) && (offer.idle || onConflict === "wait");
  };
  const eviction = search.cheapest(mayEvict, situation.holds);
  if (eviction) return search.evict(eviction);

  const forced = onConflict === "best_effort" && search.placeNow(force);
  if (forced) return { action: "grant", portions: forced, bestEffort: true };
  return search.explainWait();
}

interface Way {
  offers: Offer[];
  hold: Hold;
}

class Search {
  /** Holders that have to go wherever it is placed. */
  readonly rivals: Holder[];
  private readonly leaving: Holder[];
  private readonly offers: Offer[];
  private readonly pools: string[];

  constructor(
    private readonly situation: Situation,
    private readonly waiter: Waiter,
    private readonly demand: Demand,
  ) {
    const { state, ledger, nowMs } = situation;
    const holders = [...state.holders];
    this.pools = poolsOf(demand);
    this.rivals = holders.filter((holder) => this.isRival(holder));
    const nearby = holders.filter(
      (holder) =>
        this.rivals.includes(holder) || this.pools.some((pool) => ledger.get(pool)?.leases.has(holder)),
    );
    this.leaving = nearby.filter(isLeaving);
    this.offers = nearby
      .filter((holder) => !isLeaving(holder))
      .map((holder) => offerOf(state, holder, waiter, nowMs));
  }

  placeNow(placer: typeof place): Portion[] | undefined {
    const { holds } = this.situation;
    return this.placeWith(placer, holds, AS_IT_IS);
  }

  cheapest(allowed: (offer: Offer) => boolean, holds: readonly Hold[]): Way | undefined {
    const placeWithout = (offers: readonly Offer[]) => {
      const gone = new Set([...this.leaving, ...offers.map(({ holder }) => holder)]);
      return this.placeWith(place, holds, { gone, settled: true });
    };
    const offers = cheapestSet(this.offers.filter(allowed), (chosen) => placeWithout(chosen) !== undefined);
    const portions = offers && placeWithout(offers);
    if (!offers || !portions) return undefined;
    return { offers, hold: { waiter: this.waiter, portions, after: offers.map(({ holder }) => holder) } };
  }

  evict({ offers, hold }: Way): Plan {
    const verdict = this.verdict("making_room", [...hold.after, ...this.leaving]);
    return { action: "evict", hold, verdict, quick: offers.every(({ idle }) => idle) };
  }

  wait(code: Verdict["code"], blockedBy: Workload[]): Plan {
    return { action: "wait", verdict: this.verdict(code, blockedBy) };
  }

  /** Finds what is in the way, from the mildest cause to the worst. */
  explainWait(): Plan {
    const { holds, nowMs } = this.situation;
    const inTime = this.cheapest(yieldsEver, holds);
    if (inTime && this.waiter.queue.onConflict === "spare")
      return this.wait("gpu_lease_conflict", inTime.hold.after);
    if (inTime) {
      const times = inTime.offers.map(({ atMs }) => atMs);
      const verdict = this.verdict("waiting_for_turn", inTime.hold.after);
      if (!times.includes(null)) verdict.untilMs = Math.max(nowMs, ...times.map(Number));
      return { action: "wait", verdict, hold: inTime.hold };
    }
    if (this.cheapest(yieldsEver, [])) {
      const ahead = holds.filter(
        (hold) => this.isRival(hold.waiter) || hold.portions.some(({ pool }) => this.pools.includes(pool)),
      );
      return this.wait(
        "behind_waiter",
        ahead.map(({ waiter }) => waiter),
      );
    }
    const byForce = this.cheapest(() => true, []);
    if (byForce) return this.wait("gpu_lease_conflict", byForce.hold.after);
    return this.wait(
      "foreign_use",
      this.offers.filter((offer) => !yieldsEver(offer)).map(({ holder }) => holder),
    );
  }

  private isRival({ exclusions }: Workload): boolean {
    return exclusions.some((key) => this.waiter.exclusions.includes(key));
  }

  private placeWith(placer: typeof place, holds: readonly Hold[], supposition: typeof AS_IT_IS) {
    if (!this.rivals.every((rival) => supposition.gone.has(rival))) return undefined;
    if (holds.some(({ waiter }) => this.isRival(waiter))) return undefined;
    const rooms = roomsOf(this.situation.ledger, holds, supposition);
    for (const parts of this.demand.options) {
      const portions = placer(parts, rooms);
      if (portions) return portions;
    }
    return undefined;
  }

  private verdict(code: Verdict["code"], blockedBy: Workload[]): Verdict {
    return { code, blockedBy, pools: this.pools };
  }
}
