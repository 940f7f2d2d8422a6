/**
 * Decides which job goes to which host. A job goes where there is room now. With none, one job of each
 * kind waits on each host, where it can get a hold and have idle models yield; the rest wait at the origin.
 */

import { sum } from "../../common/numbers.js";
import { type EndReason, isCard, type Part, type Portion } from "../../core/index.js";
import type { Owned } from "../../users/actor.js";
import { type Host, type HostRow, hostNamed } from "../hosts/row.js";
import { type FleetJob, isWaiting, type Offer, TOKEN_LIFE_MS } from "../job.js";
import { FreeRoom, fitOf, hostsFor, lastingCauses } from "./fit.js";
import { isAmong } from "./former-owners.js";
import type { JobTable } from "./job-table.js";
import { sharesTerms } from "./terms.js";

/** For each user and project: how many jobs wait on one host, and how many kinds of job are looked at. */
const MAX_WAITING = 8;
const DEPTH = 200;
/** A row may show room that a job cannot have, as under a cap. Each move doubles the wait before the next. */
const MOVE_AFTER_MS = [250, 5 * 60_000] as const;
/** A host that has started this many younger jobs is the quicker one to wait on. Fewer could be chance. */
const PASSES = 3;

const NOTHING_TRAVELS =
  "Its folder, program and user have to exist on that host: hotdesk copies no files, and no variables except those of --env.";

interface DispatchInput {
  hosts: Host[];
  isSilent(host: string): boolean;
  /** A former owner's jobs go nowhere, as a host would run them as whoever has the name now. */
  formerOwners?: Owned[];
  /** `undefined` while the job has not ended. */
  hasCompleted(id: string): boolean | undefined;
  newToken(): string;
  wallMs: number;
}

interface Dependencies {
  failed: string | undefined;
  pending: string[];
}

const NO_DEPENDENCIES: Dependencies = { failed: undefined, pending: [] };

interface HostChoice {
  row: HostRow;
  options: Part[][];
}

/** Returns the time by which to dispatch again, if nothing else happens. */
export const dispatch = (table: JobTable, input: DispatchInput): number =>
  new DispatchRound(table, input).run();

const groupOf = ({ owner, project }: FleetJob): string => `${owner}\n${project}`;

/** A test that is cheap enough for each job of a large array. `false` proves nothing. */
const isPlainlyAlike = (a: FleetJob, b: FleetJob): boolean =>
  sharesTerms(a, b) &&
  a.refusals.length === b.refusals.length &&
  a.refusals.every((refusal, nth) => refusal === b.refusals[nth]);

const increment = <K>(counts: Map<K, number>, key: K) => counts.set(key, (counts.get(key) ?? 0) + 1);

class DispatchRound {
  private readonly dependenciesBySubmission = new Map<number, Dependencies>();
  private wakeAtMs = Infinity;
  private readonly room = new FreeRoom();
  /** By host: the jobs that wait there. */
  private readonly waiting = new Map<string, FleetJob[]>();
  private readonly placedInArray = new Map<string, number>();
  /** Lanes, each with the hosts that refuse it, whose first job has got nothing. */
  private readonly blocked = new Set<string>();
  private readonly blockedInGroup = new Map<string, number>();
  private lastBlocked: FleetJob | undefined;

  constructor(
    private readonly table: JobTable,
    private readonly input: DispatchInput,
  ) {}

  run(): number {
    const { table, input } = this;
    for (const job of table.placed) {
      table.forget(job, ({ atMs }) => input.wallMs - atMs > TOKEN_LIFE_MS);
      if (job.offer && input.isSilent(job.offer.host))
        table.noteSilence(job, this.choicesFor(job).length > 0, input.wallMs);
      if (job.offer) this.count(job, job.offer);
    }
    const maxChanged = table.changed.size + table.jobsPerTurn;
    const free: FleetJob[] = [];
    for (const job of table.jobs.values()) if (!job.end && !table.backlog.covers(job)) free.push(job);
    for (const job of free.sort((a, b) => b.priority - a.priority)) {
      // One job's end can decide the fate of a whole array. The rest follows from the same facts in the next round.
      if (table.changed.size >= maxChanged) return input.wallMs;
      if (job.offer) this.reconsider(job, job.offer);
      else if (this.mayStart(job)) this.assign(job);
    }
    return this.wakeAtMs;
  }

