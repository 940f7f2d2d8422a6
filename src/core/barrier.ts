/**
 * The one teardown path. Everything else only records an intent with `requestStop`; the steps are
 * always: close the door, drain, end the attempt, read the hardware again, release, record.
 */

import type { Problem } from "../common/problem.js";
import { MEMORY } from "./claim.js";
import { awaitMemory, countedOn } from "./foreign.js";
import { hasReached, readAgain } from "./gauges.js";
import { noteGivenUp } from "./models.js";
import { overrunBeside } from "./overrun.js";
import { finish, sensorsOf } from "./queue.js";
import { holdForRestart } from "./restarts.js";
import { learnSize } from "./sizes.js";
import { beginSleep } from "./sleep.js";
import { modelOf } from "./state.js";
import type { Step } from "./step.js";
import { requeue } from "./tasks.js";
import { type EndReason, type Holder, isEnding, type StopRequest, satisfiesAfter } from "./workload.js";

const MAX_RETRY_DELAY_MS = 30_000;

/** For these the intent's message is a sentence. For the others it says why the workload is stopped. */
const ENDS_BY_ITSELF = new Set<EndReason>([
  "completed",
  "failed",
  "launch_failed",
  "oom_killed",
  "gpu_out_of_memory",
  "quarantined",
  "lost",
  "unknown",
]);

const MAY_LACK_VRAM = new Set<EndReason>(["failed", "launch_failed", "gpu_out_of_memory"]);

type Intent = Pick<
  StopRequest,
  "reason" | "message" | "forWaiter" | "exitCode" | "explicit" | "unstarted" | "toSleep"
> & {
  drain?: boolean;
};

/** The first reason stands, unless it might not have ended it. A later intent can only hurry. */
export function requestStop(step: Step, holder: Holder, { drain = true, ...intent }: Intent): void {
  const { settings } = step.state;
  const drainMs = drain ? (modelOf(step.state, holder)?.spec.drainMs ?? settings.drainMs) : 0;
  const earlier = holder.stop?.step;
  const draining = earlier?.name === "drain" ? earlier : { untilMs: Infinity, cuts: false };
  const limit = { untilMs: Math.min(step.nowMs + drainMs, draining.untilMs), cuts: !drain || draining.cuts };
  if (holder.stop && isEnding(holder)) {
    if (intent.explicit && !holder.stop.explicit) {
      holder.stop.explicit = true;
      // It would have been queued again, so this is what ends it.
      if (holder.stop.unstarted)
        Object.assign(holder.stop, { reason: intent.reason, message: intent.message });
      step.save(holder);
    }
    if (earlier?.name === "drain") Object.assign(earlier, limit);
    if (earlier?.name === "retry") earlier.atMs = step.nowMs;
    return;
  }
  const launching = holder.state === "starting";
  holder.stop = { ...intent, step: { name: "drain", ...limit }, tries: 0 };
  holder.state = "stopping";
  step.save(holder);
  step.emit({ type: "close", token: holder.lease.token });
  const { reason, message, forWaiter } = intent;
  if (ENDS_BY_ITSELF.has(reason)) step.report(satisfiesAfter(reason) ? "stopping" : "error", holder, message);
  else if (launching)
    step.report("cancelled", holder, `Cancelled the launch of ${holder.name} ${message}.`, forWaiter);
  else if (intent.toSleep)
    step.report("stopping", holder, `Putting ${holder.name} to sleep ${message}.`, forWaiter);
  else step.report("stopping", holder, `Stopping ${holder.name} ${message}.`, forWaiter);
}

export function cancelDrain(step: Step, holder: Holder): void {
  delete holder.stop;
  holder.state = "running";
  step.save(holder);
  step.emit({ type: "open", token: holder.lease.token });
  step.report("ready", holder, `${holder.name} stays loaded after all.`);
}

