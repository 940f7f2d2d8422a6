/** Goes through the queue in order, and carries out the plan for each waiter. */

import { cancelDrain, requestStop } from "./barrier.js";
import { refuseCallers, refuseImpatient, timeOutUnverifiable } from "./callers.js";
import { setWanted } from "./clocks.js";
import { explain } from "./explain.js";
import { ensureFresh } from "./gauges.js";
import { grant } from "./grant.js";
import { type Ledger, ledgerOf } from "./ledger.js";
import { QueueOrder } from "./order.js";
import { type Plan, planFor } from "./plan.js";
import { refuseWaiter, sensorsOf } from "./queue.js";
import type { Hold } from "./room.js";
import { canSleep } from "./sleep.js";
import { modelOf } from "./state.js";
import type { Step } from "./step.js";
import {
  type Holder,
  isPersonal,
  isRevocable,
  isTask,
  nameOf,
  type Verdict,
  type Waiter,
  type Workload,
} from "./workload.js";
import { canBePreempted } from "./yielding.js";

/** More than this wait for the next step, so that starting many jobs never stalls the loop. */
const MAX_GRANTS_PER_STEP = 16;

/** A grant changes the ledger and the order, so it ends its round. */
export function runPlanner(step: Step): void {
  if (step.grants >= MAX_GRANTS_PER_STEP) step.wakeAtMs = step.nowMs;
  else {
    const round = new PlanningRound(step, ledgerOf(step.state));
    if (!round.run()) round.conclude();
  }
}

class PlanningRound {
  private readonly holds: Hold[];
  /** Holders that a waiter is making room from, and those that are merely in one's way. */
  private readonly evicting = new Set<Workload>();
  private readonly wanted = new Map<Workload, Waiter>();
  /** Jobs that got nothing. One that asks for as much, with no better right, need not be tried. */
  private readonly blocked: Waiter[] = [];

  constructor(
    private readonly step: Step,
    private readonly ledger: Ledger,
  ) {
    step.state.round.number += 1;
    this.holds = [...step.state.restartHolds];
  }

  /** Whether it granted a lease. */
  run(): boolean {
    const { step, ledger, holds } = this;
    const { state, nowMs } = step;
    const standing = new QueueOrder(state, ledger, nowMs);
    standing.accrue();
    if (state.shuttingDown) return false;
    const eligible = state.lanes.heads().filter((waiter) => {
      const bar = standing.barOf(waiter);
      if (bar) this.wait(waiter, { action: "wait", verdict: bar });
      return !bar;
    });
    for (const waiter of standing.inOrder(eligible)) {
      if (waiter.state !== "queued" || this.isHopeless(waiter)) continue;
      const plan = planFor({ state, ledger, holds, nowMs }, waiter);
      if (plan.action === "refuse") refuseWaiter(step, waiter, plan.problem);
      else if (plan.action === "wait") this.wait(waiter, plan);
      else if (plan.action === "evict") this.evict(waiter, plan);
      else if (isFresh(step, waiter)) {
        grant(step, waiter, plan, this.lendersOf(waiter));
        return true;
      } else {
        holds.push({
          waiter,
          portions: plan.placed.flat(),
          after: [],
          keeps: plan.request.beside,
          wait: "making",
        });
        this.setVerdict(waiter, { code: "checking", blockedBy: [], pools: [] });
      }
    }
    return false;
  }

  private isHopeless(waiter: Waiter): boolean {
    for (let nth = this.blocked.length - 1; nth >= 0; nth--)
      if (asksNoLess(waiter, this.blocked[nth] as Waiter)) return true;
    return false;
  }

  conclude(): void {
    const { step, holds, wanted } = this;
    const { state } = step;
    for (const holder of state.holders) {
      if (isRevocable(holder) && !this.evicting.has(holder)) cancelDrain(step, holder);
      setWanted(step, holder, wanted.get(holder));
    }
    Object.assign(state.round, { holds, contested: [...wanted.keys()].some(({ kind }) => kind === "model") });
    if (state.waiters.size === 0) state.usage.servedAtMs.clear();
  }

  /** A model goes ahead of a job, but is a borrower all the same in room that was held for one. */
  private lendersOf(waiter: Waiter): Hold[] {
    if (waiter.kind !== "model") return this.holds.filter(({ wait }) => wait !== "restarting");
    return [...this.holds, ...this.step.state.round.holds].filter(({ wait }) => wait === "ending");
  }

  private wait(waiter: Waiter, { hold, verdict }: Extract<Plan, { action: "wait" }>): void {
    const { step, holds } = this;
    // One hold for people and one for jobs are enough against starvation, and idle the least room.
    const isHeld = holds.some(
      (other) =>
        (other.wait === "yielding" || other.wait === "ending") &&
        isPersonal(other.waiter) === isPersonal(waiter),
    );
    if (verdict.code !== "checking") waiter.queue.committed = verdict.code === "making_room";
    if (refuseImpatient(step, waiter, verdict)) return;
    if (hold && (hold.wait === "making" || !isHeld)) holds.push(hold);
    if (verdict.pools.length > 0 && waiter.queue.onConflict !== "spare") {
      for (const blocker of verdict.blockedBy)
        if (!this.wanted.has(blocker)) this.wanted.set(blocker, waiter);
      if (waiter.kind === "job") this.blocked.push(waiter);
    }
    this.setVerdict(waiter, verdict);
    if (verdict.untilMs !== undefined) step.isDue(verdict.untilMs);
    timeOutUnverifiable(step, waiter);
  }

