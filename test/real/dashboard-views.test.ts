// What the dashboard shows, in the real Chromium.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import {
  button,
  go,
  listItem,
  openDashboard,
  openTab,
  photographBoth,
  press,
  region,
  sees,
  setHidden,
  visit,
} from "../rig/browser.js";
import { Desk, eventually, model, shareDesk } from "../rig/desk.js";
import { writeSparseGguf } from "../rig/gguf.mjs";
import { startHub } from "../rig/hub.js";
import { writeDay, writeHistory } from "../rig/made-up-day.js";

const waitFor = (file) => `until [ -e ${file} ]; do sleep 0.2; done`;
const shell = (desk, script, fields) => desk.submit(["sh", "-c", script], { cwd: desk.folder, ...fields });
const touch = (desk, file, content = "") => writeFileSync(join(desk.folder, file), content);
const showsLog = (page, text) =>
  eventually(async () => expect(await page.getByRole("log").textContent()).toBe(text));

describe("on one daemon", () => {
  const sharedDesk = shareDesk({ budget: { cpus: 1 }, models: { chat: model(1), other: model(1) } });
  const open = (context, hash) => openDashboard(context, sharedDesk(), hash);

  test("seven tabs follow a live log at once, and one that was hidden catches up", async (context) => {
    const desk = sharedDesk();
    const id = await shell(desk, `echo first; ${waitFor("more")}; echo second; ${waitFor("never")}`);
    const page = await open(context, `#/jobs/${id}`);
    const tabs = [
      page,
      ...(await Promise.all(Array.from({ length: 6 }, () => openTab(page, `#/jobs/${id}`)))),
    ];
    await Promise.all(tabs.map((tab) => showsLog(tab, "first\n")));
    const [hidden, ...others] = tabs.toReversed();
    await setHidden(hidden, true);
    touch(desk, "more");
    await Promise.all(others.map((tab) => showsLog(tab, "first\nsecond\n")));
    await setHidden(hidden, false);
    await showsLog(hidden, "first\nsecond\n");
    await Promise.all([desk.api(`/workloads/${id}/stop`, {}), ...tabs.slice(1).map((tab) => tab.close())]);
  });

  test("a log shows a progress bar's last state, however long it ran, and no escape codes", async (context) => {
    const desk = sharedDesk();
    const bar = (step) =>
      `\r${`${Math.floor(step / 50)}`.padStart(3)}%|█████     | ${step}/5000 [00:07<00:07]`;
    touch(desk, "bar", Array.from({ length: 5000 }, (_, step) => bar(step)).join(""));
    touch(desk, "bar-end", `${bar(5000)}\n`);
    touch(desk, "codes", "\x1b]0;title\x07\x1b[1mbold\x1b(B\x1b[m \x1b[38:5:9mred\x1b[0m\n1\n2\x1b[A\rone\n");
    const id = await shell(desk, `cat bar; ${waitFor("ends")}; cat bar-end`);
    const page = await open(context, `#/jobs/${id}`);
    await showsLog(page, bar(4999).slice(1));
    touch(desk, "ends");
    await showsLog(page, `${bar(5000).slice(1)}\n`);
    await visit(page, `#/jobs/${await shell(desk, "cat codes")}`);
    await showsLog(page, "bold red\none\n2");
  });

  test("a countdown is right in a browser whose clock is a day ahead, and one CPU is not plural", async (context) => {
    const desk = sharedDesk();
    await desk.api("/workloads", { kind: "reservation", name: "demo", vram: "1G", for: "1h30m" });
    const page = await openDashboard(context, desk, "#/now", { clockSkewMs: 86_400_000 });
    await sees(listItem(page, "demo"), /expires in 1h(29|30)m/);
    await sees(listItem(page, "demo"), /started \d+s ago/);
    await sees(region(page, "Host"), "of 1 CPU leased");
  });

  test("each filter's box agrees with the list, after Jobs, Back and a bookmark", async (context) => {
    const desk = sharedDesk();
    await desk.ended(await shell(desk, "exit 1", { name: "needle", project: "hay" }));
    await desk.ended(await shell(desk, "exit 0", { name: "straw" }));
    const page = await open(context, "#/jobs");
    const shows = (values, hasStraw) =>
      eventually(async () => {
        const boxes = await page.locator(".filters > *").evaluateAll((all) => all.map(({ value }) => value));
        const names = await page.locator("tbody bdi").allTextContents();
        expect([boxes, names.includes("straw")]).toEqual([values, hasStraw]);
      });
    await page.getByLabel("Name or ID").pressSequentially("needle");
    await page.getByLabel("Project").fill("hay");
    await page.getByLabel("Kind").selectOption("job");
    await page.getByLabel("Outcome").selectOption("failed");
    await shows(["needle", "hay", "job", "failed"], false);
    await go(page, "Jobs");
    await shows(["", "", "", ""], true);
    await page.goBack();
    await shows(["needle", "hay", "job", "failed"], false);
    await visit(page, "#/jobs?owner=nobody&kind=unheard-of");
    await shows(["", "nobody", "", "", ""], false);
  });

  test("what is asked for only once is asked for again if the daemon did not answer", async (context) => {
    const desk = sharedDesk();
    const id = await shell(desk, "echo 'RuntimeError: loss is NaN'; exit 1");
    await desk.ended(id);
    const page = await open(context);
    await page.route("**/why", (route) => route.abort(), { times: 1 });
    await visit(page, `#/jobs/${id}`);
    await sees(page.locator(".cause"), "loss is NaN");
  });

  test("a typed address may have a question mark in a filter, or name no view", async (context) => {
    const page = await open(context, "#/jobs?name=why?not");
    await eventually(async () => expect(await page.getByLabel("Name or ID").inputValue()).toBe("why?not"));
    await eventually(async () => expect(await page.title()).toBe("Jobs · hotdesk"));
    await visit(page, "#/constructor");
    await eventually(async () => expect(await page.title()).toBe("Now · hotdesk"));
  });

  test("on a phone, a job's outcome is not cut off", async (context) => {
    const desk = sharedDesk();
    await desk.ended(await shell(desk, "exec sleep 600", { name: "overdue", time: "1s" }));
    const page = await open(context, "#/jobs?name=overdue");
    await page.setViewportSize({ width: 360, height: 800 });
    const outcome = page.getByRole("table").getByText("time limit reached");
    const fits = (tag) => [tag, tag.closest("td")].map((box) => box.scrollWidth <= box.clientWidth);
    expect(await outcome.evaluate(fits)).toEqual([true, true]);
  });

  test("an array is one row that opens, while it runs and once it has ended", async (context) => {
    const desk = sharedDesk();
    const script = `[ {n} -le 3 ] || ${waitFor("swept")}; [ {n} != 2 ]`;
    const params = { n: Array.from({ length: 60 }, (_, nth) => `${nth + 1}`) };
    const id = await shell(desk, script, { name: "sweep", params, array_limit: 2 });
    const counts = "2 completed, 1 failed, 2 running, 55 queued";
    const page = await open(context);
    const running = listItem(page, "sweep");
    await sees(running, counts);
    await sees(region(page, "Queue"), "55 jobs");
    expect(await region(page, "Queue").getByRole("listitem").count()).toBe(1);
    await button(running, "sweep 60 jobs").press("Enter");
    await eventually(async () => expect(await running.getByRole("link").count()).toBe(2));
    await photographBoth(page, "array-now");

    await go(page, "Jobs");
    const names = page.locator("tbody bdi", { hasText: "sweep" });
    await sees(page.getByRole("table"), counts);
    expect(await names.count()).toBe(1);
    await press(page, "sweep 60 jobs");
    await sees(page, "Jobs 1 to 20 of 60");
    await sees(page.getByRole("row", { name: "n=2 " }), "failed");
    await photographBoth(page, "array-jobs");
    await press(page, "Next");
    await sees(page, "n=21");
    await press(page, "sweep 60 jobs");

    // More jobs end than a page holds, and the array still leaves room for what came before it.
    await desk.api("/stop", { ids: ["sweep"] });
    await sees(page, "2 completed, 1 failed, 57 cancelled");
    await desk.ended(await shell(desk, "exit 0", { name: "after" }));
    await sees(page, "after");
    await eventually(async () =>
      expect([await names.count(), await button(page, "Older").count()]).toEqual([1, 0]),
    );
    expect((await desk.api(`/workloads/${id}/jobs?offset=59`)).workloads).toMatchObject([
      { params: { n: "60" } },
    ]);
  });

  test("recent requests show as they end, with their tokens a second", async (context) => {
    const desk = sharedDesk();
    const page = await open(context, "#/models");
    const requests = region(page, "Recent requests");
    await sees(requests, "no requests");
    const timings = { prompt_n: 1234, predicted_n: 56, predicted_ms: 1318, predicted_per_second: 42.5 };
    await desk.chat("chat", { answer: JSON.stringify({ timings }) });
    await desk.chat("other", { status: 500 });
    await sees(requests.getByRole("row", { name: "other" }), "500");
    const cells = await requests.getByRole("row").last().getByRole("cell").allTextContents();
    expect(cells.slice(-3)).toEqual(["1,234", "56", "42.5"]);
    await photographBoth(page, "requests");
  });
});

