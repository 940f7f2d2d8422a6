/** What a llama-server command says about where a model goes, and how large its cache is. */
import { flagValue, flagValues, hasFlag } from "../flags.js";

type Env = Record<string, string>;

const BYTES_PER_ELEMENT: Record<string, number> = {
  ...{ f32: 4, f16: 2, bf16: 2, q8_0: 34 / 32, q5_1: 24 / 32 },
  ...{ q5_0: 22 / 32, q4_1: 20 / 32, q4_0: 18 / 32, iq4_nl: 18 / 32 },
};

export interface LlamaFlags {
  /** 0 is the context that the model was trained for. */
  context: number;
  /** How many parts the cache is in. Each is rounded up by itself. */
  streams: number;
  keyBytes: number;
  valueBytes: number;
  gpuLayers: number;
  cacheOnCpu: boolean;
  projectorOnCpu: boolean;
  /** The names of tensors that stay on the CPU, wherever their layer is. */
  onCpu: RegExp[];
}

export function llamaFlagsOf(argv: string[], env: Env): LlamaFlags {
  const text = (variable: string, ...names: string[]) =>
    flagValue(argv, ...names) ?? env[`LLAMA_ARG_${variable}`];
  const count = (variable: string, ...names: string[]) => {
    const value = text(variable, ...names) ?? "";
    return /^\d+$/.test(value) ? Number(value) : undefined;
  };
  const expertLayers = hasFlag(argv, "-cmoe", "--cpu-moe")
    ? 1000
    : (count("N_CPU_MOE", "-ncmoe", "--n-cpu-moe") ?? 0);
  const experts = `^blk\\.(${Array.from({ length: Math.min(expertLayers, 1000) }, (_, n) => n).join("|")})\\.ffn_\\w+_exps`;
  const overrides = flagValues(argv, "-ot", "--override-tensor").flatMap((value) => value.split(","));
  const patterns = [experts, ...overrides.flatMap((override) => override.match(/^(.*)=CPU$/)?.[1] ?? [])];
  return {
    context: count("CTX_SIZE", "-c", "--ctx-size") ?? 0,
    streams: hasFlag(argv, "-kvu", "--kv-unified") ? 1 : count("N_PARALLEL", "-np", "--parallel") || 1,
    keyBytes: BYTES_PER_ELEMENT[text("CACHE_TYPE_K", "-ctk", "--cache-type-k") ?? ""] ?? 2,
    valueBytes: BYTES_PER_ELEMENT[text("CACHE_TYPE_V", "-ctv", "--cache-type-v") ?? ""] ?? 2,
    gpuLayers:
      text("DEVICE", "-dev", "--device") === "none"
        ? 0
        : (count("N_GPU_LAYERS", "-ngl", "--gpu-layers", "--n-gpu-layers") ?? Infinity),
    cacheOnCpu: hasFlag(argv, "-nkvo", "--no-kv-offload"),
    projectorOnCpu: hasFlag(argv, "--no-mmproj-offload"),
    onCpu: patterns.flatMap(regExpOf),
  };
}

/** It chooses its own cards, or its own shares of them. */
export const namesCards = (argv: string[], env: Env): boolean =>
  hasFlag(
    argv,
    "-dev",
    "--device",
    "-ts",
    "--tensor-split",
    "-sm",
    "--split-mode",
    "-mg",
    "--main-gpu",
    "--rpc",
  ) || ["DEVICE", "TENSOR_SPLIT", "SPLIT_MODE", "MAIN_GPU"].some((name) => `LLAMA_ARG_${name}` in env);

function regExpOf(pattern: string): RegExp[] {
  try {
    return [new RegExp(pattern)];
  } catch {
    return []; // Its tensors are then counted on the card, which errs on the safe side.
  }
}
