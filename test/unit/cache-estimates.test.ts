// The cache of models whose layers are not all alike, from their published hyperparameters.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { writeSparseGguf } from "../rig/gguf.mjs";
import { weighModel } from "../rig/recipes.js";
import { writeRepository } from "../rig/repository.js";

const folder = mkdtempSync(join(tmpdir(), "hotdesk-"));
afterAll(() => rmSync(folder, { recursive: true }));
let files = 0;
const newPath = (suffix = "") => join(folder, `model-${files++}${suffix}`);

const byLayer = (layers, period, last, other) =>
  Array.from({ length: layers }, (_, layer) => (layer % period === period - 1 ? last : other));
const cacheMibOf = ({ parts }) => Object.entries(parts).find(([name]) => name.startsWith("KV cache"))[1];

describe("GGUF", () => {
  const heads = (count, kvCount, size) => ({
    "attention.head_count": count,
    "attention.head_count_kv": kvCount,
    "attention.key_length": size,
    "attention.value_length": size,
  });
  const window = (tokens) => ({ "attention.sliding_window": tokens });
  const GEMMA_4 = {
    architecture: "gemma4",
    block_count: 60,
    ...heads(32, byLayer(60, 6, 4, 16), 512),
    ...window(1024),
    "attention.key_length_swa": 256,
    "attention.value_length_swa": 256,
    "attention.sliding_window_pattern": byLayer(60, 6, false, true),
  };
  const GEMMA_3 = { architecture: "gemma3", block_count: 62, ...heads(32, 16, 128), ...window(1024) };
  const SSM = { "ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16, "ssm.inner_size": 4096 };
  const QWEN_NEXT = { architecture: "qwen3next", block_count: 48, ...heads(16, 2, 256), ...SSM };
  const GPT_OSS = { architecture: "gpt-oss", block_count: 24, ...heads(64, 8, 64), ...window(128) };

  const estimateOf = (figures, keys = {}) => {
    const model = writeSparseGguf(newPath(".gguf"), 1, figures);
    return weighModel(folder, { engine: "llama.cpp", model, context: 32768, ...keys }).weights.estimate;
  };

  test.each([
    ["Gemma 4 31B", GEMMA_4, 6160],
    ["Gemma 3 27B", GEMMA_3, 4432],
    ["Qwen3-Next", QWEN_NEXT, 1070],
    ["gpt-oss-20b", GPT_OSS, 792],
  ])("%s at a context of 32,768", (_, figures, mib) => expect(cacheMibOf(estimateOf(figures))).toBe(mib));

  // Each figure is what llama.cpp b9222 allocates for that shape, rounded up. Full attention would take 384 MiB.
  const SMALL = { block_count: 24, embedding_length: 128, ...heads(2, 2, 64), ...window(300) };
  const MAMBA = { ...SSM, "ssm.group_count": 2, "ssm.inner_size": 256 };
  const EVERY_THIRD = { "attention.head_count_kv": byLayer(24, 3, 2, 0) };
  const FEED_FORWARD = { feed_forward_length: Array.from({ length: 24 }, (_, n) => (n % 3 === 1 ? 64 : 0)) };
  const LATENT = {
    "attention.key_length_mla": 192,
    "attention.kv_lora_rank": 512,
    "rope.dimension_count": 64,
  };
  test.each([
    ["gemma2", {}, 203],
    ["gemma3", { "attention.sliding_window_pattern": 3 }, 142],
    ["gemma3", window(0), 384],
    ["gemma3n", {}, 78],
    ["cohere2", {}, 112],
    ["olmo2", {}, 112],
    ["exaone4", {}, 384],
    ["exaone4", { block_count: 64 }, 298],
    ["llama4", {}, 384],
    ["smallthinker", {}, 245],
    ["plamo3", {}, 67],
    ["mimo2", { "attention.sliding_window_pattern": byLayer(24, 3, 0, 1) }, 142],
    ["phi3", {}, 384],
    ["qwen35", MAMBA, 106],
    ["qwen35", { ...MAMBA, nextn_predict_layers: 1 }, 90],
    ["jamba", { ...MAMBA, ...EVERY_THIRD, "ssm.group_count": 0 }, 137],
    ["nemotron_h", { ...MAMBA, ...EVERY_THIRD, ...FEED_FORWARD }, 133],
    ["falcon-h1", MAMBA, 397],
    ["lfm2", { ...EVERY_THIRD, "shortconv.l_cache": 3 }, 8],
    ["lfm2moe", { ...EVERY_THIRD, "shortconv.l_cache": 3 }, 129],
    ["kimi-linear", { ...EVERY_THIRD, ...LATENT, "kda.head_dim": 128, "ssm.conv_kernel": 4 }, 297],
    ["mamba2", MAMBA, 13],
    ["rwkv7", { "wkv.head_size": 64 }, 4],
  ])("a small %s (case %#)", (architecture, figures, mib) =>
    expect(cacheMibOf(estimateOf({ architecture, ...SMALL, ...figures }))).toBe(mib),
  );

  test("an unknown architecture gets the full cache and the state on every layer", () => {
    expect(cacheMibOf(estimateOf({ ...GEMMA_4, architecture: "gemma9" }))).toBe(53_760);
    expect(cacheMibOf(estimateOf({ ...QWEN_NEXT, architecture: "qwen9" }))).toBe(3072 + 402);
  });

  test.each([
    [{ args: "-np 1" }, 2560 + 624],
    [{ args: "-np 2" }, 2560 + 2 * 624],
    [{ args: "-np 2 -kvu" }, 2560 + 1040],
    [{ args: "-np 2", env: { LLAMA_ARG_KV_UNIFIED: "1" } }, 2560 + 1040],
    [{ args: "-ub 2048" }, 2560 + 2496],
    [{ args: "-ub 4096" }, 2560 + 2496],
    [{ args: "--swa-full" }, 15_872],
    [{ env: { LLAMA_ARG_SWA_FULL: "true" } }, 15_872],
    [{ context: 2048 }, 992],
  ])("Gemma 3 27B with %j", (keys, mib) => expect(cacheMibOf(estimateOf(GEMMA_3, keys))).toBe(mib));

  test("a recurrent state is kept for each slot and each drafted token", () => {
    expect(cacheMibOf(estimateOf(QWEN_NEXT, { args: "-np 1" }))).toBe(768 + 76);
    const args = "-np 1 --spec-type draft-mtp --spec-draft-n-max 3";
    expect(cacheMibOf(estimateOf(QWEN_NEXT, { args }))).toBe(768 + 302);
  });

  test("a program that is not llama-server is taken to keep the whole context for a window", () => {
    const cmd = `my-server \${PORT} ${writeSparseGguf(newPath(".gguf"), 1, GEMMA_3)} -c 32768`;
    expect(cacheMibOf(weighModel(folder, { cmd }).weights.estimate)).toBe(15_872);
  });

  test("a checkpoint holds each slot's windows, or its states", () =>
    expect([GEMMA_4, QWEN_NEXT, {}].map((figures) => estimateOf(figures).checkpointMib)).toEqual([
      4 * 800,
      302,
      undefined,
    ]));
});

describe("config.json", () => {
  const shape = (layers, heads, kvHeads, size) => ({
    num_hidden_layers: layers,
    num_attention_heads: heads,
    num_key_value_heads: kvHeads,
    head_dim: size,
    max_position_embeddings: 131_072,
  });
  const windows = (layers, period, tokens) => ({
    layer_types: byLayer(layers, period, "full_attention", "sliding_attention"),
    sliding_window: tokens,
  });
  const GEMMA_4 = {
    model_type: "gemma4_text",
    ...shape(60, 32, 16, 256),
    ...windows(60, 6, 1024),
    attention_k_eq_v: true,
    num_global_key_value_heads: 4,
    global_head_dim: 512,
  };
  const GEMMA_3 = { model_type: "gemma3_text", ...shape(62, 32, 16, 128), sliding_window: 1024 };
  const QWEN_NEXT = {
    ...shape(48, 16, 2, 256),
    full_attention_interval: 4,
    linear_conv_kernel_dim: 4,
    linear_num_key_heads: 16,
    linear_key_head_dim: 128,
    linear_num_value_heads: 32,
    linear_value_head_dim: 128,
  };
  const GPT_OSS = { model_type: "gpt_oss", ...shape(24, 64, 8, 64), ...windows(24, 2, 128) };

  const estimateOf = (engine, config, keys = {}) => {
    const model = writeRepository(newPath(), 14, { text_config: config });
    return weighModel(folder, { engine, model, context: 32768, ...keys }).weights.estimate;
  };

  // vLLM keeps a window and two batches of 2048, and pads Gemma 3's 52 windowed layers to 60.
  // SGLang keeps 80% of the context for Gemma 4 and gpt-oss and all of it for Gemma 3, and gives states 90% on top.
  test.each([
    ["Gemma 4 31B", GEMMA_4, 2560 + 4000, 2560 + 20_480],
    ["Gemma 3 27B", GEMMA_3, 2560 + 2400, 15_872],
    ["Qwen3-Next", QWEN_NEXT, 768 + 148, 1460],
    ["gpt-oss-20b", GPT_OSS, 768 + 99, 768 + 615],
  ])("%s at a context of 32,768", (_, config, vllm, sglang) =>
    expect(["vllm", "sglang"].map((engine) => cacheMibOf(estimateOf(engine, config)))).toEqual([
      vllm,
      sglang,
    ]),
  );

  test.each([
    ["vllm", GEMMA_4, "--max-num-batched-tokens 512", 2560 + 1600],
    ["vllm", GEMMA_4, "--disable-hybrid-kv-cache-manager", 2560 + 25_600],
    ["vllm", QWEN_NEXT, "--max-num-seqs 256", 6288],
    ["vllm", QWEN_NEXT, "-tp 4", 2 * 768 + 148],
    ["sglang", GEMMA_4, "--swa-full-tokens-ratio 0.25", 2560 + 6400],
    ["sglang", QWEN_NEXT, "--max-mamba-cache-size 16", 768 + 1179],
  ])("%s (case %#)", (engine, config, args, mib) =>
    expect(cacheMibOf(estimateOf(engine, config, { args }))).toBe(mib),
  );

  test("vLLM's larger batch on a large card needs more of each window", () =>
    expect(estimateOf("vllm", GEMMA_4).onLargeCards.sharedMib).toBe(14 * 1024 + 2560 + 13_600));

  // At 8192 tokens an attention layer of these takes 32 MiB, and a Mamba layer's state 4.05.
  const MAMBA = { mamba_d_state: 128, mamba_d_conv: 4, mamba_expand: 2, mamba_n_groups: 1 };
  const DELTA = {
    num_heads: 32,
    head_dim: 128,
    short_conv_kernel_size: 4,
    full_attn_layers: [8, 16, 24, 32],
  };
  test.each([
    ["shared layers", { ...windows(32, 4, 2048), num_kv_shared_layers: 16 }, 4 * 32 + 12 * 16],
    ["a window that is switched off", { ...windows(32, 4, 2048), use_sliding_window: false }, 1024],
    ["a pattern of letters", { sliding_window: 2048, sliding_window_pattern: "LLLG" }, 8 * 32 + 24 * 16],
    ["a kind of layer that is not known", { layer_types: Array(32).fill("new_attention") }, 1024],
    ["Granite's list", { ...MAMBA, layer_types: byLayer(32, 8, "attention", "mamba") }, 128 + 114],
    ["Jamba's period", { ...MAMBA, attn_layer_period: 8, attn_layer_offset: 4 }, 128 + 114],
    ["Nemotron-H's letters", { ...MAMBA, hybrid_override_pattern: "M-MEM-M*".repeat(4) }, 128 + 65],
    ["Falcon-H1's two kinds in each layer", { ...MAMBA, model_type: "falcon_h1" }, 1024 + 130],
    ["LFM2's indices", { conv_L_cache: 3, full_attn_idxs: [2, 5] }, 64 + 1],
    ["Kimi's delta attention", { linear_attn_config: DELTA }, 128 + 58],
  ])("a model with %s", (_, config, mib) =>
    expect(cacheMibOf(estimateOf("mlx", config, { context: undefined }))).toBe(mib),
  );

  test("Gemma 3 4B, whose config leaves out its heads and its length, gets the library's defaults", () => {
    const model = writeRepository(newPath(), 8);
    const text = {
      model_type: "gemma3_text",
      hidden_size: 2560,
      num_hidden_layers: 34,
      sliding_window: 1024,
    };
    writeFileSync(join(model, "config.json"), JSON.stringify({ model_type: "gemma3", text_config: text }));
    const { parts } = weighModel(folder, { engine: "vllm", model }).weights.estimate;
    expect(parts["KV cache for 131072 tokens"]).toBe(5 * 512 + 30 * 20);
  });

  const LONG = { max_position_embeddings: 131_072 };
  test.each([
    ["32k", 32_000],
    ["32K", 32_768],
    ["25.6k", 25_600],
    ["1M", 2 ** 20],
  ])("--max-model-len %s", (length, tokens) =>
    expect(estimateOf("vllm", LONG, { args: `--max-model-len ${length}` }).parts).toHaveProperty(
      `KV cache for ${tokens} tokens`,
    ),
  );

  test.each(["auto", "-1"])("with --max-model-len %s, a long context is wanted and not needed", (length) => {
    const estimate = estimateOf("vllm", LONG, { args: `--max-model-len ${length}` });
    expect([cacheMibOf(estimate), estimate.optionalMib, estimate.bound]).toEqual([16_384, 15_360, undefined]);
  });

  // The weights are 14 GiB, of which attention is 2.5, and one request's cache is 4. All cards divide the total.
  test.each([
    ["sglang", "--tp-size 4", {}, 14 + 4],
    ["sglang", "--dp-size 4", {}, 4 * (14 + 4)],
    ["sglang", "--tp-size 4 --dp-size 4 --enable-dp-attention", {}, 14 + 3 * 2.5 + 4 * 4],
    ["sglang", "--tp-size 16 --dp-size 2 --enable-dp-attention", {}, 14 + 2.5 + 2 * 4],
    ["vllm", "-dp 2", {}, 2 * (14 + 4)],
    ["vllm", "-dp 2", { num_experts: 8 }, 14 + 2.5 + 2 * 4],
  ])("%s with %s and %j", (engine, args, config, gib) =>
    expect(estimateOf(engine, config, { args }).sharedMib).toBe(gib * 1024),
  );
});
