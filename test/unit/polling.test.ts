import { expect, test, vi } from "vitest";
import { pollUntil } from "../../src/system/time.js";

const clock = vi.hoisted(() => ({ ms: 0 }));
vi.mock("node:timers/promises", () => ({
  setTimeout: async (ms) => {
    clock.ms += Math.trunc(ms);
  },
}));
vi.spyOn(process, "hrtime").mockImplementation(() => [0, clock.ms * 1e6]);

/** When it asks, of something that is done at `doneAtMs`. */
async function poll(doneAtMs, options = {}) {
  clock.ms = 0;
  const askedAtMs = [];
  const isDone = await pollUntil(() => askedAtMs.push(clock.ms) && clock.ms >= doneAtMs, options);
  return { isDone, askedAtMs };
}

test.for([
  [0, 0],
  [15, 2],
  [200, 10],
  [4000, 200],
  [600_000, 500],
])("what is done after %i ms is noticed at most %i ms late", async ([doneAtMs, lateMs]) => {
  const { isDone, askedAtMs } = await poll(doneAtMs);
  expect(isDone).toBe(true);
  expect(askedAtMs.at(-1) - doneAtMs).toBeLessThanOrEqual(lateMs);
});

test("the pauses grow from 2 ms to 500 ms", async () => {
  const { askedAtMs } = await poll(60_000);
  const pausesMs = askedAtMs.slice(1).map((atMs, nth) => atMs - askedAtMs[nth]);
  expect(pausesMs).toEqual(pausesMs.toSorted((a, b) => a - b));
  expect([pausesMs[0], pausesMs.at(-1)]).toEqual([2, 500]);
});

test("it asks a last time when its time is up, and not at all once it is called off", async () => {
  const { isDone, askedAtMs } = await poll(Infinity, { timeoutMs: 1234 });
  expect([isDone, askedAtMs.at(-1)]).toEqual([false, 1234]);
  expect(await poll(0, { signal: AbortSignal.abort() })).toEqual({ isDone: false, askedAtMs: [] });
});
