import { once } from "node:events";
import { mkdirSync, statSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Desk, eventually, gib, model, startDesk, until, uuidOf } from "../rig/desk.js";

test("status, models and show tell people and programs the same", async () => {
  const desk = await startDesk({
    machine: { foreign: [{ mib: gib(2) }] },
    models: { chat: model(10, { ttl: "1h", cpus: 0.5 }), other: model(4) },
  });
  await desk.chat("chat");
  const status = await desk.json("status");
  expect(status.gpus).toMatchObject([
    { uuid: uuidOf(0), total_mib: 24576, used_mib: 12288, leased_mib: 10240, foreign_mib: 2048 },
  ]);
  expect(status.budget.leased_cpus).toBe(0.5);
  expect(status.workloads).toMatchObject([
    {
      id: "1",
      kind: "model",
      name: "chat",
      project: null,
      state: "running",
      reason: null,
      exit_code: null,
      ended_at: null,
      claim: { gpus: 1, vram_mib: 10240, cpus: 0.5 },
    },
  ]);
  const [{ expires_at, last_active_at }] = status.workloads;
  expect(Date.parse(expires_at) - Date.parse(last_active_at)).toBe(3_600_000);

  const text = (await desk.cli("status")).stdout;
  expect(text).toMatch(
    /^GPU 0 {2}RTX 4090 {2}█{10}▒{2}░{12} {2}10\.0 leased · 2\.0 foreign · 11\.7 free of 24\.0 GiB$/m,
  );
  expect(text).toMatch(/^1 +model +chat +running +0 +10 GiB +\d+ MiB +idle \d+s, unloads in/m);
  expect((await desk.cli("models")).stdout).toMatch(
    /chat +running +10 GiB VRAM.*\nother +unloaded +4 GiB VRAM/,
  );
  expect((await desk.cli("show", "1")).stdout).toMatch(/^state +running$/m);
  expect((await desk.json("why", "other")).code).toBe("unloaded");
});

test("mistakes name the cause and the way out, with exit code 1 or 2", async () => {
  const desk = new Desk();
  expect(await desk.cli("status")).toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringContaining("hotdesk serve"),
  });
  expect(await desk.cli("statsu")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('Did you mean "status"?'),
  });
  expect((await desk.json("cancel", "4")).error.message).toContain('Did you mean "stop"?');
  expect(await desk.cli("pause", "--for", "soon")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("not a duration"),
  });
  expect((await desk.json("load", "a", "--on-conflict", "force")).error.code).toBe("usage");
  desk.writeConfig({ models: { chat: model(1) } });
  await desk.serve();
  await desk.chat("chat");
  expect((await desk.json("stop", "chat", "chta")).error).toMatchObject({
    code: "workload_not_found",
    message: expect.stringContaining('"chat"?'),
  });
  expect(await desk.states()).toEqual({ chat: "running" });
  expect((await desk.json("show", "99")).error.code).toBe("workload_not_found");
  expect((await desk.json("pause", "--device", "3")).error.code).toBe("unknown_device");
  expect(await desk.api("/models/chat/load", { onConflict: "wait" })).toMatchObject({
    status: 400,
    error: { code: "invalid_request" },
  });
});

test("every command's help has examples", async () => {
  const desk = new Desk();
  const commands = (await desk.cli("--help")).stdout.match(/^ {2}(?!help)\w+/gm).map((name) => name.trim());
  expect(commands).toEqual(
    expect.arrayContaining([
      "serve",
      "shutdown",
      "status",
      "models",
      "show",
      "why",
      "load",
      "stop",
      "pause",
      "resume",
      "logs",
      "check",
    ]),
  );
  for (const name of commands)
    expect((await desk.cli(name, "--help")).stdout).toContain(`Examples:\n  hotdesk ${name}`);
});

test("pause unloads even a pinned model, answers 503, and lasts through a restart", async () => {
  const desk = await startDesk({ models: { a: model(4, { pinned: true, preload: true }) } });
  await desk.untilStates({ a: "running" });
  expect((await desk.cli("pause")).stdout).toContain("hotdesk is paused until `hotdesk resume`.");
  expect(desk.survivors()).toEqual([]);
  await desk.cli("shutdown");
  await desk.serve();
  expect(await desk.chat("a")).toMatchObject({ status: 503, error: { code: "paused" } });
  await desk.cli("resume");
  await desk.untilStates({ a: "running" });
});

