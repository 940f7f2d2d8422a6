/** The control API, with the token that a one-time link was traded for. */
import type { ErrorJson } from "../../src/api/answers.js";

const KEY = "hotdesk.token";

export class ApiError extends Error {
  constructor(readonly detail: ErrorJson) {
    super(detail.message);
  }
}

const UNREACHABLE: ErrorJson = {
  code: "daemon_unreachable",
  message: "The daemon does not answer.",
  hint: "See whether it runs, with `hotdesk status`.",
};

export const errorOf = (error: unknown): ErrorJson =>
  error instanceof ApiError ? error.detail : UNREACHABLE;

/** A browser may refuse to store anything. The login then lasts as long as the page. */
function stored(change?: (storage: Storage) => void): string | null {
  try {
    change?.(localStorage);
    return localStorage.getItem(KEY);
  } catch {
    return null;
  }
}

let token = stored();

export const hasToken = (): boolean => token !== null;

export function forgetToken(): void {
  stored((storage) => storage.getItem(KEY) === token && storage.removeItem(KEY));
  token = null;
}

interface SendOptions {
  method?: string;
  body?: object;
  accept?: string;
  signal?: AbortSignal;
}

async function fetchOk(url: string, { body, method = body ? "POST" : "GET", accept, signal }: SendOptions) {
  const headers = {
    ...(accept && { accept }),
    ...(token && { authorization: `Bearer ${token}` }),
    ...(body && { "content-type": "application/json" }),
  };
  const response = await fetch(url, {
    method,
    headers,
    body: body ? JSON.stringify(body) : null,
    signal: signal ?? null,
  });
  if (response.ok) return response;
  throw new ApiError((await response.json().catch(() => undefined))?.error ?? UNREACHABLE);
}

export const send = (path: string, sending: SendOptions = {}): Promise<Response> =>
  fetchOk(`/api/v1${path}`, sending);

export const ask = async <T>(path: string, sending?: SendOptions): Promise<T> =>
  (await send(path, sending)).json();

export async function logIn(code: string): Promise<void> {
  const given: string = (await (await fetchOk("/ui/login", { body: { code } })).json()).token;
  token = given;
  stored((storage) => storage.setItem(KEY, given));
}

export async function* chunksOf(response: Response): AsyncGenerator<Uint8Array> {
  const reader = response.body?.getReader();
  for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) yield read.value;
}

/** Parses server-sent events, as `EventSource` cannot send a token. */
export async function* eventsOf(response: Response): AsyncGenerator<{ event: string; data: unknown }> {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const chunk of chunksOf(response)) {
    const blocks = (rest + decoder.decode(chunk, { stream: true })).split("\n\n");
    rest = blocks.pop() ?? "";
    for (const block of blocks) {
      const [, event, data] = block.match(/^event: (.*)\ndata: ([^\n]*)$/) ?? [];
      if (event && data) yield { event, data: JSON.parse(data) };
    }
  }
}

export const workloadPath = (id: string, rest = ""): string => `/workloads/${encodeURIComponent(id)}${rest}`;

export const sleep = (ms: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, ms));
