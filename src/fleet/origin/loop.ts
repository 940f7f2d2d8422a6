/** The loop around the jobs that were submitted here: decide, store, and only then tell the others. */
import { randomUUID } from "node:crypto";
import { plural } from "../../common/format.js";
import { fail, messageOf, ProblemError } from "../../common/problem.js";
import { SHUTTING_DOWN, type TermChanges } from "../../core/index.js";
import type { Daemon } from "../../daemon/daemon.js";
import { storageProblem } from "../../daemon/machine/faults.js";
import type { OutgoingNotice } from "../../notify/target.js";
import { letRequestsFinish, REST_MS } from "../../system/slices.js";
import { timerMs } from "../../system/time.js";
import type { FleetNetwork } from "../hosts/network.js";
import { type FleetJob, idsOf, type Offer } from "../job.js";
import type { AttemptOrder, AttemptReport, OfferMessage } from "../messages.js";
import type { FleetBatch, FleetRecords, NewSubmission } from "../records.js";
import { fleetArrayRecords } from "./array-records.js";
import { type SubmitChange, submittedJobs } from "./backlog.js";
import { dispatch } from "./dispatch.js";
import { FormerOwners } from "./former-owners.js";
import { JobTable, queuedNotice } from "./job-table.js";
import { Mirror } from "./mirror.js";
import { requestForHost } from "./terms.js";

const MAX_LIVE = 20_000;
const RESAVE_MS = 1000;

export class OriginLoop {
  readonly table = new JobTable();
  readonly formerOwners: FormerOwners;
  readonly mirror: Mirror;
  private readonly watchers = new Set<() => void>();
  private next: NodeJS.Immediate | undefined;
  private rest: NodeJS.Timeout | undefined;
  private alarm: NodeJS.Timeout | undefined;
  private fault: unknown;
  private readonly closing = new AbortController();
  /** When the next dispatch is due. One looks at every job, so a turn that only works off the backlog makes none. */
  private dispatchAtMs = Infinity;
  private isPruning = false;
  /** Each is resolved after the turn that meets its condition, or whose write fails. */
  private readonly waiters = new Set<{ isMet(): boolean; resolve(): void }>();

  constructor(
    private readonly daemon: Daemon,
    readonly network: FleetNetwork,
    readonly records: FleetRecords,
  ) {
    this.mirror = new Mirror(network, records);
    this.formerOwners = new FormerOwners(records.owners());
    this.table.restore(records.open(), records.backlog());
    for (const [submission, after] of records.sharedAfter()) this.table.sharedAfter.set(submission, after);
    if (!this.table.backlog.isEmpty) this.schedule();
  }

  private get isClosed(): boolean {
    return this.closing.signal.aborted;
  }

  find(id: string): FleetJob | undefined {
    return this.table.jobs.get(id) ?? this.records.job(id);
  }

  get live(): FleetJob[] {
    return [...this.table.jobs.values()].filter(({ end }) => !end);
  }

  /** `undefined` while the job has not ended. Throws if the job is not known. */
  hasCompleted(id: string): boolean | undefined {
    if (!id.includes(":")) return this.daemon.submissions.hasCompleted(Number(id));
    const job = this.find(id);
    if (!job)
      fail(
        "workload_not_found",
        `No job ${id} was submitted on this host.`,
        "Submit it on the host where that job was submitted.",
      );
    return job.end ? job.end.reason === "completed" : undefined;
  }

