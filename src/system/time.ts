import { setTimeout as delay } from "node:timers/promises";

export const DAY_MS = 86_400_000;

/** The kernel's clock, which all processes share. */
export function monotonicMs(): number {
  const time = process.hrtime();
  return time[0] * 1000 + Math.floor(time[1] / 1e6);
}

let offsetMs = Date.now() - monotonicMs();

/** Starts at the wall clock's time, and then ignores its jumps and any time spent suspended. */
export const nowMs = (): number => monotonicMs() + offsetMs;

/** Lets an earlier process of the same boot decide where `nowMs` starts, so that its times stay true. */
export function anchorClock(choose: (proposedOffsetMs: number) => number): void {
  offsetMs = choose(offsetMs);
}

/** How far the wall clock has come apart from `nowMs`. Rounded, so that a time always prints alike. */
export const wallOffsetMs = (): number => Math.round((Date.now() - nowMs()) / 1000) * 1000;

/** `setTimeout` fires at once when given more than about 24 days. */
export const timerMs = (ms: number): number => Math.max(0, Math.min(ms, 2 ** 31 - 1));

/** Resolves early, and quietly, on abort. */
export const sleep = (ms: number, signal?: AbortSignal): Promise<void> =>
  delay(timerMs(ms), undefined, { signal }).catch(() => undefined);

/** Asks often at first and then less: the answer is late by at most a twentieth of the time waited. */
export async function pollUntil(
  isDone: () => boolean | Promise<boolean>,
  { timeoutMs = Infinity, signal }: { timeoutMs?: number; signal?: AbortSignal },
): Promise<boolean> {
  const startMs = nowMs();
  while (!signal?.aborted) {
    if (await isDone()) return true;
    const waitedMs = nowMs() - startMs;
    if (waitedMs >= timeoutMs) break;
    await sleep(Math.min(Math.max(2, waitedMs / 20), 500, timeoutMs - waitedMs), signal);
  }
  return false;
}

export function iso(wallMs: number): string;
export function iso(wallMs: number | null): string | null;
export function iso(wallMs: number | null): string | null {
  return wallMs === null ? null : new Date(wallMs).toISOString();
}
