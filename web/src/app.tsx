/** The frame: who is logged in, whether the daemon answers, and which view is shown. */
import { useEffect, useRef, useState } from "preact/hooks";
import type { ErrorJson, MeJson, StatusJson } from "../../src/api/answers.js";
import { ask, forgetToken, hasToken } from "./api.js";
import { LiveContext, useAnswer, useRevision } from "./live.js";
import { Notices } from "./parts/notices.js";
import { Empty, Failure, Loading, Prose } from "./parts/states.js";
import { type Route, useRoute } from "./route.js";
import { Jobs } from "./views/jobs.js";
import { Models } from "./views/models.js";
import { Now } from "./views/now.js";
import { RecordView } from "./views/record.js";
import { Timeline } from "./views/timeline.js";

const VIEWS = { now: "Now", timeline: "Timeline", models: "Models", jobs: "Jobs" };
const QUEUED_SHOWN = 25;

const Brand = () => (
  <span class="brand">
    <img src="/ui/icon.svg" alt="" width="22" height="22" />
    hotdesk
  </span>
);

export function App({ refusal }: { refusal: ErrorJson | undefined }) {
  const [signOutReason, setSignOutReason] = useState(
    hasToken() ? undefined : (refusal?.message ?? "You are not signed in."),
  );
  const leave = (why: string) => {
    forgetToken();
    setSignOutReason(why);
  };
  if (signOutReason === undefined) return <Frame leave={leave} />;
  return (
    <main class="gate">
      <Brand />
      <Empty title={signOutReason}>
        {refusal?.code === "forbidden" && <Prose text={`${refusal.hint} `} />}
        <Prose text="Run `hotdesk ui` on the GPU machine, and open the link that it prints. It signs this browser in as you, for a week." />
      </Empty>
    </main>
  );
}

function View({ view, id, query }: Route) {
  if (view === "timeline") return <Timeline query={query} />;
  if (view === "models") return <Models />;
  if (view === "jobs") return id ? <RecordView key={id} id={id} /> : <Jobs query={query} />;
  return <Now />;
}

function Frame({ leave }: { leave(why: string): void }) {
  const route = useRoute();
  const { revision, progress } = useRevision();
  const { answer: me } = useAnswer<MeJson>("/me", revision);
  const { answer: status, error } = useAnswer<StatusJson>(`/status?max_queued=${QUEUED_SHOWN}`, revision);
  const main = useRef<HTMLElement>(null);
  const title = VIEWS[route.view as keyof typeof VIEWS] ?? VIEWS.now;
  useEffect(() => {
    if (error?.code === "unauthorized") leave("Your sign-in has ended.");
  });
  useEffect(() => {
    document.title = `${title} · hotdesk`;
    // The link that led here is gone, and the keyboard must not be left at the top of the page.
    if (route.id) main.current?.focus();
  }, [title, route.id]);
  const signOut = () =>
    ask(`/tokens/${me?.token}`, { method: "DELETE" })
      .catch(() => undefined)
      .then(() => leave("You have signed out."));
  return (
    <>
      <header>
        <Brand />
        <nav aria-label="Views">
          {Object.entries(VIEWS).map(([view, label]) => (
            <a key={view} href={`#/${view}`} aria-current={label === title && "page"}>
              {label}
            </a>
          ))}
        </nav>
        {me && (
          <span class="who">
            <span
              class={error ? "dot away" : "dot"}
              role="img"
              aria-label={error ? "Disconnected" : "Live"}
            />
            <bdi>{me.user}</bdi>
            {me.system_wide && me.scope === "admin" && <span class="tag">admin</span>}
            <button type="button" class="quiet" onClick={signOut}>
              Sign out
            </button>
          </span>
        )}
      </header>
      <main ref={main} tabIndex={-1}>
        {error && (
          <Failure
            error={error}
            more={`This page keeps trying${status ? ", and shows what it last knew" : ""}.`}
          />
        )}
        {me && status ? (
          <LiveContext.Provider value={{ me, status, revision, progress }}>
            <div class={error ? "page stale" : "page"}>
              <Notices />
              <View {...route} />
            </div>
          </LiveContext.Provider>
        ) : (
          !error && <Loading what="the ledger" />
        )}
      </main>
    </>
  );
}
