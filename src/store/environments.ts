/** The environments that work was submitted with. They hold secrets, so each is erased once `rerun` is done with it. */

import { inSlices, pagesOf } from "../system/slices.js";
import type { Queries } from "./database.js";

type Variables = Record<string, string>;

/** This host's own submissions and its fleet jobs' are numbered apart. */
type Scope = "host" | "fleet";
type Key = { scope: Scope; submission: number };

/**
 * SQLite moves the start of a row about within its pages, and leaves copies behind that `secure_delete` does not find.
 * In this kind of table that is at most 1,002 bytes, so what follows the padding lies in overflow pages, which never move.
 */
const PADDING_BYTES = 1024;
/** Each sweep reads the end of every job that has an environment. */
const SWEEP_GAP_MS = 60_000;

/** When a submission's last job ended. Neither a shell session nor a fleet attempt can be rerun here. */
const END_OF: Record<Scope, string> = {
  host: `SELECT count(*) > count(ended_at) OR EXISTS (SELECT 1 FROM backlog WHERE submission = ?1) AS isLive,
      max(ended_at) AS endedAt,
      (SELECT task ->> 'fleetAttempt' IS NULL AND NOT (kind = 'session' AND task ->> 'start' = 'client')
        FROM workloads WHERE submission = ?1) AS mayRerun
    FROM workloads WHERE submission = ?1`,
  fleet: `SELECT max(is_open) AS isLive, max(ended_at) AS endedAt, 1 AS mayRerun FROM fleet_jobs WHERE submission = ?1`,
};

/** A script's copy is large, and of no more use than its environment. */
const ERASE_SCRIPT: Record<Scope, string> = {
  host: `UPDATE submissions SET details = json_remove(details, '$.script')
    WHERE id = ? AND details -> 'script' IS NOT NULL`,
  fleet: `UPDATE fleet_submissions SET terms = json_remove(terms, '$.request.script')
    WHERE id = ? AND terms -> '$.request.script' IS NOT NULL`,
};

export class Environments {
  private swept = { atMs: -Infinity, keepMs: 0, nextDueAtMs: 0 };
  /** Counts the ends, so that a sweep can tell whether one came while it ran. */
  private ends = 0;

  constructor(private readonly queries: Queries) {}

  /** Call within the submission's transaction. Returns what the submission is to store in place of `variables`. */
  save(scope: Scope, submission: number, variables: Variables = {}): Variables | undefined {
    if (Object.keys(variables).length === 0) return variables;
    const sql = "REPLACE INTO environments VALUES (?, ?, zeroblob(?), ?)";
    this.queries.run(sql, scope, submission, PADDING_BYTES, JSON.stringify(variables));
    return undefined;
  }

  /** Undefined once the environment has been erased. */
  find(scope: Scope, submission: number): Variables | undefined {
    const sql = "SELECT variables FROM environments WHERE scope = ? AND submission = ?";
    const json = this.queries.value<string>(sql, scope, submission);
    return json && JSON.parse(json);
  }

  noteEnd(): void {
    this.ends += 1;
    this.swept.nextDueAtMs = 0;
  }

  /** Deletes the environments that are due, and returns whether any were. The write-ahead log still has them. */
  async sweep(keepMs: number, wallMs: number): Promise<boolean> {
    const { queries, swept } = this;
    const nextAtMs = Math.max(swept.nextDueAtMs, swept.atMs + Math.min(keepMs, SWEEP_GAP_MS));
    if (keepMs === swept.keepMs && wallMs < nextAtMs && wallMs >= swept.atMs) return false;
    const endsBefore = this.ends;
    const due: Key[] = [];
    let nextDueAtMs = Infinity;
    for await (const key of inSlices(this.keys())) {
      const dueAtMs = this.dueAtMs(key, keepMs);
      if (dueAtMs <= wallMs) due.push(key);
      else nextDueAtMs = Math.min(nextDueAtMs, dueAtMs);
    }
    for await (const page of inSlices(pagesOf(due)))
      queries.transaction(() => {
        for (const { scope, submission } of page) {
          queries.run("DELETE FROM environments WHERE scope = ? AND submission = ?", scope, submission);
          queries.run(ERASE_SCRIPT[scope], submission);
        }
      });
    this.swept = { atMs: wallMs, keepMs, nextDueAtMs: this.ends === endsBefore ? nextDueAtMs : 0 };
    return due.length > 0;
  }

  private *keys(): Generator<Key> {
    const sql =
      "SELECT submission FROM environments WHERE scope = ? AND submission > ? ORDER BY submission LIMIT 1";
    for (const scope of ["host", "fleet"] as const) {
      const after = (last: number) => this.queries.value<number>(sql, scope, last);
      for (let submission = after(-1); submission !== undefined; submission = after(submission))
        yield { scope, submission };
    }
  }

  private dueAtMs({ scope, submission }: Key, keepMs: number): number {
    type End = Record<"isLive" | "endedAt" | "mayRerun", number | null>;
    const { isLive, endedAt, mayRerun } = this.queries.first<End>(END_OF[scope], submission) as End;
    if (isLive) return Infinity;
    return endedAt && mayRerun ? endedAt + keepMs : 0;
  }
}
