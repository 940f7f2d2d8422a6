/** Answers that are written bit by bit. */

import { Readable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import type { FastifyReply } from "fastify";
import type { LogOutput } from "../store/log-file.js";
import { logHeadersOf } from "../system/log-position.js";
import type { WorkloadJson } from "./answers.js";
import { type RouteCall, STREAMED } from "./route.js";
import { shownTo } from "./views/privacy.js";

/** A reader this far behind is dropped rather than buffered for. */
const MAX_BACKLOG_BYTES = 4 * 2 ** 20;
/** How long a listing may keep the event loop at a time. */
const SLICE_MS = 2;

/** Turns a reply into a stream of server-sent events. */
export function openEventStream(reply: FastifyReply) {
  const response = reply.hijack().raw;
  response.writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-cache" });
  response.flushHeaders();
  return {
    send(event: string, data: unknown) {
      if (response.writableLength > MAX_BACKLOG_BYTES) response.destroy();
      else if (!response.writableEnded) response.write(`event: ${event}\ndata: ${JSON.stringify(data)}\n\n`);
    },
    end: () => response.end(),
  };
}

function sendChunks(
  reply: FastifyReply,
  headers: Record<string, string>,
  chunks: AsyncIterable<Buffer | string>,
): typeof STREAMED {
  const response = reply.hijack().raw;
  response.writeHead(200, headers).flushHeaders();
  const source = Readable.from(chunks);
  source.on("error", () => response.destroy()).pipe(response);
  response.once("close", () => source.destroy());
  return STREAMED;
}

export const sendLog = (reply: FastifyReply, output: LogOutput): typeof STREAMED =>
  sendChunks(reply, { "content-type": "text/plain; charset=utf-8", ...logHeadersOf(output) }, output.chunks);

/** Sends `{...head, workloads}` in slices, so that a long queue does not hold up the models. */
export function sendListing({ reply, actor }: RouteCall, head: object, workloads: Iterable<WorkloadJson>) {
  async function* slices(): AsyncGenerator<string> {
    let text = JSON.stringify({ ...head, workloads: [] }).slice(0, -"]}".length);
    let sliceEndMs = performance.now() + SLICE_MS;
    let count = 0;
    for (const workload of workloads) {
      text += `${count++ > 0 ? "," : ""}${JSON.stringify(shownTo(actor, workload))}`;
      if (performance.now() < sliceEndMs) continue;
      yield text;
      await setImmediate();
      text = "";
      sliceEndMs = performance.now() + SLICE_MS;
    }
    yield `${text}]}`;
  }
  return sendChunks(reply, { "content-type": "application/json; charset=utf-8" }, slices());
}
