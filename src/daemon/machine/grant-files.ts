/**
 * How the daemons of one machine see each other's grants. Each keeps a file of its own in the runtime folder, and holds
 * a lock on that folder from reading the others' until it has written what it decided.
 */

import { closeSync, fchmodSync, openSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { messageOf } from "../../common/problem.js";
import type { CardGrant, OtherGrant } from "../../core/index.js";
import { tryLock, unlock } from "../../system/files.js";
import { bootId, isOutOfResources, nameOfUid } from "../../system/proc.js";
import { readPlainFile, runtimeFileOf, runtimeFolder } from "../../system/runtime-folder.js";
import { monotonicMs } from "../../system/time.js";

export const GRANTS_HEARTBEAT_MS = 5000;
/** Long enough for a restart. After that, what a dead daemon's jobs have allocated still counts, as foreign use. */
const EXPIRY_MS = 30_000;
/** A daemon that was suspended with the lock must not hold up the others. */
const LOCK_TIMEOUT_MS = 1000;
const ABANDONED_MS = 60 * 60_000;
const [MAX_FILES, MAX_FILE_BYTES] = [1024, 2 ** 18];
const MAX_MIB = 2 ** 30;

const mib = z.number().min(0).max(MAX_MIB);
/** Daemons of other releases read this format, so a field may be added but never changed. */
const grantFile = z.object({
  boot: z.string(),
  writtenAtMs: z.number(),
  grants: z.array(z.object({ uuid: z.string(), mib, usedMib: mib, pids: z.array(z.number()) })),
});

export class GrantFiles {
  private readonly path: string;
  private folder: number | undefined;
  private isLocked = false;
  private refusedSinceMs: number | undefined;
  private published = { text: "", atMs: -Infinity };
  private hasWarned = false;

  constructor(
    home: string,
    private readonly warn: (message: string) => void,
  ) {
    this.path = runtimeFileOf(home, "grants");
  }

  /** False if another daemon is deciding, and this one is to try again in a moment. */
  lock(): boolean {
    this.tryTo(() => {
      this.folder ??= openSync(runtimeFolder(), "r");
    });
    if (this.folder === undefined) return true;
    this.isLocked = tryLock(this.folder);
    this.refusedSinceMs = this.isLocked ? undefined : (this.refusedSinceMs ?? monotonicMs());
    return this.refusedSinceMs === undefined || monotonicMs() - this.refusedSinceMs > LOCK_TIMEOUT_MS;
  }

  /** Undefined if the folder cannot be listed. */
  readOthers(): OtherGrant[] | undefined {
    return this.tryTo(() =>
      readdirSync(runtimeFolder())
        .filter((name) => /^hotdesk-.*\.grants$/.test(name))
        .map((name) => join(runtimeFolder(), name))
        .filter((path) => path !== this.path)
        .slice(0, MAX_FILES)
        .flatMap(grantsIn),
    );
  }

  /** Writes this daemon's grants if they have changed or are getting old, and gives up the lock. */
  publish(grants: CardGrant[]): void {
    const [text, atMs] = [JSON.stringify(grants), monotonicMs()];
    const isDue = grants.length > 0 && atMs - this.published.atMs >= GRANTS_HEARTBEAT_MS / 2;
    if (text !== this.published.text || isDue)
      this.tryTo(() => {
        if (grants.length === 0) rmSync(this.path, { force: true });
        else this.write(JSON.stringify({ boot: bootId(), writtenAtMs: atMs, grants }));
        this.published = { text, atMs };
      });
    if (this.isLocked && this.folder !== undefined) unlock(this.folder);
    this.isLocked = false;
  }

  private write(text: string): void {
    const draft = `${this.path}.new`;
    rmSync(draft, { force: true });
    const file = openSync(draft, "wx");
    try {
      fchmodSync(file, 0o644);
      writeFileSync(file, text);
    } finally {
      closeSync(file);
    }
    renameSync(draft, this.path);
  }

  private tryTo<T>(action: () => T): T | undefined {
    try {
      return action();
    } catch (error) {
      if (!this.hasWarned)
        this.warn(`Cannot share grants with other hotdesk daemons on this machine: ${messageOf(error)}.`);
      this.hasWarned = true;
      return undefined;
    }
  }
}

function grantsIn(path: string): OtherGrant[] {
  try {
    const { text, uid } = readPlainFile(path, MAX_FILE_BYTES);
    const { boot, writtenAtMs, grants } = grantFile.parse(JSON.parse(text));
    const ageMs = boot === bootId() ? Math.abs(monotonicMs() - writtenAtMs) : Infinity;
    if (ageMs > ABANDONED_MS && uid === process.getuid?.()) rmSync(path);
    if (ageMs > EXPIRY_MS) return [];
    const user = nameOfUid(uid);
    return grants.map((grant) => ({ ...grant, user }));
  } catch (error) {
    if (isOutOfResources(error)) throw error;
    return []; // The file has just been removed, or no daemon wrote it.
  }
}
