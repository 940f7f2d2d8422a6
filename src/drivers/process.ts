/** Runs attempts as plain processes. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdirSync, openSync, rmSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { sum } from "../core/numbers.js";
import { hostOf, isLoopback, listenersOn } from "../system/ports.js";
import {
  bootId,
  HAS_PROC,
  memoryKib,
  processInfo,
  readText,
  socketsOf,
  transferredBytes,
} from "../system/proc.js";
import { Cgroup } from "./cgroup.js";
import type { Command, Driver, Run } from "./driver.js";
import { type Identity, TOKEN_VARIABLE, Tree } from "./tree.js";

/**
 * Joins the cgroup before anything can fork, outlasts the signals meant for its child, and leaves
 * the exit code where a later daemon can find it. The command arrives as arguments, never as text.
 */
const WRAPPER = `exit_file=$1 cgroup=$2; shift 2
[ -z "$cgroup" ] || echo $$ >"$cgroup" || exit 125
trap : HUP INT TERM
(exec "$@")
code=$?
echo $code >"$exit_file.new" && command -p mv "$exit_file.new" "$exit_file"
exit $code`;

interface Handle {
  boot: string;
  root?: Identity | undefined;
  cgroup?: string | undefined;
}

export class ProcessDriver implements Driver {
  private readonly cgroup: Cgroup | undefined;
  private readonly boot = bootId();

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

  async start(token: string, { argv, env, cwd }: Command, logFile: string): Promise<Run> {
    const wanted = this.cgroup?.child(token);
    const cgroup = wanted?.create() ? wanted : undefined;
    const exitFile = this.exitFile(token);
    let log: number | undefined;
    try {
      log = openSync(logFile, "a", 0o600);
      const child = spawn("/bin/sh", ["-c", WRAPPER, "hotdesk", exitFile, cgroup?.procsFile ?? "", ...argv], {
        cwd,
        env: { ...env, [TOKEN_VARIABLE]: token },
        detached: true,
        stdio: ["ignore", log, log],
      });
      const root = child.pid === undefined ? undefined : processInfo(child.pid);
      const exited = new Promise<number | null>((resolve) => {
        child.once("exit", (code, signal) => resolve(signal ? 128 + constants.signals[signal] : code));
      });
      await once(child, "spawn");
      child.unref();
      return new ProcessRun(new Tree(token, root, cgroup, true), this.boot, exitFile, exited);
    } catch (error) {
      cgroup?.remove();
      throw error;
    } finally {
      if (log !== undefined) closeSync(log);
    }
  }

  find(token: string, stored: string | null): Run {
    const handle: Handle = stored === null ? { boot: this.boot } : JSON.parse(stored);
    const sameBoot = handle.boot === this.boot;
    const cgroup = handle.cgroup === undefined ? undefined : new Cgroup(handle.cgroup);
    const tree = new Tree(
      token,
      sameBoot ? handle.root : undefined,
      stored === null ? this.cgroup?.child(token) : cgroup,
      false,
    );
    tree.search();
    const exitFile = this.exitFile(token);
    const code = Number.parseInt(readText(exitFile) ?? "", 10);
    return new ProcessRun(tree, this.boot, exitFile, Promise.resolve(Number.isNaN(code) ? null : code));
  }

  close(): void {
    this.cgroup?.removeIfEmpty();
  }

  private exitFile(token: string): string {
    return join(this.folder, `${token}.exit`);
  }
}

class ProcessRun implements Run {
  readonly handle: string;

  constructor(
    private readonly tree: Tree,
    boot: string,
    private readonly exitFile: string,
    readonly exited: Promise<number | null>,
  ) {
    const root = tree.root && { pid: tree.root.pid, startedAt: tree.root.startedAt };
    this.handle = JSON.stringify({ boot, root, cgroup: tree.cgroup?.path } satisfies Handle);
  }

  pids(): number[] {
    const members = this.tree.members();
    // One search can miss a process that forks and exits while it is under way.
    return (members.length > 0 || this.tree.cgroup ? members : this.tree.members()).map(({ pid }) => pid);
  }

  mainPid(): number | undefined {
    return this.tree.search().find(({ parent }) => parent === this.tree.root?.pid)?.pid;
  }

  usage(): ReturnType<Run["usage"]> {
    if (!HAS_PROC) return null;
    const pids = this.pids();
    return {
      memoryMib: Math.ceil(sum(pids, memoryKib) / 1024),
      transferredBytes: sum(pids, transferredBytes),
    };
  }

  listensAt(url: URL): boolean | null {
    const listeners = isLoopback(hostOf(url)) ? listenersOn(url) : [];
    if (listeners.length === 0) return null;
    const ownedBy = (members: { pid: number }[]) => {
      const sockets = members.map(({ pid }) => socketsOf(pid));
      if (listeners.every((inode) => sockets.some((own) => own?.includes(inode)))) return true;
      return sockets.includes(undefined) ? null : false;
    };
    return ownedBy(this.tree.members()) || ownedBy(this.tree.search());
  }

  terminate(): void {
    const members = this.tree.search();
    // Signalling the group also reaches a child that is being forked at this moment.
    const group = members.find(({ pid }) => pid === this.tree.root?.pid)?.group;
    if (group !== undefined) send(-group, "SIGTERM");
    for (const member of members) if (member.group !== group) send(member.pid, "SIGTERM");
  }

  kill(): void {
    const members = this.tree.members();
    this.tree.cgroup?.kill();
    for (const { pid } of members) send(pid, "SIGKILL");
  }

  dispose(): void {
    this.tree.cgroup?.remove();
    for (const file of [this.exitFile, `${this.exitFile}.new`]) rmSync(file, { force: true });
  }
}

function send(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch {
    // It has gone already, or is not ours to signal. Whether it is gone is checked apart.
  }
}
