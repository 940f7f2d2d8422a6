import type { ContainerOptions, Device, Exit, Kind, MemoryKill, Portion } from "../core/index.js";
import type { Identity, ProcessInfo } from "../system/proc.js";
import type { User } from "../system/user.js";

export interface Command {
  argv: string[];
  /** For a container, only what is added to its image's. */
  env: Record<string, string | undefined>;
  cwd: string;
  umask?: number | null;
}

/** What an attempt is held to. `null` is only counted. */
export interface Limits {
  /** Jobs and sessions share the CPU budget as a quota. Models claim no CPU, and stay outside of it. */
  parent: "jobs" | "models";
  memoryMib: number | null;
  centiCpus: number | null;
  /** Processes and threads. */
  pids: number | null;
  /** It can pass its claim, so when memory runs out the kernel is to kill it before what cannot. */
  isKilledFirst: boolean;
}

/** What all jobs and sessions are held to together. `Infinity` is no limit. */
export interface JobsBudget {
  centiCpus: number;
  memoryMib: number;
  pids: number;
}

export const NO_LIMITS: Limits = {
  parent: "models",
  memoryMib: null,
  centiCpus: null,
  pids: null,
  isKilledFirst: false,
};

export interface Launch extends Command {
  /** Its output is appended to this. */
  logFile: string;
  limits: Limits;
  /** Set where it is not the daemon's own. */
  user?: User | undefined;
  /** Gives up a launch that is slow. */
  signal?: AbortSignal;
  container?: ContainerLaunch | undefined;
}

export interface ContainerLaunch extends ContainerOptions {
  tenant: LeaseLabels;
  /** It gets no capabilities, and can gain no privileges. */
  isConfined: boolean;
  cards: Device[];
  /** That it serves on. Unless it shares our network, that is published on our loopback. */
  port: number | null;
  /** Set if a client takes its streams. */
  client: { process: Identity; tty: boolean } | null;
}

/** What its labels say: enough to put it on the ledger again with no other record. */
export interface LeaseLabels {
  kind: Kind;
  name: string;
  portions: Portion[];
  devices: string[];
}

export interface Driver<Accepted extends Launch = Launch> {
  /** The command waits for the run's `release`. From then on it does not depend on the daemon. */
  start(token: string, launch: Accepted): Promise<Run>;
  /** Finds what an earlier daemon started. */
  find(token: string, handle: string, logFile: string): Run;
}

/** Thrown where nothing is wrong with the workload, which has to be prepared for again. */
export class NotNow extends Error {}

/** Something that the machine cannot do, and how to mend that. */
export interface Lack {
  cause: string;
  fix: string;
}

export const unenforced = (what: string, { cause }: Lack): string =>
  `Its ${what} is counted, but not enforced: ${cause}.`;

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
  /** Every live process of it that this machine shows. */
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
  /** A sentence for each limit that could not be set. */
  readonly notes: readonly string[];
  /** Its processes do not show on this machine, as in a virtual one. */
  readonly isHidden: boolean;
  /** Lets the command start. */
  release(): Promise<void>;
  /** The command's own process. */
  mainPid(): number | undefined;
  /** Whether it, and nothing else, listens at `url`; `null` where that cannot be known. */
  listensAt(url: URL): boolean | null;
  /** Whether that is sure, so that a secret of its own may be sent there. */
  ownsPort(url: URL): boolean;
  /** Once it has exited: set if the kernel killed it, or a part of it, for memory. */
  memoryKill(): MemoryKill | undefined;
  /** Its processes that this machine shows, without those that hotdesk or a runtime put around the command. */
  programs(): ProcessInfo[];
  /** Once it has exited: resolves when what it printed is in its log. */
  flushed(): Promise<void>;
  /** Signals its main program alone. */
  signal(signal: NodeJS.Signals): void;
  /** Signals all of it at once. */
  terminate(signals: readonly NodeJS.Signals[]): void;
  kill(): void;
  /** What is left of it, as a clause. Nothing, once it is proven gone. */
  remains(): string | undefined;
}
