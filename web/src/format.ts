/** Figures, as the CLI would say them. */
import type { ClaimJson, GpuJson, StatusJson, WorkloadJson } from "../../src/api/answers.js";
import { formatDuration, formatMib, plural, shortCardName } from "../../src/common/format.js";
import { deviceIndexOf } from "../../src/core/index.js";

export { formatMib, shortCardName as cardName };

/** As `plural`, with the digits grouped. */
export const counted = (count: number, noun: string): string =>
  plural(count, noun).replace(`${count}`, count.toLocaleString());

/** Joins the facts that apply. */
export const joined = (facts: (string | number | false | null | undefined)[]): string =>
  facts.filter(Boolean).join(" · ");

export const gib = (mib: number): string => (mib / 1024).toFixed(1).replace(/\.0$/, "");
export const percent = (part: number, whole: number): string =>
  `${Math.max(0, Math.min(100, (100 * part) / (whole || 1)))}%`;
export const formatSpan = (ms: number): string =>
  formatDuration(Math.max(1000, Math.round(ms / 1000) * 1000));

export const gpuLabel = (gpu: Pick<GpuJson, "index" | "slice">): string => `GPU ${deviceIndexOf(gpu)}`;

/** The workload's cards, after the host's name if that is another host. */
export function placeOf({ host, gpus }: WorkloadJson, status: StatusJson): string {
  if (host === status.host) return cardsOf(gpus, status.gpus);
  const cards = cardsOf(gpus, status.hosts.find(({ name }) => name === host)?.gpus ?? []);
  return cards ? `${host}, ${cards}` : host;
}

export const cardsOf = (uuids: string[], gpus: GpuJson[]): string =>
  gpus
    .filter(({ uuid }) => uuids.includes(uuid))
    .map((gpu, nth) => (nth === 0 ? gpuLabel(gpu) : gpuLabel(gpu).slice(4)))
    .join(", ");

export function sizeOf({ gpus, vram_mib, memory_mib, cpus }: ClaimJson): string {
  if (vram_mib || (gpus && vram_mib === 0))
    return `${gpus && gpus > 1 ? `${gpus} × ` : ""}${formatMib(vram_mib)}`;
  if (gpus) return plural(gpus, "GPU");
  return [memory_mib && `${formatMib(memory_mib)} RAM`, cpus && plural(cpus, "CPU")]
    .filter(Boolean)
    .join(", ");
}

const REASONS: Record<string, string> = {
  oom_killed: "out of memory",
  gpu_out_of_memory: "out of VRAM",
  vram_exceeded: "exceeded its VRAM",
  model_idle_timeout: "unloaded when idle",
  session_idle_timeout: "idle timeout",
  session_max_lifetime_exceeded: "lifetime reached",
  launch_failed: "failed to start",
  time_limit_exceeded: "time limit reached",
};

export const reasonText = (reason: string): string => REASONS[reason] ?? reason.replaceAll("_", " ");

export function ranFor({ started_at, ended_at }: WorkloadJson, now: number): string {
  return started_at ? formatSpan((ended_at ? Date.parse(ended_at) : now) - Date.parse(started_at)) : "";
}

export const formatTime = (at: number | string): string =>
  new Date(at).toLocaleString([], {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  });
