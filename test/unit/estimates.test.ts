import { mkdirSync, mkdtempSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, expect, test } from "vitest";
import { flagNumber } from "../../src/engines/flags.js";
import { llamaCpp } from "../../src/engines/llama-cpp.js";
import { sglang } from "../../src/engines/sglang.js";
import { headerOf, writeSparseGguf } from "../rig/gguf.mjs";
import { recipeOf, weighModel } from "../rig/recipes.js";
import { writeRepository } from "../rig/repository.js";

const folder = mkdtempSync(join(tmpdir(), "hotdesk-"));
afterAll(() => rmSync(folder, { recursive: true }));
const at = (name) => join(folder, name);

const weighed = (keys) => weighModel(folder, keys);
const llama = (model, args = "") => weighed({ engine: "llama.cpp", model, args });
/** In GiB: on the cards and, beyond the server's own, on the host. Headers add a MiB or two. */
const split = ({ weights: { estimate } }) =>
  [estimate.sharedMib, estimate.memoryMib - 128].map((mib) => Math.round(mib / 64) / 16);
const model = writeSparseGguf(at("m.gguf"), 8);
for (const name of ["mmproj.gguf", "adapter.gguf"])
  writeSparseGguf(at(name), 1, { "attention.head_count": 0 });
writeSparseGguf(at("draft.gguf"), 1);

test.each([
  ["", [9, 0]],
  ["-c 32768", [12, 0]],
  ["-c 32768 -np 4", [12, 0]],
  ["-c 0", [9, 0]],
  ["-c 32768 -ctk q8_0 --cache-type-v=q4_0", [8 + 1.0625 + 0.5625, 0]],
  ["-ngl 8", [2.25, 6.75]],
  ["-ngl 0", [0, 9]],
  ["-ngl 99", [9, 0]],
  ["--no-kv-offload", [8, 1]],
  ["--cache-ram 2048", [9, 2]],
  ["--cache-ram -1", [9, 0]],
  ["--cpu-moe", [5, 4]],
  ["--n-cpu-moe 8", [8, 1]],
  [`-ot 'blk\\.[0-7]\\.attn=CPU'`, [8, 1]],
  [`-ot 'blk\\.[0-7]\\.=CUDA0,exps=CPU'`, [6, 3]],
  [`-ot 'blk\\.[0-7]\\.=CUDA0' --cpu-moe`, [6, 3]],
  [`--cpu-moe -ot 'blk\\.[0-7]\\.=CUDA0'`, [5, 4]],
  ["-ngl 8 -ot attn=CUDA0", [5.25, 3.75]],
  ["-md draft.gguf -ctk q4_0 -ctv q4_0", [8 + 0.3125 + 1 + 1, 0]],
  ["-md draft.gguf -ctkd f32", [9 + 1 + 1.5, 0]],
  ["-md draft.gguf --mmproj mmproj.gguf --no-mmproj-offload", [11, 1]],
  ["--lora mmproj.gguf,adapter.gguf", [11, 0]],
  ["--lora-scaled adapter.gguf:0.5", [10, 0]],
  ["--mmproj mmproj.gguf", [10, 0]],
  ["--mmproj mmproj.gguf --no-mmproj-offload", [9, 1]],
])("a model of 8 GiB with %j", (args, expected) => expect(split(llama(model, args))).toEqual(expected));

test.each([
  [{ LLAMA_ARG_MMPROJ: "mmproj.gguf" }, [10, 0]],
  [{ LLAMA_ARG_SPEC_DRAFT_MODEL: "draft.gguf" }, [11, 0]],
  [{ LLAMA_ARG_N_CPU_MOE: "8" }, [8, 1]],
  [{ LLAMA_ARG_CPU_MOE: "1" }, [5, 4]],
  [{ LLAMA_ARG_OVERRIDE_TENSOR: "exps=CPU" }, [5, 4]],
])("a model of 8 GiB with the variable %j", (env, expected) =>
  expect(split(weighed({ engine: "llama.cpp", model, env }))).toEqual(expected),
);

test("a draft model has buffers of its own, and attention scores need one without flash attention", () =>
  expect(["-md draft.gguf", "-fa off"].map((args) => llama(model, args).weights.estimate.eachMib)).toEqual([
    512 + 2 * 88,
    512 + 88 + 512,
  ]));

