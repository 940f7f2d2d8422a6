/** HTTP over a daemon's control socket. */
import { existsSync } from "node:fs";
import { type IncomingMessage, request } from "node:http";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import type { ErrorJson } from "../api/answers.js";
import { controlSocket } from "../system/home.js";
import { sleep } from "../system/time.js";

export const RECONNECT_MS = 250;

export class HotdeskError extends Error {
  override readonly name = "HotdeskError";
  /** Such as `never_fits` or `gpu_lease_conflict`; `daemon_unreachable` if there was no answer. */
  readonly code: string;

  constructor(readonly detail: ErrorJson) {
    super(detail.message);
    this.code = detail.code;
  }
}

export const brokeOff = (): HotdeskError =>
  new HotdeskError({
    code: "daemon_unreachable",
    message: "The daemon went away before it had answered.",
    hint: "See whether it runs with `hotdesk status`.",
  });

export const isUnreachable = (error: unknown): boolean =>
  error instanceof HotdeskError && error.code === "daemon_unreachable";

export const workloadPath = (id: string, rest = ""): string => `/workloads/${encodeURIComponent(id)}${rest}`;

/** For what may be asked twice: asks until a daemon answers, however long there is none. */
export async function throughRestarts<T>(
  ask: () => Promise<T>,
  onLost: () => void = () => undefined,
): Promise<T> {
  for (let tries = 0; ; tries++) {
    try {
      return await ask();
    } catch (error) {
      if (!isUnreachable(error)) throw error;
      if (tries === 0) onLost();
      await sleep(RECONNECT_MS);
    }
  }
}

export interface Sending {
  body?: object;
  accept?: string;
  signal?: AbortSignal | undefined;
}

export class Transport {
  private socket: string | undefined;

  constructor(readonly home: string) {}

  async ask<T>(method: string, path: string, body?: object, signal?: AbortSignal): Promise<T> {
    return readJson(await this.send(method, path, { ...(body && { body }), signal }));
  }

  /** The daemon's events have one line of data each. They end only when the caller stops reading. */
  async events<T>(
    method: string,
    path: string,
    sending: Sending = {},
  ): Promise<AsyncGenerator<{ event: string; data: T }>> {
    const response = await this.send(method, path, { ...sending, accept: "text/event-stream" });
    const lines = createInterface({ input: response })[Symbol.asyncIterator]();
    async function* read() {
      let event = "";
      try {
        for await (const line of lines) {
          if (line.startsWith("event: ")) event = line.slice("event: ".length);
          if (line.startsWith("data: ")) yield { event, data: JSON.parse(line.slice("data: ".length)) as T };
        }
      } catch {
        // A broken connection is reported below, like any other end.
      } finally {
        response.destroy();
      }
      sending.signal?.throwIfAborted();
      throw brokeOff();
    }
    return read();
  }

  async send(
    method: string,
    path: string,
    { body, accept = "application/json", signal }: Sending = {},
  ): Promise<IncomingMessage> {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      if (!existsSync(this.home)) throw this.unreachable("ENOENT");
      this.socket ??= controlSocket(this.home);
      const headers = { accept, ...(body && { "content-type": "application/json" }) };
      request(
        {
          socketPath: this.socket,
          method,
          path: `/api/v1${path}`,
          headers,
          agent: false,
          ...(signal && { signal }),
        },
        resolve,
      )
        .on("error", (error: NodeJS.ErrnoException) =>
          reject(signal?.aborted ? error : this.unreachable(error.code)),
        )
        .end(body && JSON.stringify(body));
    });
    if (response.statusCode === 200) return response;
    throw new HotdeskError((await readJson<{ error: ErrorJson }>(response)).error);
  }

  private unreachable(cause: string | undefined): HotdeskError {
    if (cause === "ECONNRESET" || cause === "EPIPE") return brokeOff();
    if (cause === "EACCES") {
      return new HotdeskError({
        code: "forbidden",
        message: `The daemon in ${this.home} belongs to another user.`,
        hint: "Run the command as that user.",
      });
    }
    const hint =
      "Start one with `hotdesk serve`, or set HOTDESK_HOME to its state folder. Its logs are in logs/ there.";
    return new HotdeskError({
      code: "daemon_unreachable",
      message: `No hotdesk daemon is running in ${this.home}.`,
      hint,
    });
  }
}

function readJson<T>(response: IncomingMessage): Promise<T> {
  return json(response).catch(() => Promise.reject(brokeOff())) as Promise<T>;
}
