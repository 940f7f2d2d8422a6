/** The answer to one client, and its errors in the protocol that the client spoke. */
import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from "node:http";
import { type Problem, withoutDetails } from "../common/problem.js";
import { httpHeadOf } from "../daemon/http-status.js";
import { timerMs } from "../system/time.js";
import type { Actor } from "../users/actor.js";
import type { ClientOrigin } from "../users/user-limits.js";

/** `x-accel-buffering` keeps a reverse proxy from holding chunks back. */
export const EVENT_STREAM_HEADERS = { "cache-control": "no-cache", "x-accel-buffering": "no" };

/** Basic makes a browser ask for a key. A browser reads only one challenge from each header. */
const CHALLENGES = ['Basic realm="hotdesk"', "Bearer"];

const ANTHROPIC_TYPES: Record<number, string> = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  503: "overloaded_error",
};

export interface GatewayCaller {
  /** `fleet`: another host forwarded the request, so it is not forwarded again. */
  knownBy: "nothing" | "key" | "token" | "fleet";
  /** A token's user, or the admin for whom another host forwarded the request. */
  actor?: Actor | undefined;
}

export class Reply {
  readonly arrivedAtMs = performance.now();
  /** Set once the request is authenticated. */
  caller: GatewayCaller | undefined;
  /** The user or address whose limits the request counts against. */
  origin: ClientOrigin | undefined;
  /** An event stream has begun, so an error has to be an event in it. */
  streaming = false;
  /** The gateway began the stream, to keep a waiting client's connection open. */
  keptAlive = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    readonly request: IncomingMessage,
    readonly response: ServerResponse,
    private readonly guard: { adminOf(reply: Reply): Actor | undefined },
  ) {
    if (response.socket) return;
    // Node reports a hang-up to a pipelined response only once its turn has come.
    const hangUp = () => response.destroy().emit("close");
    request.socket.setMaxListeners(0).once("close", hangUp);
    response.once("socket", () => request.socket.off("close", hangUp));
  }

  get admin(): Actor | undefined {
    return this.guard.adminOf(this);
  }

  json(status: number, value: unknown, headers: OutgoingHttpHeaders = {}): void {
    const body = JSON.stringify(value);
    this.response.writeHead(status, {
      ...headers,
      "content-type": "application/json",
      "content-length": Buffer.byteLength(body),
    });
    this.response.end(body);
  }

  /** Sends a comment every `periodMs` until the engine answers. A quick failure keeps its status. */
  keepAlive(periodMs: number): void {
    if (this.timer || periodMs === Infinity) return;
    this.timer = setInterval(() => {
      if (!this.keptAlive)
        this.response.writeHead(200, { "content-type": "text/event-stream", ...EVENT_STREAM_HEADERS });
      this.keptAlive = this.streaming = true;
      this.response.write(": waiting for the model\n\n");
    }, timerMs(periodMs));
    this.response.once("close", () => this.stopKeepAlive());
  }

  stopKeepAlive(): void {
    clearInterval(this.timer);
  }

  fail(cause: Problem): void {
    const { response } = this;
    this.stopKeepAlive();
    if (response.writableEnded || response.destroyed) return;
    const hasDetails = cause.code === "launch_failed" || cause.message.includes("\n");
    const problem = hasDetails && !this.admin ? withoutDetails(cause) : cause;
    const { status, headers: own } = httpHeadOf(problem);
    const headers = status === 401 ? { ...own, "www-authenticate": CHALLENGES } : own;
    if (!response.headersSent) this.json(status, this.envelope(problem, status), headers);
    else if (this.streaming) response.end(this.errorEvent(problem, status));
    // Half of a plain body must not pass for all of it.
    else response.destroy();
  }

  private get speaksAnthropic(): boolean {
    return "anthropic-version" in this.request.headers || /\/v1\/messages\b/.test(this.request.url ?? "");
  }

  private envelope({ code, message: cause, hint }: Problem, status: number) {
    // Most clients show nothing but the message.
    const message = `${cause}${cause.includes("\n") ? "\n" : " "}${hint}`;
    if (this.speaksAnthropic) {
      const type = ANTHROPIC_TYPES[status] ?? (status < 500 ? "invalid_request_error" : "api_error");
      return { type: "error", error: { type, message, code, hint } };
    }
    const type =
      status === 401 ? "authentication_error" : status < 500 ? "invalid_request_error" : "server_error";
    return { error: { message, type, param: null, code, hint } };
  }

  private errorEvent(problem: Problem, status: number): string {
    const envelope = this.envelope(problem, status);
    if (this.speaksAnthropic) return `event: error\ndata: ${JSON.stringify(envelope)}\n\n`;
    if (!/\/v1\/responses\b/.test(this.request.url ?? "")) return `data: ${JSON.stringify(envelope)}\n\n`;
    const { code, message } = envelope.error;
    return `event: error\ndata: ${JSON.stringify({ type: "error", code, message, param: null, ...envelope })}\n\n`;
  }
}

/** Percent-decodes part of a path. Invalid text is returned as it is. */
export function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
