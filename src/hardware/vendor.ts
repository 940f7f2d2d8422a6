import type { Device, DeviceClass, GpuFault, XidError } from "../core/index.js";
import type { ProbeAnswer, ProbeName, ProbeRequest } from "./probe-process.js";

export interface ToolOutput {
  stdout: string;
  stderr: string;
  exitCode: number | null;
}

/** The ways to ask the machine about its GPUs. Each rejects, with a sentence as its message, if no answer comes in time. */
export interface Tools {
  /** The folder that holds the machine's `sys`, `dev` and `proc`. */
  root: string;
  has(program: string): boolean;
  run(program: string, args: string[]): Promise<ToolOutput>;
  /** The first of these names and paths that the loader can load. */
  findLibrary(candidates: string[]): string | undefined;
  probe<Name extends ProbeName>(name: Name, request: ProbeRequest<Name>): Promise<ProbeAnswer<Name>>;
}

export interface VendorReading {
  devices: Device[];
  fault?: Omit<GpuFault, "vendor">;
  xidErrors?: XidError[];
}

export interface ReadingContext {
  /** The devices of the last reading. */
  known: readonly Device[];
  /** The UUIDs of those that some lease is on. */
  leased: readonly string[];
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
  /** To tell a machine that cannot read its cards from one that has none. `fix` is a sentence. */
  pci?: { id: string; label: string; fix: string };
  /** Nothing, on a machine that lacks the vendor's driver. */
  read(tools: Tools, context: ReadingContext): Promise<VendorReading | undefined>;
  classOf(device: Device, tools: Tools): DeviceClass;
  /** The variables that show a program these devices, and none of the vendor's others. `all` are the machine's. */
  expose(devices: Device[], all: readonly Device[]): Variables;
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

/** NVIDIA writes a PCI domain with eight digits, and the kernel with four. Anything else is no address. */
export const pciAddressOf = (text: string | undefined): string | undefined =>
  text?.toLowerCase().match(/[\da-f]{4}:[\da-f]{2}:[\da-f]{2}\.\d$/)?.[0];

/** In a container, the host's `sys`, `dev` and `proc` may be mounted in another folder. */
export const hardwareRoot = (): string => process.env.HOTDESK_ROOTFS || "/";
