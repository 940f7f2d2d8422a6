/** Lays spans over even steps of time, so that a picture of any length costs the same to draw. */
import type { Kind } from "../../core/index.js";
import type { TimelineSpan } from "../../store/spans.js";
import { forEachInSlices, mapPages } from "../../system/slices.js";

/** A holder's share of one card. The figures are means over the recorded part of each step, from `first` on. */
interface Band {
  /** `null` for several: the launches of one model, or a user's brief jobs. */
  id: number | null;
  kind: Kind;
  name: string;
  owner: string;
  first: number;
  leasedMib: number[];
  usedMib: number[];
}

interface CardTimeline {
  bands: Band[];
  /** `null` where nothing was measured. */
  foreignMib: (number | null)[];
  busyPercent: (number | null)[];
}

/** A job that lasts fewer steps than this is too thin to point at. */
const LEAST_STEPS = 2;

type Interval = Pick<TimelineSpan, "startAt" | "endAt">;

/** The times that any span covers. Before the records began, and while no daemon ran, a card was not idle but unknown. */
async function recordedIntervals(spansByEnd: TimelineSpan[]): Promise<Interval[]> {
  const intervals: Interval[] = [];
  await forEachInSlices(spansByEnd.toReversed(), ({ startAt, endAt }) => {
    const later = intervals.at(-1);
    if (later && endAt >= later.startAt) later.startAt = Math.min(later.startAt, startAt);
    else intervals.push({ startAt, endAt });
  });
  return intervals;
}

/** A card's means over the recorded part of a range, which do not depend on how much unrecorded time it has. */
export async function averageOf(spansByEnd: TimelineSpan[], fromAt: number, toAt: number) {
  const msOf = ({ startAt, endAt }: Interval) =>
    Math.max(0, Math.min(endAt, toAt) - Math.max(startAt, fromAt));
  let [recordedMs, leasedMs, usedMs, ratedMs, busyPercentMs] = [0, 0, 0, 0, 0];
  await forEachInSlices(await recordedIntervals(spansByEnd), (interval) => {
    recordedMs += msOf(interval);
  });
  if (recordedMs === 0) return null;
  await forEachInSlices(spansByEnd, (span) => {
    const ms = msOf(span);
    if (span.workload !== null) {
      leasedMs += Math.min(1, span.leasedMib / span.cardMib) * ms;
      usedMs += Math.min(1, span.usedMib / span.cardMib) * ms;
    } else if (span.busyPercent !== null) {
      ratedMs += ms;
      busyPercentMs += span.busyPercent * ms;
    }
  });
  return {
    recordedMs,
    leasedPercent: (100 * leasedMs) / recordedMs,
    usedPercent: (100 * usedMs) / recordedMs,
    busyPercent: ratedMs > 0 ? busyPercentMs / ratedMs : null,
  };
}

/** `spans` are in the order of their ends. */
export async function timelineOf(
  spans: TimelineSpan[],
  fromAt: number,
  stepMs: number,
  steps: number,
): Promise<CardTimeline> {
  /** Calls `add` with each step that the span touches, and the part of that step which it covers. */
  const overSteps = ({ startAt, endAt }: Interval, add: (step: number, part: number) => void) => {
    const start = Math.max(0, (startAt - fromAt) / stepMs);
    const end = Math.min(steps, (endAt - fromAt) / stepMs);
    for (let step = Math.floor(start); step < end; step++)
      add(step, Math.min(end, step + 1) - Math.max(start, step));
  };
  const zeros = () => new Array<number>(steps).fill(0);
  const add = (series: number[], step: number, amount: number) => {
    series[step] = (series[step] ?? 0) + amount;
  };
  const lengths = new Map<number | null, number>();
  await forEachInSlices(spans, ({ workload, startAt, endAt }) =>
    lengths.set(workload, (lengths.get(workload) ?? 0) + endAt - startAt),
  );

  const recorded = zeros();
  await forEachInSlices(await recordedIntervals(spans), (interval) =>
    overSteps(interval, (step, part) => add(recorded, step, part)),
  );

  const [seen, foreign, rated, busy] = [zeros(), zeros(), zeros(), zeros()];
  const bands = new Map<string, Omit<Band, "id" | "first"> & { ids: Set<number> }>();
  await forEachInSlices(spans, (span) => {
    const { workload, kind, name, owner } = span;
    if (workload === null || kind === null || name === null || owner === null) {
      overSteps(span, (step, part) => {
        add(seen, step, part);
        add(foreign, step, span.usedMib * part);
        add(rated, step, span.busyPercent === null ? 0 : part);
        add(busy, step, (span.busyPercent ?? 0) * part);
      });
      return;
    }
    const isBrief = kind === "job" && (lengths.get(workload) ?? 0) < LEAST_STEPS * stepMs;
    const key = kind === "model" ? `model ${name}` : isBrief ? `brief ${owner}` : `${workload}`;
    const band = bands.get(key) ?? {
      kind,
      name,
      owner,
      leasedMib: zeros(),
      usedMib: zeros(),
      ids: new Set(),
    };
    bands.set(key, band);
    band.ids.add(workload);
    overSteps(span, (step, part) => {
      add(band.leasedMib, step, span.leasedMib * part);
      add(band.usedMib, step, span.usedMib * part);
    });
  });
  const meansOf = (sums: number[], parts: number[]) =>
    parts.map((part, step) => (part > 0 ? Math.round((sums[step] ?? 0) / part) : null));
  return {
    bands: await mapPages([...bands.values()], (page) =>
      page.flatMap(({ kind, name, owner, ids, ...band }) => {
        const amountsOf = (sums: number[]) => meansOf(sums, recorded).map((mib) => mib ?? 0);
        const [leased, used] = [amountsOf(band.leasedMib), amountsOf(band.usedMib)];
        const isThere = (mib: number, step: number) => Boolean(mib || used[step]);
        const [first, last] = [leased.findIndex(isThere), leased.findLastIndex(isThere)];
        if (first < 0) return [];
        const [id = null] = ids.size === 1 ? ids : [];
        const label = id === null && kind !== "model" ? `${ids.size} brief jobs` : name;
        const [leasedMib, usedMib] = [leased.slice(first, last + 1), used.slice(first, last + 1)];
        return { id, kind, name: label, owner, first, leasedMib, usedMib };
      }),
    ),
    foreignMib: meansOf(foreign, seen),
    busyPercent: meansOf(busy, rated),
  };
}
