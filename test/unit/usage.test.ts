// Ranges of dates, busy hours, foreign use by user, old figures, and how they are printed.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { csvOf } from "../../src/cli/output/csv.js";
import { csvOfUsage, describeMissingRecords, renderUsage } from "../../src/cli/output/usage.js";
import { faultOfRange, parsePeriod } from "../../src/config/period.js";
import { UserNames } from "../../src/daemon/machine/user-names.js";
import { Meter } from "../../src/metrics/meter.js";
import { samplesOf } from "../../src/metrics/samples.js";
import { Store } from "../../src/store/store.js";
import { findUserName } from "../../src/users/account.js";
import { machine } from "../core/machine.js";

const [HOUR_MS, DAY_MS] = [3_600_000, 86_400_000];
const BOTH = { user: true, project: true };

function inZone(zone) {
  vi.stubEnv("TZ", zone);
  onTestFinished(() => void vi.unstubAllEnvs());
}

function openStore() {
  const home = mkdtempSync(join(tmpdir(), "hotdesk-"));
  const store = new Store(home);
  onTestFinished(() => store.close() ?? rmSync(home, { recursive: true }));
  return store;
}

/** One card that lists `processes` beside the machine's own, each of which takes its `usedMib`. */
function cardWith({ percent, processes = [], card = {}, ...description }) {
  const box = machine({ gpus: [{ size: "24G", utilizationPercent: percent, ...card }], ...description });
  for (const { usedMib } of processes) box.addForeign(`${usedMib}M`, { compute: false });
  const deviceOf = box.deviceOf.bind(box);
  box.deviceOf = (gpu) => {
    const device = deviceOf(gpu);
    device.processes?.push(...processes.map((process, nth) => ({ pid: 900 + nth, ...process })));
    return device;
  };
  return box;
}

/** A figure by workload or by foreign user, after a new reading. */
function figuresOf(box, figure) {
  box.advance("1m");
  const samples = [...samplesOf(box.state, "daemon").values()].filter((one) => one.workload || one.isForeign);
  const rounded = (value) => value && Math.round(value);
  return Object.fromEntries(samples.map((one) => [one.name ?? one.owner ?? "rest", rounded(one[figure])]));
}

describe("a range", () => {
  test.each([
    ["2026", "2025-12-31T23:00Z", "2026-12-31T23:00Z"],
    ["2026-12", "2026-11-30T23:00Z", "2026-12-31T23:00Z"],
    ["2024-2", "2024-01-31T23:00Z", "2024-02-29T23:00Z"],
    // The clocks go back on this day, which has 25 hours.
    ["2026-10-25", "2026-10-24T22:00Z", "2026-10-25T23:00Z"],
    ["2026-07-01 18:30", "2026-07-01T16:30Z", "2026-07-01T16:30Z"],
    ["2026-07-01T18:30Z", "2026-07-01T18:30Z", "2026-07-01T18:30Z"],
    ["00:00", "2026-11-04T23:00Z", "2026-11-04T23:00Z"],
    ["9:15", "2026-11-05T08:15Z", "2026-11-05T08:15Z"],
  ])("%s runs from %s to %s in Berlin", (text, start, end) => {
    inZone("Europe/Berlin");
    const { startAt, endAt } = parsePeriod(text, new Date("2026-11-05T12:00Z"));
    expect([startAt, endAt]).toEqual([Date.parse(start), Date.parse(end)]);
  });

  test.each([
    ...["2026-02-30", "2026-13", "2026-00", "2026-11-00", "2026-02-30T10:00"].map((text) => [
      text,
      /calendar/,
    ]),
    ...["", "7d", "11/30/2026", "30-11-2026", "202611", "2026-11-30-1"].map((text) => [text, /not a date/]),
    ["2026-11-30T25:00", /not a time/],
  ])('cannot start at "%s"', (text, error) => expect(() => parsePeriod(text)).toThrow(error));

  test("has the use that followed a suspend of the machine, and not the range before it", async () => {
    const { spans } = openStore();
    const box = cardWith({ percent: 0 });
    const meter = new Meter((user) => user);
    const midnightAt = Date.now() - DAY_MS;
    box.submit({ gpus: 1 });
    for (const startAt of [midnightAt - HOUR_MS, midnightAt + 8 * HOUR_MS]) {
      const offsetMs = startAt - box.nowMs;
      meter.note(box.state, "daemon", box.nowMs, offsetMs);
      box.advance("15m");
      meter.note(box.state, "daemon", box.nowMs, offsetMs);
    }
    meter.flush((all) => spans.save(all));
    const days = [midnightAt - DAY_MS, midnightAt].map((at) => spans.usage.between(at, at + DAY_MS, BOTH));
    expect(await Promise.all(days)).toMatchObject([[{ leased: 0.25 }], [{ leased: 0.25 }]]);
  });

  test("may be one day or end in the future, but not be empty, run backwards or start in the future", () => {
    const faultOf = (...texts) =>
      faultOfRange(...texts.map((text) => text && parsePeriod(text)), Date.parse("2026-11-15"));
    expect([faultOf("2026-11-02", "2026-11-02"), faultOf("2026", "2027")]).toEqual([undefined, undefined]);
    expect(faultOf("2026-11-02", "2026-11-01")).toMatch(/empty or runs backwards/);
    expect(faultOf("2026-12", undefined)).toMatch(/starts at 2026-12, which is in the future/);
  });
});

