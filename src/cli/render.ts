/** The daemon's answers, for people. */
import type { ClaimJson, GpuJson, ModelJson, StatusJson, WhyJson, WorkloadJson } from "../api/types.js";
import { formatDuration, formatMib, plural } from "../core/format.js";
import { table } from "./output.js";

const gib = (mib: number): string => (mib / 1024).toFixed(1);
const since = (time: string): string =>
  formatDuration(Math.round((Date.now() - Date.parse(time)) / 1000) * 1000).replace("ms", "s");
const until = (time: string): string => formatDuration(Date.parse(time) - Date.now());
const indexOf = ({ index, slice }: GpuJson): string => (slice === null ? `${index}` : `${index}:${slice}`);

function bar(leased: number, foreign: number, total: number): string {
  const width = (process.stdout.columns ?? 100) < 100 ? 10 : 24;
  const cells = (amount: number) => Math.min(width, Math.round((amount / Math.max(1, total)) * width));
  return "█"
    .repeat(cells(leased))
    .padEnd(cells(leased + foreign), "▒")
    .padEnd(width, "░");
}

function gpuRow(gpu: GpuJson): string[] {
  const { total_mib, leased_mib, foreign_mib, free_mib } = gpu;
  const label = `GPU ${indexOf(gpu)}  ${gpu.name.replace(/^NVIDIA (GeForce )?/, "")}`;
  if (gpu.unified) return [label, "", "shares the host's memory"];
  if (total_mib === null || foreign_mib === null || free_mib === null)
    return [label, "", `${gib(leased_mib)} leased · cannot be read`];
  const foreign = `${gpu.foreign_estimated ? "~" : ""}${gib(foreign_mib)}`;
  return [
    label,
    bar(leased_mib, foreign_mib, total_mib),
    `${gib(leased_mib)} leased · ${foreign} foreign · ${gib(free_mib)} free of ${gib(total_mib)} GiB`,
  ];
}

function hostRow({
  memory_mib,
  leased_memory_mib,
  foreign_memory_mib,
  cpus,
  leased_cpus,
}: StatusJson["budget"]): string[] {
  const cpu = cpus === null ? plural(leased_cpus, "CPU") : `${leased_cpus} of ${plural(cpus, "CPU")}`;
  if (memory_mib === null)
    return ["host", "", `${gib(leased_memory_mib)} GiB leased, with no budget · ${cpu}`];
  const memory = `${gib(leased_memory_mib)} leased · ${gib(foreign_memory_mib)} foreign of ${gib(memory_mib)} GiB`;
  return ["host", bar(leased_memory_mib, foreign_memory_mib, memory_mib), `${memory} · ${cpu}`];
}

function noteOf(workload: WorkloadJson): string {
  const { state, in_flight, blocked_by, last_active_at, expires_at, reason } = workload;
  if (state === "queued")
    return blocked_by.length > 0 ? `waits for ${blocked_by.join(", ")}` : `see: hotdesk why ${workload.id}`;
  if (state === "starting") return `loading for ${since(workload.started_at ?? workload.created_at)}`;
  const notes = [
    reason,
    in_flight > 0
      ? plural(in_flight, "request")
      : state === "running" && last_active_at && `idle ${since(last_active_at)}`,
    expires_at && `unloads in ${until(expires_at)}`,
    workload.pinned && "pinned",
    workload.best_effort && "best effort",
  ];
  return notes.filter(Boolean).join(", ");
}

const size = (mib: number | null): string => (mib ? formatMib(mib) : "-");

export function renderStatus({
  gpus,
  gpu_errors,
  budget,
  workloads,
  pauses,
  config_error,
}: StatusJson): string {
  const indexes = (uuids: string[]) =>
    uuids.flatMap((uuid) => gpus.filter((gpu) => gpu.uuid === uuid).map(indexOf)).join(",");
  const notices = [
    ...gpu_errors,
    ...pauses.map((pause) => {
      const what = pause.device === null ? "hotdesk" : `GPU ${indexes([pause.device])}`;
      return `${what} is paused ${pause.until ? `for another ${until(pause.until)}` : "until `hotdesk resume`"}.`;
    }),
    ...(config_error ? [`The edited config is not in force: ${config_error}`] : []),
  ];
  const rows = workloads.map((workload) => {
    const { id, kind, name, state, claim } = workload;
    return [
      id,
      kind,
      name,
      state,
      indexes(workload.gpus) || "-",
      size(claim.gpus === 0 ? null : claim.vram_mib),
      size(claim.memory_mib),
      noteOf(workload),
    ];
  });
  const list =
    rows.length > 0
      ? table([["ID", "KIND", "NAME", "STATE", "GPU", "VRAM", "MEMORY", "NOTE"], ...rows])
      : "Nothing is running or waiting.";
  return [table([...gpus.map(gpuRow), hostRow(budget)]), notices.join("\n"), list]
    .filter(Boolean)
    .join("\n\n");
}

export function describeClaim({ gpus, vram_mib, memory_mib, cpus }: ClaimJson): string {
  const cards = gpus && gpus > 1 ? ` on each of ${gpus} GPUs` : "";
  const parts = [
    vram_mib ? `${formatMib(vram_mib)} VRAM${cards}` : gpus && plural(gpus, "GPU"),
    memory_mib && `${formatMib(memory_mib)} memory`,
    cpus && plural(cpus, "CPU"),
  ];
  return parts.filter(Boolean).join(", ") || "nothing";
}

export function renderModels({ models }: { models: ModelJson[] }): string {
  if (models.length === 0)
    return "No models are configured. List some in hotdesk.yaml, or serve with --models-dir.";
  const rows = models.map((model) => {
    const notes = [
      model.pinned && "pinned",
      model.preload && "preload",
      model.ttl_seconds && `ttl ${formatDuration(model.ttl_seconds * 1000)}`,
    ];
    const measured = model.size_source === "measured" ? " (measured)" : "";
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
  return table([["NAME", "STATE", "SIZE", "ALIASES", "NOTE"], ...rows]);
}

export function renderWorkload(workload: WorkloadJson): string {
  const { peak } = workload;
  const peaks = [
    peak.vram_mib && `${formatMib(peak.vram_mib)} VRAM`,
    peak.memory_mib && `${formatMib(peak.memory_mib)} memory`,
  ];
  const fields = {
    id: workload.id,
    kind: workload.kind,
    name: workload.name,
    owner: workload.owner,
    state: workload.state,
    reason: workload.reason,
    "exit code": workload.exit_code,
    claim: describeClaim(workload.claim),
    peak: peaks.filter(Boolean).join(", "),
    gpus: workload.gpus.join(", "),
    created: workload.created_at,
    started: workload.started_at,
    expires: workload.expires_at,
    ended: workload.ended_at,
  };
  const rows = Object.entries(fields).flatMap(([name, value]) =>
    value === null || value === "" ? [] : [[name, `${value}`]],
  );
  return `${table(rows)}\n\n${workload.message}`;
}

export const renderWhy = ({ message, hint }: WhyJson): string => (hint ? `${message}\n${hint}` : message);
