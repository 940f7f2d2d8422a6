// `hotdesk pull`, `remove` and `engine`, against the stand-ins for the hub and the release server.
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { Desk, eventually, until } from "../rig/desk.js";
import { writeSparseGguf } from "../rig/gguf.mjs";
import { startHub } from "../rig/hub.js";
import { labOn, UIDS } from "../rig/lab.js";
import { needProgram } from "../rig/needs.js";
import { startReleases } from "../rig/releases.js";

const KNOWN_ENGINE = fileURLToPath(new URL("../rig/known-engine.mjs", import.meta.url));
const SERVES = `[ "$1" = --list-devices ] || HABITS={} exec "${process.execPath}" "${KNOWN_ENGINE}" llama-server "$@"`;
const NAME = "o/r:Q4_K_M";

/** A machine with no engine. The repository's Q8_0 is too large for it. */
async function setUp({ cards = [], builds = { cpu: SERVES } } = {}) {
  const desk = new Desk({ cards });
  const weights = readFileSync(writeSparseGguf(join(desk.folder, "source/m.gguf"), 2 ** -9));
  const hub = await startHub({ "o/r": { "m-Q4_K_M.gguf": weights, "m-Q8_0.gguf": 2 ** 42 } });
  const releases = await startReleases(builds);
  Object.assign(desk.env, hub.env, releases.env);
  const blobs = join(desk.folder, ".cache/huggingface/hub/models--o--r/blobs");
  return { desk, hub, releases, weights, blobs, engine: join(desk.folder, ".local/share/hotdesk/llama.cpp") };
}

test("a running daemon serves what is pulled, on the engine that is fetched, until it is removed", async () => {
  const { desk, releases, weights, blobs } = await setUp({ cards: [24] });
  await desk.serve(["--listen", "127.0.0.1:0"]);
  await eventually(() => expect(desk.output).toMatch(/engine fetch.*pull /s));
  expect(releases.requests).toEqual([]);

  const { stdout, stderr } = await desk.cli("pull", "hf.co/o/r", "--yes", "--json");
  expect(JSON.parse(stdout)).toEqual({ name: NAME, listed: true });
  expect(stderr).toMatch(
    /Trying the CPU build.*engine remove.*Picked Q4_K_M .* fits the GPU.*gguf {2}100% of/s,
  );
  expect((await desk.chat("o/r")).status).toBe(200);

  expect(await desk.json("remove", "o/r")).toEqual({ name: NAME, freed_bytes: weights.length });
  expect([desk.survivors(), existsSync(blobs), (await desk.api("/models")).models]).toEqual([[], false, []]);
});

