/** The order of the queue, and which waiters may not be planned for yet. */

import { sum } from "../../common/numbers.js";
import type { Ledger } from "../ledger/ledger.js";
import { amountOf, CPU, isCard, MEMORY } from "../state/claim.js";
import { hasReached } from "../state/sensors.js";
import { liveWorkload, restartHoldFor, type State } from "../state/state.js";
import { arrayIdOf, type Task } from "../state/task.js";
import {
  type Holder,
  isParkedTask,
  isPersonal,
  type Verdict,
  verdictFor,
  type Waiter,
  type Workload,
} from "../state/workload.js";
import { quickRefusalOf } from "./admission.js";
import { capPassedBy, passesHostShare } from "./caps.js";
import { pullOf } from "./containers.js";

/** Waiting this long, while no work like it runs in its project, raises a waiter's priority by one. */
const AGEING_MS = 60 * 60_000;
const USAGE_HALF_LIFE_MS = 6 * 60 * 60_000;
/** The share that a lease counts as where no budget measures it. */
const LEAST_SHARE = 0.001;

/** The largest fraction of any pool that a lease takes. All cards together count as one pool. */
function shareOf(ledger: Ledger, cardsMib: number, { lease }: Holder): number {
  const onCards = sum(lease.portions, ({ pool, amount }) => (isCard(pool) && ledger.has(pool) ? amount : 0));
  const onHost = [MEMORY, CPU].map(
    (pool) => amountOf(lease.portions, pool) / (ledger.get(pool)?.capacity ?? 0),
  );
  return Math.max(LEAST_SHARE, ...[onCards / cardsMib, ...onHost].filter(Number.isFinite));
}

/** The groups whose use counts against a workload, the wider first: its project, and its owner in that project. */
const groupsOf = ({ project, owner }: Workload): string[] => [project ?? "", `${project ?? ""}\n${owner}`];

/** The figures that all waiters of one kind, owner, project and priority share in their rank. */
interface RankGroup {
  first: Waiter;
  isOwed: boolean;
  servedAtMs: number;
  fairness: number[];
}

const arePeers = (a: Waiter, b: Waiter): boolean =>
  a.kind === b.kind &&
  a.owner === b.owner &&
  a.project === b.project &&
  a.priority === b.priority &&
  (a.claim.gpus === 0) === (b.claim.gpus === 0);

function compare(a: number[], b: number[]): number {
  for (let at = 0; at < a.length; at++) if (a[at] !== b[at]) return (a[at] ?? 0) - (b[at] ?? 0);
  return 0;
}

/** Moves each parked task ahead of the queued jobs of its priority, however long those have waited. */
function parkedFirst(waiters: Waiter[]): Waiter[] {
  for (const parked of waiters.filter(isParkedTask) as Waiter[]) {
    const from = waiters.indexOf(parked);
    const to = waiters.findIndex(
      ({ kind, lease, priority, queue, task }) =>
        kind === "job" &&
        !lease &&
        priority <= parked.priority &&
        !(queue.committed || queue.onConflict === "replace" || task?.adopted),
    );
    if (to >= 0 && to < from) waiters.splice(to, 0, ...waiters.splice(from, 1));
  }
  return waiters;
}

export class QueueOrder {
  private readonly tasks = new Map<string | null, Holder[]>();
  private readonly shares = new Map<string, number>();

  constructor(
    private readonly state: State,
    private readonly ledger: Ledger,
    private readonly nowMs: number,
  ) {
    const cardsMib = sum(ledger.values(), ({ pool, capacity }) => (isCard(pool) ? capacity : 0));
    for (const holder of state.holders) {
      if (!holder.task) continue;
      this.tasks.set(holder.project, [...(this.tasks.get(holder.project) ?? []), holder]);
      const share = shareOf(ledger, cardsMib, holder);
      for (const group of groupsOf(holder)) this.shares.set(group, (this.shares.get(group) ?? 0) + share);
    }
  }

  /** Adds the time since the last call to each group's usage, and lets the older part fade. */
  accrue(): void {
    const { usage } = this.state;
    const elapsedMs = usage.atMs === 0 ? 0 : this.nowMs - usage.atMs;
    usage.atMs = this.nowMs;
    for (const holders of this.tasks.values())
      for (const holder of holders) usage.servedAtMs.set(classOf(holder), this.nowMs);
    for (const group of new Set([...usage.byGroup.keys(), ...this.shares.keys()])) {
      const faded = (usage.byGroup.get(group) ?? 0) * 0.5 ** (elapsedMs / USAGE_HALF_LIFE_MS);
      const total = faded + (this.shares.get(group) ?? 0) * elapsedMs;
      if (total > LEAST_SHARE / 2) usage.byGroup.set(group, total);
      else usage.byGroup.delete(group);
    }
  }

  inOrder(waiters: Waiter[]): Waiter[] {
    let peers: RankGroup | undefined;
    const ranked = waiters.map((waiter) => {
      // Waiters of one class arrive in a row, and there may be hundreds of them.
      if (!peers || !arePeers(peers.first, waiter)) peers = this.peersOf(waiter);
      return { waiter, rank: this.rankOf(waiter, peers) };
    });
    return parkedFirst(ranked.sort((a, b) => compare(a.rank, b.rank)).map(({ waiter }) => waiter));
  }

