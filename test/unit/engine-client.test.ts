import { expect, test } from "vitest";
import { engineClientOf } from "../../src/daemon/backends/engine-client.js";

test("an engine's answer is read whole, though a character is split between two chunks", async () => {
  const body = [...Buffer.from("grüß 😀")].map((byte) => Buffer.from([byte]));
  const pool = { request: async () => ({ statusCode: 200, body }) };
  const ask = engineClientOf({ pool, url: new URL("http://127.0.0.1"), recipe: { argv: [] } }, 1000);
  expect(await ask("GET", "/")).toBe("grüß 😀");
});
