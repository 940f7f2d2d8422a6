/** The cgroup that a runtime is told to put containers under, and its limits. */

import { join } from "node:path";
import { cgroupFor, ownCgroups, renamed } from "../../system/cgroups.js";
import { runsCleanly } from "../../system/programs.js";
import { Cgroup, quotaUsOf } from "../cgroups/cgroup.js";
import { type CgroupParents, OWN_QUOTA } from "../cgroups/parents.js";
import type { JobsBudget, Limitation, Limits } from "../driver.js";
import type { Quota } from "../runtime.js";
import { type Facts, lackOf, managerOf } from "./facts.js";

const SYSTEMD_TIMEOUT_MS = 10_000;

export interface Parent {
  /** Undefined lets the runtime choose. */
  nameFor(parent: Limits["parent"], token: string): string | undefined;
  /** A memory cgroup above the container, which outlives it. */
  memoryCgroupOf(parent: Limits["parent"], token: string): Cgroup | undefined;
  /** No other container is below that cgroup. */
  readonly isMemoryCgroupOwn: boolean;
  readonly quota: Quota;
  /** Sets the limits, or resolves to why it could not. */
  holdTo(budget: JobsBudget): Promise<Limitation | undefined>;
}

export function parentOf(runtime: string, facts: Facts, parents: CgroupParents, name: string): Parent {
  if (!facts.isLocal)
    return none({
      cause: `${runtime} runs in a virtual machine`,
      fix: "Give that machine no more CPUs than the budget.",
    });
  if (facts.cgroups === "none") return none(lackOf(runtime, facts, "cpu"));
  if (facts.cgroups === "systemd") return slices(runtime, facts, name);
  if (parents.nameOf("jobs", "") === undefined)
    return none(
      parents.lacks.cpu ?? {
        cause: "the daemon has a different cgroup for each controller, and a runtime takes one name for all",
        fix: "Use cgroups v2.",
      },
    );
  return {
    nameFor: (parent, token) => parents.nameOf(parent, token),
    memoryCgroupOf: (parent, token) => parents.cgroupOf("memory", parent, token),
    isMemoryCgroupOwn: true,
    quota: { name: OWN_QUOTA, obstacleTo: () => undefined },
    holdTo: async () => undefined,
  };
}

const none = (lack: Limitation): Parent => ({
  nameFor: () => undefined,
  memoryCgroupOf: () => undefined,
  isMemoryCgroupOwn: false,
  quota: { name: "", obstacleTo: () => lack },
  holdTo: async () => lack,
});

/** Where systemd makes the cgroups, a parent has to be a slice. Each dash in its name is a level. */
function slices(runtime: string, facts: Facts, name: string): Parent {
  const sliceOf = (parent: string) => `${name}-${parent}.slice`;
  const cgroupOf = (controller: string, parent: string) => {
    const own = cgroupFor(controller, ownCgroups());
    const path = join(managerOf(facts.isRootless), "hotdesk.slice", `${name}.slice`, sliceOf(parent));
    return own && new Cgroup(renamed(own, path).path);
  };
  const settingOf = (centiCpus: number) => [
    sliceOf("jobs"),
    `CPUQuota=${centiCpus === Infinity ? "" : `${Math.max(1, centiCpus)}%`}`,
  ];
  const notAllowed = (centiCpus: number): Limitation | undefined =>
    cgroupOf("cpu", "jobs")
      ?.read("cpu.max")
      ?.startsWith(`${quotaUsOf(centiCpus)} `)
      ? undefined
      : {
          cause: `the daemon may not set a quota on ${sliceOf("jobs")}`,
          fix: `Run \`${facts.isRootless ? "systemctl --user" : "sudo systemctl"} set-property ${settingOf(centiCpus).join(" ")}\`.`,
        };
  const obstacleTo = (centiCpus: number) => {
    if (!facts.enforces.cpu) return lackOf(runtime, facts, "cpu");
    return facts.isRootless || process.getuid?.() === 0 ? undefined : notAllowed(centiCpus);
  };
  return {
    nameFor: sliceOf,
    memoryCgroupOf: (parent) => cgroupOf("memory", parent),
    isMemoryCgroupOwn: false,
    quota: { name: `${facts.isRootless ? "the user's" : "the system's"} ${sliceOf("jobs")}`, obstacleTo },
    async holdTo({ centiCpus, memoryMib, pids }) {
      const args = [
        "--no-ask-password",
        ...(facts.isRootless ? ["--user"] : []),
        "set-property",
        "--runtime",
        ...settingOf(centiCpus),
        // Only a system-wide daemon bounds these.
        ...(pids < Infinity
          ? [`TasksMax=${pids}`, `MemoryMax=${memoryMib < Infinity ? `${memoryMib}M` : "infinity"}`]
          : []),
      ];
      const obstacle = obstacleTo(centiCpus);
      if (obstacle) return obstacle;
      return (await runsCleanly("systemctl", args, SYSTEMD_TIMEOUT_MS)) ? undefined : notAllowed(centiCpus);
    },
  };
}
