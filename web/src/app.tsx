/** The frame: who is signed in, whether the daemon answers, and which view is shown. */
import { useEffect, useRef, useState } from "preact/hooks";
import type { ErrorJson, MeJson, StatusJson } from "../../src/api/answers.js";
import { signOut } from "./api.js";
import { LiveContext, useAnswer, useRevision } from "./live.js";
import { Notices } from "./parts/notices.js";
import { Empty, Failure, Loading, Prose } from "./parts/states.js";
import { type Route, useRoute } from "./route.js";
import { useSignIn } from "./sign-in.js";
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
  const { token, signOut: why } = useSignIn();
  // A link that was refused matters only until someone signs in or out.
  const isRefusalCurrent = useRef(true);
  if (token !== null) {
    isRefusalCurrent.current = false;
    return <Frame key={token} />;
  }
  const shown = isRefusalCurrent.current ? refusal : undefined;
  return (
    <main class="gate">
      <Brand />
      <Empty title={shown?.message ?? why?.title ?? "You are not signed in."}>
        {shown?.code === "forbidden" && <Prose text={`${shown.hint} `} />}
        <Prose text="To sign in, run `hotdesk ui` on the GPU machine and open the link that it prints. A sign-in lasts for a week." />
      </Empty>
      {why?.warning && !shown && (
        <p class="notice" role="alert">
          <Prose text={why.warning} />
        </p>
      )}
    </main>
  );
}

function SignOutButton({ me }: { me: MeJson | undefined }) {
  const [isBusy, setIsBusy] = useState(false);
  const press = () => {
    if (!isBusy) void signOut(me?.token);
    setIsBusy(true);
  };
  return (
    <button type="button" class="quiet" data-action aria-disabled={isBusy} onClick={press}>
      Sign out
    </button>
  );
}

function View({ view, id, query }: Route) {
  if (view === "timeline") return <Timeline query={query} />;
  if (view === "models") return <Models />;
  if (view === "jobs") return id ? <RecordView key={id} id={id} /> : <Jobs query={query} />;
  return <Now />;
}

function Frame() {
  const route = useRoute();
  const { revision, refresh, hasTime } = useRevision();
  const { answer: me } = useAnswer<MeJson>("/me", revision);
  const { answer: status, error } = useAnswer<StatusJson>(
    `/status?max_queued=${QUEUED_SHOWN}&fold_arrays=true`,
    revision,
  );
  const main = useRef<HTMLElement>(null);
  const title = Object.entries(VIEWS).find(([view]) => view === route.view)?.[1] ?? VIEWS.now;
  useEffect(() => {
    document.title = `${title} · hotdesk`;
    // The link that led here is gone, and the keyboard must not be left at the top of the page.
    if (route.id) main.current?.focus();
  }, [title, route.id]);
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
        <span class="who">
          <span class={error ? "dot away" : "dot"} role="img" aria-label={error ? "Disconnected" : "Live"} />
          <bdi>{me?.user}</bdi>
          {me?.system_wide && me.scope === "admin" && <span class="tag">admin</span>}
          <SignOutButton me={me} />
        </span>
      </header>
      <main ref={main} tabIndex={-1}>
        {error && (
          <Failure
            error={error}
            more={`This page keeps trying to connect.${status ? " The figures below may be out of date." : ""}`}
          />
        )}
        {me && status && hasTime ? (
          <LiveContext.Provider value={{ me, status, revision, refresh }}>
            <div class={error ? "page stale" : "page"}>
              <Notices />
              <View {...route} />
            </div>
          </LiveContext.Provider>
        ) : (
          !error && <Loading what="the dashboard" />
        )}
      </main>
    </>
  );
}
