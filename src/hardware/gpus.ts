import { NOISE_MIB } from "../core/foreign.js";
import type { Device, GpuReading } from "../core/hardware.js";
import { sum } from "../core/numbers.js";
import { messageOf } from "../core/problem.js";
import { isOutOfResources, listFolder, readText } from "../system/proc.js";
import { amd } from "./amd.js";
import { apple } from "./apple.js";
import { nvidia } from "./nvidia.js";
import type { Passage, Tools, Variables, Vendor, VendorReading } from "./vendor.js";

const VENDORS: Vendor[] = [nvidia, amd, apple];

/** Memory that a process takes between two queries shows in one and not in the other. */
const MAX_REREADS = 2;

const unlistedMib = ({ usedMib, processes }: Device): number =>
  (usedMib ?? 0) - sum(processes ?? [], (one) => one.usedMib ?? 0);

/** Believes a rise in memory that no process accounts for only once a second reading has shown it too. */
async function readSteadily(
  vendor: Vendor,
  tools: Tools,
  known: readonly Device[],
  rereads = MAX_REREADS,
): Promise<VendorReading | undefined> {
  const found = await vendor.read(tools);
  const hasRisen = (device: Device) => {
    const earlier = known.find(({ uuid }) => uuid === device.uuid);
    return earlier && device.processes && unlistedMib(device) > Math.max(0, unlistedMib(earlier)) + NOISE_MIB;
  };
  return rereads > 0 && found?.devices.some(hasRisen)
    ? readSteadily(vendor, tools, found.devices, rereads - 1)
    : found;
}

/** What cannot be read is a fault in the reading. It rejects only for our own want of resources. `known` are the devices seen so far. */
export async function readGpus(tools: Tools, known: readonly Device[]): Promise<GpuReading> {
  const reading: GpuReading = { devices: [], faults: [] };
  for (const vendor of VENDORS) {
    const failed = (message: string): VendorReading => ({ devices: [], fault: { message, lasting: false } });
    let found = await readSteadily(vendor, tools, known).catch((error) =>
      isOutOfResources(error) ? Promise.reject(error) : failed(messageOf(error)),
    );
    // A driver upgrade takes the tool away for a while. The cards are still there.
    if (known.some((device) => device.vendor === vendor.name))
      found ??= failed("The GPU tool is no longer on the PATH.");
    reading.devices.push(...(found?.devices ?? []));
    if (found?.fault) reading.faults.push({ ...found.fault, vendor: vendor.name });
  }
  return reading;
}

/** The variables that show a program `granted`, and hide the rest of `all`. */
export function exposeOnly(granted: readonly Device[], all: readonly Device[]): Variables {
  const ownOf = (vendor: Vendor) => granted.filter((device) => device.vendor === vendor.name);
  const present = VENDORS.filter(
    (vendor) => vendor === nvidia || all.some((device) => device.vendor === vendor.name),
  );
  // The vendors share a variable, so the one with devices to show has the last word.
  present.sort((a, b) => ownOf(a).length - ownOf(b).length);
  return Object.assign({}, ...present.map((vendor) => vendor.expose(ownOf(vendor))));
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

/** Those that have a display controller on the PCI bus, and of whom the reading says nothing. */
export function unreadVendors({ devices, faults }: GpuReading): { name: string; tool: string }[] {
  const bus = "/sys/bus/pci/devices";
  const cards = (listFolder(bus) ?? []).filter((slot) =>
    readText(`${bus}/${slot}/class`)?.startsWith("0x03"),
  );
  const ids = cards.map((slot) => readText(`${bus}/${slot}/vendor`)?.trim());
  return VENDORS.flatMap(({ name, pci }) =>
    pci && ids.includes(pci.id) && ![...devices, ...faults].some(({ vendor }) => vendor === name)
      ? { name, tool: pci.tool }
      : [],
  );
}
