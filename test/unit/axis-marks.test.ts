import { expect, onTestFinished, test, vi } from "vitest";
import { axisMarks } from "../../web/src/axis-marks.js";

const HOUR_MS = 3_600_000;

test.each([
  ["days stay at midnight", "2030-10-25T12:00", "2030-10-28T12:00", 24, ["26 00", "27 00", "28 00"]],
  ["hours stay round", "2030-10-26T22:00", "2030-10-27T09:00", 4, ["27 00", "27 04", "27 08"]],
  ["a skipped hour has no mark", "2030-03-31T00:30", "2030-03-31T04:30", 1, ["31 01", "31 03", "31 04"]],
])("when the clocks change, the timeline's %s", (_, from, to, hours, expected) => {
  vi.stubEnv("TZ", "Europe/Berlin");
  onTestFinished(() => vi.unstubAllEnvs());
  const marks = axisMarks(Date.parse(from), Date.parse(to), hours * HOUR_MS).map((at) => new Date(at));
  expect(marks[0].getTimezoneOffset()).not.toBe(marks.at(-1).getTimezoneOffset());
  expect(marks.map((at) => `${at.getDate()} ${`${at.getHours()}`.padStart(2, "0")}`)).toEqual(expected);
});