describe("on one daemon with a past", () => {
  let desk;
  beforeAll(async () => {
    desk = new Desk({ cards: [24, 24, 24, 24], isShared: true });
    writeHistory(desk.home, 10_000);
    writeDay(desk.home, 0.875);
    desk.writeConfig({});
    await desk.serve();
  });
  afterAll(() => desk.close(false));

  test("a GPU's averages are the same in every range, and usage has busy hours and foreign use", async (context) => {
    const page = await openDashboard(context, desk, "#/timeline");
    const figures = [];
    for (const range of ["1h", "6h", "7d", "30d"]) {
      const answered = page.waitForResponse(new RegExp(`timeline\\?since=${range}`));
      await press(page, range);
      await (await answered).finished();
      await page.locator(".panel:not(.stale) > .lanes").waitFor();
      const text = await page.locator(".lane", { hasText: "GPU 1" }).textContent();
      figures.push(Number(text.match(/(\d+)% leased/)[1]));
      if (range === "6h") await photographBoth(page, "short-records");
    }
    // The daemon's own seconds, in which the GPU is idle, add to the records.
    expect(figures.map((figure) => figure >= 96 || figure)).toEqual([true, true, true, true]);
    await sees(page, /the 5\dm\d*s? for which hotdesk has records/);
    const lastCells = async (name, user) =>
      (await region(page, name).getByRole("row", { name: user }).getByRole("cell").allTextContents()).slice(
        -2,
      );
    expect(await lastCells("GPU-hours", "ana")).toEqual(["0.73", "0.85"]);
    expect(await lastCells("Foreign use", "sam")).toEqual(["0.18", "0.10"]);
  });

  test("of 10,000 jobs only a page is fetched, and filters and Back find the rest", async (context) => {
    const page = await openDashboard(context, desk);
    const names = page.locator("tbody bdi");
    const shows = (count, first) =>
      eventually(async () =>
        expect([await names.count(), await names.first().textContent()]).toEqual([count, first]),
      );
    await go(page, "Jobs");
    await shows(50, "sweep[10000]");
    await button(page, "Older").click();
    await shows(50, "sweep[9950]");
    await page.getByLabel("Name or ID").pressSequentially("EEP[12");
    await shows(50, "sweep[1299]");
    await page.getByLabel("Outcome").selectOption("failed");
    await shows(15, "sweep[1295]");
    await names.first().click();
    await sees(page, "It is made up.");
    await page.goBack();
    await shows(15, "sweep[1295]");
    expect(await page.getByLabel("Name or ID").inputValue()).toBe("EEP[12");
    await desk.submit(["sh"], { name: "later", array: "1-300", at: "2999-01-01T00:00:00Z" });
    await page.getByLabel("Outcome").selectOption("");
    // Another host's running jobs are listed after this host's queue.
    await page.route("**/workloads?name=later&*", async (route) => {
      const { workloads } = await desk.api(
        route
          .request()
          .url()
          .replace(/.*\/v1/, ""),
      );
      const far = { ...workloads[0], id: "far:1", name: "later-far", state: "running" };
      await route.fulfill({ json: { workloads: [...workloads, far] } });
    });
    await page.getByLabel("Name or ID").fill("later");
    await sees(page, "Only the first 25");
    await sees(page, "later-far");
    await shows(26, "later[1]");
    await page.getByLabel("Name or ID").fill("later[299");
    await shows(1, "later[299]");
  });
});

