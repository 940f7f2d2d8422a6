/** A cgroup for each attempt, below the daemon's own: a process cannot slip out of one by forking. */
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, rmdirSync, writeFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { ownCgroups } from "../system/cgroups.js";
import { readText } from "../system/proc.js";

export class Cgroup {
  constructor(readonly path: string) {}

  /** A new cgroup that this user can move processes into, if the machine allows one. */
  static claim(name: string): Cgroup | undefined {
    const parent = Cgroup.of(process.pid);
    if (!parent) return undefined;
    const cgroup = parent.child(name);
    const probe = cgroup.child("probe");
    const usable =
      probe.create() && spawnSync("/bin/sh", ["-c", 'echo $$ >"$0"', probe.procsFile]).status === 0;
    probe.remove();
    if (usable) return cgroup;
    cgroup.removeIfEmpty();
    return undefined;
  }

  /** The cgroup that a process is in now. */
  static of(pid: number): Cgroup | undefined {
    const all = ownCgroups(readText(`/proc/${pid}/cgroup`));
    const found =
      all.find(({ controllers }) => controllers.length === 0) ??
      all.find(({ controllers }) => controllers.includes("freezer"));
    return found && new Cgroup(found.path);
  }

  get name(): string {
    return basename(this.path);
  }

  /** Off the main thread, as the kernel can take many milliseconds over a move. */
  take(pid: number): Promise<boolean> {
    return writeFile(this.procsFile, `${pid}`).then(
      () => true,
      () => false,
    );
  }

  takeAllOf(other: Cgroup): void {
    for (const pid of other.pids()) attempt(() => writeFileSync(this.procsFile, `${pid}`));
  }

  get procsFile(): string {
    return join(this.path, "cgroup.procs");
  }

  child(name: string): Cgroup {
    return new Cgroup(join(this.path, name));
  }

  create(): boolean {
    return attempt(() => mkdirSync(this.path, { recursive: true }));
  }

  pids(): number[] {
    const own = (readText(this.procsFile) ?? "").split("\n").map(Number).filter(Boolean);
    return [...own, ...this.children().flatMap((child) => child.pids())];
  }

  /** Kills even what forks meanwhile. Older kernels lack the file; the caller also goes by pid. */
  kill(): void {
    const file = join(this.path, "cgroup.kill");
    if (existsSync(file)) attempt(() => writeFileSync(file, "1"));
  }

  remove(): void {
    for (const child of this.children()) child.remove();
    this.removeIfEmpty();
  }

  removeIfEmpty(): void {
    attempt(() => rmdirSync(this.path));
  }

  children(): Cgroup[] {
    let names: string[] = [];
    attempt(() => {
      names = readdirSync(this.path, { withFileTypes: true }).flatMap((entry) =>
        entry.isDirectory() ? entry.name : [],
      );
    });
    return names.map((name) => this.child(name));
  }
}

function attempt(action: () => void): boolean {
  try {
    action();
    return true;
  } catch {
    return false;
  }
}
