/** Finds workloads by Slurm's IDs, and tells of them in Slurm's words. */

import type { DetailsJson, HistoryJson, MeJson, WorkloadJson } from "../../api/answers.js";
import { refuse } from "../../client/errors.js";
import { type Transport, workloadPath } from "../../client/transport.js";
import { withoutIndex } from "../../common/format.js";
import { parseArray } from "../../config/units.js";
import type { EndReason, WorkloadState } from "../../core/index.js";
import { tryGet } from "../../system/try.js";
import { quoted } from "./getopt.js";
import { formatMemory } from "./units.js";

/** A workload, with its details where a format asks for them. */
export type Job = WorkloadJson & Partial<Pick<DetailsJson, "command" | "cwd" | "output" | "error">>;

export const PARTITION = "main";

const IDS_PER_REQUEST = 1000;
const HISTORY_PAGE = 10_000;

export const slurmIdOf = ({ id, array_id, array_index }: Job): string =>
  array_id === null ? id : `${array_id}_${array_index}`;

export const slurmNameOf = ({ name, array_id }: Job): string =>
  array_id === null ? name : withoutIndex(name);

/** The name of a job whose `--job-name` would be taken for an ID or a model. */
export const adjustedName = (name: string): string => `job-${name}`;

export const isNamed = (job: Job, names: string[]): boolean =>
  names.some((name) => [name, adjustedName(name)].includes(slurmNameOf(job)));

export const uidOf = ({ uid }: Job): number => uid ?? process.getuid?.() ?? 0;

export const isOwnedBy = (job: Job, users: string[]): boolean =>
  users.includes(job.owner) || users.includes(`${uidOf(job)}`);

export const isLive = ({ state }: Job): boolean => state !== "ended";

const LIVE_STATES: Record<Exclude<WorkloadState, "ended">, string> = {
  queued: "PENDING",
  starting: "RUNNING",
  running: "RUNNING",
  sleeping: "SUSPENDED",
  parked: "SUSPENDED",
  stopping: "COMPLETING",
  stuck: "COMPLETING",
};

const END_STATES: Record<EndReason, string> = {
  completed: "COMPLETED",
  unknown: "COMPLETED",
  cancelled: "CANCELLED",
  dependency_failed: "CANCELLED",
  evicted: "PREEMPTED",
  time_limit_exceeded: "TIMEOUT",
  model_idle_timeout: "TIMEOUT",
  session_idle_timeout: "TIMEOUT",
  session_max_lifetime_exceeded: "TIMEOUT",
  oom_killed: "OUT_OF_MEMORY",
  lost: "NODE_FAIL",
  failed: "FAILED",
  gpu_out_of_memory: "FAILED",
  vram_exceeded: "FAILED",
  launch_failed: "FAILED",
  quarantined: "FAILED",
};

/** The last few never occur here, but scripts ask for them. */
const STATE_CODES: Record<string, string> = {
  PENDING: "PD",
  RUNNING: "R",
  SUSPENDED: "S",
  COMPLETING: "CG",
  COMPLETED: "CD",
  CANCELLED: "CA",
  FAILED: "F",
  TIMEOUT: "TO",
  OUT_OF_MEMORY: "OOM",
  PREEMPTED: "PR",
  NODE_FAIL: "NF",
  CONFIGURING: "CF",
  REQUEUED: "RQ",
  RESIZING: "RS",
  BOOT_FAIL: "BF",
  DEADLINE: "DL",
};

export const stateOf = ({ state, reason }: Job): string =>
  state === "ended" ? END_STATES[reason ?? "unknown"] : LIVE_STATES[state];

export const stateCodeOf = (job: Job): string => STATE_CODES[stateOf(job)] ?? "";

export function statesNamed(words: string[]): string[] {
  const names = Object.keys(STATE_CODES);
  return words.flatMap((word) => {
    const found = names.filter((name) => [name, STATE_CODES[name], "ALL"].includes(word.toUpperCase()));
    if (found.length === 0) refuse(`${quoted(word)} is not a job state.`, `Name one of ${names.join(", ")}.`);
    return found;
  });
}

/** Any other wait is for resources. */
const REASONS: Record<string, string> = {
  held: "JobHeldUser",
  dependency: "Dependency",
  array_limit: "JobArrayTaskLimit",
  start_time: "BeginTime",
  behind_waiter: "Priority",
  project_limit: "AssocGrpResourceLimit",
  user_limit: "QOSMaxResourcePerUser",
  barred: "BadConstraints",
  checking: "None",
  failed: "NonZeroExitCode",
  time_limit_exceeded: "TimeLimit",
  oom_killed: "OutOfMemory",
  dependency_failed: "DependencyNeverSatisfied",
  launch_failed: "JobLaunchFailure",
};

export const reasonOf = ({ state, wait_code, reason }: Job): string =>
  state === "queued" ? (REASONS[wait_code ?? ""] ?? "Resources") : (REASONS[reason ?? ""] ?? "None");

/** A job that is queued again has not started, as Slurm sees it. */
export const startOf = ({ state, started_at }: Job): string | null =>
  state === "queued" ? null : started_at;

