/** Calls on files that Node does not offer. */

import { closeSync, openSync } from "node:fs";
import { errno, inThreadPool, lazily, systemError } from "./libc.js";

const O_CLOEXEC = 0o2000000;
const [KEEP_SIZE, PUNCH_HOLE] = [1, 2];
const [LOCK_EX, LOCK_NB, LOCK_UN] = [2, 4, 8];

const [pipe, pipe2] = [lazily("int pipe(void *)"), lazily("int pipe2(void *, int)")];
const flock = lazily("int flock(int, int)");
const fallocate = inThreadPool("int fallocate(int, int, int64_t, int64_t)");

/** A real pipe. Node's own are sockets, which a program cannot open again as /dev/stderr. */
export function makePipe(): { read: number; write: number } {
  const ends = new Int32Array(2);
  const result = process.platform === "linux" ? pipe2(ends, O_CLOEXEC) : pipe(ends);
  if (result !== 0) throw systemError(errno(), "pipe");
  const [read = -1, write = -1] = ends;
  return { read, write };
}

/** Frees the disk space of a range, and leaves the file's size and its writers alone. False if its file system cannot. */
export async function punchHole(path: string, from: number, to: number): Promise<boolean> {
  if (process.platform !== "linux") return false;
  const file = openSync(path, "r+");
  try {
    return (await fallocate(file, KEEP_SIZE | PUNCH_HOLE, from, to - from)) === 0;
  } finally {
    closeSync(file);
  }
}

export const tryLock = (descriptor: number): boolean => flock(descriptor, LOCK_EX | LOCK_NB) === 0;

export function unlock(descriptor: number): void {
  flock(descriptor, LOCK_UN);
}
