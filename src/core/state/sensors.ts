import type { Claim } from "./claim.js";

export const SENSORS = ["gpu", "host", "sessions"] as const;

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
  /** Readings go on until the one with this number has come in. */
  needed: number;
  /** No grant or eviction is decided before the reading with this number has come in. */
  decisive: number;
}

/** For each sensor, the first reading that will have started after some moment. */
export type ReadMark = Record<SensorName, number>;

export const newSensor = (): Sensor => ({
  started: 0,
  startedAtMs: -Infinity,
  finished: 0,
  finishedAtMs: -Infinity,
  needed: 1,
  decisive: 1,
});

export const hasReached = (sensors: Record<SensorName, Sensor>, mark: ReadMark): boolean =>
  SENSORS.every((name) => sensors[name].finished >= mark[name]);

/** The sensors that decisions about this claim depend on. */
export const sensorsOf = (claim: Claim): SensorName[] => (claim.gpus === 0 ? ["host"] : ["gpu", "host"]);
