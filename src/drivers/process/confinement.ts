/** Puts a wrapper into its attempt's cgroups before it forks, so that all its descendants are there too. */

import { cgroupFor, cgroupsOf, treeCgroup } from "../../system/cgroups.js";
import { runsCleanly } from "../../system/programs.js";
import { hasSwap, NO_SWAP_ACCOUNT } from "../../system/swap.js";
import { Cgroup } from "../cgroups/cgroup.js";
import { CONTROLLERS } from "../cgroups/delegation.js";
import { KILLED_FIRST, setOomScore } from "../cgroups/oom-order.js";
import { type CgroupParents, type CgroupUse, USES } from "../cgroups/parents.js";
import { type Limits, unenforced } from "../driver.js";

const SYSTEMD_TIMEOUT_MS = 5000;

/** Paths of cgroups, by their keys in a stored handle. `cgroup` holds the process tree. */
export type CgroupPaths = Partial<Record<(typeof HIERARCHIES)[number], string | undefined>>;
export const HIERARCHIES = ["cgroup", "memory", "cpu", "pids"] as const;

/** `notes` has a sentence for each limit that could not be set. */
export type Confinement = CgroupPaths & { limitMib: number | null; notes: string[] };

export const distinctCgroups = (paths: CgroupPaths): Cgroup[] =>
  [...new Set(HIERARCHIES.flatMap((hierarchy) => paths[hierarchy] ?? []))].map((path) => new Cgroup(path));

export async function confine(
  parents: CgroupParents,
  name: string,
  pid: number,
  { parent, memoryMib, centiCpus, pids: maxPids, isKilledFirst }: Limits,
): Promise<Confinement> {
  const paths = new Set(USES.flatMap((use) => parents.cgroupOf(use, parent, name)?.path ?? []));
  const entered = await Promise.all([...paths].map((path) => enter(new Cgroup(path), pid)));
  const [tree, memory, cpu, pids] = USES.map((use) =>
    entered.find((cgroup) => cgroup && cgroup.path === parents.cgroupOf(use, parent, name)?.path),
  );
  const notes: string[] = [];
  const note = (what: string, use: CgroupUse) => {
    const cause = `the kernel did not let it into a ${use} cgroup with that limit`;
    notes.push(unenforced(what, parents.lacks[use] ?? { cause, fix: "" }));
  };
  const isLimited = memoryMib !== null && memory?.limitMemory(memoryMib) === true;
  if (memoryMib !== null && !isLimited) note("memory", "memory");
  if (isLimited && !memory.limitsSwap && hasSwap()) notes.push(unenforced("use of swap", NO_SWAP_ACCOUNT));
  if (centiCpus !== null && !cpu?.limitCpu(Math.min(centiCpus, parents.centiCpus))) note("CPU", "cpu");
  if (maxPids !== null && !pids?.limitPids(maxPids))
    notes.push(
      `Its number of processes is not limited: ${parents.lacks.pids?.cause ?? "the kernel refused"}.`,
    );
  if (isKilledFirst) setOomScore(pid, KILLED_FIRST);
  const limitMib = isLimited ? memoryMib : null;
  return { cgroup: tree?.path, memory: memory?.path, cpu: cpu?.path, pids: pids?.path, limitMib, notes };
}

/** Puts one more process into the cgroups that `confine` has set up. */
export async function joinCgroups(paths: CgroupPaths, pid: number): Promise<void> {
  await Promise.all(distinctCgroups(paths).map((cgroup) => enter(cgroup, pid)));
}

export function currentCgroupsOf(pid: number): CgroupPaths {
  const own = cgroupsOf(pid);
  const [memory, cpu, pids] = CONTROLLERS.map((controller) => cgroupFor(controller, own)?.path);
  return { cgroup: treeCgroup(own)?.path, memory, cpu, pids };
}

export async function enter(cgroup: Cgroup, pid: number): Promise<Cgroup | undefined> {
  if (cgroup.create() && ((await cgroup.take(pid)) || (await askSystemd(cgroup, pid)))) return cgroup;
  cgroup.removeIfEmpty();
  return undefined;
}

/** A user may not move a process out of a login session, but their systemd will do it for them. */
function askSystemd({ path }: Cgroup, pid: number): Promise<boolean> {
  const [, unit, below] = path.match(/\/user@\d+\.service\/(?:[^/]+\.slice\/)*([^/]+)(\/.+)$/) ?? [];
  if (!unit || !below) return Promise.resolve(false);
  const service = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1"];
  const method = ["org.freedesktop.systemd1.Manager", "AttachProcessesToUnit", "ssau"];
  const args = ["--user", "call", ...service, ...method, unit, below, "1", `${pid}`];
  return runsCleanly("busctl", args, SYSTEMD_TIMEOUT_MS);
}