  /** Stores a submission now, or throws. Resolves to its jobs once each has its own record, or a write has failed. */
  async add(change: SubmitChange, submitted: NewSubmission, after: string[]): Promise<FleetJob[]> {
    const { table, daemon } = this;
    if (daemon.state.machineFault?.code === "storage_failed")
      throw new ProblemError(daemon.state.machineFault);
    if (this.isClosed) throw new ProblemError(SHUTTING_DOWN);
    const jobs = submittedJobs(change);
    if (table.jobs.size + jobs.length > MAX_LIVE)
      fail(
        "queue_full",
        `This host has ${plural(table.jobs.size, "unfinished fleet job")}, and can have at most ${MAX_LIVE}.`,
        "Wait for some to run, or cancel some with `hotdesk stop --queued`.",
      );
    const { template } = change;
    const sharedAfter: FleetBatch["sharedAfter"] = template.sharesAfter ? [[template.submission, after]] : [];
    // The first jobs are stored with the submission, as it and its environment are kept only while it has a job.
    const first = jobs.slice(0, table.jobsPerTurn);
    const backlog =
      first.length < jobs.length ? [table.backlog.newEntry(change, idsOf(jobs), first.length)] : [];
    const notices = first.map((job) => queuedNotice(job, jobs.length));
    try {
      this.store({ jobs: first, sharedAfter, backlog, submitted }, notices);
    } catch (error) {
      throw new ProblemError(storageProblem(messageOf(error)));
    }
    for (const job of jobs) table.add(job);
    for (const entry of backlog) table.backlog.add(entry);
    if (template.sharesAfter) table.sharedAfter.set(template.submission, after);
    this.formerOwners.note(template);
    if (backlog.length === 0) this.schedule();
    else await this.untilApplied(jobs);
    return jobs;
  }

  takeReports(from: string, reports: AttemptReport[]): void {
    for (const report of reports) this.table.takeReport(from, report, Date.now());
    this.schedule();
  }

  /** Resolves once the stop has reached each job. */
  async cancel(jobs: FleetJob[], stopMessage: string): Promise<void> {
    if (this.isClosed) throw new ProblemError(SHUTTING_DOWN);
    this.table.stop(jobs, stopMessage, Date.now());
    await this.untilApplied(jobs);
    this.requireStored();
  }

  /** Stops every job, and stores that now, or throws. */
  cancelAll(stopMessage: string): void {
    this.table.stop(this.live, stopMessage, Date.now());
    this.dispatchAtMs = 0;
    this.turn(Infinity);
    this.requireStored();
  }

  /** Resolves once each job is changed, as are the others of its array if that has a new limit. */
  async update(jobs: FleetJob[], changes: TermChanges): Promise<void> {
    if (this.isClosed) throw new ProblemError(SHUTTING_DOWN);
    this.table.update(jobs, changes);
    const entries = [...this.table.backlog.changed];
    await this.until(() => entries.every(({ ids, done }) => done === ids.length));
    this.requireStored();
  }

  /** Calls `act` when no change is pending, so that it finds each job stored, and as earlier commands have left it. */
  async whenSettled<T>(act: () => T): Promise<Awaited<T>> {
    const { backlog } = this.table;
    while (!backlog.isEmpty || this.fault) {
      if (this.isClosed) throw new ProblemError(SHUTTING_DOWN);
      await this.until(() => backlog.isEmpty);
      this.requireStored();
    }
    return await act();
  }

  private untilApplied(jobs: FleetJob[]): Promise<void> {
    const { backlog } = this.table;
    return this.until(() => !jobs.some((job) => backlog.covers(job)));
  }

  /** Waits for at least one turn, so that whatever has been changed is stored. */
  private until(isMet: () => boolean): Promise<void> {
    this.schedule();
    return new Promise((resolve) => this.waiters.add({ isMet, resolve }));
  }

