/**
 * The one teardown path. After `requestStop` has closed a workload to new requests, the steps are always: drain, end
 * the processes, read the hardware again, release the lease, and record the end.
 */

import type { Problem } from "../../common/problem.js";
import { describeStop } from "../explain/stops.js";
import { isRequeuedAsLost } from "../policy/parking.js";
import { MEMORY } from "../state/claim.js";
import type { EndReason } from "../state/end.js";
import { countedOn } from "../state/lease.js";
import { hasReached, sensorsOf } from "../state/sensors.js";
import { modelOf } from "../state/state.js";
import type { Step } from "../state/step.js";
import { transition } from "../state/transition.js";
import type { Holder, StopRequest, Workload } from "../state/workload.js";
import { awaitMemory } from "./attribution.js";
import { holdForRestart } from "./kernel-restarts.js";
import { overrunBeside } from "./overrun.js";
import { beginParking } from "./parking.js";
import { noteCardGivenUp } from "./preload.js";
import { finish, queueSuccessor } from "./queue.js";
import { readAgain } from "./sensors.js";
import { learnSize } from "./sizes.js";
import { beginSuspension } from "./suspension.js";
import { requeue } from "./tasks.js";

const MAX_RETRY_DELAY_MS = 30_000;

const MAY_LACK_VRAM = new Set<EndReason>(["failed", "launch_failed", "gpu_out_of_memory"]);

export function advanceStop(step: Step, holder: Holder): void {
  const { phase, lease } = holder;
  if (phase.name === "stuck" && step.isDue(phase.retryAtMs)) {
    phase.retryAtMs = Infinity;
    endProcesses(step, holder, phase.stop);
  }
  if (phase.name !== "draining") return;
  const { stop, drain, queue } = phase;
  const { inFlight = 0, renders = false } = lease.service ?? {};
  if (inFlight > 0 && !((drain.cuts || !renders) && step.isDue(drain.untilMs))) return;
  const parks = lease.parking?.awaitsUnpark || typeof modelOf(step.state, holder)?.spec.sleep !== "object";
  if (drain.thenSuspend && inFlight === 0 && (parks ? beginParking : beginSuspension)(step, holder, stop))
    return;
  if (lease.parking) lease.parking.awaitsUnpark = false;
  transition(step, holder, { name: "stopping", lease, stop });
  if (queue) queueSuccessor(step, holder, queue);
  endProcesses(step, holder, stop);
}

function endProcesses(step: Step, { name, lease }: Holder, stop: StopRequest): void {
  const crashed = ["failed", "oom_killed", "gpu_out_of_memory", "quarantined"].includes(stop.reason);
  const cause: Problem = {
    code: crashed ? "engine_error" : "model_stopped",
    message: describeStop(name, stop),
    hint: `Send the request again.${crashed ? "" : " `sharing.drain` sets how long a request may take to finish."}`,
  };
  step.emit({ type: "end", token: lease.token, cause, final: stop.explicit ?? false });
}

/** The stop request, if a teardown is under way. At any other time, a teardown's result is a late one. */
const stopUnderWay = ({ phase }: Holder): StopRequest | undefined =>
  phase.name === "stopping" || (phase.name === "stuck" && phase.retryAtMs === Infinity)
    ? phase.stop
    : undefined;

export function noteGone(step: Step, holder: Holder, exitCode: number | undefined): void {
  const stop = stopUnderWay(holder);
  if (!stop) return;
  stop.exitCode ??= exitCode;
  const mark = readAgain(step, sensorsOf(holder.claim));
  transition(step, holder, { name: "releasing", lease: holder.lease, stop, mark });
}

export function noteSurvived(step: Step, holder: Holder, obstacle: string): void {
  const stop = stopUnderWay(holder);
  if (!stop) return;
  const tries = failedTeardownsOf(holder);
  const retryAtMs = step.nowMs + Math.min(1000 * 2 ** tries, MAX_RETRY_DELAY_MS);
  transition(step, holder, {
    name: "stuck",
    lease: holder.lease,
    stop,
    obstacle,
    tries: tries + 1,
    retryAtMs,
  });
  if (tries > 0) return;
  const message = `${holder.name} is stuck, and keeps its lease: ${obstacle}.`;
  step.report("error", holder, message, stop.forWaiter);
  step.notify("stuck", holder, message);
}

export const failedTeardownsOf = ({ phase }: Workload): number => (phase.name === "stuck" ? phase.tries : 0);

/**
 * Releases each lease whose hardware has been read since its processes went. A failed reading counts too, but hands
 * nothing on: no one is granted room on a card until it has been read.
 */
export function releaseConfirmed(step: Step): void {
  for (const holder of step.state.holders) {
    const { phase } = holder;
    if (phase.name === "releasing" && hasReached(step.state.sensors, phase.mark))
      release(step, holder, phase.stop);
  }
}

function release(step: Step, holder: Holder, stop: StopRequest): void {
  const { state } = step;
  const { id, name, attempts, lease, task } = holder;
  learnSize(step, holder);
  for (const { uuid, unified } of state.devices) {
    if (unified) awaitMemory(step, MEMORY, lease.peak.get(uuid) ?? 0);
    else awaitMemory(step, uuid, countedOn(lease, uuid));
  }
  noteCardGivenUp(step, holder, stop);
  holdForRestart(step, holder, stop);
  if (state.machineFault?.code === "storage_failed" && task?.start === "daemon")
    step.note(
      holder,
      "The state folder could not be written as it ended, so its log may lack its last output.",
    );
  if (isRequeuedAsLost(holder, stop)) {
    const news = `${stop.message} It is queued again without using a retry, to start from the beginning, and is not parked again.`;
    step.note(holder, news);
    step.notify("warning", holder, news);
  }
  const cause = MAY_LACK_VRAM.has(stop.reason) ? overrunBeside(step, holder) : undefined;
  if (cause) {
    step.note(holder, cause);
    stop.message += `${stop.message.includes("\n") ? "\n" : " "}${cause}`;
  }
  const { reason, exitCode = null, unstarted = false } = stop;
  const end = { reason, message: describeStop(name, stop), exitCode, atMs: step.nowMs };
  step.changes.attempts.push({ id, name, number: attempts, lease, end, unstarted });
  step.emit({ type: "released", token: lease.token });
  step.report("stopped", holder, `${name} has exited, and its lease is released.`, stop.forWaiter);
  if (!requeue(step, holder, stop)) finish(step, holder, end);
}
