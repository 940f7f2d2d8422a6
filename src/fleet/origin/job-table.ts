/**
 * The life of an origin's jobs: offered, seen, moved, tried again, ended. Like the core it has no I/O
 * and no clock. What it changes has to be stored before any order that follows from it is sent.
 */
import type { WorkloadJson } from "../../api/answers.js";
import { type EndReason, RETRIED } from "../../core/index.js";
import type { OutgoingNotice } from "../../notify/target.js";
import { type FleetJob, type HostRefusal, isWaiting, mayRetryElsewhere, type Offer } from "../job.js";
import type { AttemptOrder, AttemptReport } from "../messages.js";

/** How long a host is left alone after a refusal that may pass, or after a job was taken from it. */
const BACKOFF_MS = 2000;
/** Hosts remember tokens for this long, so an attempt that is older is past stopping. */
export const TOKEN_LIFE_MS = 30 * 24 * 60 * 60_000;

export interface JobResult {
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
  const { id, name, owner, uid, project, past } = job;
  return {
    type,
    message,
    attempt: past.at(-1)?.number ?? 0,
    reason: how?.reason ?? null,
    exitCode: how?.exitCode ?? null,
    workload: { id, kind: "job", name, owner, project, task: uid === undefined ? undefined : { uid } },
  };
}

export class JobTable {
  /** In order of number. One that has ended stays while it has an abandoned attempt. */
  readonly jobs = new Map<string, FleetJob>();
  readonly changed = new Set<FleetJob>();
  /** Those whose host has yet to be sent what they now ask of it. */
  readonly unsent = new Set<FleetJob>();
  /** By submission, what an array's jobs still wait for, where they share one list. */
  readonly sharedAfter = new Map<number, string[]>();
  readonly changedAfter = new Set<number>();
  notices: OutgoingNotice[] = [];
  private readonly byToken = new Map<string, FleetJob>();
  /** By job and host: how many younger jobs like it have started there while it waited elsewhere. */
  private readonly passes = new WeakMap<Offer, Map<string, number>>();
  /** By host and lane: until when it is spared jobs like one that it could not take. */
  private readonly backoffs = new Map<string, number>();
  private readonly lanes = new WeakMap<FleetJob, string>();

  add(job: FleetJob): void {
    this.jobs.set(job.id, job);
    for (const { token } of [...job.abandoned, ...(job.offer ? [job.offer] : [])])
      this.byToken.set(token, job);
  }

  /** Those that some host has an attempt of. */
  get placed(): FleetJob[] {
    return [...new Set(this.byToken.values())];
  }

  /** Jobs that are alike in all but age share one. */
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

  reprioritize(job: FleetJob, priority: number): void {
    job.priority = priority;
    this.changed.add(job);
  }

  withdraw(job: FleetJob): void {
    if (job.offer) job.offer.order = "withdraw";
    this.order(job);
  }

  cancel(job: FleetJob, stopMessage: string, atMs: number): void {
    if (job.end) return;
    if (job.offer) {
      Object.assign(job.offer, { order: "stop", stopMessage });
      this.order(job);
    } else this.end(job, { reason: "cancelled", message: `${job.name} was cancelled ${stopMessage}.` }, atMs);
  }

  /** It may be running there, so it is given up only if that was asked for, or if it may overlap and another host can have it. */
  noteSilence(job: FleetJob, hasOtherHost: boolean, atMs: number): void {
    const { offer, name } = job;
    if (!offer || (offer.order !== "stop" && !(mayRetryElsewhere(job) && hasOtherHost))) return;
    const { token, host, order, stopMessage } = offer;
    const rest = `${host} is silent. If it still runs there, it is stopped when that host returns.`;
    job.abandoned.push({ token, host, atMs: offer.atMs });
    this.close(
      job,
      order === "stop"
        ? { reason: "cancelled", message: `${name} was cancelled ${stopMessage}. ${rest}` }
        : { reason: "lost", message: `${name} was given up for lost, as ${rest}` },
      atMs,
    );
    this.byToken.set(token, job);
  }

  /** Only the host that a token went to is believed about it. */
  take(from: string, report: AttemptReport, atMs: number): void {
    const job = this.byToken.get(report.token);
    const isOver = report.is !== "seen" || report.workload.state === "ended";
    if (job?.offer?.token === report.token && job.offer.host === from)
      this.takeOwn(job, job.offer, report, atMs);
    else if (job && isOver) this.forget(job, ({ token, host }) => token === report.token && host === from);
  }

  forget(job: FleetJob, picks: (attempt: FleetJob["abandoned"][number]) => boolean): void {
    for (const { token } of job.abandoned.filter(picks)) {
      job.abandoned = job.abandoned.filter((other) => other.token !== token);
      this.byToken.delete(token);
      this.changed.add(job);
    }
  }

