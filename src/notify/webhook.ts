/** One try at posting one event to a webhook. It loads little, as a process of a user's own runs it too. */

import { once } from "node:events";
import { request as httpRequest, type IncomingMessage } from "node:http";
import { messageOf } from "../core/problem.js";

export interface Failure {
  cause: string;
  /** To try again at once would be of no use. */
  permanent: boolean;
}

/** The exit code of `webhook-process.ts` after a permanent failure. */
export const FAILED_FOR_GOOD = 64;

export interface Posting {
  url: string;
  headers: Record<string, string>;
  body: string;
}

/** Resolves to nothing once the webhook has confirmed it. */
export async function post(
  { url, headers, body }: Posting,
  signal?: AbortSignal,
): Promise<Failure | undefined> {
  try {
    const send = url.startsWith("https:") ? (await import("node:https")).request : httpRequest;
    const request = send(url, { method: "POST", headers, agent: false, ...(signal && { signal }) });
    request.on("error", () => undefined).end(body);
    const [{ statusCode = 0 }] = (await once(request, "response")) as [IncomingMessage];
    // The status is the answer, and its body may never end.
    request.destroy();
    if (statusCode < 300) return undefined;
    const advice = statusCode < 400 ? ", and redirects are not followed" : "";
    const permanent = statusCode < 500 && statusCode !== 408 && statusCode !== 429;
    return { cause: `it answered ${statusCode}${advice}`, permanent };
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    return { cause: `it cannot be reached (${code ?? messageOf(error)})`, permanent: false };
  }
}
