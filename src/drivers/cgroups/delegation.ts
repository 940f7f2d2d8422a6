/** Finds what this user may do with cgroups, and why not more. */
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { CGROUP_VARIABLE, isUnified, type OwnCgroup } from "../../system/cgroups.js";
import type { Limitation } from "../driver.js";
import type { Cgroup } from "./cgroup.js";

export const CONTROLLERS = ["memory", "cpu", "pids"] as const;
type Controller = (typeof CONTROLLERS)[number];

export const DELEGATE_TO_USERS =
  "This needs cgroups v2, and `Delegate=cpu memory pids` under [Service] in `sudo systemctl edit user@.service`. Then reboot.";
const RUN_AS_SERVICE = "Run it as a service: see `hotdesk service --help`.";

const hasSystemd = (): boolean => existsSync("/run/systemd/system");

export function notDelegated(base: OwnCgroup | undefined): Limitation {
  if (!base)
    return { cause: "this machine has no cgroups", fix: "Use --image, which has limits of its own." };
  const cause = `the daemon cannot make cgroups in ${base.path}`;
  if (!hasSystemd()) {
    const isRoot = process.getuid?.() === 0;
    const fix = isRoot
      ? "Mount /sys/fs/cgroup writable."
      : "Run it as root, with /sys/fs/cgroup mounted writable.";
    return { cause, fix };
  }
  const fix = isUnified(base)
    ? RUN_AS_SERVICE
    : "Under cgroups v1, only root can create them: see `hotdesk service --system`.";
  return { cause, fix };
}

export function admitsProcesses(parent: Cgroup): boolean {
  const probe = parent.child("probe");
  const admits =
    probe.create() && spawnSync("/bin/sh", ["-c", 'echo $$ >"$0"', probe.procsFile]).status === 0;
  probe.remove();
  return admits;
}

/**
 * Version 2 enables controllers for a cgroup's children only while it has no process of its own. So its processes move to
 * a leaf, if the cgroup was made for us. A service's own is left alone: systemd could not start it again.
 */
export function moveToLeaf(base: Cgroup): void {
  const pids = base.ownPids();
  const isAlone = pids.every((pid) => pid === process.pid) && !base.name.endsWith(".service");
  const isGiven = Boolean(process.env[CGROUP_VARIABLE]) && !pids.includes(process.pid);
  if (!hasOwnProcesses(base) || !(isAlone || isGiven)) return;
  const leaf = base.child("own");
  if (leaf.create()) leaf.takeAll(pids);
}

/** The root cgroup, which has no type, may keep its processes. */
const hasOwnProcesses = (cgroup: Cgroup): boolean => cgroup.has("cgroup.type") && cgroup.ownPids().length > 0;

const lists = (cgroup: Cgroup, file: string, controller: Controller): boolean =>
  cgroup.read(file)?.split(" ").includes(controller) ?? false;

/** Enables a controller for the children of each cgroup in `chain`, top down. */
export function enableController(
  controller: Controller,
  chain: [Cgroup, ...Cgroup[]],
): Limitation | undefined {
  const [base] = chain;
  if (!lists(base, "cgroup.controllers", controller)) {
    const fix = hasSystemd() && base.path.includes("/user@") ? DELEGATE_TO_USERS : RUN_AS_SERVICE;
    return { cause: `the ${controller} controller is not delegated to ${base.path}`, fix };
  }
  const enable = (cgroup: Cgroup) =>
    lists(cgroup, "cgroup.subtree_control", controller) ||
    // The kernel would enable `cpu` beside processes, and then admit none below.
    (!hasOwnProcesses(cgroup) && cgroup.write("cgroup.subtree_control", `+${controller}`));
  if (chain.every(enable)) return undefined;
  return {
    cause: `${base.path} is not delegated to the daemon alone`,
    fix: hasSystemd() ? RUN_AS_SERVICE : `Make an empty cgroup for it, and name that in ${CGROUP_VARIABLE}.`,
  };
}
