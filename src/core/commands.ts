/** What people tell the daemon. Each of these cancels the launches that it overtakes. */
import { requestStop } from "./barrier.js";
import { refuseCallers } from "./callers.js";
import { noLongerConfigured, SHUTTING_DOWN } from "./models.js";
import type { Problem } from "./problem.js";
import { dequeue, refuseWaiter } from "./queue.js";
import { type Model, type ModelSpec, modelOf } from "./state.js";
import type { Step } from "./step.js";

export function configureModels(step: Step, specs: ModelSpec[]): void {
  const { state } = step;
  const names = new Set(specs.map(({ name }) => name));
  for (const [name, model] of state.models) {
    if (names.has(name)) continue;
    refuseCallers(step, { kind: "model", name }, noLongerConfigured(name));
    retire(step, model, "because it was removed from the config");
    state.models.delete(name);
  }
  for (const spec of specs) {
    const model = state.models.get(spec.name);
    if (model) reconfigure(step, model, spec);
    else {
      const weights = { mappedMib: 0, stamp: "" };
      state.models.set(spec.name, { spec, callers: [], wantsPreload: spec.preload, failures: [], weights });
    }
  }
}

function reconfigure(step: Step, model: Model, spec: ModelSpec): void {
  const old = model.spec;
  const changed = spec.fingerprint !== old.fingerprint;
  // Live workloads share the claim of the spec that they were made from.
  model.spec = changed ? spec : { ...spec, claim: old.claim };
  if (JSON.stringify(spec) !== JSON.stringify(old)) model.failures = [];
  if (changed || spec.preload !== old.preload) model.wantsPreload = spec.preload;
  for (const workload of [model.holder, model.waiter]) if (workload) workload.pinned = spec.pinned;
  if (!changed) return;
  // Its callers go on to the new command, and time spent launching the old one does not count.
  for (const caller of model.callers) caller.sinceMs = step.nowMs;
  retire(step, model, "because its config changed");
}

function retire(step: Step, { holder, waiter }: Model, message: string): void {
  if (waiter) dequeue(step, waiter, "cancelled", `${waiter.name} left the queue ${message}.`);
  if (holder) requestStop(step, holder, { reason: "cancelled", message });
}

export function stop(step: Step, ids: number[], drain: boolean): void {
  const { state } = step;
  const cancelled = (name: string): Problem => ({
    code: "cancelled",
    message: `The load of ${name} was cancelled by \`hotdesk stop\`.`,
    hint: "Try again if you still want it.",
  });
  for (const waiter of state.waiters) {
    if (ids.includes(waiter.id)) refuseWaiter(step, waiter, cancelled(waiter.name));
  }
  for (const holder of state.holders) {
    if (!ids.includes(holder.id)) continue;
    const launching = holder.state === "starting";
    requestStop(step, holder, { reason: "cancelled", message: "on request", drain, explicit: true });
    if (launching) refuseCallers(step, holder, cancelled(holder.name));
    const model = modelOf(state, holder);
    if (model) model.wantsPreload = false;
  }
}

export function shutDown(step: Step, drain: boolean): void {
  step.state.shuttingDown = true;
  for (const holder of step.state.holders) {
    if (holder.kind !== "model") continue;
    refuseCallers(step, holder, SHUTTING_DOWN);
    requestStop(step, holder, { reason: "cancelled", message: "for shutdown", drain });
  }
}
