/** What each configured model would be granted, whether it could be now, and which of them fit together. */

import type { Problem } from "../common/problem.js";
import { mayStartBeside } from "./company.js";
import { type Demand, demandOf } from "./demand.js";
import { type Ledger, ledgerOf } from "./ledger.js";
import { exclusionsOf } from "./models.js";
import { pauseOf } from "./pause.js";
import { place, placeTogether } from "./placement.js";
import { barredBy } from "./refusal.js";
import { AS_IT_IS, emptyRooms, roomsOf } from "./room.js";
import type { State } from "./state.js";
import { resourceRequestOf } from "./wish.js";
import { isUp } from "./workload.js";

/** The sets can be as many as two to the number of models. */
const MAX_TRIES = 5000;
const MAX_SETS = 50;

/** What a model would ask for with nothing paused, or why it would be refused. Neither, while its GPU cannot be read. */
export function prospectOf(state: State, name: string): { demand?: Demand; problem?: Problem } {
  const claim = state.models.get(name)?.spec.claim;
  const calm = { ...state, pauses: [] };
  const resolution = claim && demandOf(calm, ledgerOf(calm), { kind: "model", name, claim }, false, 0);
  return typeof resolution === "object" ? resolution : {};
}

/** What it would take to serve a model, from the least to the most. */
export const AVAILABILITIES = ["ready", "loading", "fits", "evicts", "barred"] as const;
export type Availability = (typeof AVAILABILITIES)[number];

export function availabilityOf(state: State, ledger: Ledger, name: string, nowMs: number): Availability {
  const model = state.models.get(name);
  if (!model || state.shuttingDown || pauseOf(state)) return "barred";
  if (isUp(model.holder)) return model.holder.state === "running" ? "ready" : "loading";
  const resolved = resourceRequestOf(
    state,
    ledger,
    { kind: "model", name, claim: model.spec.claim },
    { forced: false },
    nowMs,
  );
  if (resolved === "unverifiable" || "problem" in resolved || barredBy(state, model, nowMs)) return "barred";
  // What a sleeping model has kept is its own to wake in.
  const gone = new Set(resolved.request.demands.flatMap(({ demand }) => demand.wakes ?? []));
  const rooms = roomsOf(ledger, state.round.holds, { ...AS_IT_IS, gone });
  const claims = resolved.request.demands.map(({ demand }) => demand.options);
  return placeTogether(claims, rooms, place) ? "fits" : "evicts";
}

const isWhole = ({ options, source }: Demand) =>
  source === "unknown" || options.flat().some(({ share }) => share === "whole");

/** Sets of two or more to which no other model could be added. `isAll` is false if there may be more. */
export function setsThatFit(state: State): { sets: string[][]; isAll: boolean } {
  const rooms = emptyRooms(ledgerOf(state));
  const sized = [...state.models.values()].flatMap((model) => {
    const { demand } = prospectOf(state, model.spec.name);
    return demand && demand.source !== "unknown" ? { ...model.spec, demand } : [];
  });
  type Sized = (typeof sized)[number];
  let tries = 0;
  const fits = (set: Sized[]) => {
    tries += 1;
    const keys = set.flatMap(exclusionsOf);
    const running = set.map(({ name }) => ({ kind: "model", name, state: "running" }) as const);
    // With an empty claim last, a whole card has to be empty.
    const claims = [
      ...set
        .toSorted((a, b) => Number(isWhole(b.demand)) - Number(isWhole(a.demand)))
        .map(({ demand }) => demand.options),
      [[]],
    ];
    return (
      new Set(keys).size === keys.length &&
      set.every(({ name }) => mayStartBeside(state, name, running)) &&
      placeTogether(claims, rooms, place) !== undefined
    );
  };
  const sets: string[][] = [];
  const isSpent = () => tries > MAX_TRIES || sets.length >= MAX_SETS;
  const grow = (chosen: Sized[], rest: Sized[]): void => {
    const candidates = rest.filter((model) => fits([...chosen, model]));
    const all = [...chosen, ...candidates];
    if (!fits(all)) {
      for (const [nth, model] of candidates.entries())
        if (!isSpent()) grow([...chosen, model], candidates.slice(nth + 1));
    } else if (all.length > 1 && !sized.some((other) => !all.includes(other) && fits([...all, other]))) {
      sets.push(all.map(({ name }) => name));
    }
  };
  grow([], sized);
  return { sets, isAll: !isSpent() };
}
