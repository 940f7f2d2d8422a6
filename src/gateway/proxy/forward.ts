/** Sends one request to a ready engine or another host, once, and passes its answer on as it comes. */
import type { IncomingHttpHeaders } from "node:http";
import type { Readable } from "node:stream";
import type { Dispatcher } from "undici";
import type { Problem } from "../../common/problem.js";
import { pathAt } from "../../daemon/backends/engine-client.js";
import type { Awaited, Ticket } from "../../delivery/channel.js";
import type { Pool } from "../../system/http-pool.js";
import { inNextBatch } from "../batch.js";
import type { Body } from "../body/body.js";
import { type AnyReply, EVENT_STREAM_HEADERS, type ResponseSink } from "../reply.js";
import { headersForClient } from "./headers.js";
import { passRefusal } from "./refusal.js";
import { TokenCount } from "./token-count.js";

/** Limits on an event that has not ended yet, on an answer that is held back, and on a receipt. */
const MAX_HELD_BYTES = 2 ** 20;
const MAX_REFUSAL_BYTES = 2 ** 16;
const RECEIPT_BYTES = 2000;

/** One request to a backend or to another host: its ticket, and the ways in which it can end. */
export interface ProxiedRequest {
  readonly backend: {
    readonly url: URL;
    readonly pool: Pool;
    withKey(headers: string[]): string[];
    problem(what: string): Problem;
  };
  readonly ticket: Ticket<Problem>;
  /** True if nothing was sent, so that another attempt or host can take the request. */
  readonly isRetryable: boolean;
  /** Whether a POST to this path starts work that outlasts its answer. */
  startsWork(path: string): boolean;
  setWorking(working: boolean): void;
  complete(status: number, receipt?: string): void;
  cancel(): void;
  fail(error: NodeJS.ErrnoException, what: string): Problem | undefined;
}

export interface OutgoingRequest {
  /** The path at the engine, with the query. */
  path: string;
  /** The part of the client's path that comes before `path`. */
  prefix: string;
  headers: string[];
  body: Body;
  /** A poll only asks how the model is doing. It loads nothing, and keeps nothing loaded. */
  poll: boolean;
  /** The model that an inference request is for, to name if its server lacks the route. */
  inferenceOf?: string | undefined;
  /** Reads the text of a 500. Returns the body of a 400, if the fault was the request's. */
  asBadRequest?: ((failure: string) => object | undefined) | undefined;
  /** Is shown the start of a successful answer. */
  onAnswer?: ((chunk: Buffer) => void) | undefined;
}

/** `onUnsent` is called, in place of an answer, if the attempt ended before it was sent anything. */
export function forward(
  proxied: ProxiedRequest,
  reply: AnyReply,
  outgoing: OutgoingRequest,
  onUnsent: () => void,
): void {
  const { path, headers, body } = outgoing;
  const sent = body.toSend();
  const isWhole = sent instanceof Buffer;
  const options = {
    path: pathAt(proxied.backend.url, path),
    method: reply.request.method ?? "GET",
    headers: proxied.backend.withKey(isWhole ? headers : [...headers, "content-length", `${body.length}`]),
    // undici takes any iterable, though its types do not say so.
    body: body.length > 0 ? (sent as Buffer | Readable) : null,
    idempotent: false,
  };
  proxied.backend.pool.dispatch(options, new ResponseHandler(proxied, reply, outgoing, onUnsent));
}

class ResponseHandler implements Dispatcher.DispatchHandler {
  private controller: Dispatcher.DispatchController | undefined;
  private status = 0;
  private contentLength = NaN;
  private hasBegun = false;
  private awaited: Awaited;
  /** The start of an event whose end has not come. An error event cannot follow half of one. */
  private held: Buffer | undefined;
  /** An answer that has come in one piece, as most do that are not streams. */
  private whole: Buffer | undefined;
  /** The start of an answer that cannot be passed on as it is. */
  private refusal: string | undefined;
  private decoder: InstanceType<typeof TextDecoder> | undefined;
  /** The start of an answer that reports work which the engine has begun. */
  private receipt: string | undefined;
  private tokens: TokenCount | undefined;

  constructor(
    private readonly proxied: ProxiedRequest,
    private readonly reply: AnyReply,
    private readonly outgoing: OutgoingRequest,
    private readonly onUnsent: () => void,
  ) {
    this.awaited = outgoing.poll ? "nobody" : "peer";
    proxied.ticket.onCut = (cause) => this.fail(cause);
    // Closing the engine's connection is what makes it stop generating.
    reply.response.prependListener("close", () => {
      if (!proxied.ticket.isOpen) return;
      // Codex, for one, hangs up as soon as it has the final event.
      if (this.tokens?.hasEnded) {
        Object.assign(reply.record, { status: this.status, tokens: this.tokens.counts });
        proxied.complete(this.status);
      } else proxied.cancel();
      this.abort();
    });
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.controller = controller;
    if (!this.proxied.ticket.send(this.awaited)) this.abort();
  }

