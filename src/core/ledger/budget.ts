/** How much of the host's memory and CPU can be leased, and why that much. */

import { clamp } from "../../common/numbers.js";
import type { RuntimeName } from "../state/containers.js";
import type { Budget } from "../state/settings.js";
import type { State } from "../state/state.js";

export interface HostBudget {
  /** `Infinity` if the budget is off. */
  capacity: number;
  /** The size of the host or of a container runtime in use, whichever is smallest. `setBy` says which. */
  ceiling: number;
  setBy: "host" | RuntimeName;
}

function figureOf(
  state: State,
  budget: Budget,
  host: number,
  unit: "memoryMib" | "centiCpus",
  reserveOf: (ceiling: number) => number,
): HostBudget {
  let least: Omit<HostBudget, "capacity"> = { ceiling: host, setBy: "host" };
  for (const [setBy, runtime] of state.runtimes)
    if (runtime[unit] < least.ceiling) least = { ceiling: runtime[unit], setBy };
  const auto = Math.max(0, least.ceiling - reserveOf(least.ceiling));
  return { ...least, capacity: budget === "off" ? Infinity : budget === "auto" ? auto : budget };
}

export const memoryBudgetOf = (state: State): HostBudget =>
  figureOf(state, state.settings.memoryBudget, state.host?.limitMib ?? 0, "memoryMib", (mib) =>
    clamp(Math.round(mib / 10), 1024, 4096),
  );

export const cpuBudgetOf = (state: State): HostBudget =>
  figureOf(state, state.settings.cpuBudget, state.host?.limitCentiCpus ?? 0, "centiCpus", (centiCpus) =>
    centiCpus >= 400 ? 100 : 0,
  );
