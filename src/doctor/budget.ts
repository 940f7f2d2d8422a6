import { availableParallelism } from "node:os";
import { formatMib, plural } from "../common/format.js";
import {
  type Budget,
  cpuBudgetOf,
  type HostBudget,
  ledgerOf,
  MEMORY,
  memoryBudgetOf,
} from "../core/index.js";
import { type CheckResult, error, type Finding, type Machine, ok, warning } from "./finding.js";

export function checkBudget({ state }: Machine): CheckResult {
  const { host, settings } = state;
  const cpus = (centiCpus: number) => plural(centiCpus / 100, "CPU");
  const foreignMib = ledgerOf(state).get(MEMORY)?.foreign ?? 0;
  const memory = memoryBudgetOf(state);
  return [
    describe("memory", settings.memoryBudget, memory, host?.totalMib ?? 0, formatMib),
    describe("cpus", settings.cpuBudget, cpuBudgetOf(state), availableParallelism() * 100, cpus),
    foreignMib > memory.capacity / 2 &&
      warning(
        `${formatMib(foreignMib)} of that memory is in foreign use, by programs outside hotdesk.`,
        "Stop those programs, or set `budget.memory`.",
      ),
  ];
}

function describe(
  key: string,
  budget: Budget,
  { capacity, ceiling, setBy }: HostBudget,
  machine: number,
  format: (amount: number) => string,
): Finding {
  const source =
    setBy !== "host"
      ? `what ${setBy} has`
      : ceiling < machine
        ? "a limit on the daemon's cgroup or container"
        : "what the machine has";
  if (budget === "off") return ok(`budget.${key} is off, so there is no limit.`);
  if (budget === "auto") {
    const reserve = ceiling > capacity ? `, less a reserve of ${format(ceiling - capacity)}` : "";
    const message = `budget.${key} is ${format(capacity)}: ${source} (${format(ceiling)})${reserve}.`;
    return capacity > 0 ? ok(message) : error(message, `Set \`budget.${key}\` in the config.`);
  }
  const message = `budget.${key} is ${format(capacity)}, from the config`;
  return capacity > ceiling
    ? warning(`${message}. That is more than ${source} (${format(ceiling)}).`, "Lower it, or write auto.")
    : ok(`${message}.`);
}
