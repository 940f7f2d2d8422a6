/** Interprets NVIDIA's cards, whether NVML or nvidia-smi read them. */

import { sum } from "../../common/numbers.js";
import type { Device } from "../../core/index.js";
import type { VendorReading } from "../reading.js";

export interface Card {
  /** The card itself, or its MIG slices. */
  devices: Device[];
  computeMode: "exclusive" | "prohibited" | undefined;
}

/** An MPS server that holds more than this holds its clients' memory. Its own context takes some tens of MiB. */
const MPS_SERVER_OWN_MIB = 256;

/** The part of its GPU instance that a compute instance has, from a profile such as `1c.3g.40gb`. */
export function migShareOf(profile: string): number | undefined {
  const [, computeUnits, units] = profile.match(/\b(\d+)c\.(\d+)g\./) ?? [];
  return computeUnits ? Number(computeUnits) / Number(units) : undefined;
}

/** The MPS server is no one's workload. Where memory is listed against it, no process's use is known. */
function withoutMpsServer(device: Device): Device {
  const servers = device.processes?.filter(({ name }) => /(^|\/)nvidia-cuda-mps(-server)?$/.test(name)) ?? [];
  if (servers.length === 0) return device;
  const others = device.processes?.filter((process) => !servers.includes(process)) ?? [];
  const hidesClients = sum(servers, ({ usedMib }) => usedMib ?? Infinity) > MPS_SERVER_OWN_MIB;
  return { ...device, mps: true, processes: hidesClients ? null : others };
}

/** `isComplete`: no card of the machine is missing from `cards`. */
export function readingOf(cards: Card[], isComplete: boolean, fault?: VendorReading["fault"]): VendorReading {
  const devices = cards.flatMap(({ devices: own, computeMode }) =>
    own.map(withoutMpsServer).map((device) => ({
      ...device,
      // With a card missing, CUDA's numbering no longer matches the driver's.
      runtimeId: isComplete || !/^(GPU|MIG)-/.test(device.uuid) ? device.runtimeId : device.uuid,
      // An MPS server is the one process, and shares the card among its clients.
      exclusive: computeMode === "exclusive" && !device.mps,
      ...(computeMode === "prohibited" && { namedOnly: "its compute mode is Prohibited" }),
    })),
  );
  if (fault) return { devices, fault };
  if (devices.length > 0) return { devices };
  const message =
    cards.length === 0 ? "NVIDIA's driver lists no GPU." : "MIG is on, and no slice has been made.";
  return { devices, fault: { message, lasting: true } };
}
