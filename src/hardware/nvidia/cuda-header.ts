/** The parts of cuda.h that hotdesk uses. */
import koffi from "koffi";
import type { Header } from "../native.js";

koffi.pointer("CUcontext", koffi.opaque());
koffi.alias("CUresult", "int");
koffi.alias("CUdevice", "int");
koffi.alias("CUprocessState", "int");
koffi.alias("CUdeviceptr", "unsigned long long");
// Only the lock's arguments have a field that hotdesk sets. The others are optional, and passed as NULL.
for (const step of ["Checkpoint", "Restore", "Unlock"]) koffi.opaque(`CUcheckpoint${step}Args`);

export const UUID = koffi.struct("CUuuid", { bytes: koffi.array("uint8_t", 16) });
export const LOCK_ARGS = koffi.struct("CUcheckpointLockArgs", {
  timeoutMs: "unsigned int",
  reserved0: "unsigned int",
  reserved1: koffi.array("uint64_t", 7),
});

export const CUDA = {
  CUDA_SUCCESS: 0,
  CUDA_ERROR_NOT_INITIALIZED: 3,
  CUDA_ERROR_NOT_FOUND: 500,
  CUDA_ERROR_NOT_PERMITTED: 800,
  CUDA_ERROR_NOT_SUPPORTED: 801,
  CU_PROCESS_STATE_RUNNING: 0,
  CU_PROCESS_STATE_LOCKED: 1,
  CU_PROCESS_STATE_CHECKPOINTED: 2,
};

export const CUDA_HEADER = {
  structs: [UUID, LOCK_ARGS],
  constants: CUDA,
  calls: {
    cuInit: "unsigned int",
    cuGetErrorName: "CUresult, _Out_ const char **",
    cuDeviceGetCount: "_Out_ int *",
    cuDeviceGet: "_Out_ CUdevice *, int",
    cuDeviceGetUuid: "CUuuid *, CUdevice",
    cuDeviceGetUuid_v2: "CUuuid *, CUdevice",
    cuDevicePrimaryCtxRetain: "_Out_ CUcontext *, CUdevice",
    cuCtxSetCurrent: "CUcontext",
    cuCtxSynchronize: "void",
    cuMemAlloc_v2: "_Out_ CUdeviceptr *, size_t",
    cuMemsetD8_v2: "CUdeviceptr, unsigned char, size_t",
    cuMemcpyHtoD_v2: "CUdeviceptr, const void *, size_t",
    cuMemcpyDtoH_v2: "void *, CUdeviceptr, size_t",
    cuCheckpointProcessGetState: "int, _Out_ CUprocessState *",
    cuCheckpointProcessLock: "int, CUcheckpointLockArgs *",
    cuCheckpointProcessCheckpoint: "int, CUcheckpointCheckpointArgs *",
    cuCheckpointProcessRestore: "int, CUcheckpointRestoreArgs *",
    cuCheckpointProcessUnlock: "int, CUcheckpointUnlockArgs *",
  },
} satisfies Header;
