/** Joins a client's WebSocket to an engine's. An open socket is not work; its messages are. */
import type { IncomingHttpHeaders } from "node:http";
import type { Duplex } from "node:stream";
import type { Ticket } from "../daemon/door.js";
import { type Delivery, engineError, pathAt } from "./forward.js";
import { FrameWatcher } from "./frames.js";
import type { Reply } from "./reply.js";

/** A socket counts as a request in flight until it has been quiet for this long. */
const QUIET_MS = 1000;

export function tunnel(
  ticket: Ticket,
  reply: Reply,
  { path, headers }: Delivery,
  onUnsent: () => void,
): void {
  const client = reply.request.socket;
  const handshake = new AbortController();
  client.once("close", () => {
    handshake.abort();
    ticket.settle("dropped");
  });
  ticket.onCut = (cause) => reply.fail(cause);
  ticket.door.pool
    .upgrade({ path: pathAt(ticket, path), headers, protocol: "websocket", signal: handshake.signal })
    .then(
      (engine) => join(ticket, client, engine.socket, engine.headers),
      (error: NodeJS.ErrnoException) => {
        const unsent = error.code === "ECONNREFUSED";
        ticket.settle(unsent ? "unreachable" : "dropped");
        if (unsent) onUnsent();
        else reply.fail(engineError(ticket, `did not accept a WebSocket at ${path} (${error.message}).`));
      },
    );
}

function join(ticket: Ticket, client: Duplex, engine: Duplex, headers: IncomingHttpHeaders): void {
  const quiet = setTimeout(() => ticket.setWorking(false), QUIET_MS);
  const close = () => {
    clearTimeout(quiet);
    ticket.settle("dropped");
    // Each side still gets what was on its way, such as the closing frame.
    for (const socket of [client, engine]) socket.end(() => socket.destroy());
  };
  ticket.onCut = close;
  const lines = Object.entries(headers).flatMap(([name, value]) =>
    [value ?? []].flat().map((one) => `${name}: ${one}\r\n`),
  );
  client.write(`HTTP/1.1 101 Switching Protocols\r\n${lines.join("")}\r\n`, "latin1");
  for (const [from, to] of [
    [client, engine],
    [engine, client],
  ] as const) {
    const watcher = new FrameWatcher();
    from.on("error", close).once("close", close).pipe(to);
    from.on("data", (chunk: Buffer) => {
      if (!watcher.hasMessage(chunk)) return;
      ticket.setWorking(true);
      quiet.refresh();
    });
  }
  if (ticket.cause || client.destroyed) close();
}
