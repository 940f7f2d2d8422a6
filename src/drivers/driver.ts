export interface Command {
  argv: string[];
  env: Record<string, string | undefined>;
  cwd: string;
}

export interface Driver {
  /** Whether it can prove that a whole tree has ended, rather than search for it. */
  readonly confines: boolean;
  /** Output is appended to `logFile`, so that the work does not depend on the daemon. */
  start(token: string, command: Command, logFile: string): Promise<Run>;
  /** Finds what an earlier daemon started. `handle` is `null` if it died before storing one. */
  find(token: string, handle: string | null): Run;
  close(): void;
}

/** An attempt as its driver sees it. */
export interface Run {
  /** Stored, and given to `find` after a restart. */
  readonly handle: string;
  /** The command's exit code, 128 plus a signal, or `null` if it is lost. Workers may live on. */
  readonly exited: Promise<number | null>;
  /** Every live process of it. None means that it is gone. */
  pids(): number[];
  /** The command's own process. */
  mainPid(): number | undefined;
  usage(): { memoryMib: number; transferredBytes: number } | null;
  /** Whether it, and nothing else, listens at `url`; `null` where that cannot be known. */
  listensAt(url: URL): boolean | null;
  terminate(): void;
  kill(): void;
  /** Removes what was kept for it, once it is gone. */
  dispose(): void;
}