test.each([
  [{}, {}, [1024, 2 * 88, 88]],
  [{ OLLAMA_KV_CACHE_TYPE: "q8_0" }, {}, [1024, 2 * 88, 88]],
  [{ OLLAMA_KV_CACHE_TYPE: "q8_0", OLLAMA_FLASH_ATTENTION: "1" }, {}, [544, 2 * 88, 88]],
  [{ OLLAMA_FLASH_ATTENTION: "0" }, {}, [1024, 88 + 512, undefined]],
  [{}, { num_batch: 2048 }, [1024, 4 * 88, undefined]],
  [{}, { num_ctx: 4096 }, [512, 76, 0]],
])("Ollama with %j and the parameters %j", (env, parameters, expected) => {
  const store = mkdtempSync(at("ollama-"));
  const layers = ["model", "params"].map((kind) => ({
    mediaType: `application/vnd.ollama.image.${kind}`,
    digest: kind,
  }));
  writeSparseGguf(join(store, "blobs/model"), 1);
  writeFileSync(join(store, "blobs/params"), JSON.stringify(parameters));
  mkdirSync(join(store, "manifests/registry.ollama.ai/library/tiny"), { recursive: true });
  writeFileSync(join(store, "manifests/registry.ollama.ai/library/tiny/latest"), JSON.stringify({ layers }));
  const { estimate } = weighed({
    engine: "ollama",
    model: "tiny",
    env: { ...env, OLLAMA_MODELS: store },
  }).weights;
  expect([estimate.parts["KV cache"], estimate.eachMib - 512, estimate.optionalMib]).toEqual(expected);
});

test.each([
  [
    "heads that differ by layer",
    { "attention.head_count_kv": Array.from({ length: 32 }, (_, n) => (n % 4 ? 0 : 8)) },
    0.25,
  ],
  ["a stated head size", { "attention.key_length": 256, "attention.value_length": 128 }, 1.5],
  [
    "a latent cache",
    { "attention.key_length_mla": 192, "attention.kv_lora_rank": 448, "rope.dimension_count": 64 },
    0.25,
  ],
  ["no cache", { "attention.causal": 0 }, 0],
])("the cache of a model with %s", (name, figures, gib) =>
  expect(split(llama(writeSparseGguf(at(`${name}.gguf`), 1, figures)))).toEqual([1 + gib, 0]),
);

test("every shard counts, and one that is missing is named", () => {
  const shards = [1, 2].map((nth) => writeSparseGguf(at(`s-0000${nth}-of-00002.gguf`), 4));
  expect(split(llama(shards[0]))).toEqual([9, 0]);
  expect(llama(shards[1]).damage.cause).toContain("not the first");
  rmSync(shards[1]);
  expect(llama(shards[0]).damage).toEqual({ cause: `there is no file ${shards[1]}`, refuses: true });
});

test.each([
  "llama-server --port ${PORT} -m m.gguf -c 16384",
  "taskset -c 2 ./llama-server --model=m.gguf --ctx-size 16384 --port ${PORT}",
  `sh -c 'exec llama-server --port \${PORT} -m "m.gguf" -c 16384'`,
  "my-wrapper ${PORT} m.gguf -c 16384",
])("the file is found in %j", (cmd) => expect(split(weighed({ cmd }))).toEqual([10, 0]));

test.each([
  ["llama serve", true],
  ["/opt/llama/llama server", true],
  ["llama cli", false],
  ["ollama serve", false],
])("%s is llama-server: %s", (start, isLlama) =>
  expect(weighed({ cmd: `${start} --port \${PORT} -m m.gguf` }).weights.estimate.spreadsEvenly).toBe(isLlama),
);

test("the program llama is started with its subcommand", () => {
  const startOf = (program) => recipeOf(folder, { engine: "llama.cpp", model, program }).argv.slice(0, 2);
  expect([startOf("/opt/llama"), startOf(undefined)]).toEqual([
    ["/opt/llama", "serve"],
    ["llama-server", "--model"],
  ]);
});

test("a larger batch takes more on each card, up to the logical batch", () =>
  expect(
    ["", "-ub 2048", "-ub 4096", "-ub 4096 -b 4096"].map(
      (args) => llama(model, args).weights.estimate.eachMib,
    ),
  ).toEqual([512 + 88, 512 + 4 * 88, 512 + 4 * 88, 512 + 8 * 88]));

test.each([
  [{ args: "--load-mode mmap+mlock" }, true],
  [{ args: "--no-mmap --mmap" }, true],
  [{ args: "--no-mmap" }, false],
  [{ args: "--direct-io" }, false],
  [{ args: "--load-mode none" }, false],
  [{ args: "-lm mlock" }, false],
  [{ env: { LLAMA_ARG_LOAD_MODE: "dio" } }, false],
])("with %j, its files are mapped: %s", (keys, isMapped) =>
  expect(weighed({ engine: "llama.cpp", model, ...keys }).weights.mappedMib > 0).toBe(isMapped),
);

