import type { RequestLogJson } from "../../../src/api/answers.js";
import { formatDuration } from "../../../src/common/format.js";
import { daemonNow, useTick } from "../clock.js";
import { formatSpan, reasonText } from "../format.js";
import { useAnswer, useLive } from "../live.js";
import { Await, Empty } from "./states.js";

const SHOWN = 20;
/** A request to a loaded model is no event of the daemon's. */
const REFRESH_MS = 1000;
const CLIENT_LEFT = 499;

type Request = RequestLogJson["requests"][number];

const secondsText = (seconds: number): string =>
  seconds >= 1 && seconds < 60 ? `${seconds.toFixed(1)}s` : formatDuration(seconds * 1000);

function Outcome({ status, error }: Request) {
  if (status < 400) return <span class="tag good">ok</span>;
  if (status === CLIENT_LEFT) return <span class="tag">client left</span>;
  return (
    <span class="tag bad">
      {status} <span class="wide">{error && reasonText(error)}</span>
    </span>
  );
}

function Table({ requests }: RequestLogJson) {
  const showsUsers = requests.some(({ user }) => user);
  return (
    <table>
      <thead>
        <tr>
          <th class="grows">Model</th>
          {showsUsers && <th class="wide">User</th>}
          <th class="wide">Route</th>
          <th>Result</th>
          <th class="wide figure">Arrived</th>
          <th class="wide figure">Waited</th>
          <th class="figure">Took</th>
          <th class="wide figure">Tokens in</th>
          <th class="wide figure">Tokens out</th>
          <th class="figure">Tokens/s</th>
        </tr>
      </thead>
      <tbody>
        {requests.map((request, nth) => {
          const { model, fallback, wait_seconds, load_seconds } = request;
          const waited = wait_seconds + load_seconds;
          return (
            <tr key={nth}>
              <td class="shrinks">
                <bdi class="name">{model}</bdi>{" "}
                {fallback && (
                  <span class="soft small">
                    {fallback === "cpu" ? "on the CPU" : `answered by ${fallback}`}
                  </span>
                )}
              </td>
              {showsUsers && <td class="wide">{request.user}</td>}
              <td class="wide soft">{request.route}</td>
              <td>
                <Outcome {...request} />
              </td>
              <td class="wide figure soft">{formatSpan(daemonNow() - Date.parse(request.at))} ago</td>
              <td class="wide figure">{waited > 0 ? secondsText(waited) : "–"}</td>
              <td class="figure">{secondsText(request.seconds)}</td>
              <td class="wide figure">{request.input_tokens?.toLocaleString() ?? "–"}</td>
              <td class="wide figure">{request.output_tokens?.toLocaleString() ?? "–"}</td>
              <td class="figure">{request.tokens_per_second?.toFixed(1) ?? "–"}</td>
            </tr>
          );
        })}
      </tbody>
    </table>
  );
}

export function Requests() {
  const { me } = useLive();
  const asked = useAnswer<RequestLogJson>(`/requests?limit=${SHOWN}`, useTick(REFRESH_MS));
  return (
    <section class="panel" aria-label="Recent requests">
      <h2>Recent requests</h2>
      <Await asked={asked} what="the requests">
        {({ requests }) =>
          requests.length > 0 ? (
            <Table requests={requests} />
          ) : (
            <Empty title="There are no requests to show.">
              {me.system_wide && me.scope !== "admin"
                ? "You see only the requests that were sent with a token of yours."
                : "A request to a model is listed here once it has been answered."}
            </Empty>
          )
        }
      </Await>
    </section>
  );
}
