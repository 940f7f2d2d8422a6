import { statSync } from "node:fs";
import { expect, test } from "vitest";
import { eventually, model, startDesk, unsized, until } from "../rig/desk.js";

const twoLarge = { a: model(20), b: model(20) };

test("a request loads its model beside others if it fits, and in place of idle ones if not", async () => {
  const desk = await startDesk({ models: { a: model(8), b: model(8), c: model(12) } });
  for (const name of ["a", "b"]) expect(await desk.chat(name)).toMatchObject({ status: 200, from: name });
  expect(await desk.states()).toEqual({ a: "running", b: "running" });
  await desk.chat("c");
  expect(Object.keys(await desk.states())).toHaveLength(2);
  expect(desk.survivors()).toHaveLength(2);
});

test("a stream ends whole before the model that needs its room loads", async () => {
  const desk = await startDesk({ sharing: { turn: "1ms" }, models: twoLarge });
  const stream = await desk.stream("a", { hold: "end" });
  const waiting = desk.chat("b");
  await desk.untilStates({ a: "stopping", b: "queued" });
  desk.cards.open("end");
  expect(await stream.rest).toBe('data: {"from":"a"}\n\ndata: [DONE]\n\n');
  expect((await waiting).from).toBe("b");
});

test("an answer may outlast the ttl, whose clock starts at its last byte", async () => {
  const desk = await startDesk({
    models: { a: model(4, { ttl: "400ms" }), clock: model(4, { ttl: "800ms" }) },
  });
  const stream = await desk.stream("a", { hold: "end" });
  await desk.chat("clock");
  await desk.untilStates({ a: "running" });
  desk.cards.open("end");
  expect(await stream.rest).toContain("[DONE]");
  await desk.untilStates({});
  expect((await desk.json("show", "a")).reason).toBe("model_idle_timeout");
});

test("A B C A B C at once makes three loads and six answers", async () => {
  const slow = model(20, {}, "--ready-after all-sent");
  const desk = await startDesk({ models: { a: slow, b: slow, c: slow } });
  const answers = Promise.all([..."abcabc"].map((name) => desk.chat(name)));
  await until(async () => Object.keys(await desk.states()).length === 3);
  desk.cards.open("all-sent");
  expect((await answers).map(({ from }) => from).join("")).toBe("abcabc");
  expect(desk.starts().sort()).toEqual(["a", "b", "c"]);
});

test("requests for one model never stop, and one for another is still served", async () => {
  const desk = await startDesk({ sharing: { turn: "300ms" }, models: twoLarge });
  let held = await desk.stream("a", { hold: "0" });
  let served = false;
  const waiting = desk.chat("b").finally(() => {
    served = true;
  });
  // Each request is let go only once the next is in or held back, so that A is never idle by itself.
  for (let n = 1; !served; n++) {
    const next = desk.stream("a", { hold: `${n}` });
    await until(
      async () =>
        desk.events("request", "a").length > n || (await desk.api("/workloads/1")).state !== "running",
    );
    desk.cards.open(`${n - 1}`);
    expect(await held.rest).toContain("[DONE]");
    held = await next;
  }
  expect((await waiting).from).toBe("b");
});

test.each([
  ["/v1/chat/completions", /^data: {"from":"a"}\n\ndata: {"error":{.*"code":"model_stopped".*}}\n\n$/],
  [
    "/v1/messages",
    /^data: {"from":"a"}\n\nevent: error\ndata: {"type":"error","error":{.*"code":"model_stopped".*}}\n\n$/,
  ],
])("a stream at %s that never ends is cut after the drain, with a whole error event", async (path, text) => {
  const desk = await startDesk({ sharing: { turn: "1ms", drain: "200ms" }, models: twoLarge });
  const stream = await desk.stream("a", { hold: "never", halfEvent: true }, { path });
  expect((await desk.chat("b")).from).toBe("b");
  expect(await stream.rest).toMatch(text);
});

test("a model that loads slowly serves those who waited for it before it yields", async () => {
  const desk = await startDesk({
    sharing: { turn: "1ms" },
    models: { a: model(20, {}, "--ready-after loaded"), b: model(20) },
  });
  const first = [desk.chat("a"), desk.chat("a")];
  await desk.untilStates({ a: "starting" });
  const second = desk.chat("b");
  await desk.untilWhy("b", "waiting_for_turn");
  desk.cards.open("loaded");
  await Promise.all([...first, second]);
  expect(desk.events("request").map(({ name }) => name)).toEqual(["a", "a", "b"]);
  expect(desk.starts()).toEqual(["a", "b"]);
});

