/** A workload and its lifecycle. `transition.ts` has the legal moves between phases. */

import type { Problem } from "../../common/problem.js";
import type { Claim, PoolId } from "./claim.js";
import type { End, EndReason } from "./end.js";
import type { Lease, ParkedSuspension, Suspension } from "./lease.js";
import type { Parked, Transfer } from "./parking.js";
import type { ReadMark } from "./sensors.js";
import type { Consent, OnConflict, Task } from "./task.js";

export const KINDS = ["model", "job", "session", "reservation"] as const;
export type Kind = (typeof KINDS)[number];

/**
 * `queue` in a phase that also has a lease means that the workload has been asked for again, and waits to resume.
 * Suspension is giving up the card while the process stays alive: by an engine's own sleep (`suspending` and
 * `resuming`), or by the driver's checkpoint (`parking` and `unparking`).
 */
export type Phase =
  | { name: "queued"; queue: QueueEntry }
  | { name: "starting"; lease: Lease }
  | { name: "running"; lease: Lease }
  | { name: "draining"; lease: Lease; stop: StopRequest; drain: Drain; queue: QueueEntry | undefined }
  | {
      name: "suspending";
      lease: Lease;
      stop: StopRequest;
      suspension: Suspension;
      queue: QueueEntry | undefined;
    }
  | { name: "suspended"; lease: Lease; suspension: Suspension; queue: QueueEntry | undefined }
  | { name: "resuming"; lease: Lease; suspension: Suspension }
  | {
      name: "parking";
      lease: Lease;
      suspension: ParkedSuspension;
      transfer: Transfer;
      queue: QueueEntry | undefined;
    }
  | { name: "unparking"; lease: Lease; suspension: ParkedSuspension; transfer: Transfer }
  | { name: "stopping"; lease: Lease; stop: StopRequest }
  /** The processes survived a teardown. `retryAtMs` is `Infinity` while the next one is under way. */
  | { name: "stuck"; lease: Lease; stop: StopRequest; obstacle: string; tries: number; retryAtMs: number }
  /** The processes are gone, and the lease is kept until the readings reach `mark`. */
  | { name: "releasing"; lease: Lease; stop: StopRequest; mark: ReadMark }
  /** `lease` is the last one that the workload had, for its record. */
  | { name: "ended"; end: End; lease: Lease | undefined };

/** The states that users see. */
export const STATES = [
  "queued",
  "starting",
  "running",
  "sleeping",
  "parked",
  "stopping",
  "stuck",
  "ended",
] as const;
export type WorkloadState = (typeof STATES)[number];

const STATE_OF_PHASE: Record<Phase["name"], WorkloadState> = {
  queued: "queued",
  starting: "starting",
  running: "running",
  draining: "stopping",
  suspending: "stopping",
  suspended: "sleeping",
  resuming: "starting",
  parking: "stopping",
  unparking: "starting",
  stopping: "stopping",
  stuck: "stuck",
  releasing: "stopping",
  ended: "ended",
};

/** To a task's client, `starting` means a new attempt and `stopping` its end, so parking shows as neither. */
const STATE_OF_TASK_PHASE: typeof STATE_OF_PHASE = {
  ...STATE_OF_PHASE,
  parking: "running",
  suspended: "parked",
  unparking: "parked",
};

type PhaseData = { name: string; suspension?: Suspension } & {
  [Key in "queue" | "lease" | "stop" | "end"]?: Workload[Key];
};

/** Reading a field that may be absent is far quicker than testing for it with `in`, and the planner does so all the time. */
const dataOf = (phase: Phase): PhaseData => phase;

export type WorkloadFields = Pick<Workload, "id" | "kind" | "name" | "claim" | "createdAtMs"> &
  Partial<
    Pick<
      Workload,
      "owner" | "project" | "priority" | "queuedAtMs" | "attempts" | "exclusions" | "pinned" | "task"
    >
  >;

/** A model, job, session or reservation. The getters are read-only views of `phase`. */
export class Workload {
  readonly id: number;
  readonly kind: Kind;
  name: string;
  claim: Claim;
  /** `null` for a model, which belongs to the daemon. */
  readonly owner: string | null;
  readonly project: string | null;
  priority: number;
  readonly createdAtMs: number;
  /** When the workload last entered the queue. */
  queuedAtMs: number;
  /** How many leases the workload has been granted. */
  attempts: number;
  /** Workloads that have a key in common, such as a model's name or a fixed port, never hold leases together. */
  exclusions: string[];
  pinned: boolean;
  /** Set for everything but a model. */
  readonly task: Task | undefined;
  /** The client that would start the workload is stopped, as by Ctrl-Z, so a lease would be wasted on it. */
  isClientStopped = false;
  /** Only `transition` changes the phase. */
  readonly phase: Phase;

