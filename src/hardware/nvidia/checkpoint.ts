/**
 * The driver's calls that move another process's GPU memory to the host and back. They block for ever if the target
 * does not answer, so only `checkpoint-process.ts` makes them.
 */
import type { CheckpointCall, CheckpointResult } from "../../core/index.js";
import { processInfo } from "../../system/proc.js";
import { allocate } from "../native.js";
import { Cuda, CudaError } from "./cuda.js";
import { CUDA, LOCK_ARGS } from "./cuda-header.js";

/** The lock waits for the work that the target has submitted. */
const LOCK_TIMEOUT_MS = 10_000;

export interface CheckpointAnswer extends CheckpointResult {
  /** The failure is the driver's refusal to checkpoint anything here. */
  isUnsupported?: boolean;
}

type ProcessState = "running" | "locked" | "checkpointed" | "lost";

const STATES: Record<number, ProcessState> = {
  [CUDA.CU_PROCESS_STATE_RUNNING]: "running",
  [CUDA.CU_PROCESS_STATE_LOCKED]: "locked",
  [CUDA.CU_PROCESS_STATE_CHECKPOINTED]: "checkpointed",
};

/** Several processes are in the state of the one that is furthest from running. */
const FURTHEST_FIRST = ["lost", "checkpointed", "locked"] as const;

const REFUSALS: Record<number, string> = {
  [CUDA.CUDA_ERROR_NOT_SUPPORTED]: "the driver cannot checkpoint on this GPU or platform",
  [CUDA.CUDA_ERROR_NOT_PERMITTED]:
    "the driver does not permit a checkpoint, though it may with persistence mode on (nvidia-smi -pm 1)",
};

export class Checkpointer {
  private readonly cuda = new Cuda();

  /** Starts CUDA in this process, which a restore needs unless persistence mode is on. */
  constructor() {
    if (this.isSupported) this.cuda.call("cuInit", 0);
  }

  /** Each call skips the processes that are not in the state that it starts from, so it is safe to repeat. */
  call(call: CheckpointCall, pids: number[]): CheckpointAnswer {
    if (!this.isSupported) {
      const failure = "this driver has no checkpoint calls, which came with driver 570";
      return { state: call === "lock" ? "running" : "unreachable", failure, isUnsupported: true };
    }
    try {
      this.make(call, pids);
      const state = this.stateOfAll(pids);
      const hasNoEffect = (call === "lock" || call === "checkpoint") && state === "running";
      if (hasNoEffect) return { state, failure: "no process of it runs CUDA" };
      return state === "lost" ? { state, failure: "the driver reports its process as failed" } : { state };
    } catch (error) {
      if (!(error instanceof CudaError)) throw error;
      const state = this.stateOfAll(pids);
      // A restore that has failed can never be repeated, though the state still reads as checkpointed.
      const isFinal = (call === "restore" || call === "unlock") && state !== "running";
      const refusal = REFUSALS[error.status];
      return {
        state: isFinal ? "lost" : state,
        failure: refusal ? `${refusal}: ${error.message}` : error.message,
        isUnsupported: refusal !== undefined,
        mayBeDamaged: !pids.every(processInfo) || (call !== "lock" && refusal === undefined),
      };
    }
  }

  private get isSupported(): boolean {
    return this.cuda.has("cuCheckpointProcessLock");
  }

  private make(call: CheckpointCall, pids: number[]): void {
    const { cuda } = this;
    const inState = (state: ProcessState) => pids.filter((pid) => this.stateOf(pid) === state);
    if (call === "lock")
      for (const pid of inState("running"))
        cuda.call("cuCheckpointProcessLock", pid, allocate(LOCK_ARGS, { timeoutMs: LOCK_TIMEOUT_MS }));
    if (call === "checkpoint")
      for (const pid of inState("locked")) cuda.call("cuCheckpointProcessCheckpoint", pid, null);
    if (call === "restore")
      for (const pid of inState("checkpointed")) cuda.call("cuCheckpointProcessRestore", pid, null);
    if (call === "restore" || call === "unlock")
      for (const pid of inState("locked")) cuda.call("cuCheckpointProcessUnlock", pid, null);
  }

  private stateOfAll(pids: number[]): ProcessState {
    const states = pids.map((pid) => this.stateOf(pid));
    return FURTHEST_FIRST.find((state) => states.includes(state)) ?? "running";
  }

  /** Undefined for a process that has ended, or that has not started CUDA. */
  private stateOf(pid: number): ProcessState | undefined {
    const state = [0];
    try {
      this.cuda.call("cuCheckpointProcessGetState", pid, state);
      return STATES[state[0] ?? 0] ?? "lost";
    } catch (error) {
      const isNoTarget = (error as CudaError).status === CUDA.CUDA_ERROR_NOT_INITIALIZED || !processInfo(pid);
      if (isNoTarget) return undefined;
      throw new Error((error as CudaError).message);
    }
  }
}
