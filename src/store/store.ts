import { statfsSync, statSync } from "node:fs";
import { join } from "node:path";
import { formatMib } from "../common/format.js";
import { finiteOrNull } from "../common/numbers.js";
import type { BacklogEntry, Kind, LearnedSize, Pause, Workload } from "../core/index.js";
import { inSlices, mapPages } from "../system/slices.js";
import type { User } from "../system/user.js";
import { type BacklogTable, hostBacklogTable, lastIdInBacklog } from "./backlog.js";
import {
  type Database,
  lockFolder,
  openDatabase,
  peek,
  Queries,
  setAsideForeignWal,
  type Value,
} from "./database.js";
import { Environments } from "./environments.js";
import { PRUNE_EVERY } from "./history.js";
import { LastId } from "./last-id.js";
import { Outbox, type OutgoingEvent } from "./outbox.js";
import { endedPages, IN_PAGE, idsFrom } from "./paging.js";
import { pruneWorkloads } from "./pruning.js";
import {
  type AttemptRecord,
  type Dependencies,
  type Details,
  type WorkloadRecord,
  workloadFrom,
} from "./records.js";
import { Spans } from "./spans.js";
import { checkpointIfLarge, emptyWal, renewTags } from "./wal.js";

/** Disk space that is kept for the records of work that already runs. */
const RESERVE_BYTES = 16 * 2 ** 20;

const COLUMNS = `id, kind, name, owner, task ->> 'uid' AS uid, project, priority, state, claim, task, lease, recovery, attempts,
  reason, message, exit_code AS exitCode, created_at AS createdAt, started_at AS startedAt, ended_at AS endedAt`;
const JSON_COLUMNS = ["claim", "task", "lease", "recovery"] as const;

type Row = Omit<WorkloadRecord, (typeof JSON_COLUMNS)[number]> &
  Record<(typeof JSON_COLUMNS)[number], string | null>;

interface AttemptRow {
  token: string;
  plan: string;
  handle: string | null;
}

/** `name` is a part of one, or an ID. */
export type HistoryFilter = {
  limit: number;
  offset?: number;
  /** Only what had not yet ended at this time. */
  since?: number | undefined;
  /** Only what was created before this time. */
  until?: number | undefined;
  /** Of the ended jobs that were submitted together, only the last. */
  foldsArrays?: boolean;
} & Partial<Record<"project" | "kind" | "owner" | "reason" | "name", string | undefined>>;

/** One turn of the loop, committed as a whole. */
export interface Batch {
  workloads: WorkloadRecord[];
  submissions: ({ id: number; details: Details } & Dependencies)[];
  backlog?: Iterable<BacklogEntry>;
  attempts: AttemptRecord[];
  /** The tokens of attempts that are proven gone. */
  released: string[];
  sizes: ReadonlyMap<string, LearnedSize>;
  pauses: Pause[] | undefined;
  events: OutgoingEvent[];
}

function sizesIn(queries: Queries): Map<string, LearnedSize> {
  const rows = queries.all<{ model: string; size: string }>("SELECT model, size FROM sizes");
  return new Map(rows.map(({ model, size }) => [model, JSON.parse(size)]));
}

/** A size that cannot be read counts as unmeasured. */
export const peekAtSizes = (home: string): Map<string, LearnedSize> => peek(home, sizesIn) ?? new Map();

/** The attempt of a workload that has a lease. Its row in `attempts`, with its handle, may be yet to be written. */
export interface LiveAttempt extends Pick<AttemptRow, "token" | "handle"> {
  id: number;
}

const liveAttemptsIn = (queries: Queries): LiveAttempt[] =>
  queries.all(
    `SELECT lease ->> 'token' AS token, id, handle FROM workloads LEFT JOIN attempts ON token = lease ->> 'token'
     WHERE ended_at IS NULL AND lease IS NOT NULL`,
  );

export const peekAtAttempts = (home: string): LiveAttempt[] => peek(home, liveAttemptsIn) ?? [];

export class Store {
  readonly outbox: Outbox;
  readonly spans: Spans;
  readonly environments: Environments;
  /** For the tables that other folders keep: tokens, subscriptions and the fleet's. */
  readonly queries: Queries;
  /** The new path of a write-ahead log that was found at start-up to be another database's. */
  readonly setAside: string | undefined;
  private readonly path: string;
  private readonly lockInode: number | undefined;
  private readonly lastIdMark: LastId;
  private readonly lock: Database;
  private readonly database: Database;
  private readonly backlogTable: BacklogTable<BacklogEntry>;
  private endedSincePrune = PRUNE_EVERY;
  private walHasErased = false;

