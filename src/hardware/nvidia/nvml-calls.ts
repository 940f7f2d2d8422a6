/** NVML's calls, as functions that return values. A figure that the driver cannot give is `undefined`. */
import koffi, { type TypeObject } from "koffi";
import { allocate, decodeArray, type Library, loadLibrary } from "../native.js";
import {
  EVENT,
  MEMORY_V1,
  MEMORY_V2,
  NVML,
  NVML_HEADER,
  PCI_INFO,
  PROCESS,
  PROCESS_SAMPLE,
  TEMPERATURE,
  UTILIZATION,
} from "./nvml-header.js";

export type NvmlHandle = bigint;
export type ProcessList = "Compute" | "Graphics" | "MPSCompute";

const CAUSES: Record<number, string> = {
  [NVML.NVML_ERROR_NO_PERMISSION]: "Insufficient Permissions",
  [NVML.NVML_ERROR_DRIVER_NOT_LOADED]: "Driver Not Loaded",
  [NVML.NVML_ERROR_GPU_IS_LOST]: "GPU is lost: it has fallen off the bus",
  [NVML.NVML_ERROR_RESET_REQUIRED]: "GPU requires reset",
  [NVML.NVML_ERROR_OPERATING_SYSTEM]: "GPU access blocked by the operating system",
  [NVML.NVML_ERROR_LIB_RM_VERSION_MISMATCH]: "Driver/library version mismatch",
};

export class NvmlError extends Error {
  /** The fault takes a person or a reboot to mend. */
  readonly lasting: boolean;

  constructor(readonly status: number) {
    super(`${CAUSES[status] ?? "Unknown Error"} (NVML error ${status})`);
    this.lasting = status in CAUSES;
  }
}

/** For a call that a reading cannot do without. */
function required(status: number): true {
  if (status !== NVML.NVML_SUCCESS) throw new NvmlError(status);
  return true;
}

/** For a call that may fail with no harm. A lost card still throws. */
function succeeded(status: number): boolean {
  const isGone = status === NVML.NVML_ERROR_GPU_IS_LOST || status === NVML.NVML_ERROR_RESET_REQUIRED;
  return isGone ? required(status) : status === NVML.NVML_SUCCESS;
}

function outputOf<T = number>(call: (out: unknown[]) => number, accepts = succeeded): T | undefined {
  const out = [null];
  return accepts(call(out)) ? (out[0] as T) : undefined;
}

function textOf(call: (buffer: Buffer, size: number) => number, size: number, accepts = succeeded) {
  const buffer = Buffer.alloc(size + 1);
  return accepts(call(buffer, size)) ? buffer.toString("utf8", 0, buffer.indexOf(0)) : undefined;
}

function structOf<T>(type: TypeObject, call: (memory: Buffer) => number, fields = {}): T | undefined {
  const memory = allocate(type, fields);
  return succeeded(call(memory)) ? koffi.decode(memory, type) : undefined;
}

const MAX_LIST_ENTRIES = 65_536;

/** A list can grow between two calls, so each asks for more than the last one needed. */
function listOf<T>(type: TypeObject, call: (count: number[], memory: Buffer) => number): T[] | undefined {
  for (let capacity = 128; capacity <= MAX_LIST_ENTRIES; ) {
    const [count, memory] = [[capacity], allocate(type, {}, capacity)];
    const status = call(count, memory);
    if (status !== NVML.NVML_ERROR_INSUFFICIENT_SIZE)
      return succeeded(status) ? decodeArray(memory, type, Math.min(count[0] ?? 0, capacity)) : undefined;
    capacity = 2 * Math.max(capacity, count[0] ?? 0);
  }
  return undefined;
}

export class Nvml {
  readonly driverVersion: string | undefined;
  private readonly library: Library<keyof typeof NVML_HEADER.calls>;
  private readonly eventSet: NvmlHandle | undefined;

  constructor(file: string) {
    const library = loadLibrary(file, NVML_HEADER, NVML.NVML_ERROR_FUNCTION_NOT_FOUND);
    required(library.nvmlInit_v2());
    this.library = library;
    this.driverVersion = textOf(library.nvmlSystemGetDriverVersion, 80);
    this.eventSet = outputOf<NvmlHandle>(library.nvmlEventSetCreate);
  }

  count(): number {
    return outputOf(this.library.nvmlDeviceGetCount_v2, required) ?? 0;
  }

  card(index: number): NvmlHandle {
    return (
      outputOf<NvmlHandle>((out) => this.library.nvmlDeviceGetHandleByIndex_v2(index, out), required) ?? 0n
    );
  }

  uuid(device: NvmlHandle): string {
    const call = (buffer: Buffer, size: number) => this.library.nvmlDeviceGetUUID(device, buffer, size);
    return textOf(call, NVML.NVML_DEVICE_UUID_V2_BUFFER_SIZE, required) ?? "";
  }

  name(device: NvmlHandle): string | undefined {
    return textOf((buffer, size) => this.library.nvmlDeviceGetName(device, buffer, size), 96);
  }

  busId(device: NvmlHandle): string | undefined {
    return structOf<{ busId: string }>(PCI_INFO, (info) => this.library.nvmlDeviceGetPciInfo_v3(device, info))
      ?.busId;
  }

