/** Reads from a llama-server command where a model goes, and how large its cache is. */

import { resolve } from "node:path";
import type { EngineCommand } from "../engine.js";
import { allWordsOf, flagValue, flagValues, hasFlag, valueAt } from "../flags.js";
import { pathsIn } from "./files.js";
import { GGML_TYPES } from "./ggml-types.js";

/** Without `-np`, llama-server has this many slots, which share one cache. */
const DEFAULT_SLOTS = 4;
const [DEFAULT_BATCH, DEFAULT_PHYSICAL_BATCH] = [2048, 512];
/** Some builds draft only 3. */
const DEFAULT_DRAFT_TOKENS = 16;
const MAX_EXPERT_LAYERS = 1000;
const IS_ON = /^(on|enabled|true|1)$/;

interface TensorOverride {
  pattern: RegExp;
  isOnCpu: boolean;
}

export interface LlamaFlags {
  /** 0 is the context that the model was trained for. */
  context: number;
  /** The number of requests served at once. */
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
  /** The cache of a draft model has types of its own. */
  draftCache: { keyBytes: number; valueBytes: number };
  flashAttention: boolean;
  gpuLayers: number;
  cacheOnCpu: boolean;
  projectorOnCpu: boolean;
  /** Where tensors go by their names, wherever their layer is. The first that matches decides. */
  overrides: TensorOverride[];
  /** The weights are mapped from their files, and not read into the server's own memory. */
  mapsFiles: boolean;
  /** The size that the command gives its prompt cache. 0 if it gives none, or no limit. */
  promptCacheMib: number;
}

export const PROMPT_CACHE_FLAGS = ["-cram", "--cache-ram"];
export const CHECKPOINT_FLAGS = ["-ctxcp", "--ctx-checkpoints", "--swa-checkpoints"];

export function llamaFlagsOf(argv: string[], env: NodeJS.ProcessEnv): LlamaFlags {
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
    return value === undefined ? undefined : IS_ON.test(value);
  };
  const statedSlots = count("N_PARALLEL", "-np", "--parallel");
  const isUnified = isOn("KV_UNIFIED", ["-kvu", "--kv-unified"], ["-no-kvu", "--no-kv-unified"]);
  const batch = count("BATCH", "-b", "--batch-size") || DEFAULT_BATCH;
  const physicalBatch = count("UBATCH", "-ub", "--ubatch-size") ?? DEFAULT_PHYSICAL_BATCH;
  const loadMode = text("LOAD_MODE", "-lm", "--load-mode");
  const bytesOf = (variable: string, ...names: string[]) => {
    const stated = text(variable, ...names);
    return (GGML_TYPES.find((type) => type.forCache && type.name === stated)?.bits ?? 16) / 8;
  };
  return {
    context: count("CTX_SIZE", "-c", "--ctx-size") ?? 0,
    slots: statedSlots || DEFAULT_SLOTS,
    streams: statedSlots && !isUnified ? statedSlots : 1,
    batchTokens: Math.min(batch, physicalBatch || batch),
    fullWindowCache: isOn("SWA_FULL", ["--swa-full"]) ?? false,
    draftTokens: /mtp|eagle3|dflash|dspark/.test(text("SPEC_TYPE", "--spec-type") ?? "")
      ? (count("SPEC_DRAFT_N_MAX", "--spec-draft-n-max") ?? DEFAULT_DRAFT_TOKENS)
      : 0,
    keyBytes: bytesOf("CACHE_TYPE_K", "-ctk", "--cache-type-k"),
    valueBytes: bytesOf("CACHE_TYPE_V", "-ctv", "--cache-type-v"),
    draftCache: {
      keyBytes: bytesOf("SPEC_DRAFT_CACHE_TYPE_K", "-ctkd", "--cache-type-k-draft", "--spec-draft-type-k"),
      valueBytes: bytesOf("SPEC_DRAFT_CACHE_TYPE_V", "-ctvd", "--cache-type-v-draft", "--spec-draft-type-v"),
    },
    flashAttention: !/^(off|disabled|false|0)$/.test(text("FLASH_ATTN", "-fa", "--flash-attn") ?? ""),
    gpuLayers:
      text("DEVICE", "-dev", "--device") === "none"
        ? 0
        : (count("N_GPU_LAYERS", "-ngl", "--gpu-layers", "--n-gpu-layers") ?? Infinity),
    cacheOnCpu: isOn("KV_OFFLOAD", ["-kvo", "--kv-offload"], ["-nkvo", "--no-kv-offload"]) === false,
    projectorOnCpu: isOn("MMPROJ_OFFLOAD", ["--mmproj-offload"], ["--no-mmproj-offload"]) === false,
    overrides: overridesIn([...overrideFlagsIn(env), ...argv]),
    mapsFiles:
      loadMode === undefined
        ? isOn("MMAP", ["--mmap"], ["--no-mmap"]) !== false &&
          !isOn("DIO", ["-dio", "--direct-io"], ["-ndio", "--no-direct-io"])
        : !["none", "mlock", "dio"].includes(loadMode),
    promptCacheMib: count("CACHE_RAM", ...PROMPT_CACHE_FLAGS) ?? 0,
  };
}

