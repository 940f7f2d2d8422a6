// The official clients, through hotdesk, to the real llama-server with tiny models of random weights.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { expect, onTestFinished, test } from "vitest";
import { Desk, eventually, job, makeTinyGguf } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";
import { weighModel } from "../rig/recipes.js";

const messages = [{ role: "user", content: "Hello" }];
const WORDS = /^( ?[a-z]+)+$/;

function llamaDesk(context) {
  const program = needProgram(context, "llama-server");
  const desk = new Desk({ cards: [] });
  symlinkSync(program, join(desk.env.PATH, "llama-server"));
  mkdirSync(join(desk.folder, "models"));
  for (const [seed, name] of ["first", "second"].entries()) {
    makeTinyGguf(join(desk.folder, `models/${name}.gguf`), "--seed", `${seed}`);
  }
  return desk;
}

/** Three models, under a budget that holds one. */
async function swappingDesk(context, sharing = {}) {
  const desk = llamaDesk(context);
  const llama = (file, args = []) => ({
    engine: "llama.cpp",
    model: `models/${file}.gguf`,
    context: 4096,
    memory: "600M",
    args: ["-t", "1", ...args],
  });
  const models = {
    // With a context that shifts, only max_tokens ends an answer.
    first: llama("first", ["--context-shift"]),
    second: llama("second"),
    embed: llama("first", ["--embeddings", "--pooling", "mean"]),
  };
  desk.writeConfig({ apiKeys: ["secret"], budget: { memory: "1G" }, sharing, models });
  await desk.serve();
  const options = { apiKey: "secret", maxRetries: 0 };
  return {
    desk,
    openai: new OpenAI({ ...options, baseURL: `${desk.url}/v1` }),
    anthropic: new Anthropic({ ...options, baseURL: desk.url }),
  };
}

test("the OpenAI client chats, streams and embeds, swapping one model for the next", async (context) => {
  const { desk, openai } = await swappingDesk(context);
  expect((await openai.models.list()).data.map(({ id }) => id)).toEqual(["first", "second", "embed"]);

  const chat = await openai.chat.completions.create({ model: "first", messages, max_tokens: 8 });
  expect(chat).toMatchObject({
    model: "first",
    usage: { completion_tokens: 8 },
    choices: [{ message: { content: expect.stringMatching(WORDS) } }],
  });
  expect(await desk.states()).toEqual({ first: "running" });

  const pieces = [];
  for await (const chunk of await openai.chat.completions.create({
    model: "second",
    messages,
    max_tokens: 8,
    stream: true,
  })) {
    pieces.push(chunk.choices[0]?.delta.content);
  }
  expect(pieces.filter(Boolean)).toHaveLength(8);
  expect(await desk.states()).toEqual({ second: "running" });

  const { data } = await openai.embeddings.create({ model: "embed", input: ["one", "two"] });
  expect(data.map(({ embedding }) => embedding.length)).toEqual([64, 64]);
  expect(
    (await openai.responses.create({ model: "first", input: "Hello", max_output_tokens: 16 })).output_text,
  ).toMatch(WORDS);
  expect(await desk.states()).toEqual({ first: "running" });
  await expect(openai.chat.completions.create({ model: "frist", messages })).rejects.toThrow(
    OpenAI.NotFoundError,
  );
});

test("the Anthropic client chats, streams and counts tokens, swapping one model for the next", async (context) => {
  const { desk, anthropic } = await swappingDesk(context);
  expect((await anthropic.models.list()).data.map(({ id }) => id)).toEqual(["first", "second", "embed"]);
  expect(
    (await anthropic.messages.create({ model: "first", messages, max_tokens: 8 })).content[0].text,
  ).toMatch(WORDS);
  expect(await anthropic.messages.stream({ model: "second", messages, max_tokens: 8 }).finalText()).toMatch(
    WORDS,
  );
  expect(await desk.states()).toEqual({ second: "running" });
  expect((await anthropic.messages.countTokens({ model: "first", messages })).input_tokens).toBeGreaterThan(
    0,
  );
  await expect(anthropic.messages.create({ model: "frist", messages, max_tokens: 1 })).rejects.toThrow(
    Anthropic.NotFoundError,
  );
});

test("a mixed burst from both clients is answered in full, each by its own model", async (context) => {
  const { openai, anthropic } = await swappingDesk(context, { turn: "100ms" });
  const names = Array.from({ length: 24 }, (_, n) => (n % 2 ? "first" : "second"));
  const ask = (model, n) => {
    const request = { model, messages, max_tokens: 16 };
    return [
      () => openai.chat.completions.create(request),
      () => openai.chat.completions.stream(request).finalChatCompletion(),
      () => anthropic.messages.stream(request).finalMessage(),
    ][n % 3]();
  };
  for (let round = 0; round < 3; round++)
    expect((await Promise.all(names.map(ask))).map(({ model }) => model)).toEqual(names);
});

test("both clients raise the error of a stream that is cut", async (context) => {
  const { desk, openai, anthropic } = await swappingDesk(context);
  const request = { model: "first", messages, max_tokens: 1e8, stream: true };
  for (const start of [
    () => openai.chat.completions.create(request),
    () => anthropic.messages.create(request),
  ]) {
    const read = async () => {
      const stream = await start();
      await desk.api("/workloads/first/stop", { now: true });
      for await (const _ of stream);
    };
    await expect(read()).rejects.toThrow("first was stopped on request");
    await desk.untilStates({});
  }
});

