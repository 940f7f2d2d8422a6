// Downloads from the stand-in hub into a cache, with no daemon.
import { randomBytes } from "node:crypto";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { findUsualModels } from "../../src/config/discovery.js";
import { deleteFromCache } from "../../src/downloads/cache-writes.js";
import { download } from "../../src/downloads/download.js";
import { cachedGguf, pathsBelow } from "../../src/downloads/hub-cache.js";
import { ggufToPull } from "../../src/downloads/hub-name.js";
import {
  findPulled,
  isPulled,
  pulledModels,
  recordPull,
  removePulled,
  removeUnfinished,
} from "../../src/downloads/pulled.js";
import { SharedTasks } from "../../src/downloads/shared-tasks.js";
import { snapshotOf } from "../../src/engines/stores.js";
import { sha256 } from "../rig/file-server.js";
import { startHub } from "../rig/hub.js";

const WEIGHTS = randomBytes(200_000);
const ONE_MODEL = { "m-Q4_K_M.gguf": WEIGHTS };
const WITH_PROJECTOR = { ...ONE_MODEL, "m-Q8_0.gguf": "88", "mmproj-F16.gguf": "eyes" };

async function setUp(files = ONE_MODEL, options = {}) {
  const hub = await startHub();
  const commit = hub.add("o/r", files, options);
  const home = fs.mkdtempSync(join(tmpdir(), "hotdesk-"));
  onTestFinished(() => fs.rmSync(home, { recursive: true }));
  const env = { ...hub.env, HOME: home };
  const [notes, reports] = [[], []];
  const reporter = { onNote: (note) => notes.push(note), onProgress: (report) => reports.push(report) };
  const get = (request = {}) => download({ repository: "o/r", format: "gguf", ...request }, env, reporter);
  const refusal = (request) => get(request).then(expect.unreachable, (error) => error.problem ?? error);
  const folder = join(home, ".cache/huggingface/hub/models--o--r");
  const partial = join(folder, "blobs", `${sha256(WEIGHTS)}.incomplete`);
  const leave = (content) => {
    fs.mkdirSync(dirname(partial), { recursive: true });
    fs.writeFileSync(partial, content);
  };
  const offsets = () => hub.storage.downloads.map(({ from }) => from);
  const deleteFiles = (deletion) => deleteFromCache(deletion, env);
  const pull = async (typed) => {
    const wanted = ggufToPull(typed);
    const gguf = await get({ ...wanted, room: { cardsMib: [8000], hostMib: 8000 }, isPull: true });
    await deleteFiles({ paths: recordPull(home, wanted, gguf).unused });
    return gguf;
  };
  const remove = async (typed) =>
    (await removeUnfinished(home, typed, deleteFiles))?.freedBytes ??
    removePulled(home, findPulled(home, typed), deleteFiles);
  return {
    hub,
    commit,
    home,
    env,
    notes,
    reports,
    get,
    pull,
    remove,
    refusal,
    folder,
    partial,
    leave,
    offsets,
  };
}

const hashAt = (path) => sha256(fs.readFileSync(path));

test("a model's shards and projector are laid out as the hub's other clients expect", async () => {
  const shards = { "Q8_0/m-Q8_0-00001-of-00002.gguf": WEIGHTS, "Q8_0/m-Q8_0-00002-of-00002.gguf": "two" };
  const others = { "README.md": "", "m-Q2_K.gguf": "a", "m-Q3_K.gguf": "b", "m-Q4_0.gguf": "c" };
  const { get, folder, commit, env, reports } = await setUp({
    ...others,
    ...shards,
    "mmproj-F16.gguf": "eyes",
  });
  const { model, projector } = await get({ quant: "q8_0" });
  expect(pathsBelow(join(folder, "snapshots", commit)).sort()).toEqual([
    ...Object.keys(shards),
    "mmproj-F16.gguf",
  ]);
  expect(fs.readlinkSync(model)).toBe(`../../../blobs/${sha256(WEIGHTS)}`);
  expect(fs.readFileSync(join(folder, "refs/main"), "utf8")).toBe(commit);
  expect(cachedGguf({ repository: "o/r", quant: "Q8_0" }, env)).toEqual({ model, projector });
  expect(cachedGguf({ repository: "o/r", quant: "Q2_K" }, env)).toBeUndefined();
  expect(reports).toContainEqual({
    file: "Q8_0/m-Q8_0-00001-of-00002.gguf",
    digest: `sha256:${sha256(WEIGHTS)}`,
    doneBytes: WEIGHTS.length,
    totalBytes: WEIGHTS.length,
  });
});

