import type { LearnedSize, Pause } from "../core/state.js";
import type { Kind } from "../core/workload.js";
import { type Database, lockFolder, openDatabase, transaction } from "./database.js";
import type { AttemptRecord, Details, WorkloadRecord } from "./records.js";

/** How many ended workloads are remembered. */
const HISTORY = 10_000;
const PRUNE_EVERY = 100;

const COLUMNS = `id, kind, name, owner, project, priority, state, claim, task, lease, memo, attempts, reason, message,
  exit_code AS exitCode, created_at AS createdAt, started_at AS startedAt, ended_at AS endedAt`;
const JSON_COLUMNS = ["claim", "task", "lease", "memo"] as const;

type Row = Omit<WorkloadRecord, (typeof JSON_COLUMNS)[number]> &
  Record<(typeof JSON_COLUMNS)[number], string | null>;
type Value = string | number | null;

export interface AttemptRow {
  token: string;
  plan: string;
  handle: string | null;
}

/** One turn of the loop, committed as a whole. */
export interface Batch {
  workloads: WorkloadRecord[];
  submissions: { id: number; details: Details }[];
  attempts: AttemptRecord[];
  /** The tokens of attempts that are proven gone. */
  released: string[];
  sizes: ReadonlyMap<string, LearnedSize>;
  pauses: Pause[] | undefined;
}

export class Store {
  private readonly lock: Database;
  private readonly database: Database;
  private readonly statements = new Map<string, ReturnType<Database["prepare"]>>();
  private endedSincePrune = PRUNE_EVERY;

  constructor(home: string) {
    this.lock = lockFolder(home);
    this.database = openDatabase(home);
  }

  /** Returns the IDs that fell out of the history. */
  commit({ workloads, submissions, attempts, released, sizes, pauses }: Batch): number[] {
    let forgotten: number[] = [];
    transaction(this.database, () => {
      for (const { id, details } of submissions)
        this.run("REPLACE INTO submissions VALUES (?, ?, ?)", id, details.key, JSON.stringify(details));
      for (const record of workloads) this.save(record);
      for (const attempt of attempts)
        this.run(
          "REPLACE INTO ended_attempts VALUES (?, ?, ?)",
          attempt.workload,
          attempt.number,
          JSON.stringify(attempt),
        );
      for (const [model, size] of sizes)
        this.run("REPLACE INTO sizes VALUES (?, ?)", model, JSON.stringify(size));
      if (pauses) this.run("DELETE FROM pauses");
      for (const { device, untilMs } of pauses ?? [])
        this.run("INSERT INTO pauses VALUES (?, ?)", device, untilMs === Infinity ? null : untilMs);
      for (const token of released) this.run("DELETE FROM attempts WHERE token = ?", token);
      if (this.endedSincePrune >= PRUNE_EVERY) forgotten = this.prune();
    });
    return forgotten;
  }

  saveAttempt({ token, plan, handle }: AttemptRow): void {
    this.run("REPLACE INTO attempts VALUES (?, ?, ?)", token, plan, handle);
  }

  /** The offset that this boot's first daemon chose for the core's clock, which is `proposed` if we are it. */
  clockOffset(boot: string, proposed: number): number {
    const [row] = this.all<{ offset_ms: number }>("SELECT offset_ms FROM clock WHERE boot = ?", boot);
    if (row) return row.offset_ms;
    transaction(this.database, () => {
      this.run("DELETE FROM clock");
      this.run("INSERT INTO clock VALUES (?, ?)", boot, proposed);
    });
    return proposed;
  }

  attempt(token: string): AttemptRow | undefined {
    return this.all<AttemptRow>("SELECT token, plan, handle FROM attempts WHERE token = ?", token)[0];
  }

  endedAttempts(workload: number): AttemptRecord[] {
    const rows = this.all<{ record: string }>(
      "SELECT record FROM ended_attempts WHERE workload = ? ORDER BY number",
      workload,
    );
    return rows.map(({ record }) => JSON.parse(record));
  }

  details(submission: number): Details | undefined {
    const [row] = this.all<{ details: string }>("SELECT details FROM submissions WHERE id = ?", submission);
    return row && JSON.parse(row.details);
  }

