import type { Pause } from "../state/state.js";
import type { Step } from "../state/step.js";
import { evictForPause } from "./evict.js";
import { reconsiderPreload } from "./preload.js";

export function beginPause(step: Step, devices: string[] | null, forMs: number): void {
  const { state, nowMs } = step;
  const targets: (string | null)[] = devices ?? [null];
  const others = state.pauses.filter(({ device }) => !targets.includes(device));
  state.pauses = step.changes.pauses = [
    ...others,
    ...targets.map((device) => ({ device, untilMs: nowMs + forMs })),
  ];
  evictForPause(step, devices);
}

export function endPauses(step: Step, ends: (pause: Pause) => boolean): void {
  const { state } = step;
  const staying = state.pauses.filter((pause) => !ends(pause));
  if (staying.length === state.pauses.length) return;
  state.pauses = step.changes.pauses = staying;
  for (const model of state.models.values()) reconsiderPreload(state, model);
}
