/**
 * The life of an origin's jobs: offered, seen, moved, tried again, ended. Like the core, this has no I/O
 * and no clock. A change has to be stored before any order that follows from it is sent.
 */
import type { WorkloadJson } from "../../api/answers.js";
import { assert } from "../../common/problem.js";
import {
  type Claim,
  type EndReason,
  JOBS_PER_TURN,
  PLAIN_TASK,
  RETRIED,
  type Task,
  type TermChanges,
} from "../../core/index.js";
import type { OutgoingNotice } from "../../notify/target.js";
import {
  type FleetJob,
  type HostRefusal,
  idsOf,
  isWaiting,
  mayRetryElsewhere,
  type Offer,
  type PastAttempt,
} from "../job.js";
import type { AttemptOrder, AttemptReport } from "../messages.js";
import { FleetBacklog, type FleetBacklogEntry, type FleetChange, submittedJobs } from "./backlog.js";
import { changedFields, changesOwnTerms } from "./terms.js";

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

/** A target that gets summaries is told of the whole array by its first job's notice. */
export function queuedNotice(job: FleetJob, arraySize: number): OutgoingNotice {
  const notice = noticeOf("queued", job, `${job.name} is queued.`);
  notice.arraySize = job.number === job.submission ? arraySize : 0;
  return notice;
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
  readonly backlog = new FleetBacklog();
  private readonly byToken = new Map<string, FleetJob>();
  /** By offer and host: how many younger jobs of the lane have started there while the offer waited. */
  private readonly passes = new WeakMap<Offer, Map<string, number>>();
  /** By host and lane: until when a host that refused a job is offered no other of that lane. */
  private readonly backoffs = new Map<string, number>();
  private readonly lanes = new WeakMap<FleetJob, string>();

  /** The claim that each change of size has made of an old one. */
  private readonly resizedClaims = new WeakMap<TermChanges, Map<Claim, Claim>>();

  constructor(readonly jobsPerTurn = JOBS_PER_TURN) {}

  /** Takes up an earlier daemon's open jobs, in order of number, and its backlog. */
  restore(stored: FleetJob[], entries: FleetBacklogEntry[]): void {
    const unstored = entries.flatMap(({ change, done }) =>
      change.type === "submit" ? submittedJobs(change).slice(done) : [],
    );
    let last: FleetJob | undefined;
    for (const job of [...stored, ...unstored].sort((a, b) => a.number - b.number)) {
      // The jobs of an array go on sharing one claim, by which a dispatch knows them to be alike.
      if (last && JSON.stringify(last.claim) === JSON.stringify(job.claim)) job.claim = last.claim;
      this.add(job);
      last = job;
    }
    for (const entry of entries) this.backlog.add(entry);
  }

  add(job: FleetJob): void {
    this.jobs.set(job.id, job);
    for (const { token } of job.abandoned) this.byToken.set(token, job);
    if (job.offer) this.byToken.set(job.offer.token, job);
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
    assert(!this.backlog.covers(job), `job ${job.id} is offered only when no change to it is pending`);
    job.offer = { token, host, atMs, order: "run", seen: null };
    this.byToken.set(token, job);
    this.order(job);
  }

  withdraw(job: FleetJob): void {
    if (job.offer) job.offer.order = "withdraw";
    this.order(job);
  }

  /** A job that waits on a host is taken back, to be offered again on its new terms. */
  update(jobs: FleetJob[], changes: TermChanges): void {
    const { arrayLimit } = changes;
    this.change({ type: "update", changes }, jobs);
    if (arrayLimit === undefined) return;
    const [named, arrays] = [new Set(jobs), new Set(jobs.map(({ array }) => array?.id))];
    const siblings = [...this.jobs.values()].filter(
      (job) => job.array && arrays.has(job.array.id) && !named.has(job),
    );
    this.change({ type: "update", changes: { arrayLimit } }, siblings);
  }

  cancel(job: FleetJob, stopMessage: string, atMs: number): void {
    if (job.end) return;
    if (job.offer) {
      Object.assign(job.offer, { order: "stop", stopMessage });
      this.order(job);
    } else this.end(job, { reason: "cancelled", message: `${job.name} was cancelled ${stopMessage}.` }, atMs);
  }

  /** A stop that is repeated adds nothing to the backlog. */
  stop(jobs: FleetJob[], stopMessage: string, atMs: number): void {
    const stopping = new Set(
      this.backlog.entries.flatMap(({ change, ids }) => (change.type === "cancel" ? ids : [])),
    );
    const others = stopping.size > 0 ? jobs.filter(({ id }) => !stopping.has(id)) : jobs;
    this.change({ type: "cancel", stopMessage, atMs }, others);
  }

  /** Changes the backlog's next jobs. A job that has ended meanwhile is passed over. */
  workOffBacklog(most = this.jobsPerTurn): void {
    for (const [change, ids] of this.backlog.take(most))
      for (const job of ids.flatMap((id) => this.jobs.get(id) ?? [])) this.apply(change, job);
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
    this.changedAfter.clear();
    this.backlog.changed.clear();
    this.notices = [];
    if (this.sharedAfter.size === 0) return;
    const unused = new Set(this.sharedAfter.keys());
    for (const job of this.jobs.values()) if (job.after.length > 0 && !job.end) unused.delete(job.submission);
    for (const submission of unused) this.sharedAfter.delete(submission);
  }

  /** Jobs on a host are changed at once. So are the others, if they are few and no earlier change to them is pending. */
  private change(change: FleetChange, jobs: FleetJob[]): void {
    const { backlog } = this;
    const queued = jobs.filter(({ offer, end }) => !offer && !end);
    const isDeferred = queued.length > this.jobsPerTurn || queued.some((job) => backlog.covers(job));
    for (const job of jobs) if (job.offer || !isDeferred) this.apply(change, job);
    if (!isDeferred) return;
    const entry = backlog.newEntry(change, idsOf(queued));
    backlog.add(entry);
    backlog.changed.add(entry);
  }

  private apply(change: FleetChange, job: FleetJob): void {
    if (job.end) return;
    switch (change.type) {
      case "submit":
        this.changed.add(job);
        this.notices.push(queuedNotice(job, change.array?.indices.length ?? 1));
        break;
      case "cancel":
        this.cancel(job, change.stopMessage, change.atMs);
        break;
      case "update":
        this.changeTerms(job, change.changes);
        break;
      case "refusal":
        this.addRefusal(job, change.refusal);
        break;
      default:
        change satisfies never;
    }
  }

  private changeTerms(job: FleetJob, changes: TermChanges): void {
    const old = job.claim;
    const claims = this.resizedClaims.get(changes) ?? new Map<Claim, Claim>();
    this.changed.add(Object.assign(job, changedFields(job, changes)));
    // Jobs that shared a claim go on sharing one.
    job.claim = claims.get(old) ?? job.claim;
    this.resizedClaims.set(changes, claims.set(old, job.claim));
    this.lanes.delete(job);
    if (job.offer && changesOwnTerms(changes)) this.withdraw(job);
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
    else if (job.array) this.refuseSubmission(job.submission, refusal);
    this.takeBack(job, refusal, atMs);
  }

  private refuseSubmission(submission: number, refusal: HostRefusal): void {
    const isSame = ({ host, untilMs }: HostRefusal) => host === refusal.host && untilMs === null;
    const isPending = this.backlog.entries.some(
      ({ change }) => change.type === "refusal" && change.submission === submission && isSame(change.refusal),
    );
    if (isPending) return;
    const jobs = [...this.jobs.values()].filter(
      (job) => job.submission === submission && !job.refusals.some(isSame),
    );
    this.change({ type: "refusal", submission, refusal }, jobs);
  }

  private addRefusal(job: FleetJob, refusal: HostRefusal): void {
    job.refusals = [...job.refusals.filter(({ host }) => host !== refusal.host), refusal];
    this.changed.add(job);
  }

  private noteStart(started: FleetJob, offer: Offer): void {
    if (offer.order === "withdraw") offer.order = "run";
    started.isHeld = undefined;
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
