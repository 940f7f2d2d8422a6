/** What a model in a Hugging Face folder will take: the least that serves one request of full length. */
import { join, resolve } from "node:path";
import type { Estimate, Weights } from "../../core/state.js";
import { readAt, readWhole } from "../../system/read-file.js";
import { allWordsOf, flagNumber, flagValue, hasFlag } from "../flags.js";
import type { Recipe } from "../recipe.js";
import { namesIn, snapshotOf } from "../stores.js";
import { BadModelFile, mibOf, remembering, statOf, weightsIn } from "./files.js";
import {
  growingCacheBytes,
  sglangCacheBytes,
  tokensIn,
  VLLM_BATCH,
  vllmCacheBytes,
} from "./repository-cache.js";
import { type Json, type Layers, layersOf, withDefaults } from "./repository-layers.js";

/** The flags of a server that turns all the memory that it may have into cache. */
export interface ServerFlags {
  context: string[];
  fraction: string[];
  /** For tensor parallelism, and for each other kind, which takes that many times the cards. */
  cards: string[];
  copies: string[][];
  /** It refuses to start unless one request of full length fits. Its cache is then sized as vLLM's, and else as SGLang's. */
  needsFullContext: boolean;
}

/** On each card: the driver's context, activations and CUDA graphs. */
const SERVER_WORKING_MIB = 3072;
/** SGLang sets aside this much more for its smallest prefill chunk. It can run with less, on a card that has no more. */
const SGLANG_EXTRA_MIB = 1664;
const WORKING_MIB = 1024;
const PYTHON_MIB = 1024;
const DEFAULT_FRACTION = 0.92;
/** For a program whose cache grows as it is used. */
const USUAL_CONTEXT = 8192;
const DATA_PARALLEL_FLAGS = ["--data-parallel-size", "--dp-size", "--dp", "-dp"];
const MAX_HEADER_BYTES = 2 ** 27;
/** The index of the largest models has some 10 MiB. */
const MAX_JSON_BYTES = 2 ** 26;

/** Python writes these numbers though JSON has none, as in the `time_step_limit` of a Mamba model. */
const NOT_FINITE = /(?<=[\s:,[])(-?Infinity|NaN)(?=[\s,\]}])/g;

function jsonIn(path: string): Json {
  try {
    return { ...JSON.parse(readWhole(path, MAX_JSON_BYTES).toString().replace(NOT_FINITE, "null")) };
  } catch {
    throw new BadModelFile(`${path} cannot be read as JSON`);
  }
}

/** Of the language model, where that is a part of a larger one. */
export function configIn(folder: string): Json {
  const config = jsonIn(join(folder, "config.json"));
  return withDefaults({ ...config, ...(config.text_config as Json | undefined) });
}

/** A folder often holds the same weights twice, in two formats. */
export function weightFilesIn(folder: string): string[] {
  const names = namesIn(folder);
  for (const single of ["model.safetensors", "pytorch_model.bin"]) {
    if (names.includes(`${single}.index.json`)) {
      const shards = Object.values(jsonIn(join(folder, `${single}.index.json`)).weight_map ?? {});
      // A converted model may come with the index of its original.
      if (shards.some((name) => names.includes(`${name}`)))
        return [...new Set(shards)].map((name) => join(folder, `${name}`));
    }
    if (names.includes(single)) return [join(folder, single)];
  }
  return names.filter((name) => name.endsWith(".safetensors")).map((name) => join(folder, name));
}

