/** A fleet job, as its origin stores and mirrors it. These shapes are part of the database's format. */
import type { AttemptJson, WorkloadJson } from "../api/answers.js";
import type { SubmitRequest } from "../api/requests.js";
import type { Claim, EndReason, RuntimeName } from "../core/index.js";
import type { Scope } from "../users/actor.js";

export type FleetJobRequest = Extract<SubmitRequest, { kind: "job" }>;

/** What was asked for, and with which rights. It may hold secrets, so it is never mirrored. */
export interface JobTerms {
  request: FleetJobRequest;
  scope: Scope;
}

/** An attempt as its host last showed it. Times here and below are the wall clock's. */
export interface AttemptStatus {
  atMs: number;
  workload: WorkloadJson;
  /** Of `why`. */
  code: string;
  hint: string | null;
}

/** An attempt that has been offered to a host, and is not known to be over. */
export interface Offer {
  token: string;
  host: string;
  atMs: number;
  order: "run" | "withdraw" | "stop";
  /** Completes "… was stopped". */
  stopMessage?: string;
  /** `sinceMs` is when it was first seen in that state. */
  seen: (AttemptStatus & { sinceMs: number }) | null;
}

/** A host that a job is not offered to: for good, or until a time. */
export interface HostRefusal {
  host: string;
  message: string;
  untilMs: number | null;
}

export interface FleetJob {
  id: string;
  origin: string;
  number: number;
  /** The number of the first job that was submitted with it. */
  submission: number;
  name: string;
  owner: string;
  /** Its owner's on its origin, if that is a system-wide daemon. From format 6 on, as is `mayOverlap`. */
  uid?: number;
  project: string | null;
  priority: number;
  claim: Claim;
  /** `null` is any. */
  host: string | null;
  needs: string[];
  /** With no `driver`, any runtime will do. */
  container: { image: string; driver: RuntimeName | null } | null;
  /** `id` is that of its first job, which for a rerun is of an earlier submission. */
  array: { id: string; index: number; limit: number | null } | null;
  /** The jobs that have yet to complete first. */
  after: string[];
  /** Its `after` has only the first few, as they were at submission. The book has the list, once for its whole array. */
  sharesAfter?: true;
  /** As on a task. */
  standsForOthers?: true;
  notBeforeMs: number | null;
  retriesLeft: number;
  /** A retry may start while an earlier attempt is not known to have ended. */
  mayOverlap?: true;
  createdAtMs: number;
  offer: Offer | null;
  moves: number;
  refusals: HostRefusal[];
  /** Attempts on hosts that went silent. They are stopped when the host returns, and their results do not count. */
  abandoned: Pick<Offer, "token" | "host" | "atMs">[];
  past: (AttemptJson & { token: string })[];
  end: {
    atMs: number;
    reason: EndReason;
    message: string;
    exitCode: number | null;
    last: WorkloadJson | null;
  } | null;
}

/** Its host has not said that it was granted a lease. */
export const isWaiting = ({ seen }: Offer): boolean =>
  seen === null || (seen.workload.state === "queued" && seen.workload.attempt === 0);

/** Whether it is tried on another host while its own is silent. */
export const mayRetryElsewhere = ({ mayOverlap, retriesLeft }: FleetJob): boolean =>
  mayOverlap === true && retriesLeft > 0;

export const isNamed = ({ name, array }: FleetJob, called: string): boolean =>
  name === called || (array !== null && name === `${called}[${array.index}]`);

export const describe = ({ name, id }: FleetJob): string => `${name} (${id})`;
