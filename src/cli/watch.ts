/** `status --watch`: draws it again whenever something happens, and in between for its countdowns. */
import { type HotdeskError, isUnreachable, type Transport } from "../client/transport.js";
import { sleep } from "../system/time.js";
import { plain } from "./output.js";

const PERIOD_MS = 2000;
/** Many events at once make one picture. */
const LEAST_GAP_MS = 200;
const [HOME, REST_OF_LINE, REST_OF_SCREEN] = ["\x1b[H", "\x1b[K", "\x1b[J"];

function redraw(text: string): void {
  const { rows, columns } = process.stdout;
  const lines = plain(text)
    .split("\n")
    .slice(0, Math.max(1, (rows || Infinity) - 1));
  const fitted = lines.map((line) => [...line].slice(0, (columns || Infinity) - 1).join("") + REST_OF_LINE);
  process.stdout.write(`${HOME}${fitted.join("\n")}\n${REST_OF_SCREEN}`);
}

/** Into a pipe, and as JSON (with no `render`), it prints only what differs from the last. */
export async function watch<T>(
  daemon: Transport,
  ask: () => Promise<T>,
  render?: (value: T) => string,
): Promise<never> {
  const picture = () => ask().then(render ?? JSON.stringify);
  const away = (error: HotdeskError) =>
    render ? `${error.message} Waiting for it.` : JSON.stringify({ error: error.detail });
  const isScreen = process.stdout.isTTY && render !== undefined;
  const draw = (text: string) =>
    isScreen ? redraw(text) : process.stdout.write(`${plain(text)}\n${render ? "\n" : ""}`);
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
