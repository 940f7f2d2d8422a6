import type { LearnedSize, Pause } from "../core/state.js";
import type { Kind } from "../core/workload.js";
import { type Database, lockFolder, openDatabase, transaction } from "./database.js";
import type { WorkloadRecord } from "./records.js";

/** How many ended workloads are remembered. */
const HISTORY = 10_000;
const PRUNE_EVERY = 100;

const COLUMNS = `id, kind, name, owner, state, claim, lease, reason, message, exit_code AS exitCode,
  created_at AS createdAt, started_at AS startedAt, ended_at AS endedAt`;

type Row = Omit<WorkloadRecord, "claim" | "lease"> & { claim: string; lease: string | null };
type Value = string | number | null;

export interface AttemptRow {
  token: string;
  teardown: string;
  handle: string | null;
}

/** One turn of the loop, committed as a whole. */
export interface Batch {
  workloads: WorkloadRecord[];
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

  commit({ workloads, sizes, pauses }: Batch): void {
    transaction(this.database, () => {
      for (const record of workloads) this.save(record);
      for (const [model, size] of sizes)
        this.run("REPLACE INTO sizes VALUES (?, ?)", model, JSON.stringify(size));
      if (pauses) this.run("DELETE FROM pauses");
      for (const { device, untilMs } of pauses ?? []) {
        this.run("INSERT INTO pauses VALUES (?, ?)", device, untilMs === Infinity ? null : untilMs);
      }
      if (this.endedSincePrune >= PRUNE_EVERY) this.prune();
    });
  }

  saveAttempt({ token, teardown, handle }: AttemptRow): void {
    this.run("REPLACE INTO attempts VALUES (?, ?, ?)", token, teardown, handle);
  }

  attempt(token: string): AttemptRow | undefined {
    return this.all<AttemptRow>("SELECT token, teardown, handle FROM attempts WHERE token = ?", token)[0];
  }

  workload(id: number): WorkloadRecord | undefined {
    return this.records("WHERE id = ?", id)[0];
  }

  /** The latest that was launched, or else the latest of all. */
  latest(kind: Kind, name: string): WorkloadRecord | undefined {
    return this.records("WHERE kind = ? AND name = ? ORDER BY lease IS NULL, id DESC LIMIT 1", kind, name)[0];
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
    const rows = this.all<{ device: string | null; ends_at: number | null }>(
      "SELECT device, ends_at FROM pauses",
    );
    return rows.map(({ device, ends_at }) => ({ device, untilMs: ends_at ?? Infinity }));
  }

  close(): void {
    this.database.close();
    this.lock.close();
  }

  private save(record: WorkloadRecord): void {
    const {
      id,
      kind,
      name,
      owner,
      state,
      claim,
      lease,
      reason,
      message,
      exitCode,
      createdAt,
      startedAt,
      endedAt,
    } = record;
    this.run(
      "REPLACE INTO workloads VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
      ...[id, kind, name, owner, state, JSON.stringify(claim), lease && JSON.stringify(lease)],
      ...[reason, message, exitCode, createdAt, startedAt, endedAt],
    );
    if (state !== "ended") return;
    this.endedSincePrune += 1;
    if (lease) this.run("DELETE FROM attempts WHERE token = ?", lease.token);
  }

  /** The newest ID always stays, so that no ID is ever used twice. */
  private prune(): void {
    this.run(
      `DELETE FROM workloads WHERE id < (SELECT max(id) FROM workloads)
       AND ended_at < (SELECT ended_at FROM workloads WHERE ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT 1 OFFSET ?)`,
      HISTORY,
    );
    this.endedSincePrune = 0;
  }

  private records(clause: string, ...values: Value[]): WorkloadRecord[] {
    return this.all<Row>(`SELECT ${COLUMNS} FROM workloads ${clause}`, ...values).map((row) => ({
      ...row,
      claim: JSON.parse(row.claim),
      lease: row.lease === null ? null : JSON.parse(row.lease),
    }));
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
