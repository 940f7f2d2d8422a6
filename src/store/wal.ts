/**
 * Ties the write-ahead log to its database. SQLite replays any log that it finds, so a backup that is restored beside
 * the log of a crashed daemon would become a mixture of the two.
 *
 * The first write after each checkpoint sets `application_id` to two tags: the last one, and a new one. The database
 * file alone therefore has one of the two tags in the first frame of its own log.
 */

import { randomInt } from "node:crypto";
import type { DatabaseSyncInstance as Database } from "@photostructure/sqlite";
import { readAt, sizeOf } from "../system/read-file.js";

/** About where SQLite would checkpoint by itself. */
const MAX_WAL_BYTES = 4 * 2 ** 20;
const TAGS = 2 ** 15;
const [MAGIC, APPLICATION_ID_OFFSET] = ["SQLite format 3\0", 68];

const [HEADER_BYTES, WRITE_VERSION_OFFSET] = [100, 18];
/** Where a log's first page starts: after the log's header and that of its first frame. */
const FIRST_PAGE_OFFSET = 32 + 24;

/** Always `length` bytes: zeros for a file that is shorter, or that shrinks as it is read. */
function startOf(path: string, length: number): Buffer {
  const start = Buffer.alloc(length);
  if (sizeOf(path) >= length) readAt(path, 0, length).copy(start);
  return start;
}

/** The tags in a database's first page. Nothing, if it is no such page. */
const tagsIn = (page: Buffer): number | undefined =>
  page.toString("latin1", 0, MAGIC.length) === MAGIC ? page.readInt32BE(APPLICATION_ID_OFFSET) : undefined;

/** A daemon's own database is in WAL mode, and a backup of it is not. */
export function isPlainDatabase(path: string): boolean {
  const header = startOf(path, HEADER_BYTES);
  return tagsIn(header) !== undefined && header[WRITE_VERSION_OFFSET] === 1;
}

/**
 * Reads the files directly, as SQLite may not even open such a pair. Call it only while this process has no connection
 * to the database: to close any descriptor of a file drops SQLite's locks on it.
 */
export function hasForeignWal(path: string): boolean {
  const ofWal = tagsIn(startOf(`${path}-wal`, FIRST_PAGE_OFFSET + HEADER_BYTES).subarray(FIRST_PAGE_OFFSET));
  const own = tagsIn(startOf(path, HEADER_BYTES));
  if (ofWal === undefined || own === undefined) return false;
  return own % TAGS !== ofWal % TAGS && own % TAGS !== Math.floor(ofWal / TAGS);
}

/** Returns false while a backup in progress holds up the checkpoint. */
function checkpoint(database: Database, mode: "RESTART" | "TRUNCATE" = "RESTART"): boolean {
  if (database.prepare(`PRAGMA wal_checkpoint(${mode})`).get()?.busy) return false;
  const tags = Number(database.prepare("PRAGMA application_id").get()?.application_id);
  database.exec(`PRAGMA application_id = ${(tags % TAGS) * TAGS + randomInt(1, TAGS)}`);
  return true;
}

/** Rids the log of rows that have been deleted. Returns false if that has to be tried again. */
export const emptyWal = (database: Database): boolean => checkpoint(database, "TRUNCATE");

/** SQLite's own checkpoints would write no new tag. */
export function disableAutomaticCheckpoints(database: Database): void {
  database.exec(`PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = ${MAX_WAL_BYTES}`);
}

export function renewTags(database: Database): void {
  try {
    // Twice, so that no copy of the file as it was before has either tag.
    checkpoint(database);
    emptyWal(database);
  } catch {
    // A daemon has to start on a full disk too, where the log stays as it is.
  }
}

export function checkpointIfLarge(database: Database, path: string): void {
  try {
    if (sizeOf(`${path}-wal`) > MAX_WAL_BYTES) checkpoint(database);
  } catch {
    // The commit is safe in the log, and the next one reports a full disk.
  }
}
