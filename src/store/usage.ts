/** Sums GPU-hours from the spans, and from the hourly sums that old spans become. */

import { inSlices } from "../system/slices.js";
import { DAY_MS } from "../system/time.js";
import type { Queries } from "./database.js";
import { keyRanges } from "./paging.js";

const HOUR_MS = 3_600_000;
const MAX_HOURLY_ROWS = 500_000;

/** The spans of leases and of foreign use, with each figure as a part of one card. */
const SPAN_SHARES = `SELECT *, iif(busy IS NULL, iif(is_foreign, used, leased), 0) AS busy_unknown FROM (
  SELECT id, start_at, end_at, is_foreign, coalesce(owner, '') AS owner, coalesce(project, '') AS project,
    min(1.0, leased_mib / card_mib) AS leased, min(1.0, used_mib / card_mib) AS used, busy_percent / 100 AS busy
  FROM spans WHERE workload IS NOT NULL OR is_foreign)`;

/** The figures are GPU-hours. */
export interface UsageRow {
  isForeign: 0 | 1;
  owner: string | null;
  project: string | null;
  leased: number;
  used: number;
  /** `null` if no card reported its utilization. */
  busy: number | null;
  /** The part of `leased`, or for foreign use of `used`, in which the card did not report it. */
  busyUnknown: number;
}

type Grouping = { user: boolean; project: boolean };

function added(row: UsageRow, other: UsageRow | undefined): UsageRow {
  if (!other) return row;
  return {
    ...row,
    leased: row.leased + other.leased,
    used: row.used + other.used,
    busy: row.busy === null ? other.busy : row.busy + (other.busy ?? 0),
    busyUnknown: row.busyUnknown + other.busyUnknown,
  };
}

const byText = (a: string | null, b: string | null): number => (a === b ? 0 : (a ?? "") < (b ?? "") ? -1 : 1);

export class Usage {
  private readers = 0;
  private prunedAt = 0;

  constructor(private readonly queries: Queries) {}

  /**
   * Leases have the most leased first, and foreign use the most used. A column that is not grouped by is `null`,
   * but foreign use is always by user. What crosses an edge of the range counts in part.
   */
  async between(fromAt: number, toAt: number, by: Grouping): Promise<UsageRow[]> {
    const totals = new Map<string, UsageRow>();
    this.readers += 1;
    try {
      for await (const rows of inSlices(this.partialSums(fromAt, toAt, by)))
        for (const row of rows) {
          const key = JSON.stringify([row.isForeign, row.owner, row.project]);
          totals.set(key, added(row, totals.get(key)));
        }
    } finally {
      this.readers -= 1;
    }
    const amountOf = ({ isForeign, used, leased }: UsageRow) => (isForeign ? used : leased);
    return [...totals.values()].sort(
      (a, b) => amountOf(b) - amountOf(a) || byText(a.owner, b.owner) || byText(a.project, b.project),
    );
  }

  /** A span that became an hourly sum during a read would be counted twice. */
  get isBeingRead(): boolean {
    return this.readers > 0;
  }

  private *partialSums(fromAt: number, toAt: number, by: Grouping): Generator<UsageRow[]> {
    const { queries } = this;
    const sumsOf = (source: string, endAt: string, key: string) =>
      `SELECT is_foreign AS isForeign, iif(?3 OR is_foreign, nullif(owner, ''), NULL) AS owner,
         iif(?4, nullif(project, ''), NULL) AS project, sum(leased * hours) AS leased, sum(used * hours) AS used,
         sum(busy * hours) AS busy, sum(busy_unknown * hours) AS busyUnknown
       FROM (SELECT *, (min(${endAt}, ?2) - max(start_at, ?1)) / ${HOUR_MS}.0 AS hours FROM ${source}
         WHERE ${key} > ?5 AND ${key} <= ?6 AND +${endAt} > ?1 AND +start_at < ?2)
       GROUP BY 1, 2, 3`;
    const values = [fromAt, toAt, Number(by.user), Number(by.project)];
    for (const range of keyRanges(queries, "spans", "id"))
      yield queries.all(sumsOf(`(${SPAN_SHARES})`, "end_at", "id"), ...values, ...range);
    for (const range of keyRanges(queries, "hourly_usage", "start_at", fromAt - HOUR_MS))
      yield queries.all(sumsOf("hourly_usage", `start_at + ${HOUR_MS}`, "start_at"), ...values, ...range);
  }

  /** Where the records begin. Foreign use begins later in a database that an older release made. */
  start(): { leasesAt: number; foreignAt: number } {
    const sql = "SELECT leases_at AS leasesAt, foreign_at AS foreignAt FROM usage_start";
    return this.queries.first(sql) ?? { leasesAt: 0, foreignAt: 0 };
  }

  /** Adds these spans to the sums of the hours that they touch. The caller deletes them in the same transaction. */
  sumByHour(spanIds: number[]): void {
    const sql = `WITH RECURSIVE pieces AS (
        SELECT start_at - start_at % ${HOUR_MS} AS hour_at, id, end_at FROM spans
          WHERE id IN (SELECT value FROM json_each(?))
        UNION ALL SELECT hour_at + ${HOUR_MS}, id, end_at FROM pieces WHERE hour_at + ${HOUR_MS} < end_at)
      INSERT INTO hourly_usage
      SELECT hour_at, is_foreign, owner, project, leased * hours, used * hours, busy * hours, busy_unknown * hours
      FROM (SELECT *, (min(shares.end_at, hour_at + ${HOUR_MS}) - max(start_at, hour_at)) / ${HOUR_MS}.0 AS hours
        FROM pieces CROSS JOIN (${SPAN_SHARES}) AS shares USING (id))
      WHERE true
      ON CONFLICT DO UPDATE SET leased = leased + excluded.leased, used = used + excluded.used,
        busy = coalesce(busy + excluded.busy, busy, excluded.busy), busy_unknown = busy_unknown + excluded.busy_unknown`;
    this.queries.run(sql, JSON.stringify(spanIds));
    if (Date.now() - this.prunedAt > DAY_MS) this.prune();
  }

  /** Drops whole hours, the oldest first, so that the records are complete from their start on. */
  private prune(): void {
    this.prunedAt = Date.now();
    const sql = "SELECT start_at FROM hourly_usage ORDER BY start_at DESC LIMIT 1 OFFSET ?";
    const droppedAt = this.queries.value<number>(sql, MAX_HOURLY_ROWS);
    if (droppedAt === undefined) return;
    this.queries.run("DELETE FROM hourly_usage WHERE start_at <= ?", droppedAt);
    const moveStart =
      "UPDATE usage_start SET leases_at = max(leases_at, ?1), foreign_at = max(foreign_at, ?1)";
    this.queries.run(moveStart, droppedAt + HOUR_MS);
  }
}
