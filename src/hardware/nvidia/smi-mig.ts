/** MIG slices as devices. nvidia-smi's CSV queries report only their card, so the figures err on the safe side. */

import { sum } from "../../common/numbers.js";
import type { Device } from "../../core/index.js";
import { environmentValue, processInfo } from "../../system/proc.js";
import { migShareOf } from "./cards.js";

const SLICE = /^\s+MIG\s+((?:\d+c\.)?\d+g\.(\d+)gb\S*)\s+Device\s+(\d+):\s+\(UUID:\s+(MIG-[^)]+)\)/gm;

/** A profile's name overstates its memory: by about a tenth in small slices, a few GiB in large. */
const usableMib = (nominalGb: number): number => Math.floor(Math.max(0.88 * nominalGb, nominalGb - 3) * 1024);

/** A process is in the slice that it was given. Some rewrite their environment: ask the parents. */
function sliceOf(pid: number): string | undefined {
  for (let info = processInfo(pid); info && info.pid > 1; info = processInfo(info.parent)) {
    const given = environmentValue(info.pid, "CUDA_VISIBLE_DEVICES")?.split(",")[0];
    if (given?.startsWith("MIG-")) return given;
  }
  return undefined;
}

/** `listing` is the output of `nvidia-smi -L`. */
export function slicesOf(card: Device, listing: string): Device[] {
  const block = listing.split(/^(?=GPU \d)/m).find((text) => text.includes(`(UUID: ${card.uuid})`)) ?? "";
  const placed = card.processes?.map((process) => ({ process, slice: sliceOf(process.pid) }));
  return [...block.matchAll(SLICE)].map(([, profile = "", gb, number, uuid = ""]) => {
    const instanceMib = usableMib(Number(gb));
    // Compute instances (`1c.3g`) share their GPU instance's memory, so each gets its part.
    const totalMib = Math.floor(instanceMib * (migShareOf(profile) ?? 1));
    // A process whose slice is unknown counts on every slice that could hold it.
    const processes = placed
      ?.filter(({ process, slice }) =>
        slice ? uuid.startsWith(slice) : (process.usedMib ?? 0) <= Number(gb) * 1024,
      )
      .map(({ process }) => process);
    const listedMib = processes?.every(({ usedMib }) => usedMib !== null)
      ? sum(processes, (p) => p.usedMib ?? 0)
      : null;
    const knownMib = listedMib ?? card.usedMib;
    const usedMib = knownMib === null ? null : Math.min(knownMib, totalMib);
    return {
      ...card,
      uuid,
      slice: Number(number),
      name: `${card.name} MIG ${profile}`,
      runtimeId: uuid,
      unified: false,
      totalMib,
      usedMib,
      freeMib: usedMib === null ? null : totalMib - usedMib,
      utilizationPercent: null,
      processes: processes ?? null,
    };
  });
}
