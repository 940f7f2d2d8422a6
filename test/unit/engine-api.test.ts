// The choice of a version of Docker's Engine API, against a server with each engine's range of versions.
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { EngineApi } from "../../src/drivers/container/api.js";

/** It answers with the path that it was asked for. With no `newest`, it has no `/_ping`. */
async function apiOf(engine) {
  const folder = mkdtempSync(join(tmpdir(), "hotdesk-"));
  const server = createServer(({ url }, response) => {
    if (url !== "/_ping") response.end(JSON.stringify({ url, MinAPIVersion: engine.oldest }));
    else if (engine.newest) response.writeHead(200, { "Api-Version": engine.newest }).end("OK");
    else response.writeHead(404).end();
  });
  await once(server.listen(join(folder, "api.sock")), "listening");
  onTestFinished(() => {
    server.close();
    rmSync(folder, { recursive: true, force: true });
  });
  return new EngineApi(join(folder, "api.sock"));
}

test.each([
  ["Docker 20.10", "1.12", "1.41", "/v1.41/info"],
  ["Docker 29", "1.44", "1.52", "/v1.50/info"],
  ["an engine that has dropped our version", "1.60", "1.100", "/v1.60/info"],
  ["hotdesk's relay", undefined, undefined, "/info"],
])("%s is asked in a version that it serves", async (_, oldest, newest, url) => {
  const api = await apiOf({ oldest, newest });
  expect(await api.ask("GET", "/info")).toMatchObject({ url });
});

test("the version follows an engine that is replaced", async () => {
  const engine = { oldest: "1.12", newest: "1.41" };
  const api = await apiOf(engine);
  await api.ask("GET", "/info");
  Object.assign(engine, { oldest: "1.44", newest: "1.52" });
  await api.ping();
  expect(await api.ask("GET", "/info")).toMatchObject({ url: "/v1.50/info" });
});
