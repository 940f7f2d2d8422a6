/** What people ask of the queue: new work, and new terms for work that they have submitted. */

import type { SizeChange } from "./claim.js";
import type { NestedRun } from "./lease.js";
import type { Params, Task } from "./task.js";
import type { Workload } from "./workload.js";

export interface Submission
  extends Pick<Workload, "kind" | "name" | "claim" | "owner" | "project" | "priority"> {
  task: Omit<Task, "submission" | "array">;
  /** `params` has an entry for each index, if the array is a sweep. */
  array: { indices: number[]; limit: number | null; params?: Params[] | undefined } | null;
  /** The jobs of `task.after` that had ended without completing when the submission was sent. */
  failedAfter: number[];
  /** Set if the command may run inside the lease of `task.parent`. This claim has only the stated sizes. */
  withinParent: Omit<NestedRun, "share"> | null;
  /** The command, its environment and the like. The core only passes them on to the store. */
  details: unknown;
}

/** What `update` changes. A `null` takes a limit away. */
export interface TermChanges {
  priority?: number | undefined;
  isHeld?: boolean | undefined;
  size?: SizeChange | undefined;
  /** Which of the new sizes are enforced. */
  stated?: Task["restated"];
  timeLimitMs?: number | null | undefined;
  arrayLimit?: number | null | undefined;
}
