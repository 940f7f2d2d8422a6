/** Each part of the daemon's share of the config. */

import { finiteOrNull } from "../common/numbers.js";
import type { Settings, Task } from "../core/index.js";
import type { Recipe } from "../engines/recipe.js";
import type { Address } from "../system/ports.js";

export interface DaemonConfig {
  hostName: string;
  settings: Settings;
  killAfterMs: { ofJob: number; ofOther: number };
  logLimits: { eachBytes: number; totalBytes: number };
  keepEnvironmentMs: number;
  /** The limit for one job or session, on a system-wide daemon. */
  maxProcesses: number | "auto" | "off";
  probeTimeoutMs: number;
  checkpointTimeoutMs: number;
  recipes: Recipe[];
  /** A submission's defaults and upper limits. */
  defaults: {
    memoryMib: number;
    centiCpus: number;
    timeMs: number;
    maxTimeMs: number;
    idleMs: number;
    maxMs: number;
  };
}

export const sessionClocksOf = ({ defaults }: DaemonConfig): Task["clocks"] => ({
  idleMs: finiteOrNull(defaults.idleMs),
  maxMs: finiteOrNull(defaults.maxMs),
});

export interface GatewayOptions {
  /** `off` lets other machines in without a key. */
  apiKeys: string[] | "off";
  /** Asks for a token even with no `apiKeys`. Tokens are always taken as keys. */
  requireToken: boolean;
  allowedHosts: string[];
  allowedOrigins: string[];
  maxBodyBytes: number;
  maxWaitingBytes: number;
  maxWaiting: number;
  keepAliveMs: number;
}

export interface ControlOptions {
  address: Address | "default" | "off";
  /** Where browsers reach the dashboard, if not at `address`, as behind a reverse proxy. */
  url: string | null;
}

export interface FleetOptions {
  /** Valkey's URL, which may hold a password. */
  url: string;
  name: string;
  /** The gateway's URL, as its peers reach it. `null` is where it listens. */
  advertise: string | null;
  secret: string;
  heartbeatMs: number;
  expiryMs: number;
  allowRoot: boolean;
  /** By key: a digest of each setting that ought to be alike on every host. */
  fingerprints: Record<string, string>;
}
