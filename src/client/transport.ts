/** HTTP to a daemon, over its control socket or to its control address. */

import { existsSync } from "node:fs";
import { type IncomingMessage, request } from "node:http";
import { connect } from "node:net";
import { json as readJson } from "node:stream/consumers";
import type { ErrorJson, WorkloadJson } from "../api/answers.js";
import { formatBytes } from "../common/format.js";
import { controlSocket, isSystemHome, MAX_BODY_BYTES, stateFolder } from "../system/home.js";
import { sleep } from "../system/time.js";
import { connectionLost, HotdeskError, isUnreachable, NoDaemon, refuse } from "./errors.js";

export const RECONNECT_MS = 250;
/** How long a request waits for a system-wide daemon to come back. */
const RESTART_MS = 3000;

export const workloadPath = (id: string, rest = ""): string => `/workloads/${encodeURIComponent(id)}${rest}`;

/** Repeats a request until a daemon answers, however long that takes. The request has to be idempotent. */
export async function throughRestarts<T>(ask: () => Promise<T>, onLost?: () => void): Promise<T> {
  for (let tries = 0; ; tries++) {
    try {
      return await ask();
    } catch (error) {
      if (!isUnreachable(error)) throw error;
      if (tries === 0) onLost?.();
      await sleep(RECONNECT_MS);
    }
  }
}

export const waitForEnd = (daemon: Transport, id: string, onLost?: () => void): Promise<WorkloadJson> =>
  throughRestarts(() => daemon.get(workloadPath(id, "/wait")), onLost);

interface SendOptions {
  body?: object | undefined;
  accept?: string;
  signal?: AbortSignal | undefined;
}

export interface DaemonAddress {
  home?: string;
  url?: string;
  token?: string;
}

export class Transport {
  private socket: string | undefined;

  constructor(
    readonly home: string,
    readonly remote?: { url: URL; token: string | undefined },
  ) {}

  /** The daemon that the environment names, unless a folder or an address is given. */
  static to({ home, url, token = process.env.HOTDESK_TOKEN }: DaemonAddress = {}): Transport {
    const address = url ?? (home === undefined ? process.env.HOTDESK_URL : undefined);
    if (!address) return new Transport(home ?? stateFolder());
    const parsed = URL.parse(address.includes("://") ? address : `http://${address}`);
    if (!parsed || !/^https?:$/.test(parsed.protocol) || !/^[!-~]*$/.test(token?.trim() ?? ""))
      refuse(
        "HOTDESK_URL is not an address, or HOTDESK_TOKEN is not a token.",
        "Write the first like http://127.0.0.1:3376, and make the second with `hotdesk token create`.",
      );
    return new Transport(stateFolder(), { url: parsed, token: token?.trim() || undefined });
  }

  /** A shared daemon is not this user's to start. */
  get isShared(): boolean {
    return this.remote !== undefined || isSystemHome(this.home);
  }

  get socketPath(): string {
    this.socket ??= controlSocket(this.home);
    return this.socket;
  }

  async ask<T>(method: string, path: string, body?: object, signal?: AbortSignal): Promise<T> {
    const response = await this.send(method, path, { body, signal });
    return readJson(response).catch(() => Promise.reject(connectionLost())) as Promise<T>;
  }

  get<T>(path: string, signal?: AbortSignal): Promise<T> {
    return this.ask("GET", path, undefined, signal);
  }

  post<T>(path: string, body: object = {}, signal?: AbortSignal): Promise<T> {
    return this.ask("POST", path, body, signal);
  }

