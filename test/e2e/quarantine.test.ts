import { once } from "node:events";
import { request } from "node:http";
import { expect, test } from "vitest";
import { model, startDesk, until } from "../rig/desk.js";

const stalling = (keys = {}) => ({
  models: { a: model(20, { stallTimeout: "1400ms", ...keys }), b: model(2, { stallTimeout: "2s" }) },
});

/** The stall of another model, with a longer limit, shows that more than `a`'s has passed. */
async function outlastStallTimeout(desk) {
  expect((await desk.chat("b", { hold: "never" })).error.message).toContain("stallTimeout");
}

test("an engine that is healthy and makes no progress is quarantined, and those who wait get a fresh one", async () => {
  const desk = await startDesk(stalling({ concurrencyLimit: 2 }));
  const stream = await desk.stream("a", {
    worksUntil: "stall",
    hold: "never",
    meanwhile: ": still here\n\n",
    tag: "stream",
  });
  const plain = desk.chat("a", { hold: "never", tag: "plain" });
  await until(() => desk.events("request").length === 2);
  const waiting = desk.chat("a", { tag: "waiting" });
  await until(async () => (await desk.api("/workloads/a")).in_flight === 3);
  expect((await fetch(`${desk.url}/upstream/a/health`)).status).toBe(200);
  desk.cards.open("stall");

  const cause = expect.stringContaining("a was quarantined, as it made no progress on any request for 1s");
  expect(await plain).toMatchObject({ status: 502, error: { code: "engine_error", message: cause } });
  expect(
    JSON.parse((await stream.rest).trim().split("\n").at(-1).slice("data: ".length)).error.message,
  ).toEqual(cause);
  expect((await waiting).status).toBe(200);
  expect(await desk.api("/workloads/1")).toMatchObject({
    state: "ended",
    reason: "quarantined",
    message: cause,
  });
  const [first, second] = desk.events("start").map(({ pid }) => pid);
  expect(desk.events("request").map(({ tag, pid }) => [tag, pid])).toEqual([
    ["stream", first],
    ["plain", first],
    ["waiting", second],
  ]);
  expect(desk.survivors()).toEqual([second]);
});

test("a request may wait for as long as the engine makes progress on another", async () => {
  const desk = await startDesk(stalling());
  const stream = await desk.stream("a", { hold: "go", meanwhile: "data: 1\n\n" });
  const silent = desk.chat("a", { hold: "go" });
  await outlastStallTimeout(desk);
  desk.cards.open("go");
  expect([(await silent).status, await stream.rest]).toEqual([200, expect.stringContaining("[DONE]")]);
});

test("a client that does not read quarantines nothing, nor does a request behind it", async () => {
  const desk = await startDesk(stalling());
  const slow = request(`${desk.url}/v1/chat/completions`, { method: "POST" });
  const [response] = await once(
    slow.end(JSON.stringify({ model: "a", stream: true, flood: 64 })),
    "response",
  );
  const behind = desk.chat("a", { hold: "go" });
  await outlastStallTimeout(desk);
  desk.cards.open("go");
  expect((await behind).status).toBe(200);
  await once(response.resume(), "end");
  expect(desk.events("start", "a")).toHaveLength(1);
});

test("a hang-up, an HTTP error and a connection closed under a request quarantine nothing", async () => {
  const desk = await startDesk(stalling());
  const hangUp = new AbortController();
  await desk.stream("a", { hold: "never" }, { signal: hangUp.signal });
  hangUp.abort();
  for (let n = 0; n < 4; n++) expect((await desk.chat("a", { status: 500 })).status).toBe(500);
  expect((await desk.chat("a", { drop: true, tag: "dropped" })).error.message).toContain("not sent again");
  await outlastStallTimeout(desk);
  expect((await desk.chat("a")).status).toBe(200);
  expect(desk.events("start", "a")).toHaveLength(1);
  expect(desk.events("request").filter(({ tag }) => tag === "dropped")).toHaveLength(1);
});

test("when an engine refuses connections, what it has fails at once, and what it has not goes to a fresh one", async () => {
  const desk = await startDesk({ models: { a: model(20) } });
  const stream = await desk.stream("a", { hold: "never" });
  await desk.chat("a", { deafen: true });
  const later = await Promise.all([desk.chat("a"), desk.chat("a"), desk.chat("a")]);
  expect(later.map(({ status }) => status)).toEqual([200, 200, 200]);
  expect(await stream.rest).toContain("a was quarantined, as it refuses connections");
  expect(desk.starts()).toEqual(["a", "a"]);
});
