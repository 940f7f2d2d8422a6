/** A vendor's reading, and the parsing of its figures. The probe's process imports this file too. */
import type { Device, GpuFault, XidError } from "../core/index.js";

export interface VendorReading {
  devices: Device[];
  fault?: Omit<GpuFault, "vendor">;
  xidErrors?: XidError[];
}

/** Anything that is not a number (`[N/A]`, `[Unknown Error]`) is unknown. Units are dropped. */
export function numberOf(value: unknown): number | null {
  const found = String(value ?? "").match(/^\s*(\d+(?:\.\d+)?)(?: ?(?:MiB|%))?\s*$/);
  return found ? Number(found[1]) : null;
}

export const mibOf = (bytes: number | null): number | null =>
  bytes === null ? null : Math.floor(bytes / 2 ** 20);

export function toolErrorOf(program: string, text: string, exitCode: number | null): string {
  const said = text
    .trim()
    .split(/\s*\n\s*/)
    .slice(0, 3)
    .join(" ")
    .slice(0, 300);
  return said
    ? `${program} says: "${said}".`
    : `${program} printed nothing, and exited with code ${exitCode}.`;
}

/** NVIDIA writes a PCI domain with eight digits, and the kernel with four. Anything else is no address. */
export const pciAddressOf = (text: string | undefined): string | undefined =>
  text?.toLowerCase().match(/[\da-f]{4}:[\da-f]{2}:[\da-f]{2}\.\d$/)?.[0];