test("a snapshot for vLLM has small files and empty ones, and no name leads out of it", async () => {
  const needed = { "__init__.py": "", "a b#.json": "1", "config.json": "{}", "model.safetensors": WEIGHTS };
  const unsafe = { "../../../../x.json": "x", "/x.json": "x", "a/./x.json": "x", "x\n.json": "x" };
  const { get, env, hub } = await setUp({ ...needed, ...unsafe, "pytorch_model.bin": "old" });
  await get({ format: "safetensors" });
  expect(pathsBelow(snapshotOf("o/r", env)).sort()).toEqual(Object.keys(needed));
  expect(hub.requests.filter(({ path }) => /x(%0A)?\.json/.test(path))).toEqual([]);
});

test("a download goes on after a lost connection, and after a stall", async () => {
  const { get, hub, env, offsets, notes } = await setUp();
  env.HF_HUB_DOWNLOAD_TIMEOUT = "1";
  hub.storage.hold();
  hub.storage.cut();
  expect(hashAt((await get()).model)).toBe(sha256(WEIGHTS));
  // What has arrived but has not been read when a connection breaks is lost.
  expect(offsets()).toEqual([0, 100_000, expect.toSatisfy((from) => from >= 100_000)]);
  expect(notes).toEqual([expect.stringContaining("for 1s"), expect.stringContaining("was interrupted")]);
});

test.for([
  ["is used", WEIGHTS.subarray(0, 1000), false, [1000]],
  ["is whole", WEIGHTS, false, []],
  ["is damaged", Buffer.alloc(1000), false, [1000, 0]],
  ["is too long", Buffer.alloc(300_000), false, [0]],
  ["is of no use to a mirror", WEIGHTS.subarray(0, 1000), true, [0]],
])("the file is right if what an earlier try has left %s", async ([, left, ignoresRanges, from]) => {
  const { get, hub, leave, offsets } = await setUp();
  hub.storage.ignoresRanges = ignoresRanges;
  leave(left);
  expect(hashAt((await get()).model)).toBe(sha256(WEIGHTS));
  expect(offsets()).toEqual(from);
});

test("a file with the wrong hash is not kept", async () => {
  const { refusal, hub, folder } = await setUp();
  hub.storage.corrupt();
  expect((await refusal()).message).toContain("does not have the hash");
  expect(pathsBelow(folder)).toEqual([]);
});

test("two downloads of one file fetch it once", async () => {
  const { get, hub, notes, offsets } = await setUp();
  const gate = hub.storage.hold();
  const both = Promise.all([get(), get()]);
  await vi.waitUntil(() => notes.some((note) => note.includes("Another program")), 10_000);
  gate.release();
  const [first, second] = await both;
  expect([second, offsets()]).toEqual([first, [0]]);
});

