/**
 * When memory runs out, the kernel kills the process with the highest score: its memory in thousandths of the limit, plus
 * its `oom_score_adj`. hotdesk sets that so that the highest is in the job that is furthest over its claim.
 */

import { writeFileSync } from "node:fs";
import { clamp, sum } from "../../common/numbers.js";
import { cgroupFor, cgroupsOf } from "../../system/cgroups.js";
import { memoryKib, readText } from "../../system/proc.js";
import { succeeds } from "../../system/try.js";
import { Cgroup } from "./cgroup.js";

/** The first `oom_score_adj` of a job that can pass its claim. Other work keeps 0. */
export const KILLED_FIRST = 1000;

/** Matches a cgroup below the jobs' parent, or their slice for containers. */
const JOB_CGROUP = /\/hotdesk-\w+(\/jobs|-jobs\.slice)\//;

/** A user cannot lower a score that root has set. */
export function setOomScore(pid: number, adjustment: number): void {
  const file = `/proc/${pid}/oom_score_adj`;
  // The write fails if the process has ended.
  succeeds(() => Number(readText(file)) === adjustment || writeFileSync(file, `${adjustment}`));
}

interface JobMemory {
  usedMib: number;
  /** The job's largest process. */
  largestMib: number;
  claimMib: number;
}

interface MemoryPressure {
  /** The limit on all jobs together. */
  limitMib: number;
  /** The machine is about to run out before the jobs reach their limit, so the cause may be no job at all. */
  isMachineShort: boolean;
}

/** Makes the largest process of each job score by how far that whole job is over its claim. */
export function oomAdjustments(jobs: JobMemory[], { limitMib, isMachineShort }: MemoryPressure): number[] {
  const wanted = jobs.map(
    ({ usedMib, largestMib, claimMib }) => (1000 * (usedMib - claimMib - largestMib)) / limitMib,
  );
  const highest = Math.max(...wanted);
  return jobs.map(({ usedMib, claimMib }, nth) =>
    isMachineShort && usedMib <= claimMib
      ? 0
      : clamp(Math.round(KILLED_FIRST + (wanted[nth] ?? 0) - highest), 1, KILLED_FIRST),
  );
}

function measure(pids: number[]): Omit<JobMemory, "claimMib"> {
  const sizes = pids.map((pid) => memoryKib(pid) / 1024);
  const largestMib = Math.max(...sizes);
  const path = cgroupFor("memory", cgroupsOf(pids[sizes.indexOf(largestMib)] ?? 0))?.path;
  // Forked workers share pages, which only a cgroup counts once. A job that got no cgroup may be in a login's.
  const heldMib = path && JOB_CGROUP.test(path) ? new Cgroup(path).heldMib() : undefined;
  return { usedMib: heldMib ?? sum(sizes, (mib) => mib), largestMib };
}

export function orderOomKills(jobs: { pids: number[]; claimMib: number }[], pressure: MemoryPressure): void {
  const running = jobs.filter(({ pids }) => pids.length > 0);
  const adjustments = oomAdjustments(
    running.map(({ pids, claimMib }) => ({ ...measure(pids), claimMib })),
    pressure,
  );
  for (const [nth, { pids }] of running.entries())
    for (const pid of pids) setOomScore(pid, adjustments[nth] ?? KILLED_FIRST);
}
