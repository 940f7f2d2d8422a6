import type { DetailsJson, WhyJson } from "../../../src/api/answers.js";
import { shellWord } from "../../../src/common/format.js";
import { workloadPath } from "../api.js";
import { useNow } from "../clock.js";
import { formatMib, formatSpan, formatTime, percent, placeOf, ranFor } from "../format.js";
import { useAnswer, useLive } from "../live.js";
import { Log } from "../parts/log.js";
import { Await, Prose } from "../parts/states.js";
import { State } from "../parts/workload.js";
import { Extend, Park, Stop } from "../parts/workload-actions.js";

function Peak({
  label,
  peak,
  claim,
  kind,
}: {
  label: string;
  peak: number | null;
  claim: number | null;
  kind: string;
}) {
  if (!claim && !peak) return null;
  return (
    <div class={kind}>
      <div class="line">
        <h3>{label}</h3>
        <span class="end">
          <strong>{peak === null ? "not measured" : formatMib(peak)}</strong>{" "}
          <span class="soft">of {formatMib(claim ?? 0)} asked for</span>
        </span>
      </div>
      <span class="share">
        <span style={{ width: percent(peak ?? 0, claim ?? 0) }} />
      </span>
    </div>
  );
}

/** The line of a failed job's log that best says why it failed. */
function Cause({ id }: { id: string }) {
  const cause = useAnswer<WhyJson>(workloadPath(id, "/why"), 0).answer?.cause;
  return cause ? <p class="notice bad cause">{cause}</p> : null;
}

function Details({ record }: { record: DetailsJson }) {
  const { status } = useLive();
  const now = useNow();
  const { id, kind, claim, peak, attempts, link } = record;
  const facts = {
    Owner: record.owner,
    Project: record.project,
    Priority: record.priority || null,
    Where: placeOf(record, status) || null,
    Image: record.image,
    Parameters: Object.entries(record.params ?? {})
      .map(([name, value]) => `${name}=${value}`)
      .join(" "),
    Submitted: formatTime(record.created_at),
    "Run time": ranFor(record, now) || null,
    Ended: record.ended_at && formatTime(record.ended_at),
    "Ends in": record.expires_at && formatSpan(Date.parse(record.expires_at) - now),
    "Exit code": record.exit_code,
  };
  // The log is on this page.
  const advice = record.advice.filter((text) => !text.includes(`hotdesk logs ${id}`));
  const written = { Command: record.command?.map(shellWord).join(" "), Folder: record.cwd };
  return (
    <>
      <div class="line heading">
        <h1>
          <bdi>{record.name}</bdi>{" "}
          <span class="soft">
            {kind} #{id}
          </span>
        </h1>
        <State {...record} />
        <span class="end buttons">
          {link && <a href={link}>Open Jupyter</a>}
          <Extend workload={record} />
          <Park workload={record} />
          <Stop workload={record} />
        </span>
      </div>
      <section class="panel record">
        <p class="quoted">
          <Prose text={record.message} />
        </p>
        {record.reason === "failed" && <Cause id={id} />}
        {[record.warning, ...record.notes, ...advice].map(
          (text) =>
            text && (
              <p key={text} class="notice">
                <Prose text={text} />
              </p>
            ),
        )}
        <dl class="facts">
          {Object.entries({ ...facts, ...written }).map(
            ([label, value]) =>
              value != null &&
              value !== "" && (
                <div key={label} class={label in written ? "written" : ""}>
                  <dt>{label}</dt>
                  <dd>{value}</dd>
                </div>
              ),
          )}
        </dl>
        {record.started_at && (
          <div class="peaks">
            <Peak
              label="Peak VRAM"
              kind={kind}
              peak={peak.vram_mib}
              claim={claim.gpus ? claim.vram_mib : null}
            />
            <Peak label="Peak host memory" kind={kind} peak={peak.memory_mib} claim={claim.memory_mib} />
          </div>
        )}
      </section>
      {attempts.length > (record.state === "ended" ? 1 : 0) && (
        <section class="panel" aria-label="Attempts">
          <h2>Attempts</h2>
          <ul class="rows">
            {attempts.map(({ number, reason, exit_code, waited_seconds, ran_seconds }) => (
              <li key={number} class="line">
                <strong>{number}</strong>
                <State state="ended" reason={reason} />
                <span class="soft">
                  waited {formatSpan(waited_seconds * 1000)}, ran {formatSpan(ran_seconds * 1000)}
                  {exit_code !== null && `, exit code ${exit_code}`}
                </span>
              </li>
            ))}
          </ul>
        </section>
      )}
      {kind !== "reservation" && (
        <section class="panel" aria-label="Log">
          <h2>Log</h2>
          <Log id={id} isLive={record.state !== "ended"} />
        </section>
      )}
    </>
  );
}

export function RecordView({ id }: { id: string }) {
  const asked = useAnswer<DetailsJson>(workloadPath(id), useLive().revision);
  return (
    <Await asked={asked} what="the details">
      {(record) => <Details record={record} />}
    </Await>
  );
}