test("logs prints a model's output, and -f follows it into the next launch", async () => {
  const desk = await startDesk({ models: { "org/a": model(4) } });
  await desk.chat("org/a", { print: "first words\n" });
  expect((await desk.cli("logs", "org/a")).stdout).toMatch(
    /launching workload 1\norg\/a: loading\nfirst words\n$/,
  );
  let followed = "";
  desk.cli("logs", "org/a", "-f").child.stdout.on("data", (chunk) => {
    followed += chunk;
  });
  await until(() => followed.includes("first words"));
  await desk.cli("stop", "org/a");
  await desk.chat("org/a", { print: "second words\n" });
  await until(() => followed.includes("second words"));
  expect((await desk.cli("logs")).stdout).toContain("[1] stopped: ");
});

test("an engine's escape codes do not reach the terminal through an error", async () => {
  const desk = await startDesk({
    models: {
      a: { cmd: ["sh", "-c", "printf '\\033]0;title\\007\\033[2Jbad\\b'; exit 1", "${PORT}"], vram: "1G" },
    },
  });
  const { stderr } = await desk.cli("load", "a");
  expect(stderr).toContain("bad");
  expect(stderr + desk.output).not.toMatch(/[^\P{Cc}\n]/u);
});

test("a state folder has one daemon, whose files only its owner can open", async () => {
  const desk = new Desk();
  mkdirSync(desk.home, { mode: 0o755 });
  desk.writeConfig({ models: { a: model(4) } });
  await desk.serve();
  await desk.chat("a");
  expect(await desk.cli("serve")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("already running"),
  });
  expect(await desk.states()).toEqual({ a: "running" });
  for (const file of ["control.sock", "hotdesk.db", "hotdesk.db-wal", "logs", "attempts"]) {
    expect(statSync(join(desk.home, file)).mode & 0o077, file).toBe(0);
  }
});

test("a port in use is named, and nothing is preloaded", async () => {
  const first = await startDesk({});
  const desk = new Desk();
  desk.writeConfig({ listen: new URL(first.url).host, models: { a: model(4, { preload: true }) } });
  expect(await desk.cli("serve")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("something else listens there"),
  });
  expect(desk.starts()).toEqual([]);
});

test("a state folder may be too long for a socket's path, and hold spaces and accents", async () => {
  const desk = new Desk();
  desk.env.HOTDESK_HOME = join(desk.folder, "très long ".repeat(15));
  desk.writeConfig({ models: { a: model(4) } });
  await desk.serve();
  expect((await desk.json("load", "a")).state).toBe("running");
  expect([(await desk.cli("shutdown")).code, await desk.exited]).toEqual([0, 0]);
});

test("a daemon that runs out of file descriptors lives on, and releases nothing", async () => {
  const desk = new Desk();
  desk.writeConfig({ models: { a: model(4, { ttl: "1h" }), b: model(20) } });
  await desk.serve([], ["/bin/sh", "-c", 'ulimit -n 100 && exec "$@"', "sh"]);
  await desk.chat("a");
  const asker = connect(new URL(desk.url).port, "127.0.0.1");
  await once(asker, "connect");
  const flood = Array.from({ length: 150 }, () =>
    connect(new URL(desk.url).port, "127.0.0.1").on("error", () => {}),
  );
  await Promise.any(flood.map((socket) => new Promise((resolve) => socket.resume().once("close", resolve))));
  asker.write("GET /upstream/b/ HTTP/1.1\r\nHost: localhost\r\n\r\n");
  await until(() => desk.output.includes("EMFILE"));
  for (const socket of [asker, ...flood]) socket.destroy();
  await eventually(async () => expect((await desk.chat("a")).status).toBe(200));
  expect(desk.events("start", "a")).toHaveLength(1);
});

test("records and IDs go on after a restart", async () => {
  const desk = await startDesk({ models: { a: model(4) } });
  await desk.chat("a");
  await until(async () => (await desk.api("/workloads/a")).peak.vram_mib);
  await desk.cli("shutdown");
  await desk.serve();
  expect(await desk.json("show", "a")).toMatchObject({
    id: "1",
    state: "ended",
    reason: "cancelled",
    peak: { vram_mib: 4096 },
  });
  expect((await desk.load("a")).id).toBe("2");
});
