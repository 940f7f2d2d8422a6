import { randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { expect, onTestFinished, test, vi } from "vitest";
import { PortPicker } from "../../src/system/port-picker.js";
import { listenError } from "../../src/system/ports.js";

vi.mock("node:crypto", async (original) => {
  const crypto = await original();
  return { ...crypto, randomInt: vi.fn(crypto.randomInt) };
});

/** A pick whose first draw is `port`. */
async function pickAfter(picker, port) {
  randomInt.mockReturnValueOnce(port);
  const picked = await picker.pick();
  onTestFinished(() => picker.release(picked));
  return picked;
}

test("a port that this daemon or another has picked is passed over, until it is released", async () => {
  const [one, other] = [new PortPicker(), new PortPicker()];
  const port = await one.pick();
  expect(await pickAfter(one, port)).not.toBe(port);
  expect(await pickAfter(other, port)).not.toBe(port);
  one.release(port);
  expect(await pickAfter(other, port)).toBe(port);
});

test.for(["127.0.0.1", "::1"])("a port that is taken on %s is passed over", async (host, context) => {
  context.skip((await listenError({ host, port: 0 })) !== undefined, `this machine has no ${host}`);
  const server = createServer().listen(0, host);
  onTestFinished(() => void server.close());
  await once(server, "listening");
  const { port } = server.address();
  expect(await pickAfter(new PortPicker(), port)).not.toBe(port);
});