describe("a card's utilization", () => {
  const withJobs = (box) => {
    box.submit({ name: "big", vram: "10G", takes: "9G" });
    box.submit({ name: "small", vram: "4G", takes: "3G" });
    return box;
  };

  test("is shared by the processes' own figures, and adds up to the card's", () => {
    const processes = [
      { user: "sam", usedMib: 500, busyPercent: 30 },
      { user: "sam", usedMib: 500, busyPercent: 15, graphics: true },
    ];
    const box = withJobs(cardWith({ percent: 80, processes }));
    box.doing = { big: { gpuPercent: 0 }, small: { gpuPercent: 75 } };
    expect(figuresOf(box, "busyPercent")).toEqual({ big: 0, small: 50, sam: 20, rest: 10 });
  });

  test("is otherwise shared by VRAM in use, with none for a desktop", () => {
    const processes = [
      { user: "sam", usedMib: 3072 },
      { user: "sam", usedMib: 500, graphics: true },
    ];
    const box = withJobs(cardWith({ percent: 100, processes }));
    expect(figuresOf(box, "busyPercent")).toEqual({ big: 60, small: 20, sam: 20, rest: 0 });
  });

  test("goes to a model only while it answers", () => {
    const box = cardWith({ percent: 90, models: { chat: { vram: "8G" } } });
    box.use("chat");
    box.submit({ name: "train", vram: "4G" });
    expect(figuresOf(box, "busyPercent")).toEqual({ chat: 0, train: 90 });
    box.request("chat");
    expect(figuresOf(box, "busyPercent")).toEqual({ chat: 60, train: 30 });
  });

  test("goes to a model that another service runs, whose user is not taken for foreign", () => {
    const box = cardWith({ percent: 70, models: { chat: { vram: "8G", outside: true } } });
    box.use("chat");
    box.request("chat");
    box.doing = { chat: { gpuPercent: 70 } };
    expect(figuresOf(box, "busyPercent")).toEqual({ chat: 70 });
  });

  test("is not put down to an MPS server", () => {
    const processes = [{ user: "sam", usedMib: 30, busyPercent: 80 }];
    const box = withJobs(cardWith({ percent: 80, processes, card: { mps: true } }));
    expect(figuresOf(box, "busyPercent")).toEqual({ big: 60, small: 20, sam: 0 });
  });

  test("is unknown, and not zero, for the time in which the card does not report it", async () => {
    const { spans } = openStore();
    const box = cardWith({ percent: null });
    const meter = new Meter((user) => user);
    const offsetMs = Date.now() - DAY_MS - box.nowMs;
    const rowAfter = async (minutes) => {
      for (let minute = 0; minute < minutes; minute++) {
        box.advance("1m");
        meter.note(box.state, "daemon", box.nowMs, offsetMs);
      }
      meter.flush((all) => spans.save(all));
      return (await spans.usage.between(0, Date.now(), BOTH))[0];
    };
    box.submit({ gpus: 1 });
    expect(await rowAfter(31)).toMatchObject({ busy: null, busyUnknown: expect.closeTo(0.5) });
    box.gpus[0].utilizationPercent = 50;
    expect(await rowAfter(121)).toMatchObject({
      busy: expect.closeTo(1),
      busyUnknown: expect.closeTo(31 / 60),
    });
  });
});

