import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Device } from "../../core/index.js";
import { listFolder, numberIn, readValue } from "../../system/proc.js";
import { mibOf, numberOf } from "../reading.js";
import { hardwareRoot, type Tools, type Vendor } from "../vendor.js";
import { sharingOf } from "./apu.js";
import { type DrmCard, findCards, hwmonOf } from "./cards.js";
import { type FoundCard, renderNodeOf, withFigures } from "./devices.js";
import { productNameOf } from "./names.js";
import { ROCM_TOOLS, readRocmTools } from "./rocm-tools.js";

interface KfdNode {
  renderNode: string;
  gpuId: string | undefined;
  target: string;
  /** Not every card has one. */
  uniqueId: string | undefined;
}

/** The GPUs of ROCm's kernel driver, in the order that ROCm numbers them. ROCm skips those that it may not open. */
function kfdNodes(root: string, cards: DrmCard[]): KfdNode[] {
  const folder = join(root, "sys/class/kfd/kfd/topology/nodes");
  const numbers = (listFolder(folder) ?? []).map(Number).sort((a, b) => a - b);
  const nodes = numbers.map((number) => {
    const properties = readValue(folder, `${number}`, "properties");
    const version = numberIn(properties, "gfx_target_version") ?? 0;
    const major = Math.floor(version / 1e4);
    const [minor, stepping] = [Math.floor(version / 100) % 100, version % 100];
    const uniqueId = BigInt(properties?.match(/^unique_id (\d+)$/m)?.[1] ?? 0);
    return {
      renderNode: `renderD${numberIn(properties, "drm_render_minor")}`,
      gpuId: readValue(folder, `${number}`, "gpu_id"),
      target: `gfx${major}${minor.toString(16)}${stepping.toString(16)}`,
      uniqueId: uniqueId > 0n ? uniqueId.toString(16) : undefined,
    };
  });
  return nodes.filter((node) => cards.some(({ renderNode }) => renderNode === node.renderNode));
}

/** As rocm-smi writes a card's ID, or else its PCI address, so that a card is the same however it is read. */
function uuidOf(uniqueId: string | undefined, bus: string): string {
  const digits = uniqueId?.match(/^(?:0x)?0*([1-9a-f][\da-f]*)$/i)?.[1];
  return digits ? `0x${digits}` : `AMD-${bus.toUpperCase()}`;
}

function findInSysfs(root: string, known: readonly Device[]): FoundCard[] {
  const cards = findCards(root, ["amdgpu"]);
  const nodes = cards.length > 0 ? kfdNodes(root, cards) : [];
  return cards.map((card, index) => {
    const node = nodes.find(({ renderNode }) => renderNode === card.renderNode);
    const mib = (name: string) => mibOf(numberOf(readValue(card.folder, name)));
    const sharing = sharingOf({
      target: node?.target,
      // The kernel shows the north bridge's voltage for APUs alone.
      hasApuSensors: hwmonOf(card).some((sensors) => readValue(sensors, "in1_label") === "vddnb"),
      vramMib: mib("mem_info_vram_total"),
      gttMib: mib("mem_info_gtt_total"),
    });
    // `unique_id` cannot be read during a reset, which must not make this another card.
    const earlier = known.find(({ vendor, bus }) => vendor === amd.name && bus === card.bus);
    const position = node ? `${nodes.indexOf(node)}` : "";
    return {
      card: { ...card, unified: sharing.unified, kfdGpuId: node?.gpuId },
      device: {
        ...sharing,
        uuid: earlier?.uuid ?? uuidOf(node?.uniqueId ?? readValue(card.folder, "unique_id"), card.bus),
        index,
        name: readValue(card.folder, "product_name") || productNameOf(root, card) || "AMD GPU",
        vendor: amd.name,
        bus: card.bus,
        runtimeId: node?.uniqueId ? `GPU-${node.uniqueId.padStart(16, "0")}` : position,
      },
    };
  });
}

/** ROCm keeps its tools in a folder that is often not on the PATH. */
const hasRocm = (tools: Tools): boolean =>
  ROCM_TOOLS.some((name) => tools.has(name)) || existsSync(join(tools.root, "opt/rocm"));

export const amd: Vendor = {
  name: "amd",
  pci: {
    id: "0x1002",
    label: "AMD",
    fix: "To use that GPU, load the amdgpu driver, and put the daemon's user in the render group.",
  },
  async read(tools, context) {
    const found = findInSysfs(tools.root, context.known);
    return found.length > 0 ? { devices: await withFigures(tools, context, found) } : readRocmTools(tools);
  },
  classOf: ({ unified }, tools) => (unified ? "built-in" : hasRocm(tools) ? "compute" : "vulkan"),
  expose(devices, all) {
    const ids = devices.flatMap(({ runtimeId }) => runtimeId || []);
    const rocr = { ROCR_VISIBLE_DEVICES: ids.join(",") };
    if (devices.length === 0) return rocr;
    // HIP picks among what ROCR leaves by its own variable, or else by CUDA's, which is needed to hide NVIDIA's cards.
    return all.some(({ vendor }) => vendor === "nvidia")
      ? { ...rocr, HIP_VISIBLE_DEVICES: [...ids.keys()].join(","), CUDA_VISIBLE_DEVICES: "" }
      : { ...rocr, HIP_VISIBLE_DEVICES: undefined, CUDA_VISIBLE_DEVICES: undefined };
  },
  passIn(devices) {
    // Vulkan needs no /dev/kfd, and a runtime refuses a device file that is not there.
    const kfd = devices.length > 0 && existsSync(join(hardwareRoot(), "dev/kfd")) ? ["/dev/kfd"] : [];
    return { nodes: [...kfd, ...devices.map(renderNodeOf)] };
  },
};
