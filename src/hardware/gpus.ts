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
import { isOutOfResources, listFolder, readText } from "../system/proc.js";
import { apple } from "./apple.js";
import { amd } from "./drm/amd.js";
import { intel } from "./drm/intel.js";
import { nvidia } from "./nvidia/nvidia.js";
import {
  hardwareRoot,
  type Passage,
  type ReadingContext,
  type Tools,
  type Variables,
  type Vendor,
  type VendorReading,
} from "./vendor.js";
import { exposeToVulkan, withVulkanIndices } from "./vulkan.js";

/** Cards are numbered in this order. */
const VENDORS: Vendor[] = [nvidia, amd, intel, apple];

/** Memory that a process takes between two queries shows in one and not in the other. */
const MAX_REREADS = 2;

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
  return context.known.some((device) => device.vendor === vendor.name && !device.namedOnly)
    ? failed(`The driver of the ${vendor.pci?.label} GPU is no longer there.`)
    : { devices: [] };
}

/** What cannot be read is a fault in the reading. It rejects only for our own want of resources. */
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
    const unread = fault ? known.filter((device) => device.vendor === vendor.name) : [];
    firstIndex = Math.max(
      firstIndex + (fault ? cardsOnBus(vendor, tools.root) : 0),
      ...[...numbered, ...unread].map(({ index }) => index + 1),
    );
  }
  return {
    ...reading,
    devices: await withVulkanIndices(tools, setAside(reading.devices, reading.faults, known)),
  };
}

const NAMED_ONLY: Record<DeviceClass, string | undefined> = {
  compute: undefined,
  vulkan: "it has neither CUDA nor ROCm, as another card here has",
  "built-in": "it is built into the processor, and there is a card",
};

/** A broken driver is no reason to send its cards' work to a lesser device. */
function setAside(devices: Device[], faults: GpuFault[], known: readonly Device[]): Device[] {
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
export function exposeOnly(granted: readonly Device[], all: readonly Device[]): Variables {
  const ownOf = (vendor: Vendor) => granted.filter((device) => device.vendor === vendor.name);
  const present = VENDORS.filter(
    (vendor) => vendor === nvidia || all.some((device) => device.vendor === vendor.name),
  );
  // The vendors share a variable, so the one with devices to show has the last word.
  present.sort((a, b) => ownOf(a).length - ownOf(b).length);
  return Object.assign(
    exposeToVulkan(granted, all),
    ...present.map((vendor) => vendor.expose(ownOf(vendor), all)),
  );
}

/** The same for a container, which has no other card to hide. */
export function passIn(granted: readonly Device[]): Passage {
  const parts = VENDORS.flatMap(
    (vendor) => vendor.passIn?.(granted.filter((device) => device.vendor === vendor.name)) ?? [],
  );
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
  const attribute = (slot: string, name: string) => readText(join(bus, slot, name))?.trim() ?? "";
  return (listFolder(bus) ?? []).filter(
    (slot) => attribute(slot, "class").startsWith("0x03") && attribute(slot, "vendor") === pci?.id,
  ).length;
}

/** The vendors that have a card on the PCI bus, and of whom the reading says nothing. */
export const unreadVendors = ({
  devices,
  faults,
}: Omit<GpuReading, "xidErrors">): NonNullable<Vendor["pci"]>[] =>
  VENDORS.filter((one) => ![...devices, ...faults].some(({ vendor }) => vendor === one.name)).flatMap(
    (vendor) => (vendor.pci && cardsOnBus(vendor, hardwareRoot()) > 0 ? vendor.pci : []),
  );
