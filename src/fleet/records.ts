/** A host's own part of the fleet: the jobs that it is the origin of, and the tokens that it was offered. */

import { BacklogTable } from "../store/backlog.js";
import type { Queries } from "../store/database.js";
import type { Environments } from "../store/environments.js";
import { PRUNE_EVERY } from "../store/history.js";
import type { Outbox, OutgoingEvent } from "../store/outbox.js";
import { IN_PAGE } from "../store/paging.js";
import { mapPages } from "../system/slices.js";
import type { User } from "../system/user.js";
import type { Owned } from "../users/actor.js";
import type { FleetJob, JobTerms } from "./job.js";
import type { FleetBacklogEntry } from "./origin/backlog.js";
import { pruneJobs, storedNumbers } from "./origin/pruning.js";

/** The outcome of an offer to this host. With no `workload`, the offer was turned down, and never runs here. */
export interface OfferOutcome {
  workload: number | null;
  isWithdrawn?: true;
  refusal?: { message: string; isLasting: boolean };
}

export type NewSubmission = { key: string | null; terms: JobTerms };

/** What one commit stores. */
export interface FleetBatch {
  jobs: FleetJob[];
  events: OutgoingEvent[];
  sharedAfter?: [submission: number, after: string[]][];
  backlog?: FleetBacklogEntry[];
  /** The submission of `jobs`, if it is new. */
  submitted?: NewSubmission;
}

export class FleetRecords {
  private readonly backlogTable: BacklogTable<FleetBacklogEntry>;
  private endedSincePrune = PRUNE_EVERY;
  private forgottenCount = 0;

  constructor(
    private readonly queries: Queries,
    private readonly outbox: Outbox,
    private readonly environments: Environments,
  ) {
    this.backlogTable = new BacklogTable(queries, "fleet_backlog", ({ change, ids }) =>
      change.type === "submit" ? change.template.submission + ids.length - 1 : null,
    );
  }

  /** The name that this host last joined under. */
  get name(): string | null {
    return this.queries.value<string>("SELECT name FROM fleet_identity") ?? null;
  }

  set name(name: string) {
    this.queries.run("UPDATE fleet_identity SET name = ?", name);
  }

  lastNumber(): number {
    const sql = `SELECT max(last) FROM (SELECT max(number) AS last FROM fleet_jobs
      UNION ALL SELECT last_submitted FROM fleet_backlog)`;
    return this.queries.value<number>(sql) ?? 0;
  }

  save({ jobs, events, sharedAfter = [], backlog = [], submitted }: FleetBatch): void {
    const { queries } = this;
    queries.transaction(() => {
      if (submitted) this.saveSubmission(jobs[0]?.submission ?? 0, submitted);
      for (const [id, after] of sharedAfter)
        queries.run("UPDATE fleet_submissions SET after_jobs = ? WHERE id = ?", JSON.stringify(after), id);
      for (const job of jobs) {
        const isOpen = !job.end || job.abandoned.length > 0;
        const row = [job.number, job.id, job.submission, Number(isOpen), job.end?.atMs ?? null];
        queries.run("REPLACE INTO fleet_jobs VALUES (?, ?, ?, ?, ?, ?)", ...row, JSON.stringify(job));
        if (job.end) this.endedSincePrune += 1;
        if (!isOpen) this.environments.noteEnd();
      }
      for (const entry of backlog) this.backlogTable.save(entry);
      this.outbox.add(events, Date.now());
    });
  }

  get isPruneDue(): boolean {
    return this.endedSincePrune >= PRUNE_EVERY;
  }

  /** Yields the IDs that fall out of the history, a few at a time. */
  async *prune(signal?: AbortSignal): AsyncGenerator<string[]> {
    this.endedSincePrune = 0;
    for await (const ids of pruneJobs(this.queries, signal)) {
      this.forgottenCount += ids.length;
      yield ids;
    }
  }

  job(id: string): FleetJob | undefined {
    return this.jobs("WHERE id = ?", id)[0];
  }

  /** The jobs that have not ended, or have an attempt that is yet to be stopped. */
  open(): FleetJob[] {
    return this.jobs("WHERE is_open ORDER BY number");
  }

  backlog(): FleetBacklogEntry[] {
    return this.backlogTable.entries();
  }

