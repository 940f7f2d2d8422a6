import { join } from "node:path";
import { sum } from "../common/numbers.js";
import { messageOf } from "../common/problem.js";
import {
  bestClassOf,
  type Device,
  type DeviceClass,
  type GpuFault,
  type GpuReading,
  NOISE_MIB,
} from "../core/index.js";
import { isOutOfResources, listFolder, readValue } from "../system/proc.js";
import { apple } from "./apple.js";
import { amd } from "./drm/amd.js";
import { intel } from "./drm/intel.js";
import { nvidia } from "./nvidia/nvidia.js";
import type { VendorReading } from "./reading.js";
import {
  type EnvChanges,
  hardwareRoot,
  type Passthrough,
  type ReadingContext,
  type Tools,
  type Vendor,
} from "./vendor.js";
import { exposeToVulkan, withVulkanIndices } from "./vulkan.js";

/** Cards are numbered in this order. */
const VENDORS: Vendor[] = [nvidia, amd, intel, apple];

/** Memory that a process takes between two queries shows in one and not in the other. */
const MAX_REREADS = 2;

const ofVendor = (devices: readonly Device[], { name }: Vendor): Device[] =>
  devices.filter(({ vendor }) => vendor === name);

const unlistedMib = ({ usedMib, processes }: Device): number =>
  (usedMib ?? 0) - sum(processes ?? [], (one) => one.usedMib ?? 0);

/** Believes a rise in memory that no process accounts for only once a second reading has shown it too. */
async function readSteadily(
  vendor: Vendor,
  tools: Tools,
  context: ReadingContext,
  rereads = MAX_REREADS,
): Promise<VendorReading | undefined> {
  const found = await vendor.read(tools, context);
  const hasRisen = (device: Device) => {
    const earlier = context.known.find(({ uuid }) => uuid === device.uuid);
    return earlier && device.processes && unlistedMib(device) > Math.max(0, unlistedMib(earlier)) + NOISE_MIB;
  };
  if (rereads === 0 || !found?.devices.some(hasRisen)) return found;
  const again = await readSteadily(vendor, tools, { ...context, known: found.devices }, rereads - 1);
  return again && { ...again, xidErrors: [...(found.xidErrors ?? []), ...(again.xidErrors ?? [])] };
}

async function readVendor(vendor: Vendor, tools: Tools, context: ReadingContext): Promise<VendorReading> {
  const failed = (message: string): VendorReading => ({ devices: [], fault: { message, lasting: false } });
  const found = await readSteadily(vendor, tools, context).catch((error) =>
    isOutOfResources(error) ? Promise.reject(error) : failed(messageOf(error)),
  );
  if (found) return found;
  // A driver upgrade takes the library and the tool away for a while. The cards are still there.
  return ofVendor(context.known, vendor).some(({ namedOnly }) => !namedOnly)
    ? failed(`The driver of the ${vendor.pci?.label} GPU is no longer there.`)
    : { devices: [] };
}

/** An unreadable card is a fault in the reading. Rejects only if this process is out of resources. */
export async function readGpus(
  tools: Tools,
  known: readonly Device[] = [],
  leased: readonly string[] = [],
): Promise<GpuReading> {
  const reading: Required<GpuReading> = { devices: [], faults: [], xidErrors: [] };
  let firstIndex = 0;
  for (const vendor of VENDORS) {
    const { devices, fault, xidErrors = [] } = await readVendor(vendor, tools, { known, leased });
    const numbered = devices.map((device) => ({
      ...device,
      index: firstIndex + device.index,
      class: vendor.classOf(device, tools),
    }));
    reading.devices.push(...numbered);
    reading.xidErrors.push(...xidErrors);
    if (fault) reading.faults.push({ ...fault, vendor: vendor.name });
    // Cards that cannot be read keep their numbers, so that `device: 0` never comes to mean another maker's.
    const unread = fault ? ofVendor(known, vendor) : [];
    firstIndex = Math.max(
      firstIndex + (fault ? cardsOnBus(vendor, tools.root) : 0),
      ...[...numbered, ...unread].map(({ index }) => index + 1),
    );
  }
  const devices = markNamedOnly(reading.devices, reading.faults, known);
  return { ...reading, devices: await withVulkanIndices(tools, devices) };
}

const NAMED_ONLY: Record<DeviceClass, string | undefined> = {
  compute: undefined,
  vulkan: "it has neither CUDA nor ROCm, and another GPU here has one of them",
  "built-in": "it is built into the processor, and there is a discrete GPU",
};

/** A broken driver is no reason to send its cards' work to a lesser device. */
function markNamedOnly(devices: Device[], faults: GpuFault[], known: readonly Device[]): Device[] {
  const unread = known.filter((device) => faults.some(({ vendor }) => vendor === device.vendor));
  const best = faults.some(({ vendor }) => vendor === nvidia.name)
    ? "compute"
    : bestClassOf([...devices, ...unread]);
  return devices.map((device) => {
    const namedOnly =
      device.namedOnly ?? (device.class && device.class !== best ? NAMED_ONLY[device.class] : undefined);
    return namedOnly ? { ...device, namedOnly } : device;
  });
}

/** The variables that show a program `granted`, and hide the rest of `all`. */
export function exposeOnly(granted: readonly Device[], all: readonly Device[]): EnvChanges {
  const ownOf = (vendor: Vendor) => ofVendor(granted, vendor);
  const present = VENDORS.filter((vendor) => vendor === nvidia || ofVendor(all, vendor).length > 0);
  // The vendors share a variable, so the one with devices to show has the last word.
  present.sort((a, b) => ownOf(a).length - ownOf(b).length);
  return Object.assign(
    exposeToVulkan(granted, all),
    ...present.map((vendor) => vendor.expose(ownOf(vendor), all)),
  );
}

/** Gives a container `granted`. It has no other card to hide. */
export function passIn(granted: readonly Device[]): Passthrough {
  const parts = VENDORS.flatMap((vendor) => vendor.passIn?.(ofVendor(granted, vendor)) ?? []);
  return {
    env: Object.assign({}, ...parts.map(({ env }) => env)),
    cdi: parts.flatMap(({ cdi = [] }) => cdi),
    requests: parts.flatMap(({ requests = [] }) => requests),
    nodes: parts.flatMap(({ nodes = [] }) => nodes),
  };
}

/** How many display controllers of that vendor's are on the PCI bus, whatever their driver. */
function cardsOnBus({ pci }: Vendor, root: string): number {
  const bus = join(root, "sys/bus/pci/devices");
  return (listFolder(bus) ?? []).filter(
    (slot) =>
      pci && readValue(bus, slot, "class")?.startsWith("0x03") && readValue(bus, slot, "vendor") === pci.id,
  ).length;
}

/** The vendors that have a card on the PCI bus, and of whom the reading says nothing. */
export function unreadVendors({ devices, faults }: Omit<GpuReading, "xidErrors">) {
  const unread = VENDORS.filter((one) => ![...devices, ...faults].some(({ vendor }) => vendor === one.name));
  return unread.flatMap((vendor) => (vendor.pci && cardsOnBus(vendor, hardwareRoot()) > 0 ? vendor.pci : []));
}
