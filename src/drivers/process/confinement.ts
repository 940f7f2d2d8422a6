/** Puts a wrapper into its attempt's cgroups. It has not forked yet, so all that it starts will be there too. */
import { execFile } from "node:child_process";
import { cgroupFor, cgroupsOf, treeCgroup } from "../../system/cgroups.js";
import { hasSwap, NO_SWAP_ACCOUNT } from "../../system/swap.js";
import { Cgroup } from "../cgroups/cgroup.js";
import { KILLED_FIRST, setOomScore } from "../cgroups/oom-order.js";
import { type Parents, USES, type Use } from "../cgroups/parents.js";
import { type Limits, unenforced } from "../driver.js";

const SYSTEMD_TIMEOUT_MS = 5000;

export interface Confinement {
  /** By use, the path of the cgroup that it is in. */
  cgroups: Partial<Record<Use, string>>;
  /** The memory limit that is in force. */
  limitMib: number | null;
  notes: string[];
}

export async function confine(
  parents: Parents,
  token: string,
  pid: number,
  { parent, memoryMib, centiCpus, pids: maxPids, isKilledFirst }: Limits,
): Promise<Confinement> {
  const paths = new Set(USES.flatMap((use) => parents.cgroupOf(use, parent, token)?.path ?? []));
  const entered = await Promise.all([...paths].map((path) => enter(new Cgroup(path), pid)));
  const [tree, memory, cpu, pids] = USES.map((use) =>
    entered.find((cgroup) => cgroup && cgroup.path === parents.cgroupOf(use, parent, token)?.path),
  );
  const notes: string[] = [];
  const note = (what: string, use: Use) => {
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
  return {
    cgroups: {
      ...(tree && { tree: tree.path }),
      ...(memory && { memory: memory.path }),
      ...(cpu && { cpu: cpu.path }),
      ...(pids && { pids: pids.path }),
    },
    limitMib: isLimited ? memoryMib : null,
    notes,
  };
}

/** Puts a process into the cgroup that holds the attempt's tree, if there is one. */
export async function joinTree(
  parents: Parents,
  token: string,
  pid: number,
  { parent }: Limits,
): Promise<void> {
  const path = parents.cgroupOf("tree", parent, token)?.path;
  if (path) await enter(new Cgroup(path), pid);
}

/** The cgroups that a process is in now. */
export function homesOf(pid: number): Partial<Record<Use, string>> {
  const own = cgroupsOf(pid);
  return Object.fromEntries(
    USES.map((use) => [use, (use === "tree" ? treeCgroup(own) : cgroupFor(use, own))?.path]),
  );
}

async function enter(cgroup: Cgroup, pid: number): Promise<Cgroup | undefined> {
  if (cgroup.create() && ((await cgroup.take(pid)) || (await askSystemd(cgroup, pid)))) return cgroup;
  cgroup.removeIfEmpty();
  return undefined;
}

/** A user may not move a process out of a login session, but their systemd will do it for them. */
function askSystemd({ path }: Cgroup, pid: number): Promise<boolean> {
  const [, unit, below] = path.match(/\/user@\d+\.service\/(?:[^/]+\.slice\/)*([^/]+)(\/.+)$/) ?? [];
  if (!unit || !below) return Promise.resolve(false);
  const manager = [
    "org.freedesktop.systemd1",
    "/org/freedesktop/systemd1",
    "org.freedesktop.systemd1.Manager",
  ];
  const args = ["--user", "call", ...manager, "AttachProcessesToUnit", "ssau", unit, below, "1", `${pid}`];
  return new Promise((resolve) => {
    execFile("busctl", args, { timeout: SYSTEMD_TIMEOUT_MS }, (error) => resolve(!error));
  });
}
