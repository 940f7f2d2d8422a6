/** The last rehearsal of each card with each driver version. */
import type { Rehearsal } from "../common/rehearsal.js";
import { peek, type Queries } from "./database.js";

const MAX_REHEARSALS = 1000;

export function saveRehearsal(
  queries: Queries,
  { uuid, driverVersion, at, sizeMib, checks }: Rehearsal,
): void {
  queries.run(
    "REPLACE INTO rehearsals VALUES (?, ?, ?, ?, ?)",
    uuid,
    driverVersion,
    at,
    sizeMib,
    JSON.stringify(checks),
  );
  queries.run(
    "DELETE FROM rehearsals WHERE rowid NOT IN (SELECT rowid FROM rehearsals ORDER BY rehearsed_at DESC LIMIT ?)",
    MAX_REHEARSALS,
  );
}

export function rehearsalsIn(queries: Queries): Rehearsal[] {
  const rows = queries.all<Omit<Rehearsal, "checks"> & { checks: string }>(
    "SELECT uuid, driver_version AS driverVersion, rehearsed_at AS at, size_mib AS sizeMib, checks FROM rehearsals",
  );
  return rows.map((row) => ({ ...row, checks: JSON.parse(row.checks) }));
}

/** For a command that runs with no daemon. */
export const peekAtRehearsals = (home: string): Rehearsal[] => peek(home, rehearsalsIn) ?? [];
