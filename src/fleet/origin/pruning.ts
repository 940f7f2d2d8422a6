/** Forgets the fleet jobs that have fallen out of their origin's history, in slices. */
import { withoutIndex } from "../../common/format.js";
import type { Queries } from "../../store/database.js";
import { HISTORY, type PastJob, pruningsOf } from "../../store/history.js";
import { IN_PAGE, idsFrom, rowsFor } from "../../store/paging.js";
import { forEachInSlices, inSlices, pagesOf } from "../../system/slices.js";

interface Row {
  number: number;
  isOpen: number;
  endedAt: number | null;
  owner: string;
  name: string;
  array: string | null;
  index: number | null;
  reason: string | null;
  attempts: number;
}

const READ_PAGE = `SELECT number, is_open AS isOpen, ended_at AS endedAt, job ->> 'owner' AS owner, job ->> 'name' AS name,
    job ->> '$.array.id' AS "array", job ->> '$.array.index' AS "index", job ->> '$.end.reason' AS reason,
    json_array_length(job, '$.past') AS attempts
  FROM fleet_jobs WHERE number ${IN_PAGE} ORDER BY number`;

/** The numbers of all stored jobs, in order. They are read from an index, as the table is many times as large. */
export const storedNumbers = (queries: Queries): number[] =>
  idsFrom(queries, "SELECT number AS id FROM fleet_jobs INDEXED BY fleet_jobs_by_submission").sort(
    (a, b) => a - b,
  );

/** Yields the IDs that each commit has deleted. Jobs that are submitted or end meanwhile are left for the next time. */
export async function* pruneJobs(queries: Queries, signal?: AbortSignal): AsyncGenerator<string[]> {
  const ended = queries.value<number>("SELECT count(*) FROM fleet_jobs WHERE ended_at IS NOT NULL") ?? 0;
  if (ended <= HISTORY) return;
  const rows = await rowsFor<Row>(queries, READ_PAGE, storedNumbers(queries));
  const [forgotten, standIns]: [number[][], number[]] = [[], []];
  for await (const jobs of inSlices(await groupedByName(rows)))
    for (const pruning of pruningsOf(jobs)) {
      forgotten.push(pruning.forgotten);
      standIns.push(...pruning.standIns);
    }
  const mark = `UPDATE fleet_jobs SET job = json_set(job, '$.standsForOthers', json('true')) WHERE number ${IN_PAGE}`;
  for await (const page of inSlices(pagesOf(standIns))) {
    signal?.throwIfAborted();
    queries.run(mark, JSON.stringify(page));
  }
  for await (const page of inSlices(pagesOf(forgotten.flat()))) {
    signal?.throwIfAborted();
    yield forget(queries, page);
  }
}

/** The newest number always stays, so that no ID is ever used twice. */
async function dueAmong(rows: Row[]): Promise<Set<Row>> {
  const counts = new Map<string, number>();
  const ended = rows.filter(({ endedAt }) => endedAt !== null);
  ended.sort((a, b) => Number(b.endedAt) - Number(a.endedAt) || b.number - a.number);
  const due = new Set<Row>();
  await forEachInSlices(ended, (row) => {
    // Jobs that never ran have a bound of their own, so that they push out no result.
    const kind = `${row.owner}\n${row.attempts === 0 || row.reason === "launch_failed"}`;
    const nth = (counts.get(kind) ?? 0) + 1;
    counts.set(kind, nth);
    if (nth > HISTORY && !row.isOpen && row !== rows.at(-1)) due.add(row);
  });
  return due;
}

async function groupedByName(rows: Row[]): Promise<Iterable<PastJob[]>> {
  const due = await dueAmong(rows);
  const byName = new Map<string, PastJob[]>();
  await forEachInSlices(due.size > 0 ? rows : [], (row) => {
    const { number, owner, name, array, index, reason } = row;
    const key = `${owner}\n${array === null ? name : withoutIndex(name)}`;
    const hasFailed = reason !== null && reason !== "completed";
    const job: PastJob = { id: number, array, index, hasFailed, isDue: due.has(row) };
    byName.get(key)?.push(job) ?? byName.set(key, [job]);
  });
  return byName.values();
}

/** A submission goes with its last job. */
function forget(queries: Queries, numbers: number[]): string[] {
  return queries.transaction(() => {
    const gone = queries.all<{ id: string; submission: number }>(
      `DELETE FROM fleet_jobs WHERE number ${IN_PAGE} AND NOT is_open RETURNING id, submission`,
      JSON.stringify(numbers),
    );
    queries.run(
      `DELETE FROM fleet_submissions WHERE id ${IN_PAGE}
       AND NOT EXISTS (SELECT 1 FROM fleet_jobs WHERE submission = fleet_submissions.id)`,
      JSON.stringify(gone.map(({ submission }) => submission)),
    );
    return gone.map(({ id }) => id);
  });
}
