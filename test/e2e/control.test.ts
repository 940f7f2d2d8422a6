// Tokens, and the control API over TCP.
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";
import { expect, test } from "vitest";
import { connect } from "../../dist/index.js";
import { Desk, model, startDesk, until } from "../rig/desk.js";

async function ask(desk, path, { token, method = "GET", body, ...headers } = {}) {
  const sent = {
    ...headers,
    ...(token && { authorization: `Bearer ${token}` }),
    ...(body && { "content-type": "application/json" }),
  };
  const [response] = await once(
    request(desk.control + path, { method, headers: sent }).end(body && JSON.stringify(body)),
    "response",
  );
  return response;
}
const statusOf = async (...args) => (await ask(...args)).destroy().statusCode;
const tokenOf = async (desk, scope) => (await desk.api("/tokens", { scope })).token;

test("a token is stored only as a hash, outlasts a restart, and takes its streams with it when it is revoked", async () => {
  const desk = await startDesk({ cards: [] });
  const token = (await desk.cli("token", "create", "--scope", "read", "--name", "grafana")).stdout.trim();
  const brief = (await desk.api("/tokens", { scope: "read", for: "1ms" })).token;
  await desk.crash();
  await desk.serve();
  const stream = await ask(desk, "/api/v1/events", { token });
  expect([stream.statusCode, await statusOf(desk, "/api/v1/status", { token: brief })]).toEqual([200, 401]);
  const { stdout: list } = await desk.cli("token", "list");
  expect(list).toMatch(/^1 +grafana +\S+ +read .* ago +never$/m);
  const files = readdirSync(desk.home, { recursive: true, withFileTypes: true }).filter((entry) =>
    entry.isFile(),
  );
  const stored = files.map(({ parentPath, name }) => readFileSync(join(parentPath, name), "latin1")).join();
  expect([stored.includes("grafana"), (stored + list).includes(token.slice(3))]).toEqual([true, false]);
  expect(stream.resume().on("error", () => {}).destroyed).toBe(false);
  await desk.cli("token", "revoke", "1");
  await until(() => stream.destroyed);
  expect(await statusOf(desk, "/api/v1/status", { token })).toBe(401);
});

test("what a token makes does not outlast it", async () => {
  const desk = await startDesk({ cards: [] });
  const { id, token, expires_at } = await desk.api("/tokens", { scope: "submit", for: "1h" });
  const post = async (path, body) => json(await ask(desk, path, { token, method: "POST", body }));
  expect((await post("/api/v1/tokens", { scope: "read" })).expires_at).toBe(expires_at);
  const { url } = await post("/api/v1/ui", {});
  await desk.cli("token", "revoke", id);
  expect((await post("/ui/login", { code: url.split("=")[1] })).error.code).toBe("unauthorized");
  expect((await post("/ui/login", { code: { toString: 1 } })).error.code).toBe("invalid_request");
});

test("a token dies with the one that made it, through a restart and any number of generations", async () => {
  const desk = await startDesk({ cards: [] });
  const post = async ({ token }, path, body) => json(await ask(desk, path, { token, method: "POST", body }));
  const root = await desk.api("/tokens", { scope: "admin" });
  const unrelated = await desk.api("/tokens", { scope: "read" });
  const child = await post(root, "/api/v1/tokens", { scope: "submit" });
  const grandchild = await post(child, "/api/v1/tokens", { scope: "read" });
  const { url } = await post(child, "/api/v1/ui", {});
  const login = await post({}, "/ui/login", { code: url.split("=")[1] });
  await desk.crash();
  await desk.serve();
  const works = () =>
    Promise.all(
      [child, grandchild, login, unrelated].map(({ token }) => statusOf(desk, "/api/v1/me", { token })),
    );
  expect(await works()).toEqual([200, 200, 200, 200]);
  await desk.cli("token", "revoke", root.id);
  expect(await works()).toEqual([401, 401, 401, 200]);
  expect((await desk.api("/tokens")).tokens).toMatchObject([{ id: unrelated.id }]);
});

