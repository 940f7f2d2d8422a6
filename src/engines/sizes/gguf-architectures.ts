/**
 * Facts that llama.cpp has built in and a GGUF file lacks: which layers have a sliding window, a recurrent state, or no
 * cache of their own. An architecture that is not listed gets the full cache on every layer.
 */

interface SlidingWindow {
  /**
   * Every nth layer attends to the whole context, unless the file states another period. `listed`: the file has a flag
   * for each layer. `all`: every attention layer has the window.
   */
  period: number | "listed" | "all";
  /** The layer with full attention is the first of each period, and not the last. */
  fullFirst?: true;
  /** The window that llama.cpp uses, whatever size the file states. */
  fixedTokens?: number;
  /** The window that llama.cpp uses if the file states none. */
  defaultTokens?: number;
  /** Only the model with this many layers has a window. */
  onlyWithLayers?: number;
}

export interface Architecture {
  window?: SlidingWindow;
  /**
   * Which layers have a recurrent state in place of a KV cache. `interval`: all but one in each
   * `full_attention_interval`. `noHeads`: those with no KV heads. `noHeadsOrFeedForward`: those with neither.
   */
  recurrent?: "all" | "interval" | "noHeads" | "noHeadsOrFeedForward";
  /** The layers from this one on read the cache of an earlier layer. `stated`: the file says how many do. */
  sharesCacheFrom?: number | "stated";
}

const GROUPS: [string[], Architecture][] = [
  [["gemma2"], { window: { period: 2, defaultTokens: 4096 } }],
  [["gemma3"], { window: { period: 6 } }],
  [["gemma3n"], { window: { period: 5 }, sharesCacheFrom: 20 }],
  [["gemma4"], { window: { period: "listed" }, sharesCacheFrom: "stated" }],
  // Ollama's files have the second name.
  [["gpt-oss", "gptoss"], { window: { period: 2 } }],
  [["cohere2", "olmo2", "exaone-moe", "afmoe"], { window: { period: 4 } }],
  [["exaone4"], { window: { period: 4, defaultTokens: 4096, onlyWithLayers: 64 } }],
  [["llama4"], { window: { period: 4, fixedTokens: 8192, defaultTokens: 8192 } }],
  [["smallthinker"], { window: { period: 4, fullFirst: true, fixedTokens: 4096 } }],
  [["plamo3"], { window: { period: 8 } }],
  [["mimo2", "step35"], { window: { period: "listed" } }],
  [["qwen3next", "qwen35", "qwen35moe"], { recurrent: "interval" }],
  [["jamba", "granitehybrid", "plamo2", "lfm2moe", "kimi-linear"], { recurrent: "noHeads" }],
  [["lfm2"], { recurrent: "noHeads", window: { period: "all" } }],
  [["nemotron_h", "nemotron_h_moe"], { recurrent: "noHeadsOrFeedForward" }],
  [["mamba", "mamba2", "rwkv6", "rwkv6qwen2", "rwkv7", "arwkv7"], { recurrent: "all" }],
];

export const ARCHITECTURES: ReadonlyMap<string, Architecture> = new Map(
  GROUPS.flatMap(([names, architecture]) => names.map((name) => [name, architecture] as const)),
);
