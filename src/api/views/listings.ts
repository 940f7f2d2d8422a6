/** Lists live and ended workloads, here and in the fleet. */
import { queuedCount, type Workload } from "../../core/index.js";
import type { HistoryFilter } from "../../store/store.js";
import type { WorkloadJson } from "../answers.js";
import type { ApiContext } from "../route.js";
import { listedWorkloads } from "./machine.js";
import { recordJson, workloadJson } from "./workload.js";

type Filter = Omit<HistoryFilter, "limit" | "offset">;

type Listed = Pick<WorkloadJson, "id" | "kind" | "name" | "owner" | "project"> & { reason?: string | null };

export const matches = ({ name = "", ...exact }: Filter, one: Listed): boolean =>
  (["kind", "project", "owner", "reason"] as const).every((key) => (exact[key] ?? one[key]) === one[key]) &&
  (one.id === name || one.name.toLowerCase().includes(name.toLowerCase()));

/** A workload is made into JSON only when it is read, as a long queue would hold up the loop. */
export async function listLive(
  { daemon, fleet }: ApiContext,
  maxQueued: number | undefined,
  filter: Filter = {},
): Promise<{ workloads: Iterable<WorkloadJson>; queued: number }> {
  const isFiltered = Object.keys(filter).length > 0;
  const others = await fleet?.live(isFiltered ? undefined : maxQueued);
  const picks = (one: Workload) =>
    !isFiltered || matches(filter, { ...one, id: `${one.id}`, ...daemon.ownerOf(one) });
  const own = listedWorkloads(daemon.state, maxQueued, picks);
  let room = (maxQueued ?? Infinity) - own.filter(({ state }) => state === "queued").length;
  const rest = others?.workloads.filter(
    (one) => matches(filter, one) && (one.state !== "queued" || room-- > 0),
  );
  function* all() {
    for (const one of own) yield workloadJson(daemon, one);
    yield* rest ?? [];
  }
  return { workloads: all(), queued: queuedCount(daemon.state) + (others?.queued ?? 0) };
}

export async function listEnded({ daemon, fleet }: ApiContext, filter: HistoryFilter) {
  function* own(page: HistoryFilter) {
    for (const record of daemon.parts.store.history(page)) yield recordJson(daemon, record);
  }
  if (!fleet) return own(filter);
  const { offset = 0, limit } = filter;
  const head = { ...filter, offset: 0, limit: offset + limit };
  return [...(await fleet.history(head)), ...own(head)]
    .sort((a, b) => Date.parse(`${b.ended_at}`) - Date.parse(`${a.ended_at}`))
    .slice(offset, offset + limit);
}
