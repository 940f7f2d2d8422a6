/** The loop around the jobs that were submitted here: decide, store, and only then tell the others. */
import { randomUUID } from "node:crypto";
import { plural } from "../../common/format.js";
import { fail, messageOf, ProblemError } from "../../common/problem.js";
import { SHUTTING_DOWN, type TermChanges } from "../../core/index.js";
import type { Daemon } from "../../daemon/daemon.js";
import { storageProblem } from "../../daemon/machine/faults.js";
import type { OutgoingNotice } from "../../notify/target.js";
import { timerMs } from "../../system/time.js";
import type { FleetNetwork } from "../hosts/network.js";
import { type FleetJob, idsOf, type Offer } from "../job.js";
import type { AttemptOrder, AttemptReport, OfferMessage } from "../messages.js";
import type { FleetRecords, NewSubmission } from "../records.js";
import { fleetArrayRecords } from "./array-records.js";
import { dispatch } from "./dispatch.js";
import { FormerOwners } from "./former-owners.js";
import { JobTable, noticeOf } from "./job-table.js";
import { Mirror } from "./mirror.js";
import { requestForHost } from "./terms.js";

const MAX_LIVE = 20_000;
const RESAVE_MS = 1000;
/** How many jobs of a stop one turn cancels and stores. */
const CANCELS_PER_TURN = 100;

export class OriginLoop {
  readonly table = new JobTable();
  readonly formerOwners: FormerOwners;
  readonly mirror: Mirror;
  private readonly watchers = new Set<() => void>();
  private next: NodeJS.Immediate | undefined;
  private alarm: NodeJS.Timeout | undefined;
  private fault: unknown;
  private readonly closing = new AbortController();
  private isPruning = false;
  /** Each is called once no stop is left to store, or a write has failed. */
  private stopWaiters: (() => void)[] = [];

  constructor(
    private readonly daemon: Daemon,
    readonly network: FleetNetwork,
    readonly records: FleetRecords,
  ) {
    this.mirror = new Mirror(network, records);
    this.formerOwners = new FormerOwners(records.owners());
    for (const job of records.open()) this.table.add(job);
    for (const [submission, after] of records.sharedAfter()) this.table.sharedAfter.set(submission, after);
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

  /** Stores new jobs now, or throws. */
  add(jobs: FleetJob[], submitted: NewSubmission, after: string[]): void {
    const { table, daemon } = this;
    if (daemon.state.machineFault?.code === "storage_failed")
      throw new ProblemError(daemon.state.machineFault);
    if (table.jobs.size + jobs.length > MAX_LIVE)
      fail(
        "queue_full",
        `This host has ${plural(table.jobs.size, "unfinished fleet job")}, and can have at most ${MAX_LIVE}.`,
        "Wait for some to run, or cancel some with `hotdesk stop --queued`.",
      );
    const [first] = jobs;
    if (first?.sharesAfter) {
      table.sharedAfter.set(first.submission, after);
      table.changedAfter.add(first.submission);
    }
    const notices = jobs.map((job) => noticeOf("queued", job, `${job.name} is queued.`));
    try {
      this.store(jobs, notices, submitted);
    } catch (error) {
      throw new ProblemError(storageProblem(messageOf(error)));
    }
    for (const job of jobs) table.add(job);
    if (first) this.formerOwners.note(first);
    this.schedule();
  }

  takeReports(from: string, reports: AttemptReport[]): void {
    for (const report of reports) this.table.takeReport(from, report, Date.now());
    this.schedule();
  }

  /** Resolves once the stop is stored, which may take many turns. None of its jobs is offered meanwhile. */
  async cancel(ids: string[], stopMessage: string): Promise<void> {
    const { table } = this;
    const jobs = ids.map((id) => table.jobs.get(id)).filter((job) => job !== undefined);
    if (this.isClosed) throw new ProblemError(SHUTTING_DOWN);
    table.stop(jobs, stopMessage, Date.now());
    await new Promise<void>((resolve) => {
      this.stopWaiters.push(resolve);
      if (jobs.length > CANCELS_PER_TURN) this.schedule();
      else this.turn();
    });
    this.requireStored();
  }

  /** Stops every job, and stores that now, or throws. */
  cancelAll(stopMessage: string): void {
    this.table.stop(this.live, stopMessage, Date.now());
    this.turn(Infinity);
    this.requireStored();
  }

  update(jobs: FleetJob[], changes: TermChanges): void {
    this.table.update(jobs, changes);
    this.turn();
    this.requireStored();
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

  schedule(): void {
    if (!this.isClosed) this.next ??= setImmediate(() => this.turn());
  }

  close(): void {
    if (this.table.stopping.size + this.stopWaiters.length > 0) this.turn(Infinity);
    this.closing.abort();
    clearImmediate(this.next);
    clearTimeout(this.alarm);
  }

  private turn(maxCancelled = CANCELS_PER_TURN): void {
    const { table, daemon } = this;
    clearImmediate(this.next);
    clearTimeout(this.alarm);
    this.next = undefined;
    if (this.isClosed) return;
    table.cancelStopping(maxCancelled);
    let wakeAtMs = this.network.valkey.fault ? Infinity : this.decide();
    try {
      const hasChanged = table.changed.size + table.changedAfter.size > 0;
      if (hasChanged) this.store([...table.changed], table.notices);
      this.fault = undefined;
      table.markStored();
      this.sendOrders();
      if (hasChanged) for (const watcher of [...this.watchers]) watcher();
    } catch (error) {
      if (!this.fault) daemon.parts.journal.warn(`Cannot store the fleet's jobs: ${messageOf(error)}.`);
      this.fault = error;
      wakeAtMs = Date.now() + RESAVE_MS;
    }
    this.alarm = setTimeout(() => this.schedule(), timerMs(wakeAtMs - Date.now()));
    if (table.stopping.size > 0 && !this.fault) this.schedule();
    else for (const resolve of this.stopWaiters.splice(0)) resolve();
    if (table.stopping.size === 0 && !this.fault && this.records.isPruneDue) void this.prune();
  }

  private async prune(): Promise<void> {
    if (this.isPruning) return;
    this.isPruning = true;
    try {
      for await (const ids of this.records.prune(this.closing.signal)) this.mirror.note(ids);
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

  private store(jobs: FleetJob[], notices: OutgoingNotice[], submitted?: NewSubmission): void {
    const { notifier, users, journal, store } = this.daemon.parts;
    const arrays = fleetArrayRecords(store.queries);
    const events = notifier.eventsOf(notices, users.owner, this.daemon.config.hostName, arrays);
    const { sharedAfter, changedAfter } = this.table;
    const lists = [...sharedAfter].filter(([submission]) => changedAfter.has(submission));
    this.records.save(jobs, events, lists, submitted);
    changedAfter.clear();
    const all = sharedAfter.size > 0 ? [...jobs, ...this.table.jobs.values()] : [];
    const waiting = new Set(all.flatMap((job) => (job.after.length > 0 && !job.end ? job.submission : [])));
    for (const submission of sharedAfter.keys()) if (!waiting.has(submission)) sharedAfter.delete(submission);
    if (events.length > 0) notifier.wakeSenders();
    for (const { type, workload, message } of notices)
      if (type !== "queued") journal.write(`[${workload.id}] ${type}: ${message}`);
    this.mirror.note(idsOf(jobs));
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
