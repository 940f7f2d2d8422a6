/** A cgroup for each attempt, below the daemon's own: a process cannot slip out of one by forking. */
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, rmdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ownCgroups } from "../system/cgroups.js";
import { readText } from "../system/proc.js";

export class Cgroup {
  constructor(readonly path: string) {}

  /** A new cgroup that this user can move processes into, in the best hierarchy that allows one. */
  static claim(name: string): Cgroup | undefined {
    const own = ownCgroups();
    const unified = own.find(({ controllers }) => controllers.length === 0);
    const parent = unified ?? own.find(({ controllers }) => controllers.includes("freezer"));
    if (!parent) return undefined;
    const cgroup = new Cgroup(join(parent.path, name));
    const probe = cgroup.child("probe");
    const usable =
      probe.create() && spawnSync("/bin/sh", ["-c", 'echo $$ >"$0"', probe.procsFile]).status === 0;
    probe.remove();
    if (usable) return cgroup;
    cgroup.removeIfEmpty();
    return undefined;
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

  private children(): Cgroup[] {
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
