/** Finds a container's processes on this machine, or else asks its runtime for their usage. */
import { cgroupFor, cgroupsOf, treeCgroup } from "../../system/cgroups.js";
import { environmentValue, type Identity, identityOf } from "../../system/proc.js";
import { TOKEN_VARIABLE } from "../../system/wrapper.js";
import { Cgroup } from "../cgroups/cgroup.js";
import type { Usage } from "../driver.js";
import { Tree } from "../tree.js";
import { TreeWatch } from "../watch.js";
import type { RuntimeConnection } from "./connection.js";

export interface HostProcesses {
  root: Identity;
  cgroup?: string | undefined;
  memory?: string | undefined;
}

/** The runtime's pid may be that of another machine, or of another namespace. */
export function findOnHost(pid: number, id: string, token: string): HostProcesses | undefined {
  const root = identityOf(pid);
  const own = cgroupsOf(pid).filter(({ name }) => name.includes(id));
  if (!root || (own.length === 0 && environmentValue(pid, TOKEN_VARIABLE) !== token)) return undefined;
  return { root, cgroup: treeCgroup(own)?.path, memory: cgroupFor("memory", own)?.path };
}

export const watchOf = (token: string, { root, cgroup }: HostProcesses): TreeWatch =>
  new TreeWatch(new Tree(token, root, cgroup ? new Cgroup(cgroup) : undefined, false), null);

interface Stats {
  cpu_stats?: { cpu_usage?: { total_usage?: number } };
  memory_stats?: { usage?: number; stats?: Record<string, number> };
  networks?: Record<string, { rx_bytes: number }> | null;
}

export async function reportedUsage(connection: RuntimeConnection, id: string): Promise<Usage> {
  const query = { stream: "false", "one-shot": "true" };
  const report = await connection.ask<Stats>("GET", `/containers/${id}/stats`, { query });
  const { usage = 0, stats = {} } = report.memory_stats ?? {};
  const { anon = stats.rss, shmem = 0 } = stats;
  return {
    memoryMib: Math.ceil((anon === undefined ? usage : anon + shmem) / 2 ** 20),
    transferredBytes: Object.values(report.networks ?? {}).reduce((all, { rx_bytes }) => all + rx_bytes, 0),
    cpuMs: (report.cpu_stats?.cpu_usage?.total_usage ?? 0) / 1e6,
  };
}
