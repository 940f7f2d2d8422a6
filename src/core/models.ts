/** A model's life: called for, queued, launched, serving, idle. */

import { formatDuration } from "../common/format.js";
import type { Problem } from "../common/problem.js";
import { cancelDrain, requestStop } from "./barrier.js";
import { refuseCallers } from "./callers.js";
import type { EventOf } from "./events.js";
import { readAgain } from "./gauges.js";
import { dequeue, enqueue, newWorkload, refuseWaiter, sensorsOf } from "./queue.js";
import { barredBy } from "./refusal.js";
import { jointConsent } from "./replacing.js";
import { canSleep, noteAwake } from "./sleep.js";
import { jobsNeeding, type Model, type ModelSpec, modelOf, type State } from "./state.js";
import type { Step } from "./step.js";
import {
  type EndReason,
  type Holder,
  isRevocable,
  isUp,
  type QueueEntry,
  type StopRequest,
  type Workload,
} from "./workload.js";

export const noLongerConfigured = (name: string): Problem => ({
  code: "model_not_found",
  message: `${name} is no longer in the config.`,
  hint: "See the models with `hotdesk models`.",
});

export function addCaller(
  step: Step,
  { caller: id, model: name, onConflict, mayReplaceJobs = false, limitedTo }: EventOf<"called">,
): void {
  const model = step.state.models.get(name);
  if (!model) {
    step.emit({ type: "refuse", caller: id, problem: noLongerConfigured(name) });
    return;
  }
  model.callers.push({ id, onConflict, mayReplaceJobs, limitedTo, sinceMs: step.nowMs });
  if (onConflict === null) return;
  model.failures = [];
  const { holder } = model;
  if (!holder) return;
  if (onConflict === "replace" && limitedTo === undefined && isRevocable(holder) && holder.lease.service) {
    holder.lease.service.turnEndsAtMs = step.nowMs + step.state.settings.turnMs;
    cancelDrain(step, holder);
  }
  if (!holder.stop) holder.lease.intent = id;
}

/** Admits a model's callers if it serves, and otherwise sees that it is in the queue for them. */
export function serveCallers(step: Step, model: Model): void {
  const { holder, spec } = model;
  if (isUp(holder)) {
    model.wantsPreload = false;
    if (model.waiter) dequeue(step, model.waiter, "cancelled", `${spec.name} stayed loaded.`);
    const { service } = holder.lease;
    if (!service) return;
    for (const caller of model.callers.splice(0)) {
      if (caller.onConflict === null) service.inFlight += 1;
      service.lastActiveAtMs = step.nowMs;
      step.emit({ type: "admit", caller: caller.id, holder });
    }
    return;
  }
  // It would only come back to be unloaded again.
  if (step.nowMs >= (model.evictedIdleSinceMs ?? Infinity) + spec.ttlMs) model.wantsPreload = false;
  if (model.callers.length === 0 && !model.wantsPreload && !model.waiter?.replacedWork) {
    Object.assign(model, { needsCardsAlone: false, wasRetried: false });
    if (model.waiter) dequeue(step, model.waiter, "cancelled", `No one waits for ${spec.name} any more.`);
    return;
  }
  const problem = barredBy(step.state, model, step.nowMs);
  if (problem) {
    const { wantsPreload } = model;
    if (model.waiter) refuseWaiter(step, model.waiter, problem);
    else refuseCallers(step, { kind: "model", name: spec.name }, problem);
    model.wantsPreload =
      wantsPreload && ["storage_failed", "out_of_resources", "runtime_unavailable"].includes(problem.code);
    return;
  }
  model.waiter ??= enqueue(step, newModelWorkload(step, model));
  const request = strongestWish(step, model);
  if (!model.waiter.replacedWork || request.onConflict === "replace")
    Object.assign(model.waiter.queue, request);
}

export const exclusionsOf = ({ name, address }: Pick<ModelSpec, "name" | "address">): string[] => [
  `model ${name}`,
  ...(address ? [`address ${address}`] : []),
];

export function newModelWorkload(step: Step, { spec }: Model): Workload {
  return newWorkload(step, {
    kind: "model",
    name: spec.name,
    claim: spec.claim,
    pinned: spec.pinned,
    exclusions: exclusionsOf(spec),
  });
}

