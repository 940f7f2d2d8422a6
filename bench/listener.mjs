// Reads event streams, and notes how late each chunk is.
import { request } from "node:http";
import { chatRequest, PATH } from "./upstream.mjs";

export const openStream = (url, query, onResponse) =>
  request(`${url}${PATH}?${query}`, { method: "POST", agent: false }, onResponse).end(
    chatRequest(200, { stream: true }),
  );

/** Resolves to how many chunks came in their order. Each one's delay, in ms, is added to `delays`. */
export function listen(url, { everyMs, count, delays, signal }) {
  return new Promise((resolve) => {
    let [next, rest] = [0, ""];
    const sent = openStream(url, `every=${everyMs}&count=${count}`, (response) => {
      response.setEncoding("latin1").on("data", (chunk) => {
        const nowMs = performance.timeOrigin + performance.now();
        const events = (rest + chunk).split("\n\n");
        rest = events.pop();
        for (const event of events) {
          const [, nth, at] = event.match(/"nth":(\d+),"at":([\d.]+)/) ?? [];
          if (Number(nth) !== next) continue;
          next += 1;
          delays.push(nowMs - at);
        }
      });
    });
    sent.on("error", () => {}).on("close", () => resolve(next));
    signal?.addEventListener("abort", () => sent.destroy());
  });
}