  private evict(
    waiter: Waiter,
    { hold, verdict, quick, sleepers }: Extract<Plan, { action: "evict" }>,
  ): void {
    const { step } = this;
    if (!quick && refuseImpatient(step, waiter, verdict)) return;
    this.holds.push(hold);
    for (const holder of hold.after) this.evicting.add(holder);
    const isUnderWay = sendAway(step, waiter, hold.after, sleepers);
    waiter.queue.committed ||= isUnderWay && hold.after.length > 0;
    this.setVerdict(waiter, isUnderWay ? verdict : { code: "checking", blockedBy: [], pools: [] });
  }

  private setVerdict(waiter: Waiter, verdict: Verdict): void {
    const { step } = this;
    const { queue } = waiter;
    const old = queue.verdict;
    queue.verdict = verdict;
    queue.round = step.state.round.number;
    if (old.code !== verdict.code) queue.verdictAtMs = step.nowMs;
    if (waiter.task || (old.code === verdict.code && old.blockedBy[0] === verdict.blockedBy[0])) return;
    // While room is being made, the holders' own progress tells the story.
    const isTold =
      verdict.code === "checking" ||
      verdict.code === "pulling" ||
      (verdict.code === "making_room" && verdict.blockedBy.length > 0);
    if (!isTold) step.report("waiting", waiter, explain(step.state, waiter, step.nowMs).message);
  }
}

/** The models that a job needs may need a GPU where the job does not. */
const isFresh = (step: Step, { claim, task }: Waiter): boolean =>
  ensureFresh(step, task?.needs.length ? ["gpu", "host"] : sensorsOf(claim));

function asksNoLess(job: Waiter, other: Waiter): boolean {
  const a = job.claim;
  const b = other.claim;
  const moreVram =
    typeof a.vram === "number" && typeof b.vram === "number" ? a.vram >= b.vram : a.vram === b.vram;
  const noLess =
    a.gpus === b.gpus && moreVram && (a.memoryMib ?? 0) >= (b.memoryMib ?? 0) && a.centiCpus >= b.centiCpus;
  return (
    noLess &&
    job.kind === "job" &&
    job.queue.onConflict === "wait" &&
    job.task?.parent === null &&
    job.priority <= other.priority &&
    (!canBePreempted(job) || canBePreempted(other)) &&
    (job.task.timeLimitMs ?? Infinity) >= (other.task?.timeLimitMs ?? Infinity) &&
    areAlike(a.selectors, b.selectors) &&
    areAlike(job.task.needs, other.task?.needs ?? [])
  );
}

const areAlike = (a: string[], b: string[]): boolean =>
  a.length === b.length && a.every((one, nth) => one === b[nth]);

/** Whether every victim is now on its way out. */
function sendAway(step: Step, waiter: Waiter, victims: Holder[], sleepers: Holder[]): boolean {
  const newer = victims.find(({ lease }) => lease.intent > waiter.queue.intent);
  if (newer && waiter.queue.onConflict === "replace") {
    const message = `${waiter.name} was overtaken by ${nameOf(newer)}, which was asked for later.`;
    const problem = { code: "cancelled", message, hint: "Ask again if you still want it." } as const;
    waiter.replacedWork = false;
    if (modelOf(step.state, waiter))
      refuseCallers(step, waiter, problem, ({ onConflict }) => onConflict === "replace");
    else refuseWaiter(step, waiter, problem);
    return false;
  }
  const staying = victims.filter((victim) => !victim.stop);
  for (const { stop } of victims) {
    // Those planned for earlier in this round may have been told of the one that has gone.
    step.moved ||= stop?.forWaiter?.state === "ended";
    if (stop?.forWaiter) stop.forWaiter = waiter;
  }
  if (staying.length > 0 && !isFresh(step, waiter)) return false;
  if (waiter.queue.onConflict === "replace" && staying.some(isTask)) {
    waiter.replacedWork = true;
    step.save(waiter);
  }
  for (const victim of staying) {
    const message = `to make room for ${nameOf(waiter)}`;
    if (victim.state === "starting") {
      refuseCallers(step, victim, {
        code: "cancelled",
        message: `The load of ${victim.name} was cancelled ${message}.`,
        hint: "Try again.",
      });
    }
    const toSleep = sleepers.includes(victim) && canSleep(step.state, victim);
    requestStop(step, victim, { reason: "evicted", message, forWaiter: waiter, toSleep });
  }
  return true;
}
