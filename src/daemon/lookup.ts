/** Resolves an ID or a name to its workloads. */

import { shellWord } from "../common/format.js";
import { fail } from "../common/problem.js";
import { liveWorkload, liveWorkloads, type State, type Workload } from "../core/index.js";
import { cpuCopyNameOf } from "../engines/cpu-copy.js";
import type { Recipe } from "../engines/recipe.js";
import { hasEndedArray } from "../store/named-jobs.js";
import type { WorkloadRecord } from "../store/records.js";
import { didYouMean } from "../system/nearest.js";
import type { Account } from "../users/account.js";
import { type Owned, owns } from "../users/actor.js";
import type { Parts } from "./parts.js";

/** The part of the daemon that a look-up reads. */
interface WorkloadSource {
  state: State;
  parts: Parts;
  recipes: Recipe[];
  hintFor: ((name: string) => string | undefined) | undefined;
  findModel(name: string): Recipe | undefined;
  workload(id: number): Workload | undefined;
  recordOf(workload: Workload): WorkloadRecord;
  ownerOf(workload: Workload): Owned;
}

export interface WorkloadLookup {
  recipe: Recipe | undefined;
  /** The waiter comes first. A model has two while a successor waits for its old attempt to go. */
  live: Workload[];
  /** The record of the first live workload, or else the latest. A model that never loaded has none. */
  record: WorkloadRecord | undefined;
}

/**
 * No workload is given an ID that is a model's name, but a model may be added later. A live workload then keeps its
 * ID, which is all that the command or the page that follows it knows.
 */
export function modelMeantBy(daemon: WorkloadSource, idOrName: string): Recipe | undefined {
  const recipe = daemon.findModel(idOrName);
  const workload = recipe && liveWorkload(daemon.state, Number(idOrName));
  return workload && `${workload.id}` === idOrName ? undefined : recipe;
}

/** Any name but a model's serves while just one live workload has it. */
export function lookUp(daemon: WorkloadSource, idOrName: string, asking?: Account): WorkloadLookup {
  const { state, parts } = daemon;
  const recipe = modelMeantBy(daemon, idOrName);
  if (!recipe && /^\d{1,15}$/.test(idOrName)) {
    const workload = daemon.workload(Number(idOrName));
    const record = workload ? daemon.recordOf(workload) : parts.store.workload(Number(idOrName));
    if (record) return { recipe, live: workload && !workload.end ? [workload] : [], record };
    const hint = daemon.hintFor?.(idOrName) ?? "See the IDs with `hotdesk status` and `hotdesk history`.";
    fail("workload_not_found", `There is no workload ${idOrName}.`, hint);
  }
  const name = recipe?.spec.name ?? idOrName;
  const named = liveNamed(daemon, idOrName);
  const isOwn = (owned: Owned) => asking !== undefined && owns(asking, owned);
  const own = named.filter((one) => one.task && isOwn(daemon.ownerOf(one)));
  const ownLatest = recipe || own.length > 0 ? undefined : parts.store.latest(name, undefined, asking);
  const live = own.length > 0 || (ownLatest && isOwn(ownLatest) && parts.users.isSystem) ? own : named;
  if (!recipe && live.length > 1) {
    const ids = live.map(({ id }) => id).sort((a, b) => a - b);
    const hint = `Use an ID: ${ids.slice(0, 10).join(", ")}${ids.length > 10 ? ", …" : ""}.`;
    fail("invalid_request", `${live.length} workloads are named ${name}.`, hint);
  }
  const stored = live[0] ? undefined : parts.store.latest(name, recipe && "model", asking);
  // On a full disk, the stored workload's end may be only in memory.
  const workload = live[0] ?? (stored && daemon.workload(stored.id));
  const record = workload ? daemon.recordOf(workload) : stored;
  if (recipe || record) return { recipe, live, record };
  if (hasEndedArray(parts.store.queries, name, asking?.name))
    fail(
      "workload_not_found",
      `${name} is an array, and all its jobs have ended.`,
      `Use the ID of one: see them with \`hotdesk history --name ${shellWord(name)}\`.`,
    );
  const names = [...daemon.recipes.map(({ spec }) => spec), ...state.holders].map((one) => one.name);
  const message = `There is no workload or model "${name.slice(0, 200)}".${didYouMean(name, names)}`;
  const hint = "See them with `hotdesk status`, `hotdesk history` and `hotdesk models`.";
  return fail("workload_not_found", message, daemon.hintFor?.(name) ?? hint);
}

/** A model's live workloads and then those of its copy on the CPU, or else all with that name, fleet ID or array name. */
export function liveNamed(daemon: WorkloadSource, name: string): Workload[] {
  const { state } = daemon;
  const model = daemon.findModel(name)?.spec.name;
  if (model !== undefined) {
    const copy = state.models.get(cpuCopyNameOf(model))?.spec;
    const named = (name: string) => liveWorkloads(state, (one) => one.kind === "model" && one.name === name);
    return [...named(model), ...(copy?.copyOf === model ? named(copy.name) : [])];
  }
  const prefix = `${name}[`;
  return liveWorkloads(
    state,
    ({ name: own, task }) =>
      own === name ||
      task?.fleetAttempt?.id === name ||
      (own.startsWith(prefix) &&
        own.length === prefix.length + `${task?.array?.index}]`.length &&
        !!task?.array),
  );
}
