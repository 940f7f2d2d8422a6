/**
 * A wrapper and its relay that are started before their command is known, and wait inside their cgroups. To start them
 * costs several times what a short job does, and the kernel can take 20 ms over a move into a cgroup.
 */

import { randomBytes } from "node:crypto";
import { closeSync, fchownSync, rmSync, writeFileSync } from "node:fs";
import { Socket } from "node:net";
import { getPriority } from "node:os";
import { join } from "node:path";
import { makePipe } from "../../system/files.js";
import { type Identity, identityOf, isAlive, processInfo, readText, sendSignal } from "../../system/proc.js";
import { type Spawned, spawnDetached } from "../../system/spawn.js";
import type { User } from "../../system/user.js";
import { SHELL } from "../../system/wrapper.js";
import type { Cgroup } from "../cgroups/cgroup.js";
import type { CgroupParents } from "../cgroups/parents.js";
import type { Limits } from "../driver.js";
import { type Confinement, confine, distinctCgroups, enter } from "./confinement.js";
import { relayEnvironment } from "./relay.js";
import { setUp } from "./standby-script.js";

const WRAPPER = [SHELL, "-s", "hotdesk"];
const RELAY = [SHELL, "-s", "hotdesk-log"];
/** What earlier jobs may leave charged to a cgroup, such as files in /dev/shm, counts against the next job's limit. */
const MAX_LEFT_BYTES = 4 * 2 ** 20;

export const isStandbyShell = (pid: number): boolean =>
  [WRAPPER, RELAY].some((argv) => readText(`/proc/${pid}/cmdline`) === `${argv.join("\0")}\0`);

export interface Places {
  /** Keeps the exit files. */
  folder: string;
  parents: CgroupParents;
}

interface Shells {
  wrapper: Spawned;
  relay: Spawned;
  /** The wrapper's stdin. */
  script: Socket;
  /** The relay's stdout. */
  reports: Socket;
}

async function startShells(user: User | undefined): Promise<Shells> {
  const opened = new Set<number>();
  const openPipe = () => {
    const pipe = makePipe();
    opened.add(pipe.read).add(pipe.write);
    return pipe;
  };
  const keep = (fd: number, writable: boolean) => {
    const socket = new Socket({ fd, writable, readable: !writable });
    opened.delete(fd);
    // A write fails if the wrapper has been killed, which its exit will tell.
    return socket.on("error", () => undefined).unref();
  };
  try {
    const [script, toRelay, reports, output] = [openPipe(), openPipe(), openPipe(), openPipe()];
    // The user has to own the pipe to open /dev/stderr.
    if (user) fchownSync(output.read, user.uid, user.gid);
    const wrapper = await spawnDetached({ argv: WRAPPER, env: {}, cwd: "/" }, [
      script.read,
      toRelay.write,
      undefined,
    ]);
    const ofRelay = [toRelay.read, reports.write, undefined, output.read];
    const relay = await spawnDetached({ argv: RELAY, env: relayEnvironment(), cwd: "/" }, ofRelay);
    return { wrapper, relay, script: keep(script.write, true), reports: keep(reports.read, false) };
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}

const untilExited = ({ wrapper, relay }: Shells): Promise<unknown> =>
  Promise.all([wrapper.exited, relay.exited]);

interface Listener {
  /** The command has exited with 0, and all its output is in its log. */
  succeeded(): void;
  /** The wrapper has exited, with the code of its last command. */
  exited(exitCode: number): void;
}

export class Standby {
  private readonly cgroups: Cgroup[];
  private listener: Listener | undefined;
  private exitCode: number | undefined;
  /** A retired wrapper takes no more commands, and exits with the one that it has. */
  isRetired = false;

  private constructor(
    private readonly shells: Shells,
    readonly root: Identity,
    readonly relay: Identity,
    readonly name: string,
    readonly exitFile: string,
    readonly confinement: Confinement,
  ) {
    this.cgroups = distinctCgroups(confinement);
    shells.reports.on("data", () => this.listener?.succeeded());
    void shells.relay.exited.then(() => this.retire());
    void shells.wrapper.exited.then((exitCode) => {
      this.retire();
      this.exitCode = exitCode;
      this.listener?.exited(exitCode);
    });
  }

  static async start({ folder, parents }: Places, limits: Limits, user: User | undefined): Promise<Standby> {
    const name = `wrapper-${randomBytes(6).toString("hex")}`;
    const exitFile = join(folder, `${name}.exit`);
    const shells = await startShells(user);
    try {
      // The file is made now and written over later, which a full disk still allows.
      writeFileSync(exitFile, "\n", { mode: 0o600 });
      const [root, relay] = [identityOf(shells.wrapper.pid), identityOf(shells.relay.pid)];
      if (!root || !relay) throw new Error("its wrapper ended at once");
      shells.script.write(setUp(relay.pid, exitFile));
      const tree = parents.cgroupOf("tree", limits.parent, name);
      const [confinement] = await Promise.all([
        confine(parents, name, root.pid, limits),
        tree && enter(tree, relay.pid),
      ]);
      return new Standby(shells, root, relay, name, exitFile, confinement);
    } catch (error) {
      shells.script.destroy();
      await untilExited(shells);
      parents.remove(name);
      rmSync(exitFile, { force: true });
      throw error;
    }
  }

  /** False if either shell has been killed or suspended. */
  get isAwake(): boolean {
    return [this.root, this.relay].every(({ pid }) => processInfo(pid)?.stopped === false);
  }

  /** Whether the wrapper and its cgroups are as good as new, once those hold no other process. */
  get isClean(): boolean {
    // A job that renices its process group changes the wrapper too.
    if (getPriority(this.root.pid) !== getPriority()) return false;
    const { memory, limitMib } = this.confinement;
    const cgroup = this.cgroups.find(({ path }) => path === memory);
    if (!cgroup) return true;
    return !cgroup.memoryKills() && (limitMib === null || cgroup.chargedBytes() <= MAX_LEFT_BYTES);
  }

  /** Replaces the listener of the command before. */
  listen(listener: Listener | undefined): void {
    this.listener = listener;
    if (this.exitCode !== undefined) listener?.exited(this.exitCode);
  }

  send(text: string): void {
    if (!this.isRetired) this.shells.script.write(text);
  }

  retire(): void {
    if (!this.isRetired) this.shells.script.destroySoon();
    this.isRetired = true;
  }

  /** For a wrapper with no command. Resolves once it and its cgroups are gone. */
  async discard(): Promise<void> {
    this.retire();
    for (const { pid } of [this.root, this.relay].filter(isAlive)) sendSignal(pid, "SIGCONT");
    await untilExited(this.shells);
    for (const cgroup of this.cgroups) cgroup.remove();
    rmSync(this.exitFile, { force: true });
  }
}
