import type { WorkloadJson } from "../../../src/api/answers.js";
import { formatSpan, placeOf, plural, ranFor, sizeOf } from "../format.js";
import { useLive, useNow } from "../live.js";
import { Extend } from "../parts/actions.js";
import { Card, Host } from "../parts/cards.js";
import { Fleet } from "../parts/fleet.js";
import { Empty, Prose } from "../parts/states.js";
import { Legend, Name, State } from "../parts/workload.js";

const ENDS = { model: "unloads", job: "stops", session: "lapses", reservation: "lapses" };
const SOON_MS = 15 * 60_000;
const IDLE_MS = 60_000;

function Clock({ workload }: { workload: WorkloadJson }) {
  const now = useNow();
  const { kind, expires_at, last_active_at, in_flight, pinned, warning } = workload;
  const idleMs = last_active_at ? now - Date.parse(last_active_at) : 0;
  const activity =
    in_flight > 0
      ? plural(in_flight, "request")
      : idleMs >= IDLE_MS
        ? `idle ${formatSpan(idleMs)}`
        : `for ${ranFor(workload, now)}`;
  const leftMs = expires_at ? Date.parse(expires_at) - now : undefined;
  return (
    <>
      {leftMs !== undefined && (
        <span class={kind !== "model" && (warning || leftMs < SOON_MS) ? "countdown urgent" : "countdown"}>
          {ENDS[kind]} in {formatSpan(leftMs)}
        </span>
      )}
      <span class="soft">{pinned ? `pinned, ${activity}` : activity}</span>
    </>
  );
}

function Leases({ holders }: { holders: WorkloadJson[] }) {
  const { status, me } = useLive();
  if (holders.length === 0)
    return (
      <Empty title="No one holds anything.">
        <Prose text="Start a job with `hotdesk run --vram 8G -- python train.py`, or load a model under Models." />
      </Empty>
    );
  return (
    <ul class="rows leases">
      {holders.map((workload) => (
        <li key={workload.id}>
          <span class="lead">
            <Name {...workload} />
            {workload.state !== "running" && <State {...workload} />}
            {workload.overran && <span class="tag bad">over its claim</span>}
            {workload.best_effort && <span class="tag">best effort</span>}
          </span>
          <span class="detail soft">
            {[
              me.system_wide && workload.kind !== "model" && workload.owner,
              workload.project,
              placeOf(workload, status),
              sizeOf(workload.claim),
            ]
              .filter(Boolean)
              .join(" · ")}
          </span>
          <span class="clock">
            <Clock workload={workload} />
          </span>
          <span class="act">
            <Extend workload={workload} />
          </span>
        </li>
      ))}
    </ul>
  );
}

function Queue({ waiters }: { waiters: WorkloadJson[] }) {
  const { status, me } = useLive();
  const now = useNow();
  if (waiters.length === 0)
    return <Empty title="No one is waiting.">What finds no room waits here, with the reason.</Empty>;
  return (
    <>
      <ul class="rows">
        {waiters.map((waiter) => (
          <li key={waiter.id}>
            <span class="line">
              <Name {...waiter} />
              <span class="soft small">
                {[
                  me.system_wide && waiter.kind !== "model" && waiter.owner,
                  sizeOf(waiter.claim),
                  waiter.priority !== 0 && `priority ${waiter.priority}`,
                ]
                  .filter(Boolean)
                  .join(" · ")}
              </span>
              <span class="end soft small">{formatSpan(now - Date.parse(waiter.created_at))}</span>
            </span>
            <p class="reason">
              <Prose text={waiter.message} />
            </p>
          </li>
        ))}
      </ul>
      {status.queued > waiters.length && (
        <p class="foot">
          <Prose
            text={`${(status.queued - waiters.length).toLocaleString()} more wait behind these. \`hotdesk status --all\` lists them.`}
          />
        </p>
      )}
    </>
  );
}

export function Now() {
  const { status } = useLive();
  const holders = status.workloads.filter(({ state }) => state !== "queued");
  return (
    <>
      <div class="line heading">
        <h1>Now</h1>
        {status.gpus.length > 0 && <Legend />}
      </div>
      <div class="cards">
        {status.gpus.map((gpu) => (
          <Card key={gpu.uuid} gpu={gpu} />
        ))}
      </div>
      {status.gpus.length === 0 && (
        <div class="panel">
          <Empty title="No GPU was found.">
            <Prose text="Work claims host memory here. If this machine has a card, `hotdesk doctor` says why it is not seen." />
          </Empty>
        </div>
      )}
      <Host budget={status.budget} />
      <Fleet />
      <div class="halves">
        <section class="panel" aria-label="Leases">
          <h2>
            Leases <span class="soft">{holders.length || ""}</span>
          </h2>
          <Leases holders={holders} />
        </section>
        <section class="panel" aria-label="Queue">
          <h2>
            Queue <span class="soft">{status.queued ? status.queued.toLocaleString() : ""}</span>
          </h2>
          <Queue waiters={status.workloads.filter(({ state }) => state === "queued")} />
        </section>
      </div>
    </>
  );
}
