/** What a llama-server command says about where a model goes, and how large its cache is. */
import { flagValue, flagValues, hasFlag } from "../flags.js";

type Env = Record<string, string>;

const BYTES_PER_ELEMENT: Record<string, number> = {
  ...{ f32: 4, f16: 2, bf16: 2, q8_0: 34 / 32, q5_1: 24 / 32 },
  ...{ q5_0: 22 / 32, q4_1: 20 / 32, q4_0: 18 / 32, iq4_nl: 18 / 32 },
};

/** Without `-np`, llama-server has this many slots, which share one cache. */
const DEFAULT_SLOTS = 4;
const [DEFAULT_BATCH, DEFAULT_PHYSICAL_BATCH] = [2048, 512];
const DEFAULT_DRAFT_TOKENS = 3;

export interface LlamaFlags {
  /** 0 is the context that the model was trained for. */
  context: number;
  /** How many requests it serves at once. */
  slots: number;
  /** How many parts the cache is in: one for each slot, or one for all. Each is rounded up by itself. */
  streams: number;
  /** The tokens that are computed at once. */
  batchTokens: number;
  /** A layer with a sliding window keeps the whole context all the same. */
  fullWindowCache: boolean;
  /** The tokens that speculative decoding drafts, where a recurrent layer keeps one more state for each. */
  draftTokens: number;
  keyBytes: number;
  valueBytes: number;
  gpuLayers: number;
  cacheOnCpu: boolean;
  projectorOnCpu: boolean;
  /** The names of tensors that stay on the CPU, wherever their layer is. */
  onCpu: RegExp[];
  /** The weights are mapped from their files, and not read into the server's own memory. */
  mapsFiles: boolean;
  /** The size that the command gives its prompt cache. 0 if it gives none, or no limit. */
  promptCacheMib: number;
}

export const PROMPT_CACHE_FLAGS = ["-cram", "--cache-ram"];
export const CHECKPOINT_FLAGS = ["-ctxcp", "--ctx-checkpoints", "--swa-checkpoints"];

export function llamaFlagsOf(argv: string[], env: Env): LlamaFlags {
  const text = (variable: string, ...names: string[]) =>
    flagValue(argv, ...names) ?? env[`LLAMA_ARG_${variable}`];
  const count = (variable: string, ...names: string[]) => {
    const value = text(variable, ...names) ?? "";
    return /^\d{1,12}$/.test(value) ? Number(value) : undefined;
  };
  /** A switch, of which the last flag counts, and else its variable. */
  const isOn = (variable: string, on: string[], off: string[] = []) => {
    const last = argv.findLast((word) => hasFlag([word], ...on, ...off));
    if (last !== undefined) return hasFlag([last], ...on);
    if (off.length > 0 && `LLAMA_ARG_NO_${variable}` in env) return false;
    const value = env[`LLAMA_ARG_${variable}`];
    return value === undefined ? undefined : /^(on|enabled|true|1)$/.test(value);
  };
  const statedSlots = count("N_PARALLEL", "-np", "--parallel");
  const isUnified = isOn("KV_UNIFIED", ["-kvu", "--kv-unified"], ["-no-kvu", "--no-kv-unified"]);
  const batch = count("BATCH", "-b", "--batch-size") || DEFAULT_BATCH;
  const physicalBatch = count("UBATCH", "-ub", "--ubatch-size") ?? DEFAULT_PHYSICAL_BATCH;
  const loadMode = text("LOAD_MODE", "-lm", "--load-mode");
  const expertLayers = hasFlag(argv, "-cmoe", "--cpu-moe")
    ? 1000
    : (count("N_CPU_MOE", "-ncmoe", "--n-cpu-moe") ?? 0);
  const experts = `^blk\\.(${Array.from({ length: Math.min(expertLayers, 1000) }, (_, n) => n).join("|")})\\.ffn_\\w+_exps`;
  const overrides = flagValues(argv, "-ot", "--override-tensor").flatMap((value) => value.split(","));
  const patterns = [experts, ...overrides.flatMap((override) => override.match(/^(.*)=CPU$/)?.[1] ?? [])];
  return {
    context: count("CTX_SIZE", "-c", "--ctx-size") ?? 0,
    slots: statedSlots || DEFAULT_SLOTS,
    streams: statedSlots && !isUnified ? statedSlots : 1,
    batchTokens: Math.min(batch, physicalBatch || batch),
    fullWindowCache: isOn("SWA_FULL", ["--swa-full"]) ?? false,
    draftTokens: /mtp|eagle3|dflash|dspark/.test(text("SPEC_TYPE", "--spec-type") ?? "")
      ? (count("SPEC_DRAFT_N_MAX", "--spec-draft-n-max") ?? DEFAULT_DRAFT_TOKENS)
      : 0,
    keyBytes: BYTES_PER_ELEMENT[text("CACHE_TYPE_K", "-ctk", "--cache-type-k") ?? ""] ?? 2,
    valueBytes: BYTES_PER_ELEMENT[text("CACHE_TYPE_V", "-ctv", "--cache-type-v") ?? ""] ?? 2,
    gpuLayers:
      text("DEVICE", "-dev", "--device") === "none"
        ? 0
        : (count("N_GPU_LAYERS", "-ngl", "--gpu-layers", "--n-gpu-layers") ?? Infinity),
    cacheOnCpu: hasFlag(argv, "-nkvo", "--no-kv-offload"),
    projectorOnCpu: hasFlag(argv, "--no-mmproj-offload"),
    onCpu: patterns.flatMap(regExpOf),
    mapsFiles:
      loadMode === undefined
        ? isOn("MMAP", ["--mmap"], ["--no-mmap"]) !== false &&
          !isOn("DIO", ["-dio", "--direct-io"], ["-ndio", "--no-direct-io"])
        : !["none", "mlock", "dio"].includes(loadMode),
    promptCacheMib: count("CACHE_RAM", ...PROMPT_CACHE_FLAGS) ?? 0,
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