  private peersOf(first: Waiter): RankGroup {
    const { kind, project, task } = first;
    const { usage, settings } = this.state;
    const minJobs = kind === "job" && project !== null ? (settings.projects.get(project)?.minJobs ?? 0) : 0;
    return {
      first,
      isOwed: minJobs > 0 && this.jobsOf(project).length < minJobs,
      servedAtMs: usage.servedAtMs.get(classOf(first)) ?? 0,
      fairness: groupsOf(first).flatMap((group) =>
        task ? [this.shares.get(group) ?? 0, usage.byGroup.get(group) ?? 0] : [0, 0],
      ),
    };
  }

  /** Ranks are compared figure by figure, and the lower goes first. */
  private rankOf(waiter: Waiter, { isOwed, servedAtMs, fairness }: RankGroup): number[] {
    const { queue, priority } = waiter;
    const { position, arrival } = queue;
    const passesAll = queue.onConflict === "replace" && queue.limitedTo === undefined;
    if (passesAll || waiter.task?.adopted) return [0, -queue.intent, position, arrival];
    if (restartHoldFor(this.state, waiter)) return [1, 0];
    if (queue.committed) return [1, position, arrival];
    if (queue.onConflict === "spare") return [4, waiter.pinned ? 0 : 1, position, arrival];
    const sinceMs = Math.max(waitingSinceMs(this.state, waiter), servedAtMs);
    const aged = priority + Math.floor(Math.max(0, this.nowMs - sinceMs) / AGEING_MS);

    const [projectShare = 0, projectUsage = 0, ownShare = 0, ownUsage = 0] = fairness;
    const [owed, personal] = [isOwed ? 2 : 3, isPersonal(waiter) ? 0 : 1];
    return [owed, -aged, personal, projectShare, projectUsage, ownShare, ownUsage, position, arrival];
  }

  /** Why a waiter is not planned for at all, whatever room there is. */
  barOf(waiter: Waiter): Verdict | undefined {
    const { state } = this;
    const { task, queue } = waiter;
    if (queue.pendingChanges > 0) return verdictFor("checking");
    const bar = task && !task.adopted ? this.barOfTask(waiter, task) : undefined;
    if (bar) return bar;
    if (!queue.prepared && pullOf(state, waiter)) return verdictFor("pulling");
    return queue.prepared && hasReached(state.sensors, queue.mark) ? undefined : verdictFor("checking");
  }

  private barOfTask(waiter: Waiter, task: Task): Verdict | undefined {
    const { state, ledger, nowMs } = this;
    if (task.isHeld && !waiter.lease) return verdictFor("held");
    if (task.after.length > 0) {
      const jobs = state.dependencies.pendingFor(waiter, 10).flatMap((id) => liveWorkload(state, id) ?? []);
      return verdictFor("dependency", jobs);
    }
    if (waiter.lease) return this.barOfParked(waiter);
    if (waiter.isClientStopped) return verdictFor("suspended");
    if (startOf(state, waiter) > nowMs)
      return { ...verdictFor("start_time"), untilMs: startOf(state, waiter) };
    const problem = quickRefusalOf(state, ledger, waiter, nowMs);
    if (problem) return { ...verdictFor("barred"), problem };
    const ofProject = this.tasks.get(waiter.project) ?? [];
    const limit = task.array?.limit ?? Infinity;
    const siblings =
      limit < Infinity ? ofProject.filter((job) => job.task && arrayIdOf(job.task) === arrayIdOf(task)) : [];
    if (siblings.length >= limit) return verdictFor("array_limit", siblings);
    if (passesHostShare(state, ledger, waiter, ofProject)) return verdictFor("project_limit", ofProject);
    const passed = capPassedBy(state, waiter);
    return passed && verdictFor("user_limit", passed.beside);
  }

  /** A parked task still has its place in its array, and its share of the host. */
  private barOfParked(waiter: Waiter): Verdict | undefined {
    const { state, ledger, nowMs } = this;
    const problem = quickRefusalOf(state, ledger, waiter, nowMs);
    if (problem) return { ...verdictFor("barred"), problem };
    const passed = capPassedBy(state, waiter);
    return passed && verdictFor("user_limit", passed.beside);
  }

  private jobsOf(project: string | null): Holder[] {
    return this.tasks.get(project)?.filter(({ kind, parked }) => kind === "job" && !parked) ?? [];
  }
}

const classOf = ({ kind, claim, project, priority }: Workload): string =>
  `${kind} ${claim.gpus === 0} ${priority} ${project ?? ""}`;

const startOf = (state: State, { task }: Workload): number =>
  (task?.notBeforeWallMs ?? -Infinity) - (state.host?.wallOffsetMs ?? 0);

/** Time before a job's start time does not count as waiting. */
export const waitingSinceMs = (state: State, waiter: Workload): number =>
  Math.max(waiter.queuedAtMs, startOf(state, waiter));
