/** Copies the database as it is at one moment, whether or not a daemon is writing to it. */

import { randomBytes } from "node:crypto";
import { existsSync, realpathSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";

import { fail, messageOf, ProblemError } from "../common/problem.js";
import { sizeOf } from "../system/read-file.js";
import { withDatabase } from "./database.js";
import { hasForeignWal, isPlainDatabase } from "./wal.js";

const LOCK_TIMEOUT_MS = 5000;

function isBackup(file: string): boolean {
  try {
    if (!isPlainDatabase(file)) return false;
    execute(file, true, "SELECT 1 FROM workloads, submissions, ended_attempts LIMIT 0");
    return true;
  } catch {
    return false;
  }
}

function checkTarget(source: string, file: string): void {
  const refuse = (cause: string) => fail("invalid_request", `${file} ${cause}.`, "Name another file.");
  if (!existsSync(dirname(file))) refuse("is in a folder that does not exist");
  if (/^(hotdesk\.db-|daemon\.lock)/.test(relative(dirname(source), file))) refuse("is the daemon's own");
  if (!existsSync(file)) return;
  if (!statSync(file).isFile()) refuse("is not a file");
  if (realpathSync(file) === realpathSync(source)) refuse("is the database itself");
  if (sizeOf(file) > 0 && !isBackup(file)) refuse("already exists, and is not an earlier backup");
}

function execute(path: string, readOnly: boolean, sql: string, ...values: string[]): void {
  withDatabase(path, { readOnly, timeout: LOCK_TIMEOUT_MS }, (queries) => queries.run(sql, ...values));
}

/** An earlier backup at `file` is replaced only by a whole one. Returns its size. */
export function backUp(home: string, file: string): number {
  const source = join(home, "hotdesk.db");
  const draft = `${file}.${randomBytes(4).toString("hex")}.part`;
  try {
    if (sizeOf(source) === 0)
      fail("not_found", `There is no database in ${home}.`, "Set HOTDESK_HOME to the daemon's state folder.");
    const wal = `${source}-wal`;
    if (hasForeignWal(source))
      fail("cannot_start", `${wal} belongs to another database.`, "Start the daemon, which sets it aside.");
    checkTarget(source, file);
    writeFileSync(draft, "", { mode: 0o600, flag: "wx" });
    execute(source, true, "VACUUM INTO ?", draft);
    // Clears the tags, so that no write-ahead log matches the copy. The write also flushes it to the disk.
    execute(draft, false, "PRAGMA application_id = 0");
    renameSync(draft, file);
    return sizeOf(file);
  } catch (error) {
    if (existsSync(draft)) rmSync(draft);
    if (error instanceof ProblemError) throw error;
    return fail(
      "storage_failed",
      `Cannot back up ${source} to ${file}: ${messageOf(error)}.`,
      "Run it as the daemon's user, and check that the target's disk has space.",
    );
  }
}
