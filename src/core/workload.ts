import type { Problem } from "../common/problem.js";
import type { Claim, PoolId, Portion } from "./claim.js";
import type { ReadMark } from "./gauges.js";
import type { Container } from "./runtimes.js";

export const KINDS = ["model", "job", "session", "reservation"] as const;
export type Kind = (typeof KINDS)[number];

export const STATES = ["queued", "starting", "running", "sleeping", "stopping", "stuck", "ended"] as const;
export type WorkloadState = (typeof STATES)[number];

export const END_REASONS = [
  "completed",
  "failed",
  "cancelled",
  "evicted",
  "model_idle_timeout",
  "session_idle_timeout",
  "session_max_lifetime_exceeded",
  "time_limit_exceeded",
  "oom_killed",
  "gpu_out_of_memory",
  "vram_exceeded",
  "launch_failed",
  "quarantined",
  "dependency_failed",
  "lost",
  "unknown",
] as const;
export type EndReason = (typeof END_REASONS)[number];

/** The ends that `retries` give another attempt. */
export const RETRIED: readonly EndReason[] = ["failed", "oom_killed", "launch_failed", "lost"];

/** The ends that let a job run which waits for it. An adopted process has only to be gone. */
export const satisfiesAfter = (reason: EndReason): boolean => reason === "completed" || reason === "unknown";

export const ON_CONFLICT = ["wait", "fail", "replace", "best_effort"] as const;
export type OnConflict = (typeof ON_CONFLICT)[number];

/** The jobs, sessions and reservations that a `replace` may end: any, none, or those with these IDs. */
export type Consent = boolean | string[];

/** The planner, the ledger and the barrier know workloads only by this shape, whatever the kind. */
export interface Workload {
  id: number;
  kind: Kind;
  name: string;
  claim: Claim;
  state: WorkloadState;
  /** `null` is the daemon's own, as a model is. */
  owner: string | null;
  project: string | null;
  priority: number;
  createdAtMs: number;
  /** When it last entered the queue. */
  queuedAtMs: number;
  /** How many leases it has been granted. */
  attempts: number;
  /** Workloads that have a key in common never hold leases together: a name, a fixed port. */
  exclusions: string[];
  pinned: boolean;
  /** Everything but a model has one. */
  task?: Task;
  /** The client that would start it is stopped, as by Ctrl-Z, so a lease would be wasted on it. */
  suspended?: boolean;
  /** Someone's work has been ended to make room for it, so it goes on even if its caller hangs up, and gets its turn. */
  replacedWork?: boolean;
  queue?: QueueEntry;
  lease?: Lease;
  stop?: StopRequest;
  end?: End;
}

/** The terms that a job, session or reservation was submitted on. Plain data, stored as it is. */
export interface Task {
  /** The ID of the first workload of its submission. An array's jobs share it. */
  submission: number;
  /** Who starts its process: the daemon, the submitter in their terminal, or no one. */
  start: "daemon" | "client" | "none";
  onConflict: OnConflict;
  mayReplaceJobs: Consent;
  /** It evicts nothing, not even an idle model. */
  freeRoomOnly?: true;
  /** Its owner's, on a system-wide daemon. */
  uid?: number;
  /** Set unless an admin asked: its `replace` ends only the work with this `ownerKey`, and passes no one in the queue. */
  limitedTo?: string;
  /** A job's time limit, or a reservation's term. */
  timeLimitMs: number | null;
  /** Of a session or a reservation. */
  clocks: { idleMs: number | null; maxMs: number | null } | null;
  notBeforeWallMs: number | null;
  /** The jobs that have to complete first. It is emptied once all have. */
  after: number[];
  array: { index: number; limit: number | null } | null;
  /** Set if its array is not its own submission: it is a rerun, or an attempt of a fleet job. */
  arrayId?: string;
  needs: string[];
  retriesLeft: number;
  preemptible: boolean;
  preemptions: number;
  killAfterMs: number | null;
  /** Sent to its main program this long before its time limit. */
  warningSignal?: { name: string; number: number; beforeMs: number };
  /** It is an editor's notebook kernel, which cannot wait, and is restarted by starting another. */
  isKernel?: true;
  /** Set in the history, on the one job that keeps its array's outcome after others of it were forgotten. */
  standsForOthers?: true;
  /** The token of the lease that it was submitted from within. */
  parent: string | null;
  /** It is running already, and only has to be put on the ledger. */
  adopted: boolean;
  container?: Container;
  /** Set if it is an attempt of a fleet job: that job's ID, and the token that its origin offered it under. */
  fleetAttempt?: { id: string; origin: string; token: string };
}

