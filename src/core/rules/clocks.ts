/** Enforces time limits, and the idle and lifetime clocks of a session or a reservation. */

import { formatDuration } from "../../common/format.js";
import type { Problem } from "../../common/problem.js";
import { finalEndOf, idleEndOf, type Lapse, lapseOf, lifetimeEndOf } from "../policy/deadlines.js";
import { parksInPlaceOf } from "../policy/parking.js";
import type { IdleClock } from "../state/lease.js";
import { hasReached } from "../state/sensors.js";
import type { Step } from "../state/step.js";
import { type Holder, isSettling, nameOf, type Workload } from "../state/workload.js";
import { beginParking } from "./parking.js";
import { readAgain } from "./sensors.js";
import { requestStop } from "./stop.js";

export function runClocks(step: Step, holder: Holder): void {
  const lapse = holder.stop ? undefined : lapseOf(step.state, holder, step.nowMs);
  const clock = holder.lease.idle;
  if (!lapse) return;
  if (clock) warn(step, holder, clock, lapse);
  sendWarningSignal(step, holder);
  step.isDue(finalEndOf(holder));
  if (!step.isDue(lapse.atMs)) {
    delete clock?.lapseMark;
    return;
  }
  if (clock && lapse.reason === "session_idle_timeout" && !isProvenIdle(step, holder, clock)) return;
  const { reason } = lapse;
  if (parksInPlaceOf(step.state, holder, lapse, step.nowMs)) {
    const message = `after ${formatDuration(lapse.limitMs)} without activity, as another workload needs its resources`;
    beginParking(step, holder, { reason, message });
  } else requestStop(step, holder, { reason, message: describeLapse(holder, lapse) });
}

function sendWarningSignal(step: Step, holder: Holder): void {
  const { lease, task } = holder;
  const signal = task?.warningSignal;
  if (!signal || lease.endsAtMs === null || lease.signalledForMs === lease.endsAtMs) return;
  if (holder.phase.name !== "running" || !step.isDue(lease.endsAtMs - signal.beforeMs)) return;
  lease.signalledForMs = lease.endsAtMs;
  step.save(holder);
  step.emit({ type: "signal", token: lease.token, signal: signal.name, to: signal.to ?? "main" });
  const left = formatDuration(lease.endsAtMs - step.nowMs);
  step.note(holder, `It was sent ${signal.name}, ${left} before its time limit.`);
}

/** Work may have begun since the last reading, so an idle lease is read once more before it lapses. */
function isProvenIdle(step: Step, { lease }: Holder, clock: IdleClock): boolean {
  clock.lapseMark ??= readAgain(step, lease.devices.length > 0 ? ["gpu", "sessions"] : ["sessions"]);
  return (
    hasReached(step.state.sensors, clock.lapseMark) &&
    !clock.sample?.unknown &&
    clock.sample?.busySinceMs == null
  );
}

function describeLapse({ kind }: Holder, { reason, limitMs }: Lapse): string {
  const limit = formatDuration(limitMs);
  if (reason === "time_limit_exceeded") return `at its time limit of ${limit}`;
  if (reason === "session_max_lifetime_exceeded")
    return `at the end of its lifetime of ${limit}, however much it was used`;
  return `after ${limit} without activity. ${kind === "session" ? "Start" : "Reserve"} it again when you are back`;
}

