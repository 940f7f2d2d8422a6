/** All that has to be granted for one waiter: its own claim, and the models that it needs. */

import { formatList } from "../common/format.js";
import type { Problem } from "../common/problem.js";
import { type Claimant, type Demand, demandOf, poolsOf, type Resolution } from "./demand.js";
import { budgetProblem } from "./failures.js";
import type { Ledger } from "./ledger.js";
import { exclusionsOf, noLongerConfigured } from "./models.js";
import { place, placeTogether } from "./placement.js";
import { emptyRooms } from "./room.js";
import { wakeDemand } from "./sleep.js";
import { type Model, modelOf, type State } from "./state.js";
import { type Holder, isUp, type Task } from "./workload.js";

export interface ResourceRequest {
  /** With no `model`, the waiter's own. */
  demands: { model?: Model; demand: Demand }[];
  /** Needed models that have their lease already. */
  beside: Holder[];
  exclusions: string[];
  /** The models that would start. */
  models: string[];
  pools: string[];
}

type Requester = Claimant & { exclusions?: string[]; task?: Pick<Task, "needs"> };
export type ResolvedRequest = { request: ResourceRequest } | { problem: Problem } | "unverifiable";

/** `relaunches`: a model that it would wake or run beside is stopped and launched anew, wherever there is room. */
export function resourceRequestOf(
  state: State,
  ledger: Ledger,
  requester: Requester,
  { forced, relaunches = false }: { forced: boolean; relaunches?: boolean },
  nowMs: number,
): ResolvedRequest {
  const resolveFor = (claimant: Claimant): Resolution => {
    const holder = modelOf(state, claimant)?.holder;
    const slumber = holder?.state === "sleeping" && !relaunches ? holder.lease.slumber : undefined;
    if (!holder || !slumber) return demandOf(state, ledger, claimant, forced, nowMs);
    const demand = wakeDemand(ledger, holder, slumber);
    return demand === "unverifiable" ? demand : { demand };
  };
  const own = resolveFor(requester);
  if (own === "unverifiable" || "problem" in own) return own;
  const needed: { model: Model; demand: Demand }[] = [];
  for (const name of requester.task?.needs ?? []) {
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
    const message = `${requester.name} and ${formatList(requester.task?.needs ?? [])} do not fit on this machine together.`;
    return {
      problem: { code: "never_fits", message, hint: "Ask for less, or state a smaller size for the model." },
    };
  }

  const missing = needed.filter(({ model }) => relaunches || !isUp(model.holder));
  const problem = missing.map(({ model }) => budgetProblem(model, nowMs)).find(Boolean);
  if (problem) return { problem };
  // A model with no size has to be measured, alone, before anything can be placed beside it.
  const unsized = missing.find(({ demand }) => demand.source === "unknown");
  const demands: ResourceRequest["demands"] = unsized ? [unsized] : [...missing, own];
  return {
    request: {
      demands,
      beside: needed.flatMap(({ model: { holder } }) => (isUp(holder) && !relaunches ? holder : [])),
      exclusions: [
        ...(requester.exclusions ?? []),
        ...missing.flatMap(({ model }) => exclusionsOf(model.spec)),
      ],
      models: demands.flatMap(
        ({ model }) => model?.spec.name ?? (requester.kind === "model" ? requester.name : []),
      ),
      pools: [...new Set(demands.flatMap(({ demand }) => poolsOf(demand)))],
    },
  };
}
