/** What a GGUF model will take, from its headers and its command. */
import { sum } from "../../core/numbers.js";
import type { Weights } from "../../core/state.js";
import { allWordsOf } from "../flags.js";
import type { Recipe } from "../recipe.js";
import { BadModelFile, mibOf, SERVER_MIB, SHARD, shardsOf, statOf, weightsIn } from "./files.js";
import { type Gguf, readGguf } from "./gguf.js";
import { type LlamaFlags, llamaFlagsOf, namesCards } from "./llama-flags.js";

/** The driver's context and its libraries' workspace, on each card. */
const CONTEXT_MIB = 512;
/** Tokens that are worked on at once, and the number that a cache is rounded up to. */
const [BATCH, CACHE_GRAIN] = [512, 256];
const MAX_CARDS = 8;

/** A number from the model's metadata, which may be a list with one for each layer. */
const figuresOf =
  ({ metadata }: Gguf) =>
  (key: string, layer = 0): number | undefined => {
    const value = metadata.get(`${metadata.get("general.architecture")}.${key}`);
    const figure = Array.isArray(value) ? value[layer] : value;
    return typeof figure === "number" ? figure : undefined;
  };

/** For each layer. An upper bound where some layers have a sliding window, or no cache. */
function cacheBytesOf(gguf: Gguf, { context, streams, keyBytes, valueBytes }: LlamaFlags): number[] {
  const figure = figuresOf(gguf);
  const asked = context || (figure("context_length") ?? 0);
  const roundUp = (tokens: number) => Math.ceil(tokens / CACHE_GRAIN) * CACHE_GRAIN;
  const tokens = roundUp(Math.floor(roundUp(asked) / streams)) * streams;
  return Array.from({ length: Math.min(figure("block_count") ?? 0, 1024) }, (_, layer) => {
    const heads = figure("attention.head_count", layer) ?? 0;
    if (heads === 0 || figure("attention.causal") === 0) return 0;
    if (figure("attention.key_length_mla"))
      return (
        tokens * keyBytes * ((figure("attention.kv_lora_rank") ?? 0) + (figure("rope.dimension_count") ?? 0))
      );
    const headSize = (figure("embedding_length") ?? 0) / heads;
    const perHead =
      (figure("attention.key_length") ?? headSize) * keyBytes +
      (figure("attention.value_length") ?? headSize) * valueBytes;
    return tokens * (figure("attention.head_count_kv", layer) ?? heads) * perHead;
  });
}

/** `others` are a projector, a draft model or adapters. `isLlama`: it places layers as llama.cpp does. */
export function weighGguf(
  files: { model: string; others: string[] },
  recipe: Recipe,
  isLlama: boolean,
): Weights {
  const argv = allWordsOf(recipe.argv);
  const flags = llamaFlagsOf(argv, recipe.env);
  if (Number(files.model.match(SHARD)?.[1] ?? 1) > 1)
    throw new BadModelFile(`${files.model} is not the first of its shards, which is the one to name`);
  const shards = shardsOf(files.model).map(readGguf);
  const [header] = shards as [Gguf];
  const figure = figuresOf(header);
  const firstGpuLayer = (figure("block_count") ?? 0) - flags.gpuLayers;
  const isOnCpu = (name: string) =>
    flags.gpuLayers === 0 ||
    Number(name.match(/^blk\.(\d+)\./)?.[1]) < firstGpuLayer ||
    flags.onCpu.some((pattern) => pattern.test(name));

  const others = files.others.filter(statOf);
  const sizeOf = (paths: string[]) => weightsIn(paths.flatMap(shardsOf)).mappedMib;
  const [modelMib, othersMib] = [sizeOf([files.model]), sizeOf(others)];
  const tensors = shards.flatMap((shard) => shard.tensors);
  // A file that lists no tensors is taken to have layers of one size.
  const keptMib =
    tensors.length > 0
      ? mibOf(sum(tensors, ({ name, bytes }) => (isOnCpu(name) ? bytes : 0)))
      : Math.floor((modelMib * Math.max(0, firstGpuLayer)) / (figure("block_count") || 1));
  const cache = cacheBytesOf(header, flags);
  const draftCacheBytes = sum(others, (file) => sum(cacheBytesOf(readGguf(file), flags), (bytes) => bytes));
  const cacheMib = mibOf(sum(cache, (bytes) => bytes) + draftCacheBytes);
  const cacheKeptMib = flags.cacheOnCpu
    ? cacheMib
    : mibOf(sum(cache.slice(0, Math.max(0, firstGpuLayer)), (bytes) => bytes));
  const vocabulary = header.metadata.get("tokenizer.ggml.tokens");
  const workingMib = mibOf(
    BATCH * 4 * ((typeof vocabulary === "number" ? vocabulary : 0) + 8 * (figure("embedding_length") ?? 0)),
  );

  const allMib = modelMib + othersMib + cacheMib;
  const cpuMib = Math.min(allMib, keptMib + cacheKeptMib + (flags.projectorOnCpu ? othersMib : 0));
  const spreadsEvenly = isLlama && !namesCards(argv, recipe.env);
  return {
    ...weightsIn([files.model, ...files.others].flatMap(shardsOf)),
    estimate: {
      sharedMib: allMib - cpuMib,
      eachMib: CONTEXT_MIB + workingMib,
      memoryMib: SERVER_MIB + cpuMib,
      onCpuMib: SERVER_MIB + allMib + workingMib,
      cardCounts: Array.from({ length: spreadsEvenly && recipe.maySpread ? MAX_CARDS : 1 }, (_, n) => n + 1),
      // It would sooner shrink its cache than move that.
      spillableMib: modelMib - keptMib,
      spreadsEvenly,
      parts: {
        weights: modelMib,
        "other files": othersMib,
        "KV cache": cacheMib,
        "of which on the CPU": cpuMib,
      },
    },
  };
}