  onResponseStart(_: unknown, status: number, engineHeaders: IncomingHttpHeaders): void {
    if (status < 200) return;
    const { reply } = this;
    const isStream = `${engineHeaders["content-type"]}`.startsWith("text/event-stream");
    this.status = status;
    this.contentLength = Number(engineHeaders["content-length"]);
    const isWork = reply.request.method === "POST" && !/\/(count|input)_tokens/.test(this.outgoing.path);
    if (status === 200 && isWork && reply.record.model !== "") this.tokens = new TokenCount();
    if (status < 300 && reply.request.method === "POST" && this.proxied.startsWork(this.outgoing.path))
      this.receipt = "";
    // A server can go on serving pages and refusals while its model hangs, so they are no progress.
    if (status >= 400 || reply.request.method === "GET" || reply.request.method === "HEAD") {
      if (this.awaited === "peer") this.proxied.ticket.excuse();
      this.awaited = "nobody";
    }
    reply.stopKeepAlive();
    const { inferenceOf, asBadRequest } = this.outgoing;
    const mayBeReworded =
      (status === 404 ? inferenceOf : status === 500 && asBadRequest) &&
      !("content-encoding" in engineHeaders);
    if (mayBeReworded || (reply.keptAlive && (!isStream || status !== 200))) this.refusal = "";
    if (mayBeReworded || reply.keptAlive) return;
    const headers = headersForClient(engineHeaders, this.outgoing.prefix);
    reply.response.writeHead(status, isStream ? { ...EVENT_STREAM_HEADERS, ...headers } : headers);
    reply.streaming = isStream && !("content-length" in headers) && !("content-encoding" in headers);
    if (isStream) reply.response.flushHeaders();
  }

  /** A character may be split between two chunks. */
  private decode(chunk: Buffer): string {
    this.decoder ??= new TextDecoder();
    return this.decoder.decode(chunk, { stream: true });
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    const { response, streaming } = this.reply;
    const { ticket } = this.proxied;
    if (this.awaited === "peer" && !(streaming && isHeartbeat(chunk))) ticket.progress();
    this.tokens?.add(chunk);
    if (!this.hasBegun) this.begin(chunk);
    const text = (this.receipt ?? this.refusal) === undefined ? "" : this.decode(chunk);
    if (this.receipt !== undefined) this.receipt = (this.receipt + text).slice(0, RECEIPT_BYTES);
    if (this.refusal !== undefined) {
      this.refusal = (this.refusal + text).slice(0, MAX_REFUSAL_BYTES);
      return;
    }
    if (!streaming && chunk.length === this.contentLength) {
      this.whole = chunk;
      return;
    }
    const data = streaming ? this.wholeEvents(chunk) : chunk;
    if (data.length === 0 || response.write(data)) return;
    // Each request has its own connection to the engine, so a client that has stopped reading holds back no other stream here.
    controller.pause();
    if (this.awaited === "peer") ticket.awaits("reader");
    response.once("drain", () => {
      ticket.awaits(this.awaited);
      controller.resume();
    });
  }

  onResponseEnd(): void {
    const { proxied, reply, whole } = this;
    if (!proxied.ticket.isOpen) return;
    // This comes first, so that the answer does not wait for a turn of the daemon's loop that `complete` may ask for.
    if (whole) inNextBatch(() => endWith(reply.response, whole));
    proxied.complete(this.status, this.receipt);
    reply.record.tokens = this.tokens?.counts;
    if (this.refusal !== undefined)
      passRefusal(reply, this.outgoing, this.status, this.refusal, proxied.backend);
    else if (!whole) reply.response.end(this.held);
  }

  private begin(chunk: Buffer): void {
    const { streaming, record } = this.reply;
    if (streaming && isHeartbeat(chunk)) return;
    this.hasBegun = true;
    if (streaming) record.firstChunkAtMs = performance.now();
    if (this.status === 200) this.outgoing.onAnswer?.(chunk);
  }

  onResponseError(_: unknown, error: NodeJS.ErrnoException): void {
    const what = `broke off the request (${error.message}). It is not sent again.`;
    const cause = this.proxied.fail(error, what);
    if (cause) this.fail(cause);
  }

  private fail(cause: Problem): void {
    this.abort();
    if (this.proxied.isRetryable) this.onUnsent();
    else this.reply.fail(cause);
  }

  private abort(): void {
    this.controller?.abort(new Error("The request is no longer wanted."));
  }

  /** A whole event is never held back. A client can do nothing with half of one, so holding that back delays nothing. */
  private wholeEvents(chunk: Buffer): Buffer {
    const data = this.held ? Buffer.concat([this.held, chunk]) : chunk;
    const end = data.length > MAX_HELD_BYTES ? data.length : endOfLastEvent(data);
    this.held = end < data.length ? data.subarray(end) : undefined;
    return end < data.length ? data.subarray(0, end) : data;
  }
}

/**
 * Node joins a string to the headers, and writes both without allocating. `end(body)` would take its slower path, for a list of
 * pieces. Latin-1 keeps every byte as it is.
 */
function endWith(response: ResponseSink, body: Buffer): void {
  response.cork();
  response.write(body.toString("latin1"), "latin1");
  response.uncork();
  response.end();
}

/** A server can go on sending comments while its model hangs, so they are no progress. */
const isHeartbeat = (chunk: Buffer): boolean => chunk[0] === 0x3a && !chunk.includes("data:");

function endOfLastEvent(data: Buffer): number {
  const [lf, cr] = [0x0a, 0x0d];
  for (let at = data.lastIndexOf(lf); at > 0; at = data.lastIndexOf(lf, at - 1)) {
    if (data[at - 1] === lf || (data[at - 1] === cr && data[at - 2] === lf)) return at + 1;
  }
  return 0;
}
