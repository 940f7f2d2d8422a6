import {
  environmentValue,
  type Identity,
  isOfThisBoot,
  listProcesses,
  listProcessesAfter,
  type ProcessInfo,
  processInfo,
  uidOf,
} from "../system/proc.js";
import { nowMs } from "../system/time.js";
import { TOKEN_VARIABLE } from "../system/wrapper.js";
import type { Cgroup } from "./cgroups/cgroup.js";

/** Pids cannot wrap around this soon after a launch, which spares short jobs a scan of every process. */
const FRESH_MS = 250;
const MULTIPLEXER = /^(tmux|screen|zellij)/i;

/** The processes of one attempt. Each is known by pid and start time, so a reused pid is not taken for one. */
export class Tree {
  private readonly known = new Map<number, number>();
  readonly root: Identity | undefined;
  private session: number | undefined;
  private readonly freshUntilMs: number;
  private narrowedTo: number | undefined;
  /** The attempt is proven gone, and its wrapper and cgroup are free to serve another. */
  isVacated = false;

  constructor(
    private readonly token: string,
    root: Identity | undefined,
    readonly cgroup: Cgroup | undefined,
    /** The session has had members for as long as we have known it, so its number is still ours. */
    private watchedSession: boolean,
    /** Another user could put the token into an environment of theirs. */
    private readonly uid?: number,
    /** If the attempt has just been launched: the last pid that was given out before its command's. */
    private readonly launchedAfterPid?: number,
  ) {
    this.root = root && isOfThisBoot(root) ? root : undefined;
    this.session = this.root?.pid;
    this.freshUntilMs = cgroup ? nowMs() + FRESH_MS : 0;
    if (this.root) this.include(this.root);
  }

  get isNarrowed(): boolean {
    return this.narrowedTo !== undefined;
  }

  include({ pid, startedAt }: Pick<ProcessInfo, "pid" | "startedAt">): void {
    this.known.set(pid, startedAt);
  }

  /**
   * A tmux server that was started in here may by now serve windows that have nothing to do with
   * us. If there is one, only what stayed in the terminal's own `session` is still taken for ours.
   */
  spareMultiplexers(session: number): void {
    if (this.search().some((info) => info.session !== session && MULTIPLEXER.test(info.name)))
      this.narrowedTo = session;
  }

  members(): ProcessInfo[] {
    if (this.isVacated) return [];
    return this.cgroup ? this.confirmed(this.cgroup.pids()) : this.search();
  }

  /**
   * Looks through every process for the token, the session and their descendants. Without a cgroup there is no other way.
   * With one, the search finds a program that moved itself out (a snap does).
   */
  search(): ProcessInfo[] {
    if (this.isVacated) return [];
    const inCgroup = new Set(this.cgroup?.pids());
    const born = this.candidates(inCgroup).filter(
      ({ startedAt }) => startedAt >= (this.root?.startedAt ?? 0),
    );
    // The kernel reuses no pid while a session has its number, so a new process there means that our session is over.
    const leader = born.find(({ pid }) => pid === this.root?.pid);
    if (leader ? leader.startedAt !== this.root?.startedAt : !this.watchedSession) this.session = undefined;
    const ours = new Set(born.filter((info) => inCgroup.has(info.pid) || this.isMarkedOurs(info)));
    // A set's iteration takes in what is added to it, so this reaches every generation.
    for (const member of ours) for (const info of born) if (info.parent === member.pid) ours.add(info);
    this.watchedSession = [...ours].some(({ session }) => session === this.session);
    return this.remember([...ours]);
  }

  /**
   * Whether these are the only processes left, moments after the launch. The cgroup's own list decides first, as a
   * search can miss a process that forks and exits while it is under way.
   */
  hasOnly(pids: number[]): boolean {
    if (this.launchedAfterPid === undefined || nowMs() >= this.freshUntilMs) return false;
    const inCgroup = this.cgroup?.pids() ?? [];
    if (inCgroup.length !== pids.length || !inCgroup.every((pid) => pids.includes(pid))) return false;
    return listProcessesAfter(this.launchedAfterPid).every(
      (info) => pids.includes(info.pid) || !this.isMarkedOurs(info),
    );
  }

  private isMarkedOurs({ pid, startedAt, session }: ProcessInfo): boolean {
    return (
      this.known.get(pid) === startedAt ||
      session === this.session ||
      (environmentValue(pid, TOKEN_VARIABLE) === this.token &&
        (this.uid === undefined || uidOf(pid) === this.uid))
    );
  }

  private candidates(inCgroup: Set<number>): ProcessInfo[] {
    if (this.launchedAfterPid === undefined || nowMs() >= this.freshUntilMs) return listProcesses();
    const listed = listProcessesAfter(this.launchedAfterPid);
    const others = new Set([...inCgroup, ...this.known.keys()]);
    for (const { pid } of listed) others.delete(pid);
    return [...listed, ...[...others].flatMap((pid) => processInfo(pid) ?? [])];
  }

  private confirmed(pids: number[]): ProcessInfo[] {
    const sure = new Set(pids);
    const infos = [...new Set([...sure, ...this.known.keys()])].flatMap((pid) => processInfo(pid) ?? []);
    return this.remember(
      infos.filter(({ pid, startedAt }) => sure.has(pid) || this.known.get(pid) === startedAt),
    );
  }

  private remember(members: ProcessInfo[]): ProcessInfo[] {
    this.known.clear();
    for (const member of members) this.include(member);
    return this.isNarrowed ? members.filter(({ session }) => session === this.narrowedTo) : members;
  }
}
