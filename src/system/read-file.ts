/** Reads files that other processes write to, that may not be there yet, and that a user may have made anything of. */

import { closeSync, constants, fstatSync, openSync, readSync, statSync } from "node:fs";

export const sizeOf = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

export function withOpenFile<T>(path: string, flags: string | number, use: (descriptor: number) => T): T {
  const descriptor = openSync(path, flags);
  try {
    return use(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

/** Does not wait for a FIFO, or for a file that its owner holds a lease on: either would block the whole daemon. */
function withRegularFile(path: string, read: (descriptor: number, size: number) => Buffer): Buffer {
  try {
    return withOpenFile(
      path,
      constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOCTTY,
      (descriptor) => {
        const stats = fstatSync(descriptor);
        if (!stats.isFile()) throw new Error(`${path} is not a regular file`);
        return read(descriptor, stats.size);
      },
    );
  } catch (error) {
    // Callers would take EAGAIN to mean that this process is out of resources.
    throw (error as NodeJS.ErrnoException).code === "EAGAIN" ? new Error(`${path} is locked`) : error;
  }
}

function readPart(descriptor: number, offset: number, length: number): Buffer {
  const buffer = Buffer.allocUnsafe(length);
  return buffer.subarray(0, readSync(descriptor, buffer, 0, length, offset));
}

export const readAt = (path: string, offset: number, length: number): Buffer =>
  length > 0 ? withRegularFile(path, (descriptor) => readPart(descriptor, offset, length)) : Buffer.alloc(0);

export const readWhole = (path: string, maxBytes: number): Buffer =>
  withRegularFile(path, (descriptor, size) => {
    if (size > maxBytes) throw new Error(`${path} is too large`);
    return readPart(descriptor, 0, size);
  });
