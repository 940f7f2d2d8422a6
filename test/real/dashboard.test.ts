// The dashboard in the real Chromium. With SCREENSHOTS=FOLDER, a picture of every view is left there.
import { describe, expect, onTestFinished, test } from "vitest";
import { go, linkOf, listItem, openPage, photograph, press, region, sees } from "../rig/browser.js";
import { Desk, eventually, gib, job, model, shareDesk, startDesk, until } from "../rig/desk.js";
import { startFleet } from "../rig/fleet.js";
import { labOn } from "../rig/lab.js";
import { writeDay, writeHistory } from "../rig/made-up-day.js";

test("a link signs in once, an empty machine says what to do, and so does a daemon that is away", async (context) => {
  const desk = await startDesk();
  // A restart has to come back at the same address.
  await desk.edit({ control: new URL(desk.control).host });
  const link = (await desk.cli("ui")).stdout.trim();
  const page = await openPage(context, link);
  const views = {
    Now: "Nothing is running",
    Timeline: "No GPU was used",
    Models: "hotdesk init FOLDER",
    Jobs: "Nothing has run yet",
  };
  for (const [view, advice] of Object.entries(views)) {
    await go(page, view);
    await sees(page, advice);
    await photograph(page, `empty-${view}`);
  }
  await sees(await openPage(context, link), "That link has been used");
  await desk.crash();
  await sees(page.getByRole("alert"), "daemon is not answering");
  await photograph(page, "disconnected");
  await desk.serve();
  await desk.submit(job("train"), { name: "train" });
  await sees(page.getByRole("row"), "train");
  await page.goto(`${desk.control}/ui/#/jobs/99`);
  await page.reload();
  await sees(page.getByRole("alert"), "There is no workload 99");
  await page.getByRole("button", { name: "Sign out" }).click();
  await sees(page, "You have signed out");
  await photograph(page, "signed-out");
  expect((await desk.api("/tokens")).tokens).toEqual([]);
});

