/** Reads NVIDIA's cards through NVML. Runs in the probe's process. */

import { sum } from "../../common/numbers.js";
import type { Device, DeviceProcess, XidError } from "../../core/index.js";
import { mibOf, pciAddressOf, type VendorReading } from "../reading.js";
import { type Card, migShareOf, readingOf } from "./cards.js";
import { Nvml, NvmlError, type NvmlHandle, type ProcessList } from "./nvml-calls.js";
import { NVML } from "./nvml-header.js";
import { DRAWS_GRAPHICS } from "./park-obstacles.js";

/** The driver samples each process about once a second. */
const SAMPLE_WINDOW_MS = 2000;
const MAX_XID_ERRORS = 100;
const XID_FALLEN_OFF_THE_BUS = 79;

const COMPUTE_MODES: Record<number, Card["computeMode"]> = {
  [NVML.NVML_COMPUTEMODE_PROHIBITED]: "prohibited",
  [NVML.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS]: "exclusive",
};

let session: Nvml | undefined;
/** The UUID of each card whose Xid errors are recorded. A lost card no longer tells its UUID. */
const watched = new Map<NvmlHandle, string>();
const lost = new Set<string>();

/** `null` if the library is installed without its driver, or lacks a call that no reading can do without. */
export function readNvml({ library }: { library: string }): VendorReading | null {
  try {
    session ??= new Nvml(library);
    return readCards(session);
  } catch (error) {
    if (!(error instanceof NvmlError)) throw error;
    if ([NVML.NVML_ERROR_DRIVER_NOT_LOADED, NVML.NVML_ERROR_FUNCTION_NOT_FOUND].includes(error.status))
      return null;
    const message = `NVIDIA's driver says: ${error.message}.`;
    return { devices: [], fault: { message, lasting: error.lasting } };
  }
}

function readCards(nvml: Nvml): VendorReading {
  const xidErrors = takeXidErrors(nvml);
  const cards: Card[] = [];
  const failures: { index: number; error: NvmlError }[] = [];
  for (let index = 0, count = nvml.count(); index < count; index++) {
    try {
      cards.push(readCard(nvml, index));
    } catch (error) {
      if (!(error instanceof NvmlError) || error.status === NVML.NVML_ERROR_FUNCTION_NOT_FOUND) throw error;
      failures.push({ index, error });
    }
  }
  // A cgroup or a container may keep some of the cards from us. Those are someone else's, and no fault.
  const faults = failures.filter(
    ({ error }) => cards.length === 0 || error.status !== NVML.NVML_ERROR_NO_PERMISSION,
  );
  const messages = faults.map(
    ({ index, error }) => `NVIDIA's driver says of GPU ${index}: ${error.message}.`,
  );
  const fault = { message: messages.join(" "), lasting: faults.every(({ error }) => error.lasting) };
  return { ...readingOf(cards, failures.length === 0, faults.length > 0 ? fault : undefined), xidErrors };
}

function takeXidErrors(nvml: Nvml): XidError[] {
  const errors: XidError[] = [];
  for (let taken = 0; taken < MAX_XID_ERRORS; taken++) {
    const event = nvml.nextXidError();
    if (!event) break;
    const uuid = watched.get(event.card);
    if (uuid === undefined) continue;
    errors.push({ uuid, xid: event.xid });
    if (event.xid === XID_FALLEN_OFF_THE_BUS) lost.add(uuid);
  }
  return errors;
}

function readCard(nvml: Nvml, index: number): Card {
  const handle = nvml.card(index);
  const uuid = nvml.uuid(handle);
  if (lost.has(uuid)) throw new NvmlError(NVML.NVML_ERROR_GPU_IS_LOST);
  if (!watched.has(handle)) nvml.watchXidErrors(handle);
  watched.set(handle, uuid);
  const milliwatts = nvml.powerMilliwatts(handle);
  const card = {
    uuid,
    index,
    name: nvml.name(handle) ?? "NVIDIA GPU",
    vendor: "nvidia",
    bus: pciAddressOf(nvml.busId(handle)),
    driverVersion: nvml.driverVersion,
    runtimeId: `${index}`,
    powerWatts: milliwatts === undefined ? null : Math.round(milliwatts / 1000),
    temperatureCelsius: nvml.temperatureCelsius(handle) ?? null,
  };
  const computeMode = COMPUTE_MODES[nvml.computeMode(handle) ?? 0];
  const slices = nvml.migSlices(handle);
  const devices = slices ? readSlices(nvml, card, slices) : [{ ...card, ...readUse(nvml, handle) }];
  return { devices, computeMode };
}

