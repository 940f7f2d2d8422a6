/** All that has to be granted for one waiter: its own claim, and the models that it needs. */
import { type Claimant, type Demand, poolsOf, type Resolution, resolve } from "./demand.js";
import { budgetProblem } from "./failures.js";
import { formatList } from "./format.js";
import type { Ledger } from "./ledger.js";
import { exclusionsOf, noLongerConfigured } from "./models.js";
import { place, placeTogether } from "./placement.js";
import type { Problem } from "./problem.js";
import { emptyRooms } from "./room.js";
import { wakeDemand } from "./sleep.js";
import { type Model, modelOf, type State } from "./state.js";
import { type Holder, isUp, type Task } from "./workload.js";

export interface Wish {
  /** With no `model`, the waiter's own. */
  demands: { model?: Model; demand: Demand }[];
  /** Needed models that have their lease already. */
  beside: Holder[];
  exclusions: string[];
  /** The models that would start. */
  models: string[];
  pools: string[];
}

type Wisher = Claimant & { exclusions?: string[]; task?: Pick<Task, "needs"> };
export type Wished = { wish: Wish } | { problem: Problem } | "unverifiable";

/** `relaunches`: a model that it would wake or run beside is stopped and launched anew, wherever there is room. */
export function wishOf(
  state: State,
  ledger: Ledger,
  wisher: Wisher,
  { forced, relaunches = false }: { forced: boolean; relaunches?: boolean },
  nowMs: number,
): Wished {
  const resolveFor = (claimant: Claimant): Resolution => {
    const holder = modelOf(state, claimant)?.holder;
    const slumber = holder?.state === "sleeping" && !relaunches ? holder.lease.slumber : undefined;
    if (!holder || !slumber) return resolve(state, ledger, claimant, forced, nowMs);
    const demand = wakeDemand(ledger, holder, slumber);
    return demand === "unverifiable" ? demand : { demand };
  };
  const own = resolveFor(wisher);
  if (own === "unverifiable" || "problem" in own) return own;
  const needed: { model: Model; demand: Demand }[] = [];
  for (const name of wisher.task?.needs ?? []) {
    const model = state.models.get(name);
    if (!model) return { problem: noLongerConfigured(name) };
    const resolution = resolveFor({ kind: "model", name, claim: model.spec.claim });
    if (resolution === "unverifiable" || "problem" in resolution) return resolution;
    needed.push({ model, demand: resolution.demand });
  }
  const sized = [...needed.filter(({ demand }) => demand.source !== "unknown" && !demand.wakes), own].map(
    ({ demand }) => demand.options,
  );
  if (!forced && sized.length > 1 && !placeTogether(sized, emptyRooms(ledger), place)) {
    const message = `${wisher.name} and ${formatList(wisher.task?.needs ?? [])} do not fit on this machine together.`;
    return {
      problem: { code: "never_fits", message, hint: "Ask for less, or state a smaller size for the model." },
    };
  }

  const missing = needed.filter(({ model }) => relaunches || !isUp(model.holder));
  const problem = missing.map(({ model }) => budgetProblem(model, nowMs)).find(Boolean);
  if (problem) return { problem };
  // A model with no size has to be measured, alone, before anything can be placed beside it.
  const unsized = missing.find(({ demand }) => demand.source === "unknown");
  const demands: Wish["demands"] = unsized ? [unsized] : [...missing, own];
  return {
    wish: {
      demands,
      beside: needed.flatMap(({ model: { holder } }) => (isUp(holder) && !relaunches ? holder : [])),
      exclusions: [...(wisher.exclusions ?? []), ...missing.flatMap(({ model }) => exclusionsOf(model.spec))],
      models: demands.flatMap(
        ({ model }) => model?.spec.name ?? (wisher.kind === "model" ? wisher.name : []),
      ),
      pools: [...new Set(demands.flatMap(({ demand }) => poolsOf(demand)))],
    },
  };
}
