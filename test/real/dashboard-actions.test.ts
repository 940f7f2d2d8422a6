// The dashboard's buttons in the real Chromium.
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { describe, expect, test } from "vitest";
import {
  button,
  go,
  linkOf,
  listItem,
  openDashboard,
  openTab,
  photograph,
  photographBoth,
  press,
  region,
  sees,
  setHidden,
} from "../rig/browser.js";
import { Desk, eventually, gib, model, shareDesk, startDesk, until } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

const COMPUTE = fileURLToPath(new URL("../gpu/compute.mjs", import.meta.url));
const SEVEN = ["a", "b", "c", "d", "e", "f", "g"];
const NEVER_READY = { cmd: 'sh -c "exec sleep 600" ${PORT}', vram: "1G" };

const reserve = async (desk, name, more) =>
  (await desk.api("/workloads", { kind: "reservation", name, vram: "1G", ...more })).ids[0];

/** The paths that the page posts to from now on. */
function postsOf(page) {
  const paths = [];
  page.on("request", (one) => one.method() === "POST" && paths.push(one.url().replace(/.*\/v1/, "")));
  return paths;
}

async function centreOf(locator) {
  const { x, y, width, height } = await locator.boundingBox();
  return [x + width / 2, y + height / 2];
}

/** One half of a double click, which the browser is told by its `count`. */
async function click(page, [x, y], clickCount) {
  await page.mouse.move(x, y);
  await page.mouse.down({ clickCount });
  await page.mouse.up({ clickCount });
}

describe("on one daemon", () => {
  const sharedDesk = shareDesk({
    models: {
      slow: model(1, {}, "--ready-after slow"),
      corrupt: model(1, {}, "--crash-unless repaired"),
      ...Object.fromEntries(SEVEN.map((name) => [name, NEVER_READY])),
    },
  });
  const open = (context, hash) => openDashboard(context, sharedDesk(), hash);

  test("a double click is one action, whatever its second half lands on", async (context) => {
    const desk = sharedDesk();
    const id = await reserve(desk, "twice", { for: "10m" });
    const page = await open(context, "#/models");
    const posts = postsOf(page);
    const load = await centreOf(button(page, "Load slow"));
    await click(page, load, 1);
    await button(page, "Cancel loading slow").and(page.locator("[aria-disabled=false]")).waitFor();
    await click(page, load, 2);
    desk.cards.open("slow");
    await sees(listItem(page, "slow"), "running");

    await go(page, "Now");
    const extend = button(page, "Extend twice by an hour");
    const place = await centreOf(extend);
    await click(page, place, 1);
    await sees(listItem(page, "twice"), /expires in 1h/);
    await click(page, place, 2);

    // The second click would be on the dialog that the first has opened.
    await click(page, await centreOf(button(page, "Release twice")), 1);
    await click(page, await centreOf(button(page, "Release")), 2);
    await page.getByRole("dialog").waitFor();
    await page.keyboard.press("Escape");

    // A key that is held down repeats.
    await extend.focus();
    await page.keyboard.down("Enter");
    await sees(listItem(page, "twice"), /expires in 2h/);
    await page.keyboard.down("Enter");
    await page.keyboard.up("Enter");
    await go(page, "Jobs");
    expect(posts).toEqual(["/models/slow/load", `/workloads/${id}/extend`, `/workloads/${id}/extend`]);
  });

  test("a double tap or a double Enter, which the browser does not count, is one action too", async (context) => {
    const desk = sharedDesk();
    await reserve(desk, "tapped", { for: "10m" });
    const page = await open(context);
    // Both are sent from the page, so that a busy machine cannot stretch the time between them.
    await button(page, "Release tapped").evaluate(async (release) => {
      const clicks = [0, 1].map(() => new MouseEvent("click", { bubbles: true, cancelable: true }));
      release.dispatchEvent(clicks[0]);
      while (!document.querySelector("dialog")) await new Promise(requestAnimationFrame);
      document.querySelector("dialog button").dispatchEvent(clicks[1]);
    });
    expect(await page.getByRole("dialog").count()).toBe(1);
  });

  test("Extend says when a lease's lifetime allows less than an hour, or nothing", async (context) => {
    const desk = sharedDesk();
    await reserve(desk, "short", { for: "10m", max: "30m" });
    const page = await open(context);
    await press(page, "Extend short by an hour");
    await sees(page.getByRole("dialog"), "short was extended by only 20m");
    await sees(listItem(page, "short"), /expires in (29|30)m/);
    await press(page, "Close");
    await press(page, "Extend short by an hour");
    await sees(page.getByRole("dialog"), "short cannot be extended any further");
    await photographBoth(page, "lifetime");
  });

  test("a reservation is released by keyboard, once that is confirmed", async (context) => {
    const desk = sharedDesk();
    const id = await reserve(desk, "demo");
    const page = await open(context);
    await button(page, "Release demo").press("Enter");
    await sees(page.getByRole("dialog"), "Release demo?");
    expect((await desk.states()).demo).toBe("running");
    for (const key of ["Shift+Tab", "Enter"]) await page.keyboard.press(key);
    expect((await desk.ended(id)).reason).toBe("cancelled");
  });

  test("a model's failed load is still there, with its log, until a load succeeds", async (context) => {
    const desk = sharedDesk();
    const page = await open(context, "#/models");
    const row = listItem(page, "corrupt");
    await press(page, "Load corrupt");
    await until(() => desk.starts().includes("corrupt"));
    await page.reload();
    await sees(row, "exited with code 3 before it was ready");
    await sees(row, "the weights are corrupt");
    await photographBoth(page, "failed-load");
    await go(page, "Show the log");
    await sees(page.getByRole("log"), "corrupt: loading");
    await page.goBack();
    desk.cards.open("repaired");
    await press(page, "Load corrupt");
    await sees(row, "running");
    await press(page, "Unload corrupt");
    await sees(row, "unloaded");
    expect(await row.getByText("Failed").count()).toBe(0);
  });

  test("an action that gets no answer from the daemon does not pass for done", async (context) => {
    await reserve(sharedDesk(), "unheard");
    const page = await open(context);
    await page.route("**/stop", () => {});
    await page.route("**/revision", (route) => route.abort());
    await press(page, "Release unheard");
    await press(page, "Release");
    await sees(page.getByRole("dialog"), "That may not have worked");
  });

  test("a tab that is refused before it hears of a sign-out does not call that an expiry", async (context) => {
    const page = await open(context);
    const tab = await openTab(page, "#/now");
    await tab.getByRole("navigation").waitFor();
    // A tab's copy of the storage can lag behind the others. This one's does so until it drops the token itself.
    await tab.evaluate(() => {
      const { getItem, removeItem } = Storage.prototype;
      const before = { ...localStorage };
      Storage.prototype.getItem = (key) => before[key] ?? null;
      Storage.prototype.removeItem = function (key) {
        Object.assign(Storage.prototype, { getItem, removeItem });
        this.removeItem(key);
      };
    });
    await setHidden(tab, true);
    await press(page, "Sign out");
    await sees(page, "You have signed out.");
    await setHidden(tab, false);
    for (const one of [tab, page]) await sees(one, "You have signed out.");
  });

  test("seven loads at once leave the page's connections free", async (context) => {
    const page = await open(context, "#/models");
    for (const name of SEVEN) await press(page, `Load ${name}`);
    await sees(listItem(page, "g"), "Launching g");
    await press(page, "Cancel loading a");
    await sees(listItem(page, "a"), "unloaded");
  });

  test("Pause asks first, and Resume does not", async (context) => {
    const desk = sharedDesk();
    const pauses = async () => (await desk.api("/status")).pauses.length;
    const page = await open(context, "#/models");
    const posts = postsOf(page);
    await press(page, "Pause machine");
    await sees(page.getByRole("dialog"), "unloads every model");
    await photographBoth(page, "pause");
    await press(page, "Cancel");
    expect(posts).toEqual([]);
    await press(page, "Pause machine");
    await press(page, "Pause");
    await sees(page, "The machine is paused");
    await press(page, "Resume");
    await eventually(async () => expect(await pauses()).toBe(0));
  });
});

