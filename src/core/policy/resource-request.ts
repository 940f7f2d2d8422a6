/** Everything that has to be granted together for one waiter: its own claim, and the models that it needs. */

import { formatList, formatMib } from "../../common/format.js";
import type { Problem } from "../../common/problem.js";
import type { Ledger } from "../ledger/ledger.js";
import { type Part, place, placeTogether } from "../ledger/placement.js";
import { emptyRooms, keepsWhileParked } from "../ledger/room.js";
import { amountOf, isCard, MEMORY } from "../state/claim.js";
import { countedOn, type Suspension } from "../state/lease.js";
import { exclusionsOf, type Model, modelFieldsOf } from "../state/model.js";
import { modelOf, pauseOf, type State } from "../state/state.js";
import type { Task } from "../state/task.js";
import { type Holder, isParkedTask, isTask, isUp, Workload } from "../state/workload.js";
import { type Claimant, type Demand, demandOf, poolsOf, type Resolution } from "./demand.js";
import { launchBudgetProblem } from "./launch-budget.js";
import { mibToRestore, parkedProblem } from "./parking.js";
import { gpuUnverifiable, noLongerConfigured, pausedProblem, SHUTTING_DOWN } from "./problems.js";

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

type Requester = Claimant & { exclusions?: string[]; task?: Pick<Task, "needs"> | undefined };
type RequestOrProblem = { request: ResourceRequest } | { problem: Problem };

const isParked = (claimant: Claimant): claimant is Holder =>
  claimant instanceof Workload && isParkedTask(claimant);

export function resourceRequestOf(
  state: State,
  ledger: Ledger,
  requester: Requester,
  options: RequestOptions,
  nowMs: number,
): RequestOrProblem {
  const found = requestWith(requester.task?.needs ?? [], state, ledger, requester, options, nowMs);
  // A running job would go on without a model that can no longer be loaded, so a parked one returns without it.
  return "problem" in found && isParked(requester)
    ? requestWith([], state, ledger, requester, options, nowMs)
    : found;
}

function requestWith(
  needs: string[],
  state: State,
  ledger: Ledger,
  requester: Requester,
  { forced = false, relaunches = false }: RequestOptions,
  nowMs: number,
): RequestOrProblem {
  const demandFor = (claimant: Claimant): Resolution => {
    const ofModel = relaunches ? undefined : modelOf(state, claimant)?.holder;
    const holder = isParked(claimant) ? claimant : ofModel;
    if (holder?.phase.name !== "suspended") return demandOf(state, ledger, claimant, forced, nowMs);
    const { suspension } = holder.phase;
    if (!suspension.before.every(({ pool }) => ledger.has(pool)))
      return { problem: gpuUnverifiable(state, holder) };
    return suspension.parked
      ? demandToUnpark(state, ledger, holder, suspension, nowMs)
      : demandToWake(ledger, holder, suspension);
  };
  const own = demandFor(requester);
  if ("problem" in own) return own;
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
    return { problem: tooLargeTogether(state, ledger, requester, needs, nowMs) };
  }

  const missing = needed.filter(({ model }) => relaunches || !isUp(model.holder));
  if (state.shuttingDown && missing.length > 0) return { problem: SHUTTING_DOWN };
  const problem = missing
    .map(({ model }) => launchBudgetProblem(model, nowMs) ?? parkedProblem(model.holder))
    .find(Boolean);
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

/** A model's context can be shortened for a job, unless the model is pinned. The daemon does that, by a reload. */
function tooLargeTogether(
  state: State,
  ledger: Ledger,
  requester: Requester,
  needs: string[],
  nowMs: number,
): Problem {
  const needed = needs.flatMap((name) => state.models.get(name) ?? []);
  const shortened = needed.flatMap((model): [string, Model][] => {
    const { spec, weights } = model;
    const atLeast = {
      mappedMib: weights.mappedMib,
      stamp: "",
      ...(weights.atLeastContext && { estimate: weights.atLeastContext }),
    };
    return weights.atLeastContext && !spec.pinned ? [[spec.name, { ...model, weights: atLeast }]] : [];
  });
  const afterwards = { ...state, models: new Map([...state.models, ...shortened]) };
  if (
    shortened.length > 0 &&
    "request" in requestWith(needs, afterwards, ledger, requester, { relaunches: true }, nowMs)
  )
    return {
      code: "awaits_reload",
      message: `${requester.name} fits beside ${formatList(shortened.map(([name]) => name))} only with a shorter context, and waits for a reload.`,
      hint: "A model is reloaded once it is idle, and no running job needs it.",
    };
  const isAuto = needed.some(({ weights }) => weights.atLeastContext);
  return {
    code: "never_fits",
    message: `${requester.name} and ${formatList(needs)} do not fit on this machine together.`,
    hint: `Ask for less, or set a ${isAuto ? "shorter `context`" : "smaller size"} for the model.`,
  };
}

/** The room that a sleeping model had, on the same cards. Its copy in host memory stays until it runs again. */
function demandToWake(ledger: Ledger, holder: Holder, { before }: Suspension): Resolution {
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

/** The room that a parked workload had, on the same card, and never less than its restore will take. */
function demandToUnpark(
  state: State,
  ledger: Ledger,
  holder: Holder,
  { before }: Suspension,
  nowMs: number,
): Resolution {
  const { name, task, lease } = holder;
  const [card = ""] = lease.devices;
  if (pauseOf(state, card)) return { problem: pausedProblem(state, [card], nowMs) };
  const { capacity = 0, foreign = 0, modelRoom = 0 } = ledger.get(card) ?? {};
  // A process that it has started meanwhile needs its room too.
  const usedMib = mibToRestore(state, holder) + (lease.measured.get(card) ?? 0);
  // A workload that had taken the card's headroom too would never fit if its restore had to leave that free.
  const leastMib = usedMib > capacity - foreign ? usedMib - state.settings.headroomMib : usedMib;
  if (leastMib > capacity) {
    const message = `${name} needs ${formatMib(usedMib)} with what it has started while parked, which is more than its GPU has.`;
    return { problem: { code: "never_fits", message, hint: "End one of its processes." } };
  }
  const parts = before.flatMap(({ pool, amount, whole }): Part | [] => {
    if (!isCard(pool)) return keepsWhileParked(holder, pool) ? [] : { pools: [pool], share: amount };
    const mib = Math.max(whole ? 1 : Math.min(amount, capacity), leastMib);
    // A task that had overrun the room for models could otherwise never return.
    const isTask = task !== undefined && mib <= capacity - modelRoom;
    return { pools: [pool], share: whole ? "whole" : mib, leastMib: mib, isTask };
  });
  const memoryMib = task ? 0 : amountOf(lease.portions, MEMORY);
  if (memoryMib > 0) parts.push({ pools: [MEMORY], share: memoryMib });
  return { demand: { options: [parts], unified: [], source: "measured", resumes: holder } };
}