  constructor(fields: WorkloadFields, phase: Phase) {
    this.id = fields.id;
    this.kind = fields.kind;
    this.name = fields.name;
    this.claim = fields.claim;
    this.owner = fields.owner ?? null;
    this.project = fields.project ?? null;
    this.priority = fields.priority ?? 0;
    this.createdAtMs = fields.createdAtMs;
    this.queuedAtMs = fields.queuedAtMs ?? fields.createdAtMs;
    this.attempts = fields.attempts ?? 0;
    this.exclusions = fields.exclusions ?? [];
    this.pinned = fields.pinned ?? false;
    this.task = fields.task;
    this.phase = phase;
  }

  get state(): WorkloadState {
    const state = (this.task ? STATE_OF_TASK_PHASE : STATE_OF_PHASE)[this.phase.name];
    return state === "sleeping" && this.lease?.parking?.awaitsUnpark ? "parked" : state;
  }

  /** Set while the workload is parked, or on its way into or out of that. */
  get parked(): Parked | undefined {
    return dataOf(this.phase).suspension?.parked;
  }

  get queue(): QueueEntry | undefined {
    return dataOf(this.phase).queue;
  }

  get lease(): Lease | undefined {
    return dataOf(this.phase).lease;
  }

  get stop(): StopRequest | undefined {
    return dataOf(this.phase).stop;
  }

  get end(): End | undefined {
    return dataOf(this.phase).end;
  }
}

export type Waiter = Workload & { readonly queue: QueueEntry };
export type Holder = Workload & { readonly lease: Lease };

export interface QueueEntry {
  /** `spare` is for a preload: it takes only room that no one wants, and displaces nothing. */
  onConflict: OnConflict | "spare";
  mayReplaceJobs: Consent;
  mayParkJobs: Task["mayParkJobs"];
  limitedTo: Task["limitedTo"];
  /** The waiter is a parked session that no one has used since, so it waits as a job does. */
  isUnattended?: boolean;
  /** Orders explicit commands, so that the newest wins. 0 for a waiter that no command asked for. */
  intent: number;
  /** Breaks ties in rank, the lower first: the workload's ID, or for one that waits to resume, the next unused ID. */
  position: number;
  /** Counts the entries that this daemon has queued, and breaks ties in `position`. */
  arrival: number;
  /** How many entries of the backlog have yet to change this job. Until none has, it is not planned for. */
  pendingChanges: number;
  /** One of those entries cancels the job, so a repeated stop adds no other. */
  isBeingCancelled?: true;
  /** The checks that could refuse a launch have passed. */
  prepared: boolean;
  /** Others have been told to make room for this waiter, so no one may take that room ahead of it. */
  committed: boolean;
  /** Someone's work has been ended for this waiter, so it stays in the queue even if its caller hangs up. */
  replacedWork: boolean;
  /** The first readings that started after the waiter arrived. Nothing is decided for it on earlier ones. */
  mark: ReadMark;
  verdict: Verdict;
  /** When the verdict's code last changed. */
  verdictAtMs: number;
  /** The planner's round that last confirmed the verdict. */
  round: number;
}

/** New entries share these, which are only ever replaced, so that a large array makes less work for the garbage collector. */
const NO_MARK: ReadMark = { gpu: 0, host: 0, sessions: 0 };
const UNCHECKED: Verdict = { code: "checking", blockedBy: [], pools: [] };

export const newQueueEntry = (position: number, task?: Task): QueueEntry => ({
  onConflict: task?.onConflict ?? "wait",
  mayReplaceJobs: task?.mayReplaceJobs ?? false,
  mayParkJobs: task?.mayParkJobs,
  limitedTo: task?.limitedTo,
  intent: 0,
  position,
  arrival: 0,
  pendingChanges: 0,
  prepared: false,
  committed: false,
  replacedWork: false,
  mark: NO_MARK,
  verdict: UNCHECKED,
  verdictAtMs: 0,
  round: 0,
});

/** Why a workload waits, as the planner found. `explain/` puts it into words. */
export interface Verdict {
  code:
    | "checking"
    | "pulling"
    | "gpu_unverifiable"
    | "making_room"
    | "waiting_for_turn"
    | "waiting_for_load"
    | "behind_waiter"
    | "gpu_lease_conflict"
    | "foreign_use"
    | "start_time"
    | "dependency"
    | "held"
    /** The task's client is stopped, as by Ctrl-Z. This public code has nothing to do with the phase. */
    | "suspended"
    | "array_limit"
    | "project_limit"
    | "user_limit"
    /** A parked task's restore was called off, and is tried again shortly. */
    | "restore_deferred"
    /** The workload was accepted, and `problem` now keeps it from being admitted. */
    | "barred";
  blockedBy: Workload[];
  /** The pools that the workload could be placed on. Empty if it is not room that the workload waits for. */
  pools: PoolId[];
  untilMs?: number;
  problem?: Problem;
}

