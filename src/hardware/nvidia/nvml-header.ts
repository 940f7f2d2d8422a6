/** The parts of nvml.h that hotdesk uses. */
import koffi from "koffi";
import type { Header } from "../native.js";

for (const handle of ["nvmlDevice_t", "nvmlEventSet_t"]) koffi.pointer(handle, koffi.opaque());
for (const enumeration of ["nvmlComputeMode_t", "nvmlTemperatureSensors_t"]) koffi.alias(enumeration, "int");

const [U32, U64] = ["unsigned int", "unsigned long long"];

export const MEMORY_V1 = koffi.struct("nvmlMemory_t", { total: U64, free: U64, used: U64 });
export const MEMORY_V2 = koffi.struct("nvmlMemory_v2_t", {
  version: U32,
  total: U64,
  reserved: U64,
  free: U64,
  used: U64,
});
export const UTILIZATION = koffi.struct("nvmlUtilization_t", { gpu: U32, memory: U32 });
export const TEMPERATURE = koffi.struct("nvmlTemperature_t", {
  version: U32,
  sensorType: "nvmlTemperatureSensors_t",
  temperature: "int",
});
export const PCI_INFO = koffi.struct("nvmlPciInfo_t", {
  busIdLegacy: koffi.array("char", 16),
  domain: U32,
  bus: U32,
  device: U32,
  pciDeviceId: U32,
  pciSubSystemId: U32,
  busId: koffi.array("char", 32),
});
export const PROCESS = koffi.struct("nvmlProcessInfo_t", {
  pid: U32,
  usedGpuMemory: U64,
  gpuInstanceId: U32,
  computeInstanceId: U32,
});
export const PROCESS_SAMPLE = koffi.struct("nvmlProcessUtilizationSample_t", {
  pid: U32,
  timeStamp: U64,
  smUtil: U32,
  memUtil: U32,
  encUtil: U32,
  decUtil: U32,
});
export const EVENT = koffi.struct("nvmlEventData_t", {
  device: "nvmlDevice_t",
  eventType: U64,
  eventData: U64,
  gpuInstanceId: U32,
  computeInstanceId: U32,
});

export const NVML = {
  NVML_SUCCESS: 0,
  NVML_ERROR_NOT_SUPPORTED: 3,
  NVML_ERROR_NO_PERMISSION: 4,
  NVML_ERROR_INSUFFICIENT_SIZE: 7,
  NVML_ERROR_DRIVER_NOT_LOADED: 9,
  NVML_ERROR_FUNCTION_NOT_FOUND: 13,
  NVML_ERROR_GPU_IS_LOST: 15,
  NVML_ERROR_RESET_REQUIRED: 16,
  NVML_ERROR_OPERATING_SYSTEM: 17,
  NVML_ERROR_LIB_RM_VERSION_MISMATCH: 18,
  NVML_COMPUTEMODE_PROHIBITED: 2,
  NVML_COMPUTEMODE_EXCLUSIVE_PROCESS: 3,
  NVML_DEVICE_MIG_ENABLE: 1,
  NVML_TEMPERATURE_GPU: 0,
  NVML_DEVICE_UUID_V2_BUFFER_SIZE: 96,
  nvmlEventTypeXidCriticalError: 8,
  // A struct's version is its size, with a number in the highest byte.
  nvmlMemory_v2: MEMORY_V2.size | (2 << 24),
  nvmlTemperature_v1: TEMPERATURE.size | (1 << 24),
};

const TEXT = "nvmlDevice_t, char *, unsigned int";
const NUMBER = "nvmlDevice_t, _Out_ unsigned int *";
const PROCESS_LIST = "nvmlDevice_t, _Inout_ unsigned int *, nvmlProcessInfo_t *";

export const NVML_HEADER = {
  structs: [MEMORY_V1, MEMORY_V2, UTILIZATION, TEMPERATURE, PCI_INFO, PROCESS, PROCESS_SAMPLE, EVENT],
  constants: NVML,
  calls: {
    nvmlInit_v2: "void",
    nvmlSystemGetDriverVersion: "char *, unsigned int",
    nvmlSystemGetProcessName: "unsigned int, char *, unsigned int",
    nvmlDeviceGetCount_v2: "_Out_ unsigned int *",
    nvmlDeviceGetHandleByIndex_v2: "unsigned int, _Out_ nvmlDevice_t *",
    nvmlDeviceGetUUID: TEXT,
    nvmlDeviceGetName: TEXT,
    nvmlDeviceGetPciInfo_v3: "nvmlDevice_t, nvmlPciInfo_t *",
    nvmlDeviceGetMemoryInfo: "nvmlDevice_t, nvmlMemory_t *",
    nvmlDeviceGetMemoryInfo_v2: "nvmlDevice_t, nvmlMemory_v2_t *",
    nvmlDeviceGetUtilizationRates: "nvmlDevice_t, nvmlUtilization_t *",
    nvmlDeviceGetPowerUsage: NUMBER,
    nvmlDeviceGetTemperature: "nvmlDevice_t, nvmlTemperatureSensors_t, _Out_ unsigned int *",
    nvmlDeviceGetTemperatureV: "nvmlDevice_t, nvmlTemperature_t *",
    nvmlDeviceGetComputeMode: "nvmlDevice_t, _Out_ nvmlComputeMode_t *",
    nvmlDeviceGetComputeRunningProcesses_v2: PROCESS_LIST,
    nvmlDeviceGetComputeRunningProcesses_v3: PROCESS_LIST,
    nvmlDeviceGetGraphicsRunningProcesses_v2: PROCESS_LIST,
    nvmlDeviceGetGraphicsRunningProcesses_v3: PROCESS_LIST,
    nvmlDeviceGetMPSComputeRunningProcesses_v2: PROCESS_LIST,
    nvmlDeviceGetMPSComputeRunningProcesses_v3: PROCESS_LIST,
    nvmlDeviceGetProcessUtilization:
      "nvmlDevice_t, nvmlProcessUtilizationSample_t *, _Inout_ unsigned int *, unsigned long long",
    nvmlDeviceGetMigMode: "nvmlDevice_t, _Out_ unsigned int *, _Out_ unsigned int *",
    nvmlDeviceGetMaxMigDeviceCount: NUMBER,
    nvmlDeviceGetMigDeviceHandleByIndex: "nvmlDevice_t, unsigned int, _Out_ nvmlDevice_t *",
    nvmlDeviceGetGpuInstanceId: NUMBER,
    nvmlEventSetCreate: "_Out_ nvmlEventSet_t *",
    nvmlDeviceRegisterEvents: "nvmlDevice_t, unsigned long long, nvmlEventSet_t",
    nvmlEventSetWait_v2: "nvmlEventSet_t, nvmlEventData_t *, unsigned int",
  },
} satisfies Header;