function strongestWish(
  { state }: Step,
  { callers, spec }: Model,
): Pick<QueueEntry, "onConflict" | "intent" | "mayReplaceJobs" | "limitedTo"> {
  const wishes = callers.map(({ onConflict }) => onConflict ?? "wait");
  const byStrength = ["replace", "best_effort", "wait", "fail"] as const;
  const isForced = (request: string) =>
    callers.some((one) => one.onConflict === request && one.limitedTo === undefined);
  const strongest =
    byStrength.slice(0, 2).find(isForced) ?? byStrength.find((request) => wishes.includes(request));
  // No one's consent, and no one's rights, are lent to another.
  const asking = callers.filter(({ onConflict }) => onConflict === strongest);
  const { limitedTo } = asking.find((one) => one.limitedTo === undefined) ?? asking.at(-1) ?? {};
  return {
    onConflict: strongest ?? (jobsNeeding(state, spec.name).length > 0 ? "wait" : "spare"),
    limitedTo,
    mayReplaceJobs: jointConsent(
      asking.filter((one) => one.limitedTo === limitedTo).map((one) => one.mayReplaceJobs),
    ),
    intent: callers.findLast(({ onConflict }) => onConflict !== null)?.id ?? 0,
  };
}

export function noteReady(step: Step, holder: Holder, outside: boolean): void {
  const { lease } = holder;
  if (holder.state !== "starting") return;
  const loadMs = step.nowMs - (lease.slumber?.sinceMs ?? lease.grantedAtMs);
  const model = modelOf(step.state, holder);
  if (model) Object.assign(model, { needsCardsAlone: false, wasRetried: false });
  noteAwake(lease);
  lease.outside = outside;
  lease.readyMark = readAgain(step, sensorsOf(holder.claim));
  lease.service = {
    loadMs,
    turnEndsAtMs: step.nowMs + Math.max(step.state.settings.turnMs, loadMs),
    inFlight: 0,
    lastActiveAtMs: model?.evictedIdleSinceMs ?? step.nowMs,
    savedActiveAtMs: -Infinity,
    served: false,
  };
  holder.state = "running";
  step.save(holder);
  step.emit({ type: "open", token: lease.token });
  step.announce("ready", holder, `${holder.name} is ready after ${formatDuration(loadMs)}.`);
}

export function noteActivity(step: Step, holder: Holder, activity: EventOf<"activity">): void {
  const { service } = holder.lease;
  if (!service) return;
  service.inFlight = activity.inFlight;
  service.renders = activity.renders ?? false;
  service.lastActiveAtMs = Math.max(service.lastActiveAtMs, activity.lastActiveAtMs);
  if (!activity.served) return;
  if (!service.served) delete service.sizeMark;
  service.served = true;
  const model = modelOf(step.state, holder);
  if (model && !holder.stop) model.failures = [];
}

const COMES_BACK_AFTER = new Set<EndReason>([
  "evicted",
  "failed",
  "oom_killed",
  "gpu_out_of_memory",
  "quarantined",
  "lost",
]);

/** Its lease is released, or it sleeps. It comes back unasked if it is preloaded and was evicted or died, or if a running job needs it. */
export function noteGivenUp({ state }: Step, holder: Holder, { reason, explicit }: StopRequest): void {
  const model = modelOf(state, holder);
  if (!model) return;
  if (model.holder === holder && !state.holders.has(holder)) model.holder = undefined;
  model.evictedIdleSinceMs = reason === "evicted" ? holder.lease.service?.lastActiveAtMs : undefined;
  const isNeeded = reason !== "evicted" && jobsNeeding(state, holder.name).length > 0;
  model.wantsPreload ||= !explicit && (isNeeded || (model.spec.preload && COMES_BACK_AFTER.has(reason)));
}

/** When its `ttl` runs out, if it is idle and has one. */
export function expiryOf(state: State, { holder, spec }: Model): number {
  if (jobsNeeding(state, spec.name).length > 0) return Infinity;
  const service = holder?.state === "running" ? holder.lease.service : undefined;
  return service?.inFlight === 0 ? service.lastActiveAtMs + spec.ttlMs : Infinity;
}

export function expireIdle(step: Step, model: Model): void {
  const { holder, spec } = model;
  if (holder?.state !== "running") return;
  // A busy model's requests end unannounced, so look again when it could first have expired.
  step.isDue(step.nowMs + spec.ttlMs);
  if (!step.isDue(expiryOf(step.state, model))) return;
  requestStop(step, holder, {
    reason: "model_idle_timeout",
    message: `after ${formatDuration(spec.ttlMs)} idle`,
    toSleep: canSleep(step.state, holder),
  });
}