  constructor(readonly home: string) {
    this.lock = lockFolder(home);
    this.lockInode = this.inodeOfLock();
    this.path = join(home, "hotdesk.db");
    this.setAside = setAsideForeignWal(this.path);
    this.database = openDatabase(this.path);
    this.lastIdMark = new LastId(home);
    this.queries = new Queries(this.database);
    this.outbox = new Outbox(this.queries);
    this.backlogTable = hostBacklogTable(this.queries);
    this.spans = new Spans(this.queries);
    this.environments = new Environments(this.queries);
  }

  /** Tells this database, and its backups, from any other. */
  get identity(): string {
    return this.queries.value<string>("SELECT id FROM fleet_identity") ?? "";
  }

  /** The state folder has been deleted or moved, and whatever is at its path now is another daemon's. */
  get isGone(): boolean {
    try {
      return this.inodeOfLock() !== this.lockInode;
    } catch {
      return false; // A folder that cannot be reached, as on a network that is down, may well come back.
    }
  }

  /**
   * Says why the disk has too little room for new work, if so. A commit is no test of that: the journal
   * is written over in place, so a whole queue could be started only to fail on its logs.
   */
  shortage(): string | undefined {
    try {
      if (this.isGone) return "it has been deleted or moved";
      const { bsize, blocks, bfree, bavail, files, ffree } = statfsSync(this.home);
      const leastBytes = Math.min(RESERVE_BYTES, (blocks * bsize) / 20);
      if (files > 0 && ffree === 0) return "its disk has run out of inodes";
      const freeBytes = (process.getuid?.() === 0 ? bfree : bavail) * bsize;
      return freeBytes < leastBytes
        ? `its disk is full, with less than ${formatMib(Math.ceil(leastBytes / 2 ** 20))} free`
        : undefined;
    } catch {
      return undefined; // The next write will say what is wrong.
    }
  }

  commit({ workloads, submissions, backlog = [], attempts, released, sizes, pauses, events }: Batch): void {
    const { queries } = this;
    queries.transaction(() => {
      for (const { id, details, after, afterAny } of submissions) {
        const env = this.environments.save("host", id, details.env);
        const json = JSON.stringify({ ...details, env, afterAny });
        const sql = "REPLACE INTO submissions VALUES (?, ?, ?, ?)";
        queries.run(sql, id, details.key, json, JSON.stringify(after));
      }
      for (const record of workloads) this.save(record);
      for (const entry of backlog) this.backlogTable.save(entry);
      for (const attempt of attempts) {
        const sql = "REPLACE INTO ended_attempts VALUES (?, ?, ?)";
        queries.run(sql, attempt.workload, attempt.number, JSON.stringify(attempt));
      }
      for (const [model, size] of sizes)
        queries.run("REPLACE INTO sizes VALUES (?, ?)", model, JSON.stringify(size));
      if (pauses) queries.run("DELETE FROM pauses");
      for (const { device, untilMs, heldBy } of pauses ?? [])
        queries.run(
          "INSERT INTO pauses VALUES (?, ?, ?)",
          device,
          finiteOrNull(untilMs),
          Number(heldBy !== undefined),
        );
      for (const token of released) queries.run("DELETE FROM attempts WHERE token = ?", token);
      this.outbox.add(events, Date.now());
    });
    const lastIds = [...backlog].flatMap(({ change, ids }) =>
      change.type === "submit" ? ids.slice(-1) : [],
    );
    this.lastIdMark.raiseTo(workloads.reduce((last, { id }) => Math.max(last, id), Math.max(0, ...lastIds)));
    this.checkpointIfLarge();
  }

  /** Call after each large write, or one checkpoint would have to copy them all. */
  checkpointIfLarge(): void {
    checkpointIfLarge(this.database, this.path);
  }

  /** Brings the history within its bounds, if enough has ended since that was last done. Yields the IDs that it forgets. */
  async *prune(): AsyncGenerator<number> {
    const ended = this.endedSincePrune;
    if (ended < PRUNE_EVERY) return;
    for await (const ids of pruneWorkloads(this.queries)) {
      this.checkpointIfLarge();
      yield* ids;
    }
    this.endedSincePrune -= ended;
  }

