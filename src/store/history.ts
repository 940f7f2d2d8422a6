/**
 * Chooses which ended jobs the history forgets. Each owner has several bounds, so that a flood of one kind pushes out
 * no other. A name must go on giving its true outcome, so one job may be kept to stand for its array or its name.
 */

import { groupedBy } from "../common/groups.js";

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
  /** In an order in which the name gives its true outcome, or none, after each. So they need not go all at once. */
  forgotten: number[];
  /** Failed jobs that stand for other failed jobs of their array too. Mark them before any job is forgotten. */
  standIns: number[];
}

/** `jobs` are all of one owner's that have one name, or are of an array that has it, in order of ID. Yields for each array. */
export function* pruningsOf(jobs: PastJob[]): Generator<Pruning> {
  const groups = groupedBy(jobs, (job) => job.array ?? job.id);
  const lastIdOf = (group: PastJob[]) => group.at(-1)?.id ?? 0;
  // Without the newest job, the name would mean an older one. So it stays with any other, or else goes with the last group.
  const anchor = jobs.some(({ isDue }) => !isDue) ? jobs.at(-1) : undefined;
  for (const group of groups.sort((a, b) => lastIdOf(a) - lastIdOf(b)))
    yield pruneGroup(group, group.at(-1) === anchor ? anchor : undefined);
}

function pruneGroup(group: PastJob[], anchor: PastJob | undefined): Pruning {
  // A rerun takes the place of the runs before it, which must not come back into force when it is forgotten.
  const latest = new Map(group.map((job) => [job.index, job]));
  const failed = [...latest.values()].filter(({ isDue, hasFailed }) => isDue && hasFailed);
  const standIn = anchor && failed.includes(anchor) ? anchor : failed[0];
  const isKeptInPart = anchor !== undefined || group.some(({ isDue }) => !isDue);
  const staysLatest = (job: PastJob | undefined) =>
    isKeptInPart && (job === anchor || job === standIn || !job?.isDue);
  const isForgotten = (job: PastJob) =>
    !staysLatest(job) || (job.hasFailed && !staysLatest(latest.get(job.index)));
  const rankOf = (job: PastJob) => (job === standIn ? 2 : latest.get(job.index) === job ? 1 : 0);
  const forgotten = group.filter(isForgotten);
  return {
    forgotten: [0, 1, 2].flatMap((rank) =>
      forgotten.filter((job) => rankOf(job) === rank).map(({ id }) => id),
    ),
    standIns: standIn && failed.length > 1 ? [standIn.id] : [],
  };
}
