/** Where one waiter's request could be placed, assuming that certain holders had gone. */

import type { Ledger } from "../ledger/ledger.js";
import { type Options, place, placeTogether } from "../ledger/placement.js";
import { type Assumption, type Rooms, roomsOf } from "../ledger/room.js";
import { isCard, type PoolId, type Portion } from "../state/claim.js";
import type { Hold, State } from "../state/state.js";
import { type Holder, isParkedTask, isSuspended, type Waiter, type Workload } from "../state/workload.js";
import { awakeModelsIn, mayRunTogether, mayStartBeside } from "./model-sets.js";
import type { ResourceRequest } from "./resource-request.js";

export class Feasibility {
  /** The holders that the waiter neither needs nor resumes. The `rivals` among them must go wherever it is placed. */
  readonly others: Holder[];
  readonly rivals: Holder[];
  /** A model makes do with what suspended ones leave of a whole card, but a task needs all of it. */
  readonly wantsCardsBare: boolean;
  /** The suspended workloads that the request resumes. Their room counts as the waiter's own. */
  private readonly resuming: Holder[];
  private readonly claims: Options[];

  constructor(
    readonly state: State,
    readonly ledger: Ledger,
    readonly waiter: Waiter,
    readonly request: ResourceRequest,
  ) {
    this.claims = request.demands.map(({ demand }) => demand.options);
    this.wantsCardsBare = request.demands.some(
      ({ model, demand }) =>
        demand.alone ||
        (waiter.task &&
          !model &&
          demand.options.some((parts) => parts.some(({ share }) => share === "whole"))),
    );
    this.resuming = request.demands.flatMap(({ demand }) => demand.resumes ?? []);
    this.others = [...state.holders].filter(
      (holder) => !request.beside.includes(holder) && !this.resuming.includes(holder),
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
    if (!this.keepsToModelSets(holds, assumption.gone)) return undefined;
    return placeTogether(claims, this.rooms(holds, assumption), placer);
  }

  rooms(holds: readonly Hold[], { settled, gone, parked }: Assumption): Rooms {
    const { waiter, resuming } = this;
    return roomsOf(this.ledger, holds, {
      settled,
      gone: resuming.length > 0 ? { has: (holder) => gone.has(holder) || resuming.includes(holder) } : gone,
      parked: isParkedTask(waiter) ? new Set([waiter, ...(parked ?? [])]) : parked,
      tolerates: this.tolerates,
      belongsBeside: this.belongsBeside,
    });
  }

  /** If the request lacks only room on any one card: for each card, the claim cut down to that card alone. */
  byCard(holds: readonly Hold[], assumption: Assumption): [PoolId, Options[]][] | undefined {
    const [[parts = [], otherOption] = [], otherClaim] = this.claims;
    const [onCard, ...onMore] = parts.filter(({ pools }) => pools.every(isCard));
    if (otherClaim || otherOption || !onCard || onMore.length > 0 || this.rivals.length > 0) return undefined;
    const onHost = parts.filter((part) => part !== onCard);
    if (!this.place(place, holds, assumption, [[onHost]])) return undefined;
    return onCard.pools.map((pool) => [pool, [[[{ ...onCard, pools: [pool] }]]]]);
  }

  /** The models that are starting on these cards, if they or the waiter's own models have to start alone. */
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
    return isSuspended(holder) || request.models.some((name) => mayRunTogether(state, name, holder));
  };

  /** Whether the config lets the waiter's models start beside those that stay, and waiters ahead start beside them. */
  private keepsToModelSets(holds: readonly Hold[], gone: Assumption["gone"]): boolean {
    const { state } = this;
    const { models } = this.request;
    if (models.length === 0) return true;
    const staying = [...state.holders].filter((holder) => !gone.has(holder));

    return (
      models.every((name) => mayStartBeside(state, name, awakeModelsIn(staying))) &&
      holds.every(({ waiter }) => waiter.task || mayStartBeside(state, waiter.name, models))
    );
  }
}
