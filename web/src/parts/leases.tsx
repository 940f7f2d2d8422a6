/** The lists of the Now view: what runs, what is parked, and what waits. */
import { useState } from "preact/hooks";
import type { WorkloadJson } from "../../../src/api/answers.js";
import { sum } from "../../../src/common/numbers.js";
import { useNow } from "../clock.js";
import { counted, formatMib, formatSpan, joined, placeOf, ranFor, sizeOf } from "../format.js";
import { useLive } from "../live.js";
import { recordLink } from "../route.js";
import { ArrayProgress, ArrayToggle, arrayNameOf, byArray } from "./array.js";
import { Empty, Prose } from "./states.js";
import { Name, State } from "./workload.js";
import { Extend, Park, Stop } from "./workload-actions.js";

const ENDS = { model: "unloads", job: "stops", session: "expires", reservation: "expires" };
const SOON_MS = 15 * 60_000;
const IDLE_MS = 60_000;

function Clock({ workload }: { workload: WorkloadJson }) {
  const now = useNow();
  const { kind, expires_at, last_active_at, parked_at, in_flight, pinned, warning } = workload;
  const idleMs = last_active_at ? now - Date.parse(last_active_at) : 0;
  const ran = ranFor(workload, now);
  const activity =
    (parked_at && `parked for ${formatSpan(now - Date.parse(parked_at))}`) ||
    (in_flight > 0 && `answering ${counted(in_flight, "request")}`) ||
    (idleMs >= IDLE_MS && `idle for ${formatSpan(idleMs)}`) ||
    (ran && `started ${ran} ago`);
  return (
    <span class="clock">
      {expires_at && (
        <span class={kind !== "model" && (warning || Date.parse(expires_at) - now < SOON_MS) ? "urgent" : ""}>
          {ENDS[kind]} in {formatSpan(Date.parse(expires_at) - now)}
        </span>
      )}
      <span class="soft">{joined([pinned && "pinned", activity])}</span>
    </span>
  );
}

function Lease({ workload }: { workload: WorkloadJson }) {
  const { status, me } = useLive();
  const { name, kind, state, owner, project, claim, awaits_unpark } = workload;
  const isParked = state === "parked" || awaits_unpark;
  const size = state === "parked" ? `${formatMib(claim.memory_mib ?? 0)} of host memory` : sizeOf(claim);
  return (
    <li class="lease" aria-label={name}>
      <span class="lead">
        <Name {...workload} />
        {state !== "running" && <State {...workload} />}
        {workload.overran && <span class="tag bad">uses more than it asked for</span>}
        {workload.best_effort && <span class="tag">best effort</span>}
      </span>
      <span class="detail soft">
        {joined([me.system_wide && kind !== "model" && owner, project, placeOf(workload, status), size])}
      </span>
      <Clock workload={workload} />
      <span class="act">
        <Extend workload={workload} />
        {(kind !== "model" || isParked) && <Park workload={workload} />}
        {kind === "reservation" && <Stop workload={workload} />}
      </span>
      {isParked && (
        <p class="reason">
          <Prose text={workload.message} />
        </p>
      )}
    </li>
  );
}

function ArrayLeases({ jobs }: { jobs: [WorkloadJson, ...WorkloadJson[]] }) {
  const { status, me } = useLive();
  const [isOpen, setIsOpen] = useState(false);
  const [job] = jobs;
  const summary = status.arrays.find(({ id }) => id === job.array_id);
  const parked = jobs.filter(({ state }) => state === "parked").length;
  return (
    <li class="array" aria-label={arrayNameOf(job)}>
      <span class="line">
        <ArrayToggle job={job} summary={summary} isOpen={isOpen} toggle={() => setIsOpen(!isOpen)} />
        {parked > 0 && <span class="tag warn">{parked} parked</span>}
        <span class="end soft small">{joined([me.system_wide && job.owner, job.project])}</span>
      </span>
      {summary && <ArrayProgress summary={summary} />}
      {isOpen && (
        <ul class="rows">
          {jobs.map((one) => (
            <Lease key={one.id} workload={one} />
          ))}
        </ul>
      )}
    </li>
  );
}

export function Leases({ holders }: { holders: WorkloadJson[] }) {
  if (holders.length === 0)
    return (
      <Empty title="Nothing is running.">
        <Prose text="Start a job with `hotdesk run --vram 8G -- python train.py`, or load a model under Models." />
      </Empty>
    );
  return (
    <ul class="rows">
      {byArray(holders).map((group) =>
        group[0].array_id === null ? (
          <Lease key={group[0].id} workload={group[0]} />
        ) : (
          <ArrayLeases key={`array ${group[0].array_id}`} jobs={group} />
        ),
      )}
    </ul>
  );
}

/** Of an array, `waiters` has only the first job that is queued. */
export function Queue({ waiters }: { waiters: WorkloadJson[] }) {
  const { status, me } = useLive();
  const now = useNow();
  if (waiters.length === 0)
    return (
      <Empty title="Nothing is waiting.">Work that cannot start yet is listed here, with the reason.</Empty>
    );
  const countOf = ({ array_id }: WorkloadJson) =>
    status.arrays.find(({ id }) => id === array_id)?.waiting || 1;
  const unlisted = status.queued - sum(waiters, countOf);
  return (
    <>
      <ul class="rows">
        {waiters.map((waiter) => (
          <li key={waiter.id}>
            <span class="line">
              {countOf(waiter) > 1 ? (
                <a class="name" href={recordLink(waiter.id)}>
                  <span class="swatch job" role="img" aria-label="job" />
                  <bdi>{arrayNameOf(waiter)}</bdi> <span class="soft">{counted(countOf(waiter), "job")}</span>
                </a>
              ) : (
                <Name {...waiter} />
              )}
              <span class="soft small">
                {joined([
                  me.system_wide && waiter.kind !== "model" && waiter.owner,
                  sizeOf(waiter.claim),
                  waiter.priority !== 0 && `priority ${waiter.priority}`,
                ])}
              </span>
              <span class="end soft small">
                waiting for {formatSpan(now - Date.parse(waiter.created_at))}
              </span>
            </span>
            <p class="reason">
              <Prose text={waiter.message} />
            </p>
          </li>
        ))}
      </ul>
      {unlisted > 0 && (
        <p class="foot">
          <Prose
            text={`The queue has ${unlisted.toLocaleString()} more. \`hotdesk status --all\` lists the whole queue.`}
          />
        </p>
      )}
    </>
  );
}
