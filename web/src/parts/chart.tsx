/** A card over time: each holder is a band as high as its lease, filled as far as it used that. */
import type { TimelineJson } from "../../../src/api/answers.js";
import { cardName, formatMib, gib, gpuLabel, percent } from "../format.js";

type CardJson = TimelineJson["gpus"][number];
type Band = Omit<CardJson["holders"][number], "kind"> & { kind: string; floors: number[]; heights: number[] };

/** A label needs this much of the chart's width and height. */
const LABEL = { width: 0.05, height: 0.16 };

/** The holder that stays longest lies lowest, so that bands rise and fall as little as they can. */
function stack({ holders, foreign_mib }: CardJson, steps: number): { bands: Band[]; tops: number[] } {
  const foreign = foreign_mib.map((mib) => mib ?? 0);
  const unstacked = [
    ...holders.toSorted((a, b) => b.leased_mib.filter(Boolean).length - a.leased_mib.filter(Boolean).length),
    {
      id: null,
      kind: "foreign",
      name: "foreign",
      owner: "",
      first: 0,
      leased_mib: foreign,
      used_mib: foreign,
    },
  ];
  const tops = new Array<number>(steps).fill(0);
  const bands = unstacked.map((band) => {
    const floors = tops.slice(band.first, band.first + band.leased_mib.length);
    // A holder may use more than it leased.
    const heights = band.leased_mib.map((mib, nth) => Math.max(mib, band.used_mib[nth] ?? 0));
    for (const [nth, mib] of heights.entries()) tops[band.first + nth] = (floors[nth] ?? 0) + mib;
    return { ...band, floors, heights };
  });
  return { bands, tops };
}

/** An outline in steps, with y counted down from 0 at the bottom. */
function outline(first: number, floors: number[], heights: number[]): string {
  const upper = heights.map((height, nth) => `V${-(floors[nth] ?? 0) - height}h1`);
  const lower = floors.map((floor) => `V${-floor}h-1`).reverse();
  return `M${first} ${-(floors[0] ?? 0)}${upper.join("")}${lower.join("")}z`;
}

/** The stretches in which the band is level, and large enough for words. */
function labelAreas({ first, floors, heights }: Band, scale: number, steps: number) {
  const runs: { from: number; length: number; topMib: number; stay: number }[] = [];
  let stay = 0;
  for (const [nth, mib] of heights.entries()) {
    const [run, topMib] = [runs.at(-1), (floors[nth] ?? 0) + mib];
    if (mib < LABEL.height * scale) stay += 1;
    else if (run?.stay === stay && Math.abs(topMib - run.topMib) < 0.03 * scale) run.length += 1;
    else runs.push({ from: first + nth, length: 1, topMib, stay });
  }
  const wide = runs.filter(({ length }) => length >= LABEL.width * steps);
  return wide.filter((run, nth) => wide[nth - 1]?.stay !== run.stay);
}

function Average({ average }: Pick<CardJson, "average">) {
  if (!average) return <span class="end soft">no records</span>;
  const { leased_percent: leased, used_percent: used, utilization_percent: busy } = average;
  const figures = Object.entries({ leased, used, busy }).flatMap(([word, figure]) =>
    figure === null ? [] : { word, figure },
  );
  return (
    <span class="end soft average">
      {figures.map(({ word, figure }, nth) => (
        <span key={word}>
          {nth > 0 && " · "}
          <strong>{Math.round(figure)}%</strong> {word}
        </span>
      ))}
    </span>
  );
}

/** The runs of steps that have no records. */
function gapsIn({ foreign_mib }: CardJson): { from: number; length: number }[] {
  const gaps: { from: number; length: number }[] = [];
  for (const [step, mib] of foreign_mib.entries()) {
    const last = gaps.at(-1);
    if (mib !== null) continue;
    if (last && last.from + last.length === step) last.length += 1;
    else gaps.push({ from: step, length: 1 });
  }
  return gaps;
}

interface Props {
  card: CardJson;
  steps: number;
  showsOwners: boolean;
  /** The step that is pointed at, on this card or another, and when that is. */
  pointed: { step: number; when: string; isHere: boolean } | undefined;
  point(step: number | undefined): void;
}

