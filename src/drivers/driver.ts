import type { Exit } from "../core/events.js";
import type { Identity } from "../system/proc.js";

export interface Command {
  argv: string[];
  env: Record<string, string | undefined>;
  cwd: string;
  umask?: number | null;
}

export interface Driver {
  /** Whether it can prove that a whole tree has ended, rather than search for it. */
  readonly confines: boolean;
  /**
   * The command waits for `release`. Its output is appended to `logFile`, so that the work does not
   * depend on the daemon.
   */
  start(token: string, command: Command, logFile: string): Promise<Run & { release(): void }>;
  /** Takes charge of a wrapper that a client has started in its own terminal, with `exitFileOf`. */
  attach(token: string, pid: number): Promise<Run>;
  exitFileOf(token: string): string;
  /** Finds what an earlier daemon started. */
  find(token: string, handle: string): Run;
  /** Follows what hotdesk did not start: `root` with its descendants, and whatever has the token. */
  watch(token: string, root: Identity | null): Watch;
  /** Clears away what was kept for attempts other than these. */
  sweep(tokens: string[]): void;
  close(): void;
}

export interface Usage {
  memoryMib: number;
  transferredBytes: number;
  cpuMs: number;
}

/** Processes that can be looked at, and nothing more. */
export interface Watch {
  /** When the first process has ended. Others may live on. */
  readonly exited: Promise<Exit>;
  /** Looks for that now, where it would otherwise be noticed at the next poll. */
  check(): void;
  /** Every live process of it. None means that it is gone. */
  pids(): number[];
  /** Counts another process, and its descendants, as its own. */
  include(pid: number): void;
  usage(): Usage | null;
  /** When a terminal of it was last read from, by the wall clock, to within `INPUT_GRAIN_MS`. */
  inputAtMs(): number | null;
  /** Lets go of what was kept for it. */
  dispose(): void;
}

/** The kernel stamps a terminal only once in each such span, so as not to give away keystrokes. */
export const INPUT_GRAIN_MS = 8000;

/** An attempt as its driver sees it. */
export interface Run extends Watch {
  /** Stored, and given to `find` after a restart. */
  readonly handle: string;
  /** The command's own process. */
  mainPid(): number | undefined;
  /** Whether it, and nothing else, listens at `url`; `null` where that cannot be known. */
  listensAt(url: URL): boolean | null;
  terminate(signals: readonly NodeJS.Signals[]): void;
  kill(): void;
}
