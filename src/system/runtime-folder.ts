/** Files that all daemons on this machine can see, and that last until it goes down. Any user can write beside them. */

import { createHash } from "node:crypto";
import { closeSync, constants, fstatSync, openSync, readFileSync } from "node:fs";
import { join } from "node:path";

/** Unlike /tmp, /dev/shm is neither cleaned by age nor made private to a service. */
export const runtimeFolder = (): string =>
  process.env.HOTDESK_RUNTIME_DIR || (process.platform === "linux" ? "/dev/shm" : "/tmp");

/** The file of the daemon in `home`, which its successor there shares. */
export function runtimeFileOf(home: string, extension: string): string {
  const digest = createHash("sha256").update(home).digest("hex").slice(0, 12);
  return join(runtimeFolder(), `hotdesk-${process.getuid?.()}-${digest}.${extension}`);
}

/** Opens a plain file only, as another user may have put a link or a FIFO in its place. */
export function openPlainFile(path: string, flags: number) {
  const descriptor = openSync(path, flags | constants.O_NOFOLLOW | constants.O_NONBLOCK, 0o600);
  const stats = fstatSync(descriptor);
  if (stats.isFile() && stats.nlink <= 1) return { descriptor, uid: stats.uid, size: stats.size };
  closeSync(descriptor);
  throw new Error(`${path} is not a plain file`);
}

export function readPlainFile(path: string, maxBytes: number): { text: string; uid: number } {
  const { descriptor, uid, size } = openPlainFile(path, constants.O_RDONLY);
  try {
    if (size > maxBytes) throw new Error(`${path} is too large`);
    return { text: readFileSync(descriptor, "utf8"), uid };
  } finally {
    closeSync(descriptor);
  }
}