test("token embeddings that are not mapped take host memory, even beside a card", () => {
  const header = headerOf({}, [{ name: "token_embd.weight", dims: [1024, 2 ** 18] }]);
  writeFileSync(at("embeddings.gguf"), header);
  truncateSync(at("embeddings.gguf"), header.length + 2 ** 30);
  expect(["", "-lm none"].map((args) => split(llama("embeddings.gguf", args))[1])).toEqual([0, 1]);
});

test.each([
  ["", 2000, undefined, ["1000", undefined]],
  ["", 0, 300, ["0", "2"]],
  ["", 6000, 300, ["3000", "10"]],
  ["", 60_000, 300, ["8192", "32"]],
  ["-cram 100 --ctx-checkpoints 64", 6000, 300, [undefined, undefined]],
])(
  "with %j, %i MiB to spare and checkpoints of %s, llama-server's host caches are bounded",
  (args, spareMib, checkpointMib, limits) => {
    const env = llamaCpp.limitHostCaches(spareMib, recipeOf(folder, { engine: "llama.cpp", model, args }), {
      checkpointMib,
    });
    expect([env.LLAMA_ARG_CACHE_RAM, env.LLAMA_ARG_CTX_CHECKPOINTS]).toEqual(limits);
  },
);

test("a path that llama-server will not find is a warning", () =>
  expect(weighed({ cmd: "llama-server --port ${PORT} -m typo.gguf" }).damage).toEqual({
    cause: `there is no file ${at("typo.gguf")}`,
    refuses: false,
  }));

test("a path that is only a container's has no estimate, and is no error", () =>
  expect(weighed({ cmd: "docker run -p ${PORT}:80 image -m /models/m.gguf" })).toEqual({
    weights: { mappedMib: 0, stamp: "" },
  }));

test.each([
  [
    "is cut off in its weights",
    (file) => truncateSync(file, 2 ** 29),
    /is truncated: it has 536870912 of its/,
  ],
  ["is cut off in its header", (file) => truncateSync(file, 100), /is truncated: it ends within its header/],
  ["is empty", (file) => truncateSync(file), /is not a GGUF file: it is empty/],
  ["is a pointer", (file) => writeFileSync(file, "version https://git-lfs"), /Git LFS pointer/],
  ["is an error page", (file) => writeFileSync(file, "<!doctype html>"), /a web page/],
])("a file that %s is named as such", (name, spoil, cause) => {
  const file = writeSparseGguf(at(`${name}.gguf`), 1);
  spoil(file);
  expect(llama(file).damage).toEqual({ cause: expect.stringMatching(cause), refuses: true });
});