/** Only a header that can be read is held against the file. */
const checkWhole = remembering((path, size) => {
  const start = readAt(path, 0, 64);
  if (start.toString().startsWith("version https:"))
    throw new BadModelFile(`${path} is only a Git LFS pointer`);
  const headerBytes = start[8] === 0x7b ? Number(start.readBigUInt64LE(0)) : Infinity;
  if (headerBytes > MAX_HEADER_BYTES) return true;
  const ends = readAt(path, 0, 8 + headerBytes)
    .toString("latin1")
    .matchAll(/"data_offsets":\s*\[\s*\d+,\s*(\d+)/g);
  const wholeSize = 8 + headerBytes + [...ends].reduce((most, [, end]) => Math.max(most, Number(end)), 0);
  if (size < wholeSize)
    throw new BadModelFile(`${path} is truncated: it has ${size} of its ${wholeSize} bytes`, true);
  return true;
});

function folderOf({ model, argv, cwd, env }: Recipe): string | undefined {
  const words = model === null ? allWordsOf(argv).slice(1) : [model];
  return words
    .map((word) => word.replace(/^--[\w-]+=/, ""))
    .filter((word) => word !== "")
    .flatMap((word) => [
      resolve(cwd, word),
      /^[\w.-]+(\/[\w.-]+)?$/.test(word) && snapshotOf(word, { ...process.env, ...env }),
    ])
    .find(
      (path): path is string => typeof path === "string" && statOf(join(path, "config.json")) !== undefined,
    );
}

/** By default, for a program that takes only what it needs. */
export function weighRepository(recipe: Recipe, server?: ServerFlags): Weights {
  const folder = folderOf(recipe);
  const files = folder ? weightFilesIn(folder) : [];
  // The engine will finish a download from the hub that was broken off.
  const isPartial = recipe.files.length === 0 && !files.every(statOf);
  if (!folder || files.length === 0 || isPartial) return { mappedMib: 0, stamp: "" };
  for (const file of files) checkWhole(file);
  const config = configIn(folder);
  const onDisk = weightsIn(files);
  const layers = layersOf(config);
  if (!layers) return onDisk;
  const isHalved =
    server &&
    (config.torch_dtype ?? config.dtype) === "float32" &&
    !/^float(32)?$/.test(flagValue(allWordsOf(recipe.argv), "--dtype") ?? "");
  const weightsMib = Math.ceil(onDisk.mappedMib / (isHalved && !config.quantization_config ? 2 : 1));
  const estimate = estimateOf({ config, layers, weightsMib }, recipe, server);
  return { mappedMib: weightsMib, stamp: onDisk.stamp, estimate };
}

interface Model {
  config: Json;
  layers: Layers;
  weightsMib: number;
}

function estimateOf(model: Model, recipe: Recipe, server: ServerFlags | undefined): Estimate {
  const { config, layers } = model;
  const argv = allWordsOf(recipe.argv);
  const trained = Number(config.max_position_embeddings) || USUAL_CONTEXT;
  const usual = Math.min(trained, USUAL_CONTEXT);
  const context =
    (server && tokensIn(argv, ...server.context)) ?? (server?.needsFullContext ? trained : usual);
  // vLLM then takes the longest context that fits, up to the model's own.
  const fitsContext =
    server?.needsFullContext && /^(auto|-1)$/i.test(flagValue(argv, ...server.context) ?? "");
  const { copies, headCards, weightsMib } = parallelismOf(model, argv, server);
  const cacheMibOf = (tokens: number, vllmBatch = VLLM_BATCH.usual) => {
    const request = { layers, modelType: `${config.model_type}`, context: tokens, argv, headCards };
    if (!server) return mibOf(growingCacheBytes(request));
    return mibOf(server.needsFullContext ? vllmCacheBytes(request, vllmBatch) : sglangCacheBytes(request));
  };
  const [cacheMib, largeCacheMib] = [cacheMibOf(context), cacheMibOf(context, VLLM_BATCH.large)];
  const sharedMibWith = (mib: number) => weightsMib + (layers.isLatent ? 0 : copies * mib);
  const fraction =
    server && (flagNumber(argv, ...server.fraction) ?? (recipe.isWritten ? DEFAULT_FRACTION : undefined));
  // Only a server that hotdesk starts, with nothing that makes it smaller, is known well enough to refuse.
  const isLeast =
    server &&
    !recipe.isWritten &&
    !fitsContext &&
    copies === 1 &&
    !(config.sliding_window || config.attention_chunk_size || layers.stateCount > 0) &&
    !hasFlag(argv, "--cpu-offload-gb", "--quantization", "-q");
  const extraMib = server && !server.needsFullContext ? SGLANG_EXTRA_MIB : 0;
  return {
    sharedMib: sharedMibWith(cacheMib),
    eachMib: (server ? SERVER_WORKING_MIB : WORKING_MIB) + extraMib + (layers.isLatent ? cacheMib : 0),
    ...(extraMib > 0 && { optionalMib: extraMib }),
    ...(fitsContext && { optionalMib: (layers.isLatent ? 1 : copies) * (cacheMib - cacheMibOf(usual)) }),
    ...(largeCacheMib > cacheMib && {
      onLargeCards: { fromMib: VLLM_BATCH.largeFromMib, sharedMib: sharedMibWith(largeCacheMib) },
    }),
    ...(fraction !== undefined && { fraction }),
    memoryMib: PYTHON_MIB,
    onCpuMib: weightsMib + copies * cacheMib + PYTHON_MIB,
    cardCounts: server && recipe.maySpread ? [1, 2, 4, 8].filter((count) => layers.heads % count === 0) : [1],
    spillableMib: 0,
    ...(isLeast && { bound: "least" }),
    spreadsEvenly: false,
    parts: { weights: weightsMib, [`KV cache for ${context} tokens`]: copies * cacheMib },
  };
}

/**
 * Data parallelism runs `copies` of the attention layers, each with a cache of its own on `headCards` cards.
 * `weightsMib` is what all cards hold together.
 */
function parallelismOf(
  { config, layers, weightsMib }: Model,
  argv: string[],
  server: ServerFlags | undefined,
) {
  const countOf = (flags: string[]) => Math.max(1, (server && flagNumber(argv, ...flags)) || 1);
  const [copies, tensorCards] = [countOf(DATA_PARALLEL_FLAGS), countOf(server?.cards ?? [])];
  // With this, SGLang's copies divide the tensor-parallel cards among them, and take no others.
  const sharesCards = hasFlag(argv, "--enable-dp-attention");
  // vLLM divides a model's experts among all of its copies.
  const sharesExperts =
    server?.needsFullContext &&
    Boolean(config.num_experts ?? config.num_local_experts ?? config.n_routed_experts);
  const weightBytes = (config.quantization_config as Json | undefined)?.quant_method === "fp8" ? 1 : 2;
  const copiedMib =
    sharesCards || sharesExperts
      ? Math.min(weightsMib, mibOf(layers.attentionWeights * weightBytes))
      : weightsMib;
  return {
    copies,
    headCards: sharesCards ? tensorCards / copies : tensorCards,
    weightsMib: weightsMib + (copies - 1) * copiedMib,
  };
}
