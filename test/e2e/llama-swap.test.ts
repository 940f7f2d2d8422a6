import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Desk, job, unsized, until } from "../rig/desk.js";
import { needShared } from "../rig/needs.js";

test("every sample gives its expected result through check", async (context) => {
  const folder = needShared(context, "cases/llama-swap");
  const samples = readdirSync(folder).filter((name) => name.endsWith(".yaml"));
  expect(samples.length).toBeGreaterThanOrEqual(8);
  const desk = new Desk({ cards: [] });
  for (const sample of samples) {
    const { models, given } = JSON.parse(
      readFileSync(join(folder, sample.replace(".yaml", ".expected.json")), "utf8"),
    );
    Object.assign(desk.env, given?.env);
    const report = await desk.json("check", "--config", join(folder, sample));
    // What llama-swap refuses among these has a plain meaning, and is opened too.
    expect(report.error, sample).toBeUndefined();
    if (!models || given?.platform === "windows") continue;
    const found = Object.entries(report.models).map(
      ([name, { argv, env, proxy, check_endpoint, ttl_seconds, aliases }]) => [
        name,
        { argv, env, proxy, checkEndpoint: check_endpoint, ttl: ttl_seconds, aliases },
      ],
    );
    expect(Object.fromEntries(found), sample).toEqual(models);
  }
});

const FILE = `
healthCheckTimeout: 60
includeAliasesInList: true
apiKeys: [k]
macros:
  server: |
    ${unsized(1).cmd}
  heat: 0.5
models:
  big:
    name: Big one
    cmd: \${server}
    env: [CUDA_VISIBLE_DEVICES=1, HF_TOKEN=hush]
    ttl: 600
    useModelName: org/big
    metadata: {heat: "\${heat}"}
    filters:
      stripParams: top_k
      setParamsByID:
        "\${MODEL_ID}:warm": {temperature: "\${heat}"}
  other: {cmd: "/usr/bin/env API_KEY=hush \${server}"}
  embed: {cmd: "\${server}", unlisted: true}
groups:
  resident: {members: [embed], persistent: true, exclusive: false}
hooks: {on_startup: {preload: [embed]}}
`;
const headers = { authorization: `Basic ${btoa("anyone:k")}` };

async function swapDesk() {
  const desk = new Desk({ cards: [24, 24] });
  desk.writeConfig(FILE);
  await desk.serve(["--listen", "127.0.0.1:0"]);
  await desk.untilStates({ embed: "running" });
  const get = (path, init) => fetch(desk.url + path, { headers, ...init });
  return { desk, get, chat: (name, wish) => desk.chat(name, wish, { headers }) };
}

test("its file is served unchanged: macros, devices, filters, groups, preload and keys", async () => {
  const { desk, get, chat } = await swapDesk();
  expect(desk.output).toContain("llama-swap listens on port 8080 of every interface");
  expect((await desk.chat("big")).status).toBe(401);
  expect(JSON.parse((await chat("big:warm", { top_k: 1 })).body)).toEqual({
    model: "org/big",
    temperature: 0.5,
  });
  expect(desk.events("start", "big")[0].env.CUDA_VISIBLE_DEVICES).toBe("1");
  await chat("other");
  expect([await desk.states(), desk.starts()]).toEqual([
    { embed: "running", other: "running" },
    ["embed", "big", "other"],
  ]);
  expect((await (await get("/models")).json()).data).toMatchObject([
    { id: "big", name: "Big one", meta: { llamaswap: { heat: 0.5, type: "model" } } },
    { id: "big:warm", meta: { llamaswap: { type: "alias", modelID: "big" } } },
    { id: "other" },
  ]);
  expect((await get("/upstream/big/app.js")).status).toBe(503);
  expect(
    await (await get("/v/embeddings", { method: "POST", body: '{"model": "embed"}' })).json(),
  ).toMatchObject({ url: "/embeddings" });
});

test("its routes list, unload and show logs in its shapes, and touch no job", async () => {
  const { desk, get, chat } = await swapDesk();
  const running = async () => (await (await get("/running")).json()).running;
  await desk.submit(job("train"), { name: "train" });
  await chat("other");
  const { port } = desk.events("start", "other")[0];
  expect(await running()).toEqual([
    expect.objectContaining({ model: "embed" }),
    {
      model: "other",
      state: "ready",
      proxy: `http://localhost:${port}`,
      ttl: 0,
      name: "",
      description: "",
      cmd: expect.stringMatching(`API_KEY=REDACTED .* --port ${port}`),
    },
  ]);

  const reader = (await get("/logs/stream/other?no-history")).body.getReader();
  await chat("other", { print: "live\n" });
  expect(Buffer.from((await reader.read()).value).toString()).toBe("live\n");
  await reader.cancel();
  expect(await (await get("/logs")).text()).toContain("other is ready");
  expect((await get("/logs/stream/absent")).status).toBe(400);

  const held = chat("other", { hold: "never" });
  await until(() => desk.events("request").length === 3);
  expect(await (await get("/api/models/unload/other", { method: "POST" })).text()).toBe("OK");
  expect([(await held).status, (await running()).length]).toEqual([503, 1]);
  expect((await get("/api/models/unload/absent", { method: "POST" })).status).toBe(404);
  expect((await get("/unload", { headers: {} })).status).toBe(401);
  expect((await get("/unload", { headers: { ...headers, "sec-fetch-site": "cross-site" } })).status).toBe(
    403,
  );
  expect(await (await get("/unload")).text()).toBe("OK");
  expect(await (await get("/api/models/unload", { method: "POST" })).json()).toEqual({ msg: "ok" });
  expect([await running(), await desk.states()]).toEqual([[], { train: "running" }]);
});
