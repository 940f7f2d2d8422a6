import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { timelineOf } from "../../src/api/views/timeline.js";
import { TokenCount } from "../../src/gateway/proxy/token-count.js";
import { Meter } from "../../src/metrics/meter.js";
import { Store } from "../../src/store/store.js";
import { machine } from "../core/machine.js";

const HOUR_MS = 3_600_000;

test("GPU-hours are parts of a card over time, by user and project, however often they are saved", async () => {
  const home = mkdtempSync(join(tmpdir(), "hotdesk-"));
  const store = new Store(home);
  onTestFinished(() => store.close() ?? rmSync(home, { recursive: true }));
  const box = machine({ gpus: ["24G", "24G", "24G"] });
  const meter = new Meter((user) => user);
  const startAt = Date.now() - 10 * HOUR_MS;
  const offsetMs = startAt - box.nowMs;
  const pass = (minutes, isDiskFull = false) => {
    for (let minute = 0; minute <= minutes; minute++) {
      if (minute > 0) box.advance("1m");
      meter.note(box.state, "daemon", box.nowMs, offsetMs);
      if (!isDiskFull) meter.flush((spans) => store.spans.save(spans));
      else expect(() => meter.flush(() => JSON.parse("no room"))).toThrow();
    }
  };
  const wide = box.submit({ owner: "ana", project: "p", gpus: 2, takes: "6G" });
  box.submit({ owner: "bo", project: "p", vram: "50%", takes: "11.8G" });
  pass(90);
  pass(30, true);
  wide.exit(0);
  pass(60);
  const usage = async (fromAt, by) =>
    (await store.spans.usage.between(fromAt, Date.now(), by)).map(({ owner, project, leased, used }) => [
      owner,
      project,
      leased.toFixed(1),
      used.toFixed(1),
    ]);
  expect(await usage(0, { user: true, project: true })).toEqual([
    ["ana", "p", "4.0", "1.0"],
    ["bo", "p", "1.5", "1.5"],
  ]);
  expect(await usage(startAt + 1.5 * HOUR_MS, { user: false, project: true })).toEqual([
    [null, "p", "1.8", "1.0"],
  ]);
  expect(store.spans.endedBetween(0, Date.now()).length).toBeLessThan(30);
});

test("a timeline has means for each step, gaps where nothing was measured, and brief jobs as one band", async () => {
  const span = (workload, startAt, endAt, more) => ({
    workload,
    kind: workload && "job",
    name: workload && `job${workload}`,
    owner: workload && "ana",
    leasedMib: 1000,
    usedMib: 100,
    busyPercent: null,
    startAt,
    endAt,
    ...more,
  });
  const spans = [span(null, -5, 15, { busyPercent: 80 }), span(1, 5, 30), span(2, 30, 32), span(3, 32, 35)];
  expect(await timelineOf(spans, 0, 10, 4)).toEqual({
    foreignMib: [100, 100, null, null],
    busyPercent: [80, 80, null, null],
    bands: [
      {
        id: 1,
        kind: "job",
        name: "job1",
        owner: "ana",
        first: 0,
        leasedMib: [500, 1000, 1000],
        usedMib: [50, 100, 100],
      },
      {
        id: null,
        kind: "job",
        name: "2 brief jobs",
        owner: "ana",
        first: 3,
        leasedMib: [1000],
        usedMib: [100],
      },
    ],
  });
});

const filler = Array(50).fill('data: {"choices":[{"delta":{"content":"\\"completion_tokens\\": 999"}}]}\n\n');

test.each([
  [
    "a whole answer",
    [`{"choices":[{"text":"${"x".repeat(9000)}"}],"usage":{"prompt_tokens": 12,"comp`, 'letion_tokens":34}}'],
  ],
  [
    "OpenAI's stream",
    [...filler, 'data: {"usage":{"prompt_tokens":12,"completion_tokens":34}}\n\n', "data: [DONE]\n\n"],
  ],
  [
    "llama.cpp's, with no usage",
    [...filler, 'data: {"timings":{"prompt_n":12,"predicted_n":34}}\n\n', "data: [DONE]\n\n"],
  ],
  [
    "Anthropic's",
    [
      'data: {"message":{"usage":{"input_tokens":12,"output_tokens":1}}}\n\n',
      ...filler,
      'data: {"usage":{"output_tokens":34}}\n\n',
      "data: {}\n\n",
    ],
  ],
])("tokens are found in %s, and not in what the model wrote", (_, chunks) => {
  const count = new TokenCount();
  for (const chunk of chunks) count.add(Buffer.from(chunk));
  expect(count.counts).toEqual({ input: 12, output: 34 });
});