test("a load outlasts a reload and shows its download, a later refusal is shown, and an engine's own page is linked", async (context) => {
  const desk = new Desk();
  const weights = readFileSync(writeSparseGguf(join(desk.folder, "source/m.gguf"), 2 ** -8));
  const hub = await startHub({ "o/r": { "m-Q4_K_M.gguf": weights } });
  Object.assign(desk.env, hub.env);
  desk.installEngine("llama-server");
  const chat = { engine: "llama.cpp", model: "o/r:Q4_K_M", vram: "6G" };
  desk.writeConfig({ models: { "our/chat": chat, plain: model(1) } });
  await desk.serve();
  const gate = hub.storage.hold();
  const page = await openDashboard(context, desk, "#/models");
  await press(page, "Load our/chat");
  await button(page, "Cancel loading our/chat").waitFor();
  await page.reload();
  await sees(region(page, "Downloads"), /\d+% · [\d.]+ [KM]iB of 4 MiB/);
  await photographBoth(page, "download");
  await desk.api("/workloads", { kind: "reservation", name: "demo", gpus: 1 });
  gate.release();
  await sees(listItem(page, "our/chat").locator(".notice"), "demo");
  await region(page, "Downloads").waitFor({ state: "detached" });

  await desk.api("/workloads/demo/stop", {});
  const opened = page.context().waitForEvent("page");
  await go(page, "Open web UI of our/chat");
  await (await opened).waitForURL(`${desk.url}/upstream/our%2Fchat/`);
  expect(await desk.states()).toEqual({ "our/chat": "running" });
  expect(await listItem(page, "plain").getByRole("link").count()).toBe(0);
});
