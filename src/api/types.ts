/** The JSON of the control API, and of `--json`. Times are ISO 8601; `null` is unknown or none. */
import type { Phase } from "../core/events.js";
import type { EndReason, Kind, WorkloadState } from "../core/workload.js";

export interface ClaimJson {
  gpus: number | null;
  /** On each card. */
  vram_mib: number | null;
  memory_mib: number | null;
  cpus: number;
}

export interface WorkloadJson {
  id: string;
  kind: Kind;
  name: string;
  owner: string;
  project: string | null;
  host: string;
  state: WorkloadState;
  reason: EndReason | null;
  /** What it is doing, or how it ended, in a sentence or two. */
  message: string;
  exit_code: number | null;
  gpus: string[];
  /** As granted; until then, as stated. */
  claim: ClaimJson;
  peak: { vram_mib: number | null; memory_mib: number | null };
  best_effort: boolean;
  pinned: boolean;
  in_flight: number;
  blocked_by: string[];
  created_at: string;
  started_at: string | null;
  last_active_at: string | null;
  ended_at: string | null;
  expires_at: string | null;
}

export interface GpuJson {
  uuid: string;
  index: number;
  slice: number | null;
  name: string;
  /** Its figures are those of the host's memory. */
  unified: boolean;
  total_mib: number | null;
  used_mib: number | null;
  leased_mib: number;
  foreign_mib: number | null;
  foreign_estimated: boolean;
  /** What could be granted now. */
  free_mib: number | null;
  utilization_percent: number | null;
}

export interface StatusJson {
  gpus: GpuJson[];
  gpu_errors: string[];
  budget: {
    memory_mib: number | null;
    cpus: number | null;
    leased_memory_mib: number;
    leased_cpus: number;
    foreign_memory_mib: number;
  };
  workloads: WorkloadJson[];
  /** A `device` of `null` is the whole machine. */
  pauses: { device: string | null; until: string | null }[];
  /** Why the config as it now is on disk is not in force. */
  config_error: string | null;
  listen: string[];
}

export interface ModelJson {
  name: string;
  aliases: string[];
  engine: string | null;
  state: WorkloadState | "unloaded";
  /** Of its live workload. */
  id: string | null;
  claim: ClaimJson;
  size_source: "config" | "measured" | "unknown";
  pinned: boolean;
  preload: boolean;
  ttl_seconds: number;
}

export interface WhyJson {
  id: string | null;
  code: string;
  message: string;
  hint: string | null;
  blocked_by: string[];
}

export interface ServiceJson {
  id: string;
  kind: Kind;
  name: string;
}

export interface ProgressJson {
  phase: Phase;
  id: string;
  name: string;
  message: string;
  /** The waiter on whose behalf it happens. */
  for: ServiceJson | null;
  at: string;
}

export interface ErrorJson {
  code: string;
  message: string;
  hint: string;
  requested_service?: ServiceJson;
  holder_service?: ServiceJson | null;
  holders?: WorkloadJson[];
  recommended_actions?: { type: "replace" | "best_effort" | "cancel"; label: string }[];
}
