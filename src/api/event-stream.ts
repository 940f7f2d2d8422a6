import type { FastifyReply } from "fastify";

/** A reader this far behind is dropped rather than buffered for. */
const MAX_BACKLOG_BYTES = 2 ** 20;

/** Turns a reply into a stream of server-sent events. */
export function openEventStream(reply: FastifyReply): {
  send(event: string, data: unknown): void;
  end(): void;
} {
  const response = reply.hijack().raw;
  response
    .writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-cache" })
    .flushHeaders();
  return {
    send(event, data) {
      if (response.writableLength > MAX_BACKLOG_BYTES) response.destroy();
      else response.write(`event: ${event}\ndata: ${JSON.stringify(data)}\n\n`);
    },
    end: () => response.end(),
  };
}

export function hangUpSignal(reply: FastifyReply): AbortSignal {
  const hangUp = new AbortController();
  reply.raw.once("close", () => hangUp.abort());
  return hangUp.signal;
}
