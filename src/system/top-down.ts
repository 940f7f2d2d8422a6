/**
 * Signals a tree of processes from the top down. A program that saves a checkpoint on SIGTERM needs its workers, and
 * the `tee` that it prints to, until it has gone.
 */

import {
  type Disposition,
  dispositionOf,
  executableOf,
  type ProcessInfo,
  processInfo,
  sendSignal,
} from "./proc.js";

/** `timeout` is no shell, but passes a signal on to its whole process group. */
const SHELL = /^(sh|ash|dash|bash|zsh|[mk]?ksh\d*|t?csh|fish|busybox|timeout)$/;

interface Member {
  info: ProcessInfo;
  disposition: Disposition;
  isShell: boolean;
  children: Member[];
}

interface MainPrograms {
  /** They handle the signal. */
  targets: Member[];
  /** The shells and launchers that they run below. */
  above: Member[];
  /** Commands that a target waits for, and that have to end before its trap can run. */
  blocking: Member[];
}

function treeOf(processes: ProcessInfo[], signal: NodeJS.Signals): Member[] {
  const memberOf = (info: ProcessInfo): Member => {
    const name = executableOf(info.pid) ?? "";
    return {
      info,
      disposition: name === "timeout" ? "default" : dispositionOf(info.pid, signal),
      isShell: SHELL.test(name),
      children: processes.filter(({ parent }) => parent === info.pid).map(memberOf),
    };
  };
  const pids = new Set(processes.map(({ pid }) => pid));
  return processes.filter(({ parent }) => !pids.has(parent)).map(memberOf);
}

const withDescendants = (member: Member): Member[] => [member, ...member.children.flatMap(withDescendants)];

/** A script's shell starts its background commands with SIGQUIT ignored. */
const isInForeground = ({ info }: Member): boolean => dispositionOf(info.pid, "SIGQUIT") !== "ignored";

/** The topmost processes that handle the signal, looking through shells, and through launchers such as `conda run`. */
function mainProgramsOf(members: Member[]): MainPrograms {
  const found = members.map((member): MainPrograms => {
    const { disposition, isShell, children } = member;
    const below = (some: Member[]) => {
      const inner = mainProgramsOf(some);
      return inner.targets.length > 0 ? { ...inner, above: [member, ...inner.above] } : inner;
    };
    const foreground = isShell ? children.filter(isInForeground) : [];
    const awaited = below(foreground);
    if (awaited.targets.length > 0) return awaited;
    if (disposition === "handled") return { targets: [member], above: [], blocking: foreground };
    return below(isShell || disposition === "ignored" || children.length === 1 ? children : []);
  });
  return {
    targets: found.flatMap(({ targets }) => targets),
    above: found.flatMap(({ above }) => above),
    blocking: found.flatMap(({ blocking }) => blocking),
  };
}

/** Sends a warning to the main programs alone. False if there is none that may be signalled. */
export function signalMainPrograms(processes: ProcessInfo[], signal: NodeJS.Signals): boolean {
  const tree = treeOf(processes, signal);
  const belowShells = (member: Member): Member[] =>
    member.isShell && member.children.length > 0 ? member.children.flatMap(belowShells) : [member];
  const { targets } = mainProgramsOf(tree);
  const chosen = targets.length > 0 ? targets : tree.flatMap(belowShells);
  return chosen.filter(({ info }) => sendSignal(info.pid, signal)).length > 0;
}

const isStillThere = ({ info }: Member): boolean => processInfo(info.pid)?.startedAt === info.startedAt;

/** One orderly stop. It has no clock: its caller polls it, and decides when the time is up. */
export class TopDownStop {
  private awaited: Member[] = [];
  private above: Member[] = [];

  constructor(private readonly list: () => ProcessInfo[]) {}

  /** Signals those whose turn has come. False once nothing is left that handles SIGTERM, or may be signalled. */
  advance(): boolean {
    if (this.awaited.some(isStillThere)) return true;
    const above = this.above.splice(0).filter(isStillThere);
    if (above.length > 0) return this.terminate(above);
    const tree = treeOf(this.list(), "SIGTERM");
    if (!tree.flatMap(withDescendants).some(({ disposition }) => disposition === "handled")) return false;
    const main = mainProgramsOf(tree);
    if (main.targets.length === 0) return this.terminate(tree.flatMap(aboveHandlers));
    this.above = main.above;
    // Suspended, a script can neither clean up under its program nor go on to its next command.
    for (const { info, isShell } of main.above) if (isShell) sendSignal(info.pid, "SIGSTOP");
    return this.terminate([...main.targets, ...main.blocking.flatMap(aboveHandlers)]);
  }

  private terminate(members: Member[]): boolean {
    const reached = members.filter(({ info }) => sendSignal(info.pid, "SIGTERM"));
    for (const { info } of reached) sendSignal(info.pid, "SIGCONT");
    this.awaited = reached.filter(({ disposition }) => disposition !== "ignored");
    return reached.length > 0;
  }
}

/** Those that SIGTERM simply ends, down to the first that would handle it. */
const aboveHandlers = (member: Member): Member[] =>
  member.disposition === "handled" ? [] : [member, ...member.children.flatMap(aboveHandlers)];