export function Chart({ card, steps, showsOwners, pointed, point }: Props) {
  const { bands, tops } = stack(card, steps);
  const scale = Math.max(card.total_mib ?? 1, ...tops);
  const ownerOf = ({ kind, owner }: Band) => (showsOwners && kind !== "model" ? owner : "");
  const step = pointed?.step ?? steps - 1;
  const present = bands.flatMap((band) => {
    const [leased = 0, used = 0] = [band.leased_mib[step - band.first], band.used_mib[step - band.first]];
    return leased || used
      ? {
          ...band,
          words: band.kind === "foreign" ? formatMib(leased) : `${gib(used)} of ${gib(leased)} GiB used`,
        }
      : [];
  });
  const nothing = card.foreign_mib[step] === null ? "No records" : "Free";
  const busy = card.utilization_percent[step] ?? null;
  const onPointer = ({ clientX, currentTarget }: PointerEvent & { currentTarget: HTMLElement }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    point(Math.max(0, Math.min(steps - 1, Math.floor(((clientX - left) / width) * steps))));
  };
  const onKey = (event: KeyboardEvent) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, PageDown: -20, PageUp: 20, Home: -steps, End: steps }[
      event.key
    ];
    if (move === undefined) return;
    event.preventDefault();
    point(Math.max(0, Math.min(steps - 1, step + move)));
  };
  return (
    <div class="lane">
      <div class="line">
        <h3>{gpuLabel(card)}</h3>
        <span class="soft">
          {cardName(card.name)} · {gib(card.total_mib ?? scale)} GiB
        </span>
        <Average average={card.average} />
      </div>
      <div
        class="chart"
        role="slider"
        tabIndex={0}
        aria-label={`${gpuLabel(card)} over time`}
        aria-valuemin={0}
        aria-valuemax={steps - 1}
        aria-valuenow={step}
        aria-valuetext={`${pointed?.when ?? "Now"}: ${present.map(({ name, words }) => `${name}, ${words}`).join("; ") || nothing}`}
        onPointerMove={onPointer}
        onPointerDown={onPointer}
        onPointerLeave={({ pointerType }) => pointerType === "mouse" && point(undefined)}
        onKeyDown={onKey}
        onBlur={() => point(undefined)}
      >
        <div class="plot">
          {gapsIn(card).map(({ from, length }) => (
            <span
              key={from}
              class="gap"
              style={{ left: percent(from, steps), width: percent(length, steps) }}
            >
              <span>no records</span>
            </span>
          ))}
          <svg viewBox={`0 ${-scale} ${steps} ${scale}`} preserveAspectRatio="none" aria-hidden="true">
            {bands.map((band) => (
              <g key={`${band.id} ${band.name} ${band.owner}`} class={band.kind}>
                <path class="leased" d={outline(band.first, band.floors, band.leased_mib)} />
                <path class="filled" d={outline(band.first, band.floors, band.used_mib)} />
              </g>
            ))}
          </svg>
          {bands.flatMap((band) =>
            labelAreas(band, scale, steps).map(({ from, length, topMib }) => (
              <span
                key={`${band.id} ${band.name} ${from}`}
                class="caption"
                style={{
                  left: percent(from, steps),
                  width: percent(length, steps),
                  top: percent(scale - topMib, scale),
                }}
              >
                <span>
                  <b>{band.name}</b> {ownerOf(band)}
                </span>
              </span>
            )),
          )}
        </div>
        <svg class="busy" viewBox={`0 -100 ${steps} 100`} preserveAspectRatio="none" aria-hidden="true">
          <path
            d={outline(
              0,
              tops.map(() => 0),
              card.utilization_percent.map((part) => part ?? 0),
            )}
          />
        </svg>
        {pointed && <span class="cursor" style={{ left: percent(step + 0.5, steps) }} />}
        {pointed?.isHere && (
          <div
            class="readout"
            style={
              step < steps / 2
                ? { left: percent(step + 2, steps) }
                : { right: percent(steps - step + 1, steps) }
            }
          >
            <b>{pointed.when}</b>
            {busy !== null && <span class="soft"> · {busy}% busy</span>}
            {present.length === 0 && <p>{nothing}</p>}
            {present.toReversed().map((band) => (
              <p key={`${band.id} ${band.name} ${band.owner}`}>
                <span class={`swatch ${band.kind}`} />
                <bdi>{band.name}</bdi> <span class="soft">{ownerOf(band)}</span>
                <span class="end">{band.words}</span>
              </p>
            ))}
          </div>
        )}
      </div>
    </div>
  );
}
