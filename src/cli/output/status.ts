import type { GpuJson, StatusJson, WorkloadJson } from "../../api/answers.js";
import { formatDuration, formatMib, plural, shortCardName } from "../../common/format.js";
import { describeXid, deviceIndexOf } from "../../core/index.js";
import { describeArray, valuesColumn } from "./arrays.js";
import { hostsTable, leftOutNotice } from "./hosts.js";
import { joinPresent } from "./print.js";
import { recordTable, shortened, table } from "./table.js";

const gib = (mib: number): string => (mib / 1024).toFixed(1);
const since = (time: string): string =>
  formatDuration(Math.round((Date.now() - Date.parse(time)) / 1000) * 1000).replace("ms", "s");
const until = (time: string): string => formatDuration(Date.parse(time) - Date.now());
const held = (amount: number, text: string): string => (amount > 0 ? ` · ${text} held` : "");

const roomForNames = (): number =>
  process.stdout.isTTY ? Math.max(18, process.stdout.columns / 5) >> 0 : Infinity;

function bar(leased: number, foreign: number, total: number): string {
  const width = (process.stdout.columns ?? 100) < 100 ? 10 : 24;
  const cells = (amount: number) => Math.min(width, Math.round((amount / Math.max(1, total)) * width));
  const taken = "█".repeat(cells(leased)).padEnd(cells(leased + foreign), "▒");
  return taken.padEnd(width, "░");
}

function gpuRow(gpu: GpuJson): string[] {
  const { total_mib, leased_mib, held_mib, foreign_mib, free_mib } = gpu;
  const label = `GPU ${deviceIndexOf(gpu)}  ${shortened(shortCardName(gpu.name), roomForNames())}`;
  if (gpu.unified) return [label, "", "shares the host's memory"];
  if (total_mib === null || foreign_mib === null || free_mib === null)
    return [label, "", `${gib(leased_mib)} leased · cannot be read`];
  const taken = `${gib(leased_mib)} leased${held(held_mib, gib(held_mib))} · ${gpu.foreign_estimated ? "~" : ""}${gib(foreign_mib)} foreign`;
  const kept = gpu.model_room_mib > 0 ? ` · ${gib(gpu.model_room_mib)} only for models` : "";
  const sensors = [
    gpu.temperature_celsius && `${gpu.temperature_celsius} °C`,
    gpu.power_watts && `${gpu.power_watts} W`,
  ];
  // A narrow terminal has no room for the sensors.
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
  const seeWhy = `see: hotdesk why ${workload.id}`;
  if (workload.warning && workload.id.includes(":")) return seeWhy;
  const waitsFor = `waits for ${blocked_by.slice(0, 4).join(", ")}${blocked_by.length > 4 ? ", …" : ""}`;
  if (workload.wait_code === "held") return "held";
  if ((state === "queued" || state === "sleeping") && blocked_by.length > 0) return waitsFor;
  if (workload.parked_at)
    return joinPresent(", ", [
      `for ${since(workload.parked_at)}`,
      workload.awaits_unpark && "until unpark",
      blocked_by.length > 0 && waitsFor,
      expires_at && `${ENDS[kind]} in ${until(expires_at)}`,
      !workload.awaits_unpark && blocked_by.length === 0 && seeWhy,
    ]);
  if (state === "queued") return workload.message.length <= 60 ? workload.message : seeWhy;
  if (state === "starting") return `for ${since(started_at ?? workload.created_at)}`;
  const activity = last_active_at
    ? `idle ${since(last_active_at)}`
    : started_at && `for ${since(started_at)}`;
  return joinPresent(", ", [
    reason,
    in_flight > 0 ? plural(in_flight, "request") : (state === "running" || state === "sleeping") && activity,
    expires_at && `${ENDS[kind]} in ${until(expires_at)}`,
    workload.wanted && "others are waiting",
    workload.pinned && "pinned",
    workload.best_effort && "best effort",
  ]);
}

