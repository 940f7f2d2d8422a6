import { existsSync } from "node:fs";
import { join, relative, resolve } from "node:path";
import { readText } from "./proc.js";

/** Names the cgroup that workloads go below, in place of the daemon's own. A relative name starts there. */
export const CGROUP_VARIABLE = "HOTDESK_CGROUP";

export interface OwnCgroup {
  /** Empty for the unified (v2) hierarchy. */
  controllers: string[];
  mount: string;
  /** As the kernel and container runtimes call it. */
  name: string;
  path: string;
}

/** Where this process sits in each cgroup hierarchy that is mounted. */
export function ownCgroups(
  memberships = readText("/proc/self/cgroup") ?? "",
  mountInfo = readText("/proc/self/mountinfo") ?? "",
): OwnCgroup[] {
  const mounts = mountInfo.split("\n").map((line) => {
    const [before = "", after = ""] = line.split(" - ");
    const [, , , root = "", mount = ""] = before.split(" ");
    const [type, , options = ""] = after.split(" ");
    return { root, mount, type, options: options.split(",") };
  });
  return [...memberships.matchAll(/^\d+:([^:]*):(.*)$/gm)].flatMap(([, names = "", name = ""]) => {
    const controllers = names.split(",").filter(Boolean);
    const found = mounts.find(({ type, options }) =>
      controllers.length === 0
        ? type === "cgroup2"
        : type === "cgroup" && controllers.every((c) => options.includes(c)),
    );
    // In a container, the mount may show only a part of the hierarchy.
    const below = found && relative(found.root, name);
    if (!found || below === undefined || below.startsWith("..") || name.startsWith("/..")) return [];
    return { controllers, mount: found.mount, name, path: join(found.mount, below) };
  });
}

/** The cgroup of another name in the same hierarchy. */
export const renamed = (cgroup: OwnCgroup, name: string): OwnCgroup => ({
  ...cgroup,
  name,
  path: join(cgroup.path, relative(cgroup.name, name)),
});

export const isUnified = ({ controllers }: OwnCgroup): boolean => controllers.length === 0;

/** The v1 cgroup with this controller, or else the unified one. */
export const cgroupFor = (controller: string, cgroups: OwnCgroup[]): OwnCgroup | undefined =>
  cgroups.find(({ controllers }) => controllers.includes(controller)) ?? cgroups.find(isUnified);

/** The cgroup that workloads go below, in each hierarchy. */
export function workloadCgroups(own = ownCgroups()): OwnCgroup[] {
  const [given, anchor] = [process.env[CGROUP_VARIABLE], cgroupFor("name=systemd", own)];
  if (!given || !anchor) return own;
  return own.map((cgroup) => {
    const other = renamed(cgroup, resolve(anchor.name, given));
    return existsSync(other.path) ? other : cgroup;
  });
}

export const cgroupsOf = (pid: number): OwnCgroup[] => ownCgroups(readText(`/proc/${pid}/cgroup`) ?? "");

/** The cgroup that can list, and perhaps kill, a whole tree of processes. */
export const treeCgroup = (cgroups: OwnCgroup[]): OwnCgroup | undefined =>
  cgroups.find(isUnified) ?? cgroupFor("freezer", cgroups);

/** Whether no thread of the process can run: it is stopped by a signal or a debugger, or its cgroup is frozen. */
export function isFrozen(pid: number): boolean {
  if (/^State:\s+[Tt]/m.test(readText(`/proc/${pid}/status`) ?? "")) return true;
  return cgroupsOf(pid).some((cgroup) =>
    cgroup.controllers.includes("freezer")
      ? /^(FROZEN|FREEZING)/.test(readText(join(cgroup.path, "freezer.state")) ?? "")
      : isUnified(cgroup) && /^frozen 1/m.test(readText(join(cgroup.path, "cgroup.events")) ?? ""),
  );
}
