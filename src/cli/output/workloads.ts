/** The daemon's answers, for people. */
import type {
  ClaimJson,
  DetailsJson,
  HostJson,
  ModelJson,
  UseJson,
  WhyJson,
  WorkloadJson,
} from "../../api/answers.js";
import { formatDuration, formatMib, plural, shellWord } from "../../common/format.js";
import { table } from "./print.js";

export function describeClaim({ gpus, vram_mib, memory_mib, cpus }: ClaimJson): string {
  const cards = gpus && gpus > 1 ? ` on each of ${gpus} GPUs` : "";
  const parts = [
    vram_mib || (gpus && vram_mib === 0)
      ? `${formatMib(vram_mib)} VRAM${cards}`
      : gpus && plural(gpus, "whole GPU"),
    memory_mib && `${formatMib(memory_mib)} memory`,
    cpus && plural(cpus, "CPU"),
  ];
  return parts.filter(Boolean).join(", ") || "nothing";
}

export function renderModels(models: ModelJson[], hosts: HostJson[]): string {
  const elsewhere = hosts
    .filter((host) => !host.self && host.alive && host.models.length > 0)
    .map((host) => `On ${host.name}: ${host.models.map(({ name }) => name).join(", ")}`)
    .join("\n");
  if (models.length === 0)
    return elsewhere
      ? `No models are configured on this host.\n${elsewhere}`
      : "No models are configured. Write a config with `hotdesk init`, or serve with --models-dir.";
  const rows = models.map((model) => {
    const notes = [
      model.cannot_start && `cannot start: see hotdesk why ${shellWord(model.name)}`,
      model.pinned && "pinned",
      model.preload && "preload",
      model.ttl_seconds && `ttl ${formatDuration(model.ttl_seconds * 1000)}`,
    ];
    const measured = model.size_source === "config" ? "" : ` (${model.size_source})`;
    const sizeText =
      model.size_source === "unknown" ? "not measured yet" : `${describeClaim(model.claim)}${measured}`;
    return [
      model.name,
      model.state,
      sizeText,
      model.aliases.join(", ") || "-",
      notes.filter(Boolean).join(", "),
    ];
  });
  const own = table([["NAME", "STATE", "SIZE", "ALIASES", "NOTE"], ...rows]);
  return elsewhere ? `${own}\n\n${elsewhere}` : own;
}

const describeUse = ({ vram_mib, memory_mib }: UseJson): string =>
  [vram_mib && `${formatMib(vram_mib)} VRAM`, memory_mib && `${formatMib(memory_mib)} memory`]
    .filter(Boolean)
    .join(", ");

const seconds = (count: number): string => formatDuration(count * 1000);

export function renderHistory({ workloads }: { workloads: WorkloadJson[] }): string {
  if (workloads.length === 0) return "Nothing has ended yet.";
  const hasOwners = workloads.some(({ owner }) => owner !== workloads[0]?.owner);
  const hasHosts = workloads.some(({ id }) => id.includes(":"));
  const rows = workloads.map(
    ({ id, kind, name, owner, host, project, reason, exit_code, started_at, ended_at }) => {
      const endedMs = Date.parse(ended_at ?? "");
      const ran = started_at ? formatDuration(endedMs - Date.parse(started_at)) : "-";
      return [
        id,
        kind,
        name,
        ...(hasOwners ? [owner] : []),
        ...(hasHosts ? [host] : []),
        project ?? "-",
        reason ?? "-",
        `${exit_code ?? "-"}`,
        ran,
        `${formatDuration(Date.now() - endedMs)} ago`,
      ];
    },
  );
  return table([
    [
      "ID",
      "KIND",
      "NAME",
      ...(hasOwners ? ["OWNER"] : []),
      ...(hasHosts ? ["HOST"] : []),
      "PROJECT",
      "REASON",
      "EXIT",
      "RAN",
      "ENDED",
    ],
    ...rows,
  ]);
}

export function renderWorkload(workload: DetailsJson): string {
  const isInFleet = workload.id.includes(":");
  const fields = {
    id: workload.id,
    kind: workload.kind,
    name: workload.name,
    owner: workload.owner,
    host: isInFleet ? workload.host : null,
    project: workload.project,
    priority: workload.priority || null,
    command: workload.command?.map(shellWord).join(" ") ?? null,
    folder: workload.cwd,
    image: workload.image && `${workload.image} (${workload.driver})`,
    link: workload.link,
    state: workload.state,
    reason: workload.reason,
    "exit code": workload.exit_code,
    claim: describeClaim(workload.claim),
    peak: describeUse(workload.peak),
    gpus: workload.gpus.join(", "),
    created: workload.created_at,
    started: workload.started_at,
    expires: workload.expires_at,
    ended: workload.ended_at,
  };
  const rows = Object.entries(fields).flatMap(([name, value]) =>
    value === null || value === "" ? [] : [[name, `${value}`]],
  );
  const attempts = workload.attempts.map(
    ({ number, host, waited_seconds, ran_seconds, reason, exit_code, peak }) => [
      isInFleet ? `${number} on ${host}` : `${number}`,
      seconds(waited_seconds),
      seconds(ran_seconds),
      reason,
      `${exit_code ?? "-"}`,
      describeUse(peak) || "not measured",
    ],
  );
  const past =
    attempts.length > 0 && table([["ATTEMPT", "WAITED", "RAN", "REASON", "EXIT", "PEAK"], ...attempts]);
  return [
    table(rows),
    past,
    [workload.message, workload.warning, ...(workload.notes ?? []), ...workload.advice]
      .filter(Boolean)
      .join("\n"),
  ]
    .filter(Boolean)
    .join("\n\n");
}

export const renderWhy = ({ message, hint }: WhyJson): string => (hint ? `${message}\n${hint}` : message);
