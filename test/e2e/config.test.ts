import { chmodSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Desk, eventually, model, startDesk } from "../rig/desk.js";
import { writeSparseGguf } from "../rig/gguf.mjs";
import { needRoot } from "../rig/needs.js";

function deskWith(config) {
  const desk = new Desk();
  desk.writeConfig(config);
  return desk;
}

const SAMPLE = `# Modèles
models:
  chat:
    engine: llama.cpp
    program: sh
    model: ~/chat.gguf
    context: 16384
    args: [--flash-attn, on, --temp, 0.70]
    aliases: [gpt-4o-mini]
    ttl: 15m
  3.10:
    cmd: |
      sh --port \${PORT} \\
        # a comment
        --voice 'Zoë Smith' ~/voices
    env: [MODE=fast]
    vram: 2 GiB
    pinned: yes
`;

describe("check", () => {
  test("prints each model as resolved", async () => {
    const desk = deskWith(SAMPLE);
    writeSparseGguf(join(desk.folder, "chat.gguf"), 4);
    const { models, warnings } = await desk.json("check");
    expect(warnings).toEqual([]);
    expect(models.chat).toMatchObject({
      argv: [
        "sh",
        "--model",
        `${desk.folder}/chat.gguf`,
        "--host",
        "127.0.0.1",
        "--port",
        "${PORT}",
        "--alias",
        "chat",
        "--ctx-size",
        "16384",
        "--flash-attn",
        "on",
        "--temp",
        "0.70",
      ],
      proxy: "http://127.0.0.1:${PORT}",
      check_endpoint: "/health",
      ttl_seconds: 900,
      aliases: ["gpt-4o-mini"],
      claim: { gpus: 1, vram_mib: 6769 },
      size_source: "estimated",
    });
    expect(models["3.10"]).toMatchObject({
      argv: ["sh", "--port", "${PORT}", "--voice", "Zoë Smith", `${desk.folder}/voices`],
      env: { MODE: "fast" },
      claim: { gpus: 1, vram_mib: 2048 },
      pinned: true,
    });
  });

  test("reads a file saved on Windows like a clean one", async () => {
    const desk = deskWith(SAMPLE);
    const clean = await desk.json("check");
    const crlf = SAMPLE.replaceAll("\n", "\r\n");
    for (const saved of [Buffer.from(`\ufeff${crlf}`), Buffer.from(`\ufeff${crlf}`, "utf16le")]) {
      desk.writeConfig(saved);
      expect(await desk.json("check")).toEqual(clean);
    }
  });

  test("lines up the columns of names in any script", async () => {
    const desk = deskWith("users:\n  capsFor: {山田: {gpus: 1}, Zoe\u0308: {gpus: 1}, alice: {gpus: 1}}\n");
    const { stdout } = await desk.cli("check");
    for (const name of ["山田 ", "Zoe\u0308  ", "alice"]) expect(stdout).toContain(`caps for ${name}  1 GPU`);
  });

  test("an error gives the file, the line and a suggestion, and an unknown key only warns", async () => {
    const desk = deskWith("models:\n  a:\n    cmd: sh ${PORT}\n    vram: 6\n");
    expect(await desk.cli("check")).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringContaining(
        `${desk.configFile}:4: models.a.vram: "6" has no unit. Write 6G or 6M.`,
      ),
    });
    desk.writeConfig("models:\n  a:\n    cmd: sh ${PORT}\n    pined: true\n");
    expect(await desk.cli("check")).toMatchObject({
      code: 0,
      stderr: expect.stringContaining(':4: models.a.pined: Unknown key, ignored. Did you mean "pinned"?'),
    });
  });

  test("--system reads the config as the system-wide daemon does", async (context) => {
    needRoot(context);
    const desk = deskWith({ users: { service: "nobody" } });
    mkdirSync(join(desk.folder, "models"));
    writeSparseGguf(join(desk.folder, "models/mine.gguf"), 1);
    const check = (...flags) => desk.json("check", "--config", desk.configFile, ...flags);
    expect(Object.keys((await check()).models)).toEqual(["mine"]);
    expect((await check("--system")).models).toEqual({});
    chmodSync(desk.configFile, 0o666);
    expect((await check("--system")).error.message).toContain("a user other than root can change");
    desk.writeConfig({ users: { service: "absent" } });
    expect((await check("--system")).error.message).toContain('There is no user "absent"');
  });

  test("the config is found by --config, HOTDESK_CONFIG, the current folder, then the XDG folder", async () => {
    const desk = new Desk();
    const found = async (...args) => (await desk.json("check", ...args)).file?.replace(desk.folder, "");
    mkdirSync(join(desk.folder, ".config/hotdesk"), { recursive: true });
    for (const file of [".config/hotdesk/hotdesk.yaml", "env.yaml", "flag.yaml"])
      writeFileSync(join(desk.folder, file), "");
    expect(await found()).toBe("/.config/hotdesk/hotdesk.yaml");
    desk.writeConfig("");
    expect(await found()).toBe("/hotdesk.yaml");
    desk.env.HOTDESK_CONFIG = "env.yaml";
    expect([await found(), await found("--config", "flag.yaml")]).toEqual(["/env.yaml", "/flag.yaml"]);
    expect((await desk.json("check", "--config", "absent.yaml")).error.message).toContain(
      "there is no such file",
    );
  });
});

