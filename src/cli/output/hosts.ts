import type { HostJson, HostsJson } from "../../api/answers.js";
import { formatDuration, formatMib, plural, shortCardName } from "../../common/format.js";
import { sum } from "../../common/numbers.js";
import { joinPresent } from "./print.js";
import { table } from "./table.js";

function stateOf({ alive, paused, shut_down, heard_at }: HostJson): string {
  if (alive) return paused ? "paused" : "alive";
  const silence = formatDuration(Date.now() - Date.parse(heard_at));
  return shut_down ? `shut down ${silence} ago` : `silent ${silence}`;
}

function cardsOf({ gpus }: HostJson): string {
  const names = gpus.map(({ name }) => shortCardName(name));
  const counted = [...new Set(names)].map(
    (name) => `${names.filter((one) => one === name).length} × ${name}`,
  );
  return counted.join(", ") || "-";
}

function rowOf(host: HostJson): string[] {
  const { name, self, alive, gpus, budget, running, queued, models, orphans } = host;
  const vram = (key: "free_mib" | "total_mib") => formatMib(sum(gpus, (gpu) => gpu[key] ?? 0));
  const loaded = models.flatMap((model) => (model.loaded ? model.name : [])).join(", ");
  const use = [
    gpus.length > 0 ? `${vram("free_mib")} of ${vram("total_mib")}` : "-",
    formatMib(budget.leased_memory_mib) +
      (budget.memory_mib === null ? "" : ` of ${formatMib(budget.memory_mib)}`),
    budget.cpus === null ? `${budget.leased_cpus}` : `${budget.leased_cpus} of ${budget.cpus}`,
    `${running}`,
    `${queued}`,
    joinPresent("; ", [
      loaded && `loaded: ${loaded}`,
      orphans.length > 0 && plural(orphans.length, "orphan"),
    ]),
  ];
  // A silent host's last figures may be out of date.
  return [self ? `${name} (this)` : name, stateOf(host), cardsOf(host), ...(alive ? use : [])];
}

export const hostsTable = (hosts: HostJson[]): string =>
  table([
    ["HOST", "STATE", "GPUS", "FREE VRAM", "LEASED MEMORY", "LEASED CPUS", "RUNNING", "QUEUED", "NOTE"],
    ...hosts.map(rowOf),
  ]);

export const leftOutNotice = (names: string[] = []): string =>
  names.length > 0 ? `Hosts left out because their \`fleet.secret\` differs: ${names.join(", ")}.` : "";

export const renderHosts = ({ hosts, hosts_left_out, fleet_error }: HostsJson): string =>
  joinPresent("\n\n", [hostsTable(hosts), leftOutNotice(hosts_left_out), fleet_error]);
