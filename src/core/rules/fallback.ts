/** Brings a model back to its card after it has fallen back to the CPU. */

import { machineProblems } from "../policy/admission.js";
import { type Model, modelFieldsOf } from "../state/model.js";
import type { Step } from "../state/step.js";
import { requestStop } from "./stop.js";

/** While the copy serves, the model waits for room that no one wants. Once the model serves again, the copy drains. */
export function followCpuCopy(step: Step, { spec, holder, callers }: Model): void {
  const original = spec.copyOf === undefined ? undefined : step.state.models.get(spec.copyOf);
  if (!original || holder?.state !== "running") return;
  if (original.holder?.state === "running") {
    if (callers.length === 0)
      requestStop(step, holder, { reason: "cancelled", message: `as ${spec.copyOf} is back on its GPU` });
  } else if (original.returnsFrom !== holder.lease.token) {
    if (machineProblems(step.state, modelFieldsOf(original), step.nowMs).length > 0) return;
    Object.assign(original, {
      wantsPreload: true,
      returnsFrom: holder.lease.token,
      evictedIdleSinceMs: step.nowMs,
    });
    step.moved = true;
  }
}