  /** The daemon's events have one line of data each. The stream ends only when the caller stops reading. */
  async events<T>(
    method: string,
    path: string,
    sending: SendOptions = {},
  ): Promise<AsyncGenerator<{ event: string; data: T }>> {
    const response = await this.send(method, path, { ...sending, accept: "text/event-stream" });
    const { createInterface } = await import("node:readline");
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
      throw connectionLost();
    }
    return read();
  }

  watch(id: string) {
    return this.events<WorkloadJson>("GET", workloadPath(id, "/watch"));
  }

  async send(method: string, path: string, sending: SendOptions = {}): Promise<IncomingMessage> {
    const json = sending.body && JSON.stringify(sending.body);
    const bytes = Buffer.byteLength(json ?? "");
    if (bytes > MAX_BODY_BYTES)
      throw new HotdeskError({
        code: "body_too_large",
        message: `The command line and the environment are ${formatBytes(bytes)} together, and hotdesk takes at most 1 MiB.`,
        hint: "Put a long list into a file, or have the job expand it: sh -c 'program *.png'.",
      });
    const untilMs = performance.now() + RESTART_MS;
    for (;;) {
      const answer = await this.sendOnce(method, path, json, sending).catch(
        (error: NodeJS.ErrnoException) => error,
      );
      if (answer instanceof Error) {
        if (sending.signal?.aborted) throw answer;
        const mayBeRestarting =
          /^(ENOENT|ECONNREFUSED)$/.test(`${answer.code}`) && !this.remote && this.isShared;
        if (!mayBeRestarting || performance.now() > untilMs) throw this.unreachable(answer.code);
        await sleep(RECONNECT_MS);
      } else if (answer.statusCode === 200) return answer;
      else throw new HotdeskError(await this.errorIn(answer));
    }
  }

  private async sendOnce(method: string, path: string, json: string | undefined, sending: SendOptions) {
    const { accept = "application/json", signal } = sending;
    const { remote } = this;
    if (!remote && !existsSync(this.home)) throw Object.assign(new Error(), { code: "ENOENT" });
    const headers = {
      accept,
      ...(json && { "content-type": "application/json" }),
      ...(remote?.token && { authorization: `Bearer ${remote.token}` }),
    };
    const options = { method, path: `/api/v1${path}`, headers, ...(signal && { signal }) };
    const open = remote?.url.protocol === "https:" ? (await import("node:https")).request : request;
    return new Promise<IncomingMessage>((resolve, reject) => {
      const sent = remote
        ? open(remote.url, { ...options, agent: false }, resolve)
        : open({ ...options, createConnection: () => connect(this.socketPath) }, resolve);
      sent.on("error", reject).end(json);
    });
  }

  /** The response may not be the daemon's: a reverse proxy answers in its own way while the daemon is down. */
  private async errorIn(response: IncomingMessage): Promise<ErrorJson> {
    const { error } = ((await readJson(response).catch(() => undefined)) ?? {}) as { error?: ErrorJson };
    // A gateway's errors have a `type`.
    if (error && "type" in error)
      return { ...this.unreachable("that is a gateway").detail, code: "invalid_request" };
    if (typeof error?.hint === "string") return error;
    return this.remote ? this.unreachable(`status ${response.statusCode}`).detail : connectionLost().detail;
  }

  private unreachable(cause: string | undefined): HotdeskError {
    if (cause === "ECONNRESET" || cause === "EPIPE") return connectionLost();
    const noDaemon = (message: string, hint: string) =>
      new NoDaemon({ code: "daemon_unreachable", message, hint });
    if (this.remote)
      return noDaemon(
        `No hotdesk daemon answers at ${this.remote.url.origin} (${cause}).`,
        hintFor(`${cause}`),
      );
    if (this.isShared)
      return noDaemon(
        `No system-wide daemon is running in ${this.home}.`,
        "Ask an admin to start it, with `sudo systemctl start hotdesk`.",
      );
    if (cause === "EACCES") {
      return new HotdeskError({
        code: "forbidden",
        message: `The daemon in ${this.home} belongs to another user.`,
        hint: "Run the command as that user.",
      });
    }
    return noDaemon(
      `No hotdesk daemon is running in ${this.home}.`,
      "Start one with `hotdesk serve`. If yours uses another state folder, set HOTDESK_HOME to that. A daemon's logs are in logs/ in its state folder.",
    );
  }
}

function hintFor(cause: string): string {
  if (/CERT|SIGNATURE/.test(cause))
    return "Its certificate is not trusted. Give the path of its CA certificate in NODE_EXTRA_CA_CERTS.";
  if (cause === "EPROTO") return "That address does not use TLS. Write http:// in HOTDESK_URL.";
  if (/^status 50|ECONNREFUSED/.test(cause))
    return "See whether the daemon runs, and whether HOTDESK_URL is its control address.";
  return "Set HOTDESK_URL to the control address, by default on port 3376.";
}
