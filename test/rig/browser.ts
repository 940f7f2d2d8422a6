// The real Chromium. One serves a whole test file.
import { chromium } from "playwright-core";
import { afterAll, expect, onTestFinished } from "vitest";
import { needProgram } from "./needs.js";

let browser;
afterAll(async () => (await browser)?.close());

/** A page in a profile of its own. The test fails if a script of it throws, or breaks the page's policy. */
export async function openPage(context, url, options = {}) {
  // It is to reach nothing but this machine.
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  browser ??= chromium.launch({ executablePath: needProgram(context, "chromium"), args });
  const profile = await (await browser).newContext({
    viewport: { width: 1280, height: 860 },
    locale: "en-GB",
    ...options,
  });
  const page = await profile.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (said) => /Content Security Policy/.test(said.text()) && faults.push(said.text()));
  page.setDefaultTimeout(25_000);
  onTestFinished(async () => {
    await profile.close();
    expect(faults).toEqual([]);
  });
  await page.goto(url);
  return page;
}
