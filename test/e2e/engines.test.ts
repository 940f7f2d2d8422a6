// Each engine that cannot be run here for real, against a stand-in written from its documentation.
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { WebSocket } from "ws";
import { Desk, eventually, gib, model, until } from "../rig/desk.js";
import { writeSparseGguf } from "../rig/gguf.mjs";
import { writeRepository } from "../rig/repository.js";

const PROGRAMS = ["vllm", "python3", "mlx_lm.server", "whisper-server", "sd-server", "llama-server"];

async function deskWith(models, { habits, cards, ...config } = {}) {
  const desk = new Desk({ cards });
  for (const program of PROGRAMS) desk.installEngine(program, habits);
  writeRepository(join(desk.folder, "small"), 4);
  writeRepository(join(desk.folder, "large"), 30);
  writeRepository(join(desk.folder, "hybrid"), 4, { full_attention_interval: 4 });
  writeSparseGguf(join(desk.folder, "m.gguf"), 4);
  mkdirSync(join(desk.folder, "api/src"), { recursive: true });
  for (const file of ["main.py", "api/src/main.py", "ggml.bin"]) writeFileSync(join(desk.folder, file), "x");
  desk.writeConfig({ budget: { memory: "64G" }, models, ...config });
  return desk.serve();
}

const usedMib = ({ cards }) => cards.machine.gpus.map(({ uuid }) => cards.usedMib(uuid));
const json = async (response) => (await response).json();

test.each([
  ["whisper.cpp", "ggml.bin", "/v1/audio/transcriptions", "a"],
  ["kokoro", undefined, "/v1/audio/speech", "kokoro"],
  ["stable-diffusion.cpp", "m.gguf", "/v1/images/generations", "a"],
  ["mlx", "small", "/v1/chat/completions", "default_model"],
])(
  "%s is launched, and serves its route under the name that it knows",
  async (engine, file, path, served) => {
    const desk = await deskWith({ a: { engine, model: file } });
    expect((await json(desk.post(path, { model: "a" }))).body.model).toBe(served);
  },
);

test.each([
  ["llama.cpp", { model: "m.gguf" }],
  ["vllm", { model: "small", vram: "18G", sleep: true }],
  ["kokoro", {}],
])(
  "%s has no port, but a socket that only its user can reach, through a restart too",
  async (engine, keys) => {
    const desk = await deskWith({ a: { engine, ...keys } });
    const ask = async () =>
      (await desk.post(engine === "kokoro" ? "/v1/audio/speech" : "/v1/completions", { model: "a" })).status;
    expect(await ask()).toBe(200);
    const [{ argv }] = desk.events("start");
    const folder = dirname(argv.find((word) => word.endsWith(".sock")));
    expect([argv.includes("--port"), statSync(folder).mode & 0o777]).toEqual([false, 0o700]);
    await desk.crash();
    await desk.serve();
    expect([await ask(), desk.starts().length]).toEqual([200, 1]);
    await desk.cli("shutdown");
    expect(existsSync(folder)).toBe(false);
  },
);

test.each([
  ["sglang", { model: "small" }],
  ["llama.cpp", { model: "m.gguf", proxy: "http://127.0.0.1:${PORT}" }],
])("%s on a port is closed with a key, which is not in its arguments", async (engine, keys) => {
  const desk = await deskWith({ a: { engine, ...keys } });
  expect((await desk.chat("a")).status).toBe(200);
  const [{ argv }] = desk.events("start");
  const direct = await fetch(`http://127.0.0.1:${argv[argv.indexOf("--port") + 1]}/v1/completions`, {
    method: "POST",
  });
  expect([direct.status, argv.includes("--api-key")]).toEqual([401, false]);
});

test("MLX is not ready until it has made a token, though its health check passes", async () => {
  const desk = await deskWith({ a: { engine: "mlx", model: "small" } }, { habits: { loadsAfter: "loaded" } });
  const answer = desk.chat("a");
  await until(() => desk.events("request").length === 1);
  expect(await desk.states()).toEqual({ a: "starting" });
  desk.cards.open("loaded");
  expect((await answer).status).toBe(200);
});

