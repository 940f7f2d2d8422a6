/** Where one waiter's request could go, supposing that certain holders had gone. */

import { isCard, type PoolId, type Portion } from "./claim.js";
import { mayRunTogether, mayStartBeside } from "./company.js";
import type { Ledger } from "./ledger.js";
import { type Options, place, placeTogether } from "./placement.js";
import { type Assumption, type Hold, roomsOf } from "./room.js";
import type { State } from "./state.js";
import type { ResourceRequest } from "./wish.js";
import type { Holder, Waiter, Workload } from "./workload.js";

export class Feasibility {
  /** The holders that it neither needs nor wakes, and those of them that have to go wherever it is placed. */
  readonly others: Holder[];
  readonly rivals: Holder[];
  /** A model makes do with what sleeping ones leave of a whole card. Other work means all of it. */
  readonly wantsCardsBare: boolean;
  /** The sleeping attempts that it wakes, whose room is its own. */
  private readonly waking: Holder[];
  private readonly claims: Options[];

  constructor(
    private readonly state: State,
    private readonly ledger: Ledger,
    private readonly waiter: Waiter,
    private readonly request: ResourceRequest,
  ) {
    this.claims = request.demands.map(({ demand }) => demand.options);
    this.wantsCardsBare = request.demands.some(
      ({ model, demand }) =>
        demand.alone ||
        (waiter.task &&
          !model &&
          demand.options.some((parts) => parts.some(({ share }) => share === "whole"))),
    );
    this.waking = request.demands.flatMap(({ demand }) => demand.wakes ?? []);
    this.others = [...state.holders].filter(
      (holder) => !request.beside.includes(holder) && !this.waking.includes(holder),
    );
    this.rivals = this.others.filter((holder) => this.isRival(holder));
  }

  isRival({ exclusions }: Workload): boolean {
    return exclusions.some((key) => this.request.exclusions.includes(key));
  }

  place(
    placer: typeof place,
    holds: readonly Hold[],
    assumption: Assumption,
    claims = this.claims,
  ): Portion[][] | undefined {
    if (!this.rivals.every((rival) => assumption.gone.has(rival))) return undefined;
    if (holds.some(({ waiter }) => this.isRival(waiter))) return undefined;
    if (!this.isGoodCompany(holds, assumption.gone)) return undefined;
    const rooms = roomsOf(this.ledger, holds, {
      settled: assumption.settled,
      gone:
        this.waking.length > 0
          ? { has: (holder) => assumption.gone.has(holder) || this.waking.includes(holder) }
          : assumption.gone,
      tolerates: this.tolerates,
      belongsBeside: this.belongsBeside,
    });
    return placeTogether(claims, rooms, placer);
  }

  /** If all that it lacks is room on any one card: by card, the same claim with only that one to choose, and no host part. */
  byCard(holds: readonly Hold[], assumption: Assumption): [PoolId, Options[]][] | undefined {
    const [[parts = [], otherOption] = [], otherClaim] = this.claims;
    const [onCard, ...onMore] = parts.filter(({ pools }) => pools.every(isCard));
    if (otherClaim || otherOption || !onCard || onMore.length > 0 || this.rivals.length > 0) return undefined;
    const onHost = parts.filter((part) => part !== onCard);
    if (!this.place(place, holds, assumption, [[onHost]])) return undefined;
    return onCard.pools.map((pool) => [pool, [[[{ ...onCard, pools: [pool] }]]]]);
  }

  /** The models that are starting on these cards, if they or its own have to start alone. */
  loadsInTheWay(portions: Portion[]): Holder[] {
    const startsAlone = (name: string) => this.state.models.get(name)?.spec.startsAlone;
    const { models } = this.request;
    return this.others.filter(
      ({ kind, name, state, lease }) =>
        kind === "model" &&
        state === "starting" &&
        models.length > 0 &&
        [name, ...models].some(startsAlone) &&
        portions.some(({ pool }) => lease.devices.includes(pool)),
    );
  }

  private readonly belongsBeside = ({ task }: Holder): boolean =>
    this.waiter.pinned || task?.needs.includes(this.waiter.name) === true;

  private readonly tolerates = (holder: Holder): boolean => {
    const { request, state } = this;
    if (request.beside.includes(holder)) return true;
    if (holder.stop || this.wantsCardsBare) return false;
    return holder.state === "sleeping" || request.models.some((name) => mayRunTogether(state, name, holder));
  };

  /** Whether the config lets its models start beside those that stay, and those ahead beside its models. */
  private isGoodCompany(holds: readonly Hold[], gone: Assumption["gone"]): boolean {
    const { state } = this;
    const { models } = this.request;
    if (models.length === 0) return true;
    const staying = [...state.holders].filter((holder) => !gone.has(holder));
    const own = models.map((name) => ({ kind: "model", name, state: "starting" }) as const);
    return (
      models.every((name) => mayStartBeside(state, name, staying)) &&
      holds.every(({ waiter }) => waiter.task || mayStartBeside(state, waiter.name, own))
    );
  }
}
