/** Downloads one file: goes on from what an earlier try has left, and puts it in place only once its hash is right. */
import { createHash, type Hash } from "node:crypto";
import { appendFileSync, createReadStream, renameSync, rmSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { fail, ProblemError } from "../common/problem.js";
import { sizeOf } from "../system/read-file.js";
import { sleep } from "../system/time.js";
import { causeOf, Interruption, type Network, stalled } from "./network.js";
import type { DownloadProgress, Reporter } from "./progress.js";

export interface RemoteFile {
  name: string;
  bytes: number;
  /** In hex. Git's hash of a file is the SHA-1 of a header and the content. */
  hash: { kind: "sha256" | "git"; value: string };
  /** `from` is where the body starts: 0 if the server cannot start at `offset`. */
  open(offset: number, signal: AbortSignal): Promise<{ from: number; body: AsyncIterable<Uint8Array> }>;
}

/** The waits between tries that get no further. */
const RETRY_MS = [100, 500, 2000];
const PROGRESS_PERIOD_MS = 100;

export const partialPathOf = (path: string): string => `${path}.incomplete`;

export const progressOf = ({ name, bytes, hash }: RemoteFile, doneBytes: number): DownloadProgress => ({
  file: name,
  digest: `${hash.kind === "git" ? "sha1" : "sha256"}:${hash.value}`,
  doneBytes,
  totalBytes: bytes,
});

const newHash = ({ hash, bytes }: RemoteFile): Hash =>
  hash.kind === "git" ? createHash("sha1").update(`blob ${bytes}\0`) : createHash("sha256");

const chunksOf = (path: string) => createReadStream(path, { highWaterMark: 2 ** 20 });

export async function hasRightHash(file: RemoteFile, path: string): Promise<boolean> {
  const hash = newHash(file);
  for await (const chunk of chunksOf(path)) hash.update(chunk);
  return hash.digest("hex") === file.hash.value;
}

/** Appends the rest of a file to its partial copy, whose hash it keeps up to date. */
class Transfer {
  private hash: Hash;
  private doneBytes = 0;
  private reportedAtMs = -Infinity;

  constructor(
    private readonly file: RemoteFile,
    private readonly network: Network,
    private readonly reporter: Reporter,
  ) {
    this.hash = newHash(file);
  }

  /** Resolves to whether the hash is right. */
  async complete(path: string): Promise<boolean> {
    const partial = await open(path, "a");
    try {
      for await (const chunk of chunksOf(path)) this.count(chunk);
      for (let failures = 0, furthest = this.doneBytes; this.doneBytes < this.file.bytes; ) {
        try {
          await this.receive(partial);
        } catch (error) {
          if (this.doneBytes > furthest) [failures, furthest] = [0, this.doneBytes];
          const waitMs = RETRY_MS[failures++];
          if (!(error instanceof Interruption) || waitMs === undefined) throw error;
          this.reporter.onNote(`${error.message} Trying again.`);
          await sleep(waitMs);
        }
      }
      await partial.datasync();
    } finally {
      await partial.close();
    }
    return sizeOf(path) === this.file.bytes && this.hash.digest("hex") === this.file.hash.value;
  }

  private async receive(partial: FileHandle): Promise<void> {
    const { file, network } = this;
    const request = new AbortController();
    const stall = setTimeout(() => request.abort(stalled(file.name, network)), network.stallMs);
    try {
      const { from, body } = await file.open(this.doneBytes, request.signal);
      if (from !== this.doneBytes) {
        await partial.truncate(0);
        [this.hash, this.doneBytes] = [newHash(file), 0];
      }
      for await (const chunk of body) {
        appendFileSync(partial.fd, chunk);
        stall.refresh();
        this.count(chunk);
        if (this.doneBytes > file.bytes) return;
      }
      if (this.doneBytes < file.bytes) throw new Error("the server sent less data than expected");
    } catch (error) {
      if (request.signal.aborted) throw request.signal.reason;
      if (error instanceof ProblemError || (error as NodeJS.ErrnoException).syscall) throw error;
      throw new Interruption(`The download of ${file.name} was interrupted: ${causeOf(error)}.`);
    } finally {
      clearTimeout(stall);
      request.abort();
    }
  }

  private count(chunk: Uint8Array): void {
    this.hash.update(chunk);
    this.doneBytes += chunk.length;
    // The last report waits for the check of the hash.
    if (this.doneBytes >= this.file.bytes || performance.now() - this.reportedAtMs < PROGRESS_PERIOD_MS)
      return;
    this.reportedAtMs = performance.now();
    this.reporter.onProgress(progressOf(this.file, this.doneBytes));
  }
}

/** The caller holds a lock on `path`. */
export async function transfer(file: RemoteFile, path: string, network: Network, reporter: Reporter) {
  const partial = partialPathOf(path);
  for (;;) {
    const isResumed = sizeOf(partial) > 0;
    if (isResumed) reporter.onNote(`Resuming the download of ${file.name}.`);
    if (await new Transfer(file, network, reporter).complete(partial)) break;
    rmSync(partial);
    if (!isResumed)
      fail(
        "download_failed",
        `${file.name} does not have the hash that its server published, so it was deleted.`,
        "Try again. If it happens again, a mirror or a proxy is changing the file.",
      );
    reporter.onNote(`The part of ${file.name} that was here is damaged. Starting again.`);
  }
  renameSync(partial, path);
  reporter.onProgress(progressOf(file, file.bytes));
}
