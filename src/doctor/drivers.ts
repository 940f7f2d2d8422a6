import { cpuBudgetOf } from "../core/budget.js";
import { formatList, plural } from "../core/format.js";
import { managedDevices } from "../core/state.js";
import { ContainerDriver } from "../drivers/container/driver.js";
import { type Facts, lackOf } from "../drivers/container/facts.js";
import { SHARED_QUOTA } from "../drivers/container/parent.js";
import { NO_SWAP_ACCOUNT } from "../drivers/process/confinement.js";
import { cdiSpecs } from "../hardware/cdi.js";
import { findProgram } from "../system/programs.js";
import { hasSwap } from "../system/swap.js";
import { error, type Finding, lacking, type Machine, ok, warning } from "./finding.js";

export function checkCgroups({ drivers: { parents } }: Machine): Finding[] {
  const { tree, memory, cpu } = parents.lacks;
  const where = (use: "tree" | "memory" | "cpu") => parents.cgroupOf(use, "jobs", "");
  const version = (use: "memory" | "cpu") => `cgroups ${where(use)?.isUnified ? "v2" : "v1"}`;
  if (tree && memory && cpu)
    return [
      lacking(
        "For plain processes, --memory and --cpus are only counted, and trees are found by ancestry, which is weaker",
        tree,
      ),
    ];
  return [
    tree
      ? lacking("Process trees are found by ancestry, which is weaker", tree)
      : ok("Each attempt gets a cgroup of its own."),
    memory
      ? lacking("For plain processes, --memory is only counted", memory)
      : ok(`--memory is enforced, through ${version("memory")}.`),
    ...(!memory && hasSwap() && !where("memory")?.limitsSwap
      ? [lacking("A job can swap past its --memory", NO_SWAP_ACCOUNT)]
      : []),
    cpu
      ? lacking("For plain processes, --cpus and the CPU budget are only counted", cpu)
      : ok(`--cpus and the CPU budget are enforced, through ${version("cpu")}.`),
  ];
}

/** Those that have more to tell than whether they answer. */
export const engineApiRuntimesOf = ({ drivers }: Machine): ContainerDriver[] =>
  Object.values(drivers.runtimes).filter((runtime) => runtime instanceof ContainerDriver);

export function checkContainers(machine: Machine): Finding[] {
  const all = engineApiRuntimesOf(machine);
  return [...all.flatMap((driver) => checkRuntime(machine, driver)), ...checkQuotas(machine, all)];
}

function checkQuotas({ drivers, state }: Machine, all: ContainerDriver[]): Finding[] {
  const { capacity } = cpuBudgetOf(state);
  const findings: Finding[] = [];
  const quotas = new Map<string, string[]>(
    drivers.parents.lacks.cpu ? [] : [[SHARED_QUOTA, ["plain processes"]]],
  );
  for (const { name, parent, connection } of capacity === Infinity ? [] : all) {
    if (!parent || connection.fault || !connection.facts?.enforces.cpu) continue;
    const lack = parent.obstacleTo(capacity);
    if (lack) findings.push(lacking(`Jobs in ${name} are not held to the CPU budget together`, lack));
    else quotas.set(parent.quota, [...(quotas.get(parent.quota) ?? []), name]);
  }
  const sharers = [...quotas].map(([quota, names]) => `${formatList(names)} in ${quota}`);
  if (quotas.size > 1)
    findings.push(
      warning(
        `The CPU quotas are separate, at ${plural(capacity / 100, "CPU")} each: ${sharers.join("; ")}. Together their jobs can pass the budget.`,
        "State --cpus for each job, which keeps the sum within it, or keep to one driver.",
      ),
    );
  else if ([...quotas.values()].flat().length > 1) findings.push(ok(`One CPU quota holds ${sharers[0]}.`));
  return findings;
}

function checkRuntime(machine: Machine, { name, connection }: ContainerDriver): Finding[] {
  const { fault, facts } = connection;
  const isUsed = machine.state.runtimes.has(name);
  if (fault || !facts) {
    if (!isUsed && connection.isUninstalled) return [ok(`${name} is not installed.`)];
    return [
      (isUsed ? error : warning)(fault?.message ?? `${name} does not answer.`, fault?.hint ?? "Start it."),
    ];
  }
  const traits = [facts.isRootless && "rootless", !facts.isLocal && "in a virtual machine"].filter(Boolean);
  const { memory, swap, cpu } = facts.enforces;
  return [
    ok(
      `${name} ${facts.version} answers at ${connection.api.socket}${traits.length > 0 ? ` (${traits.join(", ")})` : ""}.`,
    ),
    !memory && lacking("--memory is only counted", lackOf(name, facts, "memory")),
    memory &&
      !swap &&
      hasSwap() &&
      lacking("A container can swap past its --memory", lackOf(name, facts, "swap")),
    !cpu && lacking("--cpus and the CPU budget are only counted", lackOf(name, facts, "cpu")),
    checkToolkit(machine, name, facts),
  ].flatMap((finding) => finding || []);
}

function checkToolkit({ state }: Machine, name: string, { isLocal, isPodman }: Facts): Finding | undefined {
  if (!isLocal || !managedDevices(state).some(({ vendor }) => vendor === "nvidia")) return undefined;
  const hasCdi = cdiSpecs().includes("nvidia.com/gpu");
  if (hasCdi || (!isPodman && findProgram("nvidia-container-runtime-hook"))) return undefined;
  return warning(
    `${name} has no way to pass an NVIDIA card into a container.`,
    `Install the NVIDIA Container Toolkit, and ${isPodman ? "run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`" : "restart docker"}.`,
  );
}
