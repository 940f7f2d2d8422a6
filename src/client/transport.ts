/** HTTP to a daemon, over its control socket or to its control address. */

import { existsSync } from "node:fs";
import { type IncomingMessage, request } from "node:http";
import { connect } from "node:net";
import type { ErrorJson } from "../api/answers.js";
import { formatBytes } from "../common/format.js";
import { controlSocket, isSystemHome, MAX_BODY_BYTES, stateFolder } from "../system/home.js";
import { sleep } from "../system/time.js";
import { connectionLost, HotdeskError, isUnreachable, NoDaemon } from "./errors.js";

export const RECONNECT_MS = 250;
/** What a system-wide daemon is given to come back. */
const RESTART_MS = 3000;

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

export interface SendOptions {
  body?: object;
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
      throw new HotdeskError({
        code: "invalid_request",
        message: "HOTDESK_URL is not an address, or HOTDESK_TOKEN is not a token.",
        hint: "Write the first like http://127.0.0.1:3376, and make the second with `hotdesk token create`.",
      });
    return new Transport(stateFolder(), { url: parsed, token: token?.trim() || undefined });
  }

  /** It is not this user's to start. */
  get isShared(): boolean {
    return this.remote !== undefined || isSystemHome(this.home);
  }

  get socketPath(): string {
    this.socket ??= controlSocket(this.home);
    return this.socket;
  }

  async ask<T>(method: string, path: string, body?: object, signal?: AbortSignal): Promise<T> {
    return readJson(await this.send(method, path, { ...(body && { body }), signal }));
  }

  /** The daemon's events have one line of data each. They end only when the caller stops reading. */
  async events<T>(
    method: string,
    path: string,
    sending: SendOptions = {},
  ): Promise<AsyncGenerator<{ event: string; data: T }>> {
    const response = await this.send(method, path, { ...sending, accept: "text/event-stream" });
    const lines = (await import("node:readline"))
      .createInterface({ input: response })
      [Symbol.asyncIterator]();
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

  private async sendOnce(
    method: string,
    path: string,
    json: string | undefined,
    { accept = "application/json", signal }: SendOptions,
  ) {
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

  /** A reverse proxy answers in its own way while the daemon is down. */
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
    if (this.isShared)
      return new NoDaemon({
        code: "daemon_unreachable",
        message: this.remote
          ? `No hotdesk daemon answers at ${this.remote.url.origin} (${cause}).`
          : `No system-wide daemon is running in ${this.home}.`,
        hint: this.remote
          ? hintFor(`${cause}`)
          : "Ask an admin to start it, with `sudo systemctl start hotdesk`.",
      });
    if (cause === "EACCES") {
      return new HotdeskError({
        code: "forbidden",
        message: `The daemon in ${this.home} belongs to another user.`,
        hint: "Run the command as that user.",
      });
    }
    const hint =
      "Start one with `hotdesk serve`, or set HOTDESK_HOME to its state folder. Its logs are in logs/ there.";
    return new NoDaemon({
      code: "daemon_unreachable",
      message: `No hotdesk daemon is running in ${this.home}.`,
      hint,
    });
  }
}

function hintFor(cause: string): string {
  if (/CERT|SIGNATURE/.test(cause))
    return "Its certificate is not trusted. Name the file of its authority in NODE_EXTRA_CA_CERTS.";
  if (cause === "EPROTO") return "It speaks no TLS there. Write http:// in HOTDESK_URL.";
  if (/^status 50|ECONNREFUSED/.test(cause))
    return "See whether the daemon runs, and whether HOTDESK_URL is its control address.";
  return "Set HOTDESK_URL to the control address, by default on port 3376.";
}

function readJson<T>(response: IncomingMessage): Promise<T> {
  return new Promise<string>((resolve, reject) => {
    let text = "";
    response.setEncoding("utf8").on("data", (chunk) => {
      text += chunk;
    });
    response.on("end", () => resolve(text)).on("error", reject);
  })
    .then(JSON.parse)
    .catch(() => Promise.reject(connectionLost()));
}
