// The real Chromium, of which one serves a whole test file, and the steps that tests of the dashboard share.
import { join } from "node:path";
import { chromium } from "playwright-core";
import { afterAll, expect, onTestFinished } from "vitest";
import { needProgram } from "./needs.js";

let browser;
afterAll(async () => (await browser)?.close());

/**
 * Chromium would start renderers for each window's address bar, and a spare one, which cost more than the page.
 * It reads only the last `--disable-features`, so the second list has those of Playwright's that matter here.
 */
const DISABLED_FEATURES = [
  ["WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "PreloadTopChromeWebUI", "SpareRendererForSitePerProcess"],
  ["AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose", "PaintHolding", "AimEnabled"],
].flat();

const VIEWPORT = { width: 1280, height: 860 };

const FLAGS = [
  // The browser is to reach nothing but this machine.
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  `--disable-features=${DISABLED_FEATURES}`,
  "--disable-gpu",
  // Tabs that share a renderer compile the page's script, and Playwright's, only once.
  "--process-per-site",
];

/** `faults` collects what its pages throw, and where they break their policy. */
async function openProfile(context, { clockSkewMs, ...options } = {}) {
  browser ??= chromium.launch({ executablePath: needProgram(context, "chromium"), args: FLAGS });
  const profile = await (await browser).newContext({
    viewport: VIEWPORT,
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

/** A new window is much of what a short test costs, so a file's tests take turns with one. */
let reusable;
let isReusableTaken = false;

async function reset({ profile, page }) {
  await Promise.all(profile.pages().map((tab) => tab === page || tab.close()));
  await page.goto("about:blank");
  page.removeAllListeners("request");
  await Promise.all([
    page.unrouteAll(),
    page.setViewportSize(VIEWPORT),
    page.emulateMedia({ colorScheme: "light" }),
  ]);
}

/**
 * The test fails if a script of the page throws, or breaks the page's policy.
 * A test's second page, and a page with `options`, have a profile of their own.
 */
export async function openPage(context, url, options) {
  const reuses = !options && !isReusableTaken;
  if (reuses) reusable ??= await openProfile(context);
  isReusableTaken ||= reuses;
  const opened = reuses ? reusable : await openProfile(context, options);
  onTestFinished(async () => {
    if (reuses) isReusableTaken = false;
    await (reuses ? reset(opened) : opened.profile.close());
    expect(opened.faults.splice(0)).toEqual([]);
  });
  await opened.page.goto(url);
  return opened.page;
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
export async function openDashboard(context, user, hash = "#/now", options = undefined) {
  const page = await openPage(context, await linkOf(user), options);
  await page.getByRole("navigation").waitFor();
  if (hash !== "#/now") await visit(page, hash);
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