  /** Call once the records have been read and found sound. Until then the database file is left as it is. */
  start(): void {
    renewTags(this.database);
  }

  get isOpen(): boolean {
    return this.database.isOpen;
  }

  async tidy(keepEnvironmentMs: number): Promise<void> {
    this.lastIdMark.sync();
    if (await this.environments.sweep(keepEnvironmentMs, Date.now())) this.walHasErased = true;
    if (this.walHasErased) this.walHasErased = !emptyWal(this.database);
    this.checkpointIfLarge();
  }

  saveAttempt({ token, plan, handle }: AttemptRow): void {
    this.queries.run("REPLACE INTO attempts VALUES (?, ?, ?)", token, plan, handle);
  }

  /** The offset that this boot's first daemon chose for the core's clock. The first daemon gets `proposed`. */
  clockOffset(boot: string, proposed: number): number {
    const stored = this.queries.value<number>("SELECT offset_ms FROM clock WHERE boot = ?", boot);
    if (stored !== undefined) return stored;
    this.queries.transaction(() => {
      this.queries.run("DELETE FROM clock");
      this.queries.run("INSERT INTO clock VALUES (?, ?)", boot, proposed);
    });
    return proposed;
  }

  attempt(token: string): AttemptRow | undefined {
    return this.queries.first("SELECT token, plan, handle FROM attempts WHERE token = ?", token);
  }

  liveAttempts(): LiveAttempt[] {
    return liveAttemptsIn(this.queries);
  }

  endedAttempts(workload: number): AttemptRecord[] {
    const sql = "SELECT record FROM ended_attempts WHERE workload = ? ORDER BY number";
    return this.queries.column<string>(sql, workload).map((record) => JSON.parse(record));
  }

  details(submission: number): Details | undefined {
    const json = this.queries.value<string>("SELECT details FROM submissions WHERE id = ?", submission);
    if (!json) return undefined;
    const details = JSON.parse(json);
    const env = details.env ?? this.environments.find("host", submission);
    return env ? { ...details, env } : { ...details, env: {}, isEnvErased: true };
  }

  /** Finds the submission that has an idempotency key. */
  submitted(key: string): ({ id: number; ids: number[] } & Pick<Details, "argv" | "gridHash">) | undefined {
    const { queries } = this;
    const sql = "SELECT id, details FROM submissions WHERE key = ?";
    const row = queries.first<{ id: number; details: string }>(sql, key);
    if (!row) return undefined;
    const ids = idsFrom(queries, "SELECT id FROM workloads WHERE submission = ? ORDER BY id", row.id);
    const { argv, gridHash } = JSON.parse(row.details);
    return { id: row.id, ids, argv, gridHash };
  }

  workload(id: number): WorkloadRecord | undefined {
    return this.records("WHERE id = ?", id)[0];
  }

  /** The latest workload of a name, where `owner`'s come first, and a model's launches before its refusals. */
  latest(name: string, kind?: Kind, owner?: Pick<User, "name" | "uid">): WorkloadRecord | undefined {
    const clause = `WHERE name = ?1 AND kind = coalesce(?2, kind)
       ORDER BY owner != ?3 OR coalesce(uid, ?4) != ?4, task IS NULL AND lease IS NULL, id DESC LIMIT 1`;
    return this.records(clause, name, kind ?? null, owner?.name ?? "", owner?.uid ?? 0)[0];
  }

  /** Newest first. Leaves out refused requests for a model, and fleet attempts, which their origin lists. */
  async history(filter: HistoryFilter): Promise<WorkloadRecord[]> {
    const { limit, offset = 0, project, kind, owner, reason, name, since, until = null } = filter;
    const order = "ORDER BY +ended_at DESC, id DESC";
    const sql = `SELECT id FROM workloads WHERE id ${IN_PAGE} AND (task IS NOT NULL OR lease IS NOT NULL)
       AND kind = coalesce(?2, kind) AND (?3 IS NULL OR project = ?3) AND owner = coalesce(?4, owner)
       AND reason = coalesce(?5, reason) AND (?6 IS NULL OR instr(lower(name), lower(?6)) OR ?6 = CAST(id AS TEXT))
       AND (?7 IS NULL OR created_at < ?7) AND task ->> 'fleetAttempt' IS NULL
       AND (NOT ?8 OR task ->> 'array' IS NULL OR NOT EXISTS (SELECT 1 FROM workloads AS later
         WHERE later.submission = workloads.submission AND later.id > workloads.id AND later.ended_at IS NOT NULL))
       ${order}`;
    const wanted = [kind, project, owner, reason, name, until, filter.foldsArrays ? 1 : 0].map(
      (value) => value ?? null,
    );
    const ids: number[] = [];
    for await (const page of inSlices(endedPages(this.queries, since)))
      if (ids.push(...idsFrom(this.queries, sql, JSON.stringify(page), ...wanted)) >= offset + limit) break;
    return mapPages(ids.slice(offset, offset + limit), (page) =>
      this.records(`WHERE id ${IN_PAGE} ${order}`, JSON.stringify(page)),
    );
  }

