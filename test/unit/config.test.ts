import { createHash } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { loadConfig } from "../../src/config/config.js";
import { SECRET } from "../rig/fleet.js";

function load(text) {
  const folder = mkdtempSync(join(tmpdir(), "hotdesk-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "h.yaml"), text);
  return loadConfig({ file: join(folder, "h.yaml") });
}

const withModel = (lines) =>
  `models:\n  a:\n    cmd: serve \${PORT}\n${lines.map((line) => `    ${line}\n`).join("")}`;

test("an empty file, or one of empty sections, is the defaults", () => {
  expect(load("models:\nsharing:\n  turn:\n")).toEqual({ ...load(""), warnings: [] });
  expect(load(" \n").warnings).toEqual([expect.stringContaining("is empty")]);
  expect(load("# nothing")).toMatchObject({
    listen: [{ host: "127.0.0.1", port: 3375 }],
    gateway: { apiKeys: [], maxBodyBytes: 100 * 2 ** 20, keepAliveMs: 15_000 },
    settings: {
      memoryBudget: "auto",
      headroomMib: 256,
      foreignToleranceMib: 1024,
      turnMs: 30_000,
      drainMs: 300_000,
      queueTimeoutMs: 600_000,
    },
    logLimits: { eachBytes: 2 ** 30, totalBytes: 10 * 2 ** 30 },
  });
});

test("the room for models is given card by card", () => {
  expect(load("gpus:\n  modelRoom: {0: 12G, RTX 3090: 25%}").settings.modelRoom).toEqual([
    { selector: "0", share: 12_288 },
    { selector: "RTX 3090", share: { percent: 25 } },
  ]);
  expect(() => load("gpus:\n  modelRoom: 12G")).toThrow("like {0: 12G}");
});

test.each([
  [[], { gpus: "every", vram: null }],
  [["memory: 2G"], { gpus: "every", vram: null, memoryMib: 2048 }],
  [["vram: 50%"], { gpus: 1, vram: { percent: 50 } }],
  [["gpus: 2"], { gpus: 2, vram: "whole" }],
  [["gpus: 0"], { gpus: 0, vram: null }],
  [["device: 1, 0"], { gpus: 2, vram: null, selectors: ["1", "0"] }],
  [["device: [0, 1]", "gpus: 1", "vram: 1G"], { gpus: 1, vram: 1024, selectors: ["0", "1"] }],
  [["env: {CUDA_VISIBLE_DEVICES: 1}", "vram: 1G"], { gpus: 1, selectors: ["1"] }],
  [["env: [CUDA_VISIBLE_DEVICES=]"], { gpus: 0 }],
])("the keys %j make the claim %j", (lines, claim) =>
  expect(load(withModel(lines)).recipes[0].spec.claim).toMatchObject(claim),
);

test.each([
  ["models:\n  a:\n\tcmd: x\n", ":3: Tabs are not allowed"],
  ["models:\n  a: {}\n  a: {}\n", ":3: Map keys must be unique"],
  ["model:\n  a: {}\n", ':1: model: The models have to be under "models"'],
  ["models:\n  a: {engine: llama.cpp, model: x, args: [--port, 80]}\n", "hotdesk sets --port itself"],
  ["jobs: {maxProcesses: 0}", "Write at least 1"],
  ["gpus: {probeTimeout: 0}", "leaves no time at all"],
  ["gateway: {allowedOrigins: [localhost:3000]}", "with its scheme"],
  ["projects:\n  p: {hostShare: 50}", ":2: projects.p.hostShare: "],
  ["- a\n", "has to be a mapping"],
  ["models:\n  - name: a\n", ":1: models: Write each model as"],
  ["models:\n  a:\n", ":2: models.a: It needs a cmd"],
  [
    "models:\n  a:\n    engine: llamacpp\n    model: x\n",
    ':3: models.a.engine: "llamacpp" is not a known engine. Did you mean "llama.cpp"?',
  ],
  ["models:\n  a:\n    comand: x\n", "comand: Unknown key"],
  ["models:\n  a:\n    cmd: serve --port 80\n", ":3: models.a.cmd: hotdesk cannot tell where it listens"],
  ["models:\n  a:\n    cmd: X=1 serve ${PORT}\n", "move X to env"],
  [withModel(["proxy: localhost:80"]), ":4: models.a.proxy: "],
  [withModel(["gpus: 0", "vram: 1G"]), ":4: models.a.gpus: "],
  [withModel(["ttl: soon"]), ':4: models.a.ttl: "soon" is not a duration'],
  [withModel(["env: [NOVALUE]"]), "NAME=value"],
  [
    `${withModel([])}  b:\n    cmd: x \${PORT}\n    aliases: [a]\n`,
    ':6: models.b.aliases: "a" already names the model a',
  ],
  ["listen: 0.0.0.0:80\n", "List some apiKeys"],
  ["listen: 0.0.0.0:80\napiKeys: true\n", "List the keys themselves"],
  ['apiKeys: [""]\n', "one word"],
  ["apiKeys: ['${env.HOTDESK_TEST_UNSET}']\n", "HOTDESK_TEST_UNSET is not set"],
])("%j is refused with %j", (text, words) => expect(() => load(text)).toThrow(words));

const SAVED = `# Zoë's\n${withModel(["aliases: [Zoë]", "cmdStop: |", "  stop", "  # now", "  ${PID}"])}`;

test.each([
  ["CRLF", SAVED.replaceAll("\n", "\r\n")],
  ["a UTF-8 byte order mark", `\ufeff${SAVED}`],
  ["UTF-16 LE", Buffer.from(`\ufeff${SAVED}`, "utf16le")],
  ["UTF-16 BE", Buffer.from(`\ufeff${SAVED}`, "utf16le").swap16()],
  ["Latin-1 in a comment", Buffer.concat([Buffer.from("# Zoë\n", "latin1"), Buffer.from(SAVED)])],
  ["no-break spaces in comments", `#\u00a0a\n${SAVED.replace("# now", "#\u00a0now")}`],
])("a file with %s reads like a clean one", (_, saved) => expect(load(saved)).toEqual(load(SAVED)));

test.each([
  ["Latin-1", Buffer.from(SAVED, "latin1"), ":5: There are bytes that could not be decoded", "as UTF-8"],
  ["UTF-16 LE with no mark", Buffer.from(SAVED, "utf16le"), ":1: There are NUL", "as UTF-8"],
  ["UTF-16 BE with no mark", Buffer.from(SAVED, "utf16le").swap16(), ":1: There are NUL", "as UTF-8"],
  ["CR line ends", SAVED.replaceAll("\n", "\r"), ":1: A line ends in a carriage return", "LF or CRLF"],
  ["a code fence", `\`\`\`yaml\n${SAVED}\`\`\`\n`, ":1: A code fence", "Remove the lines"],
  ["a tab in a block", SAVED.replace("      ${PID}", "\t${PID}"), ":9: Tabs are not allowed", "with spaces"],
  ["a closing fence", `${SAVED}\`\`\`\n`, ":10: A code fence", "Remove the lines"],
  ["tabs", SAVED.replaceAll("  ", "\t"), ":3: Tabs are not allowed", "Indent with spaces"],
  [
    "no-break indents",
    SAVED.replaceAll("  ", "\u00a0\u00a0"),
    ":3: There is a no-break space",
    "plain space",
  ],
  [
    "a no-break space after a value",
    SAVED.replace("ë]", "ë\u00a0]"),
    ":5: There is a no-break",
    "plain space",
  ],
  ["a no-break space after quotes", 'a: "x\n  y"\u00a0\n', ":2: There is a no-break", "plain space"],
  ["a second document", `${SAVED}---\na: b\n`, ":10: Source contains multiple documents", "Remove the ---"],
])("a file with %s is refused with its line, the cause and the way out", (_, saved, cause, hint) => {
  const problem = { message: expect.stringContaining(cause), hint: expect.stringContaining(hint) };
  expect(() => load(saved)).toThrow(expect.objectContaining({ problem: expect.objectContaining(problem) }));
});

test("keys can be switched off in so many words, or come from the environment", () => {
  expect(load("listen: 0.0.0.0:80\napiKeys: off\n").gateway.apiKeys).toBe("off");
  vi.stubEnv("HOTDESK_TEST_KEY", "s3cret");
  expect(load("apiKeys:\n  - ${env.HOTDESK_TEST_KEY}\n  - 007\n").gateway.apiKeys).toEqual(["s3cret", "007"]);
});

test("anchors and merges work, and keys that do nothing say so", () => {
  const { recipes, warnings } = load(
    "x-base: &base\n  cmd: x ${PORT}\n  vram: 1G\nttl: 5m\nfleet: off\nmodels:\n  a:\n    <<: *base\n    vram: 2G\n",
  );
  expect(recipes[0].spec.claim.vram).toBe(2048);
  expect(warnings).toEqual([expect.stringMatching(/:4: ttl: Unknown key.*below a model/)]);
});

test("a fleet's password may be written as it is, and an error never quotes it", () => {
  const fleet = (url, more = "") => load(`fleet:\n  url: "${url}"\n  secret: ${SECRET}\n${more}`).fleet;
  for (const password of ["a/b+c=", "a#b?", "a%zz", "a@b:c"])
    expect(decodeURIComponent(new URL(fleet(`valkey://:${password}@box:6379/2`).url).password)).toBe(
      password,
    );
  expect(fleet("rediss://box")).toMatchObject({ url: "rediss://box", heartbeatMs: 15_000, expiryMs: 90_000 });
  expect(() => fleet("redis://:hunter2@box/abc")).toThrow(/^(?!.*hunter2).*fleet.url: Write it like/);
  expect(() => fleet("redis://box", "  expiry: 20s")).toThrow(/twice the heartbeat/);
  expect(() => load("fleet: {url: 'redis://box'}")).toThrow(/fleet.secret: It has to be given/);
});

test("a fleet's secret that could be guessed is refused, with the way to make one", () => {
  const withSecret = (secret) => () => load(`fleet: {url: "redis://box", secret: "${secret}"}`);
  const alphabet = "abcdefghijklmnopqrstuvwxyz0123456789";
  for (const secret of ["hunter2", SECRET.slice(1), "x".repeat(64), "changeme".repeat(8), alphabet])
    expect(withSecret(secret)).toThrow(/fleet.secret: It could be guessed.*openssl rand -hex 32/);
  for (let seed = 0; seed < 50; seed++)
    expect(withSecret(createHash("md5").update(`${seed}`).digest("hex"))).not.toThrow();
});

test("only what changes the launch changes the fingerprint", () => {
  const fingerprint = (...lines) => load(withModel(lines)).recipes[0].spec.fingerprint;
  expect(fingerprint("ttl: 1m", "aliases: [b]", "pinned: true", "concurrencyLimit: 2")).toBe(fingerprint());
  for (const line of ["env: [A=1]", "vram: 1G", "cmdStop: x"])
    expect(fingerprint(line)).not.toBe(fingerprint());
});

test("a job gets a minute to stop, unless killAfter is stated", () => {
  expect(load("").killAfterMs).toEqual({ ofJob: 60_000, ofOther: 10_000 });
  expect(load("sharing: {killAfter: 10s}").killAfterMs).toEqual({ ofJob: 10_000, ofOther: 10_000 });
});

test("a variable with no value is set to nothing", () => {
  const [{ env }] = load(
    'models:\n  a:\n    cmd: x ${PORT}\n    env:\n      BARE:\n      QUOTED: ""\n',
  ).recipes;
  expect(env).toEqual({ BARE: "", QUOTED: "" });
});

test("a no-break space stays inside quotes", () => {
  const text = `models:\n  a:\n    cmd: x \${PORT} --say "1~km" # it's~so\n    env: {A: "2~km", B: '3~km'}\n`;
  const [{ argv, env }] = load(text.replaceAll("~", "\u00a0")).recipes;
  expect([argv.length, argv.at(-1), env]).toEqual([4, "1\u00a0km", { A: "2\u00a0km", B: "3\u00a0km" }]);
});
