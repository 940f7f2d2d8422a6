import type { Exit } from "../../core/index.js";
import { exitAfterReboot } from "../watch.js";

export interface ContainerState {
  Status: string;
  Pid: number;
  ExitCode: number;
  OOMKilled: boolean;
  /** The year 1, for never. */
  StartedAt: string;
  FinishedAt: string;
}

export interface Inspection {
  Config: { Tty: boolean };
  State: ContainerState;
}

const NOT_STARTED = /^(created|configured|initialized)$/;
/** A runtime says `removing` only once it has stopped, even under `rm -f`. */
const OVER = /^(exited|stopped|removing|dead)$/;

export const isAlive = (status: string): boolean => !NOT_STARTED.test(status) && !OVER.test(status);

/** `bootedAtMs` is given if the machine has been started again since the container was made. */
export function exitOf(state: ContainerState, bootedAtMs?: number): Exit | "alive" {
  if (isAlive(state.Status)) return "alive";
  const [startedAtMs, finishedAtMs] = [Date.parse(state.StartedAt), Date.parse(state.FinishedAt)];
  if (!(startedAtMs > 0)) return "unstarted";
  // A runtime that did not see the end makes one up: Podman 4 that it was never started, others a 0 or a 255.
  const sawEnd = OVER.test(state.Status) && finishedAtMs > 0;
  if (bootedAtMs === undefined) return sawEnd ? state.ExitCode : null;
  return exitAfterReboot(sawEnd && finishedAtMs < bootedAtMs ? state.ExitCode : null);
}
