/** Tells AMD's built-in GPUs (APUs) from its cards. */
import type { Device } from "../../core/index.js";

/** Some releases of rocm-smi write the last digit as two: gfx10306 for gfx1036, gfx9012 for gfx90c. */
const APU_TARGET = /^gfx(90[29c]|90(02|09|12)|1030?[3567]|1100?3|1150?\d)$/;
/** No card that amdgpu drives has so little. */
const SMALLEST_CARD_MIB = 1024;

export interface AmdMemory {
  /** Such as `gfx1151`. */
  target: string | undefined;
  hasApuSensors?: boolean;
  vramMib: number | null;
  /** The host memory that the GPU may map. */
  gttMib: number | null;
}

/**
 * An APU's "VRAM" is a slice that the BIOS takes from the host, and programs use GTT when that is the larger.
 * With a slice larger than its GTT, an APU works like a card.
 */
export function sharingOf(memory: AmdMemory): Pick<Device, "unified" | "sharedLimitMib"> {
  const { target = "", hasApuSensors, vramMib, gttMib } = memory;
  const isApu = hasApuSensors || APU_TARGET.test(target) || (vramMib ?? Infinity) < SMALLEST_CARD_MIB;
  if (!isApu || (vramMib ?? 0) >= (gttMib ?? Infinity)) return { unified: false };
  return { unified: true, ...(gttMib !== null && { sharedLimitMib: gttMib + (vramMib ?? 0) }) };
}
