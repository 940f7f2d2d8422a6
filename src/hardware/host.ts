import { availableParallelism, totalmem } from "node:os";
import { dirname } from "node:path";
import type { HostReading } from "../core/index.js";
import { type OwnCgroup, workloadCgroups } from "../system/cgroups.js";
import { numberIn, readText, readValue } from "../system/proc.js";
import { IS_APPLE_SILICON, METAL_SHARE } from "./apple.js";

interface CgroupLimits {
  memoryMib: number;
  centiCpus: number;
}

/** The tightest limits on the way from each of `cgroups` up to its root, v1 or v2. */
export function cgroupLimits(cgroups: Pick<OwnCgroup, "mount" | "path">[] = workloadCgroups()): CgroupLimits {
  const limits = { memoryMib: Infinity, centiCpus: Infinity };
  for (const { mount, path } of cgroups) {
    for (let folder = path; folder.length >= mount.length; folder = dirname(folder)) {
      const read = (file: string) => readValue(folder, file);
      // No limit reads as `max` or -1, which both fail the tests below.
      const bytes = Number(read("memory.max") ?? read("memory.limit_in_bytes"));
      if (bytes > 0) limits.memoryMib = Math.min(limits.memoryMib, Math.floor(bytes / 2 ** 20));
      const cpuMax = read("cpu.max")?.split(" ");
      const [quota, period] = cpuMax ?? [read("cpu.cfs_quota_us"), read("cpu.cfs_period_us")];
      const centiCpus = Math.floor((100 * Number(quota)) / Number(period));
      if (centiCpus > 0) limits.centiCpus = Math.min(limits.centiCpus, centiCpus);
      if (folder === "/") break;
    }
  }
  return limits;
}

export function readHost(limits: CgroupLimits): Omit<HostReading, "attemptMib" | "wallOffsetMs"> {
  const memory = readText("/proc/meminfo");
  const totalMib = Math.floor((numberIn(memory, "MemTotal") ?? totalmem() / 1024) / 1024);
  const availableKib = numberIn(memory, "MemAvailable");
  return {
    totalMib,
    availableMib: availableKib === undefined ? null : Math.floor(availableKib / 1024),
    limitMib: Math.min(limits.memoryMib, Math.floor(totalMib * (IS_APPLE_SILICON ? METAL_SHARE : 1))),
    limitCentiCpus: Math.min(limits.centiCpus, availableParallelism() * 100),
  };
}
