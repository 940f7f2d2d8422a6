/** A driver that runs images. This is all that the daemon and `doctor` know of one. */
import type { RuntimeName, RuntimeReading } from "../core/index.js";
import type { Parents } from "./cgroups/parents.js";
import type { ContainerLaunch, Driver, JobsBudget, Lack, Launch, LeaseLabels, Run } from "./driver.js";

export type { ContainerLaunch };

export interface RuntimeKind {
  /** What shows of it on this machine, without asking it. */
  presence(): "usable" | "forbidden" | "stopped" | "absent";
  open(scope: RuntimeScope): Runtime;
}

/** What sets one state folder's containers apart. */
export interface RuntimeScope {
  /** What they are labelled with. */
  daemon: string;
  /** Keeps a file for each. */
  folder: string;
  cgroupName: string;
  parents: Parents;
}

export interface Runtime extends Driver<ImageLaunch> {
  readonly name: RuntimeName;
  readonly connection: RuntimeHealth;
  /** Where it last said that it keeps its images, if that is on this machine. */
  readonly imageFolder: string | undefined;
  /** It last said that it runs on this kernel, and not in a virtual machine. */
  readonly isLocal: boolean;
  /** There may be a container of ours that no attempt will remove. */
  mayHaveStrays: boolean;
  hasImage(image: string): Promise<boolean>;
  pull(image: string, onProgress: (progress: PullProgress) => void, signal: AbortSignal): Promise<void>;
  /** Resolves to why its jobs cannot be held to the budget together, if they cannot. */
  holdTo(budget: JobsBudget): Promise<Lack | undefined>;
  /** The address that a server has to listen on, to be reached at ours of loopback. */
  hostToBind(network: string | null): string;
  /** Where a client takes the container's streams. */
  streamsOf(run: Run): { socket: string; id: string };
  /** Nothing, unless it answered at the last check. */
  checkup(): RuntimeReport | undefined;
  list(): Promise<Listed[]>;
  /** Leaves one alone that has begun to run meanwhile. */
  remove(listed: Listed): Promise<void>;
  /** Resolves once the containers of released attempts are removed. */
  settled(): Promise<void>;
}

export interface RuntimeHealth {
  /** As of the last check. */
  readonly reading: RuntimeReading;
  /** It has never answered, and will not until a person acts. */
  readonly isAbsent: boolean;
  /** There is no sign of it on this machine. */
  readonly isUninstalled: boolean;
  onChange: () => void;
  /** Neither rejects. The second asks again for what it said of itself. */
  check(): Promise<void>;
  readAgain(): Promise<void>;
}

/** What `doctor` tells of a runtime that answers. */
export interface RuntimeReport {
  /** Its version and where it answers, as a clause after its name. */
  summary: string;
  /** The limits that it cannot set. */
  lacks: Partial<Record<"memory" | "swap" | "cpu", Lack>>;
  quota: Quota;
  /** What is left to do before it can pass an NVIDIA card into a container. */
  nvidiaFix: string | undefined;
}

/** What holds a runtime's jobs to the CPU budget together. */
export interface Quota {
  /** Drivers that give the same here share one. */
  readonly name: string;
  /** Why it cannot be set to that, if it cannot. It changes nothing. */
  obstacleTo(centiCpus: number): Lack | undefined;
}

/** The runtime has answered, and said no. Any other error leaves open what it did. */
export class Refusal extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export const isMissing = (error: unknown): boolean => error instanceof Refusal && error.status === 404;

/** Of the layers whose download has begun. */
export interface PullProgress {
  doneBytes: number;
  totalBytes: number;
}

/** A container that carries this daemon's label. */
export interface Listed {
  id: string;
  /** As the runtime's own command shows it. */
  name: string;
  token: string;
  /** As `find` takes it. */
  handle: string;
  tenant: LeaseLabels;
  image: string;
  isRunning: boolean;
}

export type ImageLaunch = Launch & { container: ContainerLaunch };
