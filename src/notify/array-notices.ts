/** Turns the notices of an array's jobs into the few that a target with `arrays: summary` gets. */
import { plural, withoutIndex } from "../common/format.js";
import { arrayIdOf } from "../core/index.js";
import type { ArrayOfJob, ArrayRecords } from "./array-records.js";
import { summaryOf } from "./array-summary.js";
import type { OutgoingNotice } from "./target.js";

/** Past this the oldest entry is dropped, and its array may send that type of event once more. */
const MAX_REMEMBERED = 1000;

/** A stuck job keeps its lease until a person acts, so each one is told of by itself. */
export const isSummarized = ({ type, workload }: OutgoingNotice): boolean =>
  Boolean(workload.task?.array) && type !== "stuck";

/** A notice, or a function to call once the changes that it may tell of are stored. */
export type ArrayNotice = OutgoingNotice | (() => OutgoingNotice | undefined);

export class ArrayNotices {
  /**
   * By submission and type, the notice that was passed on, or `null` if an earlier daemon did that. The notice itself
   * is kept because it is given again after a write that failed, and then has to pass again.
   */
  private readonly firsts = new Map<string, OutgoingNotice | null>();

  /** Call before the changes that `notices` tell of are stored. */
  reduce(notices: readonly OutgoingNotice[], records: ArrayRecords): ArrayNotice[] {
    const groups = new Map<string, { notice: OutgoingNotice; array: ArrayOfJob; count: number }>();
    for (const notice of notices) {
      const { task, name } = notice.workload;
      const { arraySize } = notice;
      if (!task || arraySize === 0) continue;
      const id = arrayIdOf(task);
      const key = `${id} ${notice.type}`;
      const group = groups.get(key);
      if (group) group.count += arraySize ?? 1;
      else {
        const { submission, fleetAttempt } = task;
        const array = {
          id,
          name: withoutIndex(name),
          submission,
          isFleetAttempt: Boolean(fleetAttempt),
        };
        groups.set(key, { notice, array, count: arraySize ?? 1 });
      }
    }
    const [early, ends]: [ArrayNotice[], ArrayNotice[]] = [[], []];
    for (const { notice, array, count } of groups.values()) {
      if (notice.type === "ended") ends.push(() => endOf(array, notice, records));
      else if (notice.type === "queued") early.push(queuingOf(array, notice, count));
      else if (this.isFirst(array, notice, records)) {
        const message = `${notice.message} If other jobs of its array do the same, no message is sent.`;
        early.push({ ...notice, message });
      }
    }
    return [...early, ...ends];
  }

  private isFirst(array: ArrayOfJob, notice: OutgoingNotice, records: ArrayRecords): boolean {
    const { firsts } = this;
    const { type } = notice;
    const key = `${array.id} ${array.isFleetAttempt ? "attempts" : array.submission} ${type}`;
    if (!firsts.has(key)) {
      // Only these two types leave a trace in the store.
      const wasSent = (type === "ready" || type === "requeued") && records.hasHad(array, type);
      firsts.set(key, wasSent ? null : notice);
      const [oldest = key] = firsts.keys();
      if (firsts.size > MAX_REMEMBERED) firsts.delete(oldest);
    }
    return firsts.get(key) === notice;
  }
}

/** `like` is a notice of one of the array's jobs. */
function ofWholeArray({ id, name }: ArrayOfJob, like: OutgoingNotice): OutgoingNotice {
  const { kind, owner, project, task } = like.workload;
  return { ...like, attempt: 0, exitCode: null, workload: { id, name, kind, owner, project, task } };
}

function queuingOf(array: ArrayOfJob, like: OutgoingNotice, jobs: number): OutgoingNotice {
  const message = `${array.name} is queued, with ${plural(jobs, "job")}.`;
  return { ...ofWholeArray(array, like), message, array: { jobs, reasons: {} } };
}

function endOf(array: ArrayOfJob, like: OutgoingNotice, records: ArrayRecords): OutgoingNotice | undefined {
  const summary = summaryOf(array, records);
  if (!summary) return undefined;
  const { reason, message, jobs, reasons } = summary;
  return { ...ofWholeArray(array, like), reason, message, array: { jobs, reasons } };
}