export const verdictFor = (
  code: Verdict["code"],
  blockedBy: Workload[] = [],
  pools: PoolId[] = [],
): Verdict => ({ code, blockedBy, pools });

/** Why a workload has to give up its card. */
export interface StopRequest {
  reason: EndReason;
  message: string;
  exitCode?: number | undefined;
  /** The waiter that the stop makes room for. The drain is cancelled if no one waits any more. */
  forWaiter?: Workload | undefined;
  /** A person asked for the stop, so requests that were not yet sent do not bring the model back. */
  explicit?: boolean | undefined;
  /** The command never ran, so the workload returns to the queue as if nothing had happened. */
  unstarted?: boolean | undefined;
  /** The stop reached a workload that was suspended, or on its way into or out of that. */
  wasSuspended?: boolean | undefined;
  /** Parking has ruined the attempt, so a job is queued again without using a retry. */
  lostInParking?: boolean | undefined;
  /** The job is queued again once it has stopped, without using a retry. */
  requeues?: boolean | undefined;
}

export interface Drain {
  untilMs: number;
  /** At `untilMs` even a render is cut off. */
  cuts: boolean;
  /** After the drain the workload is suspended, if that can be done, and not ended. */
  thenSuspend: boolean;
}

export const isHolder = (workload: Workload): workload is Holder =>
  workload.lease !== undefined && !workload.end;

export const isWaiter = (workload: Workload): workload is Waiter => workload.queue !== undefined;

/** The workload serves, or will once it has loaded. */
export const isUp = (workload: Workload | undefined): workload is Holder =>
  workload?.state === "running" || workload?.state === "starting";

export const isSuspended = (workload: Workload | undefined): boolean => workload?.phase.name === "suspended";

/** Some of the workload's memory may have left its card, so a reading does not show the workload's size. */
export const mayBeOffCard = ({ phase, stop }: Workload): boolean =>
  "suspension" in phase || stop?.wasSuspended === true;

/** The workload is suspended, or will be unless something goes wrong. */
export const willBeSuspended = ({ phase }: Workload): boolean =>
  phase.name === "draining"
    ? phase.drain.thenSuspend
    : phase.name === "suspending" || phase.name === "parking" || phase.name === "suspended";

/** The workload drains for a waiter, and would go back to work if that waiter left. */
export const isRevocable = ({ phase }: Workload): boolean =>
  phase.name === "draining" && phase.stop.forWaiter !== undefined && !phase.stop.wasSuspended;

/** The attempt will end, whatever happens. */
export const isEnding = (workload: Workload): boolean =>
  workload.stop !== undefined && !willBeSuspended(workload) && !isRevocable(workload);

/** The workload's room is about to be free, with nothing more to decide or wait out. */
export const isLeaving = ({ phase }: Workload): boolean =>
  phase.name === "parking"
    ? phase.transfer.awaits !== "retry"
    : phase.name === "suspending" || phase.name === "stopping" || phase.name === "releasing";

/** The workload has just been suspended, and its use of the card is still falling. */
export const isSettling = ({ phase }: Workload): boolean =>
  phase.name === "suspended" && !phase.suspension.isSettled;

export const isMakingRoom = (workload: Workload): boolean => isLeaving(workload) || isSettling(workload);

export const isTask = ({ kind }: Pick<Workload, "kind">): boolean => kind !== "model";

export const isParkedTask = (workload: Workload): workload is Holder =>
  workload.task !== undefined && workload.parked !== undefined;

/** A person is waiting for every kind of workload but a job, and a parked session that no one is using. */
export const isPersonal = ({ kind, queue }: Workload): boolean => kind !== "job" && !queue?.isUnattended;

/** The ID that users see, which for an attempt of a fleet job is that job's. */
export const idOf = (workload: {
  id: number | string;
  task?: Pick<Task, "fleetAttempt"> | null | undefined;
}): string => workload.task?.fleetAttempt?.id ?? `${workload.id}`;

export const nameOf = (workload: Workload): string => `${workload.name} (${idOf(workload)})`;

/** A refusal because other workloads hold the room. */
export interface ConflictProblem extends Problem {
  /**
   * `replaceable`: `replace` would make room, which it would not where foreign use is in the way. It would park the
   * holders in `toPark`, and end the others.
   */
  conflict: { requested: Workload; holders: Workload[]; replaceable: boolean; toPark: Workload[] };
}

export const isConflict = (problem: Problem): problem is ConflictProblem => "conflict" in problem;
