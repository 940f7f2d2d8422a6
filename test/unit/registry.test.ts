import { expect, test } from "vitest";
import { Registry } from "../../src/fleet/hosts/registry.js";
import { Seal } from "../../src/fleet/hosts/seal.js";

test("a host whose secret is mended is no longer left out, as soon as it is heard", async () => {
  const [ours, theirs] = [new Seal("ours"), new Seal("theirs")];
  const registry = new Registry({ name: "a", expiryMs: 15_000, heartbeatMs: 5000 }, ours, () => {});
  const row = { name: "b", identity: "of-b", atMs: 1, expiresAtMs: Number.MAX_SAFE_INTEGER };
  let hear;
  await registry.follow({
    redis: { options: {}, hgetall: async () => ({ b: theirs.close(["row"], row) }) },
    subscribe: async (_, onText) => {
      hear = onText;
    },
  });
  expect([registry.leftOut, registry.hosts]).toEqual([["b"], []]);
  hear(ours.close(["row"], row));
  expect([registry.leftOut, registry.hosts]).toEqual([[], [{ row, state: "alive" }]]);
});
