// An engine that takes no time: `node engine.mjs PORT`. `?every=MS&count=N` streams, and `?flood` writes all that it can.
import { once } from "node:events";
import { createServer } from "node:http";

const FLOOD = `data: "${"x".repeat(2 ** 16)}"\n\n`;

async function answer(request, response) {
  const query = new URL(request.url, "http://engine").searchParams;
  if (query.size === 0) return response.end('{"object":"chat.completion"}');
  response.writeHead(200, { "content-type": "text/event-stream" });
  if (query.has("flood")) {
    while (!response.destroyed) if (!response.write(FLOOD)) await once(response, "drain");
    return;
  }
  let sent = 0;
  const timer = setInterval(() => {
    const at = performance.timeOrigin + performance.now();
    response.write(
      `data: {"nth":${sent},"at":${at},"choices":[{"index":0,"delta":{"content":" word"}}]}\n\n`,
    );
    if (++sent >= query.get("count")) response.end("data: [DONE]\n\n");
    if (response.writableEnded || response.destroyed) clearInterval(timer);
  }, query.get("every"));
}

createServer((request, response) => request.resume().on("end", () => answer(request, response))).listen({
  port: process.argv[2],
  host: "127.0.0.1",
  backlog: 4096,
});
