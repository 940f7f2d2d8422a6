/**
 * Decides which job goes to which host. A job goes where there is room now. With none, one job of each
 * kind waits on each host, where it can get a hold and have idle models yield; the rest wait at the origin.
 */

import { sum } from "../../common/numbers.js";
import { isCard, type Part, type Portion } from "../../core/index.js";
import type { Owned } from "../../users/actor.js";
import type { Host, HostRow } from "../hosts/row.js";
import { type FleetJob, isWaiting, type Offer } from "../job.js";
import { FreeRoom, fitOf, hostsFor } from "./fit.js";
import { isAmong } from "./former-owners.js";
import { type JobTable, TOKEN_LIFE_MS } from "./job-table.js";

/** Of one user and project: how many jobs wait on one host, and how many kinds of job are looked at. */
const MAX_WAITING = 8;
const DEPTH = 200;
/** A row may show room that a job cannot have, as under a cap. Each move doubles the wait before the next. */
const MOVE_AFTER_MS = [250, 5 * 60_000] as const;
/** A host that has started this many younger jobs is the quicker one to wait on. Fewer could be chance. */
const PASSES = 3;

const NOTHING_TRAVELS =
  "Its folder, program and user have to be there: no file travels, and no variable but those of --env.";

export interface DispatchInput {
  hosts: Host[];
  isSilent(host: string): boolean;
  /** Their jobs go nowhere, as a host would run them as whoever has the name now. */
  formerOwners?: Owned[];
  /** Nothing, while that job has not ended. */
  hasCompleted(id: string): boolean | undefined;
  newToken(): string;
  wallMs: number;
}

interface Dependencies {
  failed: string | undefined;
  pending: string[];
}

interface HostChoice {
  row: HostRow;
  options: Part[][];
}

/** Returns when it has to run again, if nothing else happens. */
export const dispatch = (table: JobTable, situation: DispatchInput): number =>
  new DispatchRound(table, situation).run();

const groupOf = ({ owner, project }: FleetJob): string => `${owner}\n${project}`;

class Tally extends Map<string | number, number> {
  add(key: string | number): void {
    this.set(key, this.of(key) + 1);
  }

  of(key: string | number): number {
    return this.get(key) ?? 0;
  }
}

class DispatchRound {
  /** By submission. */
  private readonly sharedDependencies = new Map<number, Dependencies>();
  private wakeAtMs = Infinity;
  private readonly vacancies = new FreeRoom();
  /** By host: the jobs that wait there. */
  private readonly waiting = new Map<string, FleetJob[]>();
  /** Jobs that are out, by array. */
  private readonly out = new Tally();
  /** Lanes, each with the hosts that refuse it, whose first job has got nothing. */
  private readonly blocked = new Set<string>();
  private readonly blockedInGroup = new Tally();

  constructor(
    private readonly table: JobTable,
    private readonly situation: DispatchInput,
  ) {}

  run(): number {
    const { table, situation } = this;
    for (const job of table.placed) {
      table.forget(job, ({ atMs }) => situation.wallMs - atMs > TOKEN_LIFE_MS);
      if (job.offer && situation.isSilent(job.offer.host))
        table.noteSilence(job, this.choicesFor(job).length > 0, situation.wallMs);
      if (job.offer) this.count(job, job.offer);
    }
    for (const job of [...table.jobs.values()].sort((a, b) => b.priority - a.priority)) {
      if (job.offer) this.reconsider(job, job.offer);
      else if (!job.end && this.mayStart(job)) this.assign(job);
    }
    return this.wakeAtMs;
  }

  private isDue(atMs: number): boolean {
    if (atMs > this.situation.wallMs) this.wakeAtMs = Math.min(this.wakeAtMs, atMs);
    return atMs <= this.situation.wallMs;
  }

  private waitingOn(host: string): FleetJob[] {
    return this.waiting.get(host) ?? [];
  }

  private count(job: FleetJob, offer: Offer): void {
    const { host, seen } = offer;
    this.out.add(job.submission);
    if (isWaiting(offer)) this.waiting.set(host, [...this.waitingOn(host), job]);
    const target = this.situation.hosts.find(({ row }) => row.name === host);
    const isInRow = target && seen && seen.code !== "checking" && seen.sinceMs < target.row.atMs;
    const fit = target && !isInRow && fitOf(job, target, this.situation.wallMs);
    if (fit && "options" in fit)
      this.vacancies.take(target.row, this.vacancies.find(target.row, fit.options));
  }

  private mayStart(job: FleetJob): boolean {
    const { table, situation } = this;
    const { failed, pending } = this.dependenciesOf(job);
    if (failed) {
      const message = `${job.name} did not run, as ${failed} did not complete.`;
      table.end(job, { reason: "dependency_failed", message }, situation.wallMs);
      this.wakeAtMs = situation.wallMs;
      return false;
    }
    // One that has completed may have left the history by the time that the rest have.
    if (job.after.length > 0 && (job.sharesAfter ? pending.length === 0 : pending.length < job.after.length))
      table.changed.add(Object.assign(job, { after: pending }));
    return (
      pending.length === 0 &&
      !isAmong(job, situation.formerOwners) &&
      this.isDue(job.notBeforeMs ?? 0) &&
      this.out.of(job.submission) < (job.array?.limit ?? Infinity)
    );
  }