describe("foreign use", () => {
  test("is by user, but for root, hidden processes, graphics and what is not listed", () => {
    const processes = [
      { user: "sam", usedMib: 4000 },
      { user: "sam", usedMib: 1000 },
      { user: "1234", usedMib: 2000 },
      { user: "root", usedMib: 800 },
      { usedMib: 400 },
      { user: "sam", usedMib: 200, graphics: true },
    ];
    const box = cardWith({ percent: 0, processes });
    box.addForeign("100M", { compute: false });
    box.submit({ name: "train", vram: "4G" });
    expect(figuresOf(box, "usedMib")).toEqual({ train: 4096, sam: 5000, 1234: 2000, rest: 1500 });
  });

  test("under another daemon's grant is that daemon's user's, in a container or with no process list", () => {
    for (const listsProcesses of [true, false]) {
      const box = cardWith({ percent: 0, processes: [{ user: "root", usedMib: 3000 }], listsProcesses });
      const grant = {
        uuid: "GPU-0",
        user: "bo",
        mib: 8000,
        usedMib: 3000,
        pids: listsProcesses ? [900] : [],
      };
      box.send({ type: "other_grants", grants: [grant] });
      expect([figuresOf(box, "usedMib"), figuresOf(box, "leasedMib")]).toEqual([{ bo: 3000 }, { bo: 8000 }]);
    }
  });

  test("of unified memory is only what the GPU lists", () => {
    const box = machine({ gpus: [{ size: "unified", utilizationPercent: 0 }] });
    box.foreignMemoryMib = 20_000;
    box.addForeign("2G");
    expect(figuresOf(box, "usedMib")).toEqual({ sam: 2048 });
  });

  test("has the name that the name service gives later, or else the uid, and stays out of the timeline", async () => {
    const { spans } = openStore();
    const find = vi.fn(async (uid) => {
      if (uid === 3) throw new Error("The name service is down.");
      return uid === 1 ? "ana" : undefined;
    });
    const names = new UserNames(find);
    const meter = new Meter((user) => names.nameOf(user));
    const processes = ["1", "2", "3", "sam"].map((user, nth) => ({ user, usedMib: 4000 - nth * 1000 }));
    const box = cardWith({ percent: 0, processes });
    const offsetMs = Date.now() - DAY_MS - box.nowMs;
    for (let minute = 0; minute < 3; minute++) {
      box.advance("1m");
      meter.note(box.state, "daemon", box.nowMs, offsetMs);
      meter.flush((all) => spans.save(all));
      await setImmediate();
    }
    const rows = await spans.usage.between(0, Date.now(), { user: false, project: true });
    expect(rows.map(({ owner }) => owner)).toEqual(["ana", "2", "3", "sam"]);
    expect(find).toHaveBeenCalledTimes(3);
    expect(spans.endedBetween(0, Date.now())).toMatchObject([{ owner: null, usedMib: 10_000 }]);
    expect([await findUserName(userInfo().uid), await findUserName(54321)]).toEqual([
      userInfo().username,
      undefined,
    ]);
  });
});

describe("old figures", () => {
  const longAgoAt = Date.parse("2020-01-01T00:00Z");
  const span = (fromHour, toHour, more) => ({
    ...{ id: null, device: "GPU-0", isForeign: false, workload: 1, kind: "job", name: "train" },
    ...{ owner: "ana", project: null, cardMib: 100, leasedMib: 100, usedMib: 50, busyPercent: 25 },
    startAt: longAgoAt + fromHour * HOUR_MS,
    endAt: longAgoAt + toHour * HOUR_MS,
    ...more,
  });
  const recent = () => span(0, 0, { startAt: Date.now() - 1000, endAt: Date.now() });

  test("are summed by the hour with nothing lost, and count in part at the edge of a range", async () => {
    const { spans, queries } = openStore();
    const between = (fromHour, toHour) =>
      spans.usage.between(longAgoAt + fromHour * HOUR_MS, longAgoAt + toHour * HOUR_MS, BOTH);
    spans.save([
      span(0.5, 1, { busyPercent: null }),
      span(0.5, 3),
      span(0, 1, { project: "p", busyPercent: null }),
      span(1, 3, { workload: null, isForeign: true, owner: null, leasedMib: 0, busyPercent: null }),
      span(0, 3, { workload: null, owner: null }),
    ]);
    const before = [await between(0, 9), await between(1.5, 2.25)];
    expect(before[0]).toEqual([
      { isForeign: 0, owner: "ana", project: null, leased: 3, used: 1.5, busy: 0.625, busyUnknown: 0.5 },
      { isForeign: 1, owner: null, project: null, leased: 0, used: 1, busy: null, busyUnknown: 1 },
      { isForeign: 0, owner: "ana", project: "p", leased: 1, used: 0.5, busy: null, busyUnknown: 1 },
    ]);
    expect(before[1].map(({ used }) => used)).toEqual([0.375, 0.375]);
    spans.save([recent()]);
    expect(queries.value("SELECT count(*) FROM spans")).toBe(1);
    expect([await between(0, 9), await between(1.5, 2.25)]).toEqual(before);
  });

  test("count once when the clock jumps past a span that is still growing", async () => {
    const { spans } = openStore();
    const [id] = spans.save([span(0, 0.5)]);
    spans.save([span(0, 1, { id })]);
    expect(await spans.usage.between(0, Date.now(), BOTH)).toMatchObject([{ leased: 1 }]);
  });

  test("are dropped oldest first past half a million sums, and the records then begin later", async () => {
    const { spans, queries } = openStore();
    queries.run("UPDATE usage_start SET leases_at = 0, foreign_at = 0");
    queries.run(`WITH RECURSIVE rows(nth) AS (SELECT 0 UNION ALL SELECT nth + 1 FROM rows WHERE nth < 499999)
      INSERT INTO hourly_usage SELECT nth / 10 * ${HOUR_MS}, 0, nth % 10, '', 1, 1, 1, 0 FROM rows`);
    spans.save([span(0, 1)]);
    spans.save([recent()]);
    expect(spans.usage.start()).toEqual({ leasesAt: HOUR_MS, foreignAt: HOUR_MS });
    expect(await spans.usage.between(0, 2 * HOUR_MS, {})).toMatchObject([{ leased: 10 }]);
  });
});