  /** By submission, what the open jobs that share their `after` still wait for. */
  sharedAfter(): [number, string[]][] {
    const rows = this.queries.all<{ id: number; jobs: string }>(
      `SELECT id, after_jobs AS jobs FROM fleet_submissions WHERE after_jobs IS NOT NULL
       AND id IN (SELECT submission FROM fleet_jobs WHERE is_open)`,
    );
    return rows.map(({ id, jobs }) => [id, JSON.parse(jobs)]);
  }

  /** Newest first. */
  ended(offset: number, limit: number): FleetJob[] {
    const clause = "WHERE ended_at IS NOT NULL ORDER BY ended_at DESC, number DESC LIMIT ? OFFSET ?";
    return this.jobs(clause, limit, offset);
  }

  latest(name: string, owner: Pick<User, "name" | "uid">): FleetJob | undefined {
    const where = "job ->> 'name' = ?1 AND job ->> 'owner' = ?2 AND coalesce(job ->> 'uid', ?3) = ?3";
    return this.jobs(`WHERE ${where} ORDER BY number DESC LIMIT 1`, name, owner.name, owner.uid)[0];
  }

  /** The jobs whose name starts with `name`, as the names of an array's jobs do. */
  async startingWith(name: string, owner: string): Promise<FleetJob[]> {
    const clause = `WHERE number ${IN_PAGE} AND instr(job ->> 'name', ?2) = 1 AND job ->> 'owner' = ?3 ORDER BY number`;
    for (;;) {
      const { forgottenCount } = this;
      const jobs = await mapPages(storedNumbers(this.queries), (page) =>
        this.jobs(clause, JSON.stringify(page), name, owner),
      );
      // If some were forgotten between two pages, the rest might show their array with the wrong outcome.
      if (forgottenCount === this.forgottenCount) return jobs;
    }
  }

  ids(): string[] {
    return this.queries.column("SELECT id FROM fleet_jobs");
  }

  after(number: number, limit: number): FleetJob[] {
    return this.jobs("WHERE number > ? ORDER BY number LIMIT ?", number, limit);
  }

  /** The first of the jobs that were submitted under an idempotency key. */
  firstSubmitted(key: string): FleetJob | undefined {
    const clause =
      "WHERE submission = (SELECT id FROM fleet_submissions WHERE key = ?) ORDER BY number LIMIT 1";
    return this.jobs(clause, key)[0];
  }

  idsOfSubmission(submission: number): string[] {
    const sql =
      "SELECT json_group_array(id) FROM (SELECT id FROM fleet_jobs WHERE submission = ? ORDER BY number)";
    return JSON.parse(this.queries.value<string>(sql, submission) ?? "[]");
  }

  /** The request has no `add_env` once its environment has been erased. */
  terms({ submission }: FleetJob): JobTerms {
    const json = this.queries.value<string>("SELECT terms FROM fleet_submissions WHERE id = ?", submission);
    const { request, scope } = JSON.parse(json ?? "{}");
    return { scope, request: { add_env: this.environments.find("fleet", submission), ...request } };
  }

  owners(): Owned[] {
    return this.queries.all("SELECT DISTINCT job ->> 'owner' AS owner, job ->> 'uid' AS uid FROM fleet_jobs");
  }

  outcome(token: string): OfferOutcome | undefined {
    const json = this.queries.value<string>("SELECT outcome FROM fleet_tokens WHERE token = ?", token);
    return json === undefined ? undefined : JSON.parse(json);
  }

  saveOutcome(token: string, outcome: OfferOutcome): void {
    this.queries.run(
      "REPLACE INTO fleet_tokens VALUES (?, ?, ?)",
      token,
      JSON.stringify(outcome),
      Date.now(),
    );
  }

  forgetTokensBefore(wallMs: number): void {
    this.queries.run("DELETE FROM fleet_tokens WHERE saved_at < ?", wallMs);
  }

  private saveSubmission(id: number, { key, terms: { request, scope } }: NewSubmission): void {
    const add_env = this.environments.save("fleet", id, request.add_env);
    const terms = JSON.stringify({ scope, request: { ...request, add_env } });
    this.queries.run("INSERT INTO fleet_submissions VALUES (?, ?, ?, NULL)", id, key, terms);
  }

  private jobs(clause: string, ...values: (string | number)[]): FleetJob[] {
    return this.queries
      .column<string>(`SELECT job FROM fleet_jobs ${clause}`, ...values)
      .map((job) => JSON.parse(job));
  }
}
