/** Reads from a Hugging Face `config.json` what each layer of a model has to keep for a request. */

export type HfConfig = Record<string, unknown>;

export interface Attention {
  /** In tokens, or 0 if the layer attends to the whole context. */
  window: number;
  kvHeads: number;
  /** The elements that one KV head keeps for one token. */
  headElements: number;
}

export interface Layers {
  /** The query heads of a layer. The number of cards has to divide them. */
  heads: number;
  /** The layers with a KV cache of their own. */
  attention: Attention[];
  /** The cache is a latent one, which is not divided among cards: each has all of it. */
  isLatent: boolean;
  /** If false, each query head is taken to have a KV head of its own, which may be far too many. */
  statesKvHeads: boolean;
  /** How many layers have a recurrent state, and the size of one for one request. */
  stateCount: number;
  stateBytes: number;
  /** About how many weights all attention layers have together. */
  attentionWeights: number;
}

/** The `transformers` library's values for what such a model's config leaves out. */
const GEMMA_3_DEFAULTS = {
  num_attention_heads: 8,
  num_key_value_heads: 4,
  head_dim: 256,
  sliding_window_pattern: 6,
  max_position_embeddings: 131_072,
};
const DEFAULTS = new Map<unknown, HfConfig>([
  ["gemma2", { sliding_window_pattern: 2 }],
  ["gemma3_text", GEMMA_3_DEFAULTS],
]);
const MAX_LAYERS = 1024;

export const withDefaults = (config: HfConfig): HfConfig => ({
  ...DEFAULTS.get(config.model_type),
  ...config,
});

/** The first of these keys that has a size. Models have several names for one thing. */
function sizeIn(config: HfConfig, ...keys: string[]): number | undefined {
  return keys
    .map((key) => config[key])
    .find((value): value is number => Number.isSafeInteger(value) && Number(value) > 0);
}

/** The longest request, in tokens, as vLLM works it out from the scaling of the model's positions. */
export function fullLengthOf(config: HfConfig): number | undefined {
  const positions = sizeIn(config, "max_position_embeddings");
  const rope: HfConfig = { ...((config.rope_scaling ?? config.rope_parameters) as HfConfig | undefined) };
  const type = rope.rope_type ?? rope.type;
  if (type === "longrope" || type === "su")
    return sizeIn(config, "original_max_position_embeddings") ?? positions;
  // Llama 3 and Gemma 3 state a length that is scaled already.
  if (!positions || type === "llama3" || `${config.model_type}`.includes("gemma3")) return positions;
  const unscaled = (type === "yarn" && sizeIn(rope, "original_max_position_embeddings")) || positions;
  const scaled = Math.floor(unscaled * Number(rope.factor ?? 1));
  return Number.isSafeInteger(scaled) && scaled > 0 ? scaled : positions;
}

/** Undefined if the config leaves the model's shape to the library's defaults. */
export function layersOf(config: HfConfig): Layers | undefined {
  const [heads, depth] = [sizeIn(config, "num_attention_heads"), sizeIn(config, "num_hidden_layers")];
  if (!heads || !depth || depth > MAX_LAYERS) return undefined;
  const kinds = Array.from({ length: depth }, (_, layer) => kindOf(config, layer));
  const ownCaches = kinds.slice(0, Math.max(1, depth - (sizeIn(config, "num_kv_shared_layers") ?? 0)));
  const attention = ownCaches.flatMap((kind, layer) =>
    kind === "state" || kind === "none" ? [] : attentionOf(config, heads, layer, kind === "window"),
  );
  const isLatent = sizeIn(config, "kv_lora_rank") !== undefined;
  return {
    heads,
    attention,
    isLatent,
    statesKvHeads: isLatent || kinds.some((_, layer) => kvHeadsOf(config, heads, layer) !== undefined),
    stateCount: kinds.filter((kind) => kind === "state" || kind === "both").length,
    stateBytes: stateBytesOf(config),
    attentionWeights: attention.length * attentionWeightsOf(config, heads),
  };
}

/** `both`: full attention and a state, side by side. `none`: only a feed-forward network. */
type LayerKind = "full" | "window" | "state" | "both" | "none";

/** A kind that is not known is taken for full attention, which errs high. */
function kindOf(config: HfConfig, layer: number): LayerKind {
  const block = blockAttentionOf(config, layer);
  if (block.no_op === true || block.replace_with_linear === true) return "none";
  const named = [config.layer_types, config.layers_block_type].find(Array.isArray)?.[layer];
  if (typeof named === "string") {
    if (/linear|mamba|conv/.test(named)) return "state";
    if (named === "sliding_attention") return "window";
    return named === "hybrid" ? "both" : /^(mlp|moe)$/.test(named) ? "none" : "full";
  }
  // Nemotron-H has a letter for each layer.
  const letter = typeof config.hybrid_override_pattern === "string" && config.hybrid_override_pattern[layer];
  if (letter) return letter === "M" ? "state" : "-E".includes(letter) ? "none" : "full";
  const attends = hybridLayerAttends(config, layer);
  if (attends !== undefined) return attends ? "full" : "state";
  if (config.model_type === "falcon_h1") return "both";
  // EXAONE's pattern is of letters, with L for a local layer.
  const pattern = config.sliding_window_pattern;
  if (typeof pattern === "string") return pattern[layer % pattern.length] === "L" ? "window" : "full";
  const period = sizeIn(config, "sliding_window_pattern");
  return period && (layer + 1) % period !== 0 ? "window" : "full";
}

