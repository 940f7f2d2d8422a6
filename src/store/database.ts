/** Opens the state folder's database: alone, durable, and in the current format. */
import { closeSync, existsSync, mkdirSync, openSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync, type DatabaseSyncInstance, type StatementSyncInstance } from "@photostructure/sqlite";
import { fail, messageOf, ProblemError } from "../common/problem.js";
import { sizeOf } from "../system/read-file.js";
import { tryGet } from "../system/try.js";
import { CURRENT_FORMAT, FIRST_FORMAT, MIGRATIONS } from "./migrations.js";
import { disableAutomaticCheckpoints, hasForeignWal } from "./wal.js";

export type Database = DatabaseSyncInstance;

function openOwnerOnly(path: string): Database {
  closeSync(openSync(path, "a", 0o600));
  return new DatabaseSync(path);
}

/** Opens a connection for the time of one call. */
export function withDatabase<T>(
  path: string,
  options: { readOnly: boolean; timeout?: number },
  use: (queries: Queries) => T,
): T {
  const database = new DatabaseSync(path, options);
  try {
    return use(new Queries(database));
  } finally {
    database.close();
  }
}

export type Value = string | number | null;

/** Runs statements, and prepares each only once. */
export class Queries {
  private readonly statements = new Map<string, StatementSyncInstance>();

  constructor(private readonly database: Database) {}

  all<T>(sql: string, ...values: Value[]): T[] {
    return this.statement(sql).all(...values) as T[];
  }

  first<T>(sql: string, ...values: Value[]): T | undefined {
    return this.all<T>(sql, ...values)[0];
  }

  /** The first column of every row. */
  column<T>(sql: string, ...values: Value[]): T[] {
    return this.all<object>(sql, ...values).map((row) => Object.values(row)[0]);
  }

  /** The first column of the first row. */
  value<T>(sql: string, ...values: Value[]): T | undefined {
    return this.column<T>(sql, ...values)[0];
  }

  /** Returns how many rows were changed. */
  run(sql: string, ...values: Value[]): number {
    return Number(this.statement(sql).run(...values).changes);
  }

  transaction<T>(write: () => T): T {
    const { database } = this;
    database.exec("BEGIN IMMEDIATE");
    try {
      const result = write();
      database.exec("COMMIT");
      return result;
    } catch (error) {
      if (database.isTransaction) database.exec("ROLLBACK");
      throw error;
    }
  }

  private statement(sql: string): StatementSyncInstance {
    const statement = this.statements.get(sql) ?? this.database.prepare(sql);
    this.statements.set(sql, statement);
    return statement;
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
    if (/locked/.test(messageOf(error)))
      fail(
        "cannot_start",
        `Another hotdesk daemon is already running in ${home}.`,
        "End it with `hotdesk shutdown`, which leaves jobs and sessions running. If `hotdesk run` started that daemon, it has no gateway.",
      );
    return fail(
      "cannot_start",
      `Cannot use the state folder ${home}: ${messageOf(error)}.`,
      "Set HOTDESK_HOME to a folder that you can write to.",
    );
  }
}

/** Moves aside another database's write-ahead log, as after a backup was restored. Returns its new path. */
export function setAsideForeignWal(path: string): string | undefined {
  const [wal, aside] = [`${path}-wal`, `${path}-wal.${Date.now()}.stale`];
  try {
    if (!hasForeignWal(path)) return undefined;
    renameSync(wal, aside);
    rmSync(`${path}-shm`, { force: true });
    formatOf(path);
    return aside;
  } catch (error) {
    // The database itself is damaged, so leave everything as it was found.
    if (existsSync(aside)) renameSync(aside, wal);
    return cannotUse(path, error);
  }
}

export function openDatabase(path: string): Database {
  const format = formatOf(path);
  if (format > CURRENT_FORMAT)
    fail(
      "cannot_start",
      `${path} has format ${format}, and this hotdesk reads up to ${CURRENT_FORMAT}.`,
      "Upgrade hotdesk. The file was not changed.",
    );
  try {
    const database = openOwnerOnly(path);
    database.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON");
    disableAutomaticCheckpoints(database);
    for (const [nth, migration] of MIGRATIONS.entries()) {
      const next = FIRST_FORMAT + nth;
      if (next > format)
        new Queries(database).transaction(() => database.exec(`${migration}; PRAGMA user_version = ${next}`));
    }
    if (format > 0 && format < CURRENT_FORMAT) dropUnusedSpace(database);
    return database;
  } catch (error) {
    return cannotUse(path, error);
  }
}

/** Rows that an earlier format deleted, or a migration moved, may still be in the file, and hold secrets. */
function dropUnusedSpace(database: Database): void {
  try {
    database.exec("VACUUM");
  } catch {
    // VACUUM needs room for a second copy, and a daemon has to start without that too.
  }
}

function damaged(path: string, cause: string): never {
  return fail(
    "cannot_start",
    `${path} is damaged (${cause}), and was not changed.`,
    "Restore it from a backup. Or move the whole state folder aside to start afresh: work that is still running then counts as foreign use.",
  );
}

export function cannotUse(path: string, error: unknown): never {
  const cause = messageOf(error);
  if (error instanceof ProblemError) throw error;
  if (error instanceof SyntaxError || /malformed|not a database|no such (table|column)/.test(cause))
    damaged(path, cause);
  return fail(
    "cannot_start",
    `Cannot use ${path}: ${cause}.`,
    "Check that its disk has space, and that you may write to its folder.",
  );
}

/** Opens the file read-only, as even closing a writable database may fold its journal into it. */
function formatOf(path: string): number {
  try {
    if (sizeOf(path) === 0) {
      // SQLite would take the journal for a stale one, and delete it.
      if (sizeOf(`${path}-wal`) > 0) damaged(path, `it is empty or missing, and ${path}-wal is not`);
      return 0;
    }
    return withDatabase(path, { readOnly: true }, (queries) => {
      const format = Number(queries.value("PRAGMA user_version"));
      if (format > CURRENT_FORMAT) return format;
      const verdict = `${queries.value("PRAGMA quick_check(1)")}`;
      if (verdict !== "ok") damaged(path, verdict.replace(/^.*\n/s, ""));
      if (format < FIRST_FORMAT && queries.value("SELECT count(*) FROM sqlite_schema"))
        damaged(path, "it is not hotdesk's");
      return format;
    });
  } catch (error) {
    return cannotUse(path, error);
  }
}

/** Reads the database without taking its lock, for a command that may have no daemon. */
export function peek<T>(home: string, read: (queries: Queries) => T): T | undefined {
  const path = join(home, "hotdesk.db");
  return tryGet(() => (sizeOf(path) > 0 ? withDatabase(path, { readOnly: true }, read) : undefined));
}