test("a job is parked and unparked, and its GPU shows its load, power and temperature", async (context) => {
  needProgram(context, "cc");
  const desk = new Desk({ cards: [{ totalMib: gib(4), utilization: 93 }] });
  desk.installDriver({ libraries: ["nvml", "cuda"] }).writeConfig({});
  await desk.serve();
  const command = [process.execPath, COMPUTE, "--mib", "2048", "--until", join(desk.folder, "gates/done")];
  const id = await desk.submit(command, { name: "train", vram: "3G", memory: "400M" });
  const page = await openDashboard(context, desk);
  for (const figure of ["Load 93%", "Power 71 W", "Temperature 48 °C"])
    await sees(region(page, "GPU 0"), figure);
  await until(() => desk.cards.allocations().some(({ mib }) => mib > 300));
  await press(page, "Park train");
  await photograph(page, "park-dialog");
  await press(page, "Park");
  await sees(listItem(page, "train"), /parked for \d/);
  await sees(listItem(page, "train"), /GiB of host memory/);
  await photographBoth(page, "parked");
  await page.locator("[aria-disabled=false]:focus", { hasText: "Unpark" }).waitFor();
  for (const key of ["Shift", "Enter"]) await page.keyboard.press(key);
  await desk.untilStates({ train: "running" });
  desk.cards.open("done");
  expect(await desk.ended(id)).toMatchObject({ reason: "completed", attempt: 1 });
});

test("Sign out reaches every tab, and says so if the token could not be revoked", async (context) => {
  const desk = await startDesk();
  const tokens = async () => (await desk.api("/tokens")).tokens.map(({ id }) => id);
  const page = await openDashboard(context, desk);
  // A second link replaces the browser's token, in the first tab too.
  const tab = await openTab(page, await linkOf(desk));
  await eventually(async () => expect(await tokens()).toEqual(["2"]));
  await press(page, "Sign out");
  for (const one of [page, tab]) await sees(one, "You have signed out.");
  expect(await tokens()).toEqual([]);

  await tab.goto(await linkOf(desk));
  await sees(page, "Nothing is running");
  await desk.crash();
  await press(page, "Sign out");
  for (const one of [page, tab]) {
    await sees(one, "its token was not revoked");
    await sees(one.getByRole("alert"), "hotdesk token revoke 3");
  }
  await photographBoth(page, "not-revoked");
});
