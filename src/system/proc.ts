/** Facts about processes: from /proc on Linux, and what little `ps` gives elsewhere. */
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";

export const HAS_PROC = existsSync("/proc/self/stat");

export interface ProcessInfo {
  pid: number;
  parent: number;
  group: number;
  session: number;
  /** With the pid, it names one process for as long as the machine stays up. */
  startedAt: number;
}

/** Files under /proc and /sys vanish, or are someone else's, all the time. */
function ifThere<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    // Our own want of descriptors or memory says nothing of whether a process is gone.
    if (/^(EMFILE|ENFILE|ENOMEM)$/.test(`${(error as NodeJS.ErrnoException).code}`)) throw error;
    return undefined;
  }
}

export const readText = (path: string): string | undefined => ifThere(() => readFileSync(path, "latin1"));

const listFolder = (path: string): string[] | undefined => ifThere(() => readdirSync(path));

/** A live process. A zombie is not one, unless threads of it still run. */
export function processInfo(pid: number): ProcessInfo | undefined {
  if (!HAS_PROC) return listWithPs().find((info) => info.pid === pid);
  const stat = readText(`/proc/${pid}/stat`);
  if (!stat) return undefined;
  // The name, in brackets, may itself hold spaces and brackets.
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  const field = (nth: number) => Number(fields[nth - 3]);
  if (/[ZX]/.test(fields[0] ?? "") && field(20) <= 1) return undefined;
  return { pid, parent: field(4), group: field(5), session: field(6), startedAt: field(22) };
}

export function listProcesses(): ProcessInfo[] {
  if (!HAS_PROC) return listWithPs();
  return readdirSync("/proc").flatMap((name) => (/^\d+$/.test(name) && processInfo(Number(name))) || []);
}

function listWithPs(): ProcessInfo[] {
  const env = { ...process.env, LC_ALL: "C" };
  const table = execFileSync("ps", ["-axo", "pid=,ppid=,pgid=,state=,lstart="], { encoding: "utf8", env });
  return table.split("\n").flatMap((line) => {
    const [pid, parent, group, state, ...started] = line.trim().split(/\s+/);
    if (!state || state.startsWith("Z")) return [];
    const ids = { pid: Number(pid), parent: Number(parent), group: Number(group), session: Number(group) };
    return { ...ids, startedAt: Date.parse(started.join(" ")) };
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

/** The inodes of its sockets, or nothing if we may not look. */
export function socketsOf(pid: number): string[] | undefined {
  const targetOf = (fd: string) => ifThere(() => readlinkSync(`/proc/${pid}/fd/${fd}`));
  return listFolder(`/proc/${pid}/fd`)?.flatMap((fd) => targetOf(fd)?.match(/^socket:\[(\d+)\]$/)?.[1] ?? []);
}

export function userOf(pid: number): string | undefined {
  const uid = processInfo(pid) && statSync(`/proc/${pid}`, { throwIfNoEntry: false })?.uid;
  if (uid === undefined) return undefined;
  return readText("/etc/passwd")?.match(new RegExp(`^([^:\\n]+):[^:\\n]*:${uid}:`, "m"))?.[1] ?? `${uid}`;
}

export const bootId = (): string => readText("/proc/sys/kernel/random/boot_id")?.trim() ?? "";
