import { useLive } from "../live.js";
import { Card, Host } from "../parts/cards.js";
import { Fleet } from "../parts/fleet.js";
import { Leases, Queue } from "../parts/leases.js";
import { Empty, Prose } from "../parts/states.js";
import { Legend } from "../parts/workload.js";

export function Now() {
  const { status } = useLive();
  const holders = status.workloads.filter(({ state }) => state !== "queued");
  const parked = holders.filter(({ state }) => state === "parked").length;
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
            <Prose text="Models and jobs use host memory instead. If this machine has a GPU, `hotdesk doctor` says why hotdesk cannot see it." />
          </Empty>
        </div>
      )}
      <Host budget={status.budget} />
      <Fleet />
      <div class="halves">
        <section class="panel" aria-label="Running">
          <h2>
            Running <span class="soft">{holders.length - parked || ""}</span>{" "}
            {parked > 0 && <span class="tag warn">{parked} parked</span>}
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
