import { join, relative } from "node:path";
import { readText } from "./proc.js";

export interface OwnCgroup {
  /** Empty for the unified (v2) hierarchy. */
  controllers: string[];
  mount: string;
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
  return [...memberships.matchAll(/^\d+:([^:]*):(.*)$/gm)].flatMap(([, names = "", path = ""]) => {
    const controllers = names.split(",").filter(Boolean);
    const found = mounts.find(({ type, options }) =>
      controllers.length === 0
        ? type === "cgroup2"
        : type === "cgroup" && controllers.every((c) => options.includes(c)),
    );
    // In a container, the mount may show only a part of the hierarchy.
    const below = found && relative(found.root, path);
    if (!found || below === undefined || below.startsWith("..")) return [];
    return { controllers, mount: found.mount, path: join(found.mount, below) };
  });
}
