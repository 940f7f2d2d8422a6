import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, rmdirSync } from "node:fs";
import { join } from "node:path";

const column = (file, pattern) =>
  existsSync(file) ? [...readFileSync(file, "utf8").matchAll(pattern)].map(([, field]) => field) : [];

/** A daemon's cgroup and its attempts' tokens are named for its state folder. */
export const idOfHome = (home) => createHash("sha256").update(home).digest("hex").slice(0, 12);
export const cgroupNameOf = (home) => `hotdesk-${idOfHome(home)}`;

/** The kernel refuses where there are processes, so this ends none. */
function removeTree(path) {
  try {
    for (const entry of readdirSync(path, { withFileTypes: true }))
      if (entry.isDirectory()) removeTree(join(path, entry.name));
    rmdirSync(path);
  } catch {}
}

/** Removes the cgroup of that name below our own, in every hierarchy. */
export function removeCgroups(name) {
  const own = new Set(column("/proc/self/cgroup", /^\d+:[^:]*:(.*)$/gm));
  for (const mount of column("/proc/mounts", /^\S+ (\S+) cgroup2? /gm))
    for (const parent of own) removeTree(join(mount, parent, name));
}