describe.each(["vllm", "sglang"])("%s", (engine) => {
  const sleepy = { engine, model: "small", vram: "18G", sleep: true };

  test("takes what it was granted beside another model, and answers to an alias", async () => {
    const desk = await deskWith({ other: model(8), a: { engine, model: "small", aliases: ["gpt"] } });
    await desk.chat("other");
    expect((await desk.chat("gpt")).from).toBe("a");
    const [used] = usedMib(desk);
    const claimedMib = { vllm: gib(8), sglang: gib(8) + 1664 }[engine];
    expect([
      (await desk.api("/workloads/a")).claim.vram_mib,
      used - gib(8) <= claimedMib,
      used - gib(8) > gib(6.5),
    ]).toEqual([claimedMib, true, true]);
  });

  test("is spread over two cards where one is too small", async () => {
    const desk = await deskWith({ a: { engine, model: "large" } }, { cards: [24, 24, 24] });
    expect((await desk.chat("a")).status).toBe(200);
    expect(usedMib(desk).map((mib) => mib > gib(15))).toEqual([true, true, false]);
    expect(desk.events("start")[0].argv.join(" ")).toMatch(/--t(p|ensor-parallel)-size 2/);
  });

  test("drains, sleeps with its rest and its weights on the ledger, and wakes after a crash of the daemon", async () => {
    const desk = await deskWith(
      { a: sleepy, b: model(20) },
      { sharing: { turn: "0s" }, habits: { freesAfter: "freed" } },
    );
    const held = desk.chat("a", { hold: "end" });
    await until(() => desk.events("request").length === 1);
    const next = desk.chat("b");
    await desk.untilStates({ a: "stopping", b: "queued" });
    expect(desk.events("sleep")).toEqual([]);
    desk.cards.open("end");
    await desk.untilStates({ a: "sleeping", b: "queued" });
    desk.cards.open("freed");
    expect([(await held).status, (await next).status]).toEqual([200, 200]);
    expect((await desk.api("/workloads/a")).claim).toMatchObject({
      vram_mib: 1500,
      memory_mib: expect.toSatisfy((mib) => mib >= gib(4)),
    });
    expect((await fetch(`${desk.url}/upstream/a/health`)).status).toBe(503);

    await desk.crash();
    await desk.serveAgain();
    expect((await desk.chat("a")).status).toBe(200);
    expect([desk.starts(), await desk.states()]).toEqual([["a", "b"], { a: "running" }]);
  });

  test("is not put to sleep while it still works for a client that hung up", async () => {
    const desk = await deskWith({ a: sleepy, b: model(20) }, { sharing: { turn: "0s" } });
    const hangUp = new AbortController();
    desk.chat("a", { hold: "end" }, { signal: hangUp.signal }).catch(() => {});
    await until(() => desk.events("request").length === 1);
    hangUp.abort();
    const next = desk.chat("b");
    await desk.untilStates({ a: "stopping", b: "queued" });
    desk.cards.open("end");
    expect([(await next).status, await desk.states()]).toEqual([200, { a: "sleeping", b: "running" }]);
  });
});

test.each(["sleep", "wake"])(
  "a failed %s falls back to the barrier, and every request is answered",
  async (fails) => {
    const desk = await deskWith(
      { a: { engine: "vllm", model: "small", vram: "18G", sleep: true }, b: model(20) },
      { habits: { fails } },
    );
    for (const name of "aba") expect((await desk.chat(name)).status).toBe(200);
    expect([desk.starts(), desk.survivors().length]).toEqual([["a", "b", "a"], 1]);
    expect((await desk.api("/workloads/1")).message).toContain("answered 500");
  },
);

