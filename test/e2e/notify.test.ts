import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";
import { expect, onTestFinished, test } from "vitest";
import { isAlive } from "../rig/cards.mjs";
import { Desk, eventually, job, model, startDesk, until } from "../rig/desk.js";

const budget = { memory: "off", cpus: "off" };
const exit = (code) => ["sh", "-c", `exit ${code}`];

/** It answers with `status`, or with `hang` never. */
async function webhook(status = 204) {
  const hook = { status, tries: [], events: [] };
  const server = createServer(async (request, response) => {
    const body = await text(request);
    hook.tries.push({ body, headers: request.headers });
    if (hook.status === "hang") return;
    if (hook.status < 300) hook.events.push(JSON.parse(body));
    response.writeHead(hook.status).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  hook.url = `http://127.0.0.1:${server.address().port}/secret-path`;
  hook.heard = () => hook.events.map(({ type, reason, workload }) => `${workload.name} ${type} ${reason}`);
  return hook;
}

const untilTarget = (desk, fields) =>
  eventually(async () => expect((await desk.api("/status")).notify[0]).toMatchObject(fields));

test("a webhook gets a job's life in order, with IDs and a signature that a standard library accepts", async () => {
  const hook = await webhook();
  const url = hook.url.replace("//", "//me:p%40ss@");
  const on = ["queued", "ready", "requeued", "failed"];
  const desk = await startDesk({ budget, notify: [{ url, on, headers: { "X-Team": "vision" } }] });
  await desk.submit(exit(3), { name: "a", retries: 1, project: "p" });
  await until(() => hook.events.length === 5);
  expect(hook.heard()).toEqual([
    "a queued null",
    "a ready null",
    "a requeued failed",
    "a ready null",
    "a ended failed",
  ]);
  const ids = hook.events.map(({ id }) => Number(id));
  expect(ids).toEqual([...new Set(ids)].sort((a, b) => a - b));
  const { body, headers } = hook.tries[4];
  const verifier = new Webhook(desk.read("home/notify.secret").trim());
  expect(verifier.verify(body, headers)).toMatchObject({
    message: "a exited with code 3.",
    workload: { id: "1", kind: "job", project: "p", attempt: 2, exit_code: 3 },
  });
  expect(() => verifier.verify(body.replace("failed", "passed"), headers)).toThrow();
  expect(headers).toMatchObject({ "x-team": "vision", authorization: `Basic ${btoa("me:p@ss")}` });
});

test("a command gets the event on its input, where a workload's name stays text", async () => {
  const run = `sh -c 'cat >event; echo "$HOTDESK_EVENT_ID $HOTDESK_EVENT_TIMESTAMP $HOTDESK_EVENT_SIGNATURE" >signed; touch done'`;
  const desk = await startDesk({ budget, notify: { on: "completed", run, secret: "s3cret" } });
  const name = `$(touch pwned) "'`;
  await desk.submit(exit(0), { name });
  await until(() => existsSync(join(desk.folder, "done")));
  const [id, timestamp, signature] = desk.read("signed").trim().split(" ");
  const headers = { "webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": signature };
  const event = new Webhook("s3cret", { format: "raw" }).verify(desk.read("event").trimEnd(), headers);
  expect([event.workload.name, existsSync(join(desk.folder, "pwned"))]).toEqual([name, false]);
});

test("with no `on`, it hears of what needs a person and of coming lapses, and not of what was cancelled", async () => {
  const hook = await webhook();
  const models = {
    absent: { cmd: "no-such-program ${PORT}" },
    broken: model(1, {}, "--crash-unless never"),
    hung: model(1, { stallTimeout: "200ms" }),
  };
  const desk = await startDesk({ budget, models, notify: [{ url: hook.url }] });
  await desk.ended(await desk.submit(exit(1)));
  await desk.cli("stop", await desk.submit(job("cancelled")));
  await desk.chat("broken");
  await desk.untilStates({});
  for (let n = 0; n < 3; n++) await desk.chat("absent");
  await desk.chat("hung", { hold: "never" });
  await desk.untilStates({});
  await desk.cli("reserve", "--name", "mine", "--vram", "1G", "--for", "1s");
  await until(() => hook.events.length === 4);
  expect(hook.heard()).toEqual([
    "broken ended launch_failed",
    "absent ended launch_failed",
    "hung ended quarantined",
    "mine warning session_max_lifetime_exceeded",
  ]);
});

test("a dead target is quarantined and slows nothing, and misses nothing through a crash of the daemon", async () => {
  const [dead, live] = [await webhook("hang"), await webhook()];
  const notify = [dead, live].map(({ url }, nth) => ({
    url,
    on: ["ended"],
    timeout: nth === 0 ? "500ms" : "20s",
  }));
  const desk = await startDesk({ budget, notify });
  for (const name of ["a", "b"]) await desk.ended(await desk.submit(exit(0), { name }));
  await until(() => live.events.length === 2);
  await untilTarget(desk, {
    state: "quarantined",
    unconfirmed: 2,
    cause: expect.stringContaining("timeout"),
  });
  const { stdout } = await desk.cli("status");
  expect(stdout).toMatch(/notify http:\/\/127.0.0.1:\d+ has been quarantined for .*, with 2 events waiting/);
  expect(stdout + desk.output).not.toContain("secret-path");

  await desk.crash();
  dead.status = 503;
  // From here on it answers, and no clock is to run against that.
  desk.writeConfig({ budget, notify: notify.map((target) => ({ ...target, timeout: "20s" })) });
  await desk.serveAgain();
  await desk.ended(await desk.submit(exit(0), { name: "c" }));
  await untilTarget(desk, { state: "quarantined", cause: "it answered 503" });
  dead.status = 200;
  await untilTarget(desk, { state: "ok", unconfirmed: 0 });
  expect(dead.heard()).toEqual(["a ended completed", "b ended completed", "c ended completed"]);
  expect(live.events).toEqual(dead.events);
});

test("a named target keeps its events when its command is mended", async () => {
  const target = (run) => ({ budget, notify: [{ name: "mail", on: ["ended"], run }] });
  const desk = await startDesk(target("no-such-program"));
  expect((await desk.json("check")).warnings).toEqual([
    expect.stringContaining("no-such-program cannot be found"),
  ]);
  await desk.submit(exit(0));
  await untilTarget(desk, { state: "quarantined", cause: "its program cannot be found or run" });
  await desk.edit(target("sh -c 'cat >event'"));
  await untilTarget(desk, { state: "ok", unconfirmed: 0 });
  expect(JSON.parse(desk.read("event")).workload.id).toBe("1");
});

test.each(["shutdown", "crash"])(
  "a %s ends a command that hangs, with its children, and keeps its event",
  async (how) => {
    const run = "sh -c 'sleep 60 & echo $! >pid.new; /bin/mv pid.new pid; wait'";
    const desk = await startDesk({ budget, notify: [{ on: ["ended"], run, timeout: "off" }] });
    await desk.submit(exit(0));
    await until(() => existsSync(join(desk.folder, "pid")));
    const pid = Number(desk.read("pid"));
    await (how === "crash" ? desk.crash() : desk.cli("shutdown"));
    await until(() => !isAlive(pid));
    desk.writeConfig({ budget, notify: [{ on: ["ended"], run, timeout: "100ms" }] });
    await desk.serveAgain();
    await untilTarget(desk, { unconfirmed: 1 });
  },
);

test("a mistake in a target is named with its line, and no secret is quoted", async () => {
  const desk = new Desk();
  desk.writeConfig("notify:\n  - on: [faild]\n    comand: x\n  - url: hooks.example/T0KEN\n");
  const { code, stderr } = await desk.cli("check");
  expect(code).toBe(1);
  for (const part of [
    ":2: notify: Give it either",
    ":4: notify.url: That is not a URL",
    '"failed"',
    ":3: notify.comand",
  ])
    expect(stderr).toContain(part);
  expect(stderr).not.toContain("T0KEN");
});
