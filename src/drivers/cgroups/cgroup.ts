/** A cgroup of version 1 or 2. No process can leave one by forking. */

import {
  closeSync,
  existsSync,
  mkdirSync,
  openSync,
  readdirSync,
  rmdirSync,
  statSync,
  write,
  writeFileSync,
} from "node:fs";
import { basename, join } from "node:path";
import { isOutOfResources, numberIn, readValue } from "../../system/proc.js";
import { succeeds, tryGet } from "../../system/try.js";

export const CPU_PERIOD_US = 100_000;
export const quotaUsOf = (centiCpus: number): number => (Math.max(1, centiCpus) * CPU_PERIOD_US) / 100;

export class Cgroup {
  private version: 1 | 2 | undefined;

  constructor(readonly path: string) {}

  get name(): string {
    return basename(this.path);
  }

  get exists(): boolean {
    return existsSync(this.path);
  }

  get isUnified(): boolean {
    // A cgroup that is yet to be made has no files to tell by.
    this.version ??= this.has("cgroup.controllers") ? 2 : this.exists ? 1 : undefined;
    return this.version === 2;
  }

  get procsFile(): string {
    return join(this.path, "cgroup.procs");
  }

  has(file: string): boolean {
    return existsSync(join(this.path, file));
  }

  read(file: string): string | undefined {
    return readValue(this.path, file);
  }

  write(file: string, value: string | number): boolean {
    return succeeds(() => writeFileSync(join(this.path, file), `${value}`, { flag: "r+" }));
  }

  /** Moves a process in, off the main thread: the kernel can take many milliseconds over it. */
  take(pid: number): Promise<boolean> {
    return new Promise<boolean>((resolve) => {
      const file = openSync(this.procsFile, "w");
      write(file, `${pid}`, (error) => {
        closeSync(file);
        resolve(!error);
      });
    }).catch((error) => (isOutOfResources(error) ? Promise.reject(error) : false));
  }

  takeAll(pids: number[]): void {
    for (const pid of pids) this.write("cgroup.procs", pid);
  }

  child(name: string): Cgroup {
    return new Cgroup(join(this.path, name));
  }

  create(): boolean {
    return succeeds(() => mkdirSync(this.path, { recursive: true }));
  }

  ownPids(): number[] {
    return (this.read("cgroup.procs") ?? "").split("\n").map(Number).filter(Boolean);
  }

  pids(): number[] {
    return [...this.ownPids(), ...this.children().flatMap((child) => child.pids())];
  }

  /** Allows no swap on top, where the kernel accounts for swap. */
  limitMemory(mib: number): boolean {
    const bytes = mib * 2 ** 20;
    if (!this.write(this.isUnified ? "memory.max" : "memory.limit_in_bytes", bytes)) return false;
    if (this.isUnified) this.write("memory.swap.max", 0);
    else if (!this.write("memory.memsw.limit_in_bytes", bytes)) this.write("memory.swappiness", 0);
    return true;
  }

  changeMemoryLimit(mib: number): boolean {
    // Version 1 keeps the limit on memory below that on memory and swap together.
    if (!this.isUnified) this.write("memory.memsw.limit_in_bytes", -1);
    if (mib < Infinity) return this.limitMemory(mib);
    if (this.isUnified) this.write("memory.swap.max", "max");
    return this.isUnified ? this.write("memory.max", "max") : this.write("memory.limit_in_bytes", -1);
  }

  /** Anonymous and shared memory, which the kernel cannot take back. */
  heldMib(): number | undefined {
    const stat = this.read("memory.stat");
    const anonymous = numberIn(stat, this.isUnified ? "anon" : "total_rss");
    const shared = numberIn(stat, this.isUnified ? "shmem" : "total_shmem");
    return anonymous === undefined ? undefined : (anonymous + (shared ?? 0)) / 2 ** 20;
  }

  /** All that counts against the memory limit, with the file cache. NaN if that cannot be read. */
  chargedBytes(): number {
    return Number(this.read(this.isUnified ? "memory.current" : "memory.usage_in_bytes"));
  }

  limitPids(count: number): boolean {
    return this.write("pids.max", count);
  }

  get limitsSwap(): boolean {
    return this.has(this.isUnified ? "memory.swap.max" : "memory.swappiness");
  }

  /** Version 1 refuses a quota above a parent's, or below a child's. */
  limitCpu(centiCpus: number): boolean {
    const quotaUs = centiCpus === Infinity ? undefined : quotaUsOf(centiCpus);
    return this.isUnified
      ? this.write("cpu.max", `${quotaUs ?? "max"} ${CPU_PERIOD_US}`)
      : this.write("cpu.cfs_quota_us", quotaUs ?? -1);
  }

  lift(): void {
    this.limitCpu(Infinity);
    for (const file of ["memory.max", "memory.swap.max", "pids.max"]) this.write(file, "max");
  }

  /** Counts OOM kills. Only version 2 includes those in child cgroups. */
  memoryKills(): number | undefined {
    return numberIn(this.read(this.isUnified ? "memory.events" : "memory.oom_control"), "oom_kill");
  }

  /** Kills even what forks meanwhile. Older kernels lack the file; the caller also goes by pid. */
  kill(): void {
    this.write("cgroup.kill", 1);
  }

  /** A cgroup that still holds a process stays. */
  remove(): void {
    if (this.removeIfEmpty()) return;
    for (const child of this.children()) child.remove();
    this.removeIfEmpty();
  }

  removeIfEmpty(): boolean {
    return succeeds(() => rmdirSync(this.path));
  }

  children(): Cgroup[] {
    // A folder has a link for each folder in it, and to list a cgroup's many files takes far longer.
    if (statSync(this.path, { throwIfNoEntry: false })?.nlink === 2) return [];
    const entries = tryGet(() => readdirSync(this.path, { withFileTypes: true })) ?? [];
    return entries.filter((entry) => entry.isDirectory()).map(({ name }) => this.child(name));
  }
}
