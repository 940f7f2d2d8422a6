import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { buffer, json } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { eventually, startDesk } from "../rig/desk.js";

const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
const answerTo = (nth) =>
  Buffer.concat([EVERY_BYTE, Buffer.from(`"usage":{"prompt_tokens":${nth},"completion_tokens":1}`)]);

test("answers that come in one piece reach their own clients byte for byte, and are counted", async () => {
  const server = createServer(async (request, response) => response.end(answerTo((await json(request)).nth)));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const desk = await startDesk({ models: { far: { url: `http://127.0.0.1:${server.address().port}/v1` } } });
  const bodyOf = (nth) => JSON.stringify({ model: "far", nth });

  const numbers = Array.from({ length: 20 }, (_, nth) => nth);
  const answers = numbers.map(async (nth) => buffer((await desk.post("/v1/completions", bodyOf(nth))).body));
  expect(await Promise.all(answers)).toEqual(numbers.map(answerTo));

  const post = (nth, connection) =>
    `POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nConnection: ${connection}\r\nContent-Length: ${bodyOf(nth).length}\r\n\r\n${bodyOf(nth)}`;
  const pipelined = connect(new URL(desk.url).port, "127.0.0.1");
  pipelined.write(post(20, "keep-alive") + post(21, "close"));
  const [, ...bodies] = (await buffer(pipelined)).toString("latin1").split(/HTTP\/1.1 200 .*?\r\n\r\n/s);
  expect(bodies).toEqual([20, 21].map((nth) => answerTo(nth).toString("latin1")));

  await eventually(async () => {
    const { requests } = await desk.api("/requests?limit=100");
    const logged = requests.map((one) => [one.input_tokens, one.status]).sort(([a], [b]) => a - b);
    expect(logged).toEqual([...numbers, 20, 21].map((nth) => [nth, 200]));
  });
});