test.for([
  [{ repository: "o/none" }, ONE_MODEL, "model_not_found", /no repository o\/none.*HF_TOKEN/],
  [{ quant: "Q5_0" }, ONE_MODEL, "model_not_found", /no quantisation Q5_0.*Q4_K_M \(/],
  [
    { quant: "Q4_0", isPull: true },
    { "big-Q4_0.gguf": "b", "small-Q4_0.gguf": "s" },
    "invalid_request",
    /could mean.*big-Q4_0, small-Q4_0/,
  ],
  [{}, { "model.safetensors": "x" }, "model_not_found", /no GGUF.*vLLM/],
  [{ format: "safetensors" }, ONE_MODEL, "model_not_found", /no weights.*llama\.cpp/],
  [
    { room: { cardsMib: [8000], hostMib: 8000 } },
    { "m-Q2_K.gguf": 2 ** 34 },
    "never_fits",
    /Q2_K \(16 GiB\)/,
  ],
  [{}, { "m-Q4_0.gguf": 2 ** 50 }, "storage_failed", /of disk.*HF_HOME/s],
])("%j is refused before anything is fetched, with a way out", async ([request, files, code, words]) => {
  const { refusal, offsets, folder } = await setUp(files);
  const problem = await refusal(request);
  expect([problem.code, `${problem.message} ${problem.hint}`]).toEqual([code, expect.stringMatching(words)]);
  expect([offsets(), fs.existsSync(folder)]).toEqual([[], false]);
});

test("with no network, the error says what cannot be reached", async () => {
  const { refusal, hub, env } = await setUp();
  hub.close();
  expect((await refusal()).message).toMatch(/Cannot reach 127.0.0.1:\d+: .*ECONNREFUSED/);
  env.HF_HUB_OFFLINE = "1";
  expect((await refusal()).message).toContain("HF_HUB_OFFLINE");
});

test("a gated model takes a token, from a variable or from its file, and only the hub sees that", async () => {
  const { refusal, get, env, home, hub } = await setUp(ONE_MODEL, { token: "right" });
  expect(await refusal()).toMatchObject({
    message: "o/r is gated.",
    hint: expect.stringContaining("HF_TOKEN"),
  });
  env.HF_HOME = "~/hf";
  fs.mkdirSync(join(home, "hf"));
  fs.writeFileSync(join(home, "hf/token"), "right\n");
  env.HF_TOKEN = "wrong";
  expect((await refusal()).message).toContain("the token has no access");
  env.HF_TOKEN = "";
  expect((await get()).model).toContain(join(home, "hf/hub/models--o--r"));
  expect(hub.storage.requests.map(({ headers }) => headers.authorization)).toEqual([undefined]);
});

test("removing a model frees only what no other model or snapshot uses", async () => {
  const files = { ...ONE_MODEL, "m-Q2_K.gguf": "22", "m-Q8_0.gguf": "8", "mmproj-F16.gguf": "eyes" };
  const { pull, remove, hub, home, folder, env } = await setUp(files);
  await pull("o/r:q4_k_m");
  await pull("o/r:Q2_K");
  hub.add("o/r", { ...files, "README.md": "new" });
  await pull("o/r:Q8_0");
  expect(pulledModels(home).find(({ aliases }) => aliases.includes("o/r"))).toMatchObject({
    name: "o/r:Q4_K_M",
    aliases: expect.arrayContaining(["hf.co/o/r:q4_k_m"]),
  });
  expect(cachedGguf({ repository: "o/r", quant: "Q2_K" }, env)).toBeDefined();
  await expect(remove("o/r")).rejects.toThrow("could mean");
  expect([await remove("o/r:q4_k_m"), await remove("hf.co/o/r:Q2_K")]).toEqual([WEIGHTS.length, "22".length]);
  expect(await remove("o/r")).toBe("8eyes".length);
  expect([fs.existsSync(folder), pulledModels(home)]).toEqual([false, []]);
});

test.for([
  ["o/r", { "m-Q4_K_M.gguf": "better" }, "o/r:Q4_K_M"],
  ["o/r", { ...ONE_MODEL, "m-Q5_K_M.gguf": Buffer.concat([WEIGHTS, WEIGHTS]) }, "o/r:Q5_K_M"],
  ["o/r:q4_k_m", { "m-Q4_K_M.gguf": "better", "a/m-Q4_K_M.gguf": WEIGHTS }, "o/r:Q4_K_M"],
  ["hf.co/o/r/blob/main/m-Q4_K_M.gguf", { "m-Q4_K_M.gguf": "better", "n-Q4_K_M.gguf": "n" }, "o/r:Q4_K_M"],
])("pulling %s again replaces the model that it meant (%#)", async ([typed, files, name]) => {
  const { pull, hub, home, folder } = await setUp();
  await pull(typed);
  hub.add("o/r", files);
  const { model } = await pull(typed);
  expect(pulledModels(home)).toMatchObject([{ name, model, aliases: expect.arrayContaining(["o/r"]) }]);
  expect(fs.readdirSync(join(folder, "blobs"))).toEqual([hashAt(model)]);
  expect(hashAt(model)).not.toBe(sha256(WEIGHTS));
});

test("a pull of the repository's name takes only that name from a model that was pulled by its own", async () => {
  const { pull, home } = await setUp(WITH_PROJECTOR);
  await pull("o/r:Q8_0");
  await pull("o/r");
  expect(pulledModels(home).map(({ name, aliases }) => [name, aliases.includes("o/r")])).toEqual([
    ["o/r:Q4_K_M", true],
    ["o/r:Q8_0", false],
  ]);
});

test("a model counts as pulled by any name that could mean it, while it has its files", async () => {
  const { pull, home } = await setUp(WITH_PROJECTOR);
  await pull("o/r:Q4_K_M");
  const { projector } = await pull("o/r:Q8_0");
  const isThere = (typed) => isPulled(home, ggufToPull(typed));
  const address = "https://huggingface.co/o/r";
  expect(["o/r", "o/r:q8_0", address, `${address}/blob/main/m-Q8_0.gguf`].every(isThere)).toBe(true);
  expect(["o/s", "o/r:Q2_K", `${address}/blob/main/Q8_0.gguf`].some(isThere)).toBe(false);
  fs.rmSync(projector);
  expect(isThere("o/r")).toBe(false);
});

test.for(["removal", "update"])(
  "the %s of a model leaves the projector to one that was not pulled",
  async (change) => {
    const { get, pull, remove, hub, env } = await setUp(WITH_PROJECTOR);
    const { model, projector } = await get({ quant: "Q8_0" });
    await pull("o/r:Q4_K_M");
    hub.add("o/r", { ...WITH_PROJECTOR, "mmproj-F16.gguf": "better eyes" });
    await (change === "removal" ? remove : pull)("o/r:Q4_K_M");
    expect(cachedGguf({ repository: "o/r", quant: "Q8_0" }, env)).toEqual({ model, projector });
  },
);

test("a pull ends with all its files, though a model that shared one is removed meanwhile", async () => {
  const { pull, remove, hub, offsets } = await setUp(WITH_PROJECTOR);
  await pull("o/r:Q8_0");
  const gate = hub.storage.hold();
  const pulling = pull("o/r:Q4_K_M");
  await gate.reached;
  expect(await remove("o/r:Q8_0")).toBe("88eyes".length);
  gate.release();
  const { model, projector } = await pulling;
  expect([hashAt(model), hashAt(projector), offsets().length]).toEqual([sha256(WEIGHTS), sha256("eyes"), 4]);
});

test("a model of an older commit is still found after a pull, and has `main` after the removal", async () => {
  const files = { ...ONE_MODEL, "m-Q8_0.gguf": "88" };
  const { get, pull, remove, hub, home, folder, commit } = await setUp(files);
  vi.stubEnv("HF_HUB_CACHE", dirname(folder));
  onTestFinished(() => vi.unstubAllEnvs());
  const found = () =>
    [...findUsualModels()].flatMap(([name, { model }]) => (model.startsWith(home) ? name : []));
  const { model } = await get({ quant: "Q8_0" });
  fs.mkdirSync(join(dirname(model), "MTP"));
  fs.writeFileSync(join(dirname(model), "MTP/head.gguf"), "");
  hub.add("o/r", { ...files, "README.md": "new" });
  await pull("o/r:Q4_K_M");
  expect(found()).toEqual(["m-Q4_K_M", "m-Q8_0"]);
  await remove("o/r:Q4_K_M");
  expect([found(), fs.readFileSync(join(folder, "refs/main"), "utf8")]).toEqual([["m-Q8_0"], commit]);
});

test("a pull repairs a damaged file of the right size, and only a pull reads it", async () => {
  const { get, pull, offsets } = await setUp();
  const { model } = await pull("o/r");
  await pull("o/r");
  fs.writeFileSync(model, Buffer.alloc(WEIGHTS.length));
  await get();
  expect(offsets()).toEqual([0]);
  await pull("o/r");
  expect(hashAt(model)).toBe(sha256(WEIGHTS));
});

test("an abandoned download can be removed, with the files that it had finished", async () => {
  const { refusal, remove, hub, leave, folder } = await setUp(WITH_PROJECTOR);
  hub.storage.hold().release();
  hub.storage.corrupt();
  await refusal();
  leave("part");
  expect([await remove("o/r:Q4_K_M"), fs.existsSync(folder)]).toEqual(["eyespart".length, false]);
  await expect(remove("o/r:Q4_K_M")).rejects.toThrow("has been pulled");
});

test("a removal leaves a download that is under way all its files", async () => {
  const { pull, remove, hub, offsets } = await setUp(WITH_PROJECTOR);
  hub.storage.hold().release();
  const gate = hub.storage.hold();
  const pulling = pull("o/r:Q4_K_M");
  await gate.reached;
  await expect(remove("o/r")).rejects.toThrow("has been pulled");
  gate.release();
  expect([hashAt((await pulling).model), offsets()]).toEqual([sha256(WEIGHTS), [0, 0]]);
});

test("callers share a task, which ends when the last has left, and makes room for the next", async () => {
  const tasks = new SharedTasks({ running: 1, waiting: 1 });
  const started = [];
  const join = (key) => {
    const caller = new AbortController();
    const work = (_, signal) =>
      new Promise((resolve, reject) => {
        started.push({ key, resolve, signal });
        signal.addEventListener("abort", reject);
      });
    const outcome = tasks.join(key, work, { onProgress() {}, signal: caller.signal });
    return { outcome: outcome.catch(({ problem }) => problem.code), leave: () => caller.abort() };
  };
  const [first, second, waiting, refused] = ["a", "a", "b", "c"].map(join);
  first.leave();
  expect([await first.outcome, await refused.outcome]).toEqual(["cancelled", "queue_full"]);
  expect(started).toMatchObject([{ key: "a", signal: { aborted: false } }]);
  second.leave();
  await vi.waitUntil(() => started[1]);
  started[1].resolve("done");
  expect([started[0].signal.aborted, await waiting.outcome]).toEqual([true, "done"]);
});