test("no client can put an engine to sleep, or pause it, behind hotdesk's back", async () => {
  const desk = await deskWith({
    a: { engine: "vllm", model: "small", sleep: true },
    b: { engine: "vllm", model: "small" },
    c: { engine: "sglang", model: "small" },
  });
  for (const path of [
    "a/sleep?level=2",
    "a/%73leep",
    "a//wake_up/",
    "a/pause",
    "b/pause",
    "b/resume",
    "c/pause_generation",
  ])
    expect((await desk.post(`/upstream/${path}`, {})).status).toBe(403);
});

test("a hybrid vLLM model starts on a tight grant: at once if its config shows it, or else with vLLM's own figure", async () => {
  const models = {
    known: { engine: "vllm", model: "./hybrid", vram: "8G" },
    unknown: { engine: "vllm", model: "small" },
  };
  const desk = await deskWith(models, { habits: { mambaBlocks: 30 } });
  for (const name of ["known", "unknown"]) expect((await desk.chat(name)).status).toBe(200);
  await desk.api("/workloads/unknown/stop", {});
  expect((await desk.chat("unknown")).status).toBe(200);
  const sequences = desk.events("start").map(({ argv }) => argv.join(" ").match(/--max-num-seqs (\d+)/)?.[1]);
  expect(sequences).toEqual(["16", undefined, "27", "27"]);
});

test("a vLLM load that a neighbour disturbs is tried once more on the same grant, and no more than once", async () => {
  const models = { other: model(8), a: { engine: "vllm", model: "small", vram: "10G" } };
  const desk = await deskWith(models, { habits: { disturbedLoads: 3 } });
  await desk.chat("other");
  expect((await desk.chat("a")).error.message).toContain("Another process freed GPU memory");
  expect(desk.events("start", "a").length).toBe(2);
  expect((await desk.chat("a")).status).toBe(200);
  const fractions = desk
    .events("start", "a")
    .map(({ argv }) => argv[argv.indexOf("--gpu-memory-utilization") + 1]);
  expect([fractions, await desk.states()]).toEqual([
    Array(4).fill("0.4"),
    { other: "running", a: "running" },
  ]);
});

test("whisper.cpp converts uploads only where ffmpeg is, in a private folder that goes with it", async () => {
  const desk = await deskWith({ a: { engine: "whisper.cpp", model: "ggml.bin" } });
  const transcribe = async () => {
    expect((await desk.post("/v1/audio/transcriptions", { model: "a" })).status).toBe(200);
    return desk.events("start").at(-1).argv;
  };
  expect((await transcribe()).join(" ")).toMatch(/--language auto$/);
  await desk.cli("stop", "a");

  desk.install("ffmpeg", "");
  const argv = await transcribe();
  const folder = argv[argv.indexOf("--tmp-dir") + 1];
  expect([statSync(folder).mode & 0o777, readdirSync(folder).length]).toEqual([0o700, 1]);
  await desk.cli("stop", "a");
  await until(() => !existsSync(folder));

  desk.installEngine("whisper-server", { lacksTmpDir: true });
  expect([await transcribe(), desk.starts().length]).toEqual([expect.not.arrayContaining(["--convert"]), 4]);
});

test.each([
  ["comfyui", undefined, "/prompt", "/history"],
  ["stable-diffusion.cpp", "m.gguf", "/sdcpp/v1/img_gen", "/sdcpp/v1/jobs/render"],
])(
  "a render in %s is never cut, even after a crash, and can be asked after while another model waits",
  async (engine, file, submit, poll) => {
    const models = { a: { engine, model: file, vram: "16G", ttl: "100ms" }, b: model(20) };
    const desk = await deskWith(models, { sharing: { turn: "0s", drain: "0s" } });
    await desk.post(`/upstream/a${submit}`, { gate: "render" });
    await desk.crash();
    await desk.serveAgain();
    const next = desk.chat("b");
    await desk.untilWhy("1", "stopping");
    expect((await desk.api("/workloads/1/why")).message).toContain("waits for its render");
    expect((await fetch(`${desk.url}/upstream/a${poll}`)).status).toBe(200);
    desk.cards.open("render");
    expect([(await next).status, desk.events("rendered").length]).toEqual([200, 1]);
  },
);

