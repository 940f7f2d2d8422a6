import fc from "fast-check";
import { expect, test } from "vitest";
import { formatDuration, shellWord } from "../../src/common/format.js";
import { splitCommand } from "../../src/config/command.js";
import { parseStartTime } from "../../src/config/start-time.js";
import {
  parseAddress,
  parseArray,
  parseCpus,
  parseDuration,
  parseShare,
  parseSize,
} from "../../src/config/units.js";
import { selects } from "../../src/core/state/selectors.js";

test("sizes are binary, however they are spelt", () => {
  expect(["6G", "6GB", "6 GiB", "6gb", "6144M", " 6Gi "].map(parseSize)).toEqual(Array(6).fill(6144));
  expect(["1.5G", "512M", "1T", "0", "1K"].map(parseSize)).toEqual([1536, 512, 2 ** 20, 0, 1]);
  expect(parseShare("50 %")).toEqual({ percent: 50 });
});

test.each([
  ["6", "has no unit"],
  ["1,5G", "with a point"],
  ["-1G", "not a size"],
  ["6 gigs", "not a size"],
  ["150%", "at most 100%"],
  [`${"9".repeat(30)}G`, "not a size"],
])("the size %s is refused", (text, words) => expect(() => parseShare(text)).toThrow(words));

test("durations take units, bare seconds, or off", () => {
  const texts = ["500ms", "90s", "1h30m", "1h 30 min", "2d", "90", "1.5", "off"];
  expect(texts.map(parseDuration)).toEqual([
    500,
    90_000,
    5_400_000,
    5_400_000,
    172_800_000,
    90_000,
    1500,
    Infinity,
  ]);
  for (const text of ["", "1h30", "-5s", "5 weeks", "m", "1:30"])
    expect(() => parseDuration(text), text).toThrow("not a duration");
  expect([999, 1000, 90_000, 3_600_000, 90_061_000].map(formatDuration)).toEqual([
    "999ms",
    "1s",
    "1m30s",
    "1h",
    "1d1h",
  ]);
});

test("an array is ranges and single indices, with a limit after %", () => {
  expect(parseArray("1-3, 7,0-20:10%2")).toEqual({ indices: [1, 2, 3, 7, 0, 10, 20], limit: 2 });
  for (const text of ["", "3-1", "1-3%0", "1..3", "0-10000", "1-3:0"])
    expect(() => parseArray(text), text).toThrow();
});

test("a start time with no date is the next time that the clock shows it", () => {
  const noon = new Date(2030, 0, 31, 12);
  expect(["13:30", "1:00", "2031-02-03 04:05"].map((text) => parseStartTime(text, noon))).toEqual([
    new Date(2030, 0, 31, 13, 30),
    new Date(2030, 1, 1, 1),
    new Date(2031, 1, 3, 4, 5),
  ]);
  for (const text of ["25:00", "1", "tomorrow", "01/02/2031"])
    expect(() => parseStartTime(text), text).toThrow("not a time");
});

test("CPUs are counted in hundredths, with no rounding error", () => {
  expect(["1", "0.07", "1.1", "0.001"].map(parseCpus)).toEqual([100, 7, 110, 1]);
});

test("an address is on loopback unless it says otherwise", () => {
  expect(["8080", ":8080", "[::1]:80", "http://box:80/"].map(parseAddress)).toEqual([
    { host: "127.0.0.1", port: 8080 },
    { host: "0.0.0.0", port: 8080 },
    { host: "::1", port: 80 },
    { host: "box", port: 80 },
  ]);
  for (const text of ["localhost", "a:70000"]) expect(() => parseAddress(text)).toThrow("not an address");
});

test("a command is split as a shell would, and nothing is expanded", () => {
  expect(splitCommand(`a 'b c'd "e \\"f\\" \\n" g\\ h "" $X * '~/i' # j`)).toEqual([
    "a",
    "b cd",
    'e "f" \\n',
    "g h",
    "",
    "$X",
    "*",
    "~/i",
    "#",
    "j",
  ]);
  expect(() => splitCommand("a 'b c")).toThrow("never closed");
});

test("any words survive being quoted and split", () => {
  const words = fc.array(fc.string({ unit: fc.constantFrom(..."ab '\"\\$~#é\t") }));
  fc.assert(
    fc.property(words, (argv) => void expect(splitCommand(argv.map(shellWord).join(" "))).toEqual(argv)),
    { seed: 1 },
  );
});

test("a selector is an index, a UUID's prefix, or a part of the name", () => {
  const device = { index: 1, uuid: "GPU-3090abcd-1111", name: "NVIDIA GeForce RTX 4090" };
  expect(
    ["1", "GPU-3090", "gpu-3090ABCD-1111", "3090abcd", "4090", "rtx-4090"].filter(
      (one) => !selects(one, device),
    ),
  ).toEqual([]);
  expect(["0", "4", "40", "3090", "1:0", "GPU-4090"].filter((one) => selects(one, device))).toEqual([]);
});
