import type { Device, GpuFault } from "../core/hardware.js";

export interface ToolOutput {
  stdout: string;
  stderr: string;
  exitCode: number | null;
}

export interface Tools {
  has(program: string): boolean;
  /** Rejects, with a sentence as its message, if the program cannot be run or does not end in time. */
  run(program: string, args: string[]): Promise<ToolOutput>;
}

export interface VendorReading {
  devices: Device[];
  fault?: Omit<GpuFault, "vendor">;
}

/** A variable that is `undefined` is taken out of the environment. */
export type Variables = Record<string, string | undefined>;

/** How a container is given some cards. A runtime takes either `cdi` or `requests`. */
export interface Passage {
  env: Variables;
  /** Names in the Container Device Interface. */
  cdi: string[];
  /** UUIDs, for Docker's device requests. */
  requests: string[];
  /** Device files, which every runtime takes. */
  nodes: string[];
}

/** One maker's GPUs. Add a vendor with a file like this, and a line in `gpus.ts`. */
export interface Vendor {
  name: string;
  /** To tell a machine that lacks its tool from one that lacks its cards. */
  pci?: { id: string; tool: string };
  /** Nothing, on a machine that lacks its tool. */
  read(tools: Tools): Promise<VendorReading | undefined>;
  /** The variables that show a program these devices, and none of the vendor's others. */
  expose(devices: Device[]): Variables;
  /** Left out where no container can use them. */
  passIn?(devices: Device[]): Partial<Passage>;
}

/** Anything that is not a number (`[N/A]`, `[Unknown Error]`) is unknown. Units are dropped. */
export function numberOf(value: unknown): number | null {
  const found = String(value ?? "").match(/^\s*(\d+(?:\.\d+)?)(?: ?(?:MiB|%))?\s*$/);
  return found ? Number(found[1]) : null;
}

export const mibOf = (bytes: number | null): number | null =>
  bytes === null ? null : Math.floor(bytes / 2 ** 20);

export function complaintOf(program: string, text: string, exitCode: number | null): string {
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
