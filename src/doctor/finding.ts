import type { Config } from "../config/config.js";
import type { Rehearsal, State } from "../core/index.js";
import type { Look } from "../daemon/launch/prepare.js";
import type { Lack } from "../drivers/driver.js";
import type { Drivers } from "../drivers/drivers.js";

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

/** An `error` keeps something that was asked for from working. Only what is `ok` has no fix. */
export interface Finding {
  level: (typeof LEVELS)[number];
  message: string;
  fix: string | null;
}

export const ok = (message: string): Finding => ({ level: "ok", message, fix: null });
export const warning = (message: string, fix: string): Finding => ({ level: "warning", message, fix });
export const error = (message: string, fix: string): Finding => ({ level: "error", message, fix });
export const lacking = (consequence: string, { cause, fix }: Lack): Finding =>
  warning(`${consequence}: ${cause}.`, fix);

/** The machine as a running daemon sees it, or as one would that was started here. */
export interface Machine {
  home: string;
  file: string | undefined;
  config: Config;
  /** Why the file is not the config. */
  configError: string | null;
  state: State;
  drivers: Drivers;
  /** Where a running daemon's gateway listens. */
  daemon: { listen: string[] } | null;
  /** What a running daemon finds of its fleet. */
  fleet?: (() => Promise<Finding[]>) | undefined;
  /** Whom models run as, on a system-wide daemon. */
  service: string | null;
  look: Look;
  /** The attempts that are on record, with the ID of each. */
  attempts: ReadonlyMap<string, number>;
  rehearsals: Rehearsal[];
}
