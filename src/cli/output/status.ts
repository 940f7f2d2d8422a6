import type { GpuJson, StatusJson, WorkloadJson } from "../../api/answers.js";
import { formatDuration, formatMib, plural, shortCardName } from "../../common/format.js";
import { describeXid } from "../../core/index.js";
import { hostsTable, leftOutNotice } from "./hosts.js";
import { shortened, table } from "./print.js";

const gib = (mib: number): string => (mib / 1024).toFixed(1);
const since = (time: string): string =>
  formatDuration(Math.round((Date.now() - Date.parse(time)) / 1000) * 1000).replace("ms", "s");
const until = (time: string): string => formatDuration(Date.parse(time) - Date.now());
const indexOf = ({ index, slice }: GpuJson): string => (slice === null ? `${index}` : `${index}:${slice}`);
const held = (amount: number, text: string): string => (amount > 0 ? ` · ${text} held` : "");

const roomForNames = (): number =>
  process.stdout.isTTY ? Math.max(18, process.stdout.columns / 5) >> 0 : Infinity;

function bar(leased: number, foreign: number, total: number): string {
  const width = (process.stdout.columns ?? 100) < 100 ? 10 : 24;
  const cells = (amount: number) => Math.min(width, Math.round((amount / Math.max(1, total)) * width));
  return "█"
    .repeat(cells(leased))
    .padEnd(cells(leased + foreign), "▒")
    .padEnd(width, "░");
}

function gpuRow(gpu: GpuJson): string[] {
  const { total_mib, leased_mib, held_mib, foreign_mib, free_mib } = gpu;
  const label = `GPU ${indexOf(gpu)}  ${shortened(shortCardName(gpu.name), roomForNames())}`;
  if (gpu.unified) return [label, "", "shares the host's memory"];
  if (total_mib === null || foreign_mib === null || free_mib === null)
    return [label, "", `${gib(leased_mib)} leased · cannot be read`];
  const taken = `${gib(leased_mib)} leased${held(held_mib, gib(held_mib))} · ${gpu.foreign_estimated ? "~" : ""}${gib(foreign_mib)} foreign`;
  const kept = gpu.model_room_mib > 0 ? ` · ${gib(gpu.model_room_mib)} only for models` : "";
  const sensors = [
    gpu.temperature_celsius && `${gpu.temperature_celsius} °C`,
    gpu.power_watts && `${gpu.power_watts} W`,
  ];
  // A narrow terminal has no room for them.
  const shown = (process.stdout.columns ?? Infinity) < 120 ? [] : sensors.filter(Boolean);
  return [
    label,
    bar(leased_mib, foreign_mib, total_mib),
    [`${taken} · ${gib(free_mib)} free of ${gib(total_mib)} GiB${kept}`, ...shown].join(" · "),
  ];
}

function hostRow(budget: StatusJson["budget"]): string[] {
  const { memory_mib, leased_memory_mib, held_memory_mib, foreign_memory_mib, cpus, leased_cpus, held_cpus } =
    budget;
  const cpu = `${cpus === null ? plural(leased_cpus, "CPU") : `${leased_cpus} of ${plural(cpus, "CPU")}`}${held(held_cpus, `${held_cpus}`)}`;
  if (memory_mib === null)
    return ["host", "", `${gib(leased_memory_mib)} GiB leased, with no budget · ${cpu}`];
  const taken = `${gib(leased_memory_mib)} leased${held(held_memory_mib, gib(held_memory_mib))} · ${gib(foreign_memory_mib)} foreign`;
  return [
    "host",
    bar(leased_memory_mib, foreign_memory_mib, memory_mib),
    `${taken} of ${gib(memory_mib)} GiB · ${cpu}`,
  ];
}

const ENDS = { model: "unloads", job: "is stopped", session: "lapses", reservation: "lapses" };

