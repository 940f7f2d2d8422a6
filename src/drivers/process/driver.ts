/** Runs attempts as plain processes. */

import { accessSync, chownSync, closeSync, constants, fchownSync, openSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { makePipe } from "../../system/files.js";
import {
  environmentValue,
  HAS_PROC,
  type Identity,
  identityOf,
  isOfThisBoot,
  processInfo,
  uidOf,
} from "../../system/proc.js";
import { type GatedProcess, spawnGated } from "../../system/spawn.js";
import type { User } from "../../system/user.js";
import { TOKEN_VARIABLE, wrapped } from "../../system/wrapper.js";
import type { CgroupParents } from "../cgroups/parents.js";
import type { Command, Driver, Launch, Limits, Run, Watch } from "../driver.js";
import { asUser } from "../launcher.js";
import { copierOf } from "../output-file.js";
import { Tree } from "../tree.js";
import { TreeWatch } from "../watch.js";
import { confine, currentCgroupsOf, enter, joinCgroups } from "./confinement.js";
import { startRelay } from "./relay.js";
import { type ProcessHandle, ProcessRun, removeExitFile } from "./run.js";
import { StandbyPool } from "./standby-pool.js";
import { StandbyRun } from "./standby-run.js";
import { canBeScripted, launchScript } from "./standby-script.js";

function commandOf(token: string, { argv, env, cwd, umask = null, user }: Launch): Command {
  const withToken = (command: Command) => ({ ...command, env: { ...command.env, [TOKEN_VARIABLE]: token } });
  const own = withToken({ argv, env, cwd, umask });
  return user ? withToken(asUser(user, own)) : own;
}

export class ProcessDriver implements Driver {
  readonly standbys: StandbyPool;

  /** `folder` keeps the exit codes. */
  constructor(
    private readonly folder: string,
    private readonly parents: CgroupParents,
  ) {
    this.standbys = new StandbyPool({ folder, parents });
  }

  async start(token: string, launch: Launch): Promise<Run> {
    const command = commandOf(token, launch);
    const { logFile, files, limits, user } = launch;
    if (!this.standbys.isUsable || files?.output || files?.error || !canBeScripted(command))
      return this.startAlone(token, launch);
    // A shell could not say what is wrong with these as clearly.
    accessSync(command.cwd, constants.X_OK);
    closeSync(openSync(logFile, "a", 0o600));
    const script = launchScript(token, command, logFile);
    const standby = await this.standbys.take(limits, user);
    return new StandbyRun(token, launch, script, standby, this.standbys);
  }

  /** Starts the command under a wrapper of its own, in cgroups that are named after its token. */
  async startAlone(token: string, launch: Launch): Promise<Run> {
    const { umask = null, logFile, files, limits, user } = launch;
    const command = commandOf(token, launch);
    const exitFile = this.exitFileOf(token);
    const opened: number[] = [];
    const children: GatedProcess[] = [];
    try {
      const log = openSync(logFile, "a", 0o600);
      opened.push(log);
      const openPipe = () => {
        const pipe = makePipe();
        opened.push(pipe.read, pipe.write);
        // The user has to own the pipe to open /dev/stderr.
        if (user) fchownSync(pipe.write, user.uid, user.gid);
        return pipe;
      };
      const toLog = openPipe();
      const [toOutput, toError] = [files?.output, files?.error].map(
        (file) => file && { ...openPipe(), file },
      );
      const output = (toOutput ?? toLog).write;
      const wrapper = wrapped({ ...command, exitFile });
      const first = await spawnGated({
        ...wrapper,
        cwd: command.cwd,
        output,
        error: toError?.write ?? output,
      });
      children.push(first);
      children.push(await startRelay(toLog.read, log));
      for (const { file, read } of [toOutput ?? [], toError ?? []].flat()) {
        const copier = copierOf({ ...file, umask, user }, true);
        children.push(await spawnGated({ ...copier, input: read, output: toLog.write }));
      }
      const [root, relay, ...copiers] = children.flatMap(({ pid }) => identityOf(pid) ?? []);
      if (!root || !relay || copiers.length !== children.length - 2)
        throw new Error("its wrapper ended at once");
      // The relay has to be among the workloads, or a service manager would end it with the daemon.
      const tree = this.parents.cgroupOf("tree", limits.parent, token);
      const [{ notes, ...confined }] = await Promise.all([
        confine(this.parents, token, root.pid, limits),
        tree && enter(tree, relay.pid),
      ]);
      await Promise.all(copiers.map(({ pid }) => joinCgroups(confined, pid)));
      const handle = { root, ...confined, uid: user?.uid, relay, ...(copiers.length > 0 && { copiers }) };
      return new ProcessRun(token, handle, exitFile, notes, {
        exited: first.exited,
        afterPid: root.pid,
        gates: children,
      });
    } catch (error) {
      for (const child of children) child.closeGate(false);
      throw error;
    } finally {
      for (const descriptor of opened) closeSync(descriptor);
    }
  }

  /** Takes charge of a wrapper that a client has started in its own terminal, with `exitFileOf`. */
  async attach(token: string, pid: number, limits: Limits, user: User | undefined): Promise<Run> {
    const [root, info] = [identityOf(pid), processInfo(pid)];
    // The token proves that this is the client's wrapper, and not another process with its pid.
    const isOfOther = user !== undefined && uidOf(pid) !== user.uid;
    if (!root || !info || isOfOther || (HAS_PROC && environmentValue(pid, TOKEN_VARIABLE) !== token)) {
      throw new Error(`pid ${pid} is not the process that was started for it`);
    }
    const terminal = { session: info.session, ...currentCgroupsOf(pid) };
    const { notes, ...confined } = await confine(this.parents, token, pid, limits);
    const handle = { root, ...confined, uid: user?.uid, terminal };
    return new ProcessRun(token, handle, this.exitFileOf(token), notes);
  }

  exitFileOf(token: string): string {
    return join(this.folder, `${token}.exit`);
  }

  /** A user's wrapper can write to this file, but cannot replace it. */
  makeExitFile(token: string, { uid, gid }: User): void {
    const file = this.exitFileOf(token);
    writeFileSync(file, "\n", { mode: 0o600 });
    chownSync(file, uid, gid);
  }

  /** For an attempt with no run: a wrapper that was never let go leaves its exit file too. */
  forget(token: string): void {
    removeExitFile(this.exitFileOf(token));
  }

  find(token: string, handle: string): Run {
    const stored: ProcessHandle = JSON.parse(handle);
    return new ProcessRun(token, stored, this.exitFileOf(stored.standby ?? token));
  }

  /** Watches processes that hotdesk did not start: `root` with its descendants, and any with the token. */
  watch(token: string, root: Identity | null, uid?: number): Watch {
    return new TreeWatch(
      new Tree(token, root ?? undefined, undefined, false, uid),
      root && (() => (isOfThisBoot(root) ? null : "rebooted")),
    );
  }
}
