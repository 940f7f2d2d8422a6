import type { Settings } from "../core/state.js";
import type { Task } from "../core/workload.js";
import type { Drivers } from "../drivers/drivers.js";
import type { Recipe } from "../engines/recipe.js";
import type { Metrics } from "../metrics/prometheus.js";
import type { Notifier } from "../notify/notifier.js";
import type { Logs } from "../store/logs.js";
import type { Store } from "../store/store.js";
import type { Users } from "../users/users.js";
import type { Journal } from "./journal.js";

/** What a daemon is made of. */
export interface Parts {
  store: Store;
  logs: Logs;
  journal: Journal;
  drivers: Drivers;
  notifier: Notifier;
  users: Users;
  metrics: Metrics;
}

export interface DaemonConfig {
  hostName: string;
  settings: Settings;
  killAfterMs: number;
  probeTimeoutMs: number;
  recipes: Recipe[];
  /** For what a submission leaves unsaid, and the most that it may ask. */
  defaults: {
    memoryMib: number;
    centiCpus: number;
    timeMs: number;
    maxTimeMs: number;
    idleMs: number;
    maxMs: number;
  };
}

const orNull = (ms: number): number | null => (ms === Infinity ? null : ms);

export const sessionClocksOf = ({ defaults }: DaemonConfig): Task["clocks"] => ({
  idleMs: orNull(defaults.idleMs),
  maxMs: orNull(defaults.maxMs),
});
