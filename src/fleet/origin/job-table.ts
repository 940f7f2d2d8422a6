/**
 * The life of an origin's jobs: offered, seen, moved, tried again, ended. Like the core, this has no I/O
 * and no clock. A change has to be stored before any order that follows from it is sent.
 */
import type { WorkloadJson } from "../../api/answers.js";
import { type EndReason, PLAIN_TASK, RETRIED, type Task, type TermChanges } from "../../core/index.js";
import type { OutgoingNotice } from "../../notify/target.js";
import {
  type FleetJob,
  type HostRefusal,
  isWaiting,
  mayRetryElsewhere,
  type Offer,
  type PastAttempt,
} from "../job.js";
import type { AttemptOrder, AttemptReport } from "../messages.js";
import { changesOwnTerms, withChanges } from "./terms.js";

/** How long a host is left alone after a refusal that may pass, or after a job was taken from it. */
const BACKOFF_MS = 2000;

interface JobResult {
  reason: EndReason;
  message: string;
  exitCode?: number | null;
}

export function noticeOf(
  type: OutgoingNotice["type"],
  job: FleetJob,
  message: string,
  how?: JobResult,
): OutgoingNotice {
  const { id, name, owner, uid, project, past, submission, array } = job;
  const task: Task = Object.assign({}, PLAIN_TASK, { submission, array });
  if (array) task.arrayId = array.id;
  if (uid !== undefined) task.uid = uid;
  return {
    type,
    message,
    attempt: past.at(-1)?.number ?? 0,
    reason: how?.reason ?? null,
    exitCode: how?.exitCode ?? null,
    workload: { id, kind: "job", name, owner, project, task },
  };
}

export class JobTable {
  /** In order of number. An ended job stays while it has an abandoned attempt. */
  readonly jobs = new Map<string, FleetJob>();
  readonly changed = new Set<FleetJob>();
  /** Jobs whose current offer or order has yet to be sent. */
  readonly unsent = new Set<FleetJob>();
  /** By submission, what an array's jobs still wait for, where they share one list. */
  readonly sharedAfter = new Map<number, string[]>();
  readonly changedAfter = new Set<number>();
  notices: OutgoingNotice[] = [];
  /** Jobs that a stop covers, and that have yet to be cancelled. None of them may be offered. */
  readonly stopping = new Map<FleetJob, { stopMessage: string; atMs: number }>();
  private readonly byToken = new Map<string, FleetJob>();
  /** By offer and host: how many younger jobs of the lane have started there while the offer waited. */
  private readonly passes = new WeakMap<Offer, Map<string, number>>();
  /** By host and lane: until when a host that refused a job is offered no other of that lane. */
  private readonly backoffs = new Map<string, number>();
  private readonly lanes = new WeakMap<FleetJob, string>();

  add(job: FleetJob): void {
    this.jobs.set(job.id, job);
    for (const { token } of [...job.abandoned, ...(job.offer ? [job.offer] : [])])
      this.byToken.set(token, job);
  }

  /** Jobs that have an attempt on some host. */
  get placed(): FleetJob[] {
    return [...new Set(this.byToken.values())];
  }

  /** Jobs that are alike in all but age share a lane. */
  laneOf(job: FleetJob): string {
    const { claim, owner, project, host, needs, container } = job;
    const lane = this.lanes.get(job) ?? JSON.stringify([claim, owner, project, host, needs, container]);
    this.lanes.set(job, lane);
    return `${job.priority}${lane}`;
  }

  timesPassed(offer: Offer, host: string): number {
    return this.passes.get(offer)?.get(host) ?? 0;
  }

  backoffUntilMs(job: FleetJob, host: string): number {
    return this.backoffs.size > 0 ? (this.backoffs.get(host + this.laneOf(job)) ?? 0) : 0;
  }

  offer(job: FleetJob, host: string, token: string, atMs: number): void {
    job.offer = { token, host, atMs, order: "run", seen: null };
    this.byToken.set(token, job);
    this.order(job);
  }

  withdraw(job: FleetJob): void {
    if (job.offer) job.offer.order = "withdraw";
    this.order(job);
  }

  /** A job that waits on a host is taken back, to be offered again on its new terms. */
  update(jobs: FleetJob[], { arrayLimit, ...changes }: TermChanges): void {
    const arrays = new Set(arrayLimit === undefined ? [] : jobs.map(({ array }) => array?.id));
    const change = (job: FleetJob, some: TermChanges) => {
      this.lanes.delete(job);
      this.changed.add(Object.assign(job, withChanges(job, some)));
    };
    for (const job of this.jobs.values())
      if (job.array && arrays.has(job.array.id)) change(job, { arrayLimit });
    for (const job of changesOwnTerms(changes) ? jobs : []) {
      change(job, changes);
      if (job.offer) this.withdraw(job);
    }
  }

