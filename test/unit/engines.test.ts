// What engines are told of their grant, and what is read from their output and their requests.
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { reportFailure } from "../../src/daemon/attempts/failure-report.js";
import { flagNumber } from "../../src/engines/flags.js";
import { ollama } from "../../src/engines/ollama.js";
import { findOllamaModel } from "../../src/engines/ollama-store.js";
import { sglang } from "../../src/engines/sglang.js";
import { stableDiffusion } from "../../src/engines/stable-diffusion.js";
import { vllm } from "../../src/engines/vllm.js";
import { whisperCpp } from "../../src/engines/whisper-cpp.js";
import { Body } from "../../src/gateway/body/body.js";
import { withoutReloads } from "../../src/gateway/body/reloading.js";

/** Sizes are in GiB, on empty cards. */
function grant({ granted, total = granted, weights = 0, count = 1, size = "stated" }) {
  const card = { grantedMib: granted * 1024, totalMib: total * 1024, freeMib: total * 1024 };
  return { cards: Array(count).fill(card), size, weights: { mappedMib: weights * 1024 } };
}

const reportOf = (engine, output, recipe = {}) =>
  reportFailure("It exited.", () => output, { engine, argv: [], ...recipe }, "loading", true);

function folderWith(files) {
  const folder = mkdtempSync(join(tmpdir(), "hotdesk-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), JSON.stringify(content));
  }
  return folder;
}

describe("vLLM", () => {
  test("that cannot read a MIG slice's UUID fails with the cause and the way out", () => {
    const output = "ValueError: invalid literal for int() with base 10: 'MIG-377e0049-554c'";
    expect(reportOf(vllm, output)).toMatchObject({
      message: expect.stringMatching(/MIG slice.*Upgrade vLLM/),
      retry: undefined,
    });
  });

  test("is not retried with fewer sequences than its user asked for", () => {
    const output = "ValueError: max_num_seqs (64) exceeds available Mamba cache blocks (20).";
    expect(reportOf(vllm, output, { argv: ["--max_num_seqs=64"] })).toMatchObject({
      message: expect.stringContaining("--max-num-seqs"),
      outOfMemory: "limit",
      retry: undefined,
    });
  });
});

describe("SGLang", () => {
  // 13,440 MiB is what SGLang sets aside itself on an H100.
  test.each([
    ["a 24 GiB card", { granted: 24, weights: 15 }, [], 3808, 2048],
    ["an 80 GiB card", { granted: 80, weights: 15 }, [], 13_440, 8192],
    ["a part of an 80 GiB card", { granted: 22, total: 80, weights: 15 }, [], 4224, 2048],
    ["a grant that barely holds the model", { granted: 18, total: 80, weights: 15 }, [], 2560, 2048],
    [
      "a chunk of the user's",
      { granted: 80, weights: 15 },
      ["--chunked-prefill-size", "16384"],
      25_728,
      undefined,
    ],
  ])("keeps room for activations on %s", (_, sizes, argv, reservedMib, chunk) => {
    const { args } = sglang.limit(grant(sizes), { argv });
    const totalMib = (sizes.total ?? sizes.granted) * 1024;
    const leftMib = sizes.granted * 1024 - flagNumber(args, "--mem-fraction-static") * totalMib;
    expect(leftMib - reservedMib).toSatisfy((over) => over >= 0 && over <= totalMib / 1000);
    expect(flagNumber(args, "--chunked-prefill-size")).toBe(chunk);
  });

  test.each([
    ["--tp 4 --dp 2", 8, undefined],
    ["--tp-size 4 --dp-size 2 --enable-dp-attention", 4, undefined],
    ["--dp-size 2 --enable-dp-attention", 2, 2],
  ])("with %s takes %i cards", (words, count, addedTensorCards) => {
    const argv = words.split(" ");
    const { args } = sglang.limit(grant({ granted: 24, count }), { argv });
    expect([sglang.cardsIn(argv), flagNumber(args, "--tp-size")]).toEqual([count, addedTensorCards]);
  });

  test.each([
    "ValueError: Loaded weights leave no GPU memory for the KV cache under --mem-fraction-static=0.6.",
    "RuntimeError: Not enough GPU memory for hybrid (mamba/linear-attention) state cache.",
    "RuntimeError: Hybrid (mamba/linear-attention) state cache is too small to serve any requests.",
    "RuntimeError: Prefill out of memory. Try to lower your batch size.",
  ])("was given too little if it says %s", (output) => {
    expect(reportOf(sglang, output).outOfMemory).toBe("limit");
  });
});

describe("stable-diffusion.cpp", () => {
  const checkpoint = [
    "first_stage_model.decoder.conv_in.weight",
    "model.diffusion_model.double_blocks.0.weight",
  ];
  const transformer = ["double_blocks.0.img_attn.qkv.weight"];
  test.each([
    ["a checkpoint with a better VAE", checkpoint, "--vae v", "--model"],
    ["a checkpoint with no text encoders", checkpoint, "--clip_l l --clip_g g --t5xxl t", "--model"],
    ["a model in parts", transformer, "--vae v --llm l", "--diffusion-model"],
    ["a model that needs no VAE", transformer, "--t5xxl t", "--diffusion-model"],
  ])("is given %s", (_, tensors, args, flag) => {
    const model = join(folderWith({ model: tensors }), "model");
    expect(stableDiffusion.launch({ model, args: args.split(" ") }).args[0]).toBe(flag);
  });

  test.each([
    [8, "7.5"],
    [0.25, "0.1"],
  ])("has a budget within %d GiB that leaves out its context, and is never 0", (granted, budget) => {
    expect(stableDiffusion.limit(grant({ granted }), { argv: [] }).args).toEqual(["--max-vram", budget]);
  });
});

test("whisper.cpp in an image with no ffmpeg is tried again without --convert, unless its user asked for that", () => {
  expect(whisperCpp.prepare({ argv: [], container: {} }, {}).args).toContain("--convert");
  const retryWith = (argv) => reportOf(whisperCpp, "ffmpeg is not found.", { argv }).retry;
  expect([retryWith([]), retryWith(["--convert"])]).toEqual([{ args: [] }, undefined]);
});

describe("Ollama", () => {
  test("keeps a small margin on a part of a card, and its own on a whole one", () => {
    const margins = ["expected", "whole"].map(
      (size) => ollama.limit(grant({ granted: 8, size })).env?.LLAMA_ARG_FIT_TARGET,
    );
    expect(margins).toEqual(["256", undefined]);
  });

  test("has a model found through a list of manifests, with the context of its Modelfile", () => {
    const layers = ["model", "params"].map((kind) => ({
      mediaType: `application/vnd.ollama.image.${kind}`,
      digest: `sha256:${kind}`,
    }));
    const store = folderWith({
      "manifests-v2/ollama.com/library/tiny/latest": {
        manifests: [{ format: "gguf", digest: "sha256:gguf" }],
      },
      "blobs/sha256-gguf": { layers },
      "blobs/sha256-params": { num_ctx: 32_768 },
    });
    expect(findOllamaModel("Tiny", { OLLAMA_MODELS: store })).toEqual({
      store,
      files: [join(store, "blobs/sha256-model")],
      context: 32_768,
    });
    const isFound = (name) => findOllamaModel(name, { OLLAMA_MODELS: store }) !== undefined;
    expect(["library/tiny", "registry.ollama.ai/library/tiny:latest", "other/tiny"].map(isFound)).toEqual([
      true,
      true,
      false,
    ]);
  });

  const recipe = { engine: ollama, model: "tiny", useModelName: "tiny", spec: { name: "chat" }, aliases: [] };
  const sent = (text, route = "/api/chat", type = undefined) =>
    withoutReloads(recipe, route, new Body([Buffer.from(text)]), type).toString();

  test("gets a request with no option that reloads it, and all else as it was written", () => {
    expect(sent('{"model": "chat", "options": {"num_ctx": 9, "seed": 1, "num_gpu": 0}, "a": 1.0}')).toBe(
      '{"model": "tiny", "options": {"seed":1}, "a": 1.0}',
    );
    expect(
      sent(' {"OPTIONſ": {"num_ctx": 9}, "options": null, "\\u006fptions": {"num_batch": 9}} x'),
    ).not.toContain("num_");
    const creation = '{"model": "new", "options": {"num_ctx": 9}}';
    expect(sent(creation, "/api/create")).toBe(creation);
  });

  test.each([
    ['{"model": "big"}', undefined, "another model"],
    ['{"model": "tiny:latest", "Model": "big"}', undefined, "another model"],
    [
      '--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nbig\r\n--b--',
      "multipart/form-data; boundary=b",
      "another model",
    ],
    ['{"options": {"num_ctx": 9}} {"\\x": 1}', undefined, "not valid JSON"],
  ])("is not sent %j", (text, type, reason) => {
    expect(() => sent(text, "/v1/audio/transcriptions", type)).toThrow(reason);
  });
});
