/** Keeps a model that fails again and again from evicting others each time. */

import { formatDuration, shellWord } from "../../common/format.js";
import type { Problem } from "../../common/problem.js";
import type { Model } from "../state/model.js";

const MAX_FAILURES = 3;

const WINDOW_MS = 10 * 60_000;

export function recordFailure(model: Model, message: string, nowMs: number): void {
  model.failures = [...model.failures, { atMs: nowMs, message }].slice(-MAX_FAILURES);
}

export function launchBudgetProblem({ failures, spec }: Model, nowMs: number): Problem | undefined {
  const retryAfterMs = (failures[0]?.atMs ?? -Infinity) + WINDOW_MS - nowMs;
  if (failures.length < MAX_FAILURES || retryAfterMs <= 0) return undefined;
  return {
    code: "launch_budget_exhausted",
    message:
      `${spec.name} failed ${MAX_FAILURES} times in ${formatDuration(WINDOW_MS)}, and is not started again ` +
      `for ${formatDuration(retryAfterMs)}.\nThe last time: ${failures.at(-1)?.message}`,
    hint: `Fix the cause, then edit its config or run \`hotdesk load ${shellWord(spec.name)}\`.`,
    retryAfterMs,
  };
}
