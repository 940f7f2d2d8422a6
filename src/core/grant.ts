import type { Portion } from "./claim.js";
import type { Demand } from "./demand.js";
import { explain } from "./explain.js";
import { newModelWorkload } from "./models.js";
import { cardsOf } from "./placement.js";
import type { Plan } from "./plan.js";
import { leaveQueue } from "./queue.js";
import { restartHoldFor } from "./restarts.js";
import type { Hold } from "./room.js";
import { describePartialCards } from "./shortfall.js";
import { wake } from "./sleep.js";
import { modelOf } from "./state.js";
import type { Step } from "./step.js";
import type { Holder, Lease, Waiter, Workload } from "./workload.js";

/** Gives the waiter, and each model that it needs, its lease. `holds` are those that it may be in. */
export function grant(
  step: Step,
  waiter: Waiter,
  plan: Extract<Plan, { action: "grant" }>,
  holds: readonly Hold[],
): void {
  const taken = restartHoldFor(step.state, waiter);
  step.state.restartHolds = step.state.restartHolds.filter((hold) => hold !== taken);
  for (const [nth, { model, demand }] of plan.request.demands.entries()) {
    const portions = plan.placed[nth] ?? [];
    const lenders = holds.filter((hold) =>
      hold.portions.some((held) => portions.some(({ pool }) => pool === held.pool)),
    );
    const terms = {
      bestEffort: plan.bestEffort,
      intent: waiter.queue.intent,
      borrowedFrom: lenders.map((hold) => hold.waiter.id),
    };
    if (demand.wakes) demand.wakes.replacedWork = waiter.replacedWork ?? false;
    if (demand.wakes) wake(step, demand.wakes, { ...terms, portions });
    else
      startLease(
        step,
        model ? (model.waiter ?? newModelWorkload(step, model)) : waiter,
        demand,
        portions,
        terms,
      );
  }
}

/** What every lease starts with. */
export function newLease(
  { state, nowMs }: Step,
  { task }: Workload,
  room: Pick<Lease, "token" | "portions" | "devices">,
): Lease {
  return {
    ...room,
    ...{ bestEffort: false, intent: 0, borrowedFrom: [], outside: false, unsized: false },
    grantedAtMs: nowMs,
    grantMark: { gpu: state.sensors.gpu.finished + 1, host: state.sensors.host.finished + 1, sessions: 0 },
    measured: new Map(),
    peak: new Map(),
    driverReportsOurPids: state.driverReportsOurPids,
    endsAtMs: task?.timeLimitMs == null ? null : nowMs + task.timeLimitMs,
    ...(task?.container && { container: task.container }),
    ...(task?.clocks && { idle: { lastActiveAtMs: nowMs, keptUntilMs: nowMs, firmUntilMs: nowMs } }),
  };
}

function startLease(
  step: Step,
  workload: Workload,
  demand: Demand,
  portions: Portion[],
  terms: Pick<Lease, "bestEffort" | "intent" | "borrowedFrom">,
): void {
  const { state, nowMs } = step;
  const { queue } = workload;
  const model = modelOf(state, workload);
  if (queue) leaveQueue(state, workload as Waiter);
  delete workload.queue;
  workload.attempts += 1;
  const token = `${state.tokenPrefix}-${workload.id}-${workload.attempts}`;
  const lease: Lease = {
    ...newLease(step, workload, { token, portions, devices: [...cardsOf(portions), ...demand.unified] }),
    ...terms,
    ...(model && {
      outside: model.spec.mayRunOutside,
      fingerprint: model.spec.fingerprint,
      unsized: demand.source === "unknown",
    }),
    ...(model?.spec.container && { container: model.spec.container }),
    ...(demand.source === "estimated" && { provisional: "estimate" }),
    ...(demand.alone && { provisional: "retry" }),
  };
  const holder: Holder = Object.assign(workload, { lease, state: "starting" as const });
  state.holders.add(holder);
  if (model) Object.assign(model, { holder, wantsPreload: false, wasStopped: false, lastRefusal: undefined });
  if (model && queue?.onConflict !== "spare") model.evictedIdleSinceMs = undefined;
  step.grants += 1;
  step.save(holder);
  step.report("launching", holder, explain(state, holder, nowMs).message);
  const partial = describePartialCards(state, holder);
  if (partial) step.note(holder, partial);
  step.emit({ type: "launch", holder });
}
