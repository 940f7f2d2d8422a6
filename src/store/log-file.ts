import {
  appendFileSync,
  closeSync,
  openSync,
  readSync,
  statSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { rm } from "node:fs/promises";
import { sleep } from "../system/time.js";

/** Past this size a log is rotated, and its last `MAX_LOG_BYTES` become the one older file. */
const MAX_LOG_BYTES = 10 * 2 ** 20;
const CHUNK_BYTES = 256 * 2 ** 10;
const FOLLOW_PERIOD_MS = 100;

const sizeOf = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0;

function readRange(path: string, from: number, to: number): Buffer {
  const buffer = Buffer.allocUnsafe(Math.max(0, to - from));
  if (buffer.length === 0) return buffer;
  const file = openSync(path, "r");
  try {
    return buffer.subarray(0, readSync(file, buffer, 0, buffer.length, from));
  } finally {
    closeSync(file);
  }
}

/** A log that other processes append to. Positions count every byte, rotated ones too. */
export class LogFile {
  private readonly older: string;
  private rotatedBytes: number;

  constructor(readonly path: string) {
    this.older = `${path}.1`;
    this.rotatedBytes = sizeOf(this.older);
  }

  get end(): number {
    return this.rotatedBytes + sizeOf(this.path);
  }

  append(text: string): void {
    try {
      appendFileSync(this.path, text, { mode: 0o600 });
    } catch {
      // A full disk must not stop the work that the line is about.
    }
  }

  /** Copies and truncates, as its writer keeps the file open. Bytes written in between are lost. */
  rotateIfLarge(): void {
    const size = sizeOf(this.path);
    if (size <= MAX_LOG_BYTES) return;
    let end = size;
    try {
      writeFileSync(this.older, readRange(this.path, size - MAX_LOG_BYTES, size), { mode: 0o600 });
      end = sizeOf(this.path);
      appendFileSync(this.older, readRange(this.path, size, Math.min(end, size + MAX_LOG_BYTES)));
    } finally {
      truncateSync(this.path);
      this.rotatedBytes += end;
    }
  }

  remove(): void {
    for (const path of [this.path, this.older]) rm(path, { force: true }).catch(() => undefined);
  }

  /** The last bytes after position `from`. */
  tail(from: number, maxBytes: number): string {
    try {
      const size = sizeOf(this.path);
      return readRange(this.path, Math.max(0, from - this.rotatedBytes, size - maxBytes), size).toString();
    } catch {
      return ""; // It is only ever quoted, in a report that matters more than the quote.
    }
  }

  /** The first position from `from` on that is still kept. One beyond the end is another file's. */
  startAt(from: number): number {
    return from > this.end ? this.rotatedBytes : Math.max(from, this.rotatedBytes - sizeOf(this.older));
  }

  /** All that is kept from `from` on, and then, for as long as `follows` says, what is added. */
  async *read(from: number, follows: () => boolean, signal: AbortSignal): AsyncGenerator<Buffer> {
    let position = from;
    while (!signal.aborted) {
      const wasFollowing = follows();
      const olderStart = this.rotatedBytes - sizeOf(this.older);
      position = this.startAt(position);
      const [path, start] =
        position < this.rotatedBytes ? [this.older, olderStart] : [this.path, this.rotatedBytes];
      const chunk = readRange(path, position - start, Math.min(sizeOf(path), position - start + CHUNK_BYTES));
      position += chunk.length;
      if (chunk.length > 0) yield chunk;
      else if (wasFollowing) await sleep(FOLLOW_PERIOD_MS, signal);
      else return;
    }
  }
}
