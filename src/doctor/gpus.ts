import { formatList, formatMib, plural } from "../common/format.js";
import { describeEffectOnParking } from "../common/rehearsal.js";
import {
  type Device,
  describeXid,
  isReadable,
  labelOf,
  ledgerOf,
  nameableDevices,
  straySelectors,
} from "../core/index.js";
import { unreadVendors } from "../hardware/gpus.js";
import { type CheckResult, error, type Finding, type Machine, ok, warning } from "./finding.js";

export function checkGpus(machine: Machine): CheckResult {
  const { state } = machine;
  const findings = [
    ...state.faults.map(({ message, lasting }) =>
      error(
        message,
        lasting
          ? "Fix the GPU driver, which may take a reboot."
          : "Run nvidia-smi or rocm-smi by hand. If it is only slow, raise `gpus.probeTimeout`.",
      ),
    ),
    ...unreadVendors(state).map(({ label, fix }) =>
      warning(`There is an ${label} GPU that cannot be read.`, fix),
    ),
    ...nameableDevices(state).flatMap((device) => [
      ...checkCard(machine, device),
      ...checkDriver(machine, device),
      ...checkVulkan(machine, device),
    ]),
    ...straySelectors(state).map((message) => warning(message, "Correct it in the config, or remove it.")),
  ];
  return findings.length > 0 ? findings : [ok("There is no GPU to use, so models run in host memory.")];
}

function checkCard({ state, daemon, attempts }: Machine, device: Device): Finding[] {
  const label = `${labelOf(device)} (${device.name})`;
  const account = ledgerOf(state).get(device.uuid);
  if (device.namedOnly)
    return [ok(`${label} is used only by work that names it with \`device\`: ${device.namedOnly}.`)];
  const limit = device.sharedLimitMib ? `, of which it may use ${formatMib(device.sharedLimitMib)}` : "";
  if (device.unified) return [ok(`${label} shares the host's memory${limit}.`)];
  if (!account || !isReadable(device))
    return [
      error(`${label} does not report its memory use.`, "Fix its driver, or list it under `gpus.exclude`."),
    ];
  const findings = [
    ok(
      `${label} can lease ${formatMib(account.capacity)}, and has ${formatMib(account.foreign)} in foreign use.`,
    ),
  ];
  const { foreign, foreignCompute, tolerates } = account;
  if (foreign > tolerates.foreign || foreignCompute > tolerates.compute) {
    const named = (device.processes ?? [])
      .filter(({ token }) => token === undefined)
      .sort((a, b) => (b.usedMib ?? 0) - (a.usedMib ?? 0))
      .slice(0, 5)
      .map(({ name, pid }) => `${name} (pid ${pid})`);
    const isOurs =
      !daemon && attempts.length > 0
        ? "Start the daemon, as this may be its own work. Otherwise stop"
        : "Stop";
    findings.push(
      warning(
        `${labelOf(device)} cannot be given out as a whole GPU, as ${formatMib(foreign)} is taken${named.length > 0 ? ` by ${formatList(named)}` : ""}.`,
        `${isOurs} the program that uses the memory, track it with \`hotdesk adopt --pid\`, or raise \`gpus.foreignTolerance\`.`,
      ),
    );
  }
  if (!device.processes?.every(({ usedMib }) => usedMib !== null))
    findings.push(
      warning(
        `${labelOf(device)} does not report memory use by process, so foreign use is an estimate.`,
        "Set the `vram` of each model. In a container, run the daemon with --pid=host.",
      ),
    );
  return findings;
}

function checkDriver({ state, rehearsals }: Machine, device: Device): CheckResult {
  if (device.vendor !== "nvidia" || device.namedOnly) return [];
  const label = labelOf(device);
  const xid = state.xidErrors.get(device.uuid);
  const rehearsal = rehearsals.find(
    ({ uuid, driverVersion }) => uuid === device.uuid && driverVersion === device.driverVersion,
  );
  const checksThat = (wanted: string) => rehearsal?.checks.filter(({ result }) => result === wanted) ?? [];
  const [[failure], unsupported] = [checksThat("failed"), checksThat("unsupported").map(({ name }) => name)];
  const but =
    unsupported.length > 0
      ? `, except for ${formatList(unsupported)}, which the driver does not support`
      : "";
  return [
    device.exclusive &&
      ok(`${label} is in exclusive compute mode, so it is given to one workload at a time.`),
    xid &&
      warning(
        `${label} has had ${plural(xid.count, "driver error")}, the last ${describeXid(xid.last)}.`,
        "See the kernel's log: dmesg | grep Xid.",
      ),
    failure
      ? warning(
          `${label} failed \`hotdesk doctor --gpu\` with this driver. ${failure.message}`,
          `${describeEffectOnParking(checksThat("failed"))} Fix the cause, and run \`hotdesk doctor --gpu\` again. Add --json for a bug report.`,
        )
      : ok(
          rehearsal
            ? `${label} has passed \`hotdesk doctor --gpu\` with driver ${device.driverVersion}${but}.`
            : `${label} has not been tested with this driver. Test it with \`hotdesk doctor --gpu\`.`,
        ),
  ];
}

/** NVIDIA's cards are mostly used through CUDA, and a machine's only GPU needs no choosing. */
function checkVulkan({ state }: Machine, device: Device): Finding[] {
  const { vendor, namedOnly, vulkanIndex } = device;
  if (vendor === "nvidia" || namedOnly || state.devices.length === 1 || typeof vulkanIndex === "number")
    return [];
  const consequence = vulkanIndex === null ? "runs on the CPU" : "may use a different GPU";
  return [
    warning(
      `Vulkan does not list ${labelOf(device)}, so a Vulkan program with a lease on it ${consequence}.`,
      "If you use Vulkan, install its loader and Mesa's drivers, and restart the daemon.",
    ),
  ];
}
