// A 1 MB prompt and a 50 MB upload, one after another on one connection, while another client's stream ticks.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { Agent, request } from "node:http";
import { text } from "node:stream/consumers";
import { listen } from "./listener.mjs";
import { each, interleave, judge, pick, ratios, show, timeMs } from "./measure.mjs";
import { chatRequest, nodeUpstream, PATH, startContenders } from "./upstream.mjs";

const BOUNDARY = "----formdata-0123456789abcdef";
const part = (disposition) =>
  Buffer.from(`--${BOUNDARY}\r\nContent-Disposition: form-data; ${disposition}\r\n\r\n`);

function upload(order) {
  const parts = {
    file: [part('name="file"; filename="talk.wav"'), randomBytes(50e6), Buffer.from("\r\n")],
    model: [part('name="model"'), Buffer.from("chat\r\n")],
  };
  const body = Buffer.concat([...order.flatMap((name) => parts[name]), Buffer.from(`--${BOUNDARY}--\r\n`)]);
  return {
    path: "/v1/audio/transcriptions",
    type: `multipart/form-data; boundary=${BOUNDARY}`,
    body,
    times: 10,
  };
}

async function run({ url }, { path, type, body, times }) {
  const [agent, over, delays] = [new Agent({ keepAlive: true }), new AbortController(), []];
  const ticking = listen(url, { everyMs: 5, count: 1e6, delays, signal: over.signal });
  const tookMs = await timeMs(async () => {
    for (let sent = 0; sent < times; sent++) {
      const options = { method: "POST", agent, headers: { "content-type": type } };
      const [response] = await once(request(url + path, options).end(body), "response");
      if (!(await text(response)).includes("chat.completion"))
        throw new Error(`${url} answered ${response.statusCode}.`);
    }
  });
  over.abort();
  await ticking;
  agent.destroy();
  return { rate: (times * body.length) / tookMs / 1000, stallMs: Math.max(...delays) };
}

export default async function measure(rig) {
  const { bare, hotdesk } = await startContenders(rig, nodeUpstream);
  const loads = {
    "A 1 MB prompt": { path: PATH, type: "application/json", body: chatRequest(1e6), times: 300 },
    "A 50 MB upload that names its model first": upload(["model", "file"]),
    "A 50 MB upload that names its model last": upload(["file", "model"]),
  };
  for (const [name, load] of Object.entries(loads)) {
    const results = await interleave(each({ bare, hotdesk }, (one) => () => run(one, load)));
    const rates = pick(results, ({ rate }) => rate);
    show(`${name}: MB a second`, rates);
    judge("hotdesk against bare", ratios(rates.hotdesk, rates.bare), { least: 0.7 });
    show(
      "The longest delay of the other stream, in ms",
      pick(results, ({ stallMs }) => stallMs),
    );
  }
}
