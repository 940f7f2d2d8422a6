import { formatList, plural } from "../common/format.js";
import { cpuBudgetOf, managedDevices } from "../core/index.js";
import { OWN_QUOTA } from "../drivers/cgroups/parents.js";
import type { Runtime } from "../drivers/runtime.js";
import { hasSwap, NO_SWAP_ACCOUNT } from "../system/swap.js";
import { type CheckResult, error, type Finding, lacking, type Machine, ok, warning } from "./finding.js";

export function checkCgroups({ drivers: { parents } }: Machine): CheckResult {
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
    !memory &&
      hasSwap() &&
      !where("memory")?.limitsSwap &&
      lacking("A job can swap past its --memory", NO_SWAP_ACCOUNT),
    cpu
      ? lacking("For plain processes, --cpus and the CPU budget are only counted", cpu)
      : ok(`--cpus and the CPU budget are enforced, through ${version("cpu")}.`),
  ];
}

export function checkContainers(machine: Machine): CheckResult {
  const all = Object.values(machine.drivers.runtimes);
  return [...all.flatMap((runtime) => checkRuntime(machine, runtime)), ...checkQuotas(machine, all)];
}

function checkQuotas({ drivers, state }: Machine, all: Runtime[]): Finding[] {
  const { capacity } = cpuBudgetOf(state);
  const findings: Finding[] = [];
  const quotas = new Map<string, string[]>(
    drivers.parents.lacks.cpu ? [] : [[OWN_QUOTA, ["plain processes"]]],
  );
  for (const runtime of capacity === Infinity ? [] : all) {
    const checkup = runtime.report();
    if (!checkup || checkup.lacks.cpu) continue;
    const { quota } = checkup;
    const lack = quota.obstacleTo(capacity);
    if (lack) findings.push(lacking(`Jobs in ${runtime.name} are not held to the CPU budget together`, lack));
    else quotas.set(quota.name, [...(quotas.get(quota.name) ?? []), runtime.name]);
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

function checkRuntime({ state }: Machine, runtime: Runtime): CheckResult {
  const { name, connection } = runtime;
  const checkup = runtime.report();
  if (!checkup) {
    const { fault } = connection.reading;
    const isUsed = state.runtimes.has(name);
    if (!isUsed && connection.isUninstalled) return [ok(`${name} is not installed.`)];
    return [
      (isUsed ? error : warning)(fault?.message ?? `${name} does not answer.`, fault?.hint ?? "Start it."),
    ];
  }
  const { summary, lacks, nvidiaFix } = checkup;
  const hasNvidia = managedDevices(state).some(({ vendor }) => vendor === "nvidia");
  return [
    ok(`${name} ${summary}.`),
    lacks.memory && lacking("--memory is only counted", lacks.memory),
    lacks.swap && lacking("A container can swap past its --memory", lacks.swap),
    lacks.cpu && lacking("--cpus and the CPU budget are only counted", lacks.cpu),
    hasNvidia &&
      nvidiaFix &&
      warning(`${name} has no way to pass an NVIDIA card into a container.`, nvidiaFix),
  ];
}