  backlog(): BacklogEntry[] {
    return this.backlogTable.entries();
  }

  unfinished(): Workload[] {
    const rows = this.queries.all<{ id: number; jobs: string }>(
      `SELECT id, json_object('after', json(after_jobs), 'afterAny', coalesce(details -> 'afterAny', json('[]'))) AS jobs
       FROM submissions WHERE after_jobs != '[]'
       AND id IN (SELECT submission FROM workloads WHERE ended_at IS NULL)`,
    );
    const after = new Map(rows.map(({ id, jobs }) => [id, JSON.parse(jobs)]));
    return this.records("WHERE ended_at IS NULL ORDER BY id").map((record) =>
      workloadFrom(record, (submission) => after.get(submission)),
    );
  }

  lastId(): number {
    const stored = this.queries.value<number>("SELECT max(id) FROM workloads") ?? 0;
    return Math.max(stored, lastIdInBacklog(this.queries), this.lastIdMark.value);
  }

  sizes(): Map<string, LearnedSize> {
    return sizesIn(this.queries);
  }

  /** A pause that a connection held lasts only until `heldUntilMs`, by when its client has come back, if it is there. */
  pauses(heldUntilMs: number): Pause[] {
    const rows = this.queries.all<{ device: string | null; untilMs: number | null; isHeld: number }>(
      "SELECT device, until_ms AS untilMs, is_held AS isHeld FROM pauses",
    );
    return rows.map(({ device, untilMs, isHeld }) =>
      isHeld ? { device, untilMs: heldUntilMs, heldBy: null } : { device, untilMs: untilMs ?? Infinity },
    );
  }

  close(): void {
    try {
      // A checkpoint makes the file a whole backup by itself.
      this.database.exec("PRAGMA wal_checkpoint(TRUNCATE)");
    } catch {
      // On a full disk the journal stays beside it, and nothing is lost.
    }
    this.database.close();
    this.lock.close();
  }

  private inodeOfLock(): number | undefined {
    return statSync(join(this.home, "daemon.lock"), { throwIfNoEntry: false })?.ino;
  }

  private save(record: WorkloadRecord): void {
    const { id, kind, name, owner, project, priority, state, task, attempts, reason, message } = record;
    // To replace the row would write a page of each of its indexes too.
    const sql = `INSERT INTO workloads VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19)
       ON CONFLICT DO UPDATE SET owner = ?4, priority = ?6, state = ?8, claim = ?9, task = ?10, lease = ?11, recovery = ?12,
       attempts = ?13, reason = ?14, message = ?15, exit_code = ?16, created_at = ?17, started_at = ?18, ended_at = ?19`;
    const identity = [id, kind, name, owner, project, priority, task?.submission ?? null];
    const json = JSON_COLUMNS.map((column) => record[column] && JSON.stringify(record[column]));
    const times = [record.createdAt, record.startedAt, record.endedAt];
    this.queries.run(sql, ...identity, state, ...json, attempts, reason, message, record.exitCode, ...times);
    if (state !== "ended") return;
    this.endedSincePrune += 1;
    if (task) this.environments.noteEnd();
  }

  private records(clause: string, ...values: Value[]): WorkloadRecord[] {
    return this.queries.all<Row>(`SELECT ${COLUMNS} FROM workloads ${clause}`, ...values).map((row) => {
      const [claim, task, lease, recovery] = JSON_COLUMNS.map((column) => JSON.parse(row[column] ?? "null"));
      return { ...row, claim, task, lease, recovery };
    });
  }
}
