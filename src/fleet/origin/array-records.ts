/** Reads the fleet arrays that were submitted here, for their summaries to `notify` targets. */
import type { ArrayOfJob, ArrayRecords, StoredJob } from "../../notify/array-records.js";
import type { Queries } from "../../store/database.js";

/** An array's ID is that of its first job. */
const firstNumberOf = ({ id }: ArrayOfJob): number => Number(id.slice(id.lastIndexOf(":") + 1));

export const fleetArrayRecords = (queries: Queries): ArrayRecords => ({
  isPlainlyLive: ({ id, submission }) =>
    queries.value(
      "SELECT job ->> '$.array.id' FROM fleet_jobs WHERE ended_at IS NULL AND number >= ? ORDER BY number LIMIT 1",
      submission,
    ) === id,
  // This runs within a commit, and one text is read much faster than 10,000 rows.
  jobsOf(array) {
    const sql = `SELECT json_group_array(json_array(number, id, iif(submission = ?1, number - submission, NULL),
         job ->> '$.array.index', job ->> '$.end.reason'))
       FROM fleet_jobs WHERE submission IN (
         SELECT submission FROM fleet_jobs WHERE job ->> '$.array.id' = ?2
         AND number IN (SELECT min(number) FROM fleet_jobs WHERE submission >= ?1 GROUP BY submission))`;
    type Row = [number, string, StoredJob["position"], number, StoredJob["reason"]];
    const rows: Row[] = JSON.parse(queries.value<string>(sql, firstNumberOf(array), array.id) ?? "[]");
    return rows
      .sort((a, b) => a[0] - b[0])
      .map(([, id, position, index, reason]) => ({ id, position, index, reason }));
  },
  messageOf: (id) =>
    queries.value<string>("SELECT job ->> '$.end.message' FROM fleet_jobs WHERE id = ?", id) ?? "",
  // An origin sends no `ready`. A job was queued again if it has more past attempts than the one that ended it.
  hasHad: ({ submission }) =>
    queries.value(
      `SELECT 1 FROM fleet_jobs WHERE number >= ?1 AND submission = ?1
       AND json_array_length(job, '$.past') > (ended_at IS NOT NULL) LIMIT 1`,
      submission,
    ) !== undefined,
});
