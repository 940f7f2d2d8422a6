/**
 * Chooses which ended jobs the history forgets. Each owner has several bounds, so that a flood of one kind pushes out
 * no other. A name must go on giving its true outcome, so one job may be kept to stand for its array or its name.
 */

/** How many ended workloads are kept, of each kind for each owner. */
export const HISTORY = 10_000;
/** The history is pruned after this many ends. */
export const PRUNE_EVERY = 500;

export interface PastJob {
  /** Rises with each submission. */
  id: number;
  /** The job's array, which a rerun stays part of. `null` for a single job. */
  array: string | null;
  index: number | null;
  /** Ended, and did not complete. */
  hasFailed: boolean;
  /** Ended, and beyond the history's bound. */
  isDue: boolean;
}

export interface Pruning {
  forgotten: number[];
  /** Failed jobs that are kept, and that now stand for other failed jobs of their array too. */
  standIns: number[];
}

export const withoutIndex = (name: string): string => name.replace(/\[\d+\]$/, "");

/** `jobs` are all of one owner's that have one name, or are of an array that has it, in order of ID. */
export function pruneName(jobs: PastJob[]): Pruning {
  const groups = new Map<string, PastJob[]>();
  const keyOf = ({ id, array }: PastJob) => (array === null ? `job ${id}` : array);
  for (const job of jobs) groups.get(keyOf(job))?.push(job) ?? groups.set(keyOf(job), [job]);
  const newest = jobs.at(-1);
  const prunings = [...groups.values()].map((group) => {
    // Without the newest job, the name would mean an older one.
    const anchor = group.at(-1) === newest && jobs.some(({ isDue }) => !isDue) ? newest : undefined;
    return anchor || group.some(({ isDue }) => !isDue)
      ? pruneGroup(group, anchor)
      : { forgotten: group.map(({ id }) => id), standIns: [] };
  });
  return {
    forgotten: prunings.flatMap(({ forgotten }) => forgotten),
    standIns: prunings.flatMap(({ standIns }) => standIns),
  };
}

function pruneGroup(group: PastJob[], anchor: PastJob | undefined): Pruning {
  // A rerun takes the place of the runs before it, which must not come back into force when it is forgotten.
  const latest = new Map(group.map((job) => [job.index, job]));
  const failed = [...latest.values()].filter(({ isDue, hasFailed }) => isDue && hasFailed);
  const standIn = anchor && failed.includes(anchor) ? anchor : failed[0];
  const staysLatest = (job: PastJob | undefined) => job === anchor || job === standIn || !job?.isDue;
  const isForgotten = (job: PastJob) =>
    !staysLatest(job) || (job.hasFailed && !staysLatest(latest.get(job.index)));
  return {
    forgotten: group.filter(isForgotten).map(({ id }) => id),
    standIns: standIn && failed.length > 1 ? [standIn.id] : [],
  };
}
