import { existsSync, unlinkSync } from "node:fs";
import { formatList } from "../../common/format.js";
import { sum } from "../../common/numbers.js";
import type { Exit, MemoryKill, SignalTarget } from "../../core/index.js";
import {
  type Identity,
  ifThere,
  isAlive,
  isOfThisBoot,
  type ProcessInfo,
  sendSignal,
  transferredBytes,
} from "../../system/proc.js";
import { readWhole } from "../../system/read-file.js";
import type { GatedProcess } from "../../system/spawn.js";
import { nowMs, pollUntil } from "../../system/time.js";
import { signalPrograms } from "../../system/top-down.js";
import { hasStartedCommand, isOfExec, UNSTARTED } from "../../system/wrapper.js";
import { Cgroup } from "../cgroups/cgroup.js";
import type { Run, RunCgroups, Usage } from "../driver.js";
import { MemoryKills } from "../memory-kills.js";
import { Tree } from "../tree.js";
import { exitAfterReboot, TreeWatch } from "../watch.js";
import { type CgroupPaths, HIERARCHIES, joinCgroups } from "./confinement.js";
import { recordOf } from "./standby-script.js";

export interface ProcessHandle extends CgroupPaths {
  /** The wrapper. */
  root: Identity;
  /** Missing for work in a terminal, and in handles of database format 4. */
  relay?: Identity;
  /** The processes that copy the output into the user's files, on its way to the relay. */
  copiers?: Identity[];
  /** The name of a standby wrapper, which its cgroups and its exit file have in place of the token. */
  standby?: string;
  limitMib: number | null;
  /** Set unless the command runs as the daemon's user. */
  uid: number | undefined;
  /** For work in a user's terminal: the session that it shares, and its original cgroups. */
  terminal?: CgroupPaths & { session: number };
}

/** What only the daemon that launched a run has. */
interface Launched {
  exited: Promise<Exit>;
  /** The last pid that was given out before the command's. */
  afterPid: number;
  /** The wrapper, the relay and any copiers, if they wait at gates. */
  gates: GatedProcess[];
}

/** The relay normally flushes at once, but a disk can hang. */
const FLUSH_TIMEOUT_MS = 2000;
/** A copier that waits for a slow file sleeps just as one that waits for input does, so it gets this long to move. */
const COPIER_TIMEOUT_MS = 10_000;
const MAX_EXIT_BYTES = 200;

export function readExit(token: string, file: string, { root, standby }: ProcessHandle): Exit {
  // A user could have written anything to the file. An earlier release's wrapper may have left it as `.new`.
  const written = [file, `${file}.new`].find((path) => existsSync(path));
  const bytes = written && ifThere(() => readWhole(written, MAX_EXIT_BYTES));
  const whole = bytes?.toString().trim() ?? "";
  const text = standby === undefined ? whole : recordOf(token, whole);
  if (text === UNSTARTED) return UNSTARTED;
  const code = /^\d{1,3}$/.test(text) ? Number(text) : null;
  return isOfThisBoot(root) ? code : exitAfterReboot(code);
}

export function removeExitFile(exitFile: string): void {
  for (const file of [exitFile, `${exitFile}.new`]) if (existsSync(file)) unlinkSync(file);
}

export class ProcessRun extends TreeWatch implements Run {
  readonly handle: string;
  readonly isHidden = false;
  private readonly kills = new MemoryKills();
  private flushingSinceMs: number | undefined;
  private copied: { bytes: number; sinceMs: number } | undefined;
  isOutputCutOff = false;

  constructor(
    private readonly token: string,
    private readonly stored: ProcessHandle,
    private readonly exitFile: string,
    readonly notes: readonly string[] = [],
    private readonly launched?: Launched,
  ) {
    const cgroup = stored.cgroup === undefined ? undefined : new Cgroup(stored.cgroup);
    super(
      new Tree(token, stored.root, cgroup, launched !== undefined, stored.uid, launched?.afterPid),
      launched?.exited ?? (() => readExit(token, exitFile, stored)),
    );
    this.handle = JSON.stringify(stored);
    for (const one of [stored.relay ?? [], stored.copiers ?? []].flat())
      if (isOfThisBoot(one)) this.tree.include(one);
  }

  readonly cgroups: RunCgroups = {
    take: async (pid) => {
      this.include(pid);
      await this.tree.cgroup?.take(pid);
    },
    confine: (pid) => {
      this.include(pid);
      return joinCgroups(this.stored, pid);
    },
    extendMemoryLimit: (byMib) => {
      const { memory, limitMib } = this.stored;
      if (memory === undefined || limitMib === null) return true;
      const cgroup = new Cgroup(memory);
      return (cgroup.heldMib() ?? 0) <= limitMib + byMib && cgroup.changeMemoryLimit(limitMib + byMib);
    },
  };

  async release(): Promise<void> {
    for (const child of this.launched?.gates.toReversed() ?? []) child.closeGate(true);
  }

  async settleStart(timeoutMs: number): Promise<void> {
    const { root } = this.stored;
    const isSettled = () => {
      if (this.tree.isVacated || !isAlive(root)) return true;
      if (hasStartedCommand(root.pid, this.tree.members()) || hasStartedCommand(root.pid)) return true;
      // This ends a wrapper that waits for its command. One that is past it has trapped SIGTERM, and goes on.
      for (const signal of ["SIGTERM", "SIGCONT"] as const) sendSignal(root.pid, signal);
      return false;
    };
    await pollUntil(isSettled, { timeoutMs });
  }

