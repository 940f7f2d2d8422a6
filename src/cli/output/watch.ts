/** `status --watch`: redraws at each event, and in between for the countdowns. */
import { type HotdeskError, isUnreachable } from "../../client/errors.js";
import type { Transport } from "../../client/transport.js";
import { sleep } from "../../system/time.js";
import { printable } from "./print.js";

const PERIOD_MS = 2000;
/** A burst of events causes one redraw. */
const LEAST_GAP_MS = 200;
const [HOME, CLEAR_LINE, CLEAR_REST] = ["\x1b[H", "\x1b[2K", "\x1b[J"];
/** The terminal cuts long lines itself, as it knows best how wide they are. */
const [NO_WRAP, WRAP] = ["\x1b[?7l", "\x1b[?7h"];

function redraw(text: string): void {
  const height = Math.max(1, (process.stdout.rows || Infinity) - 1);
  const lines = printable(text).split("\n").slice(0, height);
  const screen = lines.map((line) => `${CLEAR_LINE}${line}\n`).join("");
  process.stdout.write(`${HOME}${NO_WRAP}${screen}${CLEAR_REST}${WRAP}`);
}

/** To a pipe, or as JSON (with no `render`), an answer is printed only if it differs from the last. */
export async function watch<T>(daemon: Transport, ask: () => Promise<T>, render?: (value: T) => string) {
  const picture = () => ask().then(render ?? JSON.stringify);
  const away = (error: HotdeskError) =>
    render ? `${error.message} Waiting for it to come back.` : JSON.stringify({ error: error.detail });
  const isScreen = process.stdout.isTTY && render !== undefined;
  const draw = (text: string) =>
    isScreen ? redraw(text) : process.stdout.write(`${printable(text)}\n${render ? "\n" : ""}`);
  let last = await picture();
  draw(last);
  let news = new AbortController();
  void (async () => {
    for (;;) {
      try {
        for await (const _ of await daemon.events("GET", "/events?changes=true")) news.abort();
      } catch {
        await sleep(PERIOD_MS);
      }
    }
  })();
  for (;;) {
    await sleep(LEAST_GAP_MS);
    await sleep(PERIOD_MS - LEAST_GAP_MS, news.signal);
    news = new AbortController();
    const text = await picture().catch((error) =>
      isUnreachable(error) ? away(error) : Promise.reject(error),
    );
    if (text !== last || isScreen) draw(text);
    last = text;
  }
}
