/** Requests to download servers, and the words for their failures. */
import { formatDuration } from "../common/format.js";
import { messageOf, ProblemError } from "../common/problem.js";
import { timerMs } from "../system/time.js";
import { VERSION } from "../system/version.js";

const DEFAULT_STALL_MS = 30_000;
const TRY_AGAIN = "Check the network, or set HTTPS_PROXY. Run the same command again to resume the download.";

/** A failure that another try may not meet. */
export class Interruption extends ProblemError {
  constructor(message: string, hint = TRY_AGAIN) {
    super({ code: "download_failed", message, hint });
  }
}

export interface Network {
  /** How long a server may send nothing. */
  stallMs: number;
  fetch(url: string | URL, init: RequestInit): Promise<Response>;
}

/** Node's `fetch` says only "fetch failed", and has the reason as its cause. */
export function causeOf(error: unknown): string {
  const { cause } = error as { cause?: NodeJS.ErrnoException };
  return cause?.message || cause?.code || messageOf(error);
}

/** Node's own `fetch` ignores the proxy variables. */
async function fetchFor(env: NodeJS.ProcessEnv): Promise<typeof fetch> {
  const [httpProxy, httpsProxy, noProxy] = ["http_proxy", "https_proxy", "no_proxy"].map(
    (name) => env[name] ?? env[name.toUpperCase()] ?? "",
  ) as [string, string, string];
  if (!httpProxy && !httpsProxy) return fetch;
  const undici = await import("undici");
  const asUrl = (proxy: string) => (proxy === "" || proxy.includes("://") ? proxy : `http://${proxy}`);
  const dispatcher = new undici.EnvHttpProxyAgent({
    httpProxy: asUrl(httpProxy),
    httpsProxy: asUrl(httpsProxy),
    noProxy,
  });
  return ((url: string, init: object) => undici.fetch(url, { ...init, dispatcher })) as typeof fetch;
}

export async function networkOf(env: NodeJS.ProcessEnv): Promise<Network> {
  const send = await fetchFor(env);
  const statedMs = Number(env.HF_HUB_DOWNLOAD_TIMEOUT) * 1000;
  return {
    stallMs: statedMs > 0 ? timerMs(Math.ceil(statedMs)) : DEFAULT_STALL_MS,
    async fetch(url, init) {
      const headers = new Headers(init.headers);
      headers.set("user-agent", `hotdesk/${VERSION}`);
      const { host } = new URL(url);
      const response = await send(url, { ...init, headers: [...headers] }).catch((error) => {
        throw new Interruption(`Cannot reach ${host}: ${causeOf(error)}.`);
      });
      if (response.status < 500 && response.status !== 408) return response;
      await response.body?.cancel();
      throw new Interruption(`${host} answers with status ${response.status}.`, "Try again later.");
    },
  };
}

export const stalled = (what: string, { stallMs }: Network): Interruption =>
  new Interruption(`The transfer (${what}) has stalled for ${formatDuration(stallMs)}.`);

/** Reads the address of a server from a variable. The result has no slash at its end. */
export function serverIn(env: NodeJS.ProcessEnv, variable: string, usual: string): string {
  const url = URL.parse(env[variable]?.trim() || usual);
  if (url && /^https?:$/.test(url.protocol) && !url.username && !url.password)
    return `${url.origin}${url.pathname}`.replace(/\/+$/, "");
  throw new ProblemError({
    code: "invalid_request",
    message: `${variable} is not an http or https address, or has a password in it.`,
    hint: `Write it like ${usual}, or unset it.`,
  });
}

export const rangeFrom = (offset: number): RequestInit =>
  offset > 0 ? { headers: { range: `bytes=${offset}-` } } : {};

/** The body of an answer to `rangeFrom(offset)`, and where in the file it starts. A server may ignore the range. */
export function bodyOf({ ok, status, body }: Response, offset: number) {
  if (!ok || !body) throw new Error(`the server answers with status ${status}`);
  return { from: status === 206 ? offset : 0, body };
}
