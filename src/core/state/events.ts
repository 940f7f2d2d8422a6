import type { Problem } from "../../common/problem.js";
import type { BacklogEntry } from "./backlog.js";
import type { Portion } from "./claim.js";
import type { Container, RuntimeName, RuntimeReading } from "./containers.js";
import type { GpuReading, HostReading, SessionActivity } from "./hardware.js";
import type { ModelSpec, Weights } from "./model.js";
import type { CheckpointResult } from "./parking.js";
import type { Settings } from "./settings.js";
import type { OtherGrant } from "./state.js";
import type { Submission, TermChanges } from "./submission.js";
import type { Consent, OnConflict, Task } from "./task.js";
import type { Workload } from "./workload.js";

/** The state of the program that waits to start a task, or to hold it. */
export type ClientState = "running" | "suspended" | "gone";

/**
 * An exit code, or why there is none. `unstarted`: the command was never let go. `rebooted`: it ran when the machine
 * went down. `null`: it is gone, and left no code.
 */
export type Exit = number | "unstarted" | "rebooted" | null;

/** `card`: the card was full. `limit`: the engine was told to take less than it needs. */
export type OutOfMemory = "card" | "limit";

/** A kill by the kernel for memory. With no `limitMib`, it was the machine that ran out. */
export interface MemoryKill {
  limitMib: number | null;
}

/** A running container of this daemon's that the store has no record of. */
export interface Orphan extends Pick<Workload, "kind" | "name"> {
  token: string;
  container: Container;
  portions: Portion[];
  devices: string[];
  /** Used if the orphan is a session. */
  clocks: Task["clocks"];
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
      mayParkJobs?: string[] | undefined;
      limitedTo?: string;
      hasFallback?: boolean;
    }
  | { type: "hung_up"; caller: number; model: string }
  /** `models` are the models that were named, loaded or not. */
  | { type: "stop"; ids: number[]; models?: string[]; drain: boolean; message?: string }
  /** The model is to be launched anew, as its context has changed. */
  | { type: "reload"; model: string; message: string }
  | { type: "keep_loaded"; model: string; idleMs: number }
  | { type: "pause"; devices: string[] | null; forMs: number; heldBy?: string | undefined }
  /** With `heldBy`, only that holder's pause ends. */
  | { type: "resume"; devices: string[] | null; heldBy?: string }
  | { type: "submitted"; caller: number; submission: Submission }
  | { type: "extend"; caller: number; id: number; byMs: number | null; maxTimeMs: number }
  | { type: "park" | "unpark"; id: number }
  | { type: "nested_ended"; lease: string; key: string }
  | { type: "update"; caller: number; ids: number[]; changes: TermChanges }
  | { type: "requeue"; id: number; isHeld: boolean }
  | { type: "shutdown"; drain: boolean; all: boolean }
  /** A `maxAgeMs` of 0 asks for new readings even if some are under way. */
  | { type: "refresh"; maxAgeMs: number }
  | { type: "machine_fault"; fault: Problem | null }
  | { type: "other_grants"; grants: OtherGrant[] }
  // From the hardware.
  | { type: "gpus_read"; reading: GpuReading }
  | { type: "host_read"; reading: HostReading }
  | { type: "sessions_read"; sessions: ReadonlyMap<string, SessionActivity> }
  | { type: "weighed"; model: string; weights: Weights }
  /** `null`: the runtime is no longer in use. */
  | { type: "runtime_read"; driver: RuntimeName; reading: RuntimeReading | null }
  /** `key` names an image, or a model's repository. `null`: the pull is over. */
  | { type: "pulling"; key: string; progress: string | null }
  // From attempts.
  | { type: "found"; orphan: Orphan }
  | { type: "recovered"; workloads: Workload[]; backlog: BacklogEntry[] }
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
  | { type: "suspended"; token: string; failure?: string }
  | { type: "checkpoint_result"; token: string; result: CheckpointResult }
  | { type: "quarantined"; token: string; message: string }
  | { type: "gone"; token: string; exitCode?: number }
  | { type: "survived"; token: string; obstacle: string };

export type EventOf<Type> = Extract<Event, { type: Type }>;
