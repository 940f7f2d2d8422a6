/** The loop around the jobs that were submitted here: decide, store, and only then tell the others. */
import { randomUUID } from "node:crypto";
import { fail, messageOf, ProblemError } from "../../common/problem.js";
import type { Daemon } from "../../daemon/daemon.js";
import { storageProblem } from "../../daemon/machine/faults.js";
import type { OutgoingNotice } from "../../notify/target.js";
import { timerMs } from "../../system/time.js";
import type { FleetJob, JobTerms, Offer } from "../job.js";
import type { AttemptOrder, AttemptReport, OfferMessage, SendMessage } from "../messages.js";
import type { FleetRecords } from "../records.js";
import type { Registry } from "../registry.js";
import { dispatch } from "./dispatch.js";
import { FormerOwners } from "./former-owners.js";
import { JobTable, noticeOf } from "./job-table.js";
import type { Mirror } from "./mirror.js";

const MAX_LIVE = 20_000;
const RESAVE_MS = 1000;

export class OriginLoop {
  readonly table = new JobTable();
  readonly formerOwners: FormerOwners;
  private readonly watchers = new Set<() => void>();
  private next: NodeJS.Immediate | undefined;
  private alarm: NodeJS.Timeout | undefined;
  private fault: unknown;
  private isClosed = false;

  constructor(
    private readonly daemon: Daemon,
    private readonly records: FleetRecords,
    private readonly world: { registry: Registry; mirror: Mirror; send: SendMessage; isConnected(): boolean },
  ) {
    this.formerOwners = new FormerOwners(records.owners());
    for (const job of this.records.open()) this.table.add(job);
    for (const [submission, after] of this.records.sharedAfter())
      this.table.sharedAfter.set(submission, after);
  }

  find(id: string): FleetJob | undefined {
    return this.table.jobs.get(id) ?? this.records.job(id);
  }

  get live(): FleetJob[] {
    return [...this.table.jobs.values()].filter(({ end }) => !end);
  }

  /** Nothing, while it has not ended. One that is no longer known did not complete, as far as anyone can tell. */
  hasCompleted(id: string): boolean | undefined {
    if (!id.includes(":")) return this.daemon.submissions.hasCompleted(Number(id));
    const job = this.find(id);
    if (!job)
      fail(
        "workload_not_found",
        `No job ${id} was submitted on this host.`,
        "Submit it on the origin of that job.",
      );
    return job.end ? job.end.reason === "completed" : undefined;
  }

  /** They are on the disk when it returns. */
  add(jobs: FleetJob[], terms: JobTerms, key: string | null, after: string[]): void {
    const { table, daemon } = this;
    if (daemon.state.machineFault?.code === "storage_failed")
      throw new ProblemError(daemon.state.machineFault);
    if (table.jobs.size + jobs.length > MAX_LIVE)
      fail(
        "queue_full",
        `${table.jobs.size} fleet jobs from this host have not ended, of at most ${MAX_LIVE}.`,
        "Wait for some to run, or cancel some with `hotdesk stop --queued`.",
      );
    const [first] = jobs;
    if (first?.sharesAfter) {
      table.sharedAfter.set(first.submission, after);
      table.changedAfter.add(first.submission);
    }
    const news = jobs.map((job) => noticeOf("queued", job, `${job.name} is queued.`));
    try {
      this.store(jobs, news, { key, terms });
    } catch (error) {
      throw new ProblemError(storageProblem(messageOf(error)));
    }
    for (const job of jobs) table.add(job);
    if (first) this.formerOwners.note(first);
    this.schedule();
  }

  take(from: string, reports: AttemptReport[]): void {
    for (const report of reports) this.table.take(from, report, Date.now());
    this.schedule();
  }

  cancel(ids: string[], stopMessage: string): void {
    for (const job of ids.flatMap((id) => this.table.jobs.get(id) ?? []))
      this.table.cancel(job, stopMessage, Date.now());
    this.commit();
  }

  reprioritize(job: FleetJob, priority: number): void {
    this.table.reprioritize(job, priority);
    this.commit();
  }

  /** Stores what has changed now, or throws. */
  private commit(): void {
    this.turn();
    if (this.fault) throw new ProblemError(storageProblem(messageOf(this.fault)));
  }

  /** Any message may have been lost, so all that is open is said again now and then. */
  resend(host?: string): void {
    const isOnHost = ({ offer, abandoned }: FleetJob) =>
      offer?.host === host || abandoned.some((one) => one.host === host);
    for (const job of this.table.placed) if (host === undefined || isOnHost(job)) this.table.unsent.add(job);
    this.schedule();
  }