  private requireStored(): void {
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

  /** While there is a backlog, turns are long, and the requests that one has held up finish before the next. */
  schedule(): void {
    this.dispatchAtMs = 0;
    if (this.isClosed) return;
    if (this.table.backlog.isEmpty) this.next ??= setImmediate(() => this.turn());
    else this.rest ??= setTimeout(() => this.turn(), REST_MS);
  }

  close(): void {
    if (this.waiters.size > 0) this.turn(Infinity);
    this.closing.abort();
    this.unschedule();
  }

  private unschedule(): void {
    clearImmediate(this.next);
    clearTimeout(this.rest);
    clearTimeout(this.alarm);
    this.next = this.rest = undefined;
  }

  /** While writes fail, the backlog waits, or the next commit would grow without bound. */
  private turn(maxFromBacklog = this.fault ? 0 : this.table.jobsPerTurn): void {
    const { table, daemon } = this;
    this.unschedule();
    if (this.isClosed) return;
    const entriesBefore = table.backlog.entries.length;
    table.workOffBacklog(maxFromBacklog);
    if (this.dispatchAtMs <= Date.now() || table.backlog.entries.length < entriesBefore)
      this.dispatchAtMs = this.network.valkey.fault ? Infinity : this.decide();
    try {
      const [jobs, backlog] = [[...table.changed], [...table.backlog.changed]];
      const sharedAfter = [...table.sharedAfter].filter(([submission]) => table.changedAfter.has(submission));
      const hasChanged = jobs.length + backlog.length + sharedAfter.length > 0;
      if (hasChanged) this.store({ jobs, sharedAfter, backlog }, table.notices);
      this.fault = undefined;
      table.markStored();
      this.sendOrders();
      if (hasChanged) for (const watcher of [...this.watchers]) watcher();
    } catch (error) {
      if (!this.fault) daemon.parts.journal.warn(`Cannot store the fleet's jobs: ${messageOf(error)}.`);
      this.fault = error;
    }
    for (const waiter of this.waiters)
      if (this.fault || waiter.isMet()) {
        this.waiters.delete(waiter);
        waiter.resolve();
      }
    const isBusy = !table.backlog.isEmpty || this.dispatchAtMs <= Date.now();
    const waitMs = this.fault ? RESAVE_MS : isBusy ? REST_MS : this.dispatchAtMs - Date.now();
    this.alarm = setTimeout(() => this.turn(), timerMs(waitMs));
    if (!this.fault && !isBusy && this.records.isPruneDue) void this.prune();
  }

  private async prune(): Promise<void> {
    if (this.isPruning) return;
    this.isPruning = true;
    try {
      await letRequestsFinish();
      this.closing.signal.throwIfAborted();
      for await (const ids of this.records.prune(this.closing.signal)) {
        this.daemon.parts.store.checkpointIfLarge();
        this.mirror.note(ids);
      }
    } catch (error) {
      if (!this.isClosed)
        this.daemon.parts.journal.warn(`Cannot prune the fleet's history: ${messageOf(error)}.`);
    }
    this.isPruning = false;
    if (this.records.isPruneDue) this.schedule();
  }

  private decide(): number {
    const { registry } = this.network;
    const known = new Map<string, boolean | undefined>();
    const lookUp = (id: string) => {
      try {
        return this.hasCompleted(id);
      } catch {
        return false; // A job that is no longer known is not known to have completed.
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

  private store(batch: Omit<FleetBatch, "events">, notices: OutgoingNotice[]): void {
    const { notifier, users, journal, store } = this.daemon.parts;
    const arrays = fleetArrayRecords(store.queries);
    const events = notifier.eventsOf(notices, users.owner, this.daemon.config.hostName, arrays);
    this.records.save({ ...batch, events });
    store.checkpointIfLarge();
    if (events.length > 0) notifier.wakeSenders();
    for (const { type, workload, message } of notices)
      if (type !== "queued") journal.write(`[${workload.id}] ${type}: ${message}`);
    this.mirror.note(idsOf(batch.jobs));
  }

  private sendOrders(): void {
    const { table, network } = this;
    const byHost = new Map<string, AttemptOrder[]>();
    for (const job of table.unsent) {
      const { offer } = job;
      if (offer?.order === "run" && !offer.seen) void network.send(offer.host, this.offerOf(job, offer));
      for (const { host, ...order } of table.ordersOf(job))
        byHost.set(host, [...(byHost.get(host) ?? []), order]);
    }
    table.unsent.clear();
    for (const [host, orders] of byHost) void network.send(host, { type: "orders", orders });
  }

  private offerOf(job: FleetJob, { token, atMs }: Offer): OfferMessage {
    const { id, owner, priority } = job;
    const { request: asked, scope } = this.records.terms(job);
    const request = requestForHost(job, asked);
    const array = job.array && { id: job.array.id, index: job.array.index };
    return { type: "offer", token, atMs, id, owner, scope, array, request, priority };
  }
}