  private isDue(atMs: number): boolean {
    if (atMs > this.input.wallMs) this.wakeAtMs = Math.min(this.wakeAtMs, atMs);
    return atMs <= this.input.wallMs;
  }

  /** Asks for another round at once, as other jobs may wait for the failed one. */
  private fail(job: FleetJob, reason: EndReason, message: string): void {
    this.table.end(job, { reason, message }, this.input.wallMs);
    this.wakeAtMs = this.input.wallMs;
  }

  private waitingOn(host: string): FleetJob[] {
    return this.waiting.get(host) ?? [];
  }

  private count(job: FleetJob, offer: Offer): void {
    const { host, seen } = offer;
    if (job.array) increment(this.placedInArray, job.array.id);
    if (isWaiting(offer)) this.waiting.set(host, [...this.waitingOn(host), job]);
    const target = hostNamed(this.input.hosts, host);
    const isInRow = target && seen && seen.code !== "checking" && seen.sinceMs < target.row.atMs;
    const fit = target && !isInRow && fitOf(job, target, this.input.wallMs);
    if (fit && "options" in fit) this.room.take(target.row, this.room.find(target.row, fit.options));
  }

  private mayStart(job: FleetJob): boolean {
    const { table, input } = this;
    const { failed, pending } = this.dependenciesOf(job);
    if (failed) {
      this.fail(job, "dependency_failed", `${job.name} did not run, as ${failed} did not complete.`);
      return false;
    }
    // Completed jobs are dropped from `after`, as they may leave the history before the rest complete.
    if (job.after.length > 0 && (job.sharesAfter ? pending.length === 0 : pending.length < job.after.length))
      table.changed.add(Object.assign(job, { after: pending }));
    return (
      pending.length === 0 &&
      !job.isHeld &&
      !isAmong(job, input.formerOwners) &&
      this.isDue(job.notBeforeMs ?? 0) &&
      (!job.array || (this.placedInArray.get(job.array.id) ?? 0) < (job.array.limit ?? Infinity))
    );
  }

  /** A list that an array's jobs share is looked up only once. */
  private dependenciesOf({ after, afterAny, sharesAfter, submission }: FleetJob): Dependencies {
    const { table, input } = this;
    if (after.length === 0) return NO_DEPENDENCIES;
    const lookUp = (ids: string[]) => ({
      failed: afterAny ? undefined : ids.find((id) => input.hasCompleted(id) === false),
      pending: ids.filter((id) =>
        afterAny ? input.hasCompleted(id) === undefined : !input.hasCompleted(id),
      ),
    });
    if (!sharesAfter) return lookUp(after);
    const shared = table.sharedAfter.get(submission) ?? [];
    const found = this.dependenciesBySubmission.get(submission) ?? lookUp(shared);
    this.dependenciesBySubmission.set(submission, found);
    if (found.pending.length < shared.length) {
      table.sharedAfter.set(submission, found.pending);
      table.changedAfter.add(submission);
    }
    return found;
  }

