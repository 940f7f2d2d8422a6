/** Reads parts of files that other processes write to, and that may not be there yet. */

import { closeSync, openSync, readSync, statSync } from "node:fs";

export const sizeOf = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

export function readAt(path: string, offset: number, length: number): Buffer {
  const buffer = Buffer.allocUnsafe(Math.max(0, length));
  if (buffer.length === 0) return buffer;
  const file = openSync(path, "r");
  try {
    return buffer.subarray(0, readSync(file, buffer, 0, buffer.length, offset));
  } finally {
    closeSync(file);
  }
}
