/** Applies the history's bounds to the table of workloads. */

import type { Queries } from "./database.js";
import { HISTORY, pruneName, withoutIndex } from "./history.js";
import { jobsNamed } from "./named-jobs.js";

/** A workload's class, each of which has a bound of its own. */
const CLASS = `CASE WHEN attempts = 0 OR (attempts = 1 AND reason = 'launch_failed') THEN iif(kind = 'model', 'refused', 'never ran')
  WHEN kind IN ('job', 'model') THEN kind ELSE 'session' END`;

/** Returns the forgotten IDs. The newest workload always stays, so that no ID is ever used twice. */
export function pruneWorkloads(queries: Queries): number[] {
  const due = queries.all<{ id: number; kind: string; owner: string; name: string }>(
    `SELECT id, kind, owner, name FROM (SELECT id, kind, owner, name,
       row_number() OVER (PARTITION BY owner, ${CLASS} ORDER BY ended_at DESC, id DESC) AS nth
       FROM workloads WHERE ended_at IS NOT NULL)
     WHERE nth > ? AND id < (SELECT max(id) FROM workloads)`,
    HISTORY,
  );
  const dueIds = new Set(due.map(({ id }) => id));
  const names = new Map(
    due
      .filter(({ kind }) => kind === "job")
      .map(({ owner, name }) => [`${owner}\n${withoutIndex(name)}`, { owner, name: withoutIndex(name) }]),
  );
  const prunings = [...names.values()].map(({ owner, name }) =>
    pruneName(
      jobsNamed(queries, owner, name).map(({ id, array, index, state, reason }) => ({
        id,
        array,
        index,
        hasFailed: state === "ended" && reason !== "completed",
        isDue: dueIds.has(id),
      })),
    ),
  );
  const markStandIn =
    "UPDATE workloads SET task = json_set(task, '$.standsForOthers', json('true')) WHERE id = ?";
  for (const id of prunings.flatMap(({ standIns }) => standIns)) queries.run(markStandIn, id);
  const forgotten = [
    ...due.filter(({ kind }) => kind !== "job").map(({ id }) => id),
    ...prunings.flatMap((pruning) => pruning.forgotten),
  ];
  for (const id of forgotten) forget(queries, id);
  return forgotten;
}

function forget(queries: Queries, id: number): void {
  const submission = queries.value<number>("DELETE FROM workloads WHERE id = ? RETURNING submission", id);
  queries.run("DELETE FROM ended_attempts WHERE workload = ?", id);
  queries.run(
    "DELETE FROM submissions WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM workloads WHERE submission = ?1)",
    submission ?? null,
  );
}
