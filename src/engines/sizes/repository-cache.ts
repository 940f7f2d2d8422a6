/** The cache that each kind of server needs, for one request of a given length to a Hugging Face model. */
import { sum } from "../../common/numbers.js";
import { flagNumber, flagValue, hasFlag } from "../flags.js";
import type { Attention, Layers } from "./repository-layers.js";

interface CacheRequest {
  layers: Layers;
  modelType: string;
  context: number;
  argv: string[];
  /** The cards that divide one request's KV heads. Each has at least one head, so any further cards hold copies. */
  headCards: number;
}

/** The tokens that vLLM computes at once, by default: on most cards, and on those of 70 GiB or more. */
export const VLLM_BATCH = { usual: 2048, large: 8192, largeFromMib: 70 * 1024 };
/** vLLM schedules a batch while the last is still running. */
const VLLM_BATCHES_IN_FLIGHT = 2;
/** vLLM keeps a second state for a request when it caches prefixes. */
const VLLM_STATES_PER_REQUEST = 2;
const SGLANG_STATES_PER_REQUEST = 5;
/** SGLang's default for the size of its pool of states, and of windows, as a part of its full cache. */
const [SGLANG_STATE_RATIO, SGLANG_WINDOW_RATIO] = [0.9, 0.8];
/** For all other models, SGLang gives a layer with a sliding window the full cache. */
const SGLANG_WINDOW_POOL = /^(gpt_oss|gemma4)/;
/** An allowance for the tokens that any other program computes at once. */
const OTHER_BATCH = 2048;

/** A count, as vLLM and SGLang take it: `32k` is 32,000 and `32K` is 32,768. */
export function tokensIn(argv: string[], ...names: string[]): number | undefined {
  const [, digits, unit = ""] = flagValue(argv, ...names)?.match(/^(\d+(?:\.\d+)?)([km]?)$/i) ?? [];
  const multiplier = { k: 1e3, m: 1e6, K: 2 ** 10, M: 2 ** 20 }[unit] ?? 1;
  return Math.floor(Number(digits) * multiplier) || undefined;
}

export const asksFloat32 = (argv: string[]): boolean => /^float(32)?$/.test(flagValue(argv, "--dtype") ?? "");

/** A layer with a sliding window keeps `windowTokens(window)` tokens. */
function kvBytesOf(
  { context, argv, headCards, layers: { isLatent } }: CacheRequest,
  attention: Attention[],
  windowTokens: (window: number) => number,
): number {
  const elementBytes = flagValue(argv, "--kv-cache-dtype")?.startsWith("fp8") ? 1 : asksFloat32(argv) ? 4 : 2;
  return sum(attention, ({ window, kvHeads, headElements }) => {
    const tokens = window > 0 ? Math.min(context, windowTokens(window)) : context;
    return tokens * (isLatent ? kvHeads : Math.max(kvHeads, headCards)) * headElements * elementBytes;
  });
}

export function vllmCacheBytes(request: CacheRequest, defaultBatch: number): number {
  const { layers, context, argv } = request;
  const batch = tokensIn(argv, "--max-num-batched-tokens") ?? defaultBatch;
  const keepsAll = hasFlag(argv, "--disable-hybrid-kv-cache-manager", "--no-enable-chunked-prefill");
  const windowTokens = (window: number) => (keepsAll ? context : window + VLLM_BATCHES_IN_FLIGHT * batch);
  const full = layers.attention.filter(({ window }) => window === 0);
  const windowed = layers.attention.filter(({ window }) => window > 0);
  // vLLM puts each kind of layer into groups of one size, and pads the last group of each.
  const counts = [full.length, windowed.length, layers.stateCount].filter((count) => count > 0);
  const [fewest, most] = [Math.min(...counts), Math.max(...counts)];
  const groupSize = counts.length === 0 ? 1 : most < 1.5 * fewest ? most : fewest;
  const padded = (count: number) => Math.ceil(count / groupSize) * groupSize;
  const kvBytes = sum([full, windowed], (kind) =>
    kind.length > 0 ? (kvBytesOf(request, kind, windowTokens) * padded(kind.length)) / kind.length : 0,
  );
  if (layers.stateCount === 0) return kvBytes;
  // vLLM refuses to start with fewer blocks than `--max-num-seqs`, and a block holds one group's states.
  const blocksBytes = (flagNumber(argv, "--max-num-seqs") ?? 0) * groupSize * layers.stateBytes;
  const stateBytes = VLLM_STATES_PER_REQUEST * padded(layers.stateCount) * layers.stateBytes;
  return Math.max(kvBytes + stateBytes, blocksBytes);
}

export function sglangCacheBytes(request: CacheRequest): number {
  const { layers, modelType, context, argv } = request;
  const hasWindowPool = SGLANG_WINDOW_POOL.test(modelType) && !hasFlag(argv, "--disable-hybrid-swa-memory");
  const windowRatio = hasWindowPool ? flagNumber(argv, "--swa-full-tokens-ratio") || SGLANG_WINDOW_RATIO : 1;
  const kvBytes = kvBytesOf(request, layers.attention, () => context * windowRatio);
  const requestBytes = layers.stateCount * layers.stateBytes;
  if (requestBytes === 0) return kvBytes;
  const statedStates = flagNumber(argv, "--max-mamba-cache-size");
  if (statedStates) return kvBytes + statedStates * requestBytes;
  // SGLang divides its memory between the two pools by a ratio, so the one that is short decides for both.
  const ratio = flagNumber(argv, "--mamba-full-memory-ratio") || SGLANG_STATE_RATIO;
  return (1 + ratio) * Math.max(kvBytes, (SGLANG_STATES_PER_REQUEST * requestBytes) / ratio);
}

/** For a program whose cache grows as it is used. */
export const growingCacheBytes = (request: CacheRequest): number =>
  kvBytesOf(request, request.layers.attention, (window) => window + OTHER_BATCH) +
  request.layers.stateCount * request.layers.stateBytes;
