/**
 * The driver's calls that move another process's GPU memory to the host and back. They run in the probe's process,
 * as they block for ever if the target does not answer. Call them as the target's own user, never as root for
 * another: the target chooses which of its files the caller writes to.
 */
import { allocate } from "../native.js";
import { Cuda, CudaError } from "./cuda.js";
import { CUDA, LOCK_ARGS } from "./cuda-header.js";

/** The lock waits for the work that the target has submitted. */
const LOCK_TIMEOUT_MS = 10_000;

export interface CheckpointRequest {
  /** `prepare` starts CUDA in this process, which a restore needs unless persistence mode is on. */
  step: "prepare" | "checkpoint" | "restore";
  pid: number;
}

let cuda: Cuda | undefined;

/** `unsupported` is a sentence. The target then runs on as before. */
export function callCheckpoint({ step, pid }: CheckpointRequest): { unsupported?: string } {
  cuda ??= new Cuda();
  if (!cuda.has("cuCheckpointProcessLock"))
    return { unsupported: "This driver has no checkpoint calls. They came with driver 570." };
  if (step === "checkpoint") return checkpoint(cuda, pid);
  if (step === "prepare") {
    cuda.call("cuInit", 0);
  } else {
    cuda.call("cuCheckpointProcessRestore", pid, null);
    cuda.call("cuCheckpointProcessUnlock", pid, null);
  }
  return {};
}

function checkpoint(driver: Cuda, pid: number): { unsupported?: string } {
  let isLocked = false;
  try {
    driver.call("cuCheckpointProcessLock", pid, allocate(LOCK_ARGS, { timeoutMs: LOCK_TIMEOUT_MS }));
    isLocked = true;
    driver.call("cuCheckpointProcessCheckpoint", pid, null);
    return {};
  } catch (error) {
    const advice = error instanceof CudaError ? REFUSALS[error.status] : undefined;
    if (advice === undefined) throw error;
    if (isLocked) driver.call("cuCheckpointProcessUnlock", pid, null);
    return { unsupported: `${advice}: ${(error as CudaError).message}.` };
  }
}

const REFUSALS: Record<number, string> = {
  [CUDA.CUDA_ERROR_NOT_SUPPORTED]: "The driver cannot checkpoint on this card or platform",
  [CUDA.CUDA_ERROR_NOT_PERMITTED]:
    "The driver does not permit a checkpoint, though it may with persistence mode on (nvidia-smi -pm 1)",
};
