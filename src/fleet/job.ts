/** A fleet job, as its origin stores and mirrors it. These shapes are part of the database's format. */
import type { AttemptJson, WorkloadJson } from "../api/answers.js";
import type { SubmitRequest } from "../api/requests.js";
import type { Claim, EndReason, Params, RuntimeName } from "../core/index.js";
import { DAY_MS } from "../system/time.js";
import type { AccessScope } from "../users/actor.js";

/** Hosts remember an attempt's token for this long, so an older attempt can no longer be stopped. */
export const TOKEN_LIFE_MS = 30 * DAY_MS;

export type FleetJobRequest = Extract<SubmitRequest, { kind: "job" }>;

/** The request, and the rights that it was made with. A request may hold secrets, so it is never mirrored. */
export interface JobTerms {
  request: FleetJobRequest;
  scope: AccessScope;
}

/** An attempt as its host last reported it. All times in this file are the wall clock's. */
export interface AttemptStatus {
  atMs: number;
  workload: WorkloadJson;
  /** `code` and `hint` are those of `why`. */
  code: string;
  hint: string | null;
  /** How long it has been parked in all, without a park that still lasts. Unset if it never was. */
  parkedMs?: number | undefined;
}

/** An attempt that has been offered to a host, and is not known to be over. */
export interface Offer {
  token: string;
  host: string;
  atMs: number;
  order: "run" | "withdraw" | "stop";
  /** Completes "… was stopped". */
  stopMessage?: string;
  /** `sinceMs` is when the attempt was first seen in that state. */
  seen: (AttemptStatus & { sinceMs: number }) | null;
}

/** A host that a job is not offered to: for good, or until a time. */
export interface HostRefusal {
  host: string;
  message: string;
  untilMs: number | null;
}

export type PastAttempt = AttemptJson & { token: string };

export interface FleetJob {
  id: string;
  origin: string;
  number: number;
  /** The number of the first job of the same submission. */
  submission: number;
  name: string;
  owner: string;
  /** The owner's uid on a system-wide origin. Stored from format 6 on, as is `mayOverlap`. */
  uid?: number | undefined;
  project: string | null;
  priority: number;
  claim: Claim;
  /** `null` is any host. */
  host: string | null;
  needs: string[];
  /** With no `driver`, any runtime will do. */
  container: { image: string; driver: RuntimeName | null } | null;
  /** `id` is that of the array's first job, which for a rerun is of an earlier submission. */
  array: { id: string; index: number; limit: number | null } | null;
  /** The jobs that have yet to complete first. */
  after: string[];
  /** The jobs of `after` may end in any way. */
  afterAny?: true | undefined;
  isHeld?: boolean | undefined;
  params?: Params | undefined;
  /** To show until a host reports its own. Stored from format 10 on. */
  timeLimitMs?: number | null | undefined;
  /** Set once an update has changed `claim` or the time limit, which then overrule the request's. */
  restated?: { memory?: boolean; cpus?: boolean; timeLimitMs?: number | null } | undefined;
  /** Set if `after` has only the first few, as at submission. `JobTable.sharedAfter` has the array's whole list. */
  sharesAfter?: true | undefined;
  /** Set if the history keeps this job to show its array's outcome, as others of it were forgotten. */
  standsForOthers?: true;
  notBeforeMs: number | null;
  retriesLeft: number;
  /** A retry may start while an earlier attempt is not known to have ended. */
  mayOverlap?: true | undefined;
  createdAtMs: number;
  offer: Offer | null;
  moves: number;
  refusals: HostRefusal[];
  /** Attempts on hosts that went silent. They are stopped when the host returns, and their results do not count. */
  abandoned: Pick<Offer, "token" | "host" | "atMs">[];
  past: PastAttempt[];
  end: {
    atMs: number;
    reason: EndReason;
    message: string;
    exitCode: number | null;
    last: WorkloadJson | null;
  } | null;
}

/** Whether the attempt's host has yet to report a lease for it. */
export const isWaiting = ({ seen }: Offer): boolean =>
  seen === null || (seen.workload.state === "queued" && seen.workload.attempt === 0);

/** Whether the job may be tried on another host while its own is silent. */
export const mayRetryElsewhere = ({ mayOverlap, retriesLeft }: FleetJob): boolean =>
  mayOverlap === true && retriesLeft > 0;

export const isNamed = ({ name, array }: FleetJob, called: string): boolean =>
  name === called || (array !== null && name === `${called}[${array.index}]`);

export const idsOf = (jobs: FleetJob[]): string[] => jobs.map(({ id }) => id);

export const describe = ({ name, id }: FleetJob): string => `${name} (${id})`;
