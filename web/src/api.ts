/**
 * The control API, with the token that a one-time link was traded for.
 * No request stays open for long. A browser has six connections to the daemon for all of its tabs, and
 * once those are taken, every tab freezes.
 */
import type { ErrorJson, MeJson } from "../../src/api/answers.js";
import { forgetRefusedToken, forgetToken, storedToken, storeToken } from "./sign-in.js";

const TIMEOUT_MS = 15_000;
const REFUSAL_WAIT_MS = 3000;
const SIGN_OUT_TIMEOUT_MS = 5000;

class ApiError extends Error {
  constructor(readonly detail: ErrorJson) {
    super(detail.message);
  }
}

const UNREACHABLE: ErrorJson = {
  code: "daemon_unreachable",
  message: "The hotdesk daemon is not answering.",
  hint: "Run `hotdesk status` on the GPU machine to check it.",
};

export const errorOf = (error: unknown): ErrorJson =>
  error instanceof ApiError ? error.detail : UNREACHABLE;

interface SendOptions {
  method?: string;
  body?: object;
  token?: string | null;
  timeoutMs?: number;
}

async function fetchOk(url: string, options: SendOptions): Promise<Response> {
  const { body, method = body ? "POST" : "GET", token = storedToken(), timeoutMs = TIMEOUT_MS } = options;
  const response = await fetch(url, {
    method,
    headers: {
      ...(token && { authorization: `Bearer ${token}` }),
      ...(body && { "content-type": "application/json" }),
    },
    body: body ? JSON.stringify(body) : null,
    signal: AbortSignal.timeout(timeoutMs),
  });
  if (response.ok) return response;
  const error: ErrorJson = (await response.json().catch(() => undefined))?.error ?? UNREACHABLE;
  if (error.code === "unauthorized" && token) forgetRefusedToken(token);
  throw new ApiError(error);
}

export const send = (path: string, options: SendOptions = {}): Promise<Response> =>
  fetchOk(`/api/v1${path}`, options);

export const ask = async <T>(path: string, options?: SendOptions): Promise<T> =>
  (await send(path, options)).json();

/**
 * For a POST that answers only when its work is done, such as a stop, which can take minutes.
 * The page waits long enough to hear of a refusal, and then hangs up. The daemon goes on with the work.
 */
export async function begin(path: string): Promise<void> {
  await send(path, { body: {}, timeoutMs: REFUSAL_WAIT_MS }).catch(async (error) => {
    if (error.name !== "TimeoutError") throw error;
    // A daemon that hangs, or a tunnel that has stalled, is silent too.
    await send("/revision");
  });
}

/** Resolves to why the token still works, if it does. */
async function revoke(token: string): Promise<ErrorJson | undefined> {
  const options = { token, timeoutMs: SIGN_OUT_TIMEOUT_MS };
  try {
    const me = await ask<MeJson>("/me", options);
    await send(`/tokens/${me.token}`, { ...options, method: "DELETE" });
    return undefined;
  } catch (cause) {
    return errorOf(cause).code === "unauthorized" ? undefined : errorOf(cause);
  }
}

export async function signIn(code: string): Promise<void> {
  const { token } = await (await fetchOk("/ui/login", { body: { code }, token: null })).json();
  const earlier = storedToken();
  storeToken(token);
  // The new token replaces the earlier one, which a later Sign out would therefore leave valid.
  if (earlier) void revoke(earlier);
}

/** `tokenId` is not known to a page that has never reached the daemon. */
export async function signOut(tokenId: string | null | undefined): Promise<void> {
  const token = storedToken();
  if (!token) return;
  const error = await revoke(token);
  if (!error) return forgetToken(token, { title: "You have signed out." });
  const how = tokenId
    ? `run \`hotdesk token revoke ${tokenId}\``
    : "find its ID with `hotdesk token list`, and run `hotdesk token revoke ID`";
  forgetToken(token, {
    title: "This browser is signed out, but its token was not revoked.",
    warning: `${error.message} The browser has deleted the token, but a copy of it would work until it expires. To revoke it, ${how}.`,
  });
}

export const workloadPath = (id: string, rest = ""): string => `/workloads/${encodeURIComponent(id)}${rest}`;
