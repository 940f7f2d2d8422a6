/** Facts about processes: from /proc on Linux, and what little `ps` gives elsewhere. */

import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { constants, uptime } from "node:os";
import { basename, join } from "node:path";
import { succeeds } from "./try.js";

export const HAS_PROC = existsSync("/proc/self/stat");

export interface ProcessInfo {
  pid: number;
  parent: number;
  group: number;
  session: number;
  /** With the pid, names one process for as long as the machine stays up. */
  startedAt: number;
  name: string;
  stopped: boolean;
  /** Waiting for an event, such as input, and not for a CPU or the disk. */
  sleeping: boolean;
  /** Forked, and still running its parent's program. Always false without /proc. */
  isBeforeExec: boolean;
  /** Includes the children that the process has waited for. */
  cpuMs: number;
}

/** Names one process for good: a pid alone is used again, and so is a start time after a reboot. */
export interface Identity {
  pid: number;
  startedAt: number;
  boot: string;
}

/** /proc counts time in hundredths of a second on every architecture. */
const TICK_MS = 10;
const PF_FORKNOEXEC = 0x40;

/** Whether the error is a lack of descriptors, memory or processes, which says nothing of what was tried. */
export const isOutOfResources = (error: unknown): boolean =>
  /^(EMFILE|ENFILE|ENOMEM|EAGAIN)$/.test(`${(error as NodeJS.ErrnoException | undefined)?.code}`);

/** Files under /proc and /sys vanish, or are someone else's, all the time. */
export function ifThere<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (isOutOfResources(error)) throw error;
    return undefined;
  }
}

export const readText = (path: string): string | undefined => ifThere(() => readFileSync(path, "utf8"));

export const readValue = (...path: string[]): string | undefined => readText(join(...path))?.trim();

export const listFolder = (path: string): string[] | undefined => ifThere(() => readdirSync(path));

/** A live process. A zombie is not one, unless threads of it still run. */
export function processInfo(pid: number): ProcessInfo | undefined {
  if (!HAS_PROC) return listWithPs().find((info) => info.pid === pid);
  const stat = readText(`/proc/${pid}/stat`);
  if (!stat) return undefined;
  // The name, in brackets, may itself hold spaces and brackets.
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  const field = (nth: number) => Number(fields[nth - 3]);
  if (/[ZX]/.test(fields[0] ?? "") && field(20) <= 1) return undefined;
  // /proc answers for a thread's ID too. Only a thread has no signal to send its parent.
  if (field(38) === -1) return undefined;
  const name = stat.slice(stat.indexOf("(") + 1, stat.lastIndexOf(")"));
  const cpuMs = (field(14) + field(15) + field(16) + field(17)) * TICK_MS;
  return {
    pid,
    parent: field(4),
    group: field(5),
    session: field(6),
    startedAt: field(22),
    name,
    cpuMs,
    stopped: fields[0] === "T",
    sleeping: fields[0] === "S",
    isBeforeExec: (field(9) & PF_FORKNOEXEC) !== 0,
  };
}

export function listProcesses(): ProcessInfo[] {
  if (!HAS_PROC) return listWithPs();
  return readdirSync("/proc").flatMap((name) => (Number(name) && processInfo(Number(name))) || []);
}

/** The pid that the kernel gave out last. NaN where it does not say. */
export const lastPid = (): number => Number(readText("/proc/sys/kernel/ns_last_pid"));

/** To try more pids than this one by one takes longer than to list /proc. */
const MAX_TRIED_PIDS = 200;

/** The processes that were given a pid after `pid`, and perhaps others. Pids must not have gone all the way round since. */
export function listProcessesAfter(pid: number): ProcessInfo[] {
  const count = lastPid() - pid;
  if (!(count >= 0 && count <= MAX_TRIED_PIDS)) return listProcesses();
  const found: ProcessInfo[] = [];
  for (let next = pid + 1; next <= pid + count; next++) {
    const info = existsSync(`/proc/${next}`) && processInfo(next);
    if (info) found.push(info);
  }
  return found;
}

function listWithPs(): ProcessInfo[] {
  const env = { ...process.env, LC_ALL: "C" };
  const table = execFileSync("ps", ["-axo", "pid=,ppid=,pgid=,state=,lstart="], { encoding: "utf8", env });
  return table.split("\n").flatMap((line) => {
    const [pid, parent, group, state, ...started] = line.trim().split(/\s+/);
    if (!state || state.startsWith("Z")) return [];
    return {
      pid: Number(pid),
      parent: Number(parent),
      group: Number(group),
      session: Number(group),
      startedAt: Date.parse(started.join(" ")),
      name: "",
      cpuMs: 0,
      stopped: state.startsWith("T"),
      sleeping: /^[SI]/.test(state),
      isBeforeExec: false,
    };
  });
}

export function environmentValue(pid: number, name: string): string | undefined {
  const entries = readText(`/proc/${pid}/environ`)?.split("\0");
  return entries?.find((entry) => entry.startsWith(`${name}=`))?.slice(name.length + 1);
}

