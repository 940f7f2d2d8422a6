/** The commands that people give the daemon. Each cancels the launches that it overtakes. */

import type { Problem } from "../../common/problem.js";
import { noLongerConfigured, SHUTTING_DOWN } from "../policy/problems.js";
import { isQueuedJob } from "../state/backlog.js";
import type { ClientState, EventOf } from "../state/events.js";
import type { Model, ModelSpec } from "../state/model.js";
import { liveWorkload, liveWorkloads, modelOf } from "../state/state.js";
import type { Step } from "../state/step.js";
import { type Holder, isEnding, isHolder, isTask, type Waiter, type Workload } from "../state/workload.js";
import { extendLease, extensionProblem } from "./clocks.js";
import { notePreloadEdited, noteStopped, reconsiderPreload } from "./preload.js";
import { dequeue, refuseCallers, refuseWaiter } from "./queue.js";
import { requestStop } from "./stop.js";
import { amend } from "./update.js";

const CHANGED = "because its config changed";
const REMOVED = "because it was removed from the config";

export function configureModels(step: Step, specs: ModelSpec[]): void {
  const { state } = step;
  const names = new Set(specs.map(({ name }) => name));
  for (const [name, model] of state.models) {
    if (names.has(name)) continue;
    refuseCallers(step, { kind: "model", name }, noLongerConfigured(name));
    dropWaiter(step, model, REMOVED);
    state.models.delete(name);
  }
  for (const spec of specs) {
    const model = state.models.get(spec.name);
    if (model) reconfigure(step, model, spec);
    else {
      const weights = { mappedMib: 0, stamp: "" };
      const added = { spec, callers: [], wantsPreload: false, failures: [], weights };
      state.models.set(spec.name, added);
      reconsiderPreload(state, added);
    }
  }
}

function reconfigure(step: Step, model: Model, spec: ModelSpec): void {
  const old = model.spec;
  const changed = spec.fingerprint !== old.fingerprint;
  // Live workloads share the claim of the spec that they were made from.
  model.spec = changed ? spec : { ...spec, claim: old.claim };
  if (JSON.stringify(spec) !== JSON.stringify(old)) model.failures = [];
  if (changed || spec.preload !== old.preload) notePreloadEdited(model);
  for (const workload of [model.holder, model.waiter]) if (workload) workload.pinned = spec.pinned;
  if (!changed) return;
  model.needsCardsAlone = false;
  // The callers go on to the new command, and time spent launching the old one does not count.
  for (const caller of model.callers) caller.sinceMs = step.nowMs;
  dropWaiter(step, model, CHANGED);
}

function dropWaiter(step: Step, { waiter }: Model, message: string): void {
  if (waiter) dequeue(step, waiter, `${waiter.name} left the queue ${message}.`);
}

/** Stops a model that is not what the config describes, after an edit or a restart. */
export function retireOutdated(step: Step, holder: Holder): void {
  const spec = modelOf(step.state, holder)?.spec;
  if (holder.task || isEnding(holder) || (spec && spec.fingerprint === holder.lease.fingerprint)) return;
  requestStop(step, holder, { reason: "cancelled", message: spec ? CHANGED : REMOVED });
}

const cancelled = ({ name, kind }: Workload, message: string): Problem => ({
  code: "cancelled",
  message: `${kind === "model" ? `The load of ${name}` : name} was cancelled ${message}.`,
  hint: "Try again if you still want it.",
});

export function stopWorkloads(step: Step, ids: number[], drain: boolean, message = "on request"): void {
  const { state } = step;
  const [jobs, others] = [[] as Waiter[], new Set<number>()];
  // The latest job goes first, so that it is cancelled itself, and not through a job that it waits for.
  for (const id of ids.toSorted((a, b) => b - a)) {
    const waiter = state.waiters.get(id);
    if (!waiter || !isQueuedJob(waiter)) others.add(id);
    else if (!waiter.queue.isBeingCancelled) {
      waiter.queue.isBeingCancelled = true;
      jobs.push(waiter);
    }
  }
  step.defer({ type: "cancel", message, atMs: step.nowMs }, jobs);
  state.restartHolds = state.restartHolds.filter(({ waiter }) => !others.has(waiter.id));
  for (const id of others) {
    const waiter = state.waiters.get(id);
    if (waiter) cancelWaiter(step, waiter, message);
  }
  for (const holder of state.holders) {
    if (!others.has(holder.id)) continue;
    const launching = holder.state === "starting";
    requestStop(step, holder, { reason: "cancelled", message, drain, explicit: true });
    if (launching) refuseCallers(step, holder, cancelled(holder, message));
    noteStopped(modelOf(state, holder));
  }
}

export function cancelWaiter(step: Step, waiter: Waiter, message: string): void {
  refuseWaiter(step, waiter, cancelled(waiter, message));
  noteStopped(modelOf(step.state, waiter));
}

/** Jobs, sessions and reservations are left to the next daemon, unless `all` is set. */
export function shutDown(step: Step, drain: boolean, all: boolean): void {
  const { state } = step;
  state.shuttingDown = true;
  const tasks = all ? liveWorkloads(state).filter(isTask) : [];
  const ids = tasks.map(({ id }) => id);
  stopWorkloads(step, ids, drain, "for shutdown");
  for (const holder of state.holders) {
    if (holder.task) continue;
    refuseCallers(step, holder, SHUTTING_DOWN);
    requestStop(step, holder, { reason: "cancelled", message: "for shutdown", drain });
  }
}

export function noteClient(step: Step, id: number, client: ClientState): void {
  const workload = liveWorkload(step.state, id);
  const isWaiting = workload?.state === "queued" || workload?.state === "starting";
  if (client === "gone") {
    if (isWaiting) stopWorkloads(step, [id], false, "because the program that waited for it has gone");
    return;
  }
  const isClientStopped = client === "suspended";
  amend(step, id, (amended) => Object.assign(amended, { isClientStopped }));
  if (isClientStopped && isWaiting && isHolder(workload)) {
    requestStop(step, workload, {
      reason: "cancelled",
      message: "because its client is suspended",
      unstarted: true,
    });
  }
}

export function extend(step: Step, { caller, id, byMs, maxTimeMs }: EventOf<"extend">): void {
  const found = liveWorkload(step.state, id);
  const problem: Problem | undefined = found
    ? extensionProblem(found, byMs, maxTimeMs)
    : { code: "not_live", message: `Workload ${id} has ended.`, hint: "Start it again." };
  if (problem) {
    step.emit({ type: "refuse", caller, problem });
    return;
  }
  step.emit({ type: "extended", caller });
  amend(step, id, (workload) => {
    // A job's next attempt, or its first, has the longer limit too.
    if (workload.kind === "job" && workload.task?.timeLimitMs != null) workload.task.timeLimitMs += byMs ?? 0;
    if (isHolder(workload)) extendLease(step, workload, byMs);
  });
}
