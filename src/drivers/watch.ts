import { sum } from "../common/numbers.js";
import type { Exit } from "../core/index.js";
import { hostOf, isLoopback, listenersOn, portOf } from "../system/ports.js";
import {
  HAS_PROC,
  isAlive,
  memoryKib,
  networkOf,
  type ProcessInfo,
  processInfo,
  socketsOf,
  terminalReadAtMs,
  transferredBytes,
  uidOf,
} from "../system/proc.js";
import { lsof } from "../system/tcp-peer.js";
import type { Usage, Watch } from "./driver.js";
import type { Tree } from "./tree.js";

const POLL_MS = 250;

/** Death by SIGHUP, SIGKILL or SIGTERM is how a system that goes down ends what runs. */
export const exitAfterReboot = (code: number | null): Exit =>
  code === null || [129, 137, 143].includes(code) ? "rebooted" : code;

export class TreeWatch implements Watch {
  readonly exited: Promise<Exit>;
  private timer: NodeJS.Timeout | undefined;
  private settle: (exit: Exit) => void = () => undefined;

  /** `exit` is a promise for our own child, and else a function to call once the root is gone. */
  constructor(
    protected readonly tree: Tree,
    private readonly exit: Promise<Exit> | (() => Exit) | null,
  ) {
    this.exited = exit instanceof Promise ? exit : new Promise((resolve) => (this.settle = resolve));
    if (typeof exit !== "function") return;
    this.timer = setInterval(() => this.check(), POLL_MS).unref();
    this.check();
  }

  check(): void {
    try {
      if (typeof this.exit !== "function" || (this.tree.root && isAlive(this.tree.root))) return;
      this.settle(this.exit());
      clearInterval(this.timer);
    } catch {
      // We are out of descriptors, so nothing is known. The next poll asks again.
    }
  }

  pids(): number[] {
    const members = this.tree.members();
    // A single search can miss a process that forks and exits while it is under way.
    return (members.length > 0 || this.tree.cgroup ? members : this.tree.members()).map(({ pid }) => pid);
  }

  members(): ProcessInfo[] {
    return this.tree.members();
  }

  include(pid: number): void {
    const info = processInfo(pid);
    if (info) this.tree.include(info);
  }

  usage(): Usage | null {
    if (!HAS_PROC) return null;
    const members = this.tree.members();
    return {
      memoryMib: Math.ceil(sum(members, ({ pid }) => memoryKib(pid)) / 1024),
      get transferredBytes() {
        return sum(members, ({ pid }) => transferredBytes(pid));
      },
      cpuMs: sum(members, ({ cpuMs }) => cpuMs),
    };
  }

  get sharesNetwork(): boolean {
    const ours = networkOf(process.pid);
    return this.tree.members().some(({ pid }) => networkOf(pid) === ours);
  }

  listensAt(url: URL): boolean | null {
    const listeners = isLoopback(hostOf(url)) ? listenersOn(url) : [];
    if (listeners.length === 0) return null;
    const ownedBy = (members: { pid: number }[]) => {
      const sockets = members.map(({ pid }) => socketsOf(pid));
      if (listeners.every(({ inode }) => sockets.some((own) => own?.includes(inode)))) return true;
      return sockets.includes(undefined) ? null : false;
    };
    return ownedBy(this.tree.members()) || ownedBy(this.tree.search());
  }

  ownsPort(url: URL): boolean {
    if (!HAS_PROC) {
      const pids = lsof(`-iTCP:${portOf(url)}`, "-sTCP:LISTEN", "-t")
        .filter(Boolean)
        .map(Number);
      return pids.length > 0 && pids.every((pid) => this.pids().includes(pid));
    }
    // The descriptors of another user's container cannot be read, but its uid can.
    const isOfOurUser = ({ uid }: { uid: number }) => this.pids().some((pid) => uidOf(pid) === uid);
    const isOurs = this.listensAt(url);
    const listeners = isOurs === null ? listenersOn(url) : [];
    return isOurs ?? (listeners.length > 0 && listeners.every(isOfOurUser));
  }

  inputAtMs(): number | null {
    const times = this.tree.members().flatMap(({ pid }) => terminalReadAtMs(pid) ?? []);
    return times.length > 0 ? Math.max(...times) : null;
  }

  dispose(): void {
    clearInterval(this.timer);
  }
}
