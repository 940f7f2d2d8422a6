/** Everything that has to be granted together for one waiter: its own claim, and the models that it needs. */

import { formatList } from "../../common/format.js";
import type { Problem } from "../../common/problem.js";
import type { Ledger } from "../ledger/ledger.js";
import { type Part, place, placeTogether } from "../ledger/placement.js";
import { emptyRooms } from "../ledger/room.js";
import { amountOf, MEMORY } from "../state/claim.js";
import { countedOn, type Suspension } from "../state/lease.js";
import { exclusionsOf, type Model, modelFieldsOf } from "../state/model.js";
import { modelOf, type State } from "../state/state.js";
import type { Task } from "../state/task.js";
import { type Holder, isTask, isUp } from "../state/workload.js";
import { type Claimant, type Demand, demandOf, poolsOf, type Resolution } from "./demand.js";
import { launchBudgetProblem } from "./launch-budget.js";
import { gpuUnverifiable, noLongerConfigured } from "./problems.js";

export interface ResourceRequest {
  /** The demand with no `model` is the waiter's own. */
  demands: { model?: Model; demand: Demand }[];
  /** The needed models that have their lease already. */
  beside: Holder[];
  exclusions: string[];
  /** The names of the models that would start. */
  models: string[];
  pools: string[];
}

export interface RequestOptions {
  /** The request will be granted whatever its size, as with `best_effort`. */
  forced?: boolean;
  /** A model that is suspended, or needed and running, is to be stopped and launched anew wherever there is room. */
  relaunches?: boolean;
}

export function resourceRequestOf(
  state: State,
  ledger: Ledger,
  requester: Claimant & { exclusions?: string[]; task?: Pick<Task, "needs"> | undefined },
  { forced = false, relaunches = false }: RequestOptions,
  nowMs: number,
): { request: ResourceRequest } | { problem: Problem } {
  const demandFor = (claimant: Claimant): Resolution => {
    const holder = modelOf(state, claimant)?.holder;
    return holder?.phase.name === "suspended" && !relaunches
      ? demandToResume(state, ledger, holder, holder.phase.suspension)
      : demandOf(state, ledger, claimant, forced, nowMs);
  };
  const own = demandFor(requester);
  if ("problem" in own) return own;
  const needs = requester.task?.needs ?? [];
  const needed: { model: Model; demand: Demand }[] = [];
  for (const name of needs) {
    const model = state.models.get(name);
    if (!model) return { problem: noLongerConfigured(name) };
    const resolution = demandFor(modelFieldsOf(model));
    if ("problem" in resolution) return resolution;
    needed.push({ model, demand: resolution.demand });
  }
  const sized = [...needed.filter(({ demand }) => demand.source !== "unknown" && !demand.resumes), own].map(
    ({ demand }) => demand.options,
  );
  if (!forced && sized.length > 1 && !placeTogether(sized, emptyRooms(ledger), place)) {
    const message = `${requester.name} and ${formatList(needs)} do not fit on this machine together.`;
    return {
      problem: { code: "never_fits", message, hint: "Ask for less, or state a smaller size for the model." },
    };
  }

  const missing = needed.filter(({ model }) => relaunches || !isUp(model.holder));
  const problem = missing.map(({ model }) => launchBudgetProblem(model, nowMs)).find(Boolean);
  if (problem) return { problem };
  // A model with no size has to be measured, alone, before anything can be placed beside it.
  const unsized = missing.find(({ demand }) => demand.source === "unknown");
  const demands: ResourceRequest["demands"] = unsized ? [unsized] : [...missing, own];
  const request = {
    demands,
    beside: needed.flatMap(({ model: { holder } }) => (isUp(holder) && !relaunches ? holder : [])),
    exclusions: [
      ...(requester.exclusions ?? []),
      ...missing.flatMap(({ model }) => exclusionsOf(model.spec)),
    ],
    models: demands.flatMap(({ model }) => model?.spec.name ?? (isTask(requester) ? [] : requester.name)),
    pools: [...new Set(demands.flatMap(({ demand }) => poolsOf(demand)))],
  };
  return { request };
}

/** The room that a suspended workload had, on the same cards. Its copy in host memory stays until it runs again. */
function demandToResume(state: State, ledger: Ledger, holder: Holder, { before }: Suspension): Resolution {
  if (!before.every(({ pool }) => ledger.has(pool))) return { problem: gpuUnverifiable(state, holder) };
  const parts = before.flatMap(({ pool, amount, whole, usedMib }): Part | [] => {
    if (pool === MEMORY) return [];
    // The workload may have grown while it was suspended.
    const nowMib = countedOn(holder.lease, pool);
    if (whole)
      return {
        pools: [pool],
        share: "whole",
        leastMib: Math.max(nowMib, Math.min(usedMib || amount, amount)),
      };
    const needMib = Math.min(Math.max(amount, usedMib), ledger.get(pool)?.capacity ?? 0);
    return { pools: [pool], share: Math.max(nowMib, needMib) };
  });
  const memoryMib = amountOf(holder.lease.portions, MEMORY);
  if (memoryMib > 0) parts.push({ pools: [MEMORY], share: memoryMib });
  return { demand: { options: [parts], unified: [], source: "measured", resumes: holder } };
}
