import type { Step } from "./step.js";

const SENSORS = ["gpu", "host", "sessions"] as const;
export type SensorName = (typeof SENSORS)[number];

/**
 * Counts the readings of one source, which are taken one at a time. GPUs and the host are read
 * apart, so that a GPU tool that hangs does not hold up work that needs no GPU.
 */
export interface Sensor {
  started: number;
  startedAtMs: number;
  finished: number;
  finishedAtMs: number;
  /** Readings go on until this one has come in. */
  needed: number;
  /** No grant or eviction is decided before this one has. */
  decisive: number;
}

/** For each sensor, the first reading that will have started after some moment. */
export type ReadMark = Record<SensorName, number>;

/** A grant is decided on a reading no older than this. */
const FRESH_MS = 500;

export const newSensor = (): Sensor => ({
  started: 0,
  startedAtMs: -Infinity,
  finished: 0,
  finishedAtMs: -Infinity,
  needed: 1,
  decisive: 1,
});

/** Asks for new readings of the given sensors, and returns the mark that they will reach. */
export function readAgain(step: Step, names: readonly SensorName[]): ReadMark {
  const mark = { gpu: 0, host: 0, sessions: 0 };
  for (const name of names) {
    const sensor = step.state.sensors[name];
    mark[name] = sensor.needed = sensor.started + 1;
  }
  return mark;
}

/** The same, for readings that could spare someone an eviction: every decision waits for them. */
export function readBeforeDeciding(step: Step, names: readonly SensorName[]): ReadMark {
  const mark = readAgain(step, names);
  for (const name of names) step.state.sensors[name].decisive = mark[name];
  return mark;
}

export const hasReached = (sensors: Record<SensorName, Sensor>, mark: ReadMark): boolean =>
  SENSORS.every((name) => sensors[name].finished >= mark[name]);

/** Whether these sensors are fit to act on. If they are not, new readings are on their way. */
export function ensureFresh(step: Step, names: readonly SensorName[]): boolean {
  return names.map((name) => readIfOlder(step, name, FRESH_MS)).every(Boolean);
}

/** Whether the sensor's last reading is younger than `maxAgeMs`; if not, asks for one. */
export function readIfOlder(step: Step, name: SensorName, maxAgeMs: number): boolean {
  const sensor = step.state.sensors[name];
  const isOld = step.nowMs >= sensor.finishedAtMs + maxAgeMs;
  if (isOld) sensor.needed = Math.max(sensor.needed, sensor.finished + 1);
  return !isOld && sensor.finished >= sensor.decisive;
}

export function startReads(step: Step, periodsMs: Record<SensorName, number>): void {
  for (const name of SENSORS) {
    const sensor = step.state.sensors[name];
    if (sensor.started > sensor.finished) continue;
    if (sensor.needed > sensor.finished || step.isDue(sensor.finishedAtMs + periodsMs[name])) {
      sensor.started += 1;
      sensor.startedAtMs = step.nowMs;
      step.effects.push({ type: "read", sensor: name });
    }
  }
}

export function finishRead(step: Step, name: SensorName): void {
  const sensor = step.state.sensors[name];
  sensor.finished = sensor.started;
  sensor.finishedAtMs = step.nowMs;
}
