/** Asks for readings of the hardware. */

import { type ReadMark, SENSORS, type SensorName, sensorsOf } from "../state/sensors.js";
import type { Step } from "../state/step.js";
import type { Workload } from "../state/workload.js";

/** A grant is decided on a reading no older than this. */
const FRESH_MS = 500;

/** Asks for new readings of the given sensors, and returns the mark that they will reach. */
export function readAgain(step: Step, names: readonly SensorName[]): ReadMark {
  const mark = { gpu: 0, host: 0, sessions: 0 };
  for (const name of names) {
    const sensor = step.state.sensors[name];
    mark[name] = sensor.needed = sensor.started + 1;
  }
  return mark;
}

/** Like `readAgain`, for readings that could spare someone an eviction: every decision waits for them. */
export function readBeforeDeciding(step: Step, names: readonly SensorName[]): ReadMark {
  const mark = readAgain(step, names);
  for (const name of names) step.state.sensors[name].decisive = mark[name];
  return mark;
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

/** Whether the readings are fresh enough to grant or evict for this waiter. If not, new ones are asked for. */
export function hasFreshReadings(step: Step, { claim, task }: Workload): boolean {
  // The models that a job needs may need a GPU where the job does not.
  const names: SensorName[] = task?.needs.length ? ["gpu", "host"] : sensorsOf(claim);
  return names.map((name) => readIfOlder(step, name, FRESH_MS)).every(Boolean);
}
