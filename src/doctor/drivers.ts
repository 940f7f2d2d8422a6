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
        "Outside containers, --memory and --cpus are not enforced, and child processes are tracked without a cgroup, so some may be missed",
        tree,
      ),
    ];
  return [
    tree
      ? lacking("Child processes are tracked without a cgroup, so some may be missed", tree)
      : ok("Each workload runs in a cgroup of its own."),
    memory
      ? lacking("Outside containers, --memory is not enforced", memory)
      : ok(`--memory is enforced, through ${version("memory")}.`),
    !memory &&
      hasSwap() &&
      !where("memory")?.limitsSwap &&
      lacking("A job can swap past its --memory", NO_SWAP_ACCOUNT),
    cpu
      ? lacking("Outside containers, --cpus and the CPU budget are not enforced", cpu)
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
    if (lack) findings.push(lacking(`Jobs in ${runtime.name} can together exceed the CPU budget`, lack));
    else quotas.set(quota.name, [...(quotas.get(quota.name) ?? []), runtime.name]);
  }
  const sharers = [...quotas].map(([quota, names]) => `${formatList(names)} in ${quota}`);
  if (quotas.size > 1)
    findings.push(
      warning(
        `The CPU quotas are separate, at ${plural(capacity / 100, "CPU")} each: ${sharers.join("; ")}. Together their jobs can exceed the budget.`,
        "Give each job --cpus, which keeps the total within the budget, or use only one driver.",
      ),
    );
  else if ([...quotas.values()].flat().length > 1) findings.push(ok(`One CPU quota covers ${sharers[0]}.`));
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
    lacks.memory && lacking("--memory is not enforced", lacks.memory),
    lacks.swap && lacking("A container can swap past its --memory", lacks.swap),
    lacks.cpu && lacking("--cpus and the CPU budget are not enforced", lacks.cpu),
    hasNvidia &&
      nvidiaFix &&
      warning(`${name} has no way to pass an NVIDIA GPU into a container.`, nvidiaFix),
  ];
}