test("another site's page, and a name that was pointed at this machine, are refused even with a token", async () => {
  const desk = await startDesk({ cards: [], controlUrl: "https://gpu.example.org" });
  const token = await tokenOf(desk, "admin");
  const from = (headers) => statusOf(desk, "/api/v1/status", { token, ...headers });
  const own = [{ origin: desk.control }, { host: "gpu.example.org", origin: "https://gpu.example.org" }];
  const foreign = [
    { origin: "http://evil.example" },
    { origin: desk.url },
    { origin: "null" },
    { host: "evil.example" },
  ];
  expect(await Promise.all([...own, ...foreign].map(from))).toEqual([200, 200, 403, 403, 403, 403]);
  const { url } = await desk.json("ui");
  expect(url).toMatch(/^https:\/\/gpu.example.org\/ui\/#code=/);
  const login = () => ask(desk, "/ui/login", { method: "POST", body: { code: url.split("=")[1] } });
  const [first, second] = [await login(), await login()];
  expect([first.headers["set-cookie"], second.statusCode]).toEqual([undefined, 401]);
  expect(await statusOf(desk, "/api/v1/me", await json(first))).toBe(200);
  for (const path of ["/ui/../package.json", "/ui/%2e%2e/index.js", "/ui/assets/../../index.js"])
    expect(await statusOf({ control: "" }, desk.control + path)).not.toBe(200);
});

test("the CLI and the library work through HOTDESK_URL, and the log says whose token it was", async () => {
  const desk = await startDesk();
  const token = await tokenOf(desk, "submit");
  const client = connect({ url: desk.control, token });
  const lease = await client.lease({ vram: "2G" });
  await lease.release();
  Object.assign(desk.env, { HOTDESK_URL: desk.control, HOTDESK_TOKEN: token, HOTDESK_HOME: "/absent" });
  const id = (await desk.cli("submit", "--", "sh", "-c", 'echo "[$HOTDESK_TOKEN]"; exit 5')).stdout.trim();
  expect([(await desk.cli("wait", id)).code, (await desk.cli("logs", id)).stdout]).toEqual([5, "[]\n"]);
  expect(await desk.cli("run", "--", "sh")).toMatchObject({
    code: 125,
    stderr: expect.stringContaining("control socket"),
  });
  expect(desk.output).toMatch(/change: \S+ \(token 1\) submitted the job sh \(2\)/);
  desk.env.HOTDESK_URL = desk.url;
  expect((await desk.cli("status")).stderr).toContain("that is a gateway");
});

test("a token is a key of the gateway, and reaches no engine", async () => {
  const desk = await startDesk({ gateway: { requireToken: true }, models: { a: model(4) } });
  const { id, token } = await desk.api("/tokens", { scope: "infer" });
  const chat = (key) => desk.chat("a", {}, { headers: { authorization: `Bearer ${key}` } });
  const { status, headers } = await chat(token);
  expect([(await chat("other")).status, status]).toEqual([401, 200]);
  expect(JSON.stringify(headers)).toMatch(/^(?!.*hd_).*"host"/);
  await desk.cli("token", "revoke", id);
  expect((await chat(token)).status).toBe(401);
});

test("a control address that is taken stops the start, and off has no dashboard", async () => {
  const first = await startDesk({ cards: [] });
  const desk = new Desk({ cards: [] });
  desk.writeConfig({ control: new URL(first.control).host });
  await expect(desk.serve()).rejects.toThrow(/something else listens there.*`control`/s);
  await first.edit({ control: "off" });
  expect((await first.cli("ui")).stderr).toContain("no control address");
});

test("a user's own webhook is signed with a secret of its own, and outlasts a restart", async () => {
  const heard = [];
  const server = createServer(async (asked, answer) => {
    heard.push([JSON.stringify(await json(asked)), asked.headers]);
    answer.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const desk = await startDesk({ cards: [] });
  desk.cleanUps.push(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}/private-path`;
  expect((await desk.json("notify", "add", "--url", url, "--on", "faild")).error.message).toContain(
    '"failed"',
  );
  expect((await desk.json("notify", "add", url)).error.hint).toContain("--url");
  const { secret } = await desk.json("notify", "add", "--url", url, "--header", "X-Key: k");
  await desk.crash();
  await desk.serve();
  await desk.cli("stop", await desk.submit(["sleep", "600"]));
  await desk.submit(["sleep", "0"]);
  const [[body, headers]] = await until(() => heard.length > 0 && heard);
  expect([new Webhook(secret).verify(body, headers).reason, headers["x-key"]]).toEqual(["completed", "k"]);
  expect((await desk.cli("notify", "list")).stdout + desk.output).not.toMatch(/private-path|whsec/);
  await desk.cli("notify", "remove", "1");
  expect((await desk.api("/status")).notify).toEqual([]);
});
