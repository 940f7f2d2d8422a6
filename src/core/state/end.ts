import type { Problem } from "../../common/problem.js";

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

/** The ends after which `--retries` gives another attempt. */
export const RETRIED: readonly EndReason[] = ["failed", "oom_killed", "launch_failed", "lost"];

/** The ends that let a dependent job run. An adopted process has no known exit code, so it only has to be gone. */
export const satisfiesAfter = (reason: EndReason): boolean => reason === "completed" || reason === "unknown";

export interface End {
  atMs: number;
  reason: EndReason;
  message: string;
  exitCode: number | null;
  /** The refusal, if the workload never left the queue. */
  problem?: Problem;
}
