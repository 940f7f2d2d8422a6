/** The events that each `notify` target has yet to confirm. */
import { randomInt } from "node:crypto";
import type { Queries } from "./database.js";

/** For each target. Past it the oldest go, and the target is told how many. */
export const MAX_UNCONFIRMED = 10_000;
/** How long the events of a target that has left the config wait for it to come back. */
const FORGET_AFTER_MS = 7 * 24 * 60 * 60_000;

export interface OutgoingEvent {
  targets: string[];
  /** Its JSON, once it has its ID. */
  bodyOf(id: number): string;
}

export interface Backlog {
  /** The first unconfirmed event. */
  next: { event: number; body: string } | undefined;
  /** Set if events before `next` were dropped: how many, and the last of them. */
  gap: { missed: number; event: number } | undefined;
}

export class Outbox {
  constructor(private readonly queries: Queries) {}

  /** Part of the transaction that stores what the events are about. */
  add(events: OutgoingEvent[], nowMs: number): void {
    const { queries } = this;
    if (events.length === 0) return;
    const [{ last } = { last: 0 }] = queries.all<{ last: number }>(
      "UPDATE event_ids SET last = max(last, CAST(? AS INTEGER)) + ? RETURNING last",
      // From the clock, so that a restored backup or another host does not use them again.
      nowMs * 1000 + randomInt(1000),
      events.length,
    );
    for (const [nth, { targets, bodyOf }] of events.entries()) {
      const id = last - events.length + nth + 1;
      const body = bodyOf(id);
      for (const target of targets)
        queries.run("INSERT INTO outbox VALUES (?, ?, ?, ?)", target, id, nowMs, body);
    }
    for (const target of new Set(events.flatMap(({ targets }) => targets))) this.trim(target);
  }

  /** What comes after the event `confirmed`. */
  backlog(target: string, confirmed: number): Backlog {
    const { queries } = this;
    const clause = "WHERE target = ? AND event > ? ORDER BY event LIMIT 1";
    return {
      next: queries.all<NonNullable<Backlog["next"]>>(
        `SELECT event, body FROM outbox ${clause}`,
        target,
        confirmed,
      )[0],
      gap: queries.all<NonNullable<Backlog["gap"]>>(
        `SELECT missed, event FROM gaps ${clause}`,
        target,
        confirmed,
      )[0],
    };
  }

  count(target: string, confirmed: number): number {
    const sql = "SELECT count(*) AS count FROM outbox WHERE target = ? AND event > ?";
    return this.queries.all<{ count: number }>(sql, target, confirmed)[0]?.count ?? 0;
  }

  confirm(target: string, event: number): void {
    const deleted = this.queries.run("DELETE FROM outbox WHERE target = ? AND event <= ?", target, event);
    // It was dropped while it was on its way.
    if (deleted === 0) this.confirmGap(target, 1);
  }

  /** More may have been dropped while the target was being told of `missed`. */
  confirmGap(target: string, missed: number): void {
    this.queries.transaction(() => {
      this.queries.run("UPDATE gaps SET missed = missed - ? WHERE target = ?", missed, target);
      this.queries.run("DELETE FROM gaps WHERE missed <= 0");
    });
  }

  forgetAllBut(targets: string[], nowMs: number): void {
    const isOther = "target NOT IN (SELECT value FROM json_each(?))";
    const list = JSON.stringify(targets);
    this.queries.run(`DELETE FROM outbox WHERE ${isOther} AND created_at < ?`, list, nowMs - FORGET_AFTER_MS);
    this.queries.run(`DELETE FROM gaps WHERE ${isOther} AND target NOT IN (SELECT target FROM outbox)`, list);
  }

  forget(target: string): void {
    for (const table of ["outbox", "gaps"]) this.queries.run(`DELETE FROM ${table} WHERE target = ?`, target);
  }

  private trim(target: string): void {
    const dropped = this.queries.all<{ event: number }>(
      `DELETE FROM outbox WHERE target = ? AND event <=
       (SELECT event FROM outbox WHERE target = ? ORDER BY event DESC LIMIT 1 OFFSET ?) RETURNING event`,
      ...[target, target, MAX_UNCONFIRMED],
    );
    if (dropped.length === 0) return;
    this.queries.run(
      `INSERT INTO gaps VALUES (?, ?, ?)
       ON CONFLICT DO UPDATE SET missed = missed + excluded.missed, event = excluded.event`,
      ...[target, dropped.length, dropped.reduce((last, { event }) => Math.max(last, event), 0)],
    );
  }
}
