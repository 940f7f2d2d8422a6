/** The other hosts of the fleet, each with its cards. */
import type { HostJson } from "../../../src/api/answers.js";
import { useNow } from "../clock.js";
import { cardName, counted, formatSpan, gib, gpuLabel, joined } from "../format.js";
import { useLive } from "../live.js";
import { ThinBar } from "./cards.js";
import { Prose } from "./states.js";

function OtherHost({ host }: { host: HostJson }) {
  const now = useNow();
  const { name, alive, shut_down, paused, heard_at, gpus, running, queued, models, orphans } = host;
  const loaded = models.flatMap((model) => (model.loaded ? model.name : [])).join(", ");
  const facts = [
    `${running} running`,
    `${queued} queued`,
    loaded && `loaded: ${loaded}`,
    orphans.length > 0 && counted(orphans.length, "stuck or unknown workload"),
  ];
  return (
    <li aria-label={name}>
      <span class="line">
        <bdi class="name">{name}</bdi>
        <span class={`tag ${alive ? (paused ? "" : "good") : "bad"}`}>
          {alive
            ? paused
              ? "paused"
              : "online"
            : `${shut_down ? "shut down" : "not answering"} for ${formatSpan(now - Date.parse(heard_at))}`}
        </span>
        {alive && <span class="end soft small">{joined(facts)}</span>}
      </span>
      <div class="others">
        {(alive ? gpus : []).map((gpu) => (
          <div key={gpu.uuid}>
            <span class="line soft small">
              {gpuLabel(gpu)} · {cardName(gpu.name)}
              <span class="end">
                {gpu.free_mib === null
                  ? "not known"
                  : `${gib(gpu.free_mib)} of ${gib(gpu.total_mib ?? 0)} GiB free`}
              </span>
            </span>
            <ThinBar
              leased={gpu.leased_mib}
              foreign={gpu.foreign_mib ?? 0}
              held={gpu.held_mib}
              of={gpu.total_mib}
            />
          </div>
        ))}
      </div>
    </li>
  );
}

export function Fleet() {
  const { hosts, fleet_error } = useLive().status;
  if (hosts.length === 0 && !fleet_error) return null;
  return (
    <section class="panel" aria-label="Other hosts">
      <h2>
        Other hosts <span class="soft">{hosts.length || ""}</span>
      </h2>
      <ul class="rows">
        {fleet_error && (
          <li role="alert">
            <Prose text={fleet_error} />
          </li>
        )}
        {hosts.map((host) => (
          <OtherHost key={host.name} host={host} />
        ))}
      </ul>
    </section>
  );
}
