/** Sums up an array: how many of its jobs stand where, and how long the rest may take. */

import { sum } from "../../common/numbers.js";
import { arrayIdOf } from "../../core/index.js";
import { nowMs } from "../../system/time.js";
import type { WorkloadJson } from "../answers.js";
import type { ApiContext } from "../route.js";
import type { ArraySummaryJson } from "../schemas/arrays.js";
import { type ArrayJob, type ArrayRef, arrayOf, membersOf } from "./arrays.js";

const MAX_SUMMARIES = 20;
/** Past this many jobs, and for a fleet's array, a `status` that is polled reuses the summaries for a while. */
const FRESH_JOBS = 1000;
const REUSE_MS = 2000;

type Member = Pick<ArrayJob, "state" | "reason" | "startedAt" | "endedAt">;

export const hasFailed = ({ state, reason }: Member): boolean =>
  state === "ended" && reason !== "completed" && reason !== "cancelled";

/** Takes each job to last as long as the completed ones did, and as many to run at a time as do now. */
function msLeft(done: Member[], running: Member[], waiting: number, wallMs: number): number | null {
  if (done.length === 0 || running.length === 0) return null;
  const meanMs = sum(done, ({ startedAt, endedAt }) => (endedAt ?? 0) - (startedAt ?? 0)) / done.length;
  const freeInMs = running
    .map(({ startedAt }) => Math.max(0, (startedAt ?? wallMs) + meanMs - wallMs))
    .sort((a, b) => a - b);
  // The waiting jobs take the running ones' places in turn, so the last to start is the last to end.
  const last = running.length + waiting - 1;
  return (freeInMs[last % running.length] ?? 0) + Math.floor(last / running.length) * meanMs;
}

export function summaryOf(array: ArrayRef, members: Member[], wallMs: number): ArraySummaryJson {
  const done = members.filter(({ state, reason }) => state === "ended" && reason === "completed");
  const running = members.filter(({ state }) => state !== "ended" && state !== "queued");
  const waiting = members.filter(({ state }) => state === "queued").length;
  const failed = members.filter(hasFailed).length;
  const leftMs = msLeft(done, running, waiting, wallMs);
  return {
    ...array,
    done: done.length,
    failed,
    cancelled: members.length - done.length - failed - running.length - waiting,
    running: running.length,
    waiting,
    seconds_left: leftMs && Math.round(leftMs / 1000),
  };
}

export class ArraySummaries {
  private readonly recent = new Map<string, { untilMs: number; summary: ArraySummaryJson }>();

  constructor(private readonly context: ApiContext) {}

  /** Of the arrays that have live jobs, those that run first. `elsewhere` are the live jobs on other hosts. */
  async ofLive(elsewhere: WorkloadJson[]): Promise<ArraySummaryJson[]> {
    for (const [id, { untilMs }] of this.recent) if (untilMs < nowMs()) this.recent.delete(id);
    const summaries: ArraySummaryJson[] = [];
    let jobsRead = 0;
    for (const array of this.liveArrays(elsewhere)) {
      const isOfFleet = array.id.includes(":");
      // An origin that cannot be asked must not keep `status` from answering.
      if (isOfFleet && this.context.fleet?.error !== null) continue;
      const earlier = this.recent.get(array.id)?.summary;
      const members = earlier ? [] : await membersOf(this.context, array);
      const summary = earlier ?? summaryOf(array, members, Date.now());
      jobsRead += members.length;
      if (!earlier && (isOfFleet || jobsRead > FRESH_JOBS))
        this.recent.set(array.id, { untilMs: nowMs() + REUSE_MS, summary });
      summaries.push(summary);
    }
    return summaries;
  }

  private liveArrays(elsewhere: WorkloadJson[]): ArrayRef[] {
    const { daemon } = this.context;
    const arrays = new Map<string, ArrayRef | undefined>();
    let lastSubmission: number | undefined;
    for (const workloads of [daemon.state.holders, daemon.state.waiters.values()])
      for (const workload of workloads) {
        // The jobs of an array come in a row.
        if (workload.task?.submission === lastSubmission) continue;
        lastSubmission = workload.task?.submission;
        const id = workload.task?.array && arrayIdOf(workload.task);
        if (id && !arrays.has(id))
          arrays.set(id, arrayOf({ array_id: id, name: workload.name, ...daemon.ownerOf(workload) }));
      }
    const lastOfEach = new Map<string, WorkloadJson>();
    for (const job of elsewhere) if (job.array_id) lastOfEach.set(job.array_id, job);
    for (const [id, job] of lastOfEach) arrays.set(id, arrayOf(job));
    return [...arrays.values()].slice(0, MAX_SUMMARIES).flatMap((array) => array ?? []);
  }
}