test("beyond loopback, serve refuses to start with no keys", async () => {
  const desk = new Desk();
  expect(await desk.cli("serve", "--listen", "0.0.0.0:0")).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/--listen: Other machines can reach.*"apiKeys: off"/s),
  });
});

test("with no config, serve offers the GGUF files of --models-dir, and notices a new one", async () => {
  const desk = new Desk();
  const add = (file) => writeFileSync(join(desk.folder, "models", file), "");
  mkdirSync(join(desk.folder, "models/org"), { recursive: true });
  for (const file of [
    "a.gguf",
    "org/b-00001-of-00002.gguf",
    "org/b-00002-of-00002.gguf",
    "mmproj-a.gguf",
    "notes.txt",
  ])
    add(file);
  await desk.serve(["--models-dir", "models", "--listen", "127.0.0.1:0"]);
  const names = async () => (await (await fetch(`${desk.url}/v1/models`)).json()).data.map(({ id }) => id);
  expect(await names()).toEqual(["a", "b"]);
  add("c.gguf");
  await eventually(async () => expect(await names()).toEqual(["a", "c", "b"]));
});

test("a config file that is first created while the daemon runs is applied, and so are its edits", async () => {
  const desk = await new Desk().serve(["--listen", "127.0.0.1:0"]);
  const names = async () => (await desk.api("/models")).models.map(({ name }) => name);
  await desk.edit("models: [");
  expect((await desk.api("/status")).config_error).toContain(desk.configFile);
  await desk.edit({ models: { a: model(1) } });
  expect(desk.output).toContain(`Found the config file ${desk.configFile}.`);
  expect(await names()).toEqual(["a"]);
  await desk.edit({ models: { b: model(1) } });
  expect(await names()).toEqual(["b"]);
});

test("with an empty config file, a new file in --models-dir is still noticed", async () => {
  const desk = deskWith("");
  const folder = join(desk.folder, "ggufs");
  mkdirSync(folder);
  await desk.serve(["--listen", "127.0.0.1:0", "--models-dir", folder]);
  writeSparseGguf(join(folder, "late.gguf"), 1);
  await eventually(async () => expect((await desk.api("/models")).models).toMatchObject([{ name: "late" }]));
});

describe("an edit while models run", () => {
  test("leaves unchanged models, drains changed ones, and never runs one twice", async () => {
    const models = { same: model(4), changed: model(4), removed: model(4) };
    const desk = await startDesk({ models });
    await desk.chat("same");
    await desk.chat("removed");
    const stream = await desk.stream("changed", { hold: "end" });
    await desk.edit({
      models: {
        same: model(4, { aliases: ["alias"] }),
        changed: model(4, { env: { VERSION: "2" } }),
        added: model(4),
      },
    });

    const waiting = desk.chat("changed");
    await desk.untilWhy("changed", "making_room");
    expect([
      (await desk.chat("alias")).from,
      (await desk.chat("added")).status,
      (await desk.chat("removed")).status,
    ]).toEqual(["same", 200, 404]);
    expect(desk.events("start", "changed")).toHaveLength(1);
    desk.cards.open("end");
    expect(await stream.rest).toContain("[DONE]");
    await waiting;
    expect(desk.events("start", "changed").map(({ env }) => env.VERSION)).toEqual([undefined, "2"]);
    await desk.untilStates({ same: "running", changed: "running", added: "running" });
    expect(desk.events("start", "same")).toHaveLength(1);
  });

  test("changes nothing if the file is broken, and status says so until it is mended", async () => {
    const desk = await startDesk({ models: { a: model(4) } });
    await desk.chat("a");
    await desk.edit("models:\n  a: [\n");
    expect((await desk.cli("status")).stdout).toMatch(
      /The edited config was not applied: .*hotdesk\.yaml:\d/,
    );
    expect((await desk.chat("a")).status).toBe(200);
    await desk.edit({ models: { a: model(4) } });
    expect([(await desk.api("/status")).config_error, desk.starts()]).toEqual([null, ["a"]]);
  });

  test("applies new keys and a new address", async () => {
    const desk = await startDesk({ models: {} });
    await desk.edit({ listen: "127.0.0.2:0", apiKeys: ["secret"] });
    const [url] = (await desk.api("/status")).listen;
    expect([new URL(url).hostname, (await fetch(`${url}/v1/models`)).status]).toEqual(["127.0.0.2", 401]);
    await expect(fetch(`${desk.url}/health`)).rejects.toThrow();
  });
});
