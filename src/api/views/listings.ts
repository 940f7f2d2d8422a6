/** Lists live and ended workloads, here and in the fleet. */
import { arrayIdOf, queuedCount, type Workload } from "../../core/index.js";
import type { HistoryFilter } from "../../store/store.js";
import { mapPages } from "../../system/slices.js";
import type { WorkloadJson } from "../answers.js";
import type { ApiContext } from "../route.js";
import { listedWorkloads } from "./machine.js";
import { recordJson, workloadJson } from "./workload.js";

type Filter = Omit<HistoryFilter, "limit" | "offset">;

type Listed = Pick<WorkloadJson, "id" | "kind" | "name" | "owner" | "project"> &
  Partial<Pick<WorkloadJson, "reason" | "created_at" | "ended_at">>;

export const matches = ({ name = "", since, until, ...exact }: Filter, one: Listed): boolean =>
  (since === undefined || Date.parse(`${one.ended_at}`) >= since) &&
  (until === undefined || Date.parse(`${one.created_at}`) < until) &&
  (["kind", "project", "owner", "reason"] as const).every((key) => (exact[key] ?? one[key]) === one[key]) &&
  (one.id === name || one.name.toLowerCase().includes(name.toLowerCase()));

/** A workload is made into JSON only when it is read, as a long queue would hold up the loop. */
export async function listLive(
  { daemon, fleet }: ApiContext,
  {
    max_queued: maxQueued,
    fold_arrays: foldsArrays,
  }: { max_queued?: number | undefined; fold_arrays: boolean },
  filter: Filter = {},
): Promise<{ workloads: Iterable<WorkloadJson>; queued: number; elsewhere: WorkloadJson[] }> {
  const isFiltered = Object.keys(filter).length > 0;
  const others = await fleet?.live(isFiltered ? undefined : maxQueued);
  const seen = new Set<string>();
  const isFolded = (array: string | null | undefined) =>
    foldsArrays && !!array && seen.size === seen.add(array).size;
  const listedOf = (one: Workload): Listed => {
    const { id, kind, name, project } = one;
    return { id: `${id}`, kind, name, project, owner: daemon.ownerOf(one).owner };
  };
  const picks = (one: Workload) =>
    (!isFiltered || matches(filter, listedOf(one))) &&
    (one.lease !== undefined || !isFolded(one.task?.array && arrayIdOf(one.task)));
  let room = maxQueued ?? Infinity;
  const own = await mapPages(listedWorkloads(daemon.state), (page) =>
    page.filter((one) =>
      one.state === "queued" ? room > 0 && picks(one) && room-- > 0 : !one.end && picks(one),
    ),
  );
  const rest = others?.workloads.filter(
    (one) =>
      (!isFiltered || matches(filter, one)) &&
      (one.state !== "queued" || (!isFolded(one.array_id) && room-- > 0)),
  );
  function* all() {
    for (const one of own) yield workloadJson(daemon, one);
    yield* rest ?? [];
  }
  return {
    workloads: all(),
    queued: queuedCount(daemon.state) + (others?.queued ?? 0),
    elsewhere: others?.workloads ?? [],
  };
}

export async function listEnded({ daemon, fleet }: ApiContext, filter: HistoryFilter) {
  const own = async (page: HistoryFilter) =>
    mapPages(await daemon.parts.store.history(page), (records) =>
      records.map((one) => recordJson(daemon, one)),
    );
  if (!fleet) return own(filter);
  const { offset = 0, limit } = filter;
  const head = { ...filter, offset: 0, limit: offset + limit };
  // Times in ISO 8601 sort as text.
  const newestFirst = ({ ended_at: a }: WorkloadJson, { ended_at: b }: WorkloadJson) =>
    a === b ? 0 : `${a}` < `${b}` ? 1 : -1;
  return [...(await fleet.history(head)), ...(await own(head))]
    .sort(newestFirst)
    .slice(offset, offset + limit);
}