function noteOf(workload: WorkloadJson): string {
  const { kind, state, in_flight, blocked_by, started_at, last_active_at, expires_at, reason } = workload;
  if (workload.warning && workload.id.includes(":")) return `see: hotdesk why ${workload.id}`;
  if (state === "queued") {
    return blocked_by.length > 0
      ? `waits for ${blocked_by.slice(0, 4).join(", ")}${blocked_by.length > 4 ? ", …" : ""}`
      : workload.message.length <= 60
        ? workload.message
        : `see: hotdesk why ${workload.id}`;
  }
  if (state === "starting") return `for ${since(started_at ?? workload.created_at)}`;
  const activity = last_active_at
    ? `idle ${since(last_active_at)}`
    : started_at && `for ${since(started_at)}`;
  const notes = [
    reason,
    in_flight > 0 ? plural(in_flight, "request") : (state === "running" || state === "sleeping") && activity,
    expires_at && `${ENDS[kind]} in ${until(expires_at)}`,
    workload.wanted && "its room is wanted",
    workload.pinned && "pinned",
    workload.best_effort && "best effort",
  ];
  return notes.filter(Boolean).join(", ");
}

/** What it counts as on the ledger, marked where that is more than it claimed. */
function counted(claimed: number | null, used: number | null): string {
  if ((used ?? 0) > (claimed ?? 0)) return `${formatMib(used ?? 0)}${claimed ? " (over)" : ""}`;
  return claimed ? formatMib(claimed) : "-";
}

export function renderStatus({
  gpus,
  gpu_errors,
  gpus_stale_seconds,
  runtime_errors = [],
  budget,
  workloads,
  queued,
  pauses,
  config_error,
  storage_error,
  notify = [],
  system_wide,
  hosts = [],
  hosts_left_out,
  fleet_error,
}: StatusJson): string {
  const indexes = (uuids: string[], cards = gpus) =>
    uuids.flatMap((uuid) => cards.filter((gpu) => gpu.uuid === uuid).map(indexOf)).join(",");
  const notices = [
    ...(gpus_stale_seconds
      ? [
          `The GPU tool is not answering, so the GPUs' figures are ${formatDuration(gpus_stale_seconds * 1000)} old.`,
        ]
      : []),
    ...gpu_errors,
    ...gpus.flatMap((gpu) =>
      gpu.last_xid ? `GPU ${indexOf(gpu)} has had the error ${describeXid(gpu.last_xid)}.` : [],
    ),
    ...runtime_errors,
    ...pauses.map((pause) => {
      const what = pause.device === null ? "hotdesk" : `GPU ${indexes([pause.device])}`;
      return `${what} is paused ${pause.until ? `for another ${until(pause.until)}` : "until `hotdesk resume`"}.`;
    }),
    ...(config_error ? [`The edited config is not in force: ${config_error}`] : []),
    ...[storage_error, fleet_error, leftOutNotice(hosts_left_out)].filter(Boolean),
    ...notify.flatMap(({ name, cause, since: from, unconfirmed }) =>
      from
        ? `notify ${name} has been quarantined for ${since(from)}, with ${plural(unconfirmed, "event")} kept: ${cause}.`
        : [],
    ),
  ];
  const rows = workloads.map((workload) => {
    const { id, kind, name, state, claim, used } = workload;
    const sizes = [
      counted(claim.gpus === 0 ? null : claim.vram_mib, used.vram_mib),
      counted(claim.memory_mib, used.memory_mib),
    ];
    return [
      id,
      kind,
      shortened(name, roomForNames()),
      ...(system_wide ? [workload.owner] : []),
      state,
      ...(hosts.length > 0 ? [workload.host] : []),
      indexes(workload.gpus, hosts.find(({ name: host }) => host === workload.host)?.gpus) || "-",
      ...sizes,
      noteOf(workload),
    ];
  });
  const unlisted = queued - workloads.filter(({ state }) => state === "queued").length;
  const more = unlisted > 0 ? `\nand ${unlisted} more queued (status --all)` : "";
  const list =
    rows.length > 0
      ? table([
          [
            "ID",
            "KIND",
            "NAME",
            ...(system_wide ? ["OWNER"] : []),
            "STATE",
            ...(hosts.length > 0 ? ["HOST"] : []),
            "GPU",
            "VRAM",
            "MEMORY",
            "NOTE",
          ],
          ...rows,
        ]) + more
      : "Nothing is running or waiting.";
  return [
    table([...gpus.map(gpuRow), hostRow(budget)]),
    hosts.length > 0 && hostsTable(hosts),
    notices.join("\n"),
    list,
  ]
    .filter(Boolean)
    .join("\n\n");
}
