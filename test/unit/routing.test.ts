import { expect, test } from "vitest";
import { Body } from "../../src/gateway/body/body.js";
import { modelFieldOf } from "../../src/gateway/body/model-field.js";
import { defaultModelFor } from "../../src/gateway/routing/default-model.js";
import { targetFor } from "../../src/gateway/routing/selectors.js";
import { MAX_REMEMBERED, StoredResponses } from "../../src/gateway/routing/stored-responses.js";
import { MAX_LOGGED_REQUESTS, RequestLog, RequestRecord } from "../../src/metrics/request-log.js";

const named = (name, ...capabilities) => ({ name, facts: { capabilities } });
const [chat, coder, embed, unknown] = [
  named("chat", "chat"),
  named("coder", "chat"),
  named("embed", "embedding"),
  named("own"),
];

test.each([
  ["/v1/messages", undefined, [chat, embed, unknown], "chat"],
  ["/v1/embeddings", undefined, [chat, embed, unknown], "embed"],
  ["/v1/audio/speech", undefined, [chat, embed, unknown], "own"],
  ["/v1/chat/completions", coder, [chat, coder], "coder"],
  ["/v1/embeddings", coder, [coder, embed], "embed"],
  ["/v1/chat/completions", unknown, [chat], "own"],
  ["/v1/embeddings", unknown, [embed], "embed"],
])("with no model, %s and the default %j among %j go to %s", (path, configured, own, name) =>
  expect(defaultModelFor(path, configured, own)).toBe(name),
);

test("with no model, a request that several could serve, or none, is refused", () => {
  expect(() => defaultModelFor("/v1/completions", undefined, [chat, coder])).toThrow(
    "chat and coder could serve it",
  );
  expect(() => defaultModelFor("/v1/rerank", chat, [chat, embed])).toThrow("names no model.");
});

test.each([
  ["pin", "stopped:0 ready:0", 0],
  ["warm", "stopped:0 starting:1 ready:5", 2],
  ["warm", "stopped:0 starting:1", 1],
  ["warm", "stopped:0 stopped:0", 0],
  ["spillover", "ready:1 stopped:0", 0],
  ["spillover", "ready:2 stopped:0", 1],
  ["spillover", "ready:4 starting:3", 1],
])("a selector's %s, among %s, takes target %i", (strategy, states, nth) => {
  const targets = states
    .split(" ")
    .map((one, at) => ({ name: at, state: one.split(":")[0], inFlight: Number(one.split(":")[1]) }));
  expect(targetFor({ strategy, spillover: 2 }, targets).name).toBe(nth);
});

test("a model's name can be put into a body that has none", async () => {
  const withName = (text, type) =>
    modelFieldOf(new Body([Buffer.from(text)]), type)
      .renamed("m")
      .toString();
  expect([" {}", '{"a": 1}', '{"model": null}'].map((text) => withName(text))).toEqual([
    ' {"model":"m"}',
    '{"model":"m","a": 1}',
    '{"model": "m"}',
  ]);
  const form = new FormData();
  form.set("file", "sound");
  const sent = new Response(form);
  const renamed = withName(await sent.text(), sent.headers.get("content-type"));
  expect([...(await new Response(renamed, { headers: sent.headers }).formData())]).toEqual([
    ["model", "m"],
    ["file", "sound"],
  ]);
});

test("the oldest requests and response IDs are forgotten", () => {
  const [log, responses] = [new RequestLog(), new StoredResponses()];
  for (let nth = 0; nth < MAX_LOGGED_REQUESTS + 2; nth++) log.add({ status: nth });
  expect([log.newestFirst.length, log.newestFirst[0].status, log.newestFirst.at(-1).status]).toEqual([
    MAX_LOGGED_REQUESTS,
    MAX_LOGGED_REQUESTS + 1,
    2,
  ]);
  for (let nth = 0; nth <= MAX_REMEMBERED; nth++) responses.note("m", Buffer.from(`{"id": "resp_${nth}"}`));
  expect([responses.modelOf("resp_0"), responses.modelOf("resp_1")]).toEqual([undefined, "m"]);
});

test("tokens a second are the engine's figure, or else leave out the wait and the load", () => {
  const speedOf = (fields) =>
    Object.assign(
      new RequestRecord(),
      { arrivedAtMs: 0, waitMs: 1000, loadMs: 3000, endedAtMs: 8000, tokens: { output: 100 } },
      fields,
    ).tokensPerSecond;
  expect(
    [{}, { firstChunkAtMs: 6000 }, { tokens: { output: 100, perSecond: 7 } }, { tokens: { output: 0 } }].map(
      speedOf,
    ),
  ).toEqual([25, 50, 7, undefined]);
});
