/** Who goes first, and who may not go yet. */

import { sum } from "../common/numbers.js";
import { capPassedBy, capProblem } from "./caps.js";
import { amountOf, CPU, isCard, MEMORY } from "./claim.js";
import { hasReached } from "./gauges.js";
import type { Ledger } from "./ledger.js";
import { pausedProblem, pauseOf } from "./pause.js";
import { restartHoldFor } from "./restarts.js";
import { pullOf, runtimeFaultOf } from "./runtimes.js";
import { ancestorsOf, liveWorkload, type State } from "./state.js";
import { type Holder, isPersonal, type Verdict, type Waiter, type Workload } from "./workload.js";

/** Each such wait, with no work like it running in its project, is worth one priority. */
const AGEING_MS = 60 * 60_000;
const USAGE_HALF_LIFE_MS = 6 * 60 * 60_000;
/** What a lease counts for where no budget measures it. */
const LEAST_SHARE = 0.001;

/** The largest part of any one pool that a lease takes; for cards, of all of them together. */
function shareOf(ledger: Ledger, cardsMib: number, { lease }: Holder): number {
  const onCards = sum(lease.portions, ({ pool, amount }) => (isCard(pool) && ledger.has(pool) ? amount : 0));
  const onHost = [MEMORY, CPU].map(
    (pool) => amountOf(lease.portions, pool) / (ledger.get(pool)?.capacity ?? 0),
  );
  return Math.max(LEAST_SHARE, ...[onCards / cardsMib, ...onHost].filter(Number.isFinite));
}

/** Those whose use counts against it, from the wider on: its project, and its owner in that. */
const groupsOf = ({ project, owner }: Workload): string[] => [project ?? "", `${project ?? ""}\n${owner}`];

/** What decides the rank of all waiters of one kind, owner, project and priority. */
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

const verdict = (code: Verdict["code"], blockedBy: Workload[] = []): Verdict => ({
  code,
  blockedBy,
  pools: [],
});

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
      // Those of one class come together, and there may be hundreds of them.
      if (!peers || !arePeers(peers.first, waiter)) peers = this.peersOf(waiter);
      return { waiter, rank: this.rankOf(waiter, peers) };
    });
    return ranked.sort((a, b) => compare(a.rank, b.rank)).map(({ waiter }) => waiter);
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

  /** Lower goes first, and an earlier figure decides over all later ones. */
  private rankOf(waiter: Waiter, { isOwed, servedAtMs, fairness }: RankGroup): number[] {
    const { queue, priority, id } = waiter;
    const passesAll = queue.onConflict === "replace" && queue.limitedTo === undefined;
    if (passesAll || waiter.task?.adopted) return [0, -queue.intent, id];
    if (restartHoldFor(this.state, waiter)) return [1, 0];
    if (queue.committed) return [1, id];
    if (queue.onConflict === "spare") return [4, waiter.pinned ? 0 : 1, id];
    const sinceMs = Math.max(waitingSinceMs(this.state, waiter), servedAtMs);
    const aged = priority + Math.floor(Math.max(0, this.nowMs - sinceMs) / AGEING_MS);
    const [projectShare = 0, projectUsage = 0, ownShare = 0, ownUsage = 0] = fairness;
    return [
      isOwed ? 2 : 3,
      -aged,
      isPersonal(waiter) ? 0 : 1,
      projectShare,
      projectUsage,
      ownShare,
      ownUsage,
      id,
    ];
  }

  /** What keeps a waiter from being planned for at all, whatever room there is. */
  barOf(waiter: Waiter): Verdict | undefined {
    const { state } = this;
    const { task, queue } = waiter;
    if (task && !task.adopted) {
      if (task.after.length > 0)
        return verdict(
          "dependency",
          state.dependencies.pendingFor(waiter, 10).flatMap((id) => liveWorkload(state, id) ?? []),
        );
      if (waiter.suspended) return verdict("suspended");
      if (task.notBeforeWallMs !== null && startOf(state, waiter) > this.nowMs)
        return { ...verdict("start_time"), untilMs: startOf(state, waiter) };
      if (pauseOf(state)) return { ...verdict("barred"), problem: pausedProblem(state, [], this.nowMs) };
      if (state.machineFault) return { ...verdict("barred"), problem: state.machineFault };
      const fault = runtimeFaultOf(state, waiter);
      if (fault) return { ...verdict("barred"), problem: fault };
      const limit = task.array?.limit ?? Infinity;
      const siblings =
        limit < Infinity &&
        this.jobsOf(waiter.project).filter((job) => job.task?.submission === task.submission);
      if (siblings && siblings.length >= limit) return verdict("array_limit", siblings);
      if (this.passesHostShare(waiter)) return verdict("project_limit", this.tasks.get(waiter.project));
      const passed = capPassedBy(state, waiter);
      const problem = passed && capProblem(state, waiter, ancestorsOf(state, task));
      if (problem) return { ...verdict("barred"), problem };
      if (passed) return verdict("user_limit", passed.beside);
    }
    if (!queue.prepared && pullOf(state, waiter)) return verdict("pulling");
    return queue.prepared && hasReached(state.sensors, queue.mark) ? undefined : verdict("checking");
  }

  /** Whether it would take its project past its `hostShare`, beside the leases in `held`. */
  passesHostShare(
    { project, claim }: Pick<Workload, "project" | "claim">,
    held = this.tasks.get(project),
  ): boolean {
    const hostShare = project === null ? undefined : this.state.settings.projects.get(project)?.hostShare;
    if (hostShare === undefined || hostShare >= 1) return false;
    const wanted = { [MEMORY]: claim.memoryMib ?? 0, [CPU]: claim.centiCpus };
    return Object.entries(wanted).some(([pool, amount]) => {
      const account = this.ledger.get(pool);
      const taken = sum(held ?? [], (holder) => account?.leases.get(holder) ?? 0);
      return amount > 0 && taken + amount > (account?.capacity ?? Infinity) * hostShare;
    });
  }

  private jobsOf(project: string | null): Holder[] {
    return this.tasks.get(project)?.filter(({ kind }) => kind === "job") ?? [];
  }
}

const classOf = ({ kind, claim, project, priority }: Workload): string =>
  `${kind} ${claim.gpus === 0} ${priority} ${project ?? ""}`;

const startOf = (state: State, { task }: Workload): number =>
  (task?.notBeforeWallMs ?? -Infinity) - (state.host?.wallOffsetMs ?? 0);

/** Time before its start time is not time spent waiting. */
export const waitingSinceMs = (state: State, waiter: Workload): number =>
  Math.max(waiter.queuedAtMs, startOf(state, waiter));
