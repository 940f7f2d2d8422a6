/** Keeps each driver's jobs, together, within the CPU budget. */
import { cpuBudgetOf } from "../core/budget.js";
import type { State } from "../core/state.js";
import type { Containers } from "./containers.js";
import type { Parts } from "./parts.js";

export class Quotas {
  private readonly told = new Set<string>();

  constructor(
    private readonly parts: Parts,
    private readonly containers: Containers,
  ) {}

  /** It costs nothing while the budget stays as it is. */
  follow(state: State): void {
    if (!state.host) return;
    const { capacity } = cpuBudgetOf(state);
    this.parts.drivers.parents.holdTo(capacity);
    for (const driver of this.containers.used) {
      void driver.holdTo(capacity).then((lack) => {
        if (!lack || capacity === Infinity || this.told.has(lack.cause)) return;
        this.told.add(lack.cause);
        this.parts.journal.warn(
          `Jobs in ${driver.name} are not held to the CPU budget together: ${lack.cause}. ${lack.fix}`,
        );
      });
    }
  }
}