  cancel(job: FleetJob, stopMessage: string, atMs: number): void {
    if (job.end) return;
    if (job.offer) {
      Object.assign(job.offer, { order: "stop", stopMessage });
      this.order(job);
    } else this.end(job, { reason: "cancelled", message: `${job.name} was cancelled ${stopMessage}.` }, atMs);
  }

  /** A job on a host is told to stop at once. The others can be very many, and are left to `cancelStopping`. */
  stop(jobs: FleetJob[], stopMessage: string, atMs: number): void {
    const stop = { stopMessage, atMs };
    for (const job of jobs.toSorted((a, b) => a.number - b.number)) {
      if (job.offer) this.cancel(job, stopMessage, atMs);
      else if (!job.end && !this.stopping.has(job)) this.stopping.set(job, stop);
    }
  }

  /** Takes the newest, so that a job is cancelled before the queued ones that it waits for, even if the daemon then dies. */
  cancelStopping(count: number): void {
    for (const job of [...this.stopping.keys()].slice(-count)) {
      const stop = this.stopping.get(job);
      if (stop) this.cancel(job, stop.stopMessage, stop.atMs);
      this.stopping.delete(job);
    }
  }

  /** A silent host may still run the job, so it is given up only on a stop, or to overlap on another host. */
  noteSilence(job: FleetJob, hasOtherHost: boolean, atMs: number): void {
    const { offer, name } = job;
    const isStop = offer?.order === "stop";
    if (!offer || !(isStop || (mayRetryElsewhere(job) && hasOtherHost))) return;
    const { token, host, stopMessage } = offer;
    const rest = `${host} is silent. If it still runs there, it is stopped when that host returns.`;
    const what = isStop ? `was cancelled ${stopMessage}.` : "was given up for lost, as";
    job.abandoned.push({ token, host, atMs: offer.atMs });
    this.close(job, { reason: isStop ? "cancelled" : "lost", message: `${name} ${what} ${rest}` }, atMs);
    this.byToken.set(token, job);
  }

  /** Only the host that a token went to is believed about it. */
  takeReport(from: string, report: AttemptReport, atMs: number): void {
    const job = this.byToken.get(report.token);
    const isOver = report.is !== "seen" || report.workload.state === "ended";
    if (job?.offer?.token === report.token && job.offer.host === from)
      this.takeCurrent(job, job.offer, report, atMs);
    else if (job && isOver) this.forget(job, ({ token, host }) => token === report.token && host === from);
  }

  forget(job: FleetJob, picks: (attempt: FleetJob["abandoned"][number]) => boolean): void {
    for (const { token } of job.abandoned.filter(picks)) {
      job.abandoned = job.abandoned.filter((other) => other.token !== token);
      this.byToken.delete(token);
      this.changed.add(job);
    }
  }

  /** An offer that is not known to have arrived gets no order, and is sent again instead. */
  ordersOf({ offer, abandoned }: FleetJob): (AttemptOrder & { host: string })[] {
    const stopMessage = "as its origin had given it up";
    const stops = abandoned.map(({ token, host }) => ({ token, host, order: "stop" as const, stopMessage }));
    if (!offer || (offer.order === "run" && !offer.seen)) return stops;
    const order = offer.order === "run" ? "tell" : offer.order;
    return [...stops, { token: offer.token, host: offer.host, order, stopMessage: offer.stopMessage }];
  }

  end(job: FleetJob, how: JobResult, atMs: number, last: WorkloadJson | null = null): void {
    const { reason, message, exitCode = null } = how;
    job.end = { atMs, reason, message, exitCode, last };
    this.changed.add(job);
    this.notices.push(noticeOf("ended", job, message, job.end));
  }

  markStored(): void {
    for (const job of this.changed) if (job.end && job.abandoned.length === 0) this.jobs.delete(job.id);
    this.changed.clear();
    this.notices = [];
  }

  private order(job: FleetJob): void {
    this.changed.add(job);
    this.unsent.add(job);
  }