type CardUse = Pick<
  Device,
  "unified" | "totalMib" | "usedMib" | "freeMib" | "utilizationPercent" | "processes"
>;

function readUse(nvml: Nvml, device: NvmlHandle): CardUse {
  // Processes first: memory that is taken between the two calls then shows as too much, not too little.
  const processes = readProcesses(nvml, device);
  const memory = nvml.memory(device);
  const { total = null, used = null, free = null } = typeof memory === "object" ? memory : {};
  return {
    unified: memory === "unified",
    totalMib: mibOf(total),
    usedMib: mibOf(used),
    freeMib: mibOf(free),
    utilizationPercent: nvml.utilizationPercent(device) ?? null,
    processes,
  };
}

function readProcesses(nvml: Nvml, device: NvmlHandle): DeviceProcess[] | null {
  const samples = nvml.processSamples(device, Date.now() - SAMPLE_WINDOW_MS);
  const byPid = new Map<number, DeviceProcess>();
  const drawing = new Set<number>();
  // A process can be in several lists, each time with all of its memory.
  for (const list of ["Compute", "MPSCompute", "Graphics"] satisfies ProcessList[]) {
    const entries = nvml.processes(device, list);
    if (!entries && list === "Compute") return null;
    for (const { pid } of list === "Graphics" ? (entries ?? []) : []) drawing.add(pid);
    for (const { pid, bytes } of entries?.filter((entry) => !byPid.has(entry.pid)) ?? []) {
      // A sandbox may give several processes one pid.
      const earlierMib = byPid.get(pid)?.usedMib ?? 0;
      const own = samples.filter((sample) => sample.pid === pid).map(({ smUtil }) => smUtil);
      byPid.set(pid, {
        pid,
        name: nvml.processName(pid) || "unknown",
        usedMib: bytes === null ? null : earlierMib + (mibOf(bytes) ?? 0),
        ...(list === "Graphics" && { graphics: true }),
        // Some drivers give no samples even for a busy card, so having none says nothing.
        ...(samples.length > 0 && { busyPercent: Math.max(0, ...own) }),
      });
    }
  }
  return [...byPid.values()].map((one) =>
    drawing.has(one.pid) ? { ...one, parkObstacle: DRAWS_GRAPHICS } : one,
  );
}

function readSlices(
  nvml: Nvml,
  card: Omit<Device, keyof CardUse>,
  handles: Map<number, NvmlHandle>,
): Device[] {
  const slices = [...handles].map(([slice, handle]) => {
    const uuid = nvml.uuid(handle);
    const name = nvml.name(handle) ?? `${card.name} MIG`;
    const identity = { uuid, slice, name, cardUuid: card.uuid, runtimeId: uuid };
    const device = { ...card, ...readUse(nvml, handle), ...identity, unified: false };
    return { device, instance: nvml.gpuInstanceId(handle) ?? uuid };
  });
  return slices.map(({ device, instance }) => {
    const sharers = slices.filter((other) => other.instance === instance).length;
    const { totalMib, freeMib, processes } = device;
    if (sharers === 1 || totalMib === null || freeMib === null) return device;
    // Compute instances of one GPU instance all report its memory, so each gets its part.
    const partMib = Math.floor(totalMib * (migShareOf(device.name) ?? 1 / sharers));
    const ownMib = sum(processes ?? [], ({ usedMib }) => usedMib ?? 0);
    const leftMib = Math.max(0, Math.min(freeMib, partMib - ownMib));
    return { ...device, totalMib: partMib, usedMib: partMib - leftMib, freeMib: leftMib };
  });
}
