import { messageOf } from "../../common/problem.js";
import { deviceIndexOf } from "../../core/index.js";
import { isOutOfResources } from "../../system/proc.js";
import { ProbeTimeout } from "../probe.js";
import type { VendorReading } from "../reading.js";
import type { Tools, Vendor } from "../vendor.js";
import { cdiSpecs } from "./cdi.js";
import { placesOf } from "./libraries.js";
import { readSmi } from "./smi.js";

async function read(tools: Tools): Promise<VendorReading | undefined> {
  const { HOTDESK_NVML: chosen } = process.env;
  const library = tools.findLibrary(chosen ? [chosen] : placesOf("libnvidia-ml.so.1"));
  try {
    const reading = library && (await tools.probe("nvml", { library }));
    if (reading) return reading;
  } catch (error) {
    // A driver that hangs would hang nvidia-smi too.
    if (error instanceof ProbeTimeout || isOutOfResources(error)) throw error;
    const message = `NVIDIA's driver could not be read: ${messageOf(error)}.`;
    return (await readSmi(tools)) ?? { devices: [], fault: { message, lasting: false } };
  }
  return readSmi(tools);
}

export const nvidia: Vendor = {
  name: "nvidia",
  pci: {
    id: "0x10de",
    label: "NVIDIA",
    fix: "To use that GPU, install NVIDIA's driver, or add the folder of libnvidia-ml.so.1 to the daemon's LD_LIBRARY_PATH.",
  },
  read,
  classOf: () => "compute",
  // Uses indices, as some engines cannot parse UUIDs. They match the driver's only in bus order.
  expose: (devices) => ({
    CUDA_VISIBLE_DEVICES: devices.map(({ runtimeId }) => runtimeId).join(","),
    CUDA_DEVICE_ORDER: "PCI_BUS_ID",
  }),
  passIn(devices) {
    // CUDA's own images ask for all cards, and get them where NVIDIA's runtime is the default.
    if (devices.length === 0) return { env: { NVIDIA_VISIBLE_DEVICES: "void" } };
    const specs = cdiSpecs();
    const renumbered = devices.map(({ index, slice, uuid }) =>
      slice === undefined ? devices.filter((other) => other.index < index).length : uuid,
    );
    return {
      env: {
        ...nvidia.expose([], []),
        CUDA_VISIBLE_DEVICES: renumbered.join(","),
        NVIDIA_VISIBLE_DEVICES: "void",
      },
      // Toolkits before 1.15 name a card only by its index.
      cdi: devices.map(
        (card) => `nvidia.com/gpu=${specs.includes(card.uuid) ? card.uuid : deviceIndexOf(card)}`,
      ),
      requests: devices.map(({ uuid }) => uuid),
    };
  },
};
