import { type Ask, EngineRefusal } from "../../engines/engine.js";
import type { Pool } from "../../system/http-pool.js";
import { timerMs } from "../../system/time.js";

const MAX_ANSWER_CHARACTERS = 4 * 2 ** 20;
const QUOTED_CHARACTERS = 300;

export const pathAt = (url: URL, path: string): string => (url.pathname === "/" ? path : url.pathname + path);

/** A client for hotdesk's own calls to an engine, which do not count as requests. */
export function engineClientOf(
  {
    pool,
    url,
    key: given,
    ownKey,
  }: { pool: Pool; url: URL; key?: string | undefined; ownKey?: string | undefined },
  timeoutMs: number,
  signal?: AbortSignal,
): Ask {
  const key = given ?? ownKey;
  return async (method, path, json) => {
    const { statusCode, body } = await pool.request({
      method,
      signal,
      path: pathAt(url, path),
      idempotent: false,
      headersTimeout: timerMs(timeoutMs),
      bodyTimeout: timerMs(timeoutMs),
      headers: {
        ...(json !== undefined && { "content-type": "application/json" }),
        ...(key && { authorization: `Bearer ${key}` }),
      },
      body: json === undefined ? null : JSON.stringify(json),
    });
    let text = "";
    const decoder = new TextDecoder();
    for await (const chunk of body) {
      text += decoder.decode(chunk, { stream: true });
      if (text.length > MAX_ANSWER_CHARACTERS) break;
    }
    if (statusCode < 300) return text;
    const message = `${method} ${path} answered ${statusCode} ${text.slice(0, QUOTED_CHARACTERS)}`;
    throw new EngineRefusal(message.trim(), statusCode);
  };
}
