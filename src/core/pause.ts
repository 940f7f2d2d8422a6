import { formatDuration } from "../common/format.js";
import type { Problem } from "../common/problem.js";
import { requestStop } from "./barrier.js";
import { refuseCallers } from "./callers.js";
import type { PoolId } from "./claim.js";
import { labelOf } from "./hardware.js";
import { jobsNeeding, type Pause, type State } from "./state.js";
import type { Step } from "./step.js";
import type { Holder } from "./workload.js";

/** The pause on one device; with no device, the pause on the whole machine. */
export const pauseOf = (state: State, device: PoolId | null = null): Pause | undefined =>
  state.pauses.find((pause) => pause.device === device);

export function pausedProblem(state: State, pools: PoolId[], nowMs: number): Problem {
  const pause = pauseOf(state) ?? pools.map((pool) => pauseOf(state, pool)).find(Boolean);
  const device = state.devices.find(({ uuid }) => uuid === pause?.device);
  const leftMs = (pause?.untilMs ?? Infinity) - nowMs;
  const until = leftMs === Infinity ? "" : ` for another ${formatDuration(leftMs)}`;
  return {
    code: "paused",
    message: `${device ? labelOf(device) : "hotdesk"} is paused${until}.`,
    hint: "Run `hotdesk resume`.",
    retryAfterMs: leftMs === Infinity ? 60_000 : leftMs,
  };
}

export const isOnAnyOf = ({ lease }: Holder, devices: string[] | null): boolean =>
  devices === null || devices.some((uuid) => lease.devices.includes(uuid) || lease.measured.get(uuid));

export function beginPause(step: Step, devices: string[] | null, forMs: number): void {
  const { state, nowMs } = step;
  const targets: (string | null)[] = devices ?? [null];
  const others = state.pauses.filter(({ device }) => !targets.includes(device));
  state.pauses = step.changes.pauses = [
    ...others,
    ...targets.map((device) => ({ device, untilMs: nowMs + forMs })),
  ];
  for (const holder of state.holders) {
    if (holder.kind !== "model" || !isOnAnyOf(holder, devices)) continue;
    refuseCallers(
      step,
      holder,
      pausedProblem(state, devices ?? [], nowMs),
      ({ onConflict }) => onConflict !== null,
    );
    requestStop(step, holder, { reason: "evicted", message: "for a pause" });
  }
}

export function endPauses(step: Step, ends: (pause: Pause) => boolean): void {
  const { state } = step;
  const staying = state.pauses.filter((pause) => !ends(pause));
  if (staying.length === state.pauses.length) return;
  state.pauses = step.changes.pauses = staying;
  for (const model of state.models.values()) {
    model.wantsPreload =
      (model.spec.preload && !model.wasStopped) || jobsNeeding(state, model.spec.name).length > 0;
    model.evictedIdleSinceMs = undefined;
  }
}
