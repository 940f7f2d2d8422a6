/** Parses `--at`, in the local time zone. */

import { DAY_MS } from "../system/time.js";
import { UnitError } from "./units.js";

const MINUTE_MS = 60_000;
const TIME =
  /^(?:(\d{4}-\d\d-\d\d)[T ])?([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d)(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?$/i;

/** The local clock's time at `atMs`, as if it were UTC. */
const clockAt = (atMs: number): number => atMs - new Date(atMs).getTimezoneOffset() * MINUTE_MS;

/** The first moment after `afterMs` at which the clock shows `clockMs`, or jumps past it. */
function whenClockReaches(clockMs: number, afterMs: number): number {
  let atMs = clockMs - DAY_MS;
  while (atMs <= afterMs || clockAt(atMs) < clockMs) atMs += MINUTE_MS;
  return atMs;
}

/** `01:00` is the next time that it is one o'clock here. A date may go before it. */
export function parseStartTime(input: string, now = new Date()): Date {
  const [, date, hours, minutes, seconds = "00", fraction = "", zone] = input.trim().match(TIME) ?? [];
  if (hours === undefined || (zone && !date))
    throw new UnitError(`"${input}" is not a time. Write it like 01:00 or 2030-12-31T18:30.`);
  const time = `${hours.padStart(2, "0")}:${minutes}:${seconds}${fraction}`;
  if (!date) {
    const nowClockMs = clockAt(now.getTime());
    const todayMs = Date.parse(`${new Date(nowClockMs).toISOString().slice(0, 10)}T${time}Z`);
    return new Date(whenClockReaches(todayMs > nowClockMs ? todayMs : todayMs + DAY_MS, now.getTime()));
  }
  // JavaScript takes 30 February for 2 March.
  const day = new Date(`${date}T00:00Z`);
  const stated = new Date(`${date}T${time}${zone?.toUpperCase() ?? "Z"}`);
  if (Number.isNaN(stated.getTime()) || !day.toISOString().startsWith(date))
    throw new UnitError(
      `"${input}" is not in the calendar. Write it as year-month-day, like 2030-12-31T18:30.`,
    );
  return zone ? stated : new Date(whenClockReaches(stated.getTime(), -Infinity));
}
