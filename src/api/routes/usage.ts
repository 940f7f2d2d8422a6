/** Routes that say who has had the cards, and what they made of them. */

import { faultOfRange } from "../../config/period.js";
import { managedDevices } from "../../core/index.js";
import { type Spans, TIMELINE_MS, type TimelineSpan } from "../../store/spans.js";
import type { UsageRow } from "../../store/usage.js";
import { inSlices } from "../../system/slices.js";
import { DAY_MS, iso } from "../../system/time.js";
import { isAdmin } from "../../users/actor.js";
import * as answers from "../answers.js";
import * as requests from "../requests.js";
import { type AddRoute, type ApiContext, invalid } from "../route.js";
import { type UsageQuery, usage, usageQuery } from "../schemas/usage.js";
import { requestJson } from "../views/request.js";
import { averageOf, timelineOf } from "../views/timeline.js";

const STEPS = 240;
/** The spans that ended in this much time are read together. */
const READ_MS = 15 * 60_000;
const DEFAULT_SINCE_MS = 30 * DAY_MS;

const hours = (count: number): number => Math.round(count * 1e4) / 1e4;

const measuredJson = ({ used, busy, busyUnknown }: UsageRow) => ({
  gpu_hours_used: hours(used),
  gpu_hours_busy: busy === null ? null : hours(busy),
  gpu_hours_busy_unknown: hours(busyUnknown),
});

const leasesJson = (row: UsageRow) => ({
  user: row.owner,
  project: row.project,
  gpu_hours_leased: hours(row.leased),
  ...measuredJson(row),
});

const foreignJson = (row: UsageRow) => ({
  user: row.owner,
  gpu_hours_leased_elsewhere: hours(row.leased),
  ...measuredJson(row),
});

function rangeOf({ since, from, to }: Omit<UsageQuery, "by">, nowAt: number) {
  if (from === undefined && to === undefined)
    return { fromAt: Math.max(0, nowAt - (since ?? DEFAULT_SINCE_MS)), toAt: nowAt };
  if (since !== undefined) invalid("`since` cannot be used with `from` or `to`.", "Leave it out.");
  const fault = faultOfRange(from, to, nowAt);
  if (fault) invalid(fault, "A range runs from `from` to `to`, and ends now at the latest.");
  return { fromAt: Math.max(0, from?.startAt ?? 0), toAt: Math.min(to?.endAt ?? nowAt, nowAt) };
}

/** By card, in the order of their ends. */
async function spansSince(spans: Spans, fromAt: number, toAt: number): Promise<Map<string, TimelineSpan[]>> {
  const byCard = new Map<string, TimelineSpan[]>();
  // The newest span may end a moment after the wall clock's now.
  const length = Math.ceil((toAt + DAY_MS - fromAt) / READ_MS);
  for await (const at of inSlices(Array.from({ length }, (_, nth) => fromAt + nth * READ_MS)))
    for (const span of spans.endedBetween(at, at + READ_MS))
      byCard.get(span.device)?.push(span) ?? byCard.set(span.device, [span]);
  return byCard;
}

export function usageRoutes(route: AddRoute, { daemon }: ApiContext): void {
  const { spans } = daemon.parts.store;

  route("GET", "/usage", {
    summary: "Reports GPU-hours leased, used and busy by user and project, and foreign use by user",
    input: usageQuery,
    answer: usage,
    async handle({ input: { by, ...range } }) {
      await daemon.measure();
      const { fromAt, toAt } = rangeOf(range, Date.now());
      const rows = await spans.usage.between(fromAt, toAt, {
        user: by !== "project",
        project: by !== "user",
      });
      const { leasesAt, foreignAt } = spans.usage.start();
      if (range.to !== undefined && toAt <= leasesAt && rows.length === 0)
        invalid(`That range ends before the records begin, at ${iso(leasesAt)}.`, "Ask for a later time.");
      return {
        from: iso(fromAt),
        to: iso(toAt),
        usage: rows.flatMap((row) => (row.isForeign ? [] : leasesJson(row))),
        foreign: rows.flatMap((row) => (row.isForeign ? foreignJson(row) : [])),
        recorded_from: iso(leasesAt),
        foreign_recorded_from: iso(foreignAt),
      };
    },
  });
  route("GET", "/requests", {
    summary: "Lists the latest requests to models, newest first. Only an admin sees other users' requests",
    input: requests.requestLog,
    answer: answers.requestLog,
    handle({ input: { model, limit }, actor }) {
      const name = model && (daemon.findModel(model)?.spec.name ?? model);
      const seesAll = !daemon.parts.users.isSystem || isAdmin(actor);
      const shown = daemon.parts.requests.newestFirst.filter(
        (one) =>
          (seesAll || one.user === actor.account.name) && (!name || [one.model, one.askedFor].includes(name)),
      );
      return { requests: shown.slice(0, limit).map(requestJson) };
    },
  });
  route("GET", "/timeline", {
    summary: `Returns each workload's leased and used VRAM on each GPU, in ${STEPS} equal time steps up to now`,
    input: requests.timeline,
    answer: answers.timeline,
    async handle({ input: { since } }) {
      await daemon.measure();
      const toAt = Date.now();
      const stepMs = Math.min(since, TIMELINE_MS) / STEPS;
      const fromAt = toAt - stepMs * STEPS;
      const byCard = await spansSince(spans, fromAt, toAt);
      const gpus = [];
      for await (const { uuid, index, slice = null, name, totalMib } of inSlices(
        managedDevices(daemon.state),
      )) {
        const own = byCard.get(uuid) ?? [];
        const { bands, foreignMib, busyPercent } = await timelineOf(own, fromAt, stepMs, STEPS);
        const holders = bands.map(({ leasedMib, usedMib, ...band }) => ({
          ...band,
          id: band.id === null ? null : `${band.id}`,
          leased_mib: leasedMib,
          used_mib: usedMib,
        }));
        const card = { uuid, index, slice, name, total_mib: totalMib ?? own.at(-1)?.cardMib ?? null };
        const mean = await averageOf(own, fromAt, toAt);
        const average = mean && {
          recorded_seconds: mean.recordedMs / 1000,
          leased_percent: mean.leasedPercent,
          used_percent: mean.usedPercent,
          utilization_percent: mean.busyPercent,
        };
        gpus.push({ ...card, foreign_mib: foreignMib, utilization_percent: busyPercent, average, holders });
      }
      return { from: iso(fromAt), to: iso(toAt), steps: STEPS, gpus };
    },
  });
}
