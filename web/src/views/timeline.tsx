import { useState } from "preact/hooks";
import type { TimelineJson } from "../../../src/api/answers.js";
import type { UsageJson } from "../../../src/api/schemas/usage.js";
import { axisMarks } from "../axis-marks.js";
import { useTick } from "../clock.js";
import { formatSpan, formatTime, percent } from "../format.js";
import { useAnswer, useLive } from "../live.js";
import { Chart } from "../parts/chart.js";
import { Await, Empty, Prose } from "../parts/states.js";
import { Usage } from "../parts/usage.js";
import { Legend } from "../parts/workload.js";
import { setQuery } from "../route.js";

const HOUR_MS = 3_600_000;
/** For each range, the time between two marks of the axis. */
const RANGES: Record<string, number> = {
  "1h": HOUR_MS / 4,
  "6h": HOUR_MS,
  "24h": 4 * HOUR_MS,
  "7d": 24 * HOUR_MS,
  "30d": 120 * HOUR_MS,
};
const REDRAW_MS = 30_000;

function Axis({ from, to, everyMs }: { from: number; to: number; everyMs: number }) {
  const format =
    everyMs >= 24 * HOUR_MS
      ? ({ month: "short", day: "numeric" } as const)
      : ({ hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const);
  return (
    <div class="axis" aria-hidden="true">
      {axisMarks(from, to, everyMs).map((at) => (
        <span key={at} style={{ left: percent(at - from, to - from) }}>
          {new Date(at).toLocaleString([], format)}
        </span>
      ))}
    </div>
  );
}

function Charts({ timeline, everyMs }: { timeline: TimelineJson; everyMs: number }) {
  const { me } = useLive();
  const [pointed, setPointed] = useState<{ uuid: string; step: number }>();
  const { gpus, steps } = timeline;
  const [from, to] = [Date.parse(timeline.from), Date.parse(timeline.to)];
  if (gpus.length === 0)
    return (
      <Empty title="No GPU was found.">
        <Prose text="If this machine has one, `hotdesk doctor` says why hotdesk cannot see it." />
      </Empty>
    );
  if (gpus.every(({ holders, foreign_mib }) => holders.length === 0 && !foreign_mib.some(Boolean)))
    return (
      <Empty title="No GPU was used in this time.">
        Choose a longer range, or come back after something has run.
      </Empty>
    );
  const recordedMs = 1000 * Math.max(...gpus.map(({ average }) => average?.recorded_seconds ?? 0));
  return (
    <div class="lanes">
      {gpus.map((card) => (
        <Chart
          key={card.uuid}
          card={card}
          steps={steps}
          showsOwners={me.system_wide}
          pointed={
            pointed && {
              step: pointed.step,
              isHere: pointed.uuid === card.uuid,
              when: formatTime(from + ((pointed.step + 0.5) * (to - from)) / steps),
            }
          }
          point={(step) => setPointed(step === undefined ? undefined : { uuid: card.uuid, step })}
        />
      ))}
      <Axis from={from} to={to} everyMs={everyMs} />
      <p class="soft small">
        The height of a band is its VRAM, and the strip below each GPU shows how busy the GPU was. The
        percentages are averages over{" "}
        {recordedMs < 0.99 * (to - from)
          ? `the ${formatSpan(recordedMs)} for which hotdesk has records`
          : "the whole range"}
        .
      </p>
    </div>
  );
}

export function Timeline({ query }: { query: URLSearchParams }) {
  const since = Object.keys(RANGES).find((range) => range === query.get("since")) ?? "24h";
  const revision = useTick(REDRAW_MS);
  const timeline = useAnswer<TimelineJson>(`/timeline?since=${since}`, revision);
  const { answer: usage } = useAnswer<UsageJson>(`/usage?since=${since}`, revision);
  const everyMs = (answer: TimelineJson) =>
    timeline.isStale ? Date.parse(answer.to) - Date.parse(answer.from) : (RANGES[since] ?? HOUR_MS);
  return (
    <>
      <div class="line heading">
        <h1>Timeline</h1>
        <fieldset class="ranges" aria-label="How far back">
          {Object.keys(RANGES).map((range) => (
            <button
              key={range}
              type="button"
              aria-pressed={range === since}
              onClick={() => setQuery({ since: range })}
            >
              {range}
            </button>
          ))}
        </fieldset>
        <Legend />
      </div>
      <section class={timeline.isStale ? "panel stale" : "panel"}>
        <Await asked={timeline} what="the timeline">
          {(answer) => <Charts timeline={answer} everyMs={everyMs(answer)} />}
        </Await>
      </section>
      {usage && <Usage {...usage} />}
    </>
  );
}