test("with no daemon and no consent, a pull fetches only the model, and goes on after it was killed", async () => {
  const { desk, hub, releases, weights, blobs } = await setUp();
  hub.storage.hold();
  const killed = desk.cli("pull", NAME);
  const sizes = () =>
    existsSync(blobs) ? readdirSync(blobs).map((name) => statSync(join(blobs, name)).size) : [];
  await until(() => sizes()[0] === weights.length >> 1);
  killed.child.kill("SIGKILL");
  await killed;

  const { stdout, stderr } = await desk.cli("pull", "o/r");
  expect(stdout).toContain("Serve it with `hotdesk serve`");
  expect(stderr).toMatch(/fits the host's memory.*hotdesk engine fetch/s);
  expect([hub.storage.downloads.map(({ from }) => from), releases.requests]).toEqual([
    [0, weights.length >> 1],
    [],
  ]);
  expect((await desk.cli("remove", NAME)).stdout).toContain("has freed 2 MiB");
});

test("`serve` asks on a terminal, and shows the download there", async (context) => {
  const { desk, engine } = await setUp();
  const terminal = desk.terminal(needProgram(context, "script"), "hotdesk serve --listen 127.0.0.1:0");
  await terminal.sees("Fetch llama.cpp's own release");
  terminal.type("y\n");
  await terminal.sees(/100% of.*is serving/s);
  terminal.type("\x03");
  await terminal.exited;
  expect(readlinkSync(engine)).toMatch(/b100-(cpu|macos)$/);
});

test("a daemon whose config needs no llama.cpp fetches none, and shares a download among its callers", async () => {
  const { desk, hub, releases, blobs } = await setUp();
  desk.writeConfig({});
  await desk.serve(["--yes"]);
  const gate = hub.storage.hold();
  // The token is for Hugging Face, and this daemon has a mirror.
  const bodies = [{ name: NAME, token: "hers" }, { name: "hf.co/o/r:q4_k_m" }];
  const both = Promise.all(bodies.map((body) => desk.api("/pulls", body)));
  await until(() => desk.output.match(/asked to pull/g)?.length === 2);
  gate.release();
  expect(await both).toEqual([NAME, NAME].map((name) => ({ status: 200, name })));
  expect((await desk.api("/models")).models).toMatchObject([{ name: NAME }]);
  expect(hub.requests.filter(({ headers }) => headers.authorization)).toEqual([]);
  expect([desk.output.match(/Downloading o\/r/g).length, releases.requests]).toEqual([1, []]);
  expect(await desk.api("/pulls", { name: "o/none" })).toMatchObject({
    status: 404,
    error: { code: "model_not_found" },
  });

  writeFileSync(join(blobs, `${"0".repeat(64)}.incomplete`), "part");
  expect(await desk.json("remove", "o/r:Q8_0")).toEqual({ name: "o/r", freed_bytes: 4, unfinished: true });
});

test("doctor says whether a model that names a repository has yet to be downloaded", async () => {
  const { desk } = await setUp();
  desk.writeConfig({ models: { chat: { engine: "llama.cpp", model: "o/r" } } });
  await desk.serve(["--yes"]);
  const finding = async () => (await desk.api("/doctor")).findings.find(({ area }) => area === "models");
  expect(await finding()).toMatchObject({
    level: "warning",
    message: expect.stringContaining("download of o/r"),
  });
  expect((await desk.chat("chat")).status).toBe(200);
  expect(await finding()).toMatchObject({
    level: "ok",
    message: expect.stringContaining("hotdesk/llama.cpp/"),
  });
});

test.runIf(process.platform === "linux")(
  "the engine is the best build that works, and a bad update leaves it in place",
  async () => {
    const builds = {
      "cuda-12.8": 'echo "Available devices:"',
      vulkan: 'echo "$0: libvulkan.so.1: cannot open shared object file" >&2; exit 127',
      cpu: "",
    };
    const { desk, releases, engine } = await setUp({ cards: [24], builds });
    releases.stable = "b100";
    releases
      .add("b101", { "cuda-12.8": '[ -e "${0%/*}/libcudart.so" ] && echo "  CUDA0: a card"' })
      .add("b102", {});
    const { stderr } = await desk.cli("engine", "fetch");
    expect(stderr).toMatch(
      /CUDA build .* finds no GPU.*Vulkan build does not work here: libvulkan.*Trying the CPU/s,
    );

    releases.stable = undefined;
    releases.corrupt();
    expect((await desk.json("engine", "fetch")).error.message).toContain("does not have the hash");
    expect(readlinkSync(engine)).toBe("llama.cpp-builds/b100-cpu");

    expect(await desk.json("engine", "fetch")).toMatchObject({ build: "b101-cuda-12.8", changed: true });
    releases.add("b103", { "cuda-12.8": 'echo "out of memory" >&2; exit 1', cpu: "" });
    expect((await desk.json("engine", "fetch")).error.message).toMatch(
      /out of memory.*b101-cuda-12.8 stays/s,
    );
    expect(readdirSync(`${engine}-builds`)).toEqual(["b101-cuda-12.8"]);
    expect((await desk.json("engine", "remove")).build).toBe("b101-cuda-12.8");
    expect([existsSync(engine), existsSync(`${engine}-builds`)]).toEqual([false, false]);
  },
);

test("a system-wide daemon pulls for an admin, with her token, as its models' user", async (context) => {
  const { desk, hub, weights } = await setUp();
  hub.add("o/r", { "m-Q4_K_M.gguf": weights }, { token: "hers" });
  const lab = await labOn(context, desk);
  await lab.open();
  const { ana, cy } = lab;
  expect((await ana.api("/pulls", { name: NAME })).status).toBe(403);
  const { stdout, stderr } = await cy.exec([...cy.main, "pull", NAME], { ...hub.env, HF_TOKEN: "hers" });
  expect(stdout + stderr).toMatch(/the daemon serves it.*100% of/s);
  const blobs = join(desk.folder, "hotdesk/.cache/huggingface/hub/models--o--r/blobs");
  expect(readdirSync(blobs).map((name) => statSync(join(blobs, name)).uid)).toEqual([UIDS.hotdesk]);
  expect((await cy.api("/pulls/o%2Fr", undefined, "DELETE")).freed_bytes).toBe(weights.length);
});
