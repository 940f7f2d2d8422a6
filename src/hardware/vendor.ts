import type { Device, DeviceClass } from "../core/index.js";
import type { ProbeAnswer, ProbeName, ProbeRequest } from "./probe-process.js";
import type { VendorReading } from "./reading.js";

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

export interface ReadingContext {
  /** The devices of the last reading. */
  known: readonly Device[];
  /** The UUIDs of the leased devices. */
  leased: readonly string[];
}

/** A variable that is `undefined` is taken out of the environment. */
export type EnvChanges = Record<string, string | undefined>;

/** How a container is given some cards. A runtime takes either `cdi` or `requests`. */
export interface Passthrough {
  env: EnvChanges;
  /** Names in the Container Device Interface. */
  cdi: string[];
  /** UUIDs, for Docker's device requests. */
  requests: string[];
  /** Device files, which every runtime takes. */
  nodes: string[];
}

/** A maker's GPUs. Add a vendor with a file, and a line in `gpus.ts`. */
export interface Vendor {
  name: string;
  /** Tells a machine that cannot read its cards from one that has none. `fix` is a sentence. */
  pci?: { id: string; label: string; fix: string };
  /** Undefined on a machine that lacks the vendor's driver. */
  read(tools: Tools, context: ReadingContext): Promise<VendorReading | undefined>;
  classOf(device: Device, tools: Tools): DeviceClass;
  /** The variables that show a program these devices, and none of the vendor's others. `all` are the machine's. */
  expose(devices: Device[], all: readonly Device[]): EnvChanges;
  /** Left out where no container can use them. */
  passIn?(devices: Device[]): Partial<Passthrough>;
}

/** In a container, the host's `sys`, `dev` and `proc` may be mounted in another folder. */
export const hardwareRoot = (): string => process.env.HOTDESK_ROOTFS || "/";
