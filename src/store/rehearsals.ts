/** The last rehearsal of each card with each driver version. */
import type { CheckName, Rehearsal } from "../common/rehearsal.js";
import { peek, type Queries } from "./database.js";

const MAX_REHEARSALS = 1000;

export function saveRehearsal(queries: Queries, rehearsal: Rehearsal): void {
  const { uuid, driverVersion, at, sizeMib, checks } = rehearsal;
  const sql = "REPLACE INTO rehearsals VALUES (?, ?, ?, ?, ?)";
  queries.run(sql, uuid, driverVersion, at, sizeMib, JSON.stringify(checks));
  const newest = "SELECT rowid FROM rehearsals ORDER BY rehearsed_at DESC LIMIT ?";
  queries.run(`DELETE FROM rehearsals WHERE rowid NOT IN (${newest})`, MAX_REHEARSALS);
}

export function rehearsalsIn(queries: Queries): Rehearsal[] {
  const rows = queries.all<Omit<Rehearsal, "checks"> & { checks: string }>(
    "SELECT uuid, driver_version AS driverVersion, rehearsed_at AS at, size_mib AS sizeMib, checks FROM rehearsals",
  );
  return rows.map((row) => ({ ...row, checks: JSON.parse(row.checks) }));
}

export const peekAtRehearsals = (home: string): Rehearsal[] => peek(home, rehearsalsIn) ?? [];

export function failedChecksOf(queries: Queries, uuid: string, driverVersion: string): CheckName[] {
  const sql = `SELECT value ->> 'name' FROM rehearsals, json_each(checks)
    WHERE uuid = ? AND driver_version = ? AND value ->> 'result' = 'failed'`;
  return queries.column<CheckName>(sql, uuid, driverVersion);
}
