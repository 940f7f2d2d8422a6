/** The KV cache and recurrent state that llama.cpp allocates for each layer of a GGUF model. */
import { type Gguf, MAX_LAYERS, metadataOf, numberIn } from "./gguf.js";
import { ARCHITECTURES, type Architecture } from "./gguf-architectures.js";
import type { LlamaFlags } from "./llama-flags.js";

interface LayerCache {
  bytes: number;
  /** The bytes that one context checkpoint of one slot copies to host memory: the layer's window, or its state. */
  checkpointBytes: number;
}

/** llama.cpp rounds each cache up to a multiple of this many tokens. */
const CACHE_GRAIN = 256;
/** A recurrent state is always of float32, whatever `-ctk` and `-ctv` say. */
const STATE_ELEMENT_BYTES = 4;
const DEFAULT_ATTENTION_INTERVAL = 4;

const roundUp = (tokens: number): number => Math.ceil(tokens / CACHE_GRAIN) * CACHE_GRAIN;

/** The tokens that one stream of the cache holds. */
export const streamTokensOf = (gguf: Gguf, { context, streams }: LlamaFlags): number =>
  roundUp(Math.floor(roundUp(context || (numberIn(gguf, "context_length") ?? 0)) / streams));

const layersIn = (gguf: Gguf): number[] =>
  Array.from({ length: Math.min(numberIn(gguf, "block_count") ?? 0, MAX_LAYERS) }, (_, layer) => layer);

/** The largest of a figure that may differ by layer. */
export const mostOf = (gguf: Gguf, figureOf: (layer: number) => number): number =>
  Math.max(0, ...layersIn(gguf).map(figureOf));

export function layerCachesOf(gguf: Gguf, flags: LlamaFlags): LayerCache[] {
  const architecture = ARCHITECTURES.get(`${gguf.metadata.get("general.architecture")}`) ?? {};
  const fullTokens = streamTokensOf(gguf, flags);
  const stateBytes = stateElementsOf(gguf) * STATE_ELEMENT_BYTES;
  const rowsAt = (layer: number) =>
    rowsOf(gguf, layer, sizesFor(architecture, windowOf(gguf, architecture, layer)));
  // Without flash attention the values are transposed, and each layer's are padded to the widest.
  const leastValues = flags.flashAttention ? 0 : mostOf(gguf, (layer) => rowsAt(layer).values);
  return layersIn(gguf).map((layer) => {
    const { hasCache, hasState } = memoryOf(gguf, architecture, layer, flags);
    const window = windowOf(gguf, architecture, layer);
    const { keys, values } = rowsAt(layer);
    const tokenBytes =
      hasCache && keys > 0 ? keys * flags.keyBytes + Math.max(values, leastValues) * flags.valueBytes : 0;
    const isShort = window > 0 && !flags.fullWindowCache;
    // A stream holds a window for each of its slots, and one batch.
    const tokens = isShort
      ? roundUp(Math.min(fullTokens, (window * flags.slots) / flags.streams + flags.batchTokens))
      : fullTokens;
    const slotBytes = hasState ? stateBytes : 0;
    return {
      bytes: tokenBytes * tokens * flags.streams + slotBytes * flags.slots * (1 + flags.draftTokens),
      checkpointBytes: (isShort ? tokenBytes * Math.min(window, tokens) : 0) + slotBytes,
    };
  });
}

function memoryOf(gguf: Gguf, architecture: Architecture, layer: number, { draftTokens }: LlamaFlags) {
  const { recurrent, sharesCacheFrom } = architecture;
  const layers = numberIn(gguf, "block_count") ?? 0;
  const hasHeads = kvHeadsOf(gguf, layer) > 0;
  switch (recurrent) {
    case "all":
      return { hasCache: false, hasState: true };
    case "noHeads":
      return { hasCache: hasHeads, hasState: !hasHeads };
    case "noHeadsOrFeedForward":
      return { hasCache: hasHeads, hasState: !hasHeads && !numberIn(gguf, "feed_forward_length", layer) };
    case "interval": {
      // The last layers predict further tokens, and are used only for speculative decoding.
      if (layer >= layers - (numberIn(gguf, "nextn_predict_layers") ?? 0))
        return { hasCache: draftTokens > 0, hasState: false };
      const interval = numberIn(gguf, "full_attention_interval") || DEFAULT_ATTENTION_INTERVAL;
      const listed = numberIn(gguf, "attention.recurrent_layers", layer);
      const hasState = listed === undefined ? (layer + 1) % interval !== 0 : listed !== 0;
      return { hasCache: !hasState, hasState };
    }
    default: {
      const firstSharing =
        sharesCacheFrom === "stated"
          ? layers - (numberIn(gguf, "attention.shared_kv_layers") ?? 0)
          : (sharesCacheFrom ?? layers);
      // If the file describes a state, any layer may have one beside its cache, as in Falcon-H1.
      return { hasCache: layer < firstSharing && numberIn(gguf, "attention.causal") !== 0, hasState: true };
    }
  }
}

