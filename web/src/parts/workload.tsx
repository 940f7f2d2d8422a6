/** The ways in which a workload is named and marked, alike in every view. */
import type { WorkloadJson } from "../../../src/api/answers.js";
import { reasonText } from "../format.js";
import { recordLink } from "../route.js";

export const Name = ({ id, name, kind }: Pick<WorkloadJson, "id" | "name" | "kind">) => (
  <a class="name" href={recordLink(id)}>
    <span class={`swatch ${kind}`} role="img" aria-label={kind} />
    <bdi>{name}</bdi>
    <span class="soft">#{id}</span>
  </a>
);

const HARMLESS = [
  "cancelled",
  "evicted",
  "model_idle_timeout",
  "session_idle_timeout",
  "session_max_lifetime_exceeded",
];
const TONES: Record<string, string> = {
  running: "good",
  completed: "good",
  starting: "busy",
  stopping: "busy",
  parked: "warn",
  stuck: "bad",
};

export function State({ state, reason }: { state: string; reason?: string | null }) {
  const word = state === "ended" && reason ? reason : state;
  const tone = TONES[word] ?? (state === "ended" && !HARMLESS.includes(word) ? "bad" : "");
  return <span class={`tag ${tone}`}>{reasonText(word)}</span>;
}

export const Legend = () => (
  <ul class="legend">
    {["model", "job", "session", "reservation"].map((kind) => (
      <li key={kind}>
        <span class={`swatch ${kind}`} />
        {kind}
      </li>
    ))}
    <li>
      <span class="swatch foreign" />
      foreign <span class="wide">(not started by hotdesk)</span>
    </li>
    <li class="apart">
      <span class="swatch plain" />
      in use
    </li>
    <li>
      <span class="swatch plain unused" />
      leased but unused
    </li>
  </ul>
);
