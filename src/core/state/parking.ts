/** Parking: NVIDIA's driver moves a running process's GPU memory to host memory, and later back. */

import type { ReadMark } from "./sensors.js";

/**
 * The driver's calls, as the core asks for them. `inspect` changes nothing: it waits for any call of an earlier
 * daemon's, and reads the state. `restore` unlocks too.
 */
export type CheckpointCall = "inspect" | "lock" | "checkpoint" | "restore" | "unlock";

/** The state that a call has left a workload's CUDA processes in. */
export interface CheckpointResult {
  /** `unreachable`: they cannot be asked now, as when they are frozen. `lost`: they can never run again. */
  state: "running" | "locked" | "checkpointed" | "unreachable" | "lost";
  /** Why the call did not do what it was for, as a clause. */
  failure?: string | undefined;
  /** A process has died in the call, or the call went wrong in a way that it may not survive. */
  mayBeDamaged?: boolean | undefined;
}

/** How far a workload has got on its way off its card, or back onto it. */
export type Transfer =
  /** `failure` is why the transfer is being undone. */
  | { awaits: "call"; call: CheckpointCall; failure?: string | undefined }
  /** The card is read just before memory is copied, in either direction. */
  | { awaits: "reading"; mark: ReadMark }
  | { awaits: "retry"; atMs: number; cause: string };

export interface ParkedProcess {
  pid: number;
  mib: number;
}

/** A lease's record of parking, from the first time that it is asked to park. Stored as it is. */
export interface ParkingRecord {
  /** The processes that may be locked or checkpointed, and the VRAM of each. Empty while the workload runs. */
  processes: ParkedProcess[];
  /** Someone ran `park`, so the workload stays parked until `unpark`. */
  awaitsUnpark: boolean;
  /** The time spent parked, which does not count towards a time limit. */
  totalMs: number;
  /** How long a model in the way has to be idle before the workload returns. */
  returnDelayMs: number;
  /** When the workload was parked after its last run of a useful length. */
  waitingSinceMs: number;
  returnedAtMs?: number;
  /** The workload had waited for `sharing.patience`, so it runs for `sharing.grace` before it yields to anyone. */
  isOwedTurn?: boolean;
  /** The last attempt to park that left the workload running, and how many did in a row. */
  failure?: { cause: string; atMs: number; count: number };
  /** The last call after which a process `mayBeDamaged`. */
  damagedAtMs?: number;
}

/** The part of a suspension that only parking has. Stored as it is. */
export interface Parked {
  atMs: number;
  /** The host memory that is leased for the copy. */
  copyMib: number;
  /** The lease's peak of host memory before the copy. */
  memoryPeakMib: number;
  /** The VRAM that was free beside the workload at its checkpoint. */
  spareMib?: number;
  /** The session was computing, or has been used since, so it is only for lack of its card that it seems idle. */
  stopsIdleClock?: boolean;
  /** The last restore was called off for `cause`, and the next waits until `atMs`. */
  retry?: { atMs: number; cause: string; count: number };
}
