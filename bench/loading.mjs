// From a request for a tiny real model that is not loaded, to its first token: cold, and in place of another.
import { mkdirSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Agent, request } from "undici";
import { each, interleave, judge, median, pick, ratios, show, timeMs } from "./measure.mjs";
import { here, program, until } from "./rig.mjs";

const MODELS = ["one", "two"];
const CONTEXT = 512;
const SAMPLES = 5;
/** Lets the machine fall idle, as it is before a real cold start. */
const REST_MS = 200;

/** The router may close a connection just after a completion, so completions have their own. */
const completions = new Agent();

async function post(url, body, dispatcher) {
  const answer = await request(url, {
    dispatcher,
    method: "POST",
    body: JSON.stringify(body),
    headers: { "content-type": "application/json" },
  });
  const text = await answer.body.text();
  if (answer.statusCode !== 200) throw new Error(`${url} answered ${answer.statusCode}: ${text}`);
}

const get = (url) => request(url).then(({ body }) => body.json());
const ask = (url, model) =>
  post(`${url}/v1/completions`, { model, prompt: "Hello", max_tokens: 1 }, completions);

/** Each is a way to have a model answer, in place of any other, and a way to unload. */
const CONTENDERS = {
  async "llama-server alone"(rig) {
    let server;
    const unload = () => server?.end();
    async function serve(model) {
      await unload();
      const url = `http://127.0.0.1:${await rig.port()}`;
      const flags = ["-c", `${CONTEXT}`, "--host", "127.0.0.1", "--port", new URL(url).port];
      const command = [program("llama-server"), "-m", rig.path("models", `${model}.gguf`), ...flags];
      server = rig.start(command, {}, ["ignore", "ignore", "pipe"]);
      // Its log tells at once, and polling would take a core from it.
      await new Promise((resolve) =>
        server.stderr.on("data", (text) => /listening on/.test(text) && resolve()),
      );
      await ask(url, model);
    }
    return { serve, unload };
  },

  async hotdesk(rig) {
    const entry = (model) => [
      model,
      { engine: "llama.cpp", model: rig.path("models", `${model}.gguf`), context: CONTEXT, memory: "1G" },
    ];
    const { url, api } = await rig.daemon({
      budget: { memory: "1.5G" },
      models: Object.fromEntries(MODELS.map(entry)),
    });
    return { serve: (model) => ask(url, model), unload: () => api("/stop", { ids: MODELS }) };
  },

  async "llama-server's router"(rig) {
    const flags = [
      "--models-dir",
      rig.path("models"),
      "--models-max",
      "1",
      "-c",
      `${CONTEXT}`,
      "--host",
      "127.0.0.1",
    ];
    const { url } = await rig.server((port) => [program("llama-server"), ...flags, "--port", `${port}`]);
    const loaded = async () =>
      (await get(`${url}/models`)).data.filter(({ status }) => status.value !== "unloaded");
    async function unload() {
      for (const { id } of await loaded()) await post(`${url}/models/unload`, { model: id });
      await until(async () => (await loaded()).length === 0);
    }
    return { serve: (model) => ask(url, model), unload };
  },

  async Ollama(rig) {
    const settings = {
      OLLAMA_MODELS: rig.path("ollama"),
      OLLAMA_MAX_LOADED_MODELS: "1",
      OLLAMA_CONTEXT_LENGTH: `${CONTEXT}`,
      OLLAMA_NO_CLOUD: "1",
    };
    const { url } = await rig.server(
      () => [program("ollama"), "serve"],
      (port) => ({ ...settings, OLLAMA_HOST: `127.0.0.1:${port}` }),
    );
    for (const model of MODELS) {
      writeFileSync(rig.path("Modelfile"), `FROM ./models/${model}.gguf\n`);
      await rig.run([program("ollama"), "create", model], { OLLAMA_HOST: url });
    }
    async function unload() {
      for (const { model } of (await get(`${url}/api/ps`)).models)
        await post(`${url}/api/generate`, { model, keep_alive: 0 });
      await until(async () => (await get(`${url}/api/ps`)).models.length === 0);
    }
    return { serve: (model) => ask(url, model), unload };
  },
};

async function run({ serve, unload }) {
  const [cold, swap] = [[], []];
  while (cold.length < SAMPLES) {
    await sleep(REST_MS);
    cold.push(await timeMs(() => serve("one")));
    await sleep(REST_MS);
    swap.push(await timeMs(() => serve("two")));
    await unload();
  }
  return { "A cold start": median(cold), "A swap": median(swap) };
}

export default async function measure(rig) {
  mkdirSync(rig.path("models"));
  for (const [nth, model] of MODELS.entries())
    await rig.run([
      process.execPath,
      here("../test/rig/make-tiny-gguf.mjs"),
      rig.path("models", `${model}.gguf`),
      "--seed",
      `${nth + 1}`,
    ]);
  const contenders = {};
  for (const [name, start] of Object.entries(CONTENDERS)) contenders[name] = await start(rig);
  const results = await interleave(each(contenders, (one) => () => run(one)));
  for (const kind of ["A cold start", "A swap"]) {
    const times = pick(results, (round) => round[kind]);
    show(`${kind}, in ms`, times);
    judge("hotdesk against llama-server alone", ratios(times.hotdesk, times["llama-server alone"]), {
      most: kind === "A swap" ? 1.5 : 1.3,
    });
  }
}
