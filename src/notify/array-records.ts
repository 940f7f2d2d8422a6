/** Reads what the store has of an array's jobs, so that its summary needs no records of its own. */

import type { EndReason } from "../core/index.js";
import { hasUnstoredJobs } from "../store/backlog.js";
import type { Queries } from "../store/database.js";
import { ARRAY_ID, IS_OF_ARRAY } from "../store/named-jobs.js";

/** An array, as one of its jobs knows it. */
export interface ArrayOfJob {
  id: string;
  /** Without an index. */
  name: string;
  /** The submission of that job, which for a rerun is not the array's first. */
  submission: number;
  /** The job is an attempt of a fleet job, each of which is a submission by itself. */
  isFleetAttempt: boolean;
}

export interface StoredJob {
  id: string;
  /** The job's place in its submission, from 0, if that is the array's first submission. */
  position: number | null;
  index: number;
  /** `null` until it has ended. */
  reason: EndReason | null;
}

/** This host's own jobs are in one table, and the fleet jobs that it is the origin of in another. */
export interface ArrayRecords {
  /** A test that takes no longer for a large array. `false` proves nothing, as a rerun may be live. */
  isPlainlyLive(array: ArrayOfJob): boolean;
  /** Every run of every job, oldest first. */
  jobsOf(array: ArrayOfJob): StoredJob[];
  /** The message of a job's end. */
  messageOf(id: string): string;
  /** Whether a job of the same submission has had an event of this type. */
  hasHad(array: ArrayOfJob, type: "ready" | "requeued"): boolean;
}

const TRACE_OF = {
  ready: `state IN ('running', 'parked') OR EXISTS (SELECT 1 FROM ended_attempts
    WHERE workload = workloads.id AND record ->> 'reason' != 'launch_failed')`,
  requeued: "attempts > 1 OR (attempts = 1 AND state = 'queued')",
};

export const hostArrayRecords = (queries: Queries): ArrayRecords => ({
  // A submission's IDs are consecutive, so if it has a live job, that is the next live workload.
  isPlainlyLive: ({ id, submission }) =>
    hasUnstoredJobs(queries, submission) ||
    queries.value(
      `SELECT ${ARRAY_ID} FROM workloads WHERE ended_at IS NULL AND id >= ? ORDER BY id LIMIT 1`,
      submission,
    ) === id,
  // This runs within a commit. As one text, 10,000 jobs take a third of the time that rows do.
  jobsOf({ id }) {
    const sql = `SELECT json_group_array(json_array(id, iif(submission = ?1, id - submission, NULL),
         task ->> '$.array.index', iif(ended_at IS NULL, NULL, reason)))
       FROM workloads WHERE ${IS_OF_ARRAY} AND task ->> 'fleetAttempt' IS NULL`;
    type Row = [number, StoredJob["position"], number, StoredJob["reason"]];
    const rows: Row[] = JSON.parse(queries.value<string>(sql, id) ?? "[]");
    return rows
      .sort((a, b) => a[0] - b[0])
      .map(([job, position, index, reason]) => ({ id: `${job}`, position, index, reason }));
  },
  messageOf: (id) => queries.value<string>("SELECT message FROM workloads WHERE id = ?", Number(id)) ?? "",
  hasHad({ id, submission, isFleetAttempt }, type) {
    const [siblings, value] = isFleetAttempt ? [IS_OF_ARRAY, id] : ["submission = ?", submission];
    const sql = `SELECT 1 FROM workloads WHERE ${siblings} AND (${TRACE_OF[type]}) LIMIT 1`;
    return queries.value(sql, value) !== undefined;
  },
});
