/** The fleet, as the control API sees it. The fleet's code is loaded only on a host that is in one. */

import type { TermChanges } from "../core/index.js";
import type { LogOutput } from "../store/log-file.js";
import type { HistoryFilter } from "../store/store.js";
import type { Actor, Owned } from "../users/actor.js";
import type { DetailsJson, HostJson, ReceiptJson, WhyJson, WorkloadJson } from "./answers.js";
import type { SubmitRequest } from "./requests.js";
import type { RerunTerms } from "./schemas/changes.js";

export interface LogRange {
  from: number;
  tail?: number | undefined;
  follow: boolean;
}

/** For a job that was submitted here, `state` stays up to date. */
export type ChosenJob = Readonly<Pick<WorkloadJson, "id" | "name" | "project" | "state">>;

export interface FleetApi {
  /** Why this host is out of touch with the others, if it is. */
  readonly error: string | null;
  /** Hosts with another secret. */
  readonly leftOut: string[];
  hosts(): HostJson[];
  /** The fleet job that an ID or a name stands for, if that is nothing of this host's own. */
  idOf(idOrName: string, actor: Actor): string | undefined;
  submit(request: SubmitRequest, actor: Actor): Promise<ReceiptJson>;
  rerun(ids: string[], terms: RerunTerms, actor: Actor): Promise<ReceiptJson>;
  /** The jobs that this host neither holds nor queues, and how many of them wait. */
  live(maxQueued?: number): Promise<{ workloads: WorkloadJson[]; queued: number }>;
  history(filter: HistoryFilter): Promise<WorkloadJson[]>;
  /** The jobs of `owner` that have that name or are of an array that has it, ended or not, on any host. */
  named(name: string, owner: string): Promise<WorkloadJson[]>;
  show(id: string, actor: Actor): Promise<DetailsJson>;
  why(id: string, actor: Actor): Promise<Omit<WhyJson, "cause">>;
  /** The job now, and whenever it has changed, until it has ended or this host has left the fleet. */
  watch(id: string, signal: AbortSignal): Promise<AsyncIterable<WorkloadJson>>;
  log(id: string, range: LogRange, actor: Actor, signal: AbortSignal): Promise<LogOutput>;
  /** The live jobs with these IDs or names, or with none all. A name, or none, means only those of a chosen owner. */
  chosen(idsOrNames: string[], isChosenOwner: (owned: Owned) => boolean): Promise<ChosenJob[]>;
  /** Stops jobs that `chosen` gave, with no other work in between. Resolves once they have ended, to the IDs of those that were live. */
  stop(jobs: ChosenJob[], actor: Actor, signal: AbortSignal): Promise<string[]>;
  /** Changes the jobs that have not started, of those that were submitted here, and resolves to their IDs. */
  update(ids: string[], changes: TermChanges, actor: Actor, mayChangeNone: boolean): Promise<string[]>;
  /** Resolves if the job has an attempt on this host, which is then acted on like any other. Or else says where it is. */
  requireHere(id: string, actor: Actor): Promise<undefined>;
}
