/**
 * Changes to queued jobs that have been decided and stored, but not yet made to each job. One command can cover 100,000
 * jobs, and a turn that changed and stored them all would hold up every request for seconds. So a turn stores the change
 * once, as a whole, and the following turns make it to a few jobs each. A job does not start while a change to it is
 * pending, its changes are made in order, and the next daemon goes on where this one stopped.
 */

import type { DependencyOutcome } from "./dependencies.js";
import type { Submission, TermChanges } from "./submission.js";
import type { Task } from "./task.js";
import type { Waiter, Workload } from "./workload.js";

/** How many jobs the backlog may change in one turn. */
export const JOBS_PER_TURN = 100;

/** Has all that a later daemon needs to make the jobs whose own records were not yet stored. */
export interface SubmitChange
  extends Pick<Submission, "kind" | "name" | "claim" | "owner" | "project" | "priority" | "array"> {
  type: "submit";
  createdAtMs: number;
  terms: Task;
  /** Set if the jobs can never run: the job that did not complete, or that no job failed although one had to. */
  unmet?: number | "nothing_failed" | undefined;
}

/** `job` has ended, and the entry's jobs waited for it. */
export interface DependencyChange {
  type: "dependency";
  job: string;
  hasCompleted: boolean;
  outcome: DependencyOutcome;
}

/** These shapes are part of the database's format. */
export type JobChange =
  | SubmitChange
  | DependencyChange
  | { type: "cancel"; message: string; atMs: number }
  | { type: "update"; changes: TermChanges };

export interface BacklogEntry {
  number: number;
  change: JobChange;
  /** The jobs, in the order in which they are changed. */
  ids: number[];
  /** How many of them have been changed. */
  done: number;
}

export interface Backlog {
  /** Oldest first. */
  entries: Set<BacklogEntry>;
  lastNumber: number;
  jobsPerTurn: number;
}

/** Only these can be very many. Any other workload is changed at once. */
export const isQueuedJob = (workload: Workload): workload is Waiter =>
  workload.kind === "job" && workload.phase.name === "queued";
