/** Runs attempts as plain processes. */
import { once } from "node:events";
import { closeSync, mkdirSync, openSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import {
  environmentValue,
  HAS_PROC,
  type Identity,
  identityOf,
  isOfThisBoot,
  processInfo,
} from "../system/proc.js";
import { exitCodeOf, openGate, spawnWrapped, TOKEN_VARIABLE } from "../system/wrapper.js";
import { Cgroup } from "./cgroup.js";
import type { Command, Driver, Run, Watch } from "./driver.js";
import { ProcessRun } from "./process-run.js";
import { Tree } from "./tree.js";
import { TreeWatch } from "./watch.js";

export class ProcessDriver implements Driver {
  private readonly cgroup: Cgroup | undefined;

  /** `folder` keeps the exit codes. `name` sets this state folder's cgroups apart from others'. */
  constructor(
    private readonly folder: string,
    name: string,
  ) {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    this.cgroup = Cgroup.claim(name);
  }

  get confines(): boolean {
    return this.cgroup !== undefined;
  }

  async start(token: string, command: Command, logFile: string): ReturnType<Driver["start"]> {
    const exitFile = this.exitFileOf(token);
    const log = openSync(logFile, "a", 0o600);
    try {
      const child = spawnWrapped({
        ...command,
        exitFile,
        env: { ...command.env, [TOKEN_VARIABLE]: token },
        detached: true,
        stdio: ["ignore", log, log],
      });
      const exited = exitCodeOf(child);
      await once(child, "spawn");
      child.unref();
      const root = identityOf(child.pid ?? 0);
      if (!root) throw new Error("its wrapper ended at once");
      const run = new ProcessRun(
        token,
        { root, cgroup: await this.confine(token, root.pid) },
        exitFile,
        exited,
      );
      return Object.assign(run, { release: () => openGate(child, true) });
    } finally {
      closeSync(log);
    }
  }

  async attach(token: string, pid: number): Promise<Run> {
    const [root, info] = [identityOf(pid), processInfo(pid)];
    // The token proves that this is the client's wrapper, and not a stranger with the same number.
    if (!root || !info || (HAS_PROC && environmentValue(pid, TOKEN_VARIABLE) !== token)) {
      throw new Error(`pid ${pid} is not the process that was started for it`);
    }
    const terminal = { session: info.session, cgroup: Cgroup.of(pid)?.path };
    return new ProcessRun(
      token,
      { root, terminal, cgroup: await this.confine(token, pid) },
      this.exitFileOf(token),
    );
  }

  exitFileOf(token: string): string {
    return join(this.folder, `${token}.exit`);
  }

  find(token: string, handle: string): Run {
    return new ProcessRun(token, JSON.parse(handle), this.exitFileOf(token));
  }

  watch(token: string, root: Identity | null): Watch {
    return new TreeWatch(
      new Tree(token, root ?? undefined, undefined, false),
      root && (() => (isOfThisBoot(root) ? null : "rebooted")),
    );
  }

  sweep(tokens: string[]): void {
    const isLive = (name: string) => tokens.some((token) => name === token || name.startsWith(`${token}.`));
    for (const file of readdirSync(this.folder))
      if (!isLive(file)) rmSync(join(this.folder, file), { force: true });
    for (const cgroup of this.cgroup?.children() ?? []) if (!isLive(cgroup.name)) cgroup.removeIfEmpty();
  }

  close(): void {
    for (const cgroup of this.cgroup?.children() ?? []) cgroup.removeIfEmpty();
    this.cgroup?.removeIfEmpty();
  }

  /** The wrapper has not forked yet, so all that it starts will be in here. */
  private async confine(token: string, pid: number): Promise<string | undefined> {
    const cgroup = this.cgroup?.child(token);
    if (cgroup?.create() && (await cgroup.take(pid))) return cgroup.path;
    cgroup?.removeIfEmpty();
    return undefined;
  }
}
