/** Reads files that other processes write to, that may not be there yet, and that a user may have made anything of. */

import { closeSync, constants, fstatSync, openSync, readSync, statSync } from "node:fs";

export const sizeOf = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

/** To open a FIFO, or a file that its owner holds a lease on, would otherwise block the whole daemon. */
function withRegularFile(path: string, read: (descriptor: number, size: number) => Buffer): Buffer {
  let descriptor: number;
  try {
    descriptor = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOCTTY);
  } catch (error) {
    // That code would pass for this process's being out of resources.
    throw (error as NodeJS.ErrnoException).code === "EAGAIN" ? new Error(`${path} is locked`) : error;
  }
  try {
    const stats = fstatSync(descriptor);
    if (!stats.isFile()) throw new Error(`${path} is not a regular file`);
    return read(descriptor, stats.size);
  } finally {
    closeSync(descriptor);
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