  /** Looked up once for all the jobs that share a list. */
  private dependenciesOf({ after, sharesAfter, submission }: FleetJob): Dependencies {
    const { table, situation } = this;
    const lookUp = (ids: string[]) => ({
      failed: ids.find((id) => situation.hasCompleted(id) === false),
      pending: ids.filter((id) => !situation.hasCompleted(id)),
    });
    if (!sharesAfter || after.length === 0) return lookUp(after);
    const shared = table.sharedAfter.get(submission) ?? [];
    const found = this.sharedDependencies.get(submission) ?? lookUp(shared);
    this.sharedDependencies.set(submission, found);
    if (found.pending.length < shared.length) {
      table.sharedAfter.set(submission, found.pending);
      table.changedAfter.add(submission);
    }
    return found;
  }

  private assign(job: FleetJob): void {
    const { table, situation } = this;
    const [lane, group] = [table.laneOf(job), groupOf(job)];
    const refusing = job.refusals.flatMap(({ host, untilMs }) =>
      this.isDue(untilMs ?? Infinity) ? [] : host,
    );
    const kind = refusing.length > 0 ? `${lane}${refusing}` : lane;
    if (this.blocked.has(kind) || this.blockedInGroup.of(group) >= DEPTH) return;
    if (this.failIfRefusedByAll(job)) return;
    const choices = this.choicesFor(job);
    const hasPlace = ({ row }: HostChoice) => {
      const ofGroup = this.waitingOn(row.name).filter((other) => groupOf(other) === group);
      return ofGroup.length < MAX_WAITING && !ofGroup.some((other) => table.laneOf(other) === lane);
    };
    const backlog = ({ row }: HostChoice) => row.json.queued + this.waitingOn(row.name).length;
    const row =
      this.vacancyAmong(choices)?.row ??
      choices.filter(hasPlace).sort((a, b) => backlog(a) - backlog(b))[0]?.row;
    if (row) table.offer(job, row.name, situation.newToken(), situation.wallMs);
    if (job.offer) this.count(job, job.offer);
    else {
      this.blocked.add(kind);
      this.blockedInGroup.add(group);
    }
  }

  /** A job that no row has a place for waits, as a config may be edited back. One that hosts have turned down does not. */
  private failIfRefusedByAll(job: FleetJob): boolean {
    const { hosts, wallMs } = this.situation;
    if (!job.refusals.some(({ untilMs }) => untilMs === null)) return false;
    const fits = hostsFor(job, hosts).map((host) => fitOf(job, host, wallMs));
    const causes = fits.flatMap((fit) => ("cause" in fit && fit.isLasting ? fit.cause : []));
    if (causes.length === 0 || causes.length < fits.length) return false;
    this.table.end(
      job,
      {
        reason: "launch_failed",
        message: `No host can run ${job.name}. ${causes.join(" ")} ${NOTHING_TRAVELS}`,
      },
      wallMs,
    );
    this.wakeAtMs = wallMs;
    return true;
  }

  /** Withdraws a job that would start sooner on another host. It is offered again once that is confirmed. */
  private reconsider(job: FleetJob, offer: Offer): void {
    const { table, situation } = this;
    const own = situation.hosts.find(({ row }) => row.name === offer.host);
    const isSettled = offer.seen !== null && offer.seen.code !== "checking";
    if (offer.order === "stop" || !isSettled || !isWaiting(offer) || own?.state !== "alive") return;
    const others = this.choicesFor(job).filter(({ row }) => row !== own.row);
    const vacancy = this.vacancyAmong(others);
    const isBarred = "cause" in fitOf(job, own, situation.wallMs);
    const isBetter = ({ row }: HostChoice) =>
      isBarred || table.timesPassed(offer, row.name) >= PASSES * 2 ** job.moves;
    if (!vacancy && !others.some(isBetter)) return;
    const patienceMs = Math.min(MOVE_AFTER_MS[0] * 2 ** job.moves, MOVE_AFTER_MS[1]);
    if (offer.order === "run" && !this.isDue(offer.atMs + patienceMs)) return;
    if (vacancy) this.vacancies.take(vacancy.row, vacancy.portions);
    if (offer.order === "run") table.withdraw(job);
  }

  private choicesFor(job: FleetJob): HostChoice[] {
    const { hosts, wallMs } = this.situation;
    return hostsFor(job, hosts).flatMap((host) => {
      if (!this.isDue(this.table.backoffUntilMs(job, host.row.name))) return [];
      const fit = fitOf(job, host, wallMs);
      return "options" in fit ? { row: host.row, options: fit.options } : [];
    });
  }

  /** Best fit on the cards, to keep large ones free. Among equals, the host that has least to do. */
  private vacancyAmong(choices: HostChoice[]): { row: HostRow; portions: Portion[] } | undefined {
    const found = choices.flatMap(({ row, options }) => {
      const portions = this.vacancies.find(row, options);
      if (!portions) return [];
      const rooms = this.vacancies.roomsOn(row);
      const roomMib = sum(portions, ({ pool }) => (isCard(pool) ? (rooms(pool)?.free ?? 0) : 0));
      return { row, portions, roomMib, load: row.json.running + this.waitingOn(row.name).length };
    });
    return found.sort((a, b) => a.roomMib - b.roomMib || a.load - b.load)[0];
  }
}