test("a folder of GGUF files is served with no size written anywhere, and each model is measured", async (context) => {
  const desk = llamaDesk(context);
  await desk.serve(["--models-dir", "models", "--listen", "127.0.0.1:0"]);
  const estimated = (await desk.api("/models")).models;
  expect(estimated.map(({ size_source }) => size_source)).toEqual(["estimated", "estimated"]);
  const openai = new OpenAI({ baseURL: `${desk.url}/v1`, apiKey: "unused", maxRetries: 0 });
  for (const model of ["first", "second", "first"]) {
    expect((await openai.chat.completions.create({ model, messages, max_tokens: 2 })).model).toBe(model);
  }
  await eventually(async () =>
    expect((await desk.api("/models")).models).toMatchObject(
      Array(2).fill({ state: "running", size_source: "measured" }),
    ),
  );
  expect((await desk.api("/models")).models[0].claim.memory_mib).toBeLessThanOrEqual(
    estimated[0].claim.memory_mib,
  );
});

test.for([
  ["--layers 4 --embd 128", "-c 8192"],
  ["--layers 6 --embd 256 --kv-heads 2", "-c 3000"],
  ["--layers 3 --embd 128 --kv-heads 1 --head-size 128", "-c 5000 -np 3"],
  ["--layers 8 --embd 256 --kv-heads 4 --head-size 64", "-c 16384 -ctk q8_0 -ctv q4_0 -fa on"],
  ["--layers 2 --embd 64 --head-size 64", "-c 0 -ctk f32 -ctv q5_1 -fa on"],
])("the KV cache of a model with %s and %s is what llama-server logs", async ([shape, args], context) => {
  const desk = llamaDesk(context);
  const model = join(desk.folder, "shaped.gguf");
  makeTinyGguf(model, ...shape.split(" "));
  desk.writeConfig({ models: { a: { engine: "llama.cpp", model, args: `${args} -v -t 1` } } });
  const estimate = (await desk.json("check")).models.a.estimate_mib["KV cache"];
  await desk.serve();
  await desk.load("a");
  const logged = (await desk.cli("logs", "a")).stdout.match(/llama_kv_cache: size = +([\d.]+) MiB/g).at(-1);
  expect(estimate).toBe(Math.ceil(logged.match(/[\d.]+(?= MiB)/)[0]));
});

/** The MiB of all caches and states that llama-server logs, by the time it reserves its compute buffers. */
async function loggedCacheMib(program, args) {
  const server = spawn(program, [...args, "-v", "-t", "1", "--fit", "off"]);
  let log = "";
  for (const stream of [server.stdout, server.stderr])
    stream.on("data", (text) => {
      log += text;
      if (log.includes("compute buffer size")) server.kill("SIGKILL");
    });
  await once(server, "close");
  expect(log).toContain("compute buffer size");
  const sizes = [...log.matchAll(/llama_(?:kv_cache|memory_recurrent): size = +([\d.]+) MiB/g)];
  return sizes.reduce((total, [, mib]) => total + Number(mib), 0);
}

test.for([
  ["gemma3", ["", "-np 3", "-np 3 -kvu", "-ub 2048", "--swa-full"]],
  ["gemma4", ["", "-np 1 -ctk q8_0", "-fa off"]],
  ["gpt-oss", [""]],
  ["qwen3next", ["", "-np 8"]],
  ["granitehybrid", [""]],
])("the cache and state of a tiny %s are what llama-server logs", async ([arch, variants], context) => {
  const program = needProgram(context, "llama-server");
  const folder = mkdtempSync(join(tmpdir(), "hotdesk-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const model = join(folder, "tiny.gguf");
  makeTinyGguf(model, "--arch", arch, ..."--layers 12 --embd 64 --head-size 64".split(" "));
  for (const [nth, variant] of variants.entries()) {
    const args = `-c 32768 ${variant}`.trim().split(" ");
    const { parts } = weighModel(folder, { engine: "llama.cpp", model, args }).weights.estimate;
    const loggedMib = await loggedCacheMib(program, [
      "-m",
      model,
      "--host",
      join(folder, `${nth}.sock`),
      ...args,
    ]);
    expect(parts["KV cache"], variant).toBe(Math.ceil(loggedMib));
  }
});

test("llama-server's prompt cache is held to an eighth of a small budget", async (context) => {
  const desk = llamaDesk(context);
  const a = { engine: "llama.cpp", model: "models/first.gguf", args: "-v -t 1" };
  desk.writeConfig({ budget: { memory: "2G" }, models: { a } });
  await desk.serve();
  await desk.load("a");
  expect((await desk.cli("logs", "a")).stdout).toContain("prompt cache is enabled, size limit: 256 MiB");
});

test("a job takes the budget from an idle model, which serves again when the job is done", async (context) => {
  const { desk, openai } = await swappingDesk(context, { grace: "200ms" });
  const chat = () => openai.chat.completions.create({ model: "first", messages, max_tokens: 2 });
  await chat();
  const running = desk.cli(
    "run",
    "--name",
    "train",
    "--memory",
    "800M",
    "--time",
    "5m",
    "--",
    ...job("train"),
  );
  await desk.untilStates({ train: "running" });
  const waiting = chat();
  await desk.untilStates({ train: "running", first: "queued" });
  desk.cards.open("train");
  expect([(await running).code, (await waiting).model]).toEqual([0, "first"]);
});