export function describeStop(
  name: string,
  { reason, message }: Pick<StopRequest, "reason" | "message">,
): string {
  return ENDS_BY_ITSELF.has(reason) ? message : `${name} was stopped ${message}.`;
}

export function advanceStop(step: Step, holder: Holder): void {
  const { stop, lease } = holder;
  if (!stop) return;
  const { inFlight = 0, renders = false } = lease.service ?? {};
  const drained =
    stop.step.name === "drain" &&
    (inFlight === 0 || ((stop.step.cuts || !renders) && step.isDue(stop.step.untilMs)));
  if (!drained && !(stop.step.name === "retry" && step.isDue(stop.step.atMs))) return;
  if (stop.toSleep && inFlight === 0 && beginSleep(step, holder, stop)) return;
  delete stop.toSleep;
  stop.step = { name: "end" };
  const crashed = ["failed", "oom_killed", "gpu_out_of_memory", "quarantined"].includes(stop.reason);
  const cause: Problem = {
    code: crashed ? "engine_error" : "model_stopped",
    message: describeStop(holder.name, stop),
    hint: crashed
      ? "Send the request again."
      : "Send the request again. `sharing.drain` sets how long one may run on.",
  };
  step.emit({ type: "end", token: lease.token, cause, final: stop.explicit ?? false });
}

export function noteGone(step: Step, holder: Holder, exitCode: number | undefined): void {
  if (holder.stop?.step.name !== "end") return;
  if (exitCode !== undefined) holder.stop.exitCode ??= exitCode;
  holder.state = "stopping";
  holder.stop.step = { name: "read", mark: readAgain(step, sensorsOf(holder.claim)) };
}

export function noteSurvived(step: Step, holder: Holder, obstacle: string): void {
  const { stop } = holder;
  if (stop?.step.name !== "end") return;
  stop.step = { name: "retry", atMs: step.nowMs + Math.min(1000 * 2 ** stop.tries++, MAX_RETRY_DELAY_MS) };
  stop.obstacle = obstacle;
  if (holder.state === "stuck") return;
  holder.state = "stuck";
  step.save(holder);
  const message = `${holder.name} is stuck, and keeps its lease: ${obstacle}.`;
  step.report("error", holder, message, stop.forWaiter);
  step.notify("stuck", holder, message);
}

/**
 * Releases what has been read again since it went. A failed reading ends the lease too, but hands
 * nothing on: no one is granted room on a card until it has been read.
 */
export function releaseConfirmed(step: Step): void {
  const { state } = step;
  for (const holder of state.holders) {
    const { stop, lease } = holder;
    if (stop?.step.name !== "read" || !hasReached(state.sensors, stop.step.mark)) continue;
    learnSize(step, holder);
    for (const { uuid, unified } of state.devices) {
      if (unified) awaitMemory(step, MEMORY, lease.peak.get(uuid) ?? 0);
      else awaitMemory(step, uuid, countedOn(lease, uuid));
    }
    state.holders.delete(holder);
    noteGivenUp(step, holder, stop);
    holdForRestart(step, holder, stop);
    if (state.machineFault?.code === "storage_failed" && holder.task?.start === "daemon")
      step.note(
        holder,
        "The state folder could not be written as it ended, so its log may lack its last output.",
      );
    const cause = MAY_LACK_VRAM.has(stop.reason) ? overrunBeside(step, holder) : undefined;
    if (cause) {
      step.note(holder, cause);
      stop.message += `${stop.message.includes("\n") ? "\n" : " "}${cause}`;
    }
    const end = {
      reason: stop.reason,
      message: describeStop(holder.name, stop),
      exitCode: stop.exitCode ?? null,
    };
    step.changes.attempts.push({ ...holder, end: { ...end, atMs: step.nowMs } });
    step.emit({ type: "released", token: lease.token });
    step.report("stopped", holder, `${holder.name} is gone, and its lease is released.`, stop.forWaiter);
    if (!requeue(step, holder, stop)) finish(step, holder, end);
  }
}