/** In tokens, or 0 for a layer that attends to the whole context. */
function windowOf(gguf: Gguf, { window }: Architecture, layer: number): number {
  const layers = numberIn(gguf, "block_count");
  if (!window || (window.onlyWithLayers ?? layers) !== layers) return 0;
  const stated = numberIn(gguf, "attention.sliding_window") ?? window.defaultTokens;
  if (!stated) return 0;
  const tokens = window.fixedTokens ?? stated;
  if (window.period === "all") return tokens;
  const pattern = metadataOf(gguf, "attention.sliding_window_pattern");
  if (window.period === "listed") return Array.isArray(pattern) && pattern[layer] ? tokens : 0;
  const period = typeof pattern === "number" && pattern > 0 ? pattern : window.period;
  return layer % period === (window.fullFirst ? 0 : period - 1) ? 0 : tokens;
}

/** The head sizes of a layer. A layer whose window is not known gets the larger. */
type HeadSizes = "full" | "window" | "larger";

const sizesFor = (architecture: Architecture, window: number): HeadSizes =>
  window > 0 ? "window" : architecture.window ? "full" : "larger";

const kvHeadsOf = (gguf: Gguf, layer: number): number =>
  numberIn(gguf, "attention.head_count_kv", layer) ?? numberIn(gguf, "attention.head_count", layer) ?? 0;

/** The elements that a layer keeps for one token. */
function rowsOf(gguf: Gguf, layer: number, sizes: HeadSizes): { keys: number; values: number } {
  const attention = (key: string) => numberIn(gguf, `attention.${key}`, layer);
  const [heads, kvHeads] = [attention("head_count") ?? 0, kvHeadsOf(gguf, layer)];
  if (heads === 0 || kvHeads === 0) return { keys: 0, values: 0 };
  // Sparse attention keeps one more key for each token, to choose tokens by.
  const index = attention("indexer.key_length") ?? 0;
  // A latent cache has one key for all heads, and no values.
  if (attention("key_length_mla")) {
    const latent = (attention("kv_lora_rank") ?? 0) + (numberIn(gguf, "rope.dimension_count") ?? 0);
    return { keys: latent + index, values: 0 };
  }
  const lengthOf = (key: string) => {
    const full = attention(key) ?? (numberIn(gguf, "embedding_length") ?? 0) / heads;
    const window = attention(`${key}_swa`) ?? full;
    return { full, window, larger: Math.max(full, window) }[sizes];
  };
  return { keys: kvHeads * lengthOf("key_length") + index, values: kvHeads * lengthOf("value_length") };
}

/** For one layer and one slot: the last inputs of its convolution, and the state itself. 0 for a model with none. */
function stateElementsOf(gguf: Gguf): number {
  const number = (key: string) => numberIn(gguf, key) ?? 0;
  const width = number("embedding_length");
  const keptInputs = (kernel: number) => Math.max(0, kernel - 1);
  // RWKV
  if (number("wkv.head_size"))
    return width * ((numberIn(gguf, "token_shift_count") ?? 2) + number("wkv.head_size"));
  // A short convolution
  if (number("shortconv.l_cache")) return width * keptInputs(number("shortconv.l_cache"));
  // Kimi's delta attention, which convolves queries, keys and values
  const headSize = number("kda.head_dim");
  if (headSize) {
    const inputs = 3 * keptInputs(number("ssm.conv_kernel") || 4);
    return number("attention.head_count") * headSize * (inputs + headSize);
  }
  // Mamba, and the gated delta net
  const [inner, state] = [number("ssm.inner_size"), number("ssm.state_size")];
  const inputs = inner + 2 * number("ssm.group_count") * state;
  return keptInputs(number("ssm.conv_kernel")) * inputs + inner * state;
}