export const PLAIN_TASK: Omit<Task, "submission" | "array"> = {
  start: "none",
  onConflict: "wait",
  mayReplaceJobs: false,
  timeLimitMs: null,
  clocks: null,
  notBeforeWallMs: null,
  after: [],
  needs: [],
  retriesLeft: 0,
  preemptible: false,
  preemptions: 0,
  killAfterMs: null,
  parent: null,
  adopted: false,
};

export interface QueueEntry {
  /** `spare` takes room that no one wants, and displaces nothing. */
  onConflict: OnConflict | "spare";
  mayReplaceJobs: Consent;
  limitedTo?: string | undefined;
  /** Orders explicit commands, so that the newest wins. 0 where there was none. */
  intent: number;
  /** Set once the checks that could refuse a launch have passed. */
  prepared: boolean;
  /** Others have been told to make room for it, so no one may take that room ahead of it. */
  committed: boolean;
  /** Only readings from here on may decide its fate. */
  mark: ReadMark;
  verdict: Verdict;
  /** When the verdict's code last changed, and the planner's round that last confirmed it. */
  verdictAtMs: number;
  round: number;
}

/** Why a workload waits: the planner's own finding, which `why` puts into words. */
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
    | "suspended"
    | "array_limit"
    | "project_limit"
    | "user_limit"
    /** By `problem`, which would refuse it if it were submitted now. */
    | "barred";
  blockedBy: Workload[];
  /** The pools that it could be placed on. */
  pools: PoolId[];
  untilMs?: number;
  problem?: Problem;
}

export interface Lease {
  token: string;
  portions: Portion[];
  /** The UUIDs that the attempt may use. A unified device is here, and has no portion. */
  devices: string[];
  bestEffort: boolean;
  intent: number;
  grantedAtMs: number;
  /** Use at the last reading, and at most, by pool. */
  measured: Map<PoolId, number>;
  peak: Map<PoolId, number>;
  /** Its server may run outside its process tree, so the hardware cannot tell what it uses. */
  outside: boolean;
  container?: Container;
  /** For its record: each limit that could not be enforced, and that it outgrew its claim. */
  notes?: string[];
  /** It has taken more of a card than it stated. */
  overran?: true;
  /** The last overrun that was seen on one of its cards. */
  overrunBeside?: { facts: string; atMs: number };
  /** The `endsAtMs` that its warning signal was sent for. `extend` makes another one due. */
  signalledForMs?: number;
  nested?: NestedRun[];
  /** Of the config that a model was launched from. */
  fingerprint?: string;
  /** The state's `driverReportsOurPids` at its grant, for a later daemon that finds it with nothing allocated. */
  driverReportsOurPids: boolean;
  /** It holds whole pools only because its size is unknown. */
  unsized: boolean;
  /** Its size is to be learned though it had one: a mere estimate, or a stated one that proved too small. */
  provisional?: "estimate" | "retry";
  /** When its time limit or term runs out. */
  endsAtMs: number | null;
  /** The IDs of the waiters whose held room it is in. */
  borrowedFrom: number[];
  /** Readings before this one know nothing of it. */
  grantMark?: ReadMark;
  /** Readings from here on were begun after it was running, and show a model fully loaded. */
  readyMark?: ReadMark;
  service?: ServiceState;
  slumber?: Slumber;
  idle?: IdleClock;
}

/** A `hotdesk run` inside a lease. Plain data, stored as it is. */
export interface NestedRun {
  /** Names the process that asked. */
  key: string;
  /** The key of the run that it was started from, if that is one too. */
  within: string | null;
  claim: Claim;
  /** `null` while it waits. */
  share: NestedShare | null;
}

export type NestedShare = Pick<Lease, "portions" | "devices">;

/** From when a model is asked to sleep until it is awake again. Plain data, stored as it is. */
export interface Slumber {
  phase: "asked" | "settling" | "asleep" | "waking";
  sinceMs: number;
  /** Its portions before, and what it used of each. */
  awake: (Portion & { usedMib: number })[];
  /** Of the stop that it stands in for. */
  reason: EndReason;
  message: string;
}

/** A session's or a reservation's side of its lease. Only a person's work moves it. */
export interface IdleClock {
  lastActiveAtMs: number;
  /** `extend` keeps it until the first, and until the second even if its room is wanted. */
  keptUntilMs: number;
  firmUntilMs: number;
  wantedSinceMs?: number;
  wantedUntilMs?: number;
  /** The lapse that its holder has been warned of. */
  warning?: { reason: EndReason; message: string };
  /** It lapses only on readings from here on, which were taken after its time ran out. */
  lapseMark?: ReadMark;
  sample?: {
    atMs: number;
    cpuMs: number | null;
    vramMib: number;
    busySinceMs: number | null;
    unknown: boolean;
  };
  savedAtMs?: number;
}

