import type { Rehearsal } from "../common/rehearsal.js";
import type { Config } from "../config/config.js";
import type { State } from "../core/index.js";
import type { AsModelUser } from "../daemon/launch/prepare.js";
import type { Limitation } from "../drivers/driver.js";
import type { Drivers, StoredAttempt } from "../drivers/drivers.js";

export const AREAS = [
  "config",
  "gpus",
  "budget",
  "cgroups",
  "containers",
  "models",
  "ports",
  "permissions",
  "disk",
  "leftovers",
  "fleet",
] as const;
export const LEVELS = ["ok", "warning", "error"] as const;

/** An `error` keeps something that was asked for from working. Every finding but an `ok` has a fix. */
export interface Finding {
  level: (typeof LEVELS)[number];
  message: string;
  fix: string | null;
}

/** A check's result, in which a falsy entry is a finding that does not apply. */
export type CheckResult = (Finding | false | 0 | "" | null | undefined)[];

export const ok = (message: string): Finding => ({ level: "ok", message, fix: null });
export const warning = (message: string, fix: string): Finding => ({ level: "warning", message, fix });
export const error = (message: string, fix: string): Finding => ({ level: "error", message, fix });
export const lacking = (consequence: string, { cause, fix }: Limitation): Finding =>
  warning(`${consequence}: ${cause}.`, fix);

/** The machine as a running daemon sees it, or as one would that was started here. */
export interface Machine {
  home: string;
  file: string | undefined;
  config: Config;
  /** Why the config file could not be loaded. */
  configError: string | null;
  state: State;
  drivers: Drivers;
  /** Where a running daemon's gateway listens. */
  daemon: { listen: string[] } | null;
  /** A running daemon's check of its fleet. */
  fleet?: (() => Promise<Finding[]>) | undefined;
  /** The user that models run as, on a system-wide daemon. */
  service: string | null;
  asModel: AsModelUser;
  /** The attempts that have a lease, each with its workload's ID. */
  attempts: (StoredAttempt & { id: number })[];
  rehearsals: Rehearsal[];
}
