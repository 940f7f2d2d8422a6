/** The few calls that hotdesk makes of Docker's Engine API, which Podman speaks too. */
import { type IncomingMessage, request } from "node:http";
import type { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import { Refusal } from "../runtime.js";

export interface Call {
  query?: Record<string, string>;
  body?: object;
  signal?: AbortSignal | undefined;
}

type Method = "GET" | "POST" | "DELETE";

/** No path names a version of the API: no one version is served by both Docker 20 and Docker 29. */
export class EngineApi {
  constructor(readonly socket: string) {}

  async ask<T>(method: Method, path: string, call: Call = {}): Promise<T> {
    const body = await text(await this.open(method, path, call));
    return /^\s*[[{]/.test(body) ? JSON.parse(body) : (undefined as T);
  }

  open(method: Method, path: string, { query, body, signal }: Call = {}): Promise<IncomingMessage> {
    return new Promise((resolve, reject) => {
      const headers = body && { "content-type": "application/json" };
      request({ ...this.target(method, path, query), headers, signal }, (response) => {
        if ((response.statusCode ?? 0) < 400) resolve(response);
        else refusalOf(response).then(reject, reject);
      })
        .on("error", reject)
        .end(body && JSON.stringify(body));
    });
  }

  /** A connection that goes both ways. */
  upgrade(path: string, query: Record<string, string>): Promise<Duplex> {
    return new Promise((resolve, reject) => {
      request({ ...this.target("POST", path, query), headers: { connection: "Upgrade", upgrade: "tcp" } })
        .on("upgrade", (_, socket, head) => {
          socket.unshift(head);
          resolve(socket);
        })
        .on("response", (response) => refusalOf(response).then(reject, reject))
        .on("error", reject)
        .end();
    });
  }

  private target(method: Method, path: string, query: Call["query"]) {
    return {
      socketPath: this.socket,
      method,
      agent: false,
      path: query ? `${path}?${new URLSearchParams(query)}` : path,
    };
  }
}

async function refusalOf(response: IncomingMessage): Promise<Refusal> {
  const body = await text(response);
  const message: unknown = body.startsWith("{") ? JSON.parse(body).message : body;
  return new Refusal(`${message}`.trim().replace(/\.$/, "").slice(0, 1000), response.statusCode ?? 0);
}

export interface Frame {
  isStderr: boolean;
  data: Buffer;
}

/** Without a terminal, stdout and stderr share one stream, each piece after 8 bytes that say which and how long. */
export async function* framesOf(stream: AsyncIterable<Buffer>): AsyncGenerator<Frame[]> {
  let rest: Buffer = Buffer.alloc(0);
  for await (const chunk of stream) {
    rest = Buffer.concat([rest, chunk]);
    const frames: Frame[] = [];
    while (rest.length >= 8 && rest.length >= 8 + rest.readUInt32BE(4)) {
      const end = 8 + rest.readUInt32BE(4);
      frames.push({ isStderr: rest[0] === 2, data: rest.subarray(8, end) });
      rest = rest.subarray(end);
    }
    yield frames;
  }
}