  /** Resolves after the next turn that changes a job, after `atMostMs`, or on abort. */
  nextChange(atMostMs: number, signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const finish = () => {
        clearTimeout(timer);
        this.watchers.delete(finish);
        signal.removeEventListener("abort", finish);
        resolve();
      };
      const timer = setTimeout(finish, atMostMs);
      this.watchers.add(finish);
      signal.addEventListener("abort", finish);
    });
  }

  schedule(): void {
    if (!this.isClosed) this.next ??= setImmediate(() => this.turn());
  }

  close(): void {
    this.isClosed = true;
    clearImmediate(this.next);
    clearTimeout(this.alarm);
  }

  private turn(): void {
    const { table, daemon } = this;
    clearImmediate(this.next);
    clearTimeout(this.alarm);
    this.next = undefined;
    if (this.isClosed) return;
    let wakeAtMs = this.world.isConnected() ? this.decide() : Infinity;
    try {
      const hasChanged = table.changed.size + table.changedAfter.size > 0;
      if (hasChanged) this.store([...table.changed], table.notices);
      this.fault = undefined;
      table.settle();
      this.sendOrders();
      if (hasChanged) for (const watcher of [...this.watchers]) watcher();
    } catch (error) {
      if (!this.fault) daemon.parts.journal.warn(`Cannot store the fleet's jobs: ${messageOf(error)}.`);
      this.fault = error;
      wakeAtMs = Date.now() + RESAVE_MS;
    }
    this.alarm = setTimeout(() => this.schedule(), timerMs(wakeAtMs - Date.now()));
  }

  private decide(): number {
    const { registry } = this.world;
    const known = new Map<string, boolean | undefined>();
    const lookUp = (id: string) => {
      try {
        return this.hasCompleted(id);
      } catch {
        return false;
      }
    };
    return dispatch(this.table, {
      hosts: registry.hosts,
      formerOwners: this.formerOwners.list,
      isSilent: (host) => registry.isSilent(host),
      hasCompleted(id) {
        if (!known.has(id)) known.set(id, lookUp(id));
        return known.get(id);
      },
      newToken: randomUUID,
      wallMs: Date.now(),
    });
  }

  private store(
    jobs: FleetJob[],
    news: OutgoingNotice[],
    submitted?: { key: string | null; terms: JobTerms },
  ): void {
    const { notifier, users, journal } = this.daemon.parts;
    const events = notifier.eventsOf(news, users.owner, this.daemon.config.hostName);
    const { sharedAfter, changedAfter } = this.table;
    const lists = [...sharedAfter].filter(([submission]) => changedAfter.has(submission));
    const forgotten = this.records.save(jobs, events, lists, submitted);
    changedAfter.clear();
    const all = sharedAfter.size > 0 ? [...jobs, ...this.table.jobs.values()] : [];
    const waiting = new Set(
      all.flatMap(({ submission, after, end }) => (after.length > 0 && !end ? submission : [])),
    );
    for (const submission of sharedAfter.keys()) if (!waiting.has(submission)) sharedAfter.delete(submission);
    if (events.length > 0) notifier.noticeNews();
    for (const { type, workload, message } of news)
      if (type !== "queued") journal.write(`[${workload.id}] ${type}: ${message}`);
    this.world.mirror.note([...jobs.map(({ id }) => id), ...forgotten]);
  }

  private sendOrders(): void {
    const { table, world } = this;
    const byHost = new Map<string, AttemptOrder[]>();
    for (const job of table.unsent) {
      const { offer } = job;
      if (offer?.order === "run" && !offer.seen) void world.send(offer.host, this.offerOf(job, offer));
      for (const { host, ...order } of table.ordersOf(job))
        byHost.set(host, [...(byHost.get(host) ?? []), order]);
    }
    table.unsent.clear();
    for (const [host, orders] of byHost) void world.send(host, { type: "orders", orders });
  }

  /** The origin keeps the terms that span attempts and hosts. */
  private offerOf(job: FleetJob, { token, atMs }: Offer): OfferMessage {
    const { id, owner, array, priority } = job;
    const { request, scope } = this.records.terms(job);
    const { host: _host, array: _array, after: _after, at: _at, retries: _retries, ...terms } = request;
    const { allow_overlap: _overlap, ...rest } = terms;
    return {
      ...{ type: "offer", token, atMs, id, owner, scope },
      array: array && { id: array.id, index: array.index },
      request: rest,
      priority,
    };
  }
}
