import { inSlices, pagesOf } from "../system/slices.js";
import type { Queries } from "./database.js";
import { IN_PAGE, idsFrom, rowsFor } from "./paging.js";
import type { WorkloadRecord } from "./records.js";

/** A job, as far as the outcome of its name depends on it. */
export interface ArrayMember
  extends Pick<WorkloadRecord, "id" | "name" | "state" | "reason" | "createdAt" | "startedAt" | "endedAt"> {
  array: string | null;
  index: number | null;
}

export interface NamedJob extends ArrayMember, Pick<WorkloadRecord, "owner" | "uid"> {
  isFleetAttempt: number;
}

/** The ID of the array that a row of `workloads` is part of, if it is part of one. */
export const ARRAY_ID = "coalesce(task ->> 'arrayId', CAST(submission AS TEXT))";

export const ARRAY_COLUMNS = `task ->> '$.array.index' AS "index", iif(task ->> '$.array.index' IS NULL, NULL, ${ARRAY_ID}) AS array`;

const COLUMNS = `id, name, owner, task ->> 'uid' AS uid, state, reason, created_at AS createdAt, started_at AS startedAt,
  ended_at AS endedAt, task ->> 'fleetAttempt' IS NOT NULL AS isFleetAttempt, ${ARRAY_COLUMNS}`;

/** With an array's ID as `?1`. The first term stands for the submission that made it, and the second for its reruns. */
export const IS_OF_ARRAY = "(submission = ?1 OR task ->> 'arrayId' = ?1)";

/** With a name as `?1`: the names that go on with a bracket. In ASCII, a backslash follows that. */
const HAS_INDEX = "(name > ?1 || '[' AND name < ?1 || '\\')";

/** In order: the IDs of all that has that name, or that name and then a bracket. */
export function idsNamed(queries: Queries, name: string): number[] {
  const sql = `SELECT id FROM workloads WHERE name = ?1 UNION ALL SELECT id FROM workloads WHERE ${HAS_INDEX}`;
  return Array.from(Float64Array.from(idsFrom(queries, sql, name)).sort());
}

/** The newest of the jobs that have that name, or are of an array that has it, and that `picks` accepts. */
export async function newestJobNamed(
  queries: Queries,
  name: string,
  picks: (job: NamedJob) => boolean,
): Promise<NamedJob | undefined> {
  const sql = `SELECT ${COLUMNS} FROM workloads WHERE id ${IN_PAGE} AND kind = 'job' ORDER BY id DESC`;
  for await (const ids of inSlices(pagesOf(idsNamed(queries, name).reverse()))) {
    const job = queries.all<NamedJob>(sql, JSON.stringify(ids)).find(picks);
    if (job) return job;
  }
  return undefined;
}

/** Whether the history has a job of an array with that name. */
export function hasEndedArray(queries: Queries, name: string, owner: string | undefined): boolean {
  const sql = `SELECT 1 FROM workloads WHERE ${HAS_INDEX} AND +ended_at IS NOT NULL AND owner = coalesce(?2, owner)
     AND name = ?1 || '[' || (task ->> '$.array.index') || ']' AND task ->> 'fleetAttempt' IS NULL LIMIT 1`;
  return queries.value(sql, name, owner ?? null) !== undefined;
}

/** Every run of each job of an array, in order of ID. */
export function jobsOfArray(queries: Queries, arrayId: string): Promise<NamedJob[]> {
  const ids = idsFrom(queries, `SELECT id FROM workloads WHERE ${IS_OF_ARRAY} ORDER BY +id`, arrayId);
  return rowsFor(queries, `SELECT ${COLUMNS} FROM workloads WHERE id ${IN_PAGE} ORDER BY id`, ids);
}

/** An `update` changes only live jobs, so the limit in force is that of a live one, or else of the last to end. */
export function limitOfArray(queries: Queries, arrayId: string): number | null {
  const sql = `SELECT task ->> '$.array.limit' FROM workloads WHERE ${IS_OF_ARRAY}
     ORDER BY ended_at IS NULL DESC, ended_at DESC LIMIT 1`;
  return queries.value<number>(sql, arrayId) ?? null;
}
