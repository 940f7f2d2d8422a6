/** Stores how much of each card was leased and used, over time. */
import type { Kind } from "../core/index.js";
import { DAY_MS } from "../system/time.js";
import type { Queries } from "./database.js";
import { Usage } from "./usage.js";

/** Spans are kept for as long as the timeline shows them. After that, only their hourly sums are. */
export const TIMELINE_MS = 31 * DAY_MS;
const MAX_SPANS = 1_000_000;
/** A save retires this many old spans more than it adds, so that a backlog never holds up the daemon. */
const RETIRED_PER_SAVE = 2000;

/**
 * A time in which one lease had the same part of one card, or one user had foreign use of it. A span that is
 * neither is the card's own, with all of its foreign use and its whole utilization, and is only for the timeline.
 */
export interface Span {
  id: number | null;
  device: string;
  isForeign: boolean;
  workload: number | null;
  kind: Kind | null;
  name: string | null;
  /** Foreign use that cannot be attributed has none. */
  owner: string | null;
  project: string | null;
  /** The card's leasable capacity. */
  cardMib: number;
  /** For foreign use, what other daemons have granted. */
  leasedMib: number;
  /** Means over the span. `busyPercent` is its part of the card's utilization, or `null` if that is unknown. */
  usedMib: number;
  busyPercent: number | null;
  startAt: number;
  endAt: number;
}

export type TimelineSpan = Omit<Span, "isForeign">;

export class Spans {
  readonly usage: Usage;

  constructor(private readonly queries: Queries) {
    this.usage = new Usage(queries);
  }

  /** Returns each span's `id`, under which it can be saved again when it has grown. */
  save(spans: Span[]): number[] {
    const sql = "REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id";
    return this.queries.transaction(() => {
      const ids = spans.map((span) => {
        const holder = [span.workload, span.kind, span.name, span.owner, span.project];
        const amounts = [span.cardMib, span.leasedMib, span.usedMib, span.busyPercent];
        const row = [span.id, span.device, ...holder, ...amounts, span.startAt, span.endAt];
        return this.queries.value<number>(sql, ...row, span.isForeign ? 1 : 0) ?? 0;
      });
      if (!this.usage.isBeingRead) this.retireOld(ids);
      return ids;
    });
  }

  /** Spares the spans just saved: after a jump of the clock they look old, but they may be saved again. */
  private retireOld(savedIds: number[]): void {
    const sql = `SELECT id FROM spans WHERE (end_at < ? OR id <= (SELECT max(id) FROM spans) - ?)
       AND id NOT IN (SELECT value FROM json_each(?)) LIMIT ?`;
    const [beforeAt, most] = [Date.now() - TIMELINE_MS, savedIds.length + RETIRED_PER_SAVE];
    const ids = this.queries.column<number>(sql, beforeAt, MAX_SPANS, JSON.stringify(savedIds), most);
    if (ids.length === 0) return;
    this.usage.sumByHour(ids);
    this.queries.run("DELETE FROM spans WHERE id IN (SELECT value FROM json_each(?))", JSON.stringify(ids));
  }

  /** Leaves out each user's foreign use, as the card's own spans have the sum. */
  endedBetween(fromAt: number, toAt: number): TimelineSpan[] {
    const sql = `SELECT id, device, workload, kind, name, owner, project, card_mib AS cardMib, leased_mib AS leasedMib,
       used_mib AS usedMib, busy_percent AS busyPercent, start_at AS startAt, end_at AS endAt
       FROM spans WHERE end_at > ? AND end_at <= ? AND NOT is_foreign ORDER BY end_at`;
    return this.queries.all(sql, fromAt, toAt);
  }
}
