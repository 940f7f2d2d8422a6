/** Sends one request to a ready engine, once, and passes its answer on as it comes. */
import type { IncomingHttpHeaders } from "node:http";
import type { Dispatcher } from "undici";
import { shellWord } from "../core/format.js";
import type { Problem } from "../core/problem.js";
import type { Ticket } from "../daemon/door.js";
import { headersForClient } from "./headers.js";
import { EVENT_STREAM_HEADERS, type Reply } from "./reply.js";

/** How much is held of an event that has not ended yet, or of an answer that is only quoted. */
const MAX_HELD_BYTES = 2 ** 20;
const QUOTED_BYTES = 2000;

export interface Delivery {
  /** At the engine, with the query. */
  path: string;
  /** What the client's path has in front of it. */
  prefix: string;
  headers: string[];
  body: Buffer;
}

export const pathAt = ({ door }: Ticket, path: string): string =>
  door.url.pathname === "/" ? path : door.url.pathname + path;

export function engineError({ door }: Ticket, what: string): Problem {
  const { name } = door.recipe.spec;
  return {
    code: "engine_error",
    message: `${name} ${what}`,
    hint: `See its output with \`hotdesk logs ${shellWord(name)}\`.`,
  };
}

/** `onUnsent` is called, in place of an answer, if the engine was not there to be sent anything. */
export function forward(
  ticket: Ticket,
  reply: Reply,
  { path, prefix, headers, body }: Delivery,
  onUnsent: () => void,
): void {
  const options = {
    path: pathAt(ticket, path),
    method: reply.request.method ?? "GET",
    headers,
    body: body.length > 0 ? body : null,
    idempotent: false,
  };
  ticket.door.pool.dispatch(options, new Forwarding(ticket, reply, prefix, onUnsent));
}

class Forwarding implements Dispatcher.DispatchHandler {
  private controller: Dispatcher.DispatchController | undefined;
  private over = false;
  private status = 0;
  /** The start of an event whose end has not come. An error event cannot follow half of one. */
  private held: Buffer | undefined;
  /** An answer that is no stream, for a client that has been promised one. */
  private quoted: string | undefined;

  constructor(
    private readonly ticket: Ticket,
    private readonly reply: Reply,
    private readonly prefix: string,
    private readonly onUnsent: () => void,
  ) {
    ticket.onCut = (cause) => this.giveUp(cause);
    // Closing the engine's connection is what makes it stop generating.
    reply.response.on("close", () => this.giveUp());
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.controller = controller;
    if (this.over) controller.abort(new Error("The request is no longer wanted."));
  }

  onResponseStart(_: unknown, status: number, engineHeaders: IncomingHttpHeaders): void {
    if (status < 200) return;
    const { reply } = this;
    const isStream = `${engineHeaders["content-type"]}`.startsWith("text/event-stream");
    this.status = status;
    reply.stopKeepAlive();
    if (reply.keptAlive) {
      if (!isStream || status !== 200) this.quoted = "";
      return;
    }
    const headers = headersForClient(engineHeaders, this.prefix);
    reply.response.writeHead(status, isStream ? { ...EVENT_STREAM_HEADERS, ...headers } : headers);
    reply.streaming = isStream && !("content-length" in headers) && !("content-encoding" in headers);
    if (isStream) reply.response.flushHeaders();
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    const { response, streaming } = this.reply;
    if (this.quoted !== undefined) {
      this.quoted = (this.quoted + chunk.toString()).slice(0, QUOTED_BYTES);
      return;
    }
    const data = streaming ? this.wholeEvents(chunk) : chunk;
    if (data.length === 0 || response.write(data)) return;
    controller.pause();
    response.once("drain", () => controller.resume());
  }

  onResponseEnd(): void {
    if (this.over) return;
    this.over = true;
    this.ticket.settle(this.status < 500 ? "served" : "dropped");
    if (this.quoted === undefined) this.reply.response.end(this.held);
    else this.reply.fail(engineError(this.ticket, `answered ${this.status}: ${this.quoted}`));
  }

  onResponseError(_: unknown, error: NodeJS.ErrnoException): void {
    if (this.over) return;
    if (!this.controller && error.code === "ECONNREFUSED") {
      this.over = true;
      this.ticket.settle("unreachable");
      this.onUnsent();
    } else {
      this.ticket.settle("broken");
      this.giveUp(
        engineError(this.ticket, `broke off the request (${error.message}). It is not sent again.`),
      );
    }
  }

  private giveUp(cause?: Problem): void {
    if (this.over) return;
    this.over = true;
    this.controller?.abort(new Error("The request is no longer wanted."));
    this.ticket.settle("dropped");
    if (cause) this.reply.fail(cause);
  }

  /** A client can do nothing with half of an event, so holding it back delays nothing. */
  private wholeEvents(chunk: Buffer): Buffer {
    const data = this.held ? Buffer.concat([this.held, chunk]) : chunk;
    const end = data.length > MAX_HELD_BYTES ? data.length : endOfLastEvent(data);
    this.held = end < data.length ? data.subarray(end) : undefined;
    return end < data.length ? data.subarray(0, end) : data;
  }
}

function endOfLastEvent(data: Buffer): number {
  const [lf, cr] = [0x0a, 0x0d];
  for (let at = data.lastIndexOf(lf); at > 0; at = data.lastIndexOf(lf, at - 1)) {
    if (data[at - 1] === lf || (data[at - 1] === cr && data[at - 2] === lf)) return at + 1;
  }
  return 0;
}
