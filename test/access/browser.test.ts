// A gateway with keys, and the real Chromium.
import { once } from "node:events";
import { createServer } from "node:http";
import { expect, test } from "vitest";
import { openPage } from "../rig/browser.js";
import { model, startDesk } from "../rig/desk.js";

test("a browser opens an engine's page with a key as the password, and another site cannot borrow that login", async (context) => {
  const desk = await startDesk({ apiKeys: ["sesame"], models: { comfy: model(2) } });
  const engine = `${desk.url}/upstream/comfy`;
  const httpCredentials = { username: "anyone", password: "sesame" };
  const page = await openPage(context, `${engine}/`, { httpCredentials });
  expect(await page.content()).toContain('"from":"comfy"');
  const callEngine = (base) =>
    Promise.all([
      fetch(`${base}/prompt`, { method: "POST", credentials: "include", mode: "no-cors" }).catch(() => {}),
      new Promise((done) => {
        const socket = new WebSocket(`${base.replace("http", "ws")}/ws`);
        socket.onopen = () => done("open");
        socket.onerror = () => done("refused");
      }),
      new Promise((done) => Object.assign(new Image(), { onerror: done, src: `${base}/view` })),
    ]).then(([, socket]) => socket);
  const calls = () =>
    desk
      .events("request")
      .flatMap(({ url }) => (url === "/" ? [] : url))
      .sort();
  expect([await page.evaluate(callEngine, engine), calls()]).toEqual(["open", ["/prompt", "/view"]]);

  const site = createServer((_, response) =>
    response
      .setHeader("content-type", "text/html")
      .end(
        `<a href="${desk.url}/unload">link</a><form method=post action="${engine}/prompt"><button>send</button></form>`,
      ),
  );
  await once(site.listen(0, "127.0.0.1"), "listening");
  context.onTestFinished(() => site.close().closeAllConnections());
  const visit = () => page.goto(`http://127.0.0.1:${site.address().port}`);
  await visit();
  expect(await page.evaluate(callEngine, engine)).toBe("refused");
  for (const [control, refusal] of [
    ["send", "are refused"],
    ["link", "A link on another site cannot"],
  ]) {
    await visit();
    await page.getByText(control).click();
    await page.getByText(refusal).waitFor();
  }
  expect([calls(), await desk.states()]).toEqual([["/prompt", "/view"], { comfy: "running" }]);
});
