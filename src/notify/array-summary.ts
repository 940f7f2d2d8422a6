/** Sums up an array whose jobs have all ended. */
import { formatList, plural } from "../common/format.js";
import { END_REASONS, type EndReason } from "../core/index.js";
import type { ArrayOfJob, ArrayRecords } from "./array-records.js";
import { clipped } from "./message.js";

/** Leaves room for the counts and the command within one chat message. */
const MAX_FAILURE_CHARACTERS = 300;

/** Each follows a count. A reason that is not here reads well as it is, like `completed`. */
const WORDS: Partial<Record<EndReason, string>> = {
  time_limit_exceeded: "ran out of time",
  oom_killed: "ran out of memory",
  gpu_out_of_memory: "ran out of GPU memory",
  vram_exceeded: "took too much VRAM",
  launch_failed: "could not start",
  dependency_failed: "had a dependency fail",
  unknown: "ended for an unknown reason",
};

export interface ArraySummary {
  /** The reason of the first failure. With none, `cancelled` if any job was, and otherwise `completed`. */
  reason: EndReason;
  message: string;
  jobs: number;
  /** How many jobs ended for each reason. */
  reasons: Partial<Record<EndReason, number>>;
}

/** Returns nothing while one of its jobs is live. */
export function summaryOf(array: ArrayOfJob, records: ArrayRecords): ArraySummary | undefined {
  if (records.isPlainlyLive(array)) return undefined;
  const runs = records.jobsOf(array);
  if (runs.some(({ reason }) => reason === null)) return undefined;
  // A rerun takes the place of the run before it.
  const latest = [...new Map(runs.map((run) => [run.index, run])).values()].sort((a, b) => a.index - b.index);
  const tally = new Map<EndReason | null, number>();
  for (const { reason } of latest) tally.set(reason, (tally.get(reason) ?? 0) + 1);
  const counts = END_REASONS.flatMap((reason) =>
    tally.has(reason) ? [[reason, tally.get(reason)] as const] : [],
  );
  const reasons: ArraySummary["reasons"] = Object.fromEntries(counts);
  // The history may have dropped the earliest jobs of a large array, but the places of the others show its size.
  const jobs = runs.reduce((most, { position }) => Math.max(most, (position ?? 0) + 1), latest.length);
  const parts = counts.map(([reason, count]) => `${count} ${WORDS[reason] ?? reason}`);
  if (jobs > latest.length) parts.push(`${jobs - latest.length} no longer in the history`);
  const sentences = [`${array.name} has ended, with ${plural(jobs, "job")}: ${formatList(parts)}.`];
  const failure = latest.find(({ reason }) => reason !== "completed" && reason !== "cancelled");
  if (failure) {
    sentences.push(
      `The first failure is job ${failure.id}: ${clipped(records.messageOf(failure.id), MAX_FAILURE_CHARACTERS)}`,
    );
    // `rerun` refuses a job whose dependency failed, until it is given a new one. It is given an ID, as the
    // array's name may mean a newer one by the time that this is read.
    if (!reasons.dependency_failed)
      sentences.push(`Run all the failed jobs again with \`hotdesk rerun ${failure.id} --failed\`.`);
  }
  const reason = failure?.reason ?? (reasons.cancelled ? "cancelled" : "completed");
  return { reason, message: sentences.join("\n"), jobs, reasons };
}