/** A model's side of its lease, from the moment it is ready. */
export interface ServiceState {
  loadMs: number;
  turnEndsAtMs: number;
  inFlight: number;
  lastActiveAtMs: number;
  /** When it was last active, as a later daemon would find it. */
  savedActiveAtMs: number;
  /** Its engine reports work that has to be let finish. */
  renders?: boolean;
  /** It has completed a request, so an engine that loads on first use has done so. */
  served: boolean;
  /** Readings from here on show it after its first work, and give an unsized model its size. */
  sizeMark?: ReadMark;
}

/** An intent to stop, and how far the barrier has come with it. */
export interface StopRequest {
  reason: EndReason;
  message: string;
  /** The waiter that it makes room for. Such a drain is called off when no one waits any more. */
  forWaiter?: Workload;
  /** A person asked for it, so requests that were not yet sent do not bring the model back. */
  explicit?: boolean;
  /** Its command was never let go, so it returns to the queue as if nothing had happened. */
  unstarted?: boolean;
  /** After the drain it is put to sleep, if that can be done. */
  toSleep?: boolean;
  step:
    | { name: "drain"; untilMs: number; cuts: boolean }
    | { name: "sleep" }
    | { name: "end" }
    | { name: "retry"; atMs: number }
    | { name: "read"; mark: ReadMark };
  /** Why the last try to end it failed. */
  obstacle?: string;
  tries: number;
  exitCode?: number;
}

export interface End {
  atMs: number;
  reason: EndReason;
  message: string;
  exitCode: number | null;
  /** What it was refused with, if it never left the queue. */
  problem?: Problem;
}

export type Waiter = Workload & { queue: QueueEntry };
export type Holder = Workload & { lease: Lease };

export const isHolder = (workload: Workload): workload is Holder => workload.lease !== undefined;

export const isDraining = (workload: Workload): boolean => workload.stop?.step.name === "drain";

/** Its room is about to be free, with nothing more to decide or wait out. */
export const isLeaving = (workload: Workload): boolean =>
  workload.state === "stopping" && !isDraining(workload);

/** The same, or it has just gone to sleep and its memory is still falling. */
export const isMakingRoom = (workload: Workload): boolean =>
  isLeaving(workload) || (workload.state === "sleeping" && workload.lease?.slumber?.phase === "settling");

/** It will end, whatever happens. */
export const isEnding = (workload: Workload): boolean =>
  workload.stop !== undefined && !workload.stop.toSleep && !isRevocable(workload);

/** It serves, or will once it has loaded. */
export const isUp = (workload: Workload | undefined): workload is Holder =>
  workload?.state === "running" || workload?.state === "starting";

/** It is draining for a waiter, and would go back to work if that waiter left. One that slept has none. */
export const isRevocable = (workload: Workload): boolean =>
  isDraining(workload) && workload.stop?.forWaiter !== undefined && !workload.lease?.slumber;

export const isTask = ({ kind }: Pick<Workload, "kind">): boolean => kind !== "model";

/** A person waits for anything but a job. */
export const isPersonal = ({ kind }: Pick<Workload, "kind">): boolean => kind !== "job";

/** Tells a user from an earlier account with the same name. It is stored, in tasks and in front of idempotency keys. */
export const accountKey = (name: string | null, uid: number): string => `${name}:${uid}`;

export const ownerKey = ({
  owner,
  task,
}: {
  owner: string | null;
  task?: Pick<Task, "uid">;
}): string | null => (task?.uid === undefined ? owner : accountKey(owner, task.uid));

/** An adopted process is never signalled, so to end its lease would free nothing. */
export const mayReplace = ({ limitedTo }: QueueEntry, holder: Workload): boolean =>
  holder.state !== "stuck" &&
  !holder.task?.adopted &&
  (limitedTo === undefined || limitedTo === ownerKey(holder));

/** The ID that people know it by. */
export const idOf = ({
  id,
  task,
}: {
  id: number | string;
  task?: Pick<Task, "fleetAttempt"> | null | undefined;
}): string => task?.fleetAttempt?.id ?? `${id}`;

export const arrayIdOf = ({ arrayId, submission }: Task): string => arrayId ?? `${submission}`;

export const nameOf = (workload: Workload): string => `${workload.name} (${idOf(workload)})`;

/** A refusal because other workloads hold the room. */
export interface ConflictProblem extends Problem {
  conflict: {
    requested: Workload;
    holders: Workload[];
    /** Whether ending the holders would make room. It would not where foreign use is in the way. */
    replaceable: boolean;
  };
}

export const isConflict = (problem: Problem): problem is ConflictProblem => "conflict" in problem;