describe("on one daemon", () => {
  const sharedDesk = shareDesk({
    budget: { cpus: 8 },
    models: {
      big: model(20, {}, "--ready-after ready"),
      large: model(20),
      broken: { cmd: "absent ${PORT}", vram: "1G" },
    },
  });

  /** Each of these tests needs the whole GPU, and leaves it free. */
  function idleDesk() {
    const desk = sharedDesk();
    onTestFinished(async () => {
      await desk.api("/resume", {});
      const { workloads } = await desk.api("/workloads");
      await Promise.all(workloads.map(({ id }) => desk.api(`/workloads/${id}/stop`, {})));
      await desk.untilStates({});
    });
    return desk;
  }

  test("leases and waiters show as they come, as text, and a lease is extended and stopped by keyboard", async (context) => {
    const desk = idleDesk();
    const page = await openPage(context, await linkOf(desk));
    const name = '<img src=x onerror="throw 1">';
    const script =
      'echo "$0"; printf "\\033[31m1%%\\r99%%\\033[0m\\n"; until [ -e go ]; do sleep 0.05; done; echo more; sleep 600';
    const id = await desk.submit(["sh", "-c", script, name], {
      kind: "session",
      name,
      vram: "20G",
      idle: "10m",
      cwd: desk.folder,
    });
    await desk.submit(job("next"), { name: "next", vram: "8G" });
    await sees(region(page, "GPU 0"), name);
    await sees(region(page, "Queue"), `It waits for ${name}`);
    await sees(region(page, "Running"), /expires in (9m|10m)/);
    await page.getByRole("button", { name: /^Extend/ }).press("Enter");
    await sees(region(page, "Running"), /expires in 1h/);
    await page.keyboard.press("Shift+Tab");
    await page.keyboard.press("Enter");
    await eventually(async () => expect(await page.getByRole("log").textContent()).toBe(`${name}\n99%\n`));
    await desk.submit(["touch", "go"], { cwd: desk.folder });
    await sees(page.getByRole("log"), "more");
    expect(await page.locator("main img").count()).toBe(0);
    await page.getByRole("button", { name: /^Stop/ }).press("Enter");
    await page.getByRole("dialog").waitFor();
    for (const key of ["Shift+Tab", "Enter"]) await page.keyboard.press(key);
    expect((await desk.ended(id)).reason).toBe("cancelled");
    await desk.cli("token", "revoke", (await desk.api("/tokens")).tokens.at(-1).id);
    await sees(page, "Your sign-in has expired or was revoked");
  });

  test("a model loads with progress, a conflict offers its three ways, and a paused GPU is named", async (context) => {
    const desk = idleDesk();
    const held = await desk.submit(job("train"), { name: "train", vram: "10G" });
    const page = await openPage(context, await linkOf(desk));
    const [dialog, row] = [page.getByRole("dialog"), listItem(page, "big")];
    await go(page, "Models");
    await press(page, "Load big");
    await sees(dialog, "In the way: train");
    expect(await dialog.getByRole("button").allTextContents()).toEqual(["Replace", "Best effort", "Cancel"]);
    await photograph(page, "conflict");
    await page.keyboard.press("Escape");
    await eventually(async () =>
      expect(await page.evaluate("document.activeElement.ariaLabel")).toBe("Load big"),
    );
    await page.keyboard.press("Enter");
    await press(page, "Best effort");
    await sees(row.getByRole("status"), "Launching big");
    expect(await desk.api("/workloads/big")).toMatchObject({ best_effort: true });
    await photograph(page, "loading");
    await press(page, "Cancel loading big");
    await sees(row, "unloaded");
    desk.cards.open("ready");
    await press(page, "Load big");
    await press(page, "Replace");
    await sees(row, "running");
    expect((await desk.ended(held)).reason).toBe("evicted");
    await press(page, "Load broken");
    await sees(dialog, "absent is not on the daemon's PATH");
    await press(page, "Close");
    await sees(listItem(page, "broken"), "Failed on");
    await desk.json("pause", "--device", "0");
    await sees(page, "GPU 0 is paused");
  });

  test("Replace ends only what its dialog named, and goes through though the page is reloaded", async (context) => {
    const desk = idleDesk();
    await desk.submit(job("first"), { name: "first", gpus: 1 });
    await desk.submit(job("second", 0, "--ignore-sigterm"), { name: "second", gpus: 1 });
    const page = await openPage(context, await linkOf(desk));
    await go(page, "Models");
    await press(page, "Load large");
    await sees(page.getByRole("dialog"), "In the way: first");
    desk.cards.open("first");
    await until(() => desk.starts().includes("second"));
    await press(page, "Replace");
    await sees(page.getByRole("dialog"), "In the way: second");
    expect(await desk.states()).toEqual({ second: "running" });
    await press(page, "Replace");
    await desk.untilStates({ second: "stopping", large: "queued" });
    await page.reload();
    desk.cards.open("second");
    await desk.untilStates({ large: "running" });
  });
});

test("the other hosts of a fleet are shown, with their jobs and logs, and so is a Valkey that is away", async (context) => {
  const { valkey, a } = await startFleet(context, { a: {}, b: { cards: [48, 48] } });
  await a.submit(job("far", 30), { host: "b", name: "far", vram: "30G" });
  const page = await openPage(context, await linkOf(a));
  await sees(region(page, "Other hosts"), "17.7 of 48 GiB free");
  await sees(region(page, "Running"), "b, GPU 0");
  await photograph(page, "fleet");
  await region(page, "Running").getByRole("link").click();
  await sees(page.getByRole("log"), "far: working");
  await valkey.kill();
  await go(page, "Now");
  await sees(region(page, "Other hosts"), "cannot be used");
});

