import type { Claim, PoolId, Portion } from "./claim.js";
import type { ReadMark } from "./gauges.js";

export const KINDS = ["model", "job", "session", "reservation"] as const;
export type Kind = (typeof KINDS)[number];

export const STATES = ["queued", "starting", "running", "sleeping", "stopping", "stuck", "ended"] as const;
export type WorkloadState = (typeof STATES)[number];

export type EndReason =
  "failed" | "cancelled" | "evicted" | "model_idle_timeout" | "launch_failed" | "quarantined" | "lost";

export const ON_CONFLICT = ["wait", "fail", "replace", "best_effort"] as const;
export type OnConflict = (typeof ON_CONFLICT)[number];

/** The planner, the ledger and the barrier know workloads only by this shape, whatever the kind. */
export interface Workload {
  id: number;
  kind: Kind;
  name: string;
  claim: Claim;
  state: WorkloadState;
  createdAtMs: number;
  /** Workloads that have a key in common never hold leases together: a name, a fixed port. */
  exclusions: string[];
  pinned: boolean;
  queue?: QueueEntry;
  lease?: Lease;
  stop?: Stop;
  end?: End;
}

export interface QueueEntry {
  /** `spare` takes room that no one wants, and displaces nothing. */
  onConflict: OnConflict | "spare";
  /** Orders explicit commands, so that the newest wins. 0 where there was none. */
  intent: number;
  /** Set once the checks that could refuse a launch have passed. */
  prepared: boolean;
  /** Only readings from here on may decide its fate. */
  mark: ReadMark;
  verdict: Verdict;
  /** When the verdict's code last changed. */
  verdictAtMs: number;
}

/** Why a workload waits: the planner's own finding, which `why` puts into words. */
export interface Verdict {
  code:
    | "checking"
    | "gpu_unverifiable"
    | "making_room"
    | "waiting_for_turn"
    | "behind_waiter"
    | "gpu_lease_conflict"
    | "foreign_use";
  blockedBy: Workload[];
  /** The pools that it could be placed on. */
  pools: PoolId[];
  untilMs?: number;
}

export interface Lease {
  token: string;
  portions: Portion[];
  /** The UUIDs that the attempt may use. A unified device is here, and has no portion. */
  devices: string[];
  bestEffort: boolean;
  intent: number;
  grantedAtMs: number;
  /** Use at the last reading, and at most, by pool. */
  measured: Map<PoolId, number>;
  peak: Map<PoolId, number>;
  /** Its server may run outside its process tree, so the hardware cannot tell what it uses. */
  outside: boolean;
  /** It holds whole pools only because its size is unknown. */
  unsized: boolean;
  service?: Service;
}

/** A model's side of its lease, from the moment it is ready. */
export interface Service {
  loadMs: number;
  turnEndsAtMs: number;
  inFlight: number;
  lastActiveAtMs: number;
  /** It has completed a request, so an engine that loads on first use has done so. */
  served: boolean;
  /** Readings from here on show it fully loaded. */
  readyMark: ReadMark;
  /** Readings from here on show it after its first work, and give an unsized model its size. */
  sizeMark?: ReadMark;
}

/** An intent to stop, and how far the barrier has come with it. */
export interface Stop {
  reason: EndReason;
  message: string;
  /** The waiter that it makes room for. Such a drain is called off when no one waits any more. */
  forWaiter?: Workload;
  /** A person asked for it, so requests that were not yet sent do not bring the model back. */
  explicit?: boolean;
  step:
    | { name: "drain"; untilMs: number }
    | { name: "end" }
    | { name: "retry"; atMs: number }
    | { name: "read"; mark: ReadMark };
  /** Why the last try to end it failed. */
  obstacle?: string;
  tries: number;
  exitCode?: number;
}

export interface End {
  atMs: number;
  reason: EndReason;
  message: string;
  exitCode: number | null;
}

export type Waiter = Workload & { queue: QueueEntry };
export type Holder = Workload & { lease: Lease };

export const isHolder = (workload: Workload): workload is Holder => workload.lease !== undefined;

export const isDraining = (workload: Workload): boolean => workload.stop?.step.name === "drain";

/** Its room is about to be free, with nothing more to decide or wait out. */
export const isLeaving = (workload: Workload): boolean =>
  workload.state === "stopping" && !isDraining(workload);

/** It is draining for a waiter, and would go back to work if that waiter left. */
export const isRevocable = (workload: Workload): boolean =>
  isDraining(workload) && workload.stop?.forWaiter !== undefined;

export const nameOf = (workload: Workload): string => `${workload.name} (${workload.id})`;
