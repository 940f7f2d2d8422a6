// One endpoint for the models of several hosts.
import { once } from "node:events";
import { createServer } from "node:http";
import { expect, test } from "vitest";
import WebSocket from "ws";
import { eventually, job, model, until } from "../rig/desk.js";
import { startFleet } from "../rig/fleet.js";
import { Wire } from "../rig/valkey.mjs";

const served = (desks) => desks.map((desk) => desk.events("request").length);
const hears = (desk, name, check) =>
  eventually(async () =>
    expect((await desk.api("/hosts")).hosts.find((host) => host.name === name)).toMatchObject(check),
  );

test("any gateway lists and serves every host's models, and keys stay where they were given", async (context) => {
  const { a, b } = await startFleet(context, {
    a: { apiKeys: ["of-a"], models: { here: model(2) } },
    b: { apiKeys: ["of-b"], models: { there: model(2, { aliases: ["alias"], useModelName: "inner" }) } },
  });
  const headers = { authorization: "Bearer of-a" };
  const listed = async () => (await (await fetch(`${a.url}/v1/models`, { headers })).json()).data;
  expect((await listed()).map(({ id }) => id)).toEqual(["here", "there"]);
  expect((await a.cli("models")).stdout).toMatch(/\nhere .*\n\nOn b: there\n$/);
  expect((await a.chat("there")).status).toBe(401);
  const answer = await a.chat("alias", {}, { headers });
  expect(answer).toMatchObject({ status: 200, from: "there", body: '{"model":"inner"}' });
  expect(Object.keys(answer.headers).filter((name) => /authorization|pass/.test(name))).toEqual([]);
  await eventually(async () => expect((await listed())[1].status.value).toBe("loaded"));
  expect((await a.chat("absent", {}, { headers })).error.code).toBe("model_not_found");

  const stream = await a.stream("there", { hold: "go" }, { headers });
  expect(stream.first).toBe('data: {"from":"there"}\n\n');
  b.cards.open("go");
  expect(await stream.rest).toMatch(/\[DONE\]\n\n$/);
  const leaving = new AbortController();
  await a.stream("there", { hold: "never", tag: "left" }, { headers, signal: leaving.signal });
  leaving.abort();
  await until(() => b.events("hung-up").length === 1);
  const socket = new WebSocket(`${a.url.replace("http", "ws")}/upstream/there/ws`, { headers });
  await once(socket, "open");
  socket.send("hello");
  expect(`${(await once(socket, "message"))[0]}`).toBe("there /ws hello");
  socket.close();

  const cut = await a.stream("there", { hold: "never", halfEvent: true }, { headers });
  await b.crash();
  expect(await cut.rest).toMatch(/^data: {"from":"there"}\n\ndata: {"error":.*The host b broke off.*}\n\n$/);
  expect((await a.chat("there", {}, { headers })).error.message).toMatch(
    /b cannot be reached.* is on loopback/,
  );
  await b.serveAgain();
});

test("a host that shuts down takes its models off the list at once, and a request for one says why", async (context) => {
  const { a, b } = await startFleet(context, { a: {}, b: { models: { there: model(2) } } });
  const listed = async () => (await (await fetch(`${a.url}/v1/models`)).json()).data.map(({ id }) => id);
  expect(await listed()).toEqual(["there"]);
  await b.cli("shutdown");
  await hears(a, "b", { shut_down: true });
  expect(await listed()).toEqual([]);
  expect((await a.chat("there")).error.message).toMatch("b has shut down");
  await b.serveAgain();
});

test("a host where it is ready goes first, then one where it fits, and a sent request is never sent again", async (context) => {
  const models = { chat: model(16), other: model(16) };
  const { valkey, a, b, c } = await startFleet(context, { a: { models }, b: { models }, c: { models } });
  const all = [a, b, c];
  await a.load("other");
  await b.submit(job("busy", 16), { vram: "16G" });
  await hears(a, "b", { running: 1 });
  expect((await a.chat("chat")).status).toBe(200);
  expect([served(all), await a.states()]).toEqual([[0, 0, 1], { other: "running" }]);
  await hears(b, "c", { models: [{ loaded: true }, {}] });
  await valkey.kill();
  expect((await b.chat("chat")).status).toBe(200);
  expect((await b.chat("chat", { drop: true })).status).toBe(502);
  expect(served(all)).toEqual([0, 0, 3]);
  await c.crash();
  expect((await a.chat("chat")).status).toBe(200);
  expect(served(all)).toEqual([1, 0, 3]);
  await c.serveAgain();
});

test("hosts prove themselves to each other: a false one gets no prompt, and a pass works once", async (context) => {
  const seen = [];
  const impostor = createServer((request, response) => {
    seen.push(`${request.method} ${request.url.replace(/\?.*/, "")}`);
    response.writeHead(200, { "hotdesk-proof": "trust-me", "content-length": 0 }).end();
  });
  await once(impostor.listen(0, "127.0.0.1"), "listening");
  const wire = await new Wire({ host: "127.0.0.1", port: impostor.address().port }).listen();
  context.onTestFinished(() => void [wire.close(), impostor.close()]);
  const { a, b } = await startFleet(context, {
    a: {},
    b: {
      apiKeys: ["of-b"],
      models: { chat: model(2) },
      fleet: { advertise: `http://127.0.0.1:${wire.port}` },
    },
  });
  expect((await a.chat("chat", { tag: "private" })).error.message).toMatch("cannot prove that it is b");
  expect(seen).toEqual(["HEAD /fleet/hello"]);

  wire.to.port = Number(new URL(b.url).port);
  expect((await a.chat("chat")).status).toBe(200);
  const [, pass] = Buffer.concat(wire.sent)
    .toString()
    .match(/hotdesk-pass: (\S+)/);
  for (const text of [pass, "forged"])
    expect((await b.chat("chat", {}, { headers: { "hotdesk-pass": text } })).status).toBe(401);
  expect((await fetch(`${b.url}/fleet/logs/any`)).status).toBe(401);
  expect(served([b])).toEqual([1]);
});
