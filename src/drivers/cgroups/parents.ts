/** The cgroups that attempts sit under: `NAME/jobs`, whose limits are the budget, and `NAME/models`. */
import { dirname, join } from "node:path";
import { cgroupLimits } from "../../hardware/host.js";
import { cgroupFor, type OwnCgroup, renamed, treeCgroup, workloadCgroups } from "../../system/cgroups.js";
import type { JobsBudget, Limitation, Limits } from "../driver.js";
import { Cgroup } from "./cgroup.js";
import { admitsProcesses, CONTROLLERS, enableController, moveToLeaf, notDelegated } from "./delegation.js";

const parentsIn = (root: Cgroup): Cgroup[] => [root.child("jobs"), root.child("models")];
const attemptsIn = (root: Cgroup): Cgroup[] => parentsIn(root).flatMap((parent) => parent.children());

/** `doctor`'s name for the quota on `NAME/jobs`. */
export const OWN_QUOTA = "the daemon's own cgroup";

/** Under version 2, one cgroup serves all of these uses. */
export const USES = ["tree", ...CONTROLLERS] as const;
export type CgroupUse = (typeof USES)[number];

export class CgroupParents {
  readonly lacks: Partial<Record<CgroupUse, Limitation>> = {};
  /** The jobs' joint CPU quota, from the budget or from a cgroup above. */
  centiCpus: number;
  private readonly bases: OwnCgroup[];
  /** A container runtime takes one name for all hierarchies. This name is at or below our own in each. */
  private readonly sharedName: string | undefined;
  private readonly roots: Partial<Record<CgroupUse, Cgroup>> = {};
  /** The cgroups made on the way to `sharedName`, deepest first. */
  private readonly made: Cgroup[] = [];
  private readonly aboveCentiCpus: number;
  /** The jobs' joint limit. Until it is set, an earlier daemon's may be in force. */
  private memoryMib: number | undefined;

  /** `name` sets this state folder's cgroups apart from others'. */
  constructor(private readonly name: string) {
    const own = workloadCgroups();
    const isBelowAll = (one: string) => own.every(({ name }) => `${one}/`.startsWith(join(name, "/")));
    this.sharedName = own.map((cgroup) => cgroup.name).find(isBelowAll);
    this.bases = own.map((cgroup) => renamed(cgroup, this.sharedName ?? cgroup.name));
    this.centiCpus = this.aboveCentiCpus = cgroupLimits(own).centiCpus;
    for (const { path } of this.bases)
      for (let cgroup = new Cgroup(path); !cgroup.exists; cgroup = new Cgroup(dirname(cgroup.path)))
        this.made.push(cgroup);
    this.setUp("tree", treeCgroup(own));
    for (const use of ["memory", "cpu"] as const) this.setUp(use, cgroupFor(use, this.bases));
    // An earlier daemon's quota may still be set.
    this.roots.cpu?.child("jobs").limitCpu(Infinity);
  }

  /** `name` is an attempt's token, or a standby wrapper's name. Undefined if the machine has no cgroup for that use. */
  cgroupOf(use: CgroupUse, parent: Limits["parent"], name: string): Cgroup | undefined {
    return this.roots[use]?.child(join(parent, name));
  }

  /** Pages that forked workers share count once. */
  get heldByJobsMib(): number {
    return this.cgroupOf("memory", "jobs", "")?.heldMib() ?? 0;
  }

  /** Names an attempt's cgroup for a runtime that uses the cgroupfs driver. */
  nameOf(parent: Limits["parent"], token: string): string | undefined {
    return this.roots.cpu && this.sharedName && join(this.sharedName, this.name, parent, token);
  }

  holdTo({ centiCpus, memoryMib, pids }: JobsBudget): void {
    // Only a system-wide daemon limits pids.
    if (pids < Infinity && !this.roots.pids && !this.lacks.pids) {
      this.setUp("pids", cgroupFor("pids", this.bases));
      this.cgroupOf("pids", "jobs", "")?.limitPids(pids);
    }
    if (memoryMib !== this.memoryMib && this.cgroupOf("memory", "jobs", "")?.changeMemoryLimit(memoryMib))
      this.memoryMib = memoryMib;
    const wanted = Math.min(centiCpus, this.aboveCentiCpus);
    if (wanted !== this.centiCpus && this.roots.cpu?.child("jobs").limitCpu(wanted)) this.centiCpus = wanted;
  }

  /** Removes the empty cgroups of the attempts that `isOver` picks. */
  sweep(isOver: (name: string) => boolean): void {
    for (const cgroup of this.everyRoot.flatMap(attemptsIn)) if (isOver(cgroup.name)) cgroup.remove();
  }

  /** The pids in each attempt's cgroup, by its name, under the cgroup `name` beside ours. */
  populated(name: string): Map<string, number[]> {
    const root = this.roots.tree && new Cgroup(join(dirname(this.roots.tree.path), name));
    const cgroups = root ? attemptsIn(root) : [];
    return new Map(
      cgroups.map((cgroup) => [cgroup.name, cgroup.pids()] as const).filter(([, pids]) => pids.length > 0),
    );
  }

  /** Returns whether all of the attempt's cgroups are gone. */
  remove(token: string): boolean {
    const cgroups = this.everyRoot.flatMap(parentsIn).map((parent) => parent.child(token));
    for (const cgroup of cgroups) cgroup.remove();
    return !cgroups.some(({ exists }) => exists);
  }

  close(): void {
    for (const root of this.everyRoot) root.remove();
    for (const cgroup of this.made) cgroup.removeIfEmpty();
  }

  /** A container runtime creates our cgroup in every hierarchy. */
  private get everyRoot(): Cgroup[] {
    const paths = this.bases.map(({ path }) => join(path, this.name));
    const unique = new Set([...paths, ...Object.values(this.roots).map(({ path }) => path)]);
    return [...unique].map((path) => new Cgroup(path));
  }

  private setUp(use: CgroupUse, base: OwnCgroup | undefined): void {
    const root = base && new Cgroup(join(base.path, this.name));
    const isKnown = Object.values(this.roots).some(({ path }) => path === root?.path);
    const parents = root ? parentsIn(root) : [];
    let lack: Limitation | undefined;
    if (!base || !root || !(isKnown || (admitsProcesses(root) && parents.every((one) => one.create()))))
      lack = notDelegated(base);
    else if (use !== "tree" && root.isUnified) {
      moveToLeaf(new Cgroup(base.path));
      lack = enableController(use, [new Cgroup(base.path), root, ...parents]);
    }
    if (lack) this.lacks[use] = lack;
    else if (root) this.roots[use] = root;
  }
}
