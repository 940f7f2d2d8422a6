/** `hotdesk doctor`: each check looks at one area, and changes nothing that runs. */
import { messageOf } from "../common/problem.js";
import { VERSION } from "../system/version.js";
import { checkBudget } from "./budget.js";
import { checkCgroups, checkContainers } from "./drivers.js";
import { type AREAS, type CheckResult, error, type Finding, type Machine, warning } from "./finding.js";
import { checkGpus } from "./gpus.js";
import { checkLeftovers } from "./leftovers.js";
import { checkConfig, checkModels, checkPorts } from "./models.js";
import { checkDisk, checkPermissions } from "./storage.js";

type Area = (typeof AREAS)[number];

const CHECKS: Record<Area, (machine: Machine) => CheckResult | Promise<CheckResult>> = {
  config: checkConfig,
  gpus: checkGpus,
  budget: checkBudget,
  cgroups: checkCgroups,
  containers: checkContainers,
  models: checkModels,
  ports: checkPorts,
  permissions: checkPermissions,
  disk: checkDisk,
  leftovers: checkLeftovers,
  fleet: ({ config, fleet }) =>
    fleet?.() ?? [
      config.fleet && warning("The fleet can be checked only while the daemon runs.", "Run `hotdesk serve`."),
    ],
};

export interface Diagnosis {
  version: string;
  daemon: boolean;
  findings: (Finding & { area: Area })[];
}

/** The caller has to check the container runtimes first, as their last readings are used. */
export async function diagnose(machine: Machine): Promise<Diagnosis> {
  const byArea = Object.entries(CHECKS).map(async ([area, check]) => {
    const findings = await (async () => check(machine))().catch((cause) => [
      error(`This could not be checked: ${messageOf(cause)}.`, "Fix that, and run `hotdesk doctor` again."),
    ]);
    return findings.flatMap((finding) => (finding ? { area: area as Area, ...finding } : []));
  });
  return { version: VERSION, daemon: machine.daemon !== null, findings: (await Promise.all(byArea)).flat() };
}
