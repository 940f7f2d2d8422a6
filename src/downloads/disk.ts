/** The disk that a download goes to: its free space, and the locks that keep two downloads apart. */
import { closeSync, mkdirSync, openSync, renameSync, statfsSync } from "node:fs";
import { constants } from "node:os";
import { dirname, join } from "node:path";
import { formatBytes } from "../common/format.js";
import { fail, messageOf } from "../common/problem.js";
import { tryLock } from "../system/files.js";
import { errno } from "../system/libc.js";
import { pollUntil } from "../system/time.js";

/** Left free, as the daemon's database may be on the same disk. */
const SPARE_BYTES = 256 * 2 ** 20;

/** `variable` is the one that moves the folder. */
export function requireSpace(folder: string, bytes: number, variable: string): void {
  const { bavail, bsize, blocks } = statfsSync(folder);
  // Some network file systems report no size at all.
  if (bytes === 0 || blocks === 0 || bytes + SPARE_BYTES <= bavail * bsize) return;
  fail(
    "storage_failed",
    `The download needs ${formatBytes(bytes + SPARE_BYTES)} of disk, and ${formatBytes(bavail * bsize)} is free.\nIt would go into ${folder}.`,
    `Free some space, or set ${variable} to a folder on another disk.`,
  );
}

/** Gives an error of the file system a way out. */
export function explainDiskError(error: unknown, variable: string): never {
  if (!(error as NodeJS.ErrnoException).syscall) throw error;
  fail(
    "storage_failed",
    `The files cannot be changed on this disk.\n${messageOf(error)}.`,
    `Check the folder's permissions and free space, or set ${variable} to another.`,
  );
}

/** Has `make` write beside `path`, and then puts that in its place in one step. */
export function replace(path: string, make: (temporary: string) => void): void {
  mkdirSync(dirname(path), { recursive: true });
  const temporary = join(dirname(path), `.${crypto.randomUUID()}`);
  make(temporary);
  renameSync(temporary, path);
}

function openLock(path: string): number {
  mkdirSync(dirname(path), { recursive: true });
  return openSync(path, "a");
}

/** Any other error than EWOULDBLOCK means a file system without locks. */
const takeLock = (descriptor: number): boolean =>
  tryLock(descriptor) || errno() !== constants.errno.EWOULDBLOCK;

/** The kernel releases the lock if this process dies. `onWait` is called again and again while another has it. */
export async function withLock<T>(
  path: string,
  onWait: () => void,
  action: () => T | Promise<T>,
): Promise<T> {
  const descriptor = openLock(path);
  const isTaken = () => {
    if (takeLock(descriptor)) return true;
    onWait();
    return false;
  };
  try {
    await pollUntil(isTaken, {});
    return await action();
  } finally {
    closeSync(descriptor);
  }
}

/** Undefined if another has the lock. */
export function unlessLocked<T>(path: string, action: () => T): T | undefined {
  const descriptor = openLock(path);
  try {
    return takeLock(descriptor) ? action() : undefined;
  } finally {
    closeSync(descriptor);
  }
}
