/** Goes through the queue in order, and carries out the plan for each waiter. */
import { callOff, requestStop } from "./barrier.js";
import { refuseCallers, refuseImpatient } from "./callers.js";
import type { Portion } from "./claim.js";
import { type Demand, resolve } from "./demand.js";
import { explain } from "./explain.js";
import { ensureFresh, hasReached } from "./gauges.js";
import { ledgerOf } from "./ledger.js";
import { cardsOf } from "./placement.js";
import { type Plan, planFor, type Situation } from "./plan.js";
import { gaugesOf, inOrder, refuseWaiter } from "./queue.js";
import type { Hold } from "./room.js";
import { modelOf } from "./state.js";
import type { Step } from "./step.js";
import { type Holder, isRevocable, type Lease, nameOf, type Verdict, type Waiter } from "./workload.js";

export function runPlanner(step: Step): void {
  const { state, nowMs } = step;
  const holds: Hold[] = [];
  const wanted = new Set<Holder>();
  let ledger = state.waiters.size > 0 ? ledgerOf(state) : new Map();
  let someoneWaits = false;

  for (const waiter of inOrder(state.waiters)) {
    if (!waiter.queue.prepared || !hasReached(state.gauges, waiter.queue.mark)) continue;
    const found = consider(step, { state, ledger, holds, nowMs }, waiter);
    if (!found) continue;
    const { plan, demand } = found;
    if (plan.action === "wait") {
      // One hold at a time is enough against starvation, and leaves the rest of the room in use.
      if (plan.hold && !someoneWaits) holds.push(plan.hold);
      someoneWaits ||= plan.hold !== undefined;
      refuseImpatient(step, waiter, plan.verdict);
      setVerdict(step, waiter, plan.verdict);
      if (plan.verdict.untilMs !== undefined) step.isDue(plan.verdict.untilMs);
    } else if (plan.action === "evict") {
      holds.push(plan.hold);
      for (const holder of plan.hold.after) wanted.add(holder);
      if (!plan.quick) refuseImpatient(step, waiter, plan.verdict);
      if (evict(step, waiter, plan.hold.after)) setVerdict(step, waiter, plan.verdict);
    } else if (ensureFresh(step, gaugesOf(waiter.claim))) {
      grant(step, waiter, demand, plan.portions, plan.bestEffort);
      ledger = ledgerOf(state);
    } else {
      holds.push({ waiter, portions: plan.portions, after: [] });
    }
  }
  for (const holder of state.holders) if (isRevocable(holder) && !wanted.has(holder)) callOff(step, holder);
}

function consider(
  step: Step,
  situation: Situation,
  waiter: Waiter,
): { plan: Plan; demand: Demand } | undefined {
  const resolution = resolve(step.state, situation.ledger, waiter, step.nowMs);
  if (resolution === "unverifiable") {
    setVerdict(step, waiter, { code: "gpu_unverifiable", blockedBy: [], pools: [] });
    return undefined;
  }
  if ("problem" in resolution) {
    refuseWaiter(step, waiter, resolution.problem);
    return undefined;
  }
  return { plan: planFor(situation, waiter, resolution.demand), demand: resolution.demand };
}

function setVerdict(step: Step, waiter: Waiter, verdict: Verdict): void {
  const old = waiter.queue.verdict;
  waiter.queue.verdict = verdict;
  if (old.code !== verdict.code) waiter.queue.verdictAtMs = step.nowMs;
  if (old.code === verdict.code && old.blockedBy[0] === verdict.blockedBy[0]) return;
  step.moved = true;
  // While room is being made, the holders' own progress tells the story.
  const told = verdict.code === "making_room" && verdict.blockedBy.length > 0;
  const isWanted = modelOf(step.state, waiter)?.callers.length !== 0 || waiter.queue.onConflict === "spare";
  if (!told && isWanted) step.report("waiting", waiter, explain(step.state, waiter, step.nowMs).message);
}

/** Whether every victim is now on its way out. */
function evict(step: Step, waiter: Waiter, victims: Holder[]): boolean {
  const newer = victims.find(({ lease }) => lease.intent > waiter.queue.intent);
  if (newer && waiter.queue.onConflict === "replace") {
    const message = `The load of ${waiter.name} was overtaken by a later load of ${nameOf(newer)}.`;
    const problem = { code: "cancelled", message, hint: "Load it again if you still want it." } as const;
    refuseCallers(step, waiter, problem, ({ onConflict }) => onConflict === "replace");
    return false;
  }
  const staying = victims.filter((victim) => !victim.stop);
  if (staying.length > 0 && !ensureFresh(step, gaugesOf(waiter.claim))) return false;
  for (const victim of victims) if (victim.stop?.forWaiter) victim.stop.forWaiter = waiter;
  for (const victim of staying) {
    const message = `to make room for ${nameOf(waiter)}`;
    if (victim.state === "starting") {
      refuseCallers(step, victim, {
        code: "cancelled",
        message: `The load of ${victim.name} was cancelled ${message}.`,
        hint: "Try again.",
      });
    }
    requestStop(step, victim, { reason: "evicted", message, forWaiter: waiter });
  }
  return true;
}

function grant(step: Step, waiter: Waiter, demand: Demand, portions: Portion[], bestEffort: boolean): void {
  const { state } = step;
  const model = modelOf(state, waiter);
  const lease: Lease = {
    token: `${state.tokenPrefix}-${waiter.id}`,
    portions,
    devices: [...cardsOf(portions), ...demand.unified],
    bestEffort,
    intent: waiter.queue.intent,
    grantedAtMs: step.nowMs,
    measured: new Map(),
    peak: new Map(),
    outside: model?.spec.mayRunOutside ?? false,
    unsized: demand.unsized,
  };
  const holder: Holder = Object.assign(waiter, { lease, state: "starting" as const });
  state.waiters.delete(waiter);
  state.holders.add(holder);
  delete holder.queue;
  if (model) Object.assign(model, { holder, waiter: undefined, wantsPreload: false });
  step.save(holder);
  step.report("launching", holder, explain(state, holder, step.nowMs).message);
  step.emit({ type: "launch", holder });
}