/** The size that counts on the ledger. If it is more than the claim, and `marksExcess`, it says so. */
function counted(claimed: number | null, used: number | null, marksExcess: boolean): string {
  if ((used ?? 0) > (claimed ?? 0))
    return `${formatMib(used ?? 0)}${claimed && marksExcess ? " (over)" : ""}`;
  return claimed ? formatMib(claimed) : "-";
}

const indexesOf = (uuids: string[], gpus: GpuJson[]): string =>
  uuids.flatMap((uuid) => gpus.filter((gpu) => gpu.uuid === uuid).map(deviceIndexOf)).join(",");

function renderNotices(status: StatusJson): string {
  const { gpus, gpus_stale_seconds: stale, config_error, runtime_errors = [], notify = [] } = status;
  return joinPresent("\n", [
    stale && `The GPU tool is not answering, so the GPU readings are ${formatDuration(stale * 1000)} old.`,
    ...status.gpu_errors,
    ...gpus.map(
      (gpu) => gpu.last_xid && `GPU ${deviceIndexOf(gpu)} has had the error ${describeXid(gpu.last_xid)}.`,
    ),
    ...runtime_errors,
    ...status.pauses.map((pause) => {
      const what = pause.device === null ? "hotdesk" : `GPU ${indexesOf([pause.device], gpus)}`;
      if (pause.is_held) return `${what} is paused while a command runs.`;
      return `${what} is paused ${pause.until ? `for another ${until(pause.until)}` : "until `hotdesk resume`"}.`;
    }),
    config_error && `The edited config was not applied: ${config_error}`,
    status.storage_error,
    status.fleet_error,
    leftOutNotice(status.hosts_left_out),
    ...notify.map(
      ({ name, cause, since: from, unconfirmed }) =>
        from &&
        `notify ${name} has been quarantined for ${since(from)}, with ${plural(unconfirmed, "event")} waiting: ${cause}.`,
    ),
  ]);
}

function renderWorkloads({ workloads, queued, gpus, hosts = [], system_wide = false }: StatusJson): string {
  if (workloads.length === 0) return "Nothing is running or waiting.";
  const valuesOf = valuesColumn(workloads);
  const rows = workloads.map((workload) => ({
    ID: workload.id,
    KIND: workload.kind,
    NAME: shortened(workload.name, roomForNames()),
    VALUES: valuesOf(workload),
    OWNER: system_wide && workload.owner,
    STATE: workload.state,
    HOST: hosts.length > 0 && workload.host,
    GPU: indexesOf(workload.gpus, hosts.find(({ name }) => name === workload.host)?.gpus ?? gpus) || "-",
    // A model's claim is mostly hotdesk's own estimate, and to pass that is no fault of the model's.
    VRAM: counted(
      workload.claim.gpus === 0 ? null : workload.claim.vram_mib,
      workload.used.vram_mib,
      workload.kind !== "model" || workload.overran,
    ),
    MEMORY: counted(workload.claim.memory_mib, workload.used.memory_mib, workload.kind !== "model"),
    NOTE: noteOf(workload),
  }));
  const unlisted = queued - workloads.filter(({ state }) => state === "queued").length;
  return recordTable(rows) + (unlisted > 0 ? `\nand ${unlisted} more queued (status --all)` : "");
}

export function renderStatus(status: StatusJson): string {
  const { gpus, budget, hosts = [], arrays = [], system_wide } = status;
  const summaries = arrays.map((array) => `${describeArray(array)}${system_wide ? ` (${array.owner})` : ""}`);
  const ledger = table([...gpus.map(gpuRow), hostRow(budget)]);
  const fleet = hosts.length > 0 && hostsTable(hosts);
  return joinPresent("\n\n", [
    ledger,
    fleet,
    renderNotices(status),
    renderWorkloads(status),
    summaries.join("\n"),
  ]);
}