test("a header with any bytes changed gives sound figures or a clear error", () => {
  // The file is small, as a changed count can send the reader through all of it.
  const gib = 1 / 256;
  truncateSync(writeSparseGguf(at("seed.gguf"), gib, { block_count: 2 }), 1024);
  const header = readFileSync(at("seed.gguf"));
  let runs = 0;
  const property = fc.property(fc.array(fc.tuple(fc.nat(520), fc.nat(255)), { maxLength: 3 }), (changes) => {
    const [bytes, file] = [Buffer.from(header), at(`changed-${runs++}.gguf`)];
    for (const [offset, value] of changes) bytes[offset] = value;
    writeFileSync(file, bytes);
    truncateSync(file, gib * 2 ** 30 + 1024);
    const { weights, damage } = llama(file);
    if (damage) expect(damage.cause).toMatch(/is (truncated|damaged|not a GGUF file)/);
    else expect(weights.estimate.sharedMib).toSatisfy((mib) => Number.isFinite(mib) && mib >= 0);
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test.each([
  ["as it is", {}, {}, 15],
  ["with a context", {}, { context: 32768 }, 18],
  ["with an 8-bit cache", {}, { args: "--max-model-len 32K --kv-cache-dtype fp8" }, 16],
  ["where one layer in four attends", { full_attention_interval: 4 }, {}, 14.25],
  ["of float32, which loads at half", { torch_dtype: "float32" }, {}, 8],
  ["loaded as float32", {}, { args: "--dtype float32" }, 30],
  ["with scaled positions", { rope_scaling: { type: "linear", factor: 4 } }, {}, 18],
  [
    "with YaRN",
    { rope_parameters: { rope_type: "yarn", factor: 4, original_max_position_embeddings: 4096 } },
    {},
    16,
  ],
  ["whose length is scaled already", { rope_scaling: { rope_type: "llama3", factor: 8 } }, {}, 15],
  ["with LongRoPE", { rope_scaling: { type: "longrope" }, original_max_position_embeddings: 4096 }, {}, 14.5],
  ["with an absurd length", { max_position_embeddings: 1e308 }, {}, 15],
  ["with one KV head", { multi_query: true }, {}, 14.125],
  ["with a language model inside", { text_config: { num_hidden_layers: 64 } }, {}, 16],
])("a Hugging Face folder of 14 GiB, %s", (name, config, keys, gib) => {
  const { estimate } = weighed({
    engine: "vllm",
    model: writeRepository(at(name), 14, config),
    ...keys,
  }).weights;
  expect([estimate.sharedMib / 1024, estimate.cardCounts]).toEqual([gib, [1, 2, 4, 8]]);
});

test("layers that are described one by one are counted so, and guessed KV heads refuse no model", () => {
  const block_configs = Array.from({ length: 32 }, (_, n) => ({
    attention: n % 2 ? { no_op: true } : { n_heads_in_group: 8 },
  }));
  const [described, guessed] = [{ block_configs }, {}].map((config, nth) => {
    const model = writeRepository(at(`blocks-${nth}`), 14, { num_key_value_heads: null, ...config });
    return weighed({ engine: "vllm", model }).weights.estimate;
  });
  expect([described.sharedMib / 1024, described.bound]).toEqual([14.25, "least"]);
  expect([guessed.sharedMib / 1024, guessed.bound]).toEqual([18, undefined]);
});

test.each([
  ["vllm", ["--speculative-config", '{"model": "./draft", "num_speculative_tokens": 3}'], 15 + 2.25],
  ["sglang", ["--speculative-draft-model-path", "./draft"], 15 + 2.25],
  ["sglang", ["--speculative-draft-model-path", "./target"], 15],
])("the draft model of %s counts: %j", (engine, args, gib) => {
  writeRepository(at("draft"), 2, { num_hidden_layers: 8 });
  const model = writeRepository(at("target"), 14);
  expect(weighed({ engine, model, args }).weights.estimate.sharedMib / 1024).toBe(gib);
});

test("SGLang's estimate grows with a stated prefill chunk, and its fraction leaves each card a whole latent cache", () => {
  const model = writeRepository(at("latent"), 64, { kv_lora_rank: 448, qk_rope_head_dim: 64 });
  const weightsWith = (args) => weighed({ engine: "sglang", model, context: 262_144, args }).weights;
  const weights = weightsWith("");
  expect(weightsWith("--chunked-prefill-size 8192").estimate.eachMib - weights.estimate.eachMib).toBe(9216);
  const grantedMib = weights.estimate.sharedMib / 8 + weights.estimate.eachMib;
  const cards = Array(8).fill({ grantedMib, totalMib: 81_920, freeMib: 81_920 });
  const { args } = sglang.limit({ cards, size: "expected", weights }, { argv: [] });
  expect(flagNumber(args, "--mem-fraction-static") * 81_920).toBeGreaterThan(8192 + 8192);
});

test("a repository is found in the hub's cache, and inside a cmd, which takes its own fraction", () => {
  const cached = at("hub/models--org--name");
  writeRepository(join(cached, "snapshots/abc"), 4);
  mkdirSync(join(cached, "refs"));
  writeFileSync(join(cached, "refs/main"), "abc");
  const env = { HF_HUB_CACHE: at("hub") };
  expect(weighed({ engine: "sglang", model: "org/name", env }).weights.estimate.sharedMib).toBe(5120);
  expect(weighed({ engine: "sglang", model: "org/other", env }).weights.estimate).toBeUndefined();
  const cmd = "vllm serve org/name --port ${PORT} --gpu_memory_utilization=0.5";
  expect(weighed({ cmd, env }).weights.estimate).toMatchObject({ sharedMib: 5120, fraction: 0.5 });
});

test("a server's own flags for several cards decide how many it claims", () => {
  const args = "-tp 2 --pipeline-parallel-size 2";
  expect(recipeOf(folder, { engine: "vllm", model: "x", vram: "10G", args }).spec.claim.gpus).toBe(4);
});

test("a config with Python's Infinity in it is read", () => {
  const file = join(writeRepository(at("mamba"), 2, { time_step_limit: [0, "?"] }), "config.json");
  writeFileSync(file, readFileSync(file, "utf8").replace('"?"', "Infinity"));
  expect(weighed({ engine: "vllm", model: "./mamba" }).weights.estimate.sharedMib).toBe(3072);
});

test("a shard of a folder that is cut short is named", () => {
  const shard = join(writeRepository(at("short"), 2), "model-2.safetensors");
  truncateSync(shard, 4096);
  expect(weighed({ engine: "vllm", model: "./short" }).damage.cause).toContain(`${shard} is truncated`);
});