  programs(): ProcessInfo[] {
    const { root, terminal } = this.stored;
    if (terminal) this.tree.spareMultiplexers(terminal.session);
    return this.tree
      .search()
      .filter(
        (member) =>
          member.pid !== root.pid && !this.carriesOutput(member) && !isOfExec(member.pid, this.token),
      );
  }

  async flushed(): Promise<void> {
    await pollUntil(() => this.isFlushed(this.tree.members()), { timeoutMs: FLUSH_TIMEOUT_MS });
  }

  signal(signal: NodeJS.Signals, to: SignalTarget = "main"): void {
    const programs = this.programs();
    const isCommand = ({ parent }: ProcessInfo) => parent === this.stored.root.pid;
    signalPrograms(to === "command" ? programs.filter(isCommand) : programs, signal, to);
  }

  mainPid(): number | undefined {
    return this.tree.search().find(({ parent }) => parent === this.stored.root.pid)?.pid;
  }

  override usage(): Usage | null {
    this.sampleKills();
    return super.usage();
  }

  memoryKill(): MemoryKill | undefined {
    this.sampleKills();
    return this.kills.areRecent ? { limitMib: this.stored.limitMib } : undefined;
  }

  terminate(signals: readonly NodeJS.Signals[]): void {
    const { root, terminal } = this.stored;
    // An unreleased relay would wait at its gate for ever, as it ignores signals.
    for (const child of this.launched?.gates.slice(1) ?? []) child.closeGate(false);
    if (terminal) this.tree.spareMultiplexers(terminal.session);
    const members = this.tree.search().filter((member) => !this.carriesOutput(member));
    // An interactive shell ignores SIGTERM, and would keep the lease until it was killed.
    for (const { pid } of members) if (isOfExec(pid, this.token)) sendSignal(pid, "SIGHUP");
    // Signalling the wrapper's group also reaches a child that is being forked at this moment. A group that it shares, as it
    // does in a terminal, holds the user's processes too.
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
    this.flushingSinceMs ??= nowMs();
    // The relay goes last, so that what the command printed in its last moment is in the log.
    const isOverdue = nowMs() - this.flushingSinceMs > FLUSH_TIMEOUT_MS;
    const sparesRelay = !isOverdue && members.some((member) => this.carriesOutput(member));
    this.isOutputCutOff ||= !sparesRelay && members.some((member) => this.isOfCopier(member));
    if (!sparesRelay && !this.tree.isNarrowed) this.tree.cgroup?.kill();
    for (const member of members)
      if (!(sparesRelay && this.carriesOutput(member))) sendSignal(member.pid, "SIGKILL");
  }

  remains(): string | undefined {
    const pids = this.pids().slice(0, 5).map(String);
    if (pids.length === 0) return undefined;
    this.endIdleRelay();
    return `SIGKILL has not ended pid ${formatList(pids)}`;
  }

  override dispose(): void {
    super.dispose();
    if (this.tree.isVacated) return;
    for (const hierarchy of HIERARCHIES) {
      const [path, original] = [this.stored[hierarchy], this.stored.terminal?.[hierarchy]];
      if (path === undefined) continue;
      const cgroup = new Cgroup(path);
      if (original !== undefined) new Cgroup(original).takeAll(cgroup.pids());
      cgroup.remove();
      // A spared process that cannot be moved back must not stay under the limits of a lease that is over.
      if (cgroup.exists) cgroup.lift();
    }
    removeExitFile(this.exitFile);
  }

  private isOfRelay({ pid, parent }: ProcessInfo): boolean {
    return pid === this.stored.relay?.pid || parent === this.stored.relay?.pid;
  }

  private isOfCopier({ pid, parent }: ProcessInfo): boolean {
    return this.stored.copiers?.some((copier) => pid === copier.pid || parent === copier.pid) ?? false;
  }

  private carriesOutput(member: ProcessInfo): boolean {
    return this.isOfRelay(member) || this.isOfCopier(member);
  }

  /** A relay is a shell and its `cat`. When both are there and sleep, they wait for input, so all output is written. */
  private isFlushed(members: ProcessInfo[]): boolean {
    const relay = members.filter((member) => this.isOfRelay(member));
    return relay.length !== 1 && relay.every(({ sleeping }) => sleeping);
  }

  /** A process outside the attempt, such as a shared ssh connection, may have been handed the pipe, and keep it open. */
  private endIdleRelay(): void {
    const members = this.tree.members();
    if (!members.every((member) => this.carriesOutput(member)) || !this.isFlushed(members)) return;
    const copiers = members.filter((member) => this.isOfCopier(member));
    if (copiers.length > 0 && !this.haveStalled(copiers)) return;
    this.isOutputCutOff ||= copiers.length > 0;
    for (const { pid } of members) sendSignal(pid, "SIGKILL");
  }

  private haveStalled(copiers: ProcessInfo[]): boolean {
    const bytes = sum(copiers, ({ pid }) => transferredBytes(pid));
    if (this.copied?.bytes !== bytes) this.copied = { bytes, sinceMs: nowMs() };
    return nowMs() - this.copied.sinceMs > COPIER_TIMEOUT_MS;
  }

  private sampleKills(): void {
    if (this.stored.memory) this.kills.sample(new Cgroup(this.stored.memory).memoryKills());
  }
}
