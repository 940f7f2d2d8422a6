import { existsSync } from "node:fs";
import { join } from "node:path";
import { sum } from "../common/numbers.js";
import type { Work } from "./engine.js";
import { flagNumber, unlessGiven } from "./flags.js";
import type { ServerFlags } from "./sizes/repository-estimate.js";

/** Paths that monitors poll on many servers, whatever the engine. */
export const COMMON_POLLS = /^\/(health|healthz|v1\/health|metrics|props|slots|models|v1\/models|version)$/;

export const anyOf = (...patterns: RegExp[]): RegExp =>
  new RegExp(patterns.map(({ source }) => source).join("|"), "i");

/** A failure to pin host memory is only a warning, and says nothing of the card. */
export const GGML_OUT_OF_MEMORY = anyOf(
  /cudaMalloc failed|(CUDA|ROCm) error: out of memory|Device memory allocation of size/,
  /(unable|failed) to allocate (CUDA|ROCm|Vulkan|Metal|MTL|SYCL)\d* buffer/,
);
export const TORCH_OUT_OF_MEMORY = /(CUDA|HIP) out of memory|OutOfMemoryError|CUDA error: out of memory/i;
export const METAL_OUT_OF_MEMORY = /kIOGPUCommandBufferCallbackErrorOutOfMemory|Insufficient Memory/i;

/** The Python of a virtual environment in `folder`, or else the PATH's. */
export const pythonIn = (folder: string): string =>
  [".venv", "venv"].map((name) => join(folder, name, "bin", "python")).find(existsSync) ?? "python3";

/** Busy while any of these Prometheus gauges is above zero, under any labels. */
export const busyByMetrics =
  (...gauges: string[]): Work["isBusy"] =>
  async (ask) => {
    const samples = (await ask("GET", "/metrics")).matchAll(/^([\w:]+)(?:\{.*\})? +([\d.e+]+)/gm);
    return sum(samples, ([, name = "", value]) => (gauges.includes(name) ? Number(value) : 0)) > 0;
  };

export function cardsAskedFor(argv: string[], { cards, copies }: ServerFlags): number | undefined {
  const counts = [cards, ...copies].flatMap((names) => flagNumber(argv, ...names) ?? []);
  return counts.length > 0 ? counts.reduce((a, b) => a * b) : undefined;
}

/** The fraction is rounded down, so that it stays within the lease. */
export const limitArgs = (argv: string[], flags: ServerFlags, fraction: number, cards: number): string[] => [
  ...unlessGiven(argv, flags.fraction, Math.max(0.001, Math.floor(fraction * 1000) / 1000)),
  ...unlessGiven(argv, flags.cards, cards > 1 && !cardsAskedFor(argv, flags) ? cards : undefined),
];
