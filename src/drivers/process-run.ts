import { rmSync } from "node:fs";
import type { Exit } from "../core/events.js";
import { hostOf, isLoopback, listenersOn } from "../system/ports.js";
import { type Identity, isOfThisBoot, readText, sendSignal, socketsOf } from "../system/proc.js";
import { UNSTARTED } from "../system/wrapper.js";
import { Cgroup } from "./cgroup.js";
import type { Run } from "./driver.js";
import { Tree } from "./tree.js";
import { TreeWatch } from "./watch.js";

export interface Handle {
  /** The wrapper. */
  root: Identity;
  cgroup?: string | undefined;
  /** Of work in a user's terminal: the session that it shares with them, and the cgroup it came from. */
  terminal?: { session: number; cgroup: string | undefined };
}

/** Death by SIGHUP, SIGKILL or SIGTERM: how a system that goes down ends what runs. */
const SHUT_DOWN_CODES = [129, 137, 143];

function readExit(file: string, root: Identity): Exit {
  const text = readText(file)?.trim() ?? "";
  if (text === UNSTARTED) return UNSTARTED;
  const code = /^\d+$/.test(text) ? Number(text) : null;
  return !isOfThisBoot(root) && (code === null || SHUT_DOWN_CODES.includes(code)) ? "rebooted" : code;
}

export class ProcessRun extends TreeWatch implements Run {
  readonly handle: string;

  /** `exited` is given if the wrapper is this daemon's own child. */
  constructor(
    token: string,
    private readonly stored: Handle,
    private readonly exitFile: string,
    exited?: Promise<Exit>,
  ) {
    const cgroup = stored.cgroup === undefined ? undefined : new Cgroup(stored.cgroup);
    super(
      new Tree(token, stored.root, cgroup, exited !== undefined),
      exited ?? (() => readExit(exitFile, stored.root)),
    );
    this.handle = JSON.stringify(stored);
  }

  mainPid(): number | undefined {
    return this.tree.search().find(({ parent }) => parent === this.stored.root.pid)?.pid;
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

  terminate(signals: readonly NodeJS.Signals[]): void {
    const { root, terminal } = this.stored;
    if (terminal) this.tree.spareMultiplexers(terminal.session);
    const members = this.tree.search();
    // Signalling its own group also reaches a child that is being forked at this moment. A group
    // that it shares, as it does in a terminal, holds the user's processes too.
    const group = members.find(({ pid, group }) => pid === root.pid && group === pid)?.pid;
    const targets = [
      ...(group ? [-group] : []),
      ...members.flatMap((member) => (member.group === group ? [] : member.pid)),
    ];
    for (const signal of [...signals, "SIGCONT" as const])
      for (const target of targets) sendSignal(target, signal);
  }

  kill(): void {
    const members = this.tree.members();
    if (!this.tree.isNarrowed) this.tree.cgroup?.kill();
    for (const { pid } of members) sendSignal(pid, "SIGKILL");
  }

  override dispose(): void {
    super.dispose();
    const { cgroup } = this.tree;
    const home = this.stored.terminal?.cgroup;
    if (cgroup && home !== undefined) new Cgroup(home).takeAllOf(cgroup);
    cgroup?.remove();
    for (const file of [this.exitFile, `${this.exitFile}.new`]) rmSync(file, { force: true });
  }
}