describe("the output", () => {
  const figures = (used, busy, unknown) => ({
    gpu_hours_used: used,
    gpu_hours_busy: busy,
    gpu_hours_busy_unknown: unknown,
  });
  const answer = {
    from: "2026-01-01T00:00:00.000Z",
    usage: [
      { user: "ana", project: "vision", gpu_hours_leased: 400, ...figures(300, 360, 0) },
      { user: "bo", project: "语音", gpu_hours_leased: 200, ...figures(50, 10, 100) },
      { user: "cy", project: null, gpu_hours_leased: 10, ...figures(0.0001, null, 10) },
    ],
    foreign: [
      { user: "sam", gpu_hours_leased_elsewhere: 0, ...figures(20, 35.5, 0) },
      { user: null, gpu_hours_leased_elsewhere: 0, ...figures(4, 0, 0) },
    ],
    recorded_from: "2025-06-01T00:00:00.000Z",
    foreign_recorded_from: "2026-03-01T12:00:00.000Z",
  };

  test("marks busy hours that are unknown, or known only in part", () => {
    expect(renderUsage(answer, { by: "user" }).split("\n")).toEqual([
      "USER   GPU-HOURS LEASED  GPU-HOURS USED  USED  GPU-HOURS BUSY  BUSY",
      "ana              400.00          300.00   75%          360.00   90%",
      "bo               200.00           50.00   25%         >=10.00   10%",
      "cy                10.00            0.00    0%               -     -",
      "total            610.00          350.00   57%        >=370.00   74%",
      "",
      "FOREIGN USE BY  GPU-HOURS USED  GPU-HOURS BUSY",
      "sam                      20.00           35.50",
      "(unattributed)            4.00            0.00",
    ]);
  });

  test("as CSV has the released columns first, no foreign use, bare numbers and an empty cell for unknown", () => {
    expect(csvOfUsage(answer, {}).split("\r\n")).toEqual([
      "\ufeffuser,project,gpu_hours_leased,gpu_hours_used,gpu_hours_busy,gpu_hours_busy_unknown",
      '"ana","vision",400,300,360,0',
      '"bo","语音",200,50,10,100',
      '"cy","",10,0.0001,,10',
      "",
    ]);
  });

  test("says that foreign use has a shorter record only where it shows foreign use", () => {
    inZone("Europe/Berlin");
    const line = "The records of foreign use begin at 2026-03-01 13:00, so nothing earlier is counted.";
    const views = [{}, { csv: true }, { csv: true, foreign: true }];
    expect(views.map((view) => describeMissingRecords(answer, view))).toEqual([[line], [], [line]]);
  });

  test.each([
    ...["=1+1", "+1", "-1", "@SUM(A1)", " =1", "＝1", "\tx", "\rx"].map((text) => [text, `"'${text}"`]),
    ["\t=1", `"'\t'=1"`],
    ["a;=1", `"a;'=1"`],
    ["a;; -1;@x", `"a;;' -1;'@x"`],
    ['a;"=1', `"a;'""=1"`],
    ["a\t=1\n+1", `"a\t'=1\n'+1"`],
    ['x",=1', '"x"",=1"'],
    ["a-b=c", '"a-b=c"'],
  ])("as CSV has %j as text", (text, cell) => {
    const [, row] = csvOf(["name"], [[text]]).split("\r\n");
    expect(row).toBe(cell);
  });
});
