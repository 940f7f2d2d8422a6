import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { loadConfig } from "../../src/config/config.js";
import { filtered } from "../../src/gateway/body/filters.js";

function load(text) {
  const folder = mkdtempSync(join(tmpdir(), "hotdesk-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "config.yaml"), text);
  return loadConfig({ file: join(folder, "config.yaml") });
}

const MODELS = `models:\n${[..."abcd"].map((name) => `  ${name}: {cmd: "x \${PORT}"}\n`).join("")}`;
const modelSetsOf = (text) =>
  Object.fromEntries(
    load(MODELS + text).recipes.map(({ spec }) => [
      spec.name,
      spec.runsWith?.map((set) => set.join("")).join("|"),
    ]),
  );
const argvOf = (cmd, top = "logLevel: info") =>
  load(`${top}\nmodels:\n  a:\n    cmd: ${cmd}\n`).recipes[0].argv;

test.each([
  ["", { a: undefined }],
  ["groups: {g: {members: [a, b], swap: false}}", { a: "b", b: "a", c: "", d: "" }],
  ["groups: {g: {members: [a], persistent: yes, exclusive: no}}", { a: "bcd", b: "a", c: "a" }],
  ["groups: {g: {members: [a, b], exclusive: false}}", { a: "cd", c: "" }],
  ["matrix: {vars: {x: a}, sets: {s: '(x | b) & +t', t: c}}", { a: "c", b: "c", c: "a|b|", d: "" }],
  ["routing: {router: {use: matrix, settings: {matrix: {sets: {s: a & b | c & d}}}}}", { a: "b", d: "c" }],
])("%j limits who starts beside whom", (text, sets) => expect(modelSetsOf(text)).toMatchObject(sets));

test.each([
  ["groups: {g: {members: [a]}, h: {members: [a]}}", ":6: groups.h.members: a is listed twice"],
  ["groups: {g: {members: [a]}}\nmatrix: {sets: {s: a}}", "Keep one of them"],
  ["matrix: {sets: {s: a & e}}", '"e" is neither a var nor a model'],
  ["matrix: {sets: {s: (a & b}}", "ends too soon"],
  ["matrix: {sets: {s: a b}}", 'has a stray "b"'],
  ["matrix: {sets: {s: +t, t: +s}}", "refers to itself"],
  [`matrix: {sets: {s: ${Array(8).fill("(a|b|c|d)").join("&")}}}`, "more than 10000 combinations"],
  ["macros: {PORT: 1}", "That name is taken"],
  ["macros: {m: '${m}'}", "cannot use itself"],
  ["upstream: {ignorePaths: ['(']}", "not a regular expression"],
])("%j is refused", (text, words) => expect(() => load(MODELS + text)).toThrow(words));

test("a macro uses only those before it, and a number prints as it does there", () => {
  expect(argvOf("x ${PORT} ${b} ${n}", "macros: {a: 1.0, b: '-${a}', n: 0.00001}")).toEqual([
    "x",
    "${PORT}",
    "-1",
    "1e-05",
  ]);
  expect(() => argvOf("x ${PORT} ${a}", "macros: {a: '${b}', b: 1}")).toThrow(
    "${b} is not a macro, or is defined after",
  );
});

test("a command is split as it is there, unless the file has become hotdesk's", () => {
  vi.stubEnv("HOTDESK_TEST_FLAGS", "-a -b");
  expect(argvOf("x ${PORT} ~/m ${env.HOTDESK_TEST_FLAGS} 'c d")).toEqual([
    "x",
    "${PORT}",
    "~/m",
    "-a",
    "-b",
    "c d",
  ]);
  expect(argvOf("x ${PORT} ~/m", "logLevel: info\nbudget: {cpus: 1}")[2]).toBe(`${homedir()}/m`);
});

test("a proxy may spell out the port that llama-swap would have counted to", () => {
  const { recipes } = load(
    "startPort: 7000\nmodels:\n  b: {cmd: 'x ${PORT}', proxy: 'http://localhost:7001'}\n  a: {cmd: 'x ${PORT}'}",
  );
  expect(recipes.map(({ argv }) => argv[1])).toEqual(["7001", "${PORT}"]);
});

test("timeouts and preloads carry over, and a key that does nothing is named once", () => {
  const model = (keys) => `{cmd: 'x \${PORT}', timeouts: {connect: 1}, oddity: 1, ${keys}}`;
  const { recipes, warnings } = load(
    `globalTTL: 60\nhealthCheckTimeout: 5\npeers: {}\nhooks: {on_startup: {preload: [other]}}\nmodels:\n  a: ${model("ttl: -1, unloadTimeout: 3")}\n  b: ${model("ttl: 0, aliases: [other, a]")}`,
  );
  expect(recipes).toMatchObject([
    { spec: { ttlMs: 60_000, preload: false }, startTimeoutMs: 15_000, killAfterMs: 3000 },
    { spec: { ttlMs: Infinity, preload: true }, aliases: ["other"] },
  ]);
  expect(warnings.map((warning) => warning.split(": ")[1]).sort()).toEqual([
    "models.a.oddity",
    "models.a.timeouts",
  ]);
});

test("what llama-swap's YAML lets pass is read as it is there", () => {
  vi.stubEnv("HOTDESK_TEST_KEY", "k");
  const many = Array.from({ length: 150 }, (_, n) => `  m${n}: {<<: *d}\n`).join("");
  const first =
    "  a: &d\n    cmd: x --name a-${PORT} -p 9999:80\n    proxy: http://127.0.0.1:9999\n    ttl: 1_800\n    concurrencyLimit: 2.5\n    env:\n      - # none\n";
  const { recipes, gateway } = load(
    `apiKeys: [\${env.HOTDESK_TEST_KEY}]\nupstream: {ignorePaths: ['\\.js\\z']}\nmodels:\n${first}${many}---\n`,
  );
  expect([gateway.apiKeys, recipes.length, recipes[0].polls.some((paths) => paths.test("/a.js"))]).toEqual([
    ["k"],
    151,
    true,
  ]);
  expect(recipes[0]).toMatchObject({
    argv: ["x", "--name", "a-5800", "-p", "9999:80"],
    spec: { ttlMs: 1_800_000 },
    concurrencyLimit: 2,
  });
});

test("a filter reaches into a list and keeps it one", () => {
  const filters = { strip: ["messages.0.name"], set: { "messages.0.role": "system" }, setByName: new Map() };
  expect(`${filtered(Buffer.from('{"messages": [{"name": "n"}, {"role": "user"}]}'), filters, "")}`).toBe(
    '{"messages":[{"role":"system"},{"role":"user"}]}',
  );
});

test("filters strip, then set, then set by name, and leave the rest as it was written", () => {
  const filters = {
    strip: ["top_k", "options.a", "absent.b", "model"],
    set: { temperature: 0.5, "options.c": false, model: "other" },
    setByName: new Map([["quick", { temperature: 0 }]]),
  };
  const body = Buffer.from(
    '{"model": "quick", "seed": 12345678901234567890, "top_k": 1, "options": {"a": 1, "b": 2}}',
  );
  expect(`${filtered(body, filters, "quick")}`).toBe(
    '{"model":"quick","seed":12345678901234567890,"options":{"b":2,"c":false},"temperature":0}',
  );
});

test("a filter that changes nothing leaves any object as it was", () => {
  const nothing = { strip: [], set: {}, setByName: new Map() };
  const property = fc.property(fc.dictionary(fc.string(), fc.jsonValue()), fc.nat(2), (object, indent) => {
    const text = JSON.stringify(object, null, indent);
    expect(JSON.parse(filtered(Buffer.from(text), nothing, ""))).toEqual(JSON.parse(text));
  });
  fc.assert(property, { seed: 1 });
});
