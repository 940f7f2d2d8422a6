/** Each card, and the host, as a bar. */
import type { GpuJson, StatusJson } from "../../../src/api/answers.js";
import { cardName, counted, formatMib, gib, gpuLabel, joined, percent } from "../format.js";
import { useLive } from "../live.js";
import { recordLink } from "../route.js";

export function Card({ gpu }: { gpu: GpuJson }) {
  const { status, me } = useLive();
  const { total_mib, leased_mib, held_mib, foreign_mib, free_mib, utilization_percent } = gpu;
  // An overrun or best effort can take the total past the card's size.
  const scale = Math.max(total_mib ?? 0, leased_mib + (foreign_mib ?? 0) + held_mib);
  const holders = gpu.holders.flatMap((part) =>
    status.workloads.filter(({ id }) => id === part.id).map((workload) => ({ ...workload, ...part })),
  );
  const sensors = [
    ["Load", utilization_percent, "%"],
    ["Power", gpu.power_watts, " W"],
    ["Temperature", gpu.temperature_celsius, " °C"],
  ] as const;
  const amounts = [
    `${gib(leased_mib)} GiB leased`,
    foreign_mib !== 0 && (foreign_mib === null ? "foreign use not known" : `${gib(foreign_mib)} GiB foreign`),
    held_mib > 0 && `${gib(held_mib)} GiB kept for the queue`,
    gpu.unified && "shares the host's memory",
  ];
  const foreign = `${gpu.foreign_estimated ? "about " : ""}${formatMib(foreign_mib ?? 0)}`;
  return (
    <section class="panel card" aria-label={gpuLabel(gpu)}>
      <div class="line">
        <h3>{gpuLabel(gpu)}</h3>
        <span class="soft">{cardName(gpu.name)}</span>
        {gpu.last_xid !== null && <span class="tag bad">driver error Xid {gpu.last_xid}</span>}
        <span class="end">
          {free_mib === null ? (
            <span class="tag bad">{gpu.unified ? "no memory limit" : "cannot be read"}</span>
          ) : (
            <>
              <strong>{gib(free_mib)}</strong> <span class="soft">of {gib(total_mib ?? 0)} GiB free</span>
            </>
          )}
        </span>
      </div>
      <div class="bar">
        {holders.map(({ id, kind, name, owner, leased_mib: leased, used_mib: used }) => {
          const label = `${name}, ${kind} of ${owner}: ${formatMib(leased)} leased, ${used === null ? "use not known" : `${formatMib(used)} in use`}`;
          return (
            <a
              key={id}
              class={`part ${kind}`}
              style={{ width: percent(leased, scale) }}
              href={recordLink(id)}
              title={label}
              aria-label={label}
            >
              <span class="words">
                <b>{name}</b>
                <span>
                  {me.system_wide && kind !== "model" ? `${owner} · ${formatMib(leased)}` : formatMib(leased)}
                </span>
              </span>
              <span class="used" style={{ width: percent(used ?? 0, leased) }} />
            </a>
          );
        })}
        {Boolean(foreign_mib) && (
          <span
            class="part foreign"
            style={{ width: percent(foreign_mib ?? 0, scale) }}
            title={`${foreign} is used by programs that hotdesk did not start`}
          >
            <span class="words">
              <b>foreign</b>
              <span>{foreign}</span>
            </span>
            <span class="used" />
          </span>
        )}
        {held_mib > 0 && (
          <span
            class="part held"
            style={{ width: percent(held_mib, scale) }}
            title={`${formatMib(held_mib)} is kept free for work in the queue`}
          >
            <span class="words">
              <b>kept</b>
              <span>for the queue</span>
            </span>
          </span>
        )}
      </div>
      <div class="line soft small">
        <span>{joined(amounts)}</span>
        <ul class="end sensors">
          {sensors.map(
            ([label, value, unit]) =>
              value !== null && (
                <li key={label}>
                  {label} <strong>{`${value}${unit}`}</strong>
                </li>
              ),
          )}
        </ul>
      </div>
    </section>
  );
}

/** The bar is empty if there is no limit, or the limit is not known. */
export function ThinBar(props: { leased: number; foreign: number; held: number; of: number | null }) {
  const { leased, foreign, held, of } = props;
  return (
    <div class="bar thin">
      {Object.entries({ plain: leased, foreign, held }).map(
        ([kind, amount]) =>
          of !== null &&
          amount > 0 && <span key={kind} class={`part ${kind}`} style={{ width: percent(amount, of) }} />,
      )}
    </div>
  );
}

function Budget(props: {
  label: string;
  leased: number;
  foreign?: number;
  held: number;
  of: number | null;
  /** The words for an amount, such as `1 CPU`. */
  format(amount: number): string;
}) {
  const { label, leased, foreign = 0, held, of, format } = props;
  const round = (amount: number) => Number(amount.toFixed(1));
  return (
    <div>
      <div class="line">
        <h3>{label}</h3>
        <span class="end">
          <strong>{of === null ? format(round(leased)) : round(leased)}</strong>{" "}
          <span class="soft">{of === null ? "leased, with no limit" : `of ${format(round(of))} leased`}</span>
          {foreign >= 0.05 && <span class="soft"> · {format(round(foreign))} foreign</span>}
        </span>
      </div>
      <ThinBar leased={leased} foreign={foreign} held={held} of={of} />
    </div>
  );
}

export function Host({ budget }: Pick<StatusJson, "budget">) {
  const { memory_mib, leased_memory_mib, foreign_memory_mib, held_memory_mib } = budget;
  return (
    <section class="panel host" aria-label="Host">
      <Budget
        label="Host memory"
        leased={leased_memory_mib / 1024}
        foreign={foreign_memory_mib / 1024}
        held={held_memory_mib / 1024}
        of={memory_mib && memory_mib / 1024}
        format={(amount) => `${amount} GiB`}
      />
      <Budget
        label="CPU"
        leased={budget.leased_cpus}
        held={budget.held_cpus}
        of={budget.cpus}
        format={(amount) => counted(amount, "CPU")}
      />
    </section>
  );
}
