import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { PortPicker } from "../../src/system/port-picker.js";
import { eventually, job, model, startDesk, until } from "../rig/desk.js";

async function stranger(port = 0) {
  const server = createServer((request, response) => {
    server.seen.push(request.url);
    response.end("{}");
  });
  server.seen = [];
  await once(server.listen(port, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return server;
}

test("a crash while loading is reported with the log's tail, and the next request tries again", async () => {
  const desk = await startDesk({ models: { a: model(4, {}, "--crash-unless mended") } });
  const { status, error } = await desk.chat("a");
  expect([status, error.code]).toEqual([502, "launch_failed"]);
  expect(error.message).toContain(
    "exited with code 3 before it was ready. Its last output:\n  a: loading\n  error: the weights are corrupt",
  );
  desk.cards.open("mended");
  expect((await desk.chat("a")).status).toBe(200);
  expect(await desk.json("show", "1")).toMatchObject({
    state: "ended",
    reason: "launch_failed",
    exit_code: 3,
  });
});

test("an exit with code 0 before it is ready is a failure too", async () => {
  const desk = await startDesk({ models: { a: { cmd: "sh -c : ${PORT}", vram: "1G" } } });
  expect((await desk.chat("a")).error.message).toContain(
    "exited with code 0 before it was ready. Its command has to stay in the foreground",
  );
});

test("after three failures it is refused without evicting anyone, until load is called", async () => {
  const desk = await startDesk({ models: { a: model(20, {}, "--crash-unless mended"), idle: model(20) } });
  for (let n = 0; n < 3; n++) await desk.chat("a");
  await desk.chat("idle");
  desk.cards.open("mended");
  const { status, error } = await desk.chat("a");
  expect([status, error.code]).toEqual([503, "launch_budget_exhausted"]);
  expect(await desk.states()).toEqual({ idle: "running" });
  expect((await desk.json("why", "a")).code).toBe("launch_budget_exhausted");
  expect((await desk.cli("load", "a")).code).toBe(0);
});

test("a missing program or model file is refused before anyone is evicted", async () => {
  const models = {
    idle: model(20),
    program: { cmd: "no-such-server ${PORT}", vram: "20G" },
    file: { engine: "llama.cpp", program: "sh", model: "absent.gguf", vram: "20G" },
  };
  const desk = await startDesk({ models });
  await desk.chat("idle");
  expect((await desk.chat("program")).error.message).toContain("no-such-server is not on the daemon's PATH");
  expect((await desk.chat("file")).error.message).toContain(`there is no file ${desk.folder}/absent.gguf`);
  expect(await desk.states()).toEqual({ idle: "running" });
});

/**
 * Requests a model with a short `startTimeout`, and resolves once its engine has answered a probe. Until then a shell
 * prints for it, so that the timeout does not race the start of Node. `answer` is a promise of the request's outcome.
 */
async function startLoading(startTimeout, flags, others = {}) {
  const a = model(4, { startTimeout }, flags);
  a.cmd = `sh -c 'until [ -e gates/probed ]; do echo starting; sleep 0.1; done & exec "$@"' sh ${a.cmd}`;
  const desk = await startDesk({ models: { a, ...others } });
  const startMs = performance.now();
  const answer = desk.chat("a");
  await until(() => desk.events("health").length > 0);
  desk.cards.open("probed");
  return { desk, answer, startMs };
}

test.each(["", "--loading log-probes"])(
  "a load that only answers probes is ended at startTimeout (%s)",
  async (flags) => {
    const { desk, answer } = await startLoading("2s", `--ready-after never ${flags}`);
    expect((await answer).error.message).toMatch(
      /made no progress for 2s \(startTimeout\), and .*\/health answered 503/,
    );
    await desk.untilStates({});
    expect(desk.survivors()).toEqual([]);
  },
);

test.each(["print", "download"])("a load is not timed out while it makes progress (%s)", async (loading) => {
  const clock = model(4, { startTimeout: "3s" }, "--ready-after never");
  const { desk, answer } = await startLoading("2s", `--ready-after loaded --loading ${loading}`, { clock });
  await desk.chat("clock");
  desk.cards.open("loaded");
  expect((await answer).status).toBe(200);
});

test("a model that dies later is noticed, and its lease released", async () => {
  const desk = await startDesk({ models: { a: model(20, {}, "--worker setsid") } });
  await desk.chat("a");
  process.kill(desk.events("start")[0].pid, "SIGKILL");
  await desk.untilStates({});
  expect(desk.survivors()).toEqual([]);
  expect(await desk.json("show", "a")).toMatchObject({
    reason: "failed",
    exit_code: 137,
    message: expect.stringContaining("SIGKILL"),
  });
  expect((await desk.chat("a")).status).toBe(200);
});

test("a model that lives on but refuses connections is replaced, and the request is not lost", async () => {
  const desk = await startDesk({ models: { a: model(20) } });
  await desk.chat("a", { deafen: true });
  expect((await desk.chat("a")).status).toBe(200);
  expect((await desk.json("show", "1")).reason).toBe("quarantined");
});

test("a stranger on a model's fixed port is never taken for it", async () => {
  const server = await stranger();
  const { port } = server.address();
  const fixed = { cmd: "sleep 600", proxy: `http://127.0.0.1:${port}`, vram: "20G" };
  const desk = await startDesk({ models: { idle: model(20), fixed } });
  await desk.chat("idle");
  expect((await desk.chat("fixed")).error.message).toContain(
    `something else already listens on 127.0.0.1:${port}`,
  );
  expect([server.seen, await desk.states()]).toEqual([[], { idle: "running" }]);
});

test("nor is one that takes the port while the model loads", async () => {
  const desk = await startDesk({ models: { a: model(4, {}, "--listen-after never") } });
  const waiting = desk.chat("a");
  const { port } = await until(() => desk.events("start")[0]);
  const server = await stranger(port);
  expect((await waiting).error.message).toContain("something else listens there");
  expect(server.seen).toEqual(["/health"]);
});

test("ports that a model and a job have yet to bind are kept from other daemons, also after a restart", async () => {
  const desk = await startDesk({ models: { a: model(4, { preload: true }, "--listen-after never") } });
  const id = await desk.submit(job("train"), { vram: "1G" });
  await until(() => desk.starts().length === 2);
  const ports = [desk.events("start", "a")[0].port, Number(desk.events("start", "train")[0].env.MASTER_PORT)];
  const other = new PortPicker();
  const leftToOthers = () =>
    Promise.all(ports.map((port) => other.keep(port).finally(() => other.release(port))));
  expect(await leftToOthers()).toEqual([false, false]);
  await desk.crash();
  await desk.serveAgain();
  expect(await leftToOthers()).toEqual([false, false]);
  await desk.cli("stop", "a", id);
  await eventually(async () => expect(await leftToOthers()).toEqual([true, true]));
});

test("load shows its progress, and loads nothing that is there already", async () => {
  const desk = await startDesk({ models: { a: model(20), b: model(20) } });
  await desk.chat("a");
  const { code, stdout, stderr } = await desk.cli("load", "b");
  expect([code, stdout]).toEqual([0, "b is loaded (2).\n"]);
  expect(stderr.match(/^\w+/gm)).toEqual(["stopping", "stopped", "launching", "waiting", "ready"]);
  expect(await desk.json("load", "b")).toMatchObject({ id: "2", state: "running" });
  expect(desk.starts()).toEqual(["a", "b"]);
});

test("a conflict is a 409 that offers replace and best_effort, and both work", async () => {
  const desk = await startDesk({ models: { a: model(20, { pinned: true }), b: model(1, { vram: "20G" }) } });
  await desk.load("a");
  expect(await desk.load("b")).toMatchObject({
    status: 409,
    error: {
      code: "gpu_lease_conflict",
      requested_service: { name: "b" },
      holder_service: { id: "1", name: "a" },
      holders: [{ id: "1", kind: "model", state: "running" }],
      recommended_actions: [{ type: "replace" }, { type: "best_effort" }, { type: "cancel" }],
    },
  });
  const refused = await desk.cli("load", "b", "--json");
  expect([refused.code, JSON.parse(refused.stdout).error.holder_service.id]).toEqual([1, "1"]);

  expect(await desk.json("load", "b", "--on-conflict", "best_effort")).toMatchObject({ best_effort: true });
  expect(await desk.states()).toEqual({ a: "running", b: "running" });
  await desk.cli("stop", "b");
  await desk.cli("load", "b", "--on-conflict", "replace");
  expect(await desk.states()).toEqual({ b: "running" });
});

test.each([
  ["stop", ["stop", "a"], {}],
  ["replace", ["load", "b", "--on-conflict", "replace"], { b: "running" }],
])("a later %s cancels a load under way", async (_, command, states) => {
  const desk = await startDesk({ models: { a: model(20, {}, "--ready-after never"), b: model(20) } });
  const loading = desk.cli("load", "a");
  await until(() => desk.starts().length === 1);
  expect((await desk.cli(...command)).code).toBe(0);
  expect(await loading).toMatchObject({ code: 1, stderr: expect.stringMatching(/^cancelled /m) });
  expect([await desk.states(), desk.survivors("a")]).toEqual([states, []]);
});

test("a slow engine is probed less and less often", async () => {
  const { desk, answer, startMs } = await startLoading("4s", "--ready-after never");
  await answer;
  // The schedule allows this many on a machine of any speed: 20 in 40 ms, and then one for each twentieth more.
  const most = 20 + Math.log((performance.now() - startMs) / 40) / Math.log(1.05);
  await eventually(() => expect(desk.events("health").length).toBeGreaterThan(1));
  expect(desk.events("health").length).toBeLessThan(most);
});
