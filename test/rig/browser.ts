// The real Chromium, of which one serves a whole test file, and the steps that tests of the dashboard share.
import { join } from "node:path";
import { chromium } from "playwright-core";
import { afterAll, expect, onTestFinished } from "vitest";
import { needProgram } from "./needs.js";

let browser;
afterAll(async () => (await browser)?.close());

/** `faults` collects what its pages throw, and where they break their policy. */
async function openProfile(context, { clockSkewMs, ...options } = {}) {
  // It is to reach nothing but this machine.
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  browser ??= chromium.launch({ executablePath: needProgram(context, "chromium"), args });
  const profile = await (await browser).newContext({
    viewport: { width: 1280, height: 860 },
    locale: "en-GB",
    ...options,
  });
  const faults = [];
  profile.on("weberror", (thrown) => faults.push(thrown.error().message));
  profile.on("console", (said) => /Content Security Policy/.test(said.text()) && faults.push(said.text()));
  profile.setDefaultTimeout(25_000);
  if (clockSkewMs) await profile.clock.setSystemTime(Date.now() + clockSkewMs);
  return { profile, faults, page: await profile.newPage() };
}

/** A page in a profile of its own. The test fails if a script of it throws, or breaks the page's policy. */
export async function openPage(context, url, options) {
  const { profile, faults, page } = await openProfile(context, options);
  onTestFinished(async () => {
    await profile.close();
    expect(faults).toEqual([]);
  });
  await page.goto(url);
  return page;
}

/**
 * One signed-in page for the tests of the enclosing `describe`, as a new one is much of what a short test costs.
 * The returned function loads it afresh, at the view that `hash` names.
 */
export function sharePage(sharedDesk) {
  let shared;
  afterAll(() => shared?.profile.close());
  return async (context, hash = "#/now") => {
    const isFirst = !shared;
    shared ??= await openProfile(context);
    const { page, faults } = shared;
    onTestFinished(() => expect(faults.splice(0)).toEqual([]));
    await (isFirst ? page.goto(await linkOf(sharedDesk())) : page.reload());
    await page.getByRole("navigation").waitFor();
    await visit(page, hash);
    return page;
  };
}

/** Another tab of the same browser. To a headless Chromium every tab is visible, as if each had a window. */
export async function openTab(page, hash) {
  const tab = await page.context().newPage();
  await tab.goto(new URL(hash, page.url()).href);
  return tab;
}

export const setHidden = (tab, isHidden) =>
  tab.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, isHidden);

export const linkOf = async (user) => (await user.api("/ui", {})).url;

/** A page that is signed in as `user`, at the view that `hash` names. */
export async function openDashboard(context, user, hash = "#/now", options = {}) {
  const page = await openPage(context, await linkOf(user), options);
  await page.getByRole("navigation").waitFor();
  await visit(page, hash);
  return page;
}

export const visit = (page, hash) => page.goto(new URL(hash, page.url()).href);
export const sees = (within, text) => within.getByText(text).first().waitFor();
export const region = (page, name) => page.getByRole("region", { name, exact: true });
export const listItem = (within, name) => within.getByRole("listitem", { name, exact: true });
export const button = (within, name) => within.getByRole("button", { name, exact: true });
export const go = (page, name) => page.getByRole("link", { name, exact: true }).click();

/** A test is quicker than any person. A key in between keeps two of its presses from counting as a double click. */
export async function press(page, name) {
  await page.keyboard.press("Shift");
  await button(page, name).click();
}

/** Checks that the page needs no sideways scrolling. With SCREENSHOTS=FOLDER, it leaves a picture there. */
export async function photograph(page, name) {
  if (process.env.SCREENSHOTS)
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage: true });
  const fits = await page.evaluate("document.documentElement.scrollWidth <= innerWidth");
  expect([name, fits]).toEqual([name, true]);
}

/** The same at a phone's width in the dark scheme, and then at a desktop's. */
export async function photographBoth(page, name) {
  for (const [look, width, colorScheme] of [
    ["phone", 380, "dark"],
    ["desk", 1280, "light"],
  ]) {
    await page.setViewportSize({ width, height: 820 });
    await page.emulateMedia({ colorScheme });
    await photograph(page, `${look}-${name}`);
  }
}
