import type { Problem } from "../../common/problem.js";
import type { BacklogEntry } from "./backlog.js";
import type { End, EndReason } from "./end.js";
import type { Lease } from "./lease.js";
import type { LearnedSize } from "./model.js";
import type { CheckpointCall } from "./parking.js";
import type { SensorName } from "./sensors.js";
import type { Pause } from "./state.js";
import type { SignalTarget } from "./task.js";
import type { Holder, Workload } from "./workload.js";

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
  "parking",
  "parked",
  "unparked",
] as const;

export type ProgressPhase = (typeof PROGRESS_PHASES)[number];

export interface Progress {
  phase: ProgressPhase;
  workload: Workload;
  message: string;
  reason?: EndReason | undefined;
  /** The waiter that room is being made for. */
  forWaiter?: Workload | undefined;
}

export const NOTICE_TYPES = [
  "queued",
  "ready",
  "warning",
  "overrun",
  "parked",
  "unparked",
  "stuck",
  "requeued",
  "ended",
] as const;

/** A step in a workload's life that is sent to `notify` targets. Unlike progress, a notice is stored. */
export interface Notice {
  type: (typeof NOTICE_TYPES)[number];
  workload: Workload;
  attempt: number;
  reason: EndReason | null;
  message: string;
  exitCode: number | null;
  /** Set on `queued`, as an array is queued over several turns: its size for its first job, and 0 for the others. */
  arraySize?: number | undefined;
}

/** The actions that the core asks for. The daemon carries them out in order, once the changes are stored. */
export type Effect =
  | { type: "read"; sensor: SensorName }
  | { type: "prepare"; workload: Workload }
  | { type: "launch"; holder: Holder }
  | { type: "adopt"; holder: Holder }
  | { type: "signal"; token: string; signal: string; to: SignalTarget }
  | { type: "suspend"; token: string }
  | { type: "resume"; holder: Holder }
  /** Each gets one `checkpoint_result`, and an attempt has one call under way at a time. */
  | { type: "checkpoint_call"; holder: Holder; call: CheckpointCall }
  | { type: "open"; token: string }
  | { type: "close"; token: string }
  /** Ends an attempt, and fails its requests in flight with `cause`. If `final`, its waiting requests fail too. */
  | { type: "end"; token: string; cause: Problem; final: boolean }
  | { type: "released"; token: string }
  | { type: "admit"; caller: number; holder: Holder }
  /** `within`: no lease was made, as the command runs inside the lease that it was started from. */
  | { type: "accept"; caller: number; workloads: Workload[]; within: boolean }
  | { type: "extended"; caller: number }
  | { type: "updated"; caller: number; workloads: Workload[] }
  | { type: "refuse"; caller: number; problem: Problem }
  | { type: "progress"; progress: Progress };

/** An attempt as it was when its lease was released. `id` and `name` are its workload's. */
export interface EndedAttempt extends Pick<Workload, "id" | "name"> {
  number: number;
  lease: Lease;
  end: End;
  unstarted: boolean;
}

/** Everything that has to be stored before any effect is carried out. */
export interface Changes {
  workloads: Set<Workload>;
  sizes: Map<string, LearnedSize>;
  submissions: {
    id: number;
    workloads: Workload[];
    details: unknown;
    after: number[];
    afterAny?: number[] | undefined;
  }[];
  /** The entries that were added, worked on or finished. */
  backlog: Set<BacklogEntry>;
  attempts: EndedAttempt[];
  notices: Notice[];
  pauses?: Pause[];
}

export const noChanges = (): Changes => ({
  workloads: new Set(),
  sizes: new Map(),
  submissions: [],
  backlog: new Set(),
  attempts: [],
  notices: [],
});
