/** Opens the state folder's database: alone, durable, and in the current format. */
import { closeSync, mkdirSync, openSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "@photostructure/sqlite";
import { fail, messageOf, ProblemError } from "../core/problem.js";
import { MIGRATIONS } from "./migrations.js";

export type Database = InstanceType<typeof DatabaseSync>;

function openOwnerOnly(path: string): Database {
  closeSync(openSync(path, "a", 0o600));
  return new DatabaseSync(path);
}

export function transaction(database: Database, write: () => void): void {
  database.exec("BEGIN IMMEDIATE");
  try {
    write();
    database.exec("COMMIT");
  } catch (error) {
    if (database.isTransaction) database.exec("ROLLBACK");
    throw error;
  }
}

/** The kernel drops this lock when its process dies, so unlike a pid file it is never stale. */
export function lockFolder(home: string): Database {
  try {
    mkdirSync(home, { recursive: true, mode: 0o700 });
    const lock = openOwnerOnly(join(home, "daemon.lock"));
    lock.exec("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE");
    return lock;
  } catch (error) {
    if (/locked/.test(messageOf(error))) {
      fail(
        "cannot_start",
        `Another hotdesk daemon is already running in ${home}.`,
        "Use that one, or end it with `hotdesk shutdown`, which leaves jobs and sessions running.",
      );
    }
    return fail(
      "cannot_start",
      `Cannot use the state folder ${home}: ${messageOf(error)}.`,
      "Set HOTDESK_HOME to a folder that you can write to.",
    );
  }
}

export function openDatabase(home: string): Database {
  const path = join(home, "hotdesk.db");
  try {
    const database = openOwnerOnly(path);
    const { user_version: version } = database.prepare("PRAGMA user_version").get() as {
      user_version: number;
    };
    if (version > MIGRATIONS.length) {
      fail(
        "cannot_start",
        `${path} has format ${version}, and this hotdesk reads up to ${MIGRATIONS.length}.`,
        "Upgrade hotdesk. The file was not changed.",
      );
    }
    database.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
    for (const [before, migration] of MIGRATIONS.entries()) {
      if (before >= version)
        transaction(database, () => database.exec(`${migration}; PRAGMA user_version = ${before + 1}`));
    }
    return database;
  } catch (error) {
    if (error instanceof ProblemError) throw error;
    return fail(
      "cannot_start",
      `Cannot open ${path}: ${messageOf(error)}.`,
      "Restore it from a backup, or move it aside to start afresh.",
    );
  }
}
