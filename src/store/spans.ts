/** Stores how much of each card was leased and used, over time. */
import type { Kind } from "../core/index.js";
import { DAY_MS } from "../system/time.js";
import type { Queries } from "./database.js";

/** A card's own spans are only for the timeline. */
export const TIMELINE_MS = 31 * DAY_MS;
const KEPT_MS = 400 * DAY_MS;
const MAX_SPANS = 1_000_000;

/** A time in which one lease had the same part of one card. With no workload it is the card's own, for foreign use. */
export interface Span {
  id: number | null;
  device: string;
  workload: number | null;
  kind: Kind | null;
  name: string | null;
  owner: string | null;
  project: string | null;
  /** The card's leasable capacity. */
  cardMib: number;
  leasedMib: number;
  /** Means over the span. Only a card's own span has `busyPercent`. */
  usedMib: number;
  busyPercent: number | null;
  startAt: number;
  endAt: number;
}

interface UsageRow {
  owner: string | null;
  project: string | null;
  leasedHours: number;
  usedHours: number;
}

export class Spans {
  private prunedAt = 0;

  constructor(private readonly queries: Queries) {}

  /** Returns each span's `id`, under which it can be saved again when it has grown. */
  save(spans: Span[]): number[] {
    const sql = "REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id";
    return this.queries.transaction(() => {
      const ids = spans.map((span) => {
        const holder = [span.workload, span.kind, span.name, span.owner, span.project];
        const amounts = [span.cardMib, span.leasedMib, span.usedMib, span.busyPercent];
        const row = [span.id, span.device, ...holder, ...amounts, span.startAt, span.endAt];
        return this.queries.value<number>(sql, ...row) ?? 0;
      });
      if (Date.now() - this.prunedAt > DAY_MS) this.prune(Date.now());
      return ids;
    });
  }

  private prune(nowAt: number): void {
    this.prunedAt = nowAt;
    const sql = `DELETE FROM spans WHERE end_at < ? OR (workload IS NULL AND end_at < ?) OR id <= (SELECT max(id) FROM spans) - ?`;
    this.queries.run(sql, nowAt - KEPT_MS, nowAt - TIMELINE_MS, MAX_SPANS);
  }

  endedBetween(fromAt: number, toAt: number): Span[] {
    const sql = `SELECT id, device, workload, kind, name, owner, project, card_mib AS cardMib, leased_mib AS leasedMib,
       used_mib AS usedMib, busy_percent AS busyPercent, start_at AS startAt, end_at AS endAt
       FROM spans WHERE end_at > ? AND end_at <= ? ORDER BY end_at`;
    return this.queries.all(sql, fromAt, toAt);
  }

  /** Most leased first. A column that is not grouped by is `null`. */
  usage(fromAt: number, toAt: number, by: { user: boolean; project: boolean }): UsageRow[] {
    const hoursOf = (mib: string) =>
      `sum(min(1.0, 1.0 * ${mib} / card_mib) * (min(end_at, ?2) - max(start_at, ?1))) / 3600000`;
    const sql = `SELECT iif(?3, owner, NULL) AS owner, iif(?4, project, NULL) AS project,
       ${hoursOf("leased_mib")} AS leasedHours, ${hoursOf("used_mib")} AS usedHours
       FROM spans WHERE workload IS NOT NULL AND end_at > ?1 AND start_at < ?2 GROUP BY 1, 2 ORDER BY 3 DESC`;
    return this.queries.all(sql, fromAt, toAt, Number(by.user), Number(by.project));
  }
}
