/** Why a model would be refused now. A launch, `why`, the model list and the fleet all ask here. */

import type { Problem } from "../common/problem.js";
import { budgetProblem } from "./failures.js";
import { ledgerOf } from "./ledger.js";
import { pausedProblem, pauseOf } from "./pause.js";
import { runtimeFaultOf } from "./runtimes.js";
import type { Model, State } from "./state.js";
import { resourceRequestOf } from "./wish.js";

export const MEND_THE_DRIVER = "Mend the GPU driver, or set `gpus: 0` on a model that should run on the CPU.";

export const SHUTTING_DOWN: Problem = {
  code: "shutting_down",
  message: "hotdesk is shutting down.",
  hint: "Try again once it has been started again.",
};

/** What keeps it from entering the queue at all. */
export function barredBy(state: State, model: Model, nowMs: number): Problem | undefined {
  if (state.shuttingDown) return SHUTTING_DOWN;
  if (state.machineFault) return state.machineFault;
  if (pauseOf(state)) return pausedProblem(state, [], nowMs);
  return budgetProblem(model, nowMs) ?? runtimeFaultOf(state, { kind: "model", name: model.spec.name });
}

/** That, or what the planner would refuse it for whatever else ran. */
export function launchRefusal(state: State, model: Model, nowMs: number): Problem | undefined {
  const barred = barredBy(state, model, nowMs);
  if (barred || !state.host || state.sensors.gpu.finished === 0) return barred;
  const { name, claim } = model.spec;
  const resolved = resourceRequestOf(
    state,
    ledgerOf(state),
    { kind: "model", name, claim },
    { forced: false },
    nowMs,
  );
  if (resolved !== "unverifiable") return "problem" in resolved ? resolved.problem : undefined;
  const causes = state.faults.map(({ message }) => message);
  return {
    code: "gpu_unverifiable",
    message: [`${name} needs a GPU, and the GPUs cannot be read.`, ...causes].join(" "),
    hint: MEND_THE_DRIVER,
  };
}
