import { afterEach, expect, test, vi } from "vitest";
import { parseStartTime } from "../../src/config/start-time.js";

afterEach(() => vi.unstubAllEnvs());

test.for(["2030-02-30T10:00", "2030-02-29 10:00Z", "2030-04-31T10:00+02:00", "2030-13-01T10:00"])(
  "%s is refused",
  (text) => expect(() => parseStartTime(text)).toThrow("is not in the calendar"),
);

// In Berlin, 02:00 becomes 03:00 on 31 March 2030, and 03:00 becomes 02:00 on 27 October.
test.for([
  ["02:30", "2030-03-31T12:00+02:00", "2030-04-01T02:30+02:00"],
  ["02:30", "2030-03-30T23:00+01:00", "2030-03-31T03:00+02:00"],
  ["09:00", "2030-03-30T23:00+01:00", "2030-03-31T09:00+02:00"],
  ["02:30", "2030-10-26T23:00+02:00", "2030-10-27T02:30+02:00"],
  ["02:30", "2030-10-27T02:15+01:00", "2030-10-27T02:30+01:00"],
  ["2030-07-01 09:00", "2030-01-01T00:00+01:00", "2030-07-01T09:00+02:00"],
  ["2032-02-29T09:00:30-05:00", "2030-01-01T00:00+01:00", "2032-02-29T14:00:30Z"],
])("%s, said at %s, is %s", ([text, now, meant]) => {
  vi.stubEnv("TZ", "Europe/Berlin");
  expect(parseStartTime(text, new Date(now))).toEqual(new Date(meant));
});
