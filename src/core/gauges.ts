import type { Step } from "./step.js";

const GAUGES = ["gpu", "host", "signs"] as const;
export type GaugeName = (typeof GAUGES)[number];

/**
 * Counts the readings of one source, which are taken one at a time. GPUs and the host are read
 * apart, so that a GPU tool that hangs does not hold up work that needs no GPU.
 */
export interface Gauge {
  started: number;
  startedAtMs: number;
  finished: number;
  finishedAtMs: number;
  /** Readings go on until this one has come in. */
  needed: number;
  /** No grant or eviction is decided before this one has. */
  decisive: number;
}

/** For each gauge, the first reading that will have started after some moment. */
export type ReadMark = Record<GaugeName, number>;

/** A grant is decided on a reading no older than this. */
const FRESH_MS = 500;

export const newGauge = (): Gauge => ({
  started: 0,
  startedAtMs: -Infinity,
  finished: 0,
  finishedAtMs: -Infinity,
  needed: 1,
  decisive: 1,
});

/** Asks for new readings of the given gauges, and returns the mark that they will reach. */
export function readAgain(step: Step, names: readonly GaugeName[]): ReadMark {
  const mark = { gpu: 0, host: 0, signs: 0 };
  for (const name of names) {
    const gauge = step.state.gauges[name];
    mark[name] = gauge.needed = gauge.started + 1;
  }
  return mark;
}

/** The same, for readings that could spare someone an eviction: every decision waits for them. */
export function readBeforeDeciding(step: Step, names: readonly GaugeName[]): ReadMark {
  const mark = readAgain(step, names);
  for (const name of names) step.state.gauges[name].decisive = mark[name];
  return mark;
}

export const hasReached = (gauges: Record<GaugeName, Gauge>, mark: ReadMark): boolean =>
  GAUGES.every((name) => gauges[name].finished >= mark[name]);

/** Whether these gauges are fit to act on. If they are not, new readings are on their way. */
export function ensureFresh(step: Step, names: readonly GaugeName[]): boolean {
  return names.map((name) => readIfOlder(step, name, FRESH_MS)).every(Boolean);
}

/** Whether the gauge's last reading is younger than `maxAgeMs`; if not, asks for one. */
export function readIfOlder(step: Step, name: GaugeName, maxAgeMs: number): boolean {
  const gauge = step.state.gauges[name];
  const isOld = step.nowMs >= gauge.finishedAtMs + maxAgeMs;
  if (isOld) gauge.needed = Math.max(gauge.needed, gauge.finished + 1);
  return !isOld && gauge.finished >= gauge.decisive;
}

export function startReads(step: Step, periodsMs: Record<GaugeName, number>): void {
  for (const name of GAUGES) {
    const gauge = step.state.gauges[name];
    if (gauge.started > gauge.finished) continue;
    if (gauge.needed > gauge.finished || step.isDue(gauge.finishedAtMs + periodsMs[name])) {
      gauge.started += 1;
      gauge.startedAtMs = step.nowMs;
      step.effects.push({ type: "read", gauge: name });
    }
  }
}

export function finishRead(step: Step, name: GaugeName): void {
  const gauge = step.state.gauges[name];
  gauge.finished = gauge.started;
  gauge.finishedAtMs = step.nowMs;
}