  /** In bytes. A device with no memory of its own answers that the call is not supported. */
  memory(device: NvmlHandle): { total: number; used: number; free: number } | "unified" | undefined {
    const v2 = allocate(MEMORY_V2, { version: NVML.nvmlMemory_v2 });
    if (succeeded(this.library.nvmlDeviceGetMemoryInfo_v2(device, v2))) {
      // The header contradicts itself on whether `used` includes `reserved`.
      const { total, reserved, free } = koffi.decode(v2, MEMORY_V2);
      return { total, free, used: Math.max(0, total - reserved - free) };
    }
    const v1 = allocate(MEMORY_V1);
    const status = this.library.nvmlDeviceGetMemoryInfo(device, v1);
    if (status === NVML.NVML_ERROR_FUNCTION_NOT_FOUND) required(status);
    if (status === NVML.NVML_ERROR_NOT_SUPPORTED) return "unified";
    return succeeded(status) ? koffi.decode(v1, MEMORY_V1) : undefined;
  }

  utilizationPercent(device: NvmlHandle): number | undefined {
    return structOf<{ gpu: number }>(UTILIZATION, (rates) =>
      this.library.nvmlDeviceGetUtilizationRates(device, rates),
    )?.gpu;
  }

  powerMilliwatts(device: NvmlHandle): number | undefined {
    return outputOf((out) => this.library.nvmlDeviceGetPowerUsage(device, out));
  }

  /** Driver 535 has only the first call, which CUDA 13 deprecates. */
  temperatureCelsius(device: NvmlHandle): number | undefined {
    const fields = { version: NVML.nvmlTemperature_v1, sensorType: NVML.NVML_TEMPERATURE_GPU };
    return (
      outputOf((out) => this.library.nvmlDeviceGetTemperature(device, fields.sensorType, out)) ??
      structOf<{ temperature: number }>(
        TEMPERATURE,
        (reading) => this.library.nvmlDeviceGetTemperatureV(device, reading),
        fields,
      )?.temperature
    );
  }

  computeMode(device: NvmlHandle): number | undefined {
    return outputOf((out) => this.library.nvmlDeviceGetComputeMode(device, out));
  }

  /** `bytes` is `null` where the driver cannot tell, as under Windows. */
  processes(device: NvmlHandle, list: ProcessList): { pid: number; bytes: number | null }[] | undefined {
    const [major = 0, minor = 0] = (this.driverVersion ?? "").split(".").map(Number);
    const v3 = `nvmlDeviceGet${list}RunningProcesses_v3` as const;
    // From 535.43 to 535.86, the _v3 calls write entries of another size.
    const isV3Sound = this.library.has(v3) && (major > 535 || (major === 535 && minor >= 104));
    const call = this.library[isV3Sound ? v3 : (`nvmlDeviceGet${list}RunningProcesses_v2` as const)];
    return listOf<{ pid: number; usedGpuMemory: number | bigint }>(PROCESS, (count, memory) =>
      call(device, count, memory),
    )?.map(({ pid, usedGpuMemory }) => ({
      pid,
      // "Not available" is all ones, which is too large for a number.
      bytes: typeof usedGpuMemory === "bigint" ? null : usedGpuMemory,
    }));
  }

  processName(pid: number): string | undefined {
    return textOf((buffer, size) => this.library.nvmlSystemGetProcessName(pid, buffer, size), 256);
  }

  /** Only processes that were busy since `sinceMs`, by the wall clock, have samples. */
  processSamples(device: NvmlHandle, sinceMs: number): { pid: number; smUtil: number }[] {
    const call = (count: number[], memory: Buffer) =>
      this.library.nvmlDeviceGetProcessUtilization(device, memory, count, sinceMs * 1000);
    const samples = listOf<{ pid: number; smUtil: number }>(PROCESS_SAMPLE, call) ?? [];
    // Some drivers fill the rest of the list with entries that mean nothing.
    return samples.filter(({ pid, smUtil }) => pid > 0 && smUtil <= 100);
  }

  /** By slice number. Undefined unless MIG is on. */
  migSlices(card: NvmlHandle): Map<number, NvmlHandle> | undefined {
    const mode = outputOf((out) => this.library.nvmlDeviceGetMigMode(card, out, [0]));
    if (mode !== NVML.NVML_DEVICE_MIG_ENABLE) return undefined;
    const slices = new Map<number, NvmlHandle>();
    const most = outputOf((out) => this.library.nvmlDeviceGetMaxMigDeviceCount(card, out), required) ?? 0;
    for (let number = 0; number < most; number++) {
      const slice = outputOf<NvmlHandle>((out) =>
        this.library.nvmlDeviceGetMigDeviceHandleByIndex(card, number, out),
      );
      if (slice !== undefined) slices.set(number, slice);
    }
    return slices;
  }

  gpuInstanceId(slice: NvmlHandle): number | undefined {
    return outputOf((out) => this.library.nvmlDeviceGetGpuInstanceId(slice, out));
  }

  watchXidErrors(card: NvmlHandle): void {
    if (this.eventSet)
      this.library.nvmlDeviceRegisterEvents(card, NVML.nvmlEventTypeXidCriticalError, this.eventSet);
  }

  nextXidError(): { card: NvmlHandle; xid: number } | undefined {
    const event = allocate(EVENT);
    if (!this.eventSet || this.library.nvmlEventSetWait_v2(this.eventSet, event, 0) !== NVML.NVML_SUCCESS)
      return undefined;
    const { device, eventData } = koffi.decode(event, EVENT);
    return { card: device, xid: Number(eventData) };
  }
}
