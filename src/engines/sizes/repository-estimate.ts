/** Estimates the least memory in which a Hugging Face model serves one request of full length. */
import type { Estimate } from "../../core/index.js";
import type { EngineCommand } from "../engine.js";
import { allWordsOf, flagNumber, flagValue, hasFlag } from "../flags.js";
import { mibOf } from "./files.js";
import {
  growingCacheBytes,
  sglangCacheBytes,
  tokensIn,
  VLLM_BATCH,
  vllmCacheBytes,
} from "./repository-cache.js";
import { fullLengthOf, type HfConfig, type Layers } from "./repository-layers.js";

/** The flags of a server that turns all the memory that it may have into cache. */
export interface ServerFlags {
  context: string[];
  fraction: string[];
  /** The flags for tensor parallelism, and for each other kind, which multiplies the cards. */
  cards: string[];
  copies: string[][];
  /** The server refuses to start unless one request of full length fits. Its cache is then sized as vLLM's, and else as SGLang's. */
  needsFullContext: boolean;
  /** Extra memory that the server sets aside on each card. It can run with less on a full card. */
  extraMib?: number;
}

/** On each card: the driver's context, activations and CUDA graphs. */
const SERVER_WORKING_MIB = 3072;
const WORKING_MIB = 1024;
const PYTHON_MIB = 1024;
const DEFAULT_FRACTION = 0.92;
/** For a program whose cache grows as it is used. */
const USUAL_CONTEXT = 8192;
const DATA_PARALLEL_FLAGS = ["--data-parallel-size", "--dp-size", "--dp", "-dp"];

interface HfModel {
  config: HfConfig;
  layers: Layers;
  weightsMib: number;
}

export function estimateOf(
  model: HfModel,
  command: EngineCommand,
  server: ServerFlags | undefined,
): Estimate {
  const { config, layers } = model;
  const argv = allWordsOf(command.argv);
  const trained = fullLengthOf(config) ?? USUAL_CONTEXT;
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
    server && (flagNumber(argv, ...server.fraction) ?? (command.isWritten ? DEFAULT_FRACTION : undefined));
  // Only a server that hotdesk starts, with nothing that makes it smaller, is known well enough to refuse.
  const isLeast =
    server &&
    !command.isWritten &&
    !fitsContext &&
    copies === 1 &&
    layers.statesKvHeads &&
    !(config.sliding_window || config.attention_chunk_size || layers.stateCount > 0) &&
    !hasFlag(argv, "--cpu-offload-gb", "--quantization", "-q");
  const extraMib = server?.extraMib ?? 0;
  return {
    sharedMib: sharedMibWith(cacheMib),
    eachMib: (server ? SERVER_WORKING_MIB : WORKING_MIB) + extraMib + (layers.isLatent ? cacheMib : 0),
    ...(layers.isLatent && { cacheOnEachMib: cacheMib }),
    ...(extraMib > 0 && { optionalMib: extraMib }),
    ...(fitsContext && { optionalMib: (layers.isLatent ? 1 : copies) * (cacheMib - cacheMibOf(usual)) }),
    ...(largeCacheMib > cacheMib && {
      onLargeCards: { fromMib: VLLM_BATCH.largeFromMib, sharedMib: sharedMibWith(largeCacheMib) },
    }),
    ...(fraction !== undefined && { fraction }),
    memoryMib: PYTHON_MIB,
    onCpuMib: weightsMib + copies * cacheMib + PYTHON_MIB,
    cardCounts:
      server && command.maySpread ? [1, 2, 4, 8].filter((count) => layers.heads % count === 0) : [1],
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
function parallelismOf({ config, layers, weightsMib }: HfModel, argv: string[], server?: ServerFlags) {
  const countOf = (flags: string[]) => Math.max(1, (server && flagNumber(argv, ...flags)) || 1);
  const [copies, tensorCards] = [countOf(DATA_PARALLEL_FLAGS), countOf(server?.cards ?? [])];
  // With this flag, SGLang's copies divide the tensor-parallel cards among them, and take no others.
  const sharesCards = hasFlag(argv, "--enable-dp-attention");
  // vLLM divides a model's experts among all of its copies.
  const sharesExperts =
    server?.needsFullContext &&
    Boolean(config.num_experts ?? config.num_local_experts ?? config.n_routed_experts);
  const weightBytes = (config.quantization_config as HfConfig | undefined)?.quant_method === "fp8" ? 1 : 2;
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
