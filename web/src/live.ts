/** Keeps the page up to date: it polls for whether anything has happened, and each view then asks for what it shows. */
import { createContext } from "preact";
import { useCallback, useContext, useEffect, useRef, useState } from "preact/hooks";
import type { ErrorJson, MeJson, RevisionJson, StatusJson } from "../../src/api/answers.js";
import { ask, errorOf } from "./api.js";
import { setDaemonTime, useTick } from "./clock.js";
import { pollWhileVisible } from "./poll.js";

const POLL_MS = 500;
/** Memory use changes without an event. Each refresh reads the GPUs, so a hidden tab makes none. */
const REFRESH_MS = 5000;
const RETRY_MS = 1000;

export interface Live {
  me: MeJson;
  status: StatusJson;
  /** Goes up whenever something may have changed. */
  revision: number;
  refresh(): void;
}

export const LiveContext = createContext<Live | null>(null);
export const useLive = (): Live => useContext(LiveContext) as Live;

export const mayManage = ({ scope, user }: MeJson, { owner }: { owner: string }): boolean =>
  scope === "admin" || (scope === "submit" && user === owner);

/** `hasTime` is set once the daemon has told its time. */
export function useRevision(): Pick<Live, "revision" | "refresh"> & { hasTime: boolean } {
  const [changes, setChanges] = useState(0);
  const [hasTime, setHasTime] = useState(false);
  const refresh = useCallback(() => setChanges((count) => count + 1), []);
  useEffect(() => {
    let last: string | undefined;
    const note = (revision: string) => {
      if (revision !== last) refresh();
      last = revision;
    };
    const poll = () =>
      ask<RevisionJson>("/revision").then(
        ({ revision, at }) => {
          setDaemonTime(at);
          setHasTime(true);
          note(revision);
        },
        (error) => note(errorOf(error).code),
      );
    return pollWhileVisible(poll, POLL_MS);
  }, [refresh]);
  return { revision: changes + useTick(REFRESH_MS), refresh, hasTime };
}

export interface Fetched<T> {
  /** The last answer, which stays through an error, and while the next path's is on its way. */
  answer?: T | undefined;
  error?: ErrorJson | undefined;
  isStale: boolean;
}

/** Asks again at each `revision`, and for as long as the daemon does not answer, one request at a time. With no path it asks nothing. */
export function useAnswer<T>(path: string | undefined, revision: number | string): Fetched<T> {
  const [got, setGot] = useState<{ path?: string; answer?: T | undefined; error?: ErrorJson }>({});
  const request = useRef<{ wanted?: string | undefined; isBusy: boolean }>({ isBusy: false }).current;
  const retries = useTick(got.error?.code === "daemon_unreachable" ? RETRY_MS : undefined);
  useEffect(() => {
    request.wanted = path;
    if (request.isBusy) return;
    request.isBusy = true;
    void (async () => {
      while (request.wanted) {
        const asked = request.wanted;
        request.wanted = undefined;
        await ask<T>(asked).then(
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
  }, [path, revision, retries, request]);
  return path ? { answer: got.answer, error: got.error, isStale: got.path !== path } : { isStale: false };
}
