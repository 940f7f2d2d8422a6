/** All that has to be granted for one waiter: its own claim, and the models that it needs. */
import { type Claimant, type Demand, emptyRooms, poolsOf, resolve } from "./demand.js";
import { budgetProblem } from "./failures.js";
import { formatList } from "./format.js";
import type { Ledger } from "./ledger.js";
import { exclusionsOf, noLongerConfigured } from "./models.js";
import { place, placeTogether } from "./placement.js";
import type { Problem } from "./problem.js";
import type { Model, State } from "./state.js";
import type { Holder, Task } from "./workload.js";

export interface Wish {
  /** With no `model`, the waiter's own. */
  demands: { model?: Model; demand: Demand }[];
  /** Needed models that have their lease already. */
  beside: Holder[];
  exclusions: string[];
  pools: string[];
}

type Wisher = Claimant & { exclusions?: string[]; task?: Pick<Task, "needs"> };
export type Wished = { wish: Wish } | { problem: Problem } | "unverifiable";

export function wishOf(state: State, ledger: Ledger, wisher: Wisher, forced: boolean, nowMs: number): Wished {
  const own = resolve(state, ledger, wisher, forced, nowMs);
  if (own === "unverifiable" || "problem" in own) return own;
  const needed: { model: Model; demand: Demand }[] = [];
  for (const name of wisher.task?.needs ?? []) {
    const model = state.models.get(name);
    if (!model) return { problem: noLongerConfigured(name) };
    const resolution = resolve(
      state,
      ledger,
      { kind: "model", name, claim: model.spec.claim },
      forced,
      nowMs,
    );
    if (resolution === "unverifiable" || "problem" in resolution) return resolution;
    needed.push({ model, demand: resolution.demand });
  }
  const sized = [...needed.filter(({ demand }) => !demand.unsized), own].map(({ demand }) => demand.options);
  if (!forced && sized.length > 1 && !placeTogether(sized, emptyRooms(ledger), place)) {
    const message = `${wisher.name} and ${formatList(wisher.task?.needs ?? [])} do not fit on this machine together.`;
    return {
      problem: { code: "never_fits", message, hint: "Ask for less, or state a smaller size for the model." },
    };
  }

  const missing = needed.filter(({ model }) => !model.holder || model.holder.stop);
  const problem = missing.map(({ model }) => budgetProblem(model, nowMs)).find(Boolean);
  if (problem) return { problem };
  // A model with no size has to be measured, alone, before anything can be placed beside it.
  const unsized = missing.find(({ demand }) => demand.unsized);
  const demands = unsized ? [unsized] : [...missing, own];
  return {
    wish: {
      demands,
      beside: needed.flatMap(({ model: { holder } }) => (holder && !holder.stop ? holder : [])),
      exclusions: [...(wisher.exclusions ?? []), ...missing.flatMap(({ model }) => exclusionsOf(model.spec))],
      pools: [...new Set(demands.flatMap(({ demand }) => poolsOf(demand)))],
    },
  };
}
