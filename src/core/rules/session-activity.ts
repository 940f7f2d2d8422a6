/** Tells whether a person is working in a session or a reservation, or whether it is merely alive. */

import { sum } from "../../common/numbers.js";
import { NOISE_MIB, type SessionActivity } from "../state/hardware.js";
import type { IdleClock } from "../state/lease.js";
import type { State } from "../state/state.js";
import type { Step } from "../state/step.js";
import type { Holder } from "../state/workload.js";
import { finishRead } from "./sensors.js";

/** Computing counts once it has gone on this long, or for half of a shorter idle limit. */
const SUSTAINED_MS = 60_000;
const BUSY_CPU = 0.5;
const BUSY_GPU_PERCENT = 10;
/** CPU time comes in ticks, so a shorter span says little. */
const LEAST_SPAN_MS = 200;
const SAVE_PERIOD_MS = 60_000;

export function takeSessionActivity(step: Step, sessions: ReadonlyMap<string, SessionActivity>): void {
  finishRead(step, "sessions");
  for (const holder of step.state.holders) {
    const [clock, found] = [holder.lease.idle, sessions.get(holder.lease.token)];
    if (!clock || !found || holder.stop) continue;
    const activeAtMs = Math.max(
      found.workAtMs ?? -Infinity,
      computes(step, holder, clock, found) ? step.nowMs : -Infinity,
    );
    if (activeAtMs <= clock.lastActiveAtMs) continue;
    clock.lastActiveAtMs = Math.min(activeAtMs, step.nowMs);
    if (step.nowMs - (clock.savedAtMs ?? holder.lease.grantedAtMs) < SAVE_PERIOD_MS) continue;
    clock.savedAtMs = step.nowMs;
    step.save(holder);
  }
}

function computes(
  { state, nowMs }: Step,
  holder: Holder,
  clock: IdleClock,
  { cpuMs, unknown }: SessionActivity,
): boolean {
  const { lease, task, kind } = holder;
  const last = clock.sample;
  if (last && nowMs - last.atMs < LEAST_SPAN_MS) {
    last.unknown = unknown;
    return false;
  }
  const vramMib = sum(lease.devices, (uuid) => lease.measured.get(uuid) ?? 0);
  const onCpu = last?.cpuMs != null && cpuMs !== null && cpuMs - last.cpuMs > BUSY_CPU * (nowMs - last.atMs);
  const busySinceMs =
    onCpu || keepsGpuBusy(state, holder, last?.atMs ?? nowMs)
      ? (last?.busySinceMs ?? last?.atMs ?? nowMs)
      : null;
  clock.sample = { atMs: nowMs, cpuMs, vramMib, busySinceMs, unknown };
  // A reservation has no terminal, so it counts as activity that its owner starts or ends something on the card.
  if (kind === "reservation" && Math.abs(vramMib - (last?.vramMib ?? 0)) > NOISE_MIB) return true;
  return (
    busySinceMs !== null &&
    nowMs - busySinceMs >= Math.min(SUSTAINED_MS, (task?.clocks?.idleMs ?? Infinity) / 2)
  );
}

/** A card's single utilization figure counts for this holder only if no one else can be the cause. */
function keepsGpuBusy(state: State, holder: Holder, sinceMs: number): boolean {
  return state.devices.some(({ uuid, utilizationPercent, processes }) => {
    const own = processes?.filter(({ token }) => token === holder.lease.token) ?? [];
    if (own.some(({ busyPercent }) => busyPercent !== undefined))
      return sum(own, ({ busyPercent }) => busyPercent ?? 0) >= BUSY_GPU_PERCENT;
    if ((utilizationPercent ?? 0) < BUSY_GPU_PERCENT || !holder.lease.measured.get(uuid)) return false;
    const mayBeBusy = ({ lease: { service, measured } }: Holder) =>
      measured.get(uuid) && (!service || service.inFlight > 0 || service.lastActiveAtMs >= sinceMs);
    const hasForeignUse = (state.foreign.get(uuid)?.computeMib ?? 0) > state.settings.foreignToleranceMib;
    return !hasForeignUse && ![...state.holders].some((other) => other !== holder && mayBeBusy(other));
  });
}
