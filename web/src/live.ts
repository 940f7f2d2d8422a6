/** Keeps the page up to date: the event stream says when, and each view then asks for what it shows. */
import { createContext } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import type { ErrorJson, MeJson, ProgressJson, StatusJson } from "../../src/api/answers.js";
import { ask, errorOf, eventsOf, send, sleep } from "./api.js";
import { throttled } from "./throttle.js";

/** The page also polls, as memory use changes without an event. */
const PERIOD_MS = 5000;
const LEAST_GAP_MS = 300;
const RECONNECT_MS = 1500;

export interface Live {
  me: MeJson;
  status: StatusJson;
  /** Goes up whenever something may have changed. */
  revision: number;
  /** The latest progress event of each model, by name. */
  progress: ReadonlyMap<string, ProgressJson>;
}

export const LiveContext = createContext<Live | null>(null);
export const useLive = (): Live => useContext(LiveContext) as Live;

export const mayManage = ({ scope, user }: MeJson, { owner }: { owner: string }): boolean =>
  scope === "admin" || (scope === "submit" && user === owner);

function useIsVisible(): boolean {
  const [isVisible, setIsVisible] = useState(!document.hidden);
  useEffect(() => {
    const update = () => setIsVisible(!document.hidden);
    document.addEventListener("visibilitychange", update);
    return () => document.removeEventListener("visibilitychange", update);
  }, []);
  return isVisible;
}

/** A hidden tab disconnects: a browser has few connections for one address, and each poll reads the cards. */
export function useRevision(): Pick<Live, "revision" | "progress"> {
  const [revision, setRevision] = useState(0);
  const [progress] = useState(() => new Map<string, ProgressJson>());
  const isVisible = useIsVisible();
  useEffect(() => {
    if (!isVisible) return;
    const leaving = new AbortController();
    const bump = throttled(() => setRevision((count) => count + 1), LEAST_GAP_MS);
    const listen = async () => {
      const response = await send("/events?changes=true", { signal: leaving.signal });
      bump();
      for await (const { event, data } of eventsOf(response)) {
        const step = data as ProgressJson;
        for (const about of event === "progress" ? [step, step.for] : [])
          if (about?.kind === "model") progress.set(about.name, step);
        bump();
      }
    };
    void (async () => {
      while (!leaving.signal.aborted) {
        await listen().catch(() => undefined);
        bump();
        await sleep(RECONNECT_MS);
      }
    })();
    const timer = setInterval(bump, PERIOD_MS);
    return () => {
      leaving.abort();
      clearInterval(timer);
    };
  }, [isVisible, progress]);
  return { revision, progress };
}

export interface Fetched<T> {
  /** The last answer, which stays through an error, and while the next path's is on its way. */
  answer?: T | undefined;
  error?: ErrorJson | undefined;
  isStale: boolean;
}

/** Asks again at each `revision`, one request at a time. */
export function useAnswer<T>(path: string, revision: number): Fetched<T> {
  const [got, setGot] = useState<{ path?: string; answer?: T | undefined; error?: ErrorJson }>({});
  const request = useRef({ path, isBusy: false, isWanted: false }).current;
  useEffect(() => {
    Object.assign(request, { path, isWanted: true });
    if (request.isBusy) return;
    request.isBusy = true;
    void (async () => {
      while (request.isWanted) {
        const asked = request.path;
        request.isWanted = false;
        await ask<T>(asked, { signal: AbortSignal.timeout(3 * PERIOD_MS) }).then(
          (answer) => setGot({ path: asked, answer }),
          (error) =>
            setGot((old) => ({
              path: asked,
              answer: old.path === asked ? old.answer : undefined,
              error: errorOf(error),
            })),
        );
      }
      request.isBusy = false;
    })();
  }, [path, revision, request]);
  return { answer: got.answer, error: got.error, isStale: got.path !== path };
}

/** The time, with a render each second, for countdowns. */
export function useNow(): number {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => tick((count) => count + 1), 1000);
    return () => clearInterval(timer);
  }, []);
  return Date.now();
}