/** For the models that list their attention layers, or give their period. The other layers are recurrent. */
function hybridLayerAttends(config: HfConfig, layer: number): boolean | undefined {
  const listed = [config.full_attn_idxs, config.attn_layer_indices].find(Array.isArray);
  if (listed) return listed.includes(layer);
  // Kimi Linear counts its layers from 1.
  const { full_attn_layers: fromOne } = { ...(config.linear_attn_config as HfConfig | undefined) };
  if (Array.isArray(fromOne)) return fromOne.includes(layer + 1);
  const interval = sizeIn(config, "full_attention_interval");
  if (interval) return (layer + 1) % interval === 0;
  const period = sizeIn(config, "attn_layer_period");
  return period ? layer % period === (sizeIn(config, "attn_layer_offset") ?? 0) : undefined;
}

const headSizeOf = (config: HfConfig, heads: number): number =>
  sizeIn(config, "head_dim", "attention_head_dim") ?? (sizeIn(config, "hidden_size") ?? 0) / heads;

/** NVIDIA's pruned Llama models describe each layer by itself. */
const blockAttentionOf = ({ block_configs: blocks }: HfConfig, layer: number): HfConfig => ({
  ...(Array.isArray(blocks) && blocks[layer]?.attention),
});

function kvHeadsOf(config: HfConfig, heads: number, layer: number): number | undefined {
  const group = sizeIn(blockAttentionOf(config, layer), "n_heads_in_group");
  if (group) return Math.ceil(heads / group);
  if (config.multi_query === true && config.new_decoder_architecture !== true) return 1;
  return sizeIn(config, "num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num");
}

function attentionOf(config: HfConfig, heads: number, layer: number, isWindowed: boolean): Attention {
  const window = (isWindowed && config.use_sliding_window !== false && sizeIn(config, "sliding_window")) || 0;
  const rank = sizeIn(config, "kv_lora_rank");
  if (rank) return { window, kvHeads: 1, headElements: rank + (sizeIn(config, "qk_rope_head_dim") ?? 0) };
  // Gemma 4's layers with full attention have larger heads than its others, and may have fewer.
  const globalHeads = !isWindowed && config.attention_k_eq_v === true ? ["num_global_key_value_heads"] : [];
  const globalSize = isWindowed ? undefined : sizeIn(config, "global_head_dim");
  return {
    window,
    kvHeads: sizeIn(config, ...globalHeads) ?? kvHeadsOf(config, heads, layer) ?? heads,
    headElements: 2 * (globalSize ?? headSizeOf(config, heads)),
  };
}

function attentionWeightsOf(config: HfConfig, heads: number): number {
  const size = (key: string) => sizeIn(config, key) ?? 0;
  const width = size("hidden_size");
  const rank = size("kv_lora_rank");
  if (!rank) return 2 * width * headSizeOf(config, heads) * (heads + (size("num_key_value_heads") || heads));
  const [plain, rotated, value] = [size("qk_nope_head_dim"), size("qk_rope_head_dim"), size("v_head_dim")];
  const queries = heads * (plain + rotated);
  const forQueries = size("q_lora_rank") ? size("q_lora_rank") * (width + queries) : width * queries;
  return forQueries + width * (rank + rotated) + rank * heads * (plain + value) + heads * value * width;
}

/** The last inputs of a layer's convolution at 2 bytes each, and its state at 4, which some servers halve. */
function stateBytesOf(config: HfConfig): number {
  const size = (...keys: string[]) => sizeIn(config, ...keys) ?? 0;
  const bytesOf = (kernel: number, inputs: number, state: number) =>
    2 * Math.max(0, kernel - 1) * inputs + 4 * state;
  // The gated delta net
  const values = size("linear_num_value_heads") * size("linear_value_head_dim");
  if (values) {
    const keySize = size("linear_key_head_dim");
    const inputs = values + 2 * size("linear_num_key_heads") * keySize;
    return bytesOf(size("linear_conv_kernel_dim"), inputs, values * keySize);
  }
  // Kimi's delta attention
  const delta = { ...(config.linear_attn_config as HfConfig | undefined) };
  const [deltaHeads = 0, deltaSize = 0] = [sizeIn(delta, "num_heads"), sizeIn(delta, "head_dim")];
  const deltaWidth = deltaHeads * deltaSize;
  if (deltaWidth)
    return bytesOf(sizeIn(delta, "short_conv_kernel_size") ?? 0, 3 * deltaWidth, deltaWidth * deltaSize);
  // Mamba
  const state = size("mamba_d_state", "ssm_state_size");
  if (state) {
    const inner =
      size("mamba_d_ssm") ||
      size("mamba_num_heads") * size("mamba_head_dim") ||
      (size("mamba_expand") || 2) * size("hidden_size");
    const inputs = inner + 2 * size("mamba_n_groups", "n_groups") * state;
    return bytesOf(size("mamba_d_conv", "conv_kernel"), inputs, inner * state);
  }
  // A short convolution
  return bytesOf(size("conv_L_cache"), size("hidden_size"), 0);
}
