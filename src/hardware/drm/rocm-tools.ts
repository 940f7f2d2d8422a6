/** Reads AMD's cards with ROCm's tools, where sysfs does not show them. */
import type { Device, DeviceProcess } from "../../core/index.js";
import { mibOf, numberOf, pciAddressOf, toolErrorOf, type VendorReading } from "../reading.js";
import type { Tools } from "../vendor.js";
import { type AmdMemory, sharingOf } from "./apu.js";

export const ROCM_TOOLS = ["rocm-smi", "amd-smi"];

/** A field below `value`, by keys in any letter case: releases differ in both case and presence. */
function at(value: unknown, ...path: string[]): unknown {
  return path.reduce<unknown>((object, key) => {
    const entries = Object.entries(typeof object === "object" && object !== null ? object : {});
    return entries.find(([name]) => name.toLowerCase() === key)?.[1];
  }, value);
}

const textOf = (value: unknown): string | undefined =>
  typeof value === "string" && value !== "N/A" ? value : undefined;

async function runJson(tools: Tools, program: string, args: string[]): Promise<unknown> {
  const { stdout, stderr, exitCode } = await tools.run(program, [...args, "--json"]);
  try {
    // Warnings may come before the JSON.
    return JSON.parse(stdout.slice(stdout.search(/^\s*(\{|\[\s*[{\]])/m)));
  } catch {
    throw new Error(toolErrorOf(program, `${stdout}\n${stderr}`, exitCode));
  }
}

type RocmFigures = Pick<
  Device,
  "uuid" | "index" | "bus" | "runtimeId" | "totalMib" | "usedMib" | "utilizationPercent" | "processes"
>;

function deviceOf(
  name: string | undefined,
  memory: Omit<AmdMemory, "vramMib">,
  figures: RocmFigures,
): Device {
  const sharing = sharingOf({ ...memory, vramMib: figures.totalMib });
  const { totalMib = null, usedMib = null } = sharing.unified ? {} : figures;
  return {
    ...figures,
    ...sharing,
    totalMib,
    usedMib,
    // Some releases print a bare PCI id for the name.
    name: name && !/^0x[\da-f]+$/i.test(name) ? name : "AMD GPU",
    vendor: "amd",
    freeMib: totalMib === null || usedMib === null ? null : totalMib - usedMib,
  };
}

/** Each entry is `PID123: "name, number of GPUs, VRAM bytes, …"`, with no word of which GPUs. */
export function rocmSmiProcesses(report: unknown): DeviceProcess[] | null {
  const entries = Object.entries(at(report, "system") ?? {}).filter(([key]) => key.startsWith("PID"));
  if (entries.length === 0) return null;
  return entries.flatMap(([key, value]) => {
    const [name = "", , bytes] = String(value).split(", ");
    return /^PID\d+$/.test(key) ? { pid: Number(key.slice(3)), name, usedMib: mibOf(numberOf(bytes)) } : [];
  });
}

async function readRocmSmi(tools: Tools): Promise<Device[]> {
  const flags = "--showmeminfo vram gtt --showuse --showuniqueid --showbus --showproductname --showpids";
  const report = await runJson(tools, "rocm-smi", flags.split(" "));
  const cards = Object.entries(report ?? {})
    .flatMap(([key, card]) => (/^card\d+$/.test(key) ? { index: Number(key.slice(4)), card } : []))
    .sort((a, b) => a.index - b.index);
  return cards.map(({ index, card }, position) => {
    const uniqueId = textOf(at(card, "unique id"))?.match(/^(?:0x)?0*[1-9a-f][\da-f]*$/i)?.[0];
    const memory = {
      target: textOf(at(card, "gfx version")),
      gttMib: mibOf(numberOf(at(card, "gtt total memory (b)"))),
    };
    return deviceOf(textOf(at(card, "card series")), memory, {
      uuid: uniqueId ?? `AMD-${textOf(at(card, "pci bus")) ?? index}`,
      index,
      bus: pciAddressOf(textOf(at(card, "pci bus"))),
      runtimeId: uniqueId ? `GPU-${uniqueId.replace("0x", "").padStart(16, "0")}` : `${position}`,
      totalMib: mibOf(numberOf(at(card, "vram total memory (b)"))),
      usedMib: mibOf(numberOf(at(card, "vram total used memory (b)"))),
      utilizationPercent: numberOf(at(card, "gpu use (%)")),
      processes: cards.length === 1 ? rocmSmiProcesses(report) : null,
    });
  });
}

const MIB_PER_UNIT: Record<string, number> = { B: 2 ** -20, KB: 2 ** -10, MB: 1, GB: 2 ** 10 };

function quantityMib(quantity: unknown): number | null {
  const value = numberOf(at(quantity, "value"));
  const perUnit = MIB_PER_UNIT[String(at(quantity, "unit"))];
  return value === null || perUnit === undefined ? null : Math.floor(value * perUnit);
}

function amdSmiProcesses(list: unknown): DeviceProcess[] | null {
  if (!Array.isArray(list)) return null;
  return list.flatMap((entry) => {
    const info = at(entry, "process_info");
    const pid = numberOf(at(info, "pid"));
    const usedMib = quantityMib(at(info, "memory_usage", "vram_mem") ?? at(info, "mem_usage"));
    return pid === null ? [] : { pid, name: textOf(at(info, "name")) ?? "unknown", usedMib };
  });
}

async function readAmdSmi(tools: Tools): Promise<Device[]> {
  const ask = async (...args: string[]) => {
    const report = await runJson(tools, "amd-smi", args);
    const rows = at(report, "gpu_data") ?? report;
    return new Map((Array.isArray(rows) ? rows : []).map((row) => [Number(at(row, "gpu")), row]));
  };
  const cards = await ask("list");
  const asics = await ask("static", "--asic");
  const processes = await ask("process");
  const metrics = await ask("metric", "--mem-usage", "--usage");
  // ROCm numbers devices in the order of their KFD nodes.
  const nodeOf = (index: number) => numberOf(at(cards.get(index), "node_id")) ?? index;
  const byNode = [...cards.keys()].sort((a, b) => nodeOf(a) - nodeOf(b));
  const memoryOf = (index: number) => ({
    target: textOf(at(asics.get(index), "asic", "target_graphics_version")),
    gttMib: quantityMib(at(metrics.get(index), "mem_usage", "total_gtt")),
  });
  return [...cards].map(([index, card]) =>
    deviceOf(textOf(at(asics.get(index), "asic", "market_name")), memoryOf(index), {
      uuid: textOf(at(card, "uuid")) ?? `AMD-${textOf(at(card, "bdf")) ?? index}`,
      index,
      bus: pciAddressOf(textOf(at(card, "bdf"))),
      runtimeId: `${byNode.indexOf(index)}`,
      totalMib: quantityMib(at(metrics.get(index), "mem_usage", "total_vram")),
      usedMib: quantityMib(at(metrics.get(index), "mem_usage", "used_vram")),
      utilizationPercent: numberOf(at(metrics.get(index), "usage", "gfx_activity", "value")),
      processes: amdSmiProcesses(at(processes.get(index), "process_list")),
    }),
  );
}

export async function readRocmTools(tools: Tools): Promise<VendorReading | undefined> {
  const program = ROCM_TOOLS.find((name) => tools.has(name));
  if (!program) return undefined;
  const devices = await (program === "rocm-smi" ? readRocmSmi(tools) : readAmdSmi(tools));
  return devices.length > 0
    ? { devices }
    : { devices, fault: { message: `${program} lists no GPU.`, lasting: true } };
}
