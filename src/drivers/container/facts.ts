/** A runtime's traits, from what it says of itself. */
import { release } from "node:os";
import { cgroupLimits } from "../../hardware/host.js";
import { cdiSpecs } from "../../hardware/nvidia/cdi.js";
import { cgroupFor, ownCgroups, renamed } from "../../system/cgroups.js";
import { readValue } from "../../system/proc.js";
import { findProgram } from "../../system/programs.js";
import { hasSwap, NO_SWAP_ACCOUNT } from "../../system/swap.js";
import { DELEGATE_TO_USERS } from "../cgroups/delegation.js";
import type { Limitation } from "../driver.js";
import type { RuntimeReport } from "../runtime.js";

export interface Info {
  ServerVersion: string;
  OperatingSystem?: string;
  KernelVersion?: string;
  DockerRootDir?: string;
  NCPU: number;
  MemTotal: number;
  MemoryLimit?: boolean;
  SwapLimit?: boolean;
  CpuCfsQuota?: boolean;
  CgroupDriver?: string;
  CgroupVersion?: string;
  Rootless?: boolean;
  SecurityOptions?: string[] | null;
  DiscoveredDevices?: { ID: string }[] | null;
}

export interface Facts {
  version: string;
  /** Where the runtime keeps images. */
  folder: string | undefined;
  isPodman: boolean;
  isRootless: boolean;
  /** The runtime runs on this kernel, not in a virtual machine. */
  isLocal: boolean;
  cgroups: "systemd" | "cgroupfs" | "none";
  /** The runtime's machine. The next two fields are what its containers may use together. */
  machine: { memoryMib: number; centiCpus: number };
  memoryMib: number;
  centiCpus: number;
  enforces: { memory: boolean; swap: boolean; cpu: boolean };
  cdiDevices: string[];
}

/** The cgroup of the systemd that makes a runtime's slices. */
export function managerOf(isRootless: boolean): string {
  const uid = process.getuid?.();
  return isRootless ? `/user.slice/user-${uid}.slice/user@${uid}.service` : "/";
}

export function factsOf(info: Info, isPodman: boolean): Facts {
  const isRootless =
    info.Rootless ?? info.SecurityOptions?.some((option) => option.includes("rootless")) ?? false;
  // Under WSL, Docker Desktop shares our kernel, but not our processes or network.
  const isLocal = info.KernelVersion === release() && !/Docker Desktop/i.test(info.OperatingSystem ?? "");
  const bySystemd = info.CgroupDriver === "systemd";
  const hasNone = info.CgroupDriver === "none" || (isRootless && !(bySystemd && info.CgroupVersion === "2"));
  const machine = { memoryMib: Math.floor(info.MemTotal / 2 ** 20), centiCpus: info.NCPU * 100 };
  const users = isRootless && isLocal ? ownCgroups().map((own) => renamed(own, managerOf(true))) : [];
  const ceiling = cgroupLimits(users);
  // Podman's `/info` describes the machine, not what is delegated to its user.
  const isDelegated = (controller: string) => {
    const path = cgroupFor(controller, users)?.path;
    if (hasNone || !path) return !hasNone;
    return readValue(path, "cgroup.controllers")?.split(" ").includes(controller) ?? false;
  };
  const memory = isDelegated("memory") && (isPodman || info.MemoryLimit === true);
  return {
    version: info.ServerVersion,
    folder: info.DockerRootDir,
    isPodman,
    isRootless,
    isLocal,
    machine,
    cgroups: hasNone ? "none" : bySystemd ? "systemd" : "cgroupfs",
    memoryMib: Math.min(machine.memoryMib, ceiling.memoryMib),
    centiCpus: Math.min(machine.centiCpus, ceiling.centiCpus),
    enforces: {
      memory,
      swap: memory && (info.SwapLimit === true || (isPodman && info.CgroupVersion === "2")),
      cpu: isDelegated("cpu") && (isPodman || info.CpuCfsQuota === true),
    },
    cdiDevices: info.DiscoveredDevices?.map(({ ID }) => ID) ?? [],
  };
}

/** Under rootless Docker, the "host" network is a private one. */
export const networkOf = ({ isLocal, isRootless, isPodman }: Facts, asked: string | null): string =>
  asked ?? (isLocal && (isPodman || !isRootless) ? "host" : "bridge");

export function lackOf(runtime: string, facts: Facts, what: keyof Facts["enforces"]): Limitation {
  const cause = `${runtime} cannot limit ${what === "cpu" ? "CPU" : what} here`;
  if (what === "swap") return { cause, fix: NO_SWAP_ACCOUNT.fix };
  return { cause, fix: facts.isRootless ? DELEGATE_TO_USERS : "Turn on the kernel's cgroup controllers." };
}

export function lacksOf(runtime: string, facts: Facts): RuntimeReport["lacks"] {
  const { memory, swap, cpu } = facts.enforces;
  return {
    ...(!memory && { memory: lackOf(runtime, facts, "memory") }),
    ...(memory && !swap && hasSwap() && { swap: lackOf(runtime, facts, "swap") }),
    ...(!cpu && { cpu: lackOf(runtime, facts, "cpu") }),
  };
}

export function nvidiaFixOf({ isLocal, isPodman }: Facts): string | undefined {
  if (!isLocal || cdiSpecs().includes("nvidia.com/gpu")) return undefined;
  if (!isPodman && findProgram("nvidia-container-runtime-hook")) return undefined;
  return `Install the NVIDIA Container Toolkit, and ${isPodman ? "run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`" : "restart docker"}.`;
}