  /** What its hosts are to be told. An offer that is not known to have arrived has to be made again instead. */
  ordersOf({ offer, abandoned }: FleetJob): (AttemptOrder & { host: string })[] {
    const stopMessage = "as its origin had given it up";
    const stops = abandoned.map(({ token, host }) => ({ token, host, order: "stop" as const, stopMessage }));
    if (!offer || (offer.order === "run" && !offer.seen)) return stops;
    const { token, host, order } = offer;
    return [
      ...stops,
      { token, host, order: order === "run" ? "tell" : order, stopMessage: offer.stopMessage },
    ];
  }

  end(
    job: FleetJob,
    { reason, message, exitCode = null }: JobResult,
    atMs: number,
    last: WorkloadJson | null = null,
  ): void {
    job.end = { atMs, reason, message, exitCode, last };
    this.changed.add(job);
    this.tell("ended", job, message, job.end);
  }

  private tell(type: OutgoingNotice["type"], job: FleetJob, message: string, how: JobResult): void {
    this.notices.push(noticeOf(type, job, message, how));
  }

  /** All that had changed is on the disk. */
  settle(): void {
    for (const job of this.changed) if (job.end && job.abandoned.length === 0) this.jobs.delete(job.id);
    this.changed.clear();
    this.notices = [];
  }

  private order(job: FleetJob): void {
    this.changed.add(job);
    this.unsent.add(job);
  }

  private takeOwn(job: FleetJob, offer: Offer, report: AttemptReport, atMs: number): void {
    const { host } = offer;
    const isNew = report.atMs > (offer.seen?.atMs ?? 0);
    if (report.is === "withdrawn") {
      job.moves += 1;
      this.takeBack(
        job,
        { host, message: "It has just been moved from there.", untilMs: atMs + BACKOFF_MS },
        atMs,
      );
    } else if (report.is === "refused") {
      this.noteRefusal(
        job,
        { host, message: report.message, untilMs: report.isLasting ? null : atMs + BACKOFF_MS },
        atMs,
      );
    } else if (report.is === "unknown") {
      if (!isNew) return;
      // A job outlives the loss of its daemon's state folder.
      if (!job.mayOverlap) job.retriesLeft = 0;
      const message = `${host} no longer has a record of ${job.name}, which may still be running there.`;
      this.close(job, { reason: "lost", message }, atMs);
    } else if (isNew || report.workload.state === "ended") {
      const { workload, code, hint } = report;
      const { reason, message, exit_code: exitCode } = workload;
      const wasWaiting = isWaiting(offer);
      const isSame = offer.seen?.code === code && offer.seen.workload.state === workload.state;
      offer.seen = {
        atMs: report.atMs,
        sinceMs: (isSame && offer.seen?.sinceMs) || report.atMs,
        workload,
        code,
        hint,
      };
      job.priority = workload.priority;
      this.changed.add(job);
      if (wasWaiting && workload.attempt > 0) this.noteStart(job, offer);
      if (workload.state === "ended") this.close(job, { reason: reason ?? "lost", message, exitCode }, atMs);
    }
  }

  /** What holds for one job of an array holds for the rest, and what may pass holds for any job like it. */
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
    for (const job of this.placed) {
      if (!job.offer || job.number >= started.number || this.laneOf(job) !== this.laneOf(started)) continue;
      const counts = this.passes.get(job.offer) ?? new Map();
      this.passes.set(job.offer, counts.set(offer.host, this.timesPassed(job.offer, offer.host) + 1));
    }
  }

  /** Its host has confirmed that the attempt never started, so it costs no retry. */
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
      this.tell("requeued", job, `${how.message} It is queued again.`, how);
    } else this.end(job, how, last?.ended_at ? Date.parse(last.ended_at) : atMs, last);
  }
}

function attemptOf(
  job: FleetJob,
  { token, host, seen }: Offer,
  how: JobResult,
  atMs: number,
): FleetJob["past"][number] {
  const { gpus = [], claim, peak, attempt = 0, created_at, started_at, ended_at } = seen?.workload ?? {};
  const msOf = (time: string | null | undefined) => (time ? Date.parse(time) : atMs);
  return {
    ...{ token, host, gpus, reason: how.reason, exit_code: how.exitCode ?? null },
    number: (job.past.at(-1)?.number ?? 0) + Math.max(1, attempt),
    claim: claim ?? { gpus: 0, vram_mib: null, memory_mib: null, cpus: 0 },
    peak: peak ?? { vram_mib: null, memory_mib: null },
    waited_seconds: (msOf(started_at) - msOf(created_at)) / 1000,
    ran_seconds: (msOf(ended_at) - msOf(started_at)) / 1000,
  };
}