export function elapsedSecondsOf(job: Job): number {
  const start = startOf(job);
  const endMs = job.ended_at === null ? Date.now() : Date.parse(job.ended_at);
  return start === null ? 0 : Math.max(0, Math.floor((endMs - Date.parse(start)) / 1000));
}

/** `CODE:SIGNAL`. Only of a job that was stopped is it known that a code over 128 stands for a signal. */
export function exitCodeOf({ exit_code, reason }: Job): string {
  const code = exit_code ?? Number(reason === "launch_failed");
  return code > 128 && code < 160 && reason !== "failed" ? `0:${code - 128}` : `${code}:0`;
}

export const cpusOf = ({ claim }: Job): number => Math.max(1, Math.ceil(claim.cpus));

export const nodeOf = (job: Job): string => (startOf(job) === null ? "" : job.host);

export const gresOf = ({ claim }: Job): string => (claim.gpus ? `gres:gpu:${claim.gpus}` : "N/A");

export const tresOf = (job: Job): string =>
  `cpu=${cpusOf(job)},mem=${formatMemory(job.claim.memory_mib)},node=1${job.claim.gpus ? `,gres/gpu=${job.claim.gpus}` : ""}`;

export const byId = (a: Job, b: Job): number => Number(a.id) - Number(b.id);

/** A fleet job is left out, as its ID is no number. */
const isListed = ({ id, kind }: Job): boolean => (kind === "job" || kind === "session") && !id.includes(":");

export const ownName = async (to: Transport): Promise<string> => (await to.get<MeJson>("/me")).user;

export const liveJobs = async (to: Transport, filter: Record<string, string> = {}): Promise<Job[]> =>
  (await to.get<HistoryJson>(`/workloads?${new URLSearchParams(filter)}`)).workloads.filter(isListed);

/** The live jobs, and those of the history that `filter` picks. One that ends meanwhile is listed once. */
export async function liveAndEndedJobs(to: Transport, filter: Record<string, string>): Promise<Job[]> {
  const { since: _since, until: _until, ...ofLive } = filter;
  const jobs = new Map((await liveJobs(to, ofLive)).map((job) => [job.id, job]));
  for (let offset = 0, isFull = true; isFull; offset += HISTORY_PAGE) {
    const query = new URLSearchParams({ ...filter, limit: `${HISTORY_PAGE}`, offset: `${offset}` });
    const { workloads } = await to.get<HistoryJson>(`/history?${query}`);
    for (const job of workloads.filter(isListed)) jobs.set(job.id, job);
    isFull = workloads.length === HISTORY_PAGE;
  }
  return [...jobs.values()];
}

export async function withDetails(to: Transport, job: Job): Promise<Job> {
  const { command, cwd, output, error } = await to.get<DetailsJson>(workloadPath(job.id));
  return { ...job, command, cwd, output, error };
}

function parseJobId(word: string): { id: string; indices: Set<number> | undefined } {
  const [, id = "", list, one] = word.match(/^(.*?)(?:_(?:\[(.*)]|(\d+)|\*))?$/s) ?? [];
  const range = list ?? one;
  const indices = range === undefined ? undefined : tryGet(() => new Set(parseArray(range).indices));
  if (!/^\d{1,15}$/.test(id) || (range !== undefined && !indices))
    refuse(
      `${quoted(word)} is not a job's ID.`,
      "Write it like 12, 12_3 or 12_[3-9]. A step has no ID of its own here.",
    );
  return { id, indices };
}

/**
 * The jobs that each of Slurm's IDs stands for: none, if it is unknown. An array's ID is also that of its first job,
 * which means only itself by it, or `scontrol requeue $SLURM_JOB_ID` would restart the whole array.
 */
export async function findEach(
  to: Transport,
  words: string[],
  ownId = process.env.SLURM_JOB_ID ?? null,
): Promise<Job[][]> {
  const wanted = words.map(parseJobId);
  const ids = [...new Set(wanted.map(({ id }) => id))];
  const found = new Map(ids.map((id) => [id, new Map<string, Job>()]));
  for (let from = 0; from < ids.length; from += IDS_PER_REQUEST) {
    const query = ids.slice(from, from + IDS_PER_REQUEST).join(",");
    const { workloads } = await to.get<HistoryJson>(`/jobs?ids=${query}`);
    for (const job of workloads.filter(isListed))
      for (const id of [job.id, job.array_id]) found.get(id ?? "")?.set(job.id, job);
  }
  return wanted.map(({ id, indices }, nth) =>
    [...(found.get(id)?.values() ?? [])].filter((job) => {
      if (indices) return job.array_id === id && indices.has(job.array_index ?? -1);
      return words[nth] !== ownId || job.id === ownId;
    }),
  );
}

export const distinct = (jobs: Job[]): Job[] => [...new Map(jobs.map((job) => [job.id, job])).values()];

export const findJobs = async (to: Transport, words: string[]): Promise<Job[]> =>
  distinct((await findEach(to, words)).flat());

/** Tools look for Slurm's words in this message. */
export const refuseUnknownJob = (word: string): never =>
  refuse(`Invalid job id specified: there is no job ${word}.`, "`sacct` lists the jobs that have ended too.");
