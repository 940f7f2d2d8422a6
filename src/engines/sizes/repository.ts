/** What a model in a Hugging Face folder will take: the least that serves one request of full length. */
import { join, resolve } from "node:path";
import type { Weights } from "../../core/state.js";
import { readAt, readWhole } from "../../system/read-file.js";
import { allWordsOf, flagNumber, flagValue, hasFlag } from "../flags.js";
import type { Recipe } from "../recipe.js";
import { namesIn, snapshotOf } from "../stores.js";
import { BadModelFile, mibOf, remembering, statOf, weightsIn } from "./files.js";

/** The flags of a server that turns all the memory that it may have into cache. */
export interface ServerFlags {
  context: string[];
  fraction: string[];
  /** For tensor parallelism, and for each other kind, which takes that many times the cards. */
  cards: string[];
  copies: string[][];
  /** It refuses to start unless one request of full length fits. */
  needsFullContext: boolean;
}

/** On each card: the driver's context, activations and CUDA graphs. */
const SERVER_WORKING_MIB = 3072;
const WORKING_MIB = 1024;
const PYTHON_MIB = 1024;
const DEFAULT_FRACTION = 0.92;
/** For a program whose cache grows as it is used. */
const USUAL_CONTEXT = 8192;
const MAX_HEADER_BYTES = 2 ** 27;
/** The index of the largest models has some 10 MiB. */
const MAX_JSON_BYTES = 2 ** 26;

type Json = Record<string, unknown>;

function jsonIn(path: string): Json {
  try {
    return { ...JSON.parse(readWhole(path, MAX_JSON_BYTES).toString()) };
  } catch {
    throw new BadModelFile(`${path} cannot be read as JSON`);
  }
}

/** Of the language model, where that is a part of a larger one. */
export function configIn(folder: string): Json {
  const config = jsonIn(join(folder, "config.json"));
  return { ...config, ...(config.text_config as Json | undefined) };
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
  const argv = allWordsOf(recipe.argv);
  const config = configIn(folder);
  const onDisk = weightsIn(files);
  const cache = cacheOf(config);
  if (!cache) return onDisk;
  const isHalved =
    server &&
    (config.torch_dtype ?? config.dtype) === "float32" &&
    !/^float(32)?$/.test(flagValue(argv, "--dtype") ?? "");
  const weightsMib = Math.ceil(onDisk.mappedMib / (isHalved && !config.quantization_config ? 2 : 1));
  const trained = Number(config.max_position_embeddings) || USUAL_CONTEXT;
  const context =
    (server && contextIn(argv, server)) ??
    (server?.needsFullContext ? trained : Math.min(trained, USUAL_CONTEXT));
  const cacheMib = mibOf(
    context * cache.elements * (flagValue(argv, "--kv-cache-dtype")?.startsWith("fp8") ? 1 : 2),
  );
  const fraction =
    server && (flagNumber(argv, ...server.fraction) ?? (recipe.isWritten ? DEFAULT_FRACTION : undefined));
  // Only a server that hotdesk starts, with nothing that makes it smaller, is known well enough to refuse.
  const isLeast =
    server &&
    !recipe.isWritten &&
    !config.sliding_window &&
    !hasFlag(argv, "--cpu-offload-gb", "--quantization", "-q");
  return {
    mappedMib: weightsMib,
    stamp: onDisk.stamp,
    estimate: {
      sharedMib: weightsMib + (cache.isCopied ? 0 : cacheMib),
      eachMib: (server ? SERVER_WORKING_MIB : WORKING_MIB) + (cache.isCopied ? cacheMib : 0),
      ...(fraction !== undefined && { fraction }),
      memoryMib: PYTHON_MIB,
      onCpuMib: weightsMib + cacheMib + PYTHON_MIB,
      cardCounts:
        server && recipe.maySpread ? [1, 2, 4, 8].filter((count) => cache.heads % count === 0) : [1],
      spillableMib: 0,
      ...(isLeast && { bound: "least" }),
      spreadsEvenly: false,
      parts: { weights: weightsMib, [`KV cache for ${context} tokens`]: cacheMib },
    },
  };
}

/** The elements that one token takes. Nothing, where the config leaves its shape to the library's defaults. */
function cacheOf(config: Json): { elements: number; heads: number; isCopied: boolean } | undefined {
  const figure = (key: string) => (typeof config[key] === "number" ? config[key] : undefined);
  const [heads, depth, rank] = ["num_attention_heads", "num_hidden_layers", "kv_lora_rank"].map(figure);
  if (!heads || !depth) return undefined;
  const layers = Array.isArray(config.layer_types)
    ? config.layer_types.filter((type) => !/linear|mamba|conv/.test(type)).length
    : Math.ceil(depth / (figure("full_attention_interval") || 1));
  // A latent cache is not divided among cards: each has all of it.
  if (rank) return { heads, elements: layers * (rank + (figure("qk_rope_head_dim") ?? 0)), isCopied: true };
  const headSize = figure("head_dim") ?? (figure("hidden_size") ?? 0) / heads;
  return {
    heads,
    elements: layers * 2 * (figure("num_key_value_heads") ?? heads) * headSize,
    isCopied: false,
  };
}

/** vLLM also takes `32k` and `32K`. */
function contextIn(argv: string[], { context }: ServerFlags): number | undefined {
  const [, digits, unit] = flagValue(argv, ...context)?.match(/^([\d.]+)(k?)$/i) ?? [];
  return digits ? Number(digits) * (unit === "k" ? 1000 : unit === "K" ? 1024 : 1) : undefined;
}
