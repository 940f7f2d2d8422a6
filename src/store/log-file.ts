/**
 * A log that other processes append to. It is never truncated or moved under a writer, so no line is lost or read
 * twice. Past its bound, the bytes after its head are cut out: readers skip them, and a hole is punched there.
 * A position counts every byte that was ever written, cut or not.
 */

import {
  appendFileSync,
  readFileSync,
  renameSync,
  rmSync,
  statfsSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { formatBytes } from "../common/format.js";
import { punchHole } from "../system/files.js";
import type { LogStart } from "../system/log-position.js";
import { readAt, sizeOf } from "../system/read-file.js";
import { sleep } from "../system/time.js";

const CHUNK_BYTES = 256 * 2 ** 10;
const FOLLOW_PERIOD_MS = 100;
const MAX_UNWRITTEN = 64 * 2 ** 10;
/** A cut moves to the next line end, if there is one this near. */
const LINE_SEARCH_BYTES = 16 * 2 ** 10;

/** Stored beside the log, as `NAME.log.cut`. The positions from `headEnd` to `tailStart` are missing. */
interface Cut {
  /** The log's inode. A cut does not apply to a file that has replaced that one. */
  inode: number;
  headEnd: number;
  tailStart: number;
  /** How much nearer to the start of the file the tail is than its position says, since the file was compacted. */
  shift: number;
}

const NO_CUT: Cut = { inode: 0, headEnd: 0, tailStart: 0, shift: 0 };

export interface LogBound {
  bytes: number;
  /** How much of `bytes` is kept from the log's start. */
  headBytes: number;
}

export interface LogOutput extends LogStart {
  chunks: AsyncIterable<Buffer>;
}

const noticeOf = (missingBytes: number): Buffer =>
  Buffer.from(
    `[hotdesk] ${formatBytes(missingBytes)} of output is missing here, as the log grew past its limit.\n`,
  );

export class LogFile {
  private cut: Cut;
  private unwritten = "";
  /** The size of `NAME.log.1`, where the release of format 4 left a log's earlier part. It is read first. */
  private rotatedBytes: number;

  constructor(readonly path: string) {
    // Most logs have no cut, and a stat takes no descriptor to find that out.
    const stored: Cut | undefined =
      sizeOf(`${path}.cut`) > 0 ? JSON.parse(readFileSync(`${path}.cut`, "utf8")) : undefined;
    this.cut = stored && stored.inode === statSync(path, { throwIfNoEntry: false })?.ino ? stored : NO_CUT;
    this.rotatedBytes = sizeOf(`${path}.1`);
  }

  get end(): number {
    return this.rotatedBytes + sizeOf(this.path) + this.cut.shift;
  }

  get keptBytes(): number {
    return this.end - (this.cut.tailStart - this.cut.headEnd);
  }

  /** Text that cannot be written is kept for the next call, as a full disk must not stop the work. */
  append(text: string): void {
    try {
      if (this.unwritten + text !== "") appendFileSync(this.path, this.unwritten + text, { mode: 0o600 });
      this.unwritten = "";
    } catch {
      this.unwritten = `\n${(this.unwritten + text).slice(-MAX_UNWRITTEN).trimStart()}`;
    }
  }

  get hasUnwritten(): boolean {
    return this.unwritten !== "";
  }

  /** Cuts the log down to its bound. Resolves to false if the disk space could not be freed. */
  async trim({ bytes, headBytes }: LogBound): Promise<boolean> {
    if (this.keptBytes <= bytes) return true;
    const { cut, rotatedBytes } = this;
    const keepsHead = cut !== NO_CUT && cut.headEnd <= headBytes + LINE_SEARCH_BYTES;
    const headEnd = keepsHead ? cut.headEnd : headBytes && this.lineStartFrom(headBytes);
    // An eighth more than is needed, so that a log which keeps growing is not cut at every look.
    const tailBytes = Math.floor(Math.max(0, bytes - headEnd) * 0.875);
    const tailStart = this.lineStartFrom(Math.max(this.end - tailBytes, headEnd, cut.tailStart));
    this.cut = { inode: statSync(this.path).ino, headEnd, tailStart, shift: cut.shift };
    const [from, to] = [Math.max(0, headEnd - rotatedBytes), tailStart - cut.shift - rotatedBytes];
    const punch = async () => to <= from || punchHole(this.path, from, to);
    try {
      this.saveCut();
    } catch {
      // On a full disk, the hole has to make room for the cut file first.
      await punch();
      this.saveCut();
    }
    return punch();
  }

  /** Rewrites a cut log without its hole, for people who open the file. Only while it has no writer. */
  async compact(hasWriter: () => boolean): Promise<void> {
    const { cut, path, end } = this;
    const notice = noticeOf(cut.tailStart - cut.headEnd);
    const shift = cut.tailStart - cut.headEnd - notice.length;
    const hasHole = cut !== NO_CUT && shift !== cut.shift;
    if (!hasHole || hasWriter()) return;
    const { bavail, bsize } = statfsSync(dirname(path));
    if (bavail * bsize < 2 * this.keptBytes) return;
    const copy = `${path}.new`;
    try {
      const kept = this.chunksFrom(0, () => false);
      await writeFile(copy, kept, { mode: 0o600 });
      if (hasWriter() || this.cut !== cut || this.end !== end) return;
      renameSync(copy, path);
      rmSync(`${path}.1`, { force: true });
      this.rotatedBytes = 0;
      this.cut = { ...cut, inode: statSync(path).ino, shift };
      this.saveCut();
    } finally {
      await rm(copy, { force: true });
    }
  }

  /** Deletes the log, and leaves `lastLine` in its place if that is given. */
  remove(lastLine?: string): void {
    for (const suffix of ["", ".1", ".cut", ".cut.new", ".new"]) rmSync(this.path + suffix, { force: true });
    [this.cut, this.rotatedBytes, this.unwritten] = [NO_CUT, 0, ""];
    if (lastLine) this.append(lastLine);
  }

  /** The last bytes after position `from`. */
  tail(from: number, maxBytes: number): string {
    try {
      return this.bytesAt(Math.max(from, this.cut.tailStart, this.end - maxBytes), maxBytes).toString();
    } catch {
      return ""; // The tail is only quoted, in a report that matters more than the quote.
    }
  }

  /** Reads from position `from`, but at most the last `tail` bytes, and then on for as long as `follows` says. */
  read(
    { from, tail = Infinity }: { from: number; tail?: number | undefined },
    follows: () => boolean,
    signal: AbortSignal,
  ): LogOutput {
    const { cut, end } = this;
    // A position beyond the end is of a log that has been removed since.
    const position = Math.max(from > end ? 0 : from, end - tail);
    const chunks = this.chunksFrom(position, follows, signal, cut);
    if (position >= cut.tailStart) return { start: position, chunks };
    const headBytes = Math.max(0, cut.headEnd - position);
    return {
      start: Math.max(0, cut.tailStart - this.noticeFor(position, cut).length - headBytes),
      ...(headBytes > 0 && { head: { start: position, bytes: headBytes } }),
      chunks,
    };
  }

  private noticeFor(position: number, { headEnd, tailStart }: Cut): Buffer {
    return noticeOf(tailStart - Math.max(position, headEnd));
  }

  /** `known` is the cut that the reader's positions allow for. */
  private async *chunksFrom(
    from: number,
    follows: () => boolean,
    signal?: AbortSignal,
    known = this.cut,
  ): AsyncGenerator<Buffer> {
    let position = from;
    while (!signal?.aborted) {
      const wasFollowing = follows();
      const { cut } = this;
      if (position >= cut.headEnd && position < cut.tailStart) {
        // The follower's count of bytes would no longer give its position, so it has to ask again.
        if (wasFollowing && cut.tailStart !== known.tailStart) throw new Error("A cut overtook its reader.");
        yield this.noticeFor(position, cut);
        position = cut.tailStart;
        continue;
      }
      const chunk = this.bytesAt(position, CHUNK_BYTES);
      position += chunk.length;
      if (chunk.length > 0) yield chunk;
      else if (wasFollowing) await sleep(FOLLOW_PERIOD_MS, signal);
      else return;
    }
  }

  /** A read stops short at a cut, and at the end of a file. */
  private bytesAt(position: number, maxBytes: number): Buffer {
    const { cut, rotatedBytes } = this;
    const isInHead = position < cut.headEnd;
    const length = Math.min(maxBytes, (isInHead ? cut.headEnd : this.end) - position);
    if (position < rotatedBytes) return readAt(`${this.path}.1`, position, length);
    return readAt(this.path, position - rotatedBytes - (isInHead ? 0 : cut.shift), length);
  }

  private lineStartFrom(position: number): number {
    const text = this.bytesAt(position, LINE_SEARCH_BYTES).toString("latin1");
    // A progress bar has only carriage returns.
    return position + text.search(/\n|\r(?!\n)/) + 1;
  }

  /** Call before a hole is punched, so that a later daemon never takes the hole for output. */
  private saveCut(): void {
    writeFileSync(`${this.path}.cut.new`, JSON.stringify(this.cut), { mode: 0o600, flush: true });
    renameSync(`${this.path}.cut.new`, `${this.path}.cut`);
  }
}
