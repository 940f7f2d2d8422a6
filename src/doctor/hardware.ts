import { availableParallelism } from "node:os";
import { cpuBudgetOf, type Figure, memoryBudgetOf } from "../core/budget.js";
import { MEMORY } from "../core/claim.js";
import { formatList, formatMib, plural } from "../core/format.js";
import { type Device, isReadable, labelOf } from "../core/hardware.js";
import { ledgerOf } from "../core/ledger.js";
import { straySelectors } from "../core/selectors.js";
import { type Budget, managedDevices } from "../core/state.js";
import { unreadVendors } from "../hardware/gpus.js";
import { error, type Finding, type Machine, ok, warning } from "./finding.js";

export function checkGpus(machine: Machine): Finding[] {
  const { state } = machine;
  const findings = [
    ...state.faults.map(({ message, lasting }) =>
      error(
        message,
        lasting
          ? "Mend the GPU driver, which may take a reboot."
          : "Run that tool by hand. If it is only slow, raise `gpus.probeTimeout`.",
      ),
    ),
    ...unreadVendors(state).map(({ name, tool }) =>
      warning(
        `There is an ${name.toUpperCase()} card, and no ${tool} to read it with.`,
        `To use that card, put ${tool} on the daemon's PATH.`,
      ),
    ),
    ...managedDevices(state).flatMap((device) => checkCard(machine, device)),
    ...straySelectors(state).map((message) => warning(message, "Correct it, or take it out.")),
  ];
  return findings.length > 0 ? findings : [ok("There is no GPU to hand out, so models claim host memory.")];
}

function checkCard({ state, daemon, attempts }: Machine, device: Device): Finding[] {
  const label = `${labelOf(device)} (${device.name})`;
  const account = ledgerOf(state).get(device.uuid);
  if (device.unified) return [ok(`${label} shares the host's memory.`)];
  if (!account || !isReadable(device))
    return [error(`${label} gives no memory figures.`, "Mend its driver, or list it under `gpus.exclude`.")];
  const findings = [
    ok(
      `${label} can lease ${formatMib(account.capacity)}, and has ${formatMib(account.foreign)} in foreign use.`,
    ),
  ];
  const { foreign, foreignCompute, tolerates } = account;
  if (foreign > tolerates.foreign || foreignCompute > tolerates.compute) {
    const named = (device.processes ?? [])
      .filter(({ token }) => token === undefined)
      .slice(0, 5)
      .map(({ name, pid }) => `${name} (pid ${pid})`);
    const isOurs =
      !daemon && attempts.size > 0 ? "Start the daemon, as it may be work of its own. Otherwise end" : "End";
    findings.push(
      warning(
        `No one can have all of ${labelOf(device)}, as ${formatMib(foreign)} is taken${named.length > 0 ? ` by ${formatList(named)}` : ""}.`,
        `${isOurs} that, put it on the ledger with \`hotdesk adopt --pid\`, or raise \`gpus.foreignTolerance\`.`,
      ),
    );
  }
  if (!device.processes?.every(({ usedMib }) => usedMib !== null))
    findings.push(
      warning(
        `${labelOf(device)} does not say which process uses what, so foreign use is an estimate.`,
        "State the `vram` of each model. In a container, run the daemon with --pid=host.",
      ),
    );
  return findings;
}

export function checkBudget({ state }: Machine): Finding[] {
  const { host, settings } = state;
  const cpus = (centiCpus: number) => plural(centiCpus / 100, "CPU");
  const foreignMib = ledgerOf(state).get(MEMORY)?.foreign ?? 0;
  const memory = memoryBudgetOf(state);
  return [
    describe("memory", settings.memoryBudget, memory, host?.totalMib ?? 0, formatMib),
    describe("cpus", settings.cpuBudget, cpuBudgetOf(state), availableParallelism() * 100, cpus),
    ...(foreignMib > memory.capacity / 2
      ? [
          warning(
            `${formatMib(foreignMib)} of that memory is in foreign use.`,
            "End what takes it, or state `budget.memory`.",
          ),
        ]
      : []),
  ];
}

function describe(
  key: string,
  budget: Budget,
  { capacity, ceiling, setBy }: Figure,
  machine: number,
  format: (amount: number) => string,
): Finding {
  const source =
    setBy !== "host"
      ? `what ${setBy} has`
      : ceiling < machine
        ? "a limit that is set above the daemon"
        : "what the machine has";
  if (budget === "off") return ok(`budget.${key} is off, so there is no limit.`);
  if (budget === "auto") {
    const reserve = ceiling > capacity ? `, less a reserve of ${format(ceiling - capacity)}` : "";
    const message = `budget.${key} is ${format(capacity)}: ${source} (${format(ceiling)})${reserve}.`;
    return capacity > 0 ? ok(message) : error(message, `State \`budget.${key}\`.`);
  }
  const message = `budget.${key} is ${format(capacity)}, from the config`;
  return capacity > ceiling
    ? warning(`${message}. That is more than ${source} (${format(ceiling)}).`, "Lower it, or write auto.")
    : ok(`${message}.`);
}
