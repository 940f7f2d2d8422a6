/** Reads the use of AMD's and Intel's cards. Runs in the probe's process, as it asks the cards and walks /proc. */
import { join } from "node:path";
import { sum } from "../../common/numbers.js";
import type { Device, DeviceProcess, NO_FIGURES } from "../../core/index.js";
import { ifThere, listFolder, readValue } from "../../system/proc.js";
import { mibOf, numberOf } from "../reading.js";
import { type DrmCard, hwmonOf } from "./cards.js";
import { type DrmClient, listClients } from "./clients.js";
import { readIntelMemory } from "./intel-memory.js";

export interface CardToRead extends DrmCard {
  unified: boolean;
  /** The card's ID in ROCm's kernel driver. */
  kfdGpuId?: string | undefined;
}

export type DrmFigures = Pick<Device, keyof typeof NO_FIGURES | "totalMib" | "countsOnlyListed">;

export function readFigures({ root, cards }: { root: string; cards: CardToRead[] }): Partial<DrmFigures>[] {
  // Processes first: memory that is taken in between then shows as too much, not too little.
  const clients = listClients(root);
  return cards.map((card) => {
    const processes = processesOn(root, card, clients);
    // To read a sensor would wake a laptop's card.
    const isAsleep = readValue(card.folder, "power/runtime_status") === "suspended";
    return { ...memoryOf(root, card, processes), ...(!isAsleep && sensorsOf(card)), processes };
  });
}

function processesOn(root: string, card: CardToRead, clients: DrmClient[]): DeviceProcess[] {
  // A card also maps host memory, which is none of its own.
  const counts = (region: string) =>
    /^(vram|local)/.test(region) || (card.unified && /^(gtt|system)/.test(region));
  const isOnCard = ({ bus, deviceFile }: DrmClient) =>
    bus ? bus === card.bus : deviceFile === card.renderNode;
  const bytesByPid = new Map<number, number | null>();
  for (const { pid, bytes } of clients.filter(isOnCard)) {
    const own = sum(bytes, ([region, amount]) => (counts(region) ? amount : 0));
    bytesByPid.set(pid, bytes.size === 0 ? null : (bytesByPid.get(pid) ?? 0) + own);
  }
  // ROCm's memory may be in fdinfo too, so the larger figure counts.
  const kfd = join(root, "sys/class/kfd/kfd/proc");
  const computing = new Set<number>();
  for (const pid of (card.kfdGpuId ? (listFolder(kfd) ?? []) : []).map(Number)) {
    const bytes = numberOf(readValue(kfd, `${pid}`, `vram_${card.kfdGpuId}`));
    if (!bytes) continue;
    computing.add(pid);
    bytesByPid.set(pid, Math.max(bytes, bytesByPid.get(pid) ?? 0));
  }
  return [...bytesByPid]
    .map(([pid, bytes]) => ({
      pid,
      name: readValue(root, "proc", `${pid}`, "comm") ?? "unknown",
      usedMib: mibOf(bytes),
      ...(!computing.has(pid) && { graphics: true as const }),
    }))
    .filter(({ usedMib }) => usedMib !== 0);
}

function memoryOf(root: string, card: CardToRead, processes: DeviceProcess[]) {
  if (card.unified) return {};
  const { total = null, used = null } =
    card.driver === "amdgpu"
      ? {
          total: numberOf(readValue(card.folder, "mem_info_vram_total")),
          used: numberOf(readValue(card.folder, "mem_info_vram_used")),
        }
      : (ifThere(() => readIntelMemory(join(root, "dev/dri", card.renderNode), card.driver)) ?? {});
  const [totalMib, reportedMib] = [mibOf(total), mibOf(used)];
  if (!totalMib || reportedMib === null) return {};
  // Intel's drivers tell an unprivileged caller that nothing is used.
  const listedMib = card.driver === "amdgpu" ? 0 : sum(processes, ({ usedMib }) => usedMib ?? 0);
  const usedMib = Math.min(totalMib, Math.max(reportedMib, listedMib));
  const countsOnlyListed = card.driver !== "amdgpu" && reportedMib === 0;
  return { totalMib, usedMib, freeMib: totalMib - usedMib, countsOnlyListed };
}

function sensorsOf(card: DrmCard) {
  const [sensors] = hwmonOf(card);
  const read = (perUnit: number, ...names: string[]) => {
    const [value] = names.flatMap((name) => numberOf(sensors && readValue(sensors, name)) ?? []);
    return value === undefined ? null : Math.round(value / perUnit);
  };
  return {
    utilizationPercent: numberOf(readValue(card.folder, "gpu_busy_percent")),
    powerWatts: read(1e6, "power1_average", "power1_input"),
    temperatureCelsius: read(1000, "temp1_input", "temp2_input"),
  };
}
