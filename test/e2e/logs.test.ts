import { once } from "node:events";
import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { eventually, job, model, shareDesk, startDesk, until } from "../rig/desk.js";
import { counter, MIB, runsOf } from "../rig/numbered-lines.js";

const logsOf = async (desk, id) => (await desk.cli("logs", id)).stdout;

describe("a job that opens its own output again loses none of it", () => {
  const sharedDesk = shareDesk();

  test.for([
    "echo one; echo two > /dev/stderr; echo three",
    "echo one; echo two > /dev/stdout; echo three",
    "echo one; echo two | /usr/bin/tee /dev/stderr > /dev/null; echo three",
  ])("%s", async (script) => {
    const desk = sharedDesk();
    const { id } = await desk.ended(await desk.submit(["sh", "-c", script]));
    expect(await logsOf(desk, id)).toBe("one\ntwo\nthree\n");
  });
});

test("output goes on into the log while no daemon runs", async () => {
  const desk = await startDesk();
  const script = "echo one; until [ -e gates/go ]; do sleep 0.05; done; echo two > /dev/stderr; echo three";
  await desk.submit(["sh", "-c", script], { cwd: desk.folder });
  await eventually(async () => expect(await logsOf(desk, "1")).toBe("one\n"));
  await desk.crash();
  desk.cards.open("go");
  await eventually(() => expect(desk.read("home/logs/tasks/1.log")).toBe("one\ntwo\nthree\n"));
  await desk.serveAgain();
  expect((await desk.ended("1")).reason).toBe("completed");
});

test("30 MiB are kept whole, and a follower gets each line once", async () => {
  const desk = await startDesk();
  await desk.submit(counter(15, "more"));
  const following = desk.cli("logs", "1", "-f");
  await once(following.child.stdout, "data");
  await desk.crash();
  await desk.serveAgain();
  desk.cards.open("more");
  const whole = [[0, (30 * MIB) / 64 - 1]];
  expect(runsOf(await logsOf(desk, (await desk.ended("1")).id))).toEqual(whole);
  const { code, stdout } = await following;
  expect([code, runsOf(stdout)]).toEqual([0, whole]);
});

test("past its limit a log keeps its start and its end, and says how much is missing", async () => {
  const desk = await startDesk({ logs: { maxSize: "2M" } });
  const file = join(desk.home, "logs/tasks/1.log");
  const expectCut = (text, mib) => {
    const [head, notice, tail, ...rest] = runsOf(text);
    expect([head[0], tail[1], rest]).toEqual([0, (mib * MIB) / 64 - 1, []]);
    const missingMib = Math.round(((tail[0] - head[1] - 1) * 64) / MIB);
    expect(notice).toMatch(`[hotdesk] ${missingMib} MiB of output is missing here`);
    expect(text.length).toBeLessThanOrEqual(2 * MIB);
  };
  await desk.submit(counter(8, "more"));
  await until(() => existsSync(file) && statSync(file).size === 8 * MIB);
  await eventually(() => expect(statSync(file).blocks * 512).toBeLessThan(2.1 * MIB));
  expectCut(await logsOf(desk, "1"), 8);

  // A follower that has passed the cut goes on from its place, in the next daemon too.
  const following = desk.cli("logs", "1", "-f");
  let seen = "";
  following.child.stdout.on("data", (chunk) => (seen += chunk));
  await until(() => seen.includes(`${(8 * MIB) / 64 - 1}`));
  await desk.crash();
  desk.writeConfig({ logs: { maxSize: "1G" } });
  await desk.serveAgain();
  desk.cards.open("more");
  const followed = runsOf((await following).stdout);
  expect([followed.length, followed[2][1]]).toEqual([3, (16 * MIB) / 64 - 1]);

  // Once it has ended, the file itself reads the same.
  await eventually(() => expect(runsOf(readFileSync(file, "utf8"))).toEqual(followed));
  expect(runsOf(await logsOf(desk, "1"))).toEqual(followed);
});

test("the oldest ended logs make way for the total, and say so; a running job's does not", async () => {
  const desk = await startDesk({ logs: { maxTotal: "7M" } });
  await desk.submit(counter(2, "never"));
  await eventually(async () => expect(await logsOf(desk, "1")).toHaveLength(2 * MIB));
  for (let count = 0; count < 3; count++) await desk.ended(await desk.submit(counter(2)));
  await eventually(async () =>
    expect(await logsOf(desk, "2")).toMatch(/^\[hotdesk] This log, of 2 MiB, was removed .* 7 MiB/),
  );
  for (const id of ["1", "3", "4"]) expect(await logsOf(desk, id)).toHaveLength(2 * MIB);
});

test("a model's log is cut with no line lost at its end, while its model writes to it", async () => {
  const desk = await startDesk({ logs: { maxSize: "1M" }, models: { a: model(4) } });
  await desk.chat("a", { print: `${"x".repeat(1023)}\n`, times: 4096 });
  await eventually(async () =>
    expect(await logsOf(desk, "a")).toMatch(/^\[hotdesk] 3 MiB of output is missing/),
  );
  await desk.chat("a", { print: "after\n" });
  await eventually(async () => expect((await logsOf(desk, "a")).slice(-9)).toBe("xx\nafter\n"));
});

test("a model's warnings go to that model's log", async () => {
  const desk = await startDesk({ models: { a: { ...model(8), vram: "4G" } } });
  await desk.chat("a");
  await eventually(async () => expect(await logsOf(desk, "a")).toContain("[hotdesk] It took 8 GiB of GPU 0"));
  expect(existsSync(join(desk.home, "logs/tasks/1.log"))).toBe(false);
});

test("a log that an earlier release rotated is read whole", async () => {
  const desk = await startDesk();
  desk.cards.open("a");
  await desk.ended(await desk.submit(job("a")));
  await desk.cli("shutdown");
  writeFileSync(join(desk.home, "logs/tasks/1.log.1"), "earlier\n");
  await desk.serveAgain();
  expect(await logsOf(desk, "1")).toBe("earlier\na: working\na: done\n");
});
