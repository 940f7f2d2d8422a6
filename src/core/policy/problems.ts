/** The refusals that more than one part of the core gives. */

import { formatDuration, formatList, formatMib, plural } from "../../common/format.js";
import type { Problem } from "../../common/problem.js";
import type { Claim, PoolId } from "../state/claim.js";
import { isReadable, labelOf } from "../state/hardware.js";
import { pauseOf, type State } from "../state/state.js";
import type { Workload } from "../state/workload.js";

export const SHUTTING_DOWN: Problem = {
  code: "shutting_down",
  message: "hotdesk is shutting down.",
  hint: "Try again once the daemon has restarted.",
};

export const noLongerConfigured = (name: string): Problem => ({
  code: "model_not_found",
  message: `${name} is no longer in the config.`,
  hint: "See the models with `hotdesk models`.",
});

export function pausedProblem(state: State, pools: PoolId[], nowMs: number): Problem {
  const pause = pauseOf(state) ?? pools.map((pool) => pauseOf(state, pool)).find(Boolean);
  const device = state.devices.find(({ uuid }) => uuid === pause?.device);
  const leftMs = (pause?.untilMs ?? Infinity) - nowMs;
  const until = leftMs === Infinity ? "" : ` for another ${formatDuration(leftMs)}`;
  return {
    code: "paused",
    message: `${device ? labelOf(device) : "hotdesk"} is paused${pause?.heldBy === undefined ? until : " while a command runs"}.`,
    hint: pause?.heldBy === undefined ? "Run `hotdesk resume`." : "Try again once that command has ended.",
    retryAfterMs: leftMs === Infinity ? 60_000 : leftMs,
  };
}

export function describeClaim({ gpus, vram, memoryMib, centiCpus, selectors }: Claim): string {
  const needs: string[] = [];
  if (gpus !== 0 && gpus !== "every" && vram !== null) {
    const matching = selectors.length > 0 ? ` matching ${selectors.join(", ")}` : "";
    const cards = gpus === 1 ? "one GPU" : `each of ${gpus} GPUs`;
    if (vram === "whole") needs.push(`${plural(gpus, "whole GPU")}${matching}`);
    else
      needs.push(`${typeof vram === "number" ? formatMib(vram) : `${vram.percent}%`} on ${cards}${matching}`);
  } else if (typeof gpus === "number" && gpus > 1) needs.push(plural(gpus, "GPU"));
  if (memoryMib) needs.push(`${formatMib(memoryMib)} of host memory`);
  if (centiCpus) needs.push(plural(centiCpus / 100, "CPU"));
  return formatList(needs) || "resources";
}

export const lacksGpu = ({ name }: Pick<Workload, "name">): Problem => ({
  code: "never_fits",
  message: `${name} needs a GPU, and this machine has none.`,
  hint: "To run it on the CPU, leave out --vram and --gpus. In a fleet, a job can go to another host with --host any.",
});

export function gpuUnverifiable(state: State, { kind, name }: Pick<Workload, "kind" | "name">): Problem {
  const unread = state.devices.filter((device) => !isReadable(device)).map(labelOf);
  const cause =
    state.faults.map(({ message }) => message).join(" ") ||
    `Memory use is not reported for ${formatList(unread)}.`;
  const way =
    kind === "model" ? "or set `gpus: 0` on a model that should run on the CPU" : "which may take a reboot";
  return {
    code: "gpu_unverifiable",
    message: `${name} needs a GPU, and the GPUs cannot be read. ${cause}`,
    hint: `Fix the GPU driver, ${way}.`,
  };
}