  private takeCurrent(job: FleetJob, offer: Offer, report: AttemptReport, atMs: number): void {
    const { host } = offer;
    const isNew = report.atMs > (offer.seen?.atMs ?? 0);
    const untilMs = atMs + BACKOFF_MS;
    if (report.is === "withdrawn") {
      job.moves += 1;
      this.takeBack(job, { host, message: "It has just been moved from there.", untilMs }, atMs);
    } else if (report.is === "refused") {
      const { message, isLasting } = report;
      this.noteRefusal(job, { host, message, untilMs: isLasting ? null : untilMs }, atMs);
    } else if (report.is === "unknown") {
      if (!isNew) return;
      // A job outlives the loss of its daemon's state folder.
      if (!job.mayOverlap) job.retriesLeft = 0;
      const message = `${host} no longer has a record of ${job.name}, which may still be running there.`;
      this.close(job, { reason: "lost", message }, atMs);
    } else if (isNew || report.workload.state === "ended") {
      const { workload, code, hint, parkedMs } = report;
      const { reason, message, exit_code: exitCode } = workload;
      const wasWaiting = isWaiting(offer);
      const isSame = offer.seen?.code === code && offer.seen.workload.state === workload.state;
      const sinceMs = (isSame && offer.seen?.sinceMs) || report.atMs;
      offer.seen = { atMs: report.atMs, sinceMs, workload, code, hint, parkedMs };
      if (offer.order !== "withdraw") job.priority = workload.priority;
      this.changed.add(job);
      if (wasWaiting && workload.attempt > 0) this.noteStart(job, offer);
      if (workload.state === "ended") this.close(job, { reason: reason ?? "lost", message, exitCode }, atMs);
    }
  }

  /** A lasting refusal holds for the rest of the job's array, and a passing one for its whole lane. */
  private noteRefusal(job: FleetJob, refusal: HostRefusal, atMs: number): void {
    for (const [key, untilMs] of this.backoffs) if (untilMs <= atMs) this.backoffs.delete(key);
    if (refusal.untilMs !== null) this.backoffs.set(refusal.host + this.laneOf(job), refusal.untilMs);
    else if (job.array)
      for (const other of this.jobs.values()) {
        const knows = other.refusals.some(({ host, untilMs }) => host === refusal.host && untilMs === null);
        if (other.submission === job.submission && !other.end && !knows) this.addRefusal(other, refusal);
      }
    this.takeBack(job, refusal, atMs);
  }

  private addRefusal(job: FleetJob, refusal: HostRefusal): void {
    job.refusals = [...job.refusals.filter(({ host }) => host !== refusal.host), refusal];
    this.changed.add(job);
  }

  private noteStart(started: FleetJob, offer: Offer): void {
    if (offer.order === "withdraw") offer.order = "run";
    delete started.isHeld;
    for (const job of this.placed) {
      if (!job.offer || job.number >= started.number || this.laneOf(job) !== this.laneOf(started)) continue;
      const counts = this.passes.get(job.offer) ?? new Map();
      this.passes.set(job.offer, counts.set(offer.host, this.timesPassed(job.offer, offer.host) + 1));
    }
  }

  /** The host has confirmed that the attempt never started, so it costs no retry. */
  private takeBack(job: FleetJob, refusal: HostRefusal, atMs: number): void {
    const offer = this.dropOffer(job);
    this.addRefusal(job, refusal);
    if (offer?.order === "stop") this.cancel(job, `${offer.stopMessage}`, atMs);
  }

  private dropOffer(job: FleetJob): Offer | null {
    const { offer } = job;
    job.offer = null;
    this.byToken.delete(offer?.token ?? "");
    this.changed.add(job);
    return offer;
  }

  private close(job: FleetJob, how: JobResult, atMs: number): void {
    const offer = this.dropOffer(job);
    if (!offer) return;
    const last = offer.seen?.workload ?? null;
    if (how.reason === "lost" || last?.started_at) job.past.push(attemptOf(job, offer, how, atMs));
    if (offer.order !== "stop" && job.retriesLeft > 0 && RETRIED.includes(how.reason)) {
      job.retriesLeft -= 1;
      this.notices.push(noticeOf("requeued", job, `${how.message} It is queued again.`, how));
    } else this.end(job, how, last?.ended_at ? Date.parse(last.ended_at) : atMs, last);
  }
}

function attemptOf(job: FleetJob, { token, host, seen }: Offer, how: JobResult, atMs: number): PastAttempt {
  const { gpus = [], claim, peak, attempt = 0, created_at, started_at, ended_at } = seen?.workload ?? {};
  const msOf = (time: string | null | undefined) => (time ? Date.parse(time) : atMs);
  return {
    token,
    host,
    gpus,
    reason: how.reason,
    exit_code: how.exitCode ?? null,
    number: (job.past.at(-1)?.number ?? 0) + Math.max(1, attempt),
    claim: claim ?? { gpus: 0, vram_mib: null, memory_mib: null, cpus: 0 },
    peak: peak ?? { vram_mib: null, memory_mib: null },
    waited_seconds: (msOf(started_at) - msOf(created_at)) / 1000,
    ran_seconds: (msOf(ended_at) - msOf(started_at) - (seen?.parkedMs ?? 0)) / 1000,
  };
}
