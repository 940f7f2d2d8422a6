/** Applies the history's bounds to the table of workloads, a page at a time. */

import { withoutIndex } from "../common/format.js";
import { inSlices, mapPages, pagesOf, pauseIfMany } from "../system/slices.js";
import type { Queries } from "./database.js";
import { HISTORY, type PastJob, pruningsOf } from "./history.js";
import { ARRAY_COLUMNS, idsNamed } from "./named-jobs.js";
import { endedPages, IN_PAGE } from "./paging.js";

/** A workload's class, each of which has a bound of its own. */
const CLASS = `CASE WHEN attempts = 0 OR (attempts = 1 AND reason = 'launch_failed') THEN iif(kind = 'model', 'refused', 'never ran')
  WHEN kind IN ('job', 'model') THEN kind ELSE 'session' END`;

/** Yields the IDs that each transaction has forgotten. It can be broken off after any of them. */
export async function* pruneWorkloads(queries: Queries): AsyncGenerator<number[]> {
  const { jobs, names, others } = await dueWorkloads(queries);
  const [forgotten, standIns] = [others, [] as number[]];
  for await (const { owner, name } of inSlices(names.values()))
    for await (const pruning of inSlices(pruningsOf(await pastJobs(queries, owner, name, jobs)))) {
      for (const id of pruning.forgotten) forgotten.push(id);
      standIns.push(...pruning.standIns);
    }
  const markStandIns = `UPDATE workloads SET task = json_set(task, '$.standsForOthers', json('true')) WHERE id ${IN_PAGE}`;
  for await (const ids of inSlices(pagesOf(standIns))) queries.run(markStandIns, JSON.stringify(ids));
  for await (const ids of inSlices(pagesOf(forgotten))) {
    queries.transaction(() => forget(queries, ids));
    yield ids;
  }
}

/** The ended workloads beyond the bounds. The newest workload always stays, so that no ID is ever used twice. */
async function dueWorkloads(queries: Queries) {
  const due = {
    jobs: new Set<number>(),
    names: new Map<string, { owner: string; name: string }>(),
    others: [] as number[],
  };
  const counts = new Map<string, number>();
  const countSql = `SELECT owner, ${CLASS} AS class, count(*) AS count FROM workloads WHERE id ${IN_PAGE} GROUP BY 1, 2`;
  const dueSql = `SELECT id, kind, name FROM (SELECT id, kind, name FROM workloads
       WHERE id ${IN_PAGE} AND owner = ?2 AND ${CLASS} = ?3 ORDER BY ended_at, id LIMIT ?4)
     WHERE id < (SELECT max(id) FROM workloads)`;
  for await (const ids of inSlices(endedPages(queries))) {
    const page = JSON.stringify(ids);
    for (const group of queries.all<{ owner: string; class: string; count: number }>(countSql, page)) {
      const { owner } = group;
      const key = `${owner}\n${group.class}`;
      const count = (counts.get(key) ?? 0) + group.count;
      counts.set(key, count);
      if (count <= HISTORY) continue;
      const rows = queries.all<{ id: number; kind: string; name: string }>(
        dueSql,
        page,
        owner,
        group.class,
        count - HISTORY,
      );
      for (const { id, kind, name } of rows) {
        if (kind !== "job") due.others.push(id);
        else {
          due.jobs.add(id);
          due.names.set(`${owner}\n${withoutIndex(name)}`, { owner, name: withoutIndex(name) });
        }
      }
    }
  }
  return due;
}

/** The owner's jobs that have that name, or are of an array that has it, in order of ID. */
async function pastJobs(queries: Queries, owner: string, name: string, due: Set<number>): Promise<PastJob[]> {
  const sql = `SELECT id, name, ${ARRAY_COLUMNS}, state = 'ended' AND reason != 'completed' AS hasFailed
     FROM workloads WHERE id ${IN_PAGE} AND owner = ?2 AND kind = 'job' ORDER BY id`;
  type Row = Pick<PastJob, "id" | "array" | "index"> & { name: string; hasFailed: number };
  const named = idsNamed(queries, name);
  await pauseIfMany(named);
  const jobs = await mapPages(named, (ids) =>
    queries
      .all<Row>(sql, JSON.stringify(ids), owner)
      .filter((row) => withoutIndex(row.name) === name)
      .map(({ id, array, index, hasFailed }) => ({
        id,
        array,
        index,
        hasFailed: hasFailed === 1,
        isDue: due.has(id),
      })),
  );
  // The caller groups them all in one step.
  await pauseIfMany(jobs);
  return jobs;
}

function forget(queries: Queries, ids: number[]): void {
  const page = JSON.stringify(ids);
  const submissions = queries.column(`DELETE FROM workloads WHERE id ${IN_PAGE} RETURNING submission`, page);
  queries.run(`DELETE FROM ended_attempts WHERE workload ${IN_PAGE}`, page);
  queries.run(
    `DELETE FROM submissions WHERE id ${IN_PAGE} AND NOT EXISTS (SELECT 1 FROM workloads WHERE submission = submissions.id)`,
    JSON.stringify([...new Set(submissions)]),
  );
}
