import { basename } from "node:path";
import { END_REASONS, NOTICE_TYPES, type Notice, type Task, type Workload } from "../core/index.js";
import { owns } from "../users/actor.js";

export interface Webhook {
  url: string;
  headers: Record<string, string>;
}

export interface Hook {
  argv: string[];
  cwd: string;
  /** The command's PATH, if not the daemon's. */
  path?: string;
}

/** One entry of the config's `notify`, or one that a user has added. */
export interface NotifyTarget {
  /** Ties the target to its stored events, across edits and restarts. */
  key: string;
  /** Shown to people, so never holds a part of a URL or a command that could be a secret. */
  name: string;
  to: Webhook | Hook;
  /** Event types, and reasons for ending. */
  on: string[];
  /** `null` is the state folder's secret. */
  secret: string | null;
  timeoutMs: number;
  /** Set for a user's own target, which hears only of their workloads and runs as them. */
  of?: { owner: string; uid: number };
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

/** Warnings, and every end that the user has not asked for. */
export const DEFAULT_OWN_ON = [
  "warning",
  "overrun",
  "stuck",
  ...END_REASONS.filter((one) => one !== "cancelled"),
];

export const KNOWN_ON = [...new Set([...NOTICE_TYPES, ...END_REASONS, ...DEFAULT_ON, "gap"])];

/** A notice, of a workload of this host or of a fleet job. */
export interface OutgoingNotice extends Omit<Notice, "workload"> {
  workload: Pick<Workload, "kind" | "name" | "owner" | "project"> & {
    id: number | string;
    task?: Pick<Task, "uid" | "fleetAttempt"> | undefined;
  };
}

export const hears = ({ on, of }: NotifyTarget, { type, reason, workload }: OutgoingNotice): boolean =>
  (!of || owns({ name: of.owner, uid: of.uid }, { owner: workload.owner ?? "", uid: workload.task?.uid })) &&
  (on.includes(type) || (type === "ended" && reason !== null && on.includes(reason)));

export const nameOf = (to: Webhook | Hook): string =>
  "url" in to ? new URL(to.url).origin : basename(to.argv[0] ?? "");