test("a client that hangs up while it waits calls off the drain", async () => {
  const desk = await startDesk({ sharing: { turn: "1ms" }, models: twoLarge });
  await desk.stream("a", { hold: "never" });
  const hangUp = new AbortController();
  desk.chat("b", {}, { signal: hangUp.signal }).catch(() => {});
  await desk.untilStates({ a: "stopping", b: "queued" });
  hangUp.abort();
  await desk.untilStates({ a: "running" });
  expect((await desk.chat("a")).status).toBe(200);
  expect(desk.starts()).toEqual(["a"]);
});

test("a wait that times out is a 503 with Retry-After that names the holder", async () => {
  const desk = await startDesk({
    sharing: { turn: "300ms" },
    models: { speech: model(20, { pinned: true }), b: model(20) },
  });
  await desk.chat("speech");
  const { status, replyHeaders, error } = await desk.chat("b");
  expect([status, error.code, replyHeaders.get("retry-after")]).toEqual([503, "queue_timeout", "10"]);
  expect(error.message).toContain("speech (1), which is pinned");
});

test("concurrencyLimit sends that many at a time, and the rest in order", async () => {
  const desk = await startDesk({ models: { a: model(4, { concurrencyLimit: 1 }) } });
  const answers = [];
  for (const tag of [1, 2, 3]) {
    answers.push(desk.chat("a", { tag, hold: "go" }));
    await until(async () => (await desk.api("/workloads/a")).in_flight === tag);
  }
  await until(() => desk.events("request").length > 0);
  expect(desk.events("request")).toHaveLength(1);
  desk.cards.open("go");
  await Promise.all(answers);
  expect(desk.events("request").map(({ tag }) => tag)).toEqual([1, 2, 3]);
});

test("a request that waits behind concurrencyLimit outlives a crash, as it was never sent", async () => {
  const desk = await startDesk({ models: { a: model(4, { concurrencyLimit: 1 }) } });
  const doomed = desk.chat("a", { hold: "die", crash: true });
  await until(() => desk.events("request").length === 1);
  const next = desk.chat("a", { tag: "next" });
  await until(async () => (await desk.api("/workloads/a")).in_flight === 2);
  desk.cards.open("die");
  expect((await doomed).error.code).toBe("engine_error");
  expect((await next).status).toBe(200);
  expect(desk.events("request").filter(({ tag }) => tag === "next")).toHaveLength(1);
});

test("stop is not undone by requests that wait behind concurrencyLimit", async () => {
  const desk = await startDesk({ models: { a: model(4, { concurrencyLimit: 1 }) } });
  await desk.stream("a", { hold: "never" });
  const next = desk.chat("a");
  await until(async () => (await desk.api("/workloads/a")).in_flight === 2);
  await desk.cli("stop", "a", "--now");
  expect([(await next).error.code, await desk.states()]).toEqual(["cancelled", {}]);
});

test("an unsized model runs beside a pinned one, is measured, and is remembered across restarts", async () => {
  const desk = await startDesk({
    models: { speech: model(2, { pinned: true, preload: true }), a: unsized(6), b: model(10) },
  });
  await desk.untilStates({ speech: "running" });
  await desk.chat("a");
  await eventually(async () => expect((await desk.api("/workloads/a")).claim.vram_mib).toBe(6144));
  await desk.cli("shutdown");
  await desk.serve();
  await desk.chat("b");
  await desk.chat("a");
  await desk.untilStates({ speech: "running", a: "running", b: "running" });
  expect((await desk.cli("models")).stdout).toMatch(/a +running +6 GiB VRAM.*\(measured\)/);
});

test("a request to a ready model reads no hardware and writes nothing", async () => {
  const desk = await startDesk({ models: { a: model(4) } });
  await desk.chat("a");
  await desk.api("/status");
  const traces = () => [statSync(`${desk.home}/hotdesk.db-wal`).mtimeMs, desk.output];
  const before = [traces(), desk.events("nvidia-smi").length];
  for (let n = 0; n < 50; n++) await desk.chat("a");
  expect(traces()).toEqual(before[0]);
  // The periodic reading may fall in between; one for each request would make a hundred.
  expect(desk.events("nvidia-smi").length - before[1]).toBeLessThanOrEqual(4);
});
