/** Decides whether a failed launch is tried again, and records failures against the model's launch budget. */

import { shellWord } from "../../common/format.js";
import { leasesOn } from "../ledger/ledger.js";
import { recordFailure } from "../policy/launch-budget.js";
import { isCard } from "../state/claim.js";
import type { EventOf, OutOfMemory } from "../state/events.js";
import type { Model } from "../state/model.js";
import { modelOf, type State } from "../state/state.js";
import type { Step } from "../state/step.js";
import { type Holder, isEnding } from "../state/workload.js";
import { refuseCallers } from "./queue.js";
import { restoreCardCount } from "./sizes.js";
import { requestStop } from "./stop.js";

export function noteFailure(
  step: Step,
  holder: Holder,
  { message, exitCode, outOfMemory, isRetryable, memoryKill }: EventOf<"failed">,
): void {
  // A failed wake is no failed launch: its callers keep waiting, and get a fresh launch.
  const launching = holder.phase.name === "starting";
  const model = modelOf(step.state, holder);
  const getsMoreCards = Boolean(outOfMemory) && restoreCardCount(step, holder);
  const retry =
    model && launching
      ? getsMoreCards
        ? "spread"
        : chooseRetry(step.state, model, holder, outOfMemory, isRetryable)
      : undefined;
  if (model && launching) {
    // A retry on the same claim keeps `needsCardsAlone`, as a launch with its cards alone overrules the model's size.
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
      alone: `${holder.name} ran out of GPU memory, and is tried once more with its GPUs to itself.`,
      spread: `${holder.name} ran out of GPU memory, and is tried once more on more GPUs.`,
      same: `${holder.name} is tried once more. ${message}`,
      none: message,
    }[retry ?? "none"],
    drain: false,
    exitCode,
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

/** Whether a launch that ran out of memory shared a card, or was held to a size that was only an estimate. */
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
