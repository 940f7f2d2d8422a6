import type { Notice } from "../core/events.js";

export interface Webhook {
  url: string;
  headers: Record<string, string>;
}

export interface Hook {
  argv: string[];
  cwd: string;
}

/** One entry of the config's `notify`. */
export interface Target {
  /** Ties it to its stored events, across edits and restarts. */
  key: string;
  /** For people. It holds no part of a URL or a command that could be a secret. */
  name: string;
  to: Webhook | Hook;
  /** Event types, and reasons for ending. */
  on: string[];
  /** `null`: the state folder's own. */
  secret: string | null;
  timeoutMs: number;
}

/** Failures that need a person, and coming lapses. */
export const DEFAULT_ON = [
  "oom_killed",
  "gpu_out_of_memory",
  "vram_exceeded",
  "launch_failed",
  "quarantined",
  "stuck",
  "warning",
];

export const hears = ({ on }: Target, { type, reason }: Notice): boolean =>
  on.includes(type) || (type === "ended" && reason !== null && on.includes(reason));