/** Warns once before each lapse. A short limit gets its warning half way. */
function warn(step: Step, holder: Holder, clock: IdleClock, lapse: Lapse): void {
  const { atMs, reason, limitMs } = lapse;
  const { warnMs } = step.state.settings;
  const isShortened = clock.wantedSinceMs !== undefined && atMs === clock.wantedSinceMs + warnMs;
  if (!step.isDue(atMs - (isShortened ? warnMs : Math.min(warnMs, limitMs / 2)))) {
    delete clock.warning;
    return;
  }
  if (clock.warning?.reason === reason) return;
  const left = formatDuration(atMs - step.nowMs);
  const when = parksInPlaceOf(step.state, holder, lapse, step.nowMs)
    ? `${nameOf(holder)} will be parked in ${left}, or lapses if that fails`
    : `${nameOf(holder)} lapses in ${left}`;
  const extend = `\`hotdesk extend ${holder.id}`;
  const wanted = clock.wantedSinceMs === undefined ? "" : ", and another workload needs its resources";
  const message =
    reason === "session_idle_timeout"
      ? `${when}: it is idle${wanted}. Use it, or run ${extend}\`.`
      : `${when}, at the end of its lifetime. ${atMs < lifetimeEndOf(holder) ? `Run ${extend} 1h\` for more.` : "Save your work."}`;
  clock.warning = { reason, message };
  step.announce("warning", holder, message);
}

/** A request times out long before a session lapses, so its room counts as wanted for this long afterwards. */
const REQUEST_MEMORY_MS = 2 * 60_000;

export function setWanted(step: Step, holder: Holder, by: Workload | undefined): void {
  const { idle } = holder.lease;
  if (!idle || holder.phase.name === "parking" || isSettling(holder)) return;
  if (by?.kind === "model") idle.wantedUntilMs = step.nowMs + REQUEST_MEMORY_MS;
  const wanted = by !== undefined || !step.isDue(idle.wantedUntilMs ?? 0);
  if (wanted === (idle.wantedSinceMs !== undefined)) return;
  if (wanted) idle.wantedSinceMs = step.nowMs;
  else delete idle.wantedSinceMs;
  step.moved = true;
}

export function extensionProblem(
  workload: Workload,
  byMs: number | null,
  maxTimeMs: number,
): Problem | undefined {
  const { kind, task, lease, stop } = workload;
  const problem = (cause: string, hint: string): Problem => ({
    code: stop ? "not_live" : "invalid_request",
    message: `${nameOf(workload)} ${cause}.`,
    hint,
  });
  if (stop) return problem("is already stopping", "Start it again.");
  if (kind !== "job" && !lease) return problem("is still queued", "Its timeouts start only when it starts.");
  if (kind === "model" && byMs !== null)
    return problem(
      "is a model, so extend can only reset its idle timer",
      "Leave out the duration, or change its ttl.",
    );
  if (kind !== "job") return undefined;
  if (task?.timeLimitMs == null) return problem("has no time limit", "It runs until it ends.");
  if (byMs === null) return problem("is a job", "Say by how much, such as 1h.");
  if (task.timeLimitMs + byMs <= maxTimeMs) return undefined;
  return problem(
    `would exceed the longest time limit, ${formatDuration(maxTimeMs)}`,
    "Ask for less, or raise `jobs.maxTime`.",
  );
}

/** With no duration, extending counts as activity. With one, each limit but the lifetime moves by that much. */
export function extendLease(step: Step, holder: Holder, byMs: number | null): void {
  const { lease, task } = holder;
  const { nowMs } = step;
  if (holder.stop) return;
  if (lease.endsAtMs !== null) {
    const endsAtMs =
      byMs === null ? nowMs + (lease.idle ? (task?.timeLimitMs ?? 0) : 0) : lease.endsAtMs + byMs;
    lease.endsAtMs = Math.min(Math.max(lease.endsAtMs, endsAtMs), lifetimeEndOf(holder));
  }
  const clock = lease.idle;
  if (clock && byMs !== null) {
    const endMs = Math.max(nowMs, idleEndOf(step.state, clock, task?.clocks?.idleMs ?? Infinity));
    clock.keptUntilMs = (endMs < Infinity ? endMs : nowMs) + byMs;
    clock.firmUntilMs =
      clock.wantedSinceMs === undefined ? Math.max(nowMs, clock.firmUntilMs) + byMs : clock.keptUntilMs;
  }
  if (clock) clock.lastActiveAtMs = nowMs;
  if (lease.service) lease.service.lastActiveAtMs = nowMs;
  step.save(holder);
}