export const numberIn = (text: string | undefined, key: string): number | undefined => {
  const found = text?.match(new RegExp(`^${key}:?\\s+(\\d+)`, "m"));
  return found ? Number(found[1]) : undefined;
};

/** Anonymous and shared memory. File cache is left out: the kernel takes it back at need. */
export function memoryKib(pid: number): number {
  const status = readText(`/proc/${pid}/status`);
  return (numberIn(status, "RssAnon") ?? 0) + (numberIn(status, "RssShmem") ?? 0);
}

export function transferredBytes(pid: number): number {
  const io = readText(`/proc/${pid}/io`);
  return (numberIn(io, "rchar") ?? 0) + (numberIn(io, "wchar") ?? 0) + (numberIn(io, "read_bytes") ?? 0);
}

/** Socket inodes, or undefined if we may not look. */
export function socketsOf(pid: number): string[] | undefined {
  return listFolder(`/proc/${pid}/fd`)?.flatMap(
    (fd) => descriptorOf(pid, Number(fd))?.match(/^socket:\[(\d+)\]$/)?.[1] ?? [],
  );
}

/** Such as a path, or `pipe:[123]`. */
export const descriptorOf = (pid: number, descriptor: number): string | undefined =>
  ifThere(() => readlinkSync(`/proc/${pid}/fd/${descriptor}`));

export const networkOf = (pid: number): string | undefined =>
  ifThere(() => readlinkSync(`/proc/${pid}/ns/net`));

export function uidOf(pid: number): number | undefined {
  return processInfo(pid) && (HAS_PROC ? ifThere(() => statSync(`/proc/${pid}`).uid) : process.getuid?.());
}

export function userOf(pid: number): string | undefined {
  const uid = uidOf(pid);
  return uid === undefined ? undefined : nameOfUid(uid);
}

export function nameOfUid(uid: number): string {
  return readText("/etc/passwd")?.match(new RegExp(`^([^:\\n]+):[^:\\n]*:${uid}:`, "m"))?.[1] ?? `${uid}`;
}

/** When a process's stdin was last read from, if that is a terminal. Output does not move it. */
export function terminalReadAtMs(pid: number): number | undefined {
  const input = `/proc/${pid}/fd/0`;
  return ifThere(() =>
    /^\/dev\/(pts\/|tty)\d/.test(readlinkSync(input)) ? statSync(input).atimeMs : undefined,
  );
}

/** Whether a signal from its terminal, such as Ctrl-C, goes to this process's group. */
export function isInForeground(): boolean {
  if (!HAS_PROC) return process.stdin.isTTY === true;
  const stat = readText("/proc/self/stat") ?? "";
  const [, , group, , , foregroundGroup] = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  return group === foregroundGroup;
}

/** False if the process has gone, or is not ours to signal. */
export const sendSignal = (pid: number, signal: NodeJS.Signals): boolean =>
  succeeds(() => process.kill(pid, signal));

export type Disposition = "handled" | "ignored" | "default";

export function dispositionOf(pid: number, signal: NodeJS.Signals): Disposition {
  const status = readText(`/proc/${pid}/status`);
  const isIn = (mask: string) => {
    const digits = status?.match(new RegExp(`^${mask}:\\s+(\\w+)`, "m"))?.[1] ?? "0";
    return ((BigInt(`0x${digits}`) >> BigInt(constants.signals[signal] - 1)) & 1n) === 1n;
  };
  return isIn("SigCgt") ? "handled" : isIn("SigIgn") ? "ignored" : "default";
}

/** For a script, the executable is the interpreter. */
export const executableOf = (pid: number): string | undefined =>
  ifThere(() => basename(readlinkSync(`/proc/${pid}/exe`)).replace(/ \(deleted\)$/, ""));

let maxPids: number | undefined;

/** How many processes and threads the machine can have. */
export function kernelMaxPids(): number {
  maxPids ??= Math.min(
    ...["pid_max", "threads-max"].map((name) => Number(readText(`/proc/sys/kernel/${name}`) ?? 2 ** 15)),
  );
  return maxPids;
}

/** `process.umask()` would set the mask twice to read it. */
export function ownUmask(): number | undefined {
  const digits = readText("/proc/self/status")?.match(/^Umask:\s+(\d+)/m)?.[1];
  return digits === undefined ? undefined : Number.parseInt(digits, 8);
}

let boot: string | undefined;

/** Without /proc, the minute of the boot stands in. */
export function bootId(): string {
  boot ??=
    readText("/proc/sys/kernel/random/boot_id")?.trim() ??
    `${Math.round((Date.now() / 1000 - uptime()) / 60)}`;
  return boot;
}

export function identityOf(pid: number): Identity | undefined {
  const info = processInfo(pid);
  return info && { pid, startedAt: info.startedAt, boot: bootId() };
}

export const isOfThisBoot = (identity: Identity): boolean => !HAS_PROC || identity.boot === bootId();

export const isAlive = (identity: Identity): boolean =>
  isOfThisBoot(identity) && processInfo(identity.pid)?.startedAt === identity.startedAt;
