import type { GaugeName } from "./gauges.js";
import type { GpuReading, HostReading } from "./hardware.js";
import type { Problem } from "./problem.js";
import type { LearnedSize, ModelSpec, Pause, Settings, Weights } from "./state.js";
import type { Holder, OnConflict, Workload } from "./workload.js";

/** Everything that can happen to the core. An event that names an old token changes nothing. */
export type Event =
  // From people and programs.
  | { type: "configured"; settings: Settings; models: ModelSpec[] }
  | { type: "called"; caller: number; model: string; onConflict: OnConflict | null }
  | { type: "hung_up"; caller: number; model: string }
  | { type: "stop"; ids: number[]; drain: boolean }
  | { type: "pause"; devices: string[] | null; forMs: number }
  | { type: "resume"; devices: string[] | null }
  | { type: "shutdown"; drain: boolean }
  | { type: "refresh"; maxAgeMs: number }
  // From the hardware.
  | { type: "gpus_read"; reading: GpuReading }
  | { type: "host_read"; reading: HostReading }
  // From attempts.
  | { type: "left_over"; holder: Holder }
  | { type: "prepared"; id: number; weights: Weights }
  | { type: "unlaunchable"; id: number; problem: Problem }
  | { type: "ready"; token: string; outside: boolean }
  | { type: "activity"; token: string; inFlight: number; lastActiveAtMs: number; served: boolean }
  | { type: "failed"; token: string; message: string; exitCode?: number }
  | { type: "unreachable"; token: string }
  | { type: "gone"; token: string }
  | { type: "survived"; token: string; obstacle: string };

export const PHASES = ["stopping", "stopped", "launching", "waiting", "ready", "error", "cancelled"] as const;
export type Phase = (typeof PHASES)[number];

export interface Progress {
  phase: Phase;
  workload: Workload;
  message: string;
  /** The waiter on whose behalf it happens. */
  forWaiter?: Workload | undefined;
}

/** What the core wants done, in order, once its changes are stored. */
export type Effect =
  | { type: "read"; gauge: GaugeName }
  | { type: "prepare"; workload: Workload }
  | { type: "launch"; holder: Holder }
  | { type: "open"; token: string }
  | { type: "close"; token: string }
  /** Fail what is in flight with `cause` (if `final`, what waits at its door too), and end it. */
  | { type: "end"; token: string; cause: Problem; final: boolean }
  | { type: "released"; token: string }
  | { type: "admit"; caller: number; holder: Holder }
  | { type: "refuse"; caller: number; problem: Problem }
  | { type: "progress"; progress: Progress };

/** What has to be stored before any effect is carried out. */
export interface Changes {
  workloads: Set<Workload>;
  sizes: Map<string, LearnedSize>;
  pauses?: Pause[];
}
