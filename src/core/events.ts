import type { Problem } from "../common/problem.js";
import type { Portion } from "./claim.js";
import type { SensorName } from "./gauges.js";
import type { GpuReading, HostReading, SessionActivity } from "./hardware.js";
import type { OtherGrant } from "./other-daemons.js";
import type { Container, RuntimeName, RuntimeReading } from "./runtimes.js";
import type { LearnedSize, ModelSpec, Pause, Settings, Weights } from "./state.js";
import type { Consent, End, EndReason, Holder, NestedRun, OnConflict, Task, Workload } from "./workload.js";

/** Of the program that waits to start a task, or to hold it. */
export type ClientState = "running" | "suspended" | "gone";

/**
 * `unstarted`: its wrapper was never told to go. `rebooted`: it ran when the machine went down.
 * `null`: it is gone, and left no exit code.
 */
export type Exit = number | "unstarted" | "rebooted" | null;

/** `card`: it was full. `limit`: what the engine was told that it may take is too little. */
export type OutOfMemory = "card" | "limit";

/** The kernel killed it for memory. With no limit of its own, it was the machine that ran out. */
export interface MemoryKill {
  limitMib: number | null;
}

/** A container of ours that runs, and that the store knows nothing of. */
export interface Orphan extends Pick<Workload, "kind" | "name"> {
  token: string;
  container: Container;
  portions: Portion[];
  devices: string[];
  /** For a session. */
  clocks: Task["clocks"];
  details: unknown;
}

export interface Submission
  extends Pick<Workload, "kind" | "name" | "claim" | "owner" | "project" | "priority"> {
  task: Omit<Task, "submission" | "array">;
  array: { indices: number[]; limit: number | null } | null;
  /** The jobs of `task.after` that had ended, and not completed, when it was sent. */
  failedAfter: number[];
  /** Set if it may run in the lease of `task.parent`. Its claim has only what was stated. */
  withinParent: Omit<NestedRun, "share"> | null;
  /** Its command and the like: stored with it, and none of the core's business. */
  details: unknown;
}

/** Everything that can happen to the core. An event that names an old token changes nothing. */
export type Event =
  // From people and programs.
  | { type: "configured"; settings: Settings; models: ModelSpec[] }
  | {
      type: "called";
      caller: number;
      model: string;
      onConflict: OnConflict | null;
      mayReplaceJobs?: Consent;
      limitedTo?: string;
    }
  | { type: "hung_up"; caller: number; model: string }
  /** `models` are those that were named, loaded or not. */
  | { type: "stop"; ids: number[]; models?: string[]; drain: boolean; message?: string }
  | { type: "pause"; devices: string[] | null; forMs: number }
  | { type: "resume"; devices: string[] | null }
  | { type: "submitted"; caller: number; submission: Submission }
  | { type: "extend"; caller: number; id: number; byMs: number | null; maxTimeMs: number }
  | { type: "nested_ended"; lease: string; key: string }
  | { type: "reprioritize"; id: number; priority: number }
  | { type: "shutdown"; drain: boolean; all: boolean }
  | { type: "refresh"; maxAgeMs: number }
  | { type: "machine_fault"; fault: Problem | null }
  | { type: "other_grants"; grants: OtherGrant[] }
  // From the hardware.
  | { type: "gpus_read"; reading: GpuReading }
  | { type: "host_read"; reading: HostReading }
  | { type: "sessions_read"; sessions: ReadonlyMap<string, SessionActivity> }
  | { type: "weighed"; model: string; weights: Weights }
  /** `null`: it is no longer in use. */
  | { type: "runtime_read"; driver: RuntimeName; reading: RuntimeReading | null }
  /** `null`: the pull is over. */
  | { type: "pulling"; container: Container; progress: string | null }
  // From attempts.
  | { type: "found"; orphan: Orphan }
  | { type: "recovered"; workloads: Workload[] }
  | { type: "client"; id: number; is: ClientState }
  | { type: "prepared"; id: number }
  | { type: "started"; token: string }
  | { type: "noted"; token: string; note: string }
  | { type: "exited"; token: string; exitCode: Exit; memoryKill?: MemoryKill | undefined }
  | { type: "unlaunchable"; id: number; problem: Problem }
  | { type: "ready"; token: string; outside: boolean }
  | {
      type: "activity";
      token: string;
      inFlight: number;
      lastActiveAtMs: number;
      served: boolean;
      renders?: boolean;
    }
  | {
      type: "failed";
      token: string;
      message: string;
      exitCode?: number;
      outOfMemory?: OutOfMemory | undefined;
      /** Another launch on the same claim may succeed. */
      isRetryable?: boolean;
      memoryKill?: MemoryKill | undefined;
    }
  | { type: "slept"; token: string; failure?: string }
  | { type: "quarantined"; token: string; message: string }
  | { type: "gone"; token: string; exitCode?: number }
  | { type: "survived"; token: string; obstacle: string };

export type EventOf<Type> = Extract<Event, { type: Type }>;

export const PROGRESS_PHASES = [
  "stopping",
  "stopped",
  "launching",
  "waiting",
  "ready",
  "error",
  "cancelled",
  "queued",
  "warning",
  "sleeping",
] as const;
export type ProgressPhase = (typeof PROGRESS_PHASES)[number];

export interface Progress {
  phase: ProgressPhase;
  workload: Workload;
  message: string;
  reason?: EndReason | undefined;
  /** The waiter on whose behalf it happens. */
  forWaiter?: Workload | undefined;
}

export const NOTICE_TYPES = ["queued", "ready", "warning", "overrun", "stuck", "requeued", "ended"] as const;

/** A step in a workload's life that a `notify` target can hear of. Unlike progress, it is stored. */
export interface Notice {
  type: (typeof NOTICE_TYPES)[number];
  workload: Workload;
  attempt: number;
  reason: EndReason | null;
  message: string;
  exitCode: number | null;
}

/** What the core wants done, in order, once its changes are stored. */
export type Effect =
  | { type: "read"; sensor: SensorName }
  | { type: "prepare"; workload: Workload }
  | { type: "launch"; holder: Holder }
  | { type: "adopt"; holder: Holder }
  | { type: "signal"; token: string; signal: string }
  | { type: "sleep"; token: string }
  | { type: "wake"; holder: Holder }
  | { type: "open"; token: string }
  | { type: "close"; token: string }
  /** Fail what is in flight with `cause` (if `final`, what waits at its door too), and end it. */
  | { type: "end"; token: string; cause: Problem; final: boolean }
  | { type: "released"; token: string }
  | { type: "admit"; caller: number; holder: Holder }
  /** `within`: no lease was made, as the one that it came from will do. */
  | { type: "accept"; caller: number; workloads: Workload[]; within: boolean }
  | { type: "extended"; caller: number }
  | { type: "refuse"; caller: number; problem: Problem }
  | { type: "progress"; progress: Progress };

/** What has to be stored before any effect is carried out. */
export interface Changes {
  workloads: Set<Workload>;
  sizes: Map<string, LearnedSize>;
  submissions: { id: number; details: unknown; after: number[] }[];
  /** Each as it was when its lease was released. */
  attempts: (Holder & { end: End })[];
  notices: Notice[];
  pauses?: Pause[];
}

export const noChanges = (): Changes => ({
  workloads: new Set(),
  sizes: new Map(),
  submissions: [],
  attempts: [],
  notices: [],
});
