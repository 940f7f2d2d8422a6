/** The daemon's time. Countdowns go by it, as the browser's own clock may be wrong. */
import { useEffect, useState } from "preact/hooks";

/** A smaller difference is the network's delay, and would make countdowns jitter. */
const TOLERANCE_MS = 1000;

let offsetMs = 0;

export const daemonNow = (): number => performance.now() + offsetMs;

export function setDaemonTime(time: string): void {
  const errorMs = Date.parse(time) - daemonNow();
  // An answer can only be late, so a time that is ahead of ours is always the better one.
  if (errorMs > 0 || errorMs < -TOLERANCE_MS) offsetMs += errorMs;
}

/** A count that goes up once in each period, while the tab is visible. With no period it stands still. */
export function useTick(periodMs: number | undefined): number {
  const [count, setCount] = useState(0);
  useEffect(() => {
    if (periodMs === undefined) return;
    const tick = () => document.hidden || setCount((old) => old + 1);
    const timer = setInterval(tick, periodMs);
    document.addEventListener("visibilitychange", tick);
    return () => {
      clearInterval(timer);
      document.removeEventListener("visibilitychange", tick);
    };
  }, [periodMs]);
  return count;
}

/** The time, with a render each second, for countdowns. */
export function useNow(): number {
  useTick(1000);
  return daemonNow();
}