const CARD_FLAGS = ["-dev", "--device", "-mg", "--main-gpu", "--rpc"];
const SPLIT_FLAGS = ["-ts", "--tensor-split", "-sm", "--split-mode"];

/** Whether the command chooses its own cards, or its own shares of them. */
export const namesCards = (argv: string[], env: NodeJS.ProcessEnv): boolean =>
  hasFlag(argv, ...CARD_FLAGS, ...SPLIT_FLAGS) ||
  ["DEVICE", "TENSOR_SPLIT", "SPLIT_MODE", "MAIN_GPU"].some((name) => `LLAMA_ARG_${name}` in env);

/** The GGUF model that a command names, and its other files. `isLlama`: the program takes llama-server's flags. */
export function ggufFilesOf(
  command: EngineCommand,
  isLlama: boolean,
): { model: string | undefined; others: string[] } {
  const { cwd, env } = command;
  const argv = allWordsOf(command.argv);
  const named = pathsIn(command, /\.gguf$/i);
  const given = flagValue(argv, "-m", "--model") ?? env.LLAMA_ARG_MODEL;
  const flagged = given === undefined ? undefined : resolve(cwd, given);
  const model =
    isLlama || named.includes(flagged ?? "") ? flagged : named.find((file) => !/mmproj/i.test(file));
  const listed = isLlama ? listedFilesOf(argv, env).map((file) => resolve(cwd, file)) : [];
  return { model, others: [...new Set([...named, ...listed])].filter((file) => file !== model) };
}

/** The projector, the draft model and the adapters. A variable or a list may name them, and not only a word of their own. */
function listedFilesOf(argv: string[], env: NodeJS.ProcessEnv): string[] {
  const adapters = flagValues(argv, "--lora", "--lora-scaled").flatMap((list) => list.split(","));
  return [
    flagValue(argv, "-mm", "--mmproj") ?? env.LLAMA_ARG_MMPROJ,
    flagValue(argv, "-md", "--model-draft", "--spec-draft-model") ?? env.LLAMA_ARG_SPEC_DRAFT_MODEL,
    ...adapters.map((adapter) => adapter.replace(/:-?[\d.]+$/, "")),
  ].flatMap((file) => file || []);
}

/** llama-server reads its variables before its flags. */
const overrideFlagsIn = (env: NodeJS.ProcessEnv): string[] => [
  `-ot=${env.LLAMA_ARG_OVERRIDE_TENSOR ?? ""}`,
  ...(IS_ON.test(env.LLAMA_ARG_CPU_MOE ?? "") ? ["-cmoe"] : []),
  `-ncmoe=${env.LLAMA_ARG_N_CPU_MOE ?? 0}`,
];

/** In the command's order, as `--cpu-moe` and `--n-cpu-moe` only add to the list of `-ot`. */
function overridesIn(argv: string[]): TensorOverride[] {
  const rules = argv.flatMap((word, at) => {
    const value = valueAt(argv, at) ?? "";
    if (hasFlag([word], "-cmoe", "--cpu-moe")) return expertsOnCpu(MAX_EXPERT_LAYERS);
    if (hasFlag([word], "-ncmoe", "--n-cpu-moe")) return expertsOnCpu(Number(value));
    return hasFlag([word], "-ot", "--override-tensor") ? value.split(",") : [];
  });
  return rules.flatMap(overrideOf);
}

function expertsOnCpu(layers: number): string {
  const numbers = Array.from({ length: Math.min(layers, MAX_EXPERT_LAYERS) }, (_, layer) => layer);
  return `^blk\\.(${numbers.join("|")})\\.ffn_\\w+_exps=CPU`;
}

function overrideOf(rule: string): TensorOverride[] {
  const [, pattern, buffer] = rule.match(/^(.*)=(\w+)$/) ?? [];
  try {
    return pattern === undefined ? [] : [{ pattern: new RegExp(pattern), isOnCpu: buffer === "CPU" }];
  } catch {
    // A pattern that JavaScript cannot read is taken to keep tensors on the card, which errs on the safe side.
    return buffer === "CPU" ? [] : [{ pattern: /^/, isOnCpu: false }];
  }
}
