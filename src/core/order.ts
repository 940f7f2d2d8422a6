/** Who goes first, and who may not go yet. */
import { capPassedBy, capProblem } from "./caps.js";
import { amountOf, CPU, MEMORY } from "./claim.js";
import { hasReached } from "./gauges.js";
import type { Ledger } from "./ledger.js";
import { sum } from "./numbers.js";
import { pausedProblem, pauseOf } from "./pause.js";
import { pullOf, runtimeFaultOf } from "./runtimes.js";
import { ancestorsOf, liveWorkload, type State } from "./state.js";
import { type Holder, isPersonal, type Verdict, type Waiter, type Workload } from "./workload.js";

/** Each such wait, with no work like it running in its project, is worth one priority. */
const AGEING_MS = 60 * 60_000;
const USAGE_HALF_LIFE_MS = 6 * 60 * 60_000;
/** What a lease counts for where no budget measures it. */
const LEAST_SHARE = 0.001;

/** The largest part of any one pool that a lease takes; for cards, of all of them together. */
function shareOf(ledger: Ledger, { lease }: Holder): number {
  const cards = [...ledger.values()].filter(({ pool }) => pool !== MEMORY && pool !== CPU);
  const groups = [
    cards,
    ...[MEMORY, CPU].map((pool) => [...ledger.values()].filter((one) => one.pool === pool)),
  ];
  const shares = groups.map(
    (group) =>
      sum(group, ({ pool }) => amountOf(lease.portions, pool)) / sum(group, ({ capacity }) => capacity),
  );
  return Math.max(LEAST_SHARE, ...shares.filter(Number.isFinite));
}

/** Those whose use counts against it, from the wider on: its project, and its owner in that. */
const groupsOf = ({ project, owner }: Workload): string[] => [
  JSON.stringify([project]),
  JSON.stringify([project, owner]),
];

export class Standing {
  private readonly tasks = new Map<string | null, Holder[]>();
  private readonly shares = new Map<string, number>();

  constructor(
    private readonly state: State,
    private readonly ledger: Ledger,
    private readonly nowMs: number,
  ) {
    for (const holder of state.holders) {
      if (!holder.task) continue;
      this.tasks.set(holder.project, [...(this.tasks.get(holder.project) ?? []), holder]);
      const share = shareOf(ledger, holder);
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
    const ranked = waiters.map((waiter) => ({ waiter, rank: this.rankOf(waiter) }));
    ranked.sort((a, b) => {
      const at = a.rank.findIndex((value, nth) => value !== b.rank[nth]);
      return (a.rank[at] ?? 0) - (b.rank[at] ?? 0);
    });
    return ranked.map(({ waiter }) => waiter);
  }

  /** Lower goes first, and an earlier figure decides over all later ones. */
  private rankOf(waiter: Waiter): number[] {
    const { queue, project, priority, id } = waiter;
    const { usage, settings } = this.state;
    const passesAll = queue.onConflict === "replace" && queue.limitedTo === undefined;
    if (passesAll || waiter.task?.adopted) return [0, -queue.intent, id];
    if (queue.committed) return [1, id];
    if (queue.onConflict === "spare") return [4, waiter.pinned ? 0 : 1, id];
    const minJobs =
      waiter.kind === "job" && project !== null ? (settings.projects.get(project)?.minJobs ?? 0) : 0;
    const isOwed = minJobs > 0 && this.jobsOf(project).length < minJobs;
    const sinceMs = Math.max(waitingSinceMs(this.state, waiter), usage.servedAtMs.get(classOf(waiter)) ?? 0);
    const fairness = groupsOf(waiter).flatMap((group) =>
      waiter.task ? [this.shares.get(group) ?? 0, usage.byGroup.get(group) ?? 0] : [0, 0],
    );
    const aged = priority + Math.floor(Math.max(0, this.nowMs - sinceMs) / AGEING_MS);
    return [isOwed ? 2 : 3, -aged, isPersonal(waiter) ? 0 : 1, ...fairness, id];
  }

  /** What keeps a waiter from being planned for at all, whatever room there is. */
  barOf(waiter: Waiter): Verdict | undefined {
    const { state } = this;
    const { task, queue } = waiter;
    const verdict = (code: Verdict["code"], blockedBy: Workload[] = []): Verdict => ({
      code,
      blockedBy,
      pools: [],
    });
    if (task && !task.adopted) {
      if (task.after.length > 0)
        return verdict(
          "dependency",
          task.after.slice(0, 10).flatMap((id) => liveWorkload(state, id) ?? []),
        );
      if (waiter.suspended) return verdict("suspended");
      if (startOf(state, waiter) > this.nowMs)
        return { ...verdict("start_time"), untilMs: startOf(state, waiter) };
      if (pauseOf(state)) return { ...verdict("barred"), problem: pausedProblem(state, [], this.nowMs) };
      if (state.storageFault) return { ...verdict("barred"), problem: state.storageFault };
      const fault = runtimeFaultOf(state, waiter);
      if (fault) return { ...verdict("barred"), problem: fault };
      const limit = task.array?.limit ?? Infinity;
      const siblings =
        limit < Infinity
          ? this.jobsOf(waiter.project).filter((job) => job.task?.submission === task.submission)
          : [];
      if (siblings.length >= limit) return verdict("array_limit", siblings);
      if (this.passesHostShare(waiter)) return verdict("project_limit", this.tasks.get(waiter.project));
      const passed = capPassedBy(state, waiter);
      const problem = passed && capProblem(state, waiter, ancestorsOf(state, task));
      if (problem) return { ...verdict("barred"), problem };
      if (passed) return verdict("user_limit", passed.beside);
    }
    if (!queue.prepared && pullOf(state, waiter)) return verdict("pulling");
    return queue.prepared && hasReached(state.gauges, queue.mark) ? undefined : verdict("checking");
  }

  /** Whether it would take its project past its `hostShare`, beside the leases in `held`. */
  passesHostShare(
    { project, claim }: Pick<Workload, "project" | "claim">,
    held = this.tasks.get(project) ?? [],
  ): boolean {
    const hostShare = project === null ? undefined : this.state.settings.projects.get(project)?.hostShare;
    if (hostShare === undefined || hostShare >= 1) return false;
    const wanted = { [MEMORY]: claim.memoryMib ?? 0, [CPU]: claim.centiCpus };
    return Object.entries(wanted).some(([pool, amount]) => {
      const account = this.ledger.get(pool);
      const taken = sum(held, (holder) => account?.leases.get(holder) ?? 0);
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
