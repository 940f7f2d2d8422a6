/** What follows when an attempt fails, and the budget that keeps a dying model from evicting others. */

import { formatDuration, shellWord } from "../common/format.js";
import type { Problem } from "../common/problem.js";
import { requestStop } from "./barrier.js";
import { refuseCallers } from "./callers.js";
import { restoreCardCount } from "./card-count.js";
import { isCard } from "./claim.js";
import type { EventOf, OutOfMemory } from "./events.js";
import { leasesOn } from "./ledger.js";
import { type Model, modelOf, type State } from "./state.js";
import type { Step } from "./step.js";
import { type Holder, isEnding } from "./workload.js";

const MAX_FAILURES = 3;
const WINDOW_MS = 10 * 60_000;

export function noteFailure(
  step: Step,
  holder: Holder,
  { message, exitCode, outOfMemory, isRetryable, memoryKill }: EventOf<"failed">,
): void {
  // Those who waited for a wake that failed get a fresh launch.
  const launching = holder.state === "starting" && !holder.lease.slumber;
  const model = modelOf(step.state, holder);
  const getsMoreCards = Boolean(outOfMemory) && restoreCardCount(step, holder);
  const retry =
    model && launching
      ? getsMoreCards
        ? "spread"
        : chooseRetry(step.state, model, holder, outOfMemory, isRetryable)
      : undefined;
  if (model && launching) {
    // A retry on the same claim leaves this as it is, as a launch with its cards alone overrules the model's size.
    if (retry !== "same") model.needsCardsAlone = retry === "alone";
    model.wasRetried = retry === "same" || (retry !== undefined && model.wasRetried === true);
  }
  if (model && !isEnding(holder) && !retry) recordFailure(model, message, step.nowMs);
  requestStop(step, holder, {
    reason: memoryKill
      ? "oom_killed"
      : outOfMemory
        ? "gpu_out_of_memory"
        : launching
          ? "launch_failed"
          : "failed",
    message: {
      alone: `${holder.name} ran out of GPU memory, and is tried once more with its cards to itself.`,
      spread: `${holder.name} ran out of GPU memory, and is tried once more on more cards.`,
      same: `${holder.name} is tried once more. ${message}`,
      none: message,
    }[retry ?? "none"],
    drain: false,
    ...(exitCode !== undefined && { exitCode }),
  });
  if (retry && model) for (const caller of model.callers) caller.sinceMs = step.nowMs;
  else if (launching && model) {
    const hint = outOfMemory
      ? "Lower its context, choose a smaller file, or give it more `vram` or `gpus`."
      : `See its output with \`hotdesk logs ${shellWord(holder.name)}\`.`;
    refuseCallers(step, holder, { code: "launch_failed", message, hint });
  }
}

/** `same`: on the same claim. `alone`: with its cards to itself. A launch gets each at most once. */
function chooseRetry(
  state: State,
  model: Model,
  holder: Holder,
  outOfMemory: OutOfMemory | undefined,
  isRetryable = false,
): "same" | "alone" | undefined {
  if (isRetryable && !model.wasRetried) return "same";
  return outOfMemory && couldHaveMore(state, model, holder, outOfMemory) ? "alone" : undefined;
}

/** Whether a launch that ran out of memory shared a card, or was held to a size that was only our guess. */
function couldHaveMore(
  state: State,
  { spec, needsCardsAlone }: Model,
  holder: Holder,
  lack: OutOfMemory,
): boolean {
  const { portions, provisional, bestEffort } = holder.lease;
  if (needsCardsAlone || bestEffort || holder.claim.vram === "whole") return false;
  const wasHeldToGuess = spec.sizesItself === true && provisional === "estimate";
  const isShared = (pool: string) =>
    lack === "card" && [...leasesOn(state, pool).keys()].some((other) => other !== holder && !other.pinned);
  return portions.some(({ pool, whole }) => isCard(pool) && (isShared(pool) || (!whole && wasHeldToGuess)));
}

export function noteQuarantine(step: Step, holder: Holder, { message }: EventOf<"quarantined">): void {
  const model = modelOf(step.state, holder);
  if (model && !isEnding(holder)) recordFailure(model, message, step.nowMs);
  requestStop(step, holder, { reason: "quarantined", message, drain: false });
}

export function recordFailure(model: Model, message: string, nowMs: number): void {
  model.failures = [...model.failures, { atMs: nowMs, message }].slice(-MAX_FAILURES);
}

export function budgetProblem({ failures, spec }: Model, nowMs: number): Problem | undefined {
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
