/** Changes a fleet job's terms, and makes the request that stands for them. */

import type { Share, TermChanges } from "../../core/index.js";
import { resized } from "../../core/index.js";
import type { FleetJob, FleetJobRequest } from "../job.js";

/** The job's fields that the changes give new values. */
export function changedFields(job: FleetJob, changes: TermChanges): Partial<FleetJob> {
  const { priority = job.priority, isHeld, size, stated, timeLimitMs, arrayLimit } = changes;
  const time = timeLimitMs !== undefined && { timeLimitMs };
  return {
    priority,
    ...time,
    ...(isHeld !== undefined && { isHeld }),
    ...(size && { claim: resized(job.claim, size) }),
    ...((size || time) && { restated: { ...job.restated, ...stated, ...time } }),
    ...(arrayLimit !== undefined && job.array && { array: { ...job.array, limit: arrayLimit } }),
  };
}

/** A copy of the job with the changes made. */
export const withChanges = (job: FleetJob, changes: TermChanges): FleetJob => ({
  ...job,
  ...changedFields(job, changes),
});

function shareText(share: Share | null): string | undefined {
  if (share === null || share === "whole") return undefined;
  return typeof share === "number" ? `${share}M` : `${share.percent}%`;
}

/** The request of a job's submission, with the terms that have changed for that job since. */
export function currentRequest({ claim, restated }: FleetJob, request: FleetJobRequest): FleetJobRequest {
  if (!restated) return request;
  const { memory, cpus, timeLimitMs } = restated;
  return {
    ...request,
    gpus: Number(claim.gpus),
    vram: shareText(claim.vram),
    device: claim.selectors,
    ...(memory !== undefined && { memory: `${memory ? claim.memoryMib : 0}M` }),
    ...(cpus !== undefined && { cpus: cpus ? claim.centiCpus / 100 : 0 }),
    ...(timeLimitMs !== undefined && { time: timeLimitMs === null ? "off" : `${timeLimitMs}ms` }),
    ...(timeLimitMs === null && { signal: undefined }),
  };
}

/** Leaves out the terms that span attempts and hosts, which the origin applies itself. */
export function requestForHost(job: FleetJob, submitted: FleetJobRequest): FleetJobRequest {
  const ofOrigin = [
    "host",
    "array",
    "array_limit",
    "after",
    "after_any",
    "at",
    "hold",
    "retries",
    "allow_overlap",
  ];
  const entries = Object.entries(currentRequest(job, submitted)).filter(
    ([field]) => !ofOrigin.includes(field),
  );
  const request = Object.fromEntries(entries) as FleetJobRequest;
  const params = Object.entries(job.params ?? {}).map(([name, value]) => [name, [value]]);
  // The host takes each attempt for a job's first.
  const earlier = job.past.at(-1)?.number ?? 0;
  const slurm = request.slurm && {
    variables: { ...request.slurm.variables, SLURM_RESTART_COUNT: `${earlier}` },
  };
  return {
    ...request,
    ...(job.params && { params: Object.fromEntries(params) }),
    ...(earlier > 0 && { append: true, slurm }),
  };
}

/** Whether more changes than the limit of an array, which holds for its running jobs too. */
export const changesOwnTerms = ({ priority, isHeld, size, timeLimitMs }: TermChanges): boolean =>
  [priority, isHeld, size, timeLimitMs].some((change) => change !== undefined);

/** Jobs that are alike in these are checked, and run again, as one. */
export const termsKeyOf = ({ submission, claim, restated, priority }: FleetJob): unknown => [
  submission,
  claim,
  restated,
  priority,
];

/** A test that is cheap enough for each job of a large array. `false` does not prove that their terms differ. */
export const sharesTerms = (a: FleetJob, b: FleetJob | undefined): boolean =>
  a.submission === b?.submission &&
  a.claim === b.claim &&
  a.priority === b.priority &&
  a.restated?.memory === b.restated?.memory &&
  a.restated?.cpus === b.restated?.cpus &&
  a.restated?.timeLimitMs === b.restated?.timeLimitMs;