  private assign(job: FleetJob): void {
    const { table, input } = this;
    if (this.lastBlocked && isPlainlyAlike(job, this.lastBlocked)) return;
    const [lane, group] = [table.laneOf(job), groupOf(job)];
    const refusing = job.refusals.filter(({ untilMs }) => !this.isDue(untilMs ?? Infinity));
    const kind = `${lane}${refusing.map(({ host }) => host)}`;
    if (this.blocked.has(kind) || (this.blockedInGroup.get(group) ?? 0) >= DEPTH) {
      this.lastBlocked = job;
      return;
    }
    if (this.failIfRefusedByAll(job)) return;
    const choices = this.choicesFor(job);
    const hasPlace = ({ row }: HostChoice) => {
      const ofGroup = this.waitingOn(row.name).filter((other) => groupOf(other) === group);
      return ofGroup.length < MAX_WAITING && !ofGroup.some((other) => table.laneOf(other) === lane);
    };
    const backlog = ({ row }: HostChoice) => row.json.queued + this.waitingOn(row.name).length;
    const row =
      this.bestFitAmong(choices)?.row ??
      choices.filter(hasPlace).sort((a, b) => backlog(a) - backlog(b))[0]?.row;
    if (row) table.offer(job, row.name, input.newToken(), input.wallMs);
    if (job.offer) this.count(job, job.offer);
    else {
      this.blocked.add(kind);
      increment(this.blockedInGroup, group);
    }
  }

  /** A job that merely fits no row waits, as a config may be edited back. It takes a refusal to fail it. */
  private failIfRefusedByAll(job: FleetJob): boolean {
    const { hosts, wallMs } = this.input;
    if (!job.refusals.some(({ untilMs }) => untilMs === null)) return false;
    const causes = lastingCauses(job, hosts, wallMs);
    if (!causes?.length) return false;
    this.fail(job, "launch_failed", `No host can run ${job.name}. ${causes.join(" ")} ${NOTHING_TRAVELS}`);
    return true;
  }

  /** Withdraws a job that would start sooner elsewhere, to be offered again once its host confirms. */
  private reconsider(job: FleetJob, offer: Offer): void {
    const { table, input } = this;
    const own = hostNamed(input.hosts, offer.host);
    const isSettled = offer.seen !== null && offer.seen.code !== "checking";
    if (offer.order === "stop" || !isSettled || !isWaiting(offer) || own?.state !== "alive") return;
    const others = this.choicesFor(job).filter(({ row }) => row !== own.row);
    const bestFit = this.bestFitAmong(others);
    const isBarred = "cause" in fitOf(job, own, input.wallMs);
    const isBetter = ({ row }: HostChoice) =>
      isBarred || table.timesPassed(offer, row.name) >= PASSES * 2 ** job.moves;
    if (!bestFit && !others.some(isBetter)) return;
    const patienceMs = Math.min(MOVE_AFTER_MS[0] * 2 ** job.moves, MOVE_AFTER_MS[1]);
    if (offer.order === "run" && !this.isDue(offer.atMs + patienceMs)) return;
    if (bestFit) this.room.take(bestFit.row, bestFit.portions);
    if (offer.order === "run") table.withdraw(job);
  }

  private choicesFor(job: FleetJob): HostChoice[] {
    const { hosts, wallMs } = this.input;
    return hostsFor(job, hosts).flatMap((host) => {
      if (!this.isDue(this.table.backoffUntilMs(job, host.row.name))) return [];
      const fit = fitOf(job, host, wallMs);
      return "options" in fit ? { row: host.row, options: fit.options } : [];
    });
  }

  /** Best fit on the cards, to keep large ones free. Among equals, the host that has least to do. */
  private bestFitAmong(choices: HostChoice[]): { row: HostRow; portions: Portion[] } | undefined {
    const found = choices.flatMap(({ row, options }) => {
      const portions = this.room.find(row, options);
      if (!portions) return [];
      const rooms = this.room.roomsOn(row);
      const roomMib = sum(portions, ({ pool }) => (isCard(pool) ? (rooms(pool)?.free ?? 0) : 0));
      return { row, portions, roomMib, load: row.json.running + this.waitingOn(row.name).length };
    });
    return found.sort((a, b) => a.roomMib - b.roomMib || a.load - b.load)[0];
  }
}