  /** What was submitted under an idempotency key. */
  submitted(key: string): { ids: number[]; details: Details } | undefined {
    const [row] = this.all<{ id: number; details: string }>(
      "SELECT id, details FROM submissions WHERE key = ?",
      key,
    );
    if (!row) return undefined;
    const members = this.all<{ id: number }>(
      "SELECT id FROM workloads WHERE submission = ? ORDER BY id",
      row.id,
    );
    return { ids: members.map(({ id }) => id), details: JSON.parse(row.details) };
  }

  workload(id: number): WorkloadRecord | undefined {
    return this.records("WHERE id = ?", id)[0];
  }

  /** The latest of that name that was launched, or else the latest of all. */
  latest(name: string, kind?: Kind): WorkloadRecord | undefined {
    return this.records(
      "WHERE name = ? AND kind = coalesce(?, kind) ORDER BY lease IS NULL, id DESC LIMIT 1",
      name,
      kind ?? null,
    )[0];
  }

  /** Newest first. A model that never got a lease is only a request that was refused. */
  history({
    limit,
    project,
    kind,
  }: {
    limit: number;
    project?: string | undefined;
    kind?: Kind | undefined;
  }): WorkloadRecord[] {
    return this.records(
      `WHERE ended_at IS NOT NULL AND (task IS NOT NULL OR lease IS NOT NULL) AND kind = coalesce(?, kind)
       AND (? IS NULL OR project = ?) ORDER BY ended_at DESC, id DESC LIMIT ?`,
      ...[kind ?? null, project ?? null, project ?? null, limit],
    );
  }

  unfinished(): WorkloadRecord[] {
    return this.records("WHERE ended_at IS NULL ORDER BY id");
  }

  lastId(): number {
    return this.all<{ id: number | null }>("SELECT max(id) AS id FROM workloads")[0]?.id ?? 0;
  }

  sizes(): Map<string, LearnedSize> {
    const rows = this.all<{ model: string; size: string }>("SELECT model, size FROM sizes");
    return new Map(rows.map(({ model, size }) => [model, JSON.parse(size)]));
  }

  pauses(): Pause[] {
    const rows = this.all<{ device: string | null; until_ms: number | null }>(
      "SELECT device, until_ms FROM pauses",
    );
    return rows.map(({ device, until_ms }) => ({ device, untilMs: until_ms ?? Infinity }));
  }

  close(): void {
    this.database.close();
    this.lock.close();
  }

  private save(record: WorkloadRecord): void {
    const { id, kind, name, owner, project, priority, state, task, attempts, reason, message, exitCode } =
      record;
    this.run(
      "REPLACE INTO workloads VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      ...[id, kind, name, owner, project, priority, task?.submission ?? null, state],
      ...JSON_COLUMNS.map((column) => record[column] && JSON.stringify(record[column])),
      ...[attempts, reason, message, exitCode, record.createdAt, record.startedAt, record.endedAt],
    );
    if (state === "ended") this.endedSincePrune += 1;
  }

  /** The newest ID always stays, so that no ID is ever used twice. */
  private prune(): number[] {
    const gone = this.all<{ id: number; submission: number | null }>(
      `DELETE FROM workloads WHERE id < (SELECT max(id) FROM workloads) AND id IN
       (SELECT id FROM workloads WHERE ended_at IS NOT NULL ORDER BY ended_at DESC, id DESC LIMIT -1 OFFSET ?) RETURNING id, submission`,
      HISTORY,
    );
    for (const { id, submission } of gone) {
      this.run("DELETE FROM ended_attempts WHERE workload = ?", id);
      this.run(
        "DELETE FROM submissions WHERE id = ? AND NOT EXISTS (SELECT 1 FROM workloads WHERE submission = ?)",
        submission,
        submission,
      );
    }
    this.endedSincePrune = 0;
    return gone.map(({ id }) => id);
  }

  private records(clause: string, ...values: Value[]): WorkloadRecord[] {
    return this.all<Row>(`SELECT ${COLUMNS} FROM workloads ${clause}`, ...values).map((row) => {
      const [claim, task, lease, memo] = JSON_COLUMNS.map((column) => JSON.parse(row[column] ?? "null"));
      return { ...row, claim, task, lease, memo };
    });
  }

  private all<T>(sql: string, ...values: Value[]): T[] {
    return this.statement(sql).all(...values) as T[];
  }

  private run(sql: string, ...values: Value[]): void {
    this.statement(sql).run(...values);
  }

  private statement(sql: string): ReturnType<Database["prepare"]> {
    const statement = this.statements.get(sql) ?? this.database.prepare(sql);
    this.statements.set(sql, statement);
    return statement;
  }
}
