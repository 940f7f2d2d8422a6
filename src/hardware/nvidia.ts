import { type Device, type DeviceProcess, indexOf } from "../core/hardware.js";
import { cdiSpecs } from "./cdi.js";
import { slicesOf } from "./mig.js";
import { complaintOf, numberOf, type Tools, type Vendor, type VendorReading } from "./vendor.js";

const TOOL = "nvidia-smi";
const CSV = "--format=csv,noheader,nounits";
const CARD_FIELDS =
  "index,uuid,name,pci.bus_id,memory.total,memory.used,memory.free,utilization.gpu,mig.mode.current";
const PROCESS_FIELDS = "gpu_uuid,pid,used_gpu_memory,process_name";

/** Faults that take a reboot or an administrator. */
const LASTING =
  /version mismatch|couldn't communicate|GPU is lost|fallen off|No devices were found|Insufficient Permissions|couldn't find libnvidia/i;

type Card = Device & { mig: boolean };

const linesOf = (text: string): string[] => text.split(/\r?\n/).filter((line) => line.trim() !== "");

function parseCard(line: string): Card | undefined {
  const [index, uuid = "", ...cells] = line.split(",").map((cell) => cell.trim());
  if (numberOf(index) === null || !uuid.startsWith("GPU-") || cells.length < 7) return undefined;
  const [, ...figures] = cells.splice(-6);
  // In a row that was cut short, a comma in the name would move the bus ID in among the figures.
  if (figures.some((cell) => cell.includes(":"))) return undefined;
  const [total, used, free, utilization, mig] = figures;
  return {
    uuid,
    index: Number(index),
    name: cells.join(", "),
    vendor: nvidia.name,
    runtimeId: `${index}`,
    unified: mig !== "Enabled" && /^\[?(N\/A|Not Supported)\]?$/.test(total ?? ""),
    totalMib: numberOf(total),
    usedMib: numberOf(used),
    freeMib: numberOf(free),
    utilizationPercent: numberOf(utilization),
    processes: null,
    mig: mig === "Enabled",
  };
}

async function readProcesses(tools: Tools): Promise<(DeviceProcess & { uuid: string })[] | null> {
  const { stdout, exitCode } = await tools.run(TOOL, [`--query-compute-apps=${PROCESS_FIELDS}`, CSV]);
  if (exitCode !== 0) return null;
  return linesOf(stdout).flatMap((line) => {
    const [uuid = "", pid, used, ...name] = line.split(",");
    if (numberOf(pid) === null) return [];
    return { uuid: uuid.trim(), pid: Number(pid), usedMib: numberOf(used), name: name.join(",").trim() };
  });
}

async function read(tools: Tools): Promise<VendorReading | undefined> {
  if (!tools.has(TOOL)) return undefined;
  // Processes first: memory that is taken between the two queries then shows as too much, not too little.
  const processes = await readProcesses(tools);
  const { stdout, stderr, exitCode } = await tools.run(TOOL, [`--query-gpu=${CARD_FIELDS}`, CSV]);
  const cards = linesOf(stdout).flatMap((line) => parseCard(line) ?? []);
  const listing = cards.some(({ mig }) => mig) ? (await tools.run(TOOL, ["-L"])).stdout : "";
  const devices = cards.flatMap(({ mig, ...card }) => {
    card.processes =
      processes?.flatMap(({ uuid, ...process }) => (uuid === card.uuid ? process : [])) ?? null;
    return mig ? slicesOf(card, listing) : card;
  });

  // Errors go to stdout, at times between good rows. A warning (a bad infoROM) leaves the rows true.
  const errors = linesOf(stdout).filter((line) => !parseCard(line) && !line.startsWith("WARNING"));
  if (cards.length > 0 && errors.length === 0) {
    if (devices.length > 0) return { devices };
    return { devices, fault: { message: "MIG is on, and no slice has been made.", lasting: true } };
  }
  const text = `${errors.join("\n")}\n${stderr}`;
  return {
    // With a card missing, CUDA's numbering no longer matches the tool's.
    devices: devices.map((device) => ({ ...device, runtimeId: device.uuid })),
    fault: { message: complaintOf(TOOL, text, exitCode), lasting: LASTING.test(text) },
  };
}

export const nvidia: Vendor = {
  name: "nvidia",
  pci: { id: "0x10de", tool: TOOL },
  read,
  // Indices, because some engines cannot parse UUIDs. They match the tool's only in bus order.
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
        ...nvidia.expose([]),
        CUDA_VISIBLE_DEVICES: renumbered.join(","),
        NVIDIA_VISIBLE_DEVICES: "void",
      },
      // Toolkits before 1.15 name a card only by its index.
      cdi: devices.map((card) => `nvidia.com/gpu=${specs.includes(card.uuid) ? card.uuid : indexOf(card)}`),
      requests: devices.map(({ uuid }) => uuid),
    };
  },
};