test("on a busy shared machine each view fits a desk and a phone, and offers a user only what is theirs", {
  timeout: 120_000,
}, async (context) => {
  const lab = await labOn(context, new Desk({ cards: [24, 24, 24, 24] }));
  writeDay(lab.home);
  writeHistory(lab.home, 60, ["ana", "cy", "bo"]);
  const models = {
    "chat-27b": model(16, { vram: "17G", device: "0", ttl: "30m", aliases: ["gpt-4o"] }),
    "coder-14b": model(11),
    speech: model(2.4, { vram: "3G", device: "0", pinned: true }),
    "vision-72b": model(22, { gpus: 2 }),
  };
  await lab.open({ models, budget: { cpus: 32, memory: "120G" } });
  const { ana, bo, cy } = lab;
  const on = (device, name, project, more) => ({
    name,
    project,
    device: [`${device}`],
    cpus: 4,
    memory: "8G",
    ...more,
  });
  await Promise.all([
    lab.load("speech"),
    lab.load("chat-27b"),
    ana.submit(job("finetune", 19.8), on(1, "finetune", "vision", { time: "6h", cpus: 8 })),
    bo.submit(job("notebook", 4), on(2, "notebook", "speech", { kind: "session", vram: "12G", idle: "14m" })),
    cy.api("/workloads", { kind: "reservation", name: "demo", device: ["2"], vram: "6G", for: "2h" }),
    cy.submit(job("embed", 7), on(3, "embed-corpus", "search", { vram: "8G" })),
  ]);
  const gpus = lab.cards.machine.gpus.map((gpu, nth) => ({ ...gpu, utilization: [38, 97, 3, 71][nth] }));
  lab.cards.update({ gpus, foreign: [{ gpu: 3, mib: gib(5), pid: 1, name: "blender" }] });
  await bo.submit(["true"], { name: "evaluate", project: "speech", vram: "20G", device: ["1"] });
  await ana.submit(["true"], {
    name: "export",
    project: "vision",
    vram: "4G",
    after: [(await lab.api("/workloads/finetune")).id],
  });
  const failed = await ana.submit(
    ["sh", "-c", "seq -f 'step %g/500  loss 0.4213' 12; echo 'RuntimeError: loss is NaN' >&2; exit 1"],
    { name: "ablation", vram: "4G", retries: 1, memory: "4G" },
  );
  await Promise.all([lab.ended(failed), until(() => lab.events("start").length === 5)]);

  const page = await openPage(
    context,
    await linkOf(ana),
    process.env.SCREENSHOTS && { deviceScaleFactor: 1.5 },
  );
  const views = {
    now: "starts after finetune",
    timeline: "pretrain-small",
    models: "vision-72b",
    jobs: "sweep[60]",
    [`jobs/${failed}`]: "step 12/500",
  };
  for (const [look, width, colorScheme] of [
    ["desk", 1280, "light"],
    ["phone", 380, "dark"],
    ...(process.env.SCREENSHOTS
      ? [
          ["dark", 1280, "dark"],
          ["phone-light", 380, "light"],
        ]
      : []),
  ]) {
    await page.setViewportSize({ width, height: 820 });
    await page.emulateMedia({ colorScheme });
    for (const [view, text] of Object.entries(views)) {
      await page.goto(`${lab.control}/ui/#/${view}`);
      await page.getByText(text).first().waitFor({ state: "attached" });
      await photograph(page, `${look}-${view.replace(/\/.*/, "-record")}`);
    }
  }
  await sees(page.locator(".cause"), "RuntimeError: loss is NaN");
  await go(page, "Timeline");
  const chart = page.getByRole("slider", { name: "GPU 2 over time" });
  for (const key of ["Home", ...Array(5).fill("PageUp")]) await chart.press(key);
  await eventually(async () =>
    expect(await chart.getAttribute("aria-valuetext")).toMatch(/notebook, 2.2 of 23.6 GiB used$/),
  );
  await photograph(page, "readout");
  await go(page, "Now");
  await sees(region(page, "GPU 3"), "foreign");
  expect(
    await page.getByRole("button", { name: /^Extend/ }).evaluateAll((all) => all.map((one) => one.ariaLabel)),
  ).toEqual(["Extend finetune by an hour"]);
  expect(
    await page
      .getByRole("button", { name: /^(Park|Release)/ })
      .evaluateAll((all) => all.map((one) => one.ariaLabel)),
  ).toEqual(["Park finetune"]);
  await region(page, "Running").getByText("notebook").click();
  await sees(region(page, "Log"), "belongs to bo");
  expect(await page.getByText("job.mjs").count()).toBe(0);
});
