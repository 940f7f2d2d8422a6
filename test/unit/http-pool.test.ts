import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test, vi } from "vitest";
import { Pool } from "../../src/system/http-pool.js";

/** The server answers with the client's port, but leaves a request for /held in `held`. */
async function start() {
  const held = [];
  const server = createServer(({ url, socket }, response) =>
    url === "/held" ? held.push(response) : response.end(`${socket.remotePort}`),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  const pool = new Pool(`http://127.0.0.1:${server.address().port}`);
  onTestFinished(() => pool.destroy().then(() => void server.close()));
  const get = async (path = "/") => (await pool.request({ method: "GET", path })).body.text();
  const until = (check) => vi.waitUntil(check, { interval: 2, timeout: 10_000 });
  return { server, pool, held, get, until };
}

test("the connection that was last used is used again", async () => {
  const { pool, held, get, until } = await start();
  const slow = get("/held");
  await get();
  await until(() => held.length === 1 && pool.idle.length === 1);
  held[0].end(`${held[0].socket.remotePort}`);
  await until(() => pool.idle.length === 2);
  expect(await get()).toBe(await slow);
});

test("no request waits behind another, even after one that was aborted before it was sent", async () => {
  const { pool, held, get, until } = await start();
  await get();
  await until(() => pool.idle.length === 1);
  await new Promise((resolve) =>
    pool.dispatch(
      { method: "GET", path: "/held" },
      {
        onRequestStart: (controller) => controller.abort(new Error("No longer wanted.")),
        onResponseError: resolve,
      },
    ),
  );
  const answers = Promise.all([1, 2, 3].map(() => get("/held")));
  await until(() => held.length === 3);
  expect(pool.stats.running).toBe(3);
  for (const response of held) response.end("done");
  expect(await answers).toEqual(["done", "done", "done"]);
});

test("nothing is kept of a connection that was closed, broken or refused, or of an invalid request", async () => {
  const { server, pool, held, get, until } = await start();
  const broken = get("/held").catch((error) => error.code);
  await Promise.all([get(), get(), until(() => held.length === 1)]);
  server.close().closeAllConnections();
  expect(await broken).toBe("UND_ERR_SOCKET");
  await until(() => pool.clients.size === 0);
  await expect(get()).rejects.toMatchObject({ code: "ECONNREFUSED" });
  await expect(get("no slash")).rejects.toMatchObject({ code: "UND_ERR_INVALID_ARG" });
  expect([pool.clients.size, pool.idle.length]).toEqual([0, 0]);
});

test.each([
  ["close", "done"],
  ["destroy", "UND_ERR_DESTROYED"],
])("%s refuses new requests, and one in flight ends with %s", async (how, outcome) => {
  const { pool, held, get, until } = await start();
  const inFlight = get("/held").catch((error) => error.code);
  await Promise.all([get(), until(() => held.length === 1)]);
  const closing = pool[how]();
  for (let nth = 0; nth < 2; nth++) await expect(get()).rejects.toThrow(/closed|destroyed/);
  held[0].end("done");
  expect(await inFlight).toBe(outcome);
  await closing;
});