test("ComfyUI's open tab neither loads it nor keeps it awake, and its next job wakes it", async () => {
  const desk = await deskWith(
    { a: { engine: "comfyui", vram: "12G", sleep: true, ttl: "500ms" } },
    { habits: { mib: gib(10), keepsMib: 400 } },
  );
  const connect = () => new WebSocket(`${desk.url.replace("http", "ws")}/upstream/a/ws?clientId=1`);
  expect([`${await once(connect(), "error")}`, desk.starts()]).toEqual([expect.stringContaining("503"), []]);
  await desk.post("/upstream/a/prompt", { gate: "first" });
  expect(desk.events("start")[0].argv.join(" ")).toContain("--disable-smart-memory");
  const tab = connect();
  await once(tab, "message");
  desk.cards.open("first");
  await eventually(async () =>
    expect(await desk.api("/workloads/a")).toMatchObject({ state: "sleeping", claim: { vram_mib: 400 } }),
  );
  expect((await fetch(`${desk.url}/upstream/a/system_stats`)).status).toBe(200);
  await desk.post("/upstream/a/prompt", { gate: "second" });
  expect([await desk.states(), desk.starts().length, tab.readyState]).toEqual([
    { a: "running" },
    1,
    WebSocket.OPEN,
  ]);
  tab.close();
  await desk.cli("stop", "a", "--now");
});

test("a launch that runs out beside another is tried alone, and its size is kept across a restart", async () => {
  const desk = await deskWith(
    { other: model(12), a: { engine: "llama.cpp", model: "m.gguf" } },
    { habits: { mib: gib(16) } },
  );
  desk.allowsOverCommit = true;
  await desk.chat("other");
  expect((await desk.chat("a")).status).toBe(200);
  const [first, second] = desk.events("start", "a");
  expect([first.env.LLAMA_ARG_FIT_TARGET, second.env.LLAMA_ARG_FIT_TARGET]).toEqual(["256", undefined]);
  expect(await desk.api("/workloads/2")).toMatchObject({ name: "a", reason: "gpu_out_of_memory" });
  await eventually(async () => expect((await desk.api("/workloads/a")).claim.vram_mib).toBe(gib(16)));
  await desk.cli("shutdown");
  expect((await desk.json("check")).models.a).toMatchObject({
    size_source: "measured",
    claim: { vram_mib: gib(16) },
  });
  writeSparseGguf(join(desk.folder, "m.gguf"), 2);
  expect((await desk.json("check")).models.a.size_source).toBe("estimated");
});

test("a truncated file is refused by name, before anyone is evicted", async () => {
  const desk = await deskWith({ other: model(20), a: { engine: "llama.cpp", model: "m.gguf" } });
  truncateSync(join(desk.folder, "m.gguf"), 2 ** 30);
  await desk.chat("other");
  const message = expect.stringMatching(/m.gguf is truncated.*Download it again/);
  expect(await desk.chat("a")).toMatchObject({ status: 502, error: { message } });
  expect([await desk.states(), (await desk.json("check")).warnings]).toEqual([
    { other: "running" },
    [message],
  ]);
});

test("check shows each size, where it came from, and which models fit together", async () => {
  const desk = await deskWith({
    stated: model(14),
    gguf: { engine: "llama.cpp", model: "m.gguf" },
    folder: { engine: "vllm", model: "small" },
    huge: { engine: "vllm", model: "large" },
    unknown: { engine: "kokoro" },
  });
  const { stdout, stderr } = await desk.cli("check");
  expect(stdout).toMatch(/size +14 GiB on one GPU, from the config/);
  expect(stdout).toMatch(
    /size +5.6 GiB on one GPU and 128 MiB of host memory, estimated from its files \(weights 4 GiB, KV cache 1 GiB\)/,
  );
  expect(stdout).toMatch(/size +not known/);
  expect(stdout).toContain("These fit together:\n  stated + gguf\n  stated + folder\n  gguf + folder\n");
  expect(stderr).toMatch(/huge is estimated to need 34 GiB on one GPU.*Lower its `context`/);
});
