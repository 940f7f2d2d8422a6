import { execFile, execFileSync } from "node:child_process";
import { mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { databaseOf, withDatabase } from "../rig/database.js";
import { CLI, Desk, eventually, job, makeTinyGguf, model, shareDesk, startDesk, until } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

/** Runs a script in which `hotdesk` is the command, for what Node cannot pass or do. */
function shell(desk, script) {
  desk.install("hotdesk", `exec "${process.execPath}" "${CLI}" "$@"`);
  return new Promise((resolve) =>
    execFile("/bin/sh", ["-c", script], { cwd: desk.folder, env: desk.env }, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr }),
    ),
  );
}

test("the README's first command starts on a bare machine, runs a job, and says how to get a model", async () => {
  const desk = new Desk({ cards: [] });
  const folder = join(desk.folder, "models");
  await desk.serve(["--models-dir", folder, "--listen", "127.0.0.1:0"]);
  await eventually(() =>
    expect(desk.output).toMatch(
      /1\. Fetch llama\.cpp.*\n {2}2\. Download a model.*\n.*Put a \.gguf file into/,
    ),
  );
  expect((await desk.cli("run", "--", "sh", "-c", "echo hello")).stdout).toBe("hello\n");
  mkdirSync(folder);
  makeTinyGguf(join(folder, "chat.gguf"));
  await eventually(async () => expect((await desk.api("/models")).models).toMatchObject([{ name: "chat" }]));
});

test.for([0, 2, 4, 6])(
  "a daemon with %i file descriptors to spare holds its queue, and fails no job",
  async (spare, context) => {
    const prlimit = needProgram(context, "prlimit");
    const desk = await startDesk({ cards: [] });
    const limit = (count) => execFileSync(prlimit, [`--pid=${desk.daemon.pid}`, `--nofile=${count}:`]);
    await desk.submit(job("first"));
    await desk.submit(["sh", "-c", "true"], { name: "sweep", array: "1-5", after: ["1"] });
    await until(() => desk.starts().length > 0);
    const open = new Set(readdirSync(`/proc/${desk.daemon.pid}/fd`).map(Number));
    // The limit is on a descriptor's number. The first job gives one back as it ends.
    limit(Array.from({ length: 500 }, (_, number) => number).filter((number) => !open.has(number))[spare]);
    desk.cards.open("first");
    await until(() => /run out of file descriptors|is stuck/.test(desk.output));
    limit(1024);
    expect(await desk.cli("wait", "sweep")).toMatchObject({ code: 0 });
  },
);

test("descriptors that run out between a reading and its grant hold the queue too", async (context) => {
  const prlimit = needProgram(context, "prlimit");
  const desk = await startDesk({ cards: [] });
  const limit = (count) => execFileSync(prlimit, [`--pid=${desk.daemon.pid}`, `--nofile=${count}:`]);
  await desk.api("/pause", { for: "1500ms" });
  await desk.submit(["sh", "-c", "true"]);
  await until(() =>
    desk.api("/status").then(({ pauses }) => Date.parse(pauses[0]?.until ?? 0) - Date.now() < 1000),
  );
  limit(3);
  await until(() => /run out of file descriptors|\[1] stopped/.test(desk.output));
  limit(1024);
  expect((await desk.ended("1")).reason).toBe("completed");
});

test("an array that waits for another stores the list once, and keeps it through a restart", async () => {
  const desk = await startDesk({ budget: { cpus: 8 } });
  await desk.submit(job("a"), { name: "first", array: "1-3" });
  await desk.cli(
    "submit",
    "--name",
    "second",
    "--array",
    "1-2",
    "--after",
    "first",
    "--",
    "sh",
    "-c",
    "true",
  );
  desk.cards.open("a1");
  await desk.ended("1");
  await desk.crash();
  const stored = withDatabase(databaseOf(desk), (database) =>
    database.prepare("SELECT json_array_length(task, '$.after') AS count FROM workloads WHERE id > 3").all(),
  );
  expect(stored.map(({ count }) => count)).toEqual([1, 1]);
  await desk.serveAgain();
  desk.cards.open("a2");
  await desk.ended("2");
  expect(await desk.json("why", "second")).toMatchObject({ code: "dependency", blocked_by: ["3"] });
  desk.cards.open("a3");
  expect((await desk.cli("wait", "second")).code).toBe(0);
});

test("a mistaken array pushes no result out of the history, and a failed array stays failed", async () => {
  const desk = await startDesk();
  await desk.ended(await desk.submit(["sh", "-c", "echo result"], { name: "train" }));
  await desk.submit(["sh", "-c", "true"], { name: "sweep", array: "1-3%1" });
  await desk.cli("wait", "sweep");
  await desk.submit(["sh", "-c", '[ "$HOTDESK_ARRAY_INDEX" = 1 ] || sleep 600'], {
    name: "sweep",
    array: "1-4%1",
  });
  await desk.ended("5");
  await desk.cli("stop", "sweep");
  for (const name of ["oops", "again"]) {
    await desk.submit(["sh"], { name, array: "1-6000", at: "2200-01-01T00:00:00Z" });
    await desk.cli("stop", name);
  }
  await eventually(async () => expect((await desk.api("/workloads/10")).status).toBe(404));
  expect((await desk.api("/workloads/9")).status).toBe(200);
  expect((await desk.cli("logs", "train")).stdout).toBe("result\n");
  expect((await desk.cli("wait", "sweep")).code).not.toBe(0);
  expect((await desk.cli("wait", "oops")).code).not.toBe(0);
  const { stdout } = await desk.cli("submit", "--after", "sweep", "--", "sh", "-c", "true");
  expect((await desk.ended(stdout.trim())).reason).toBe("dependency_failed");
  expect((await desk.json("rerun", "9")).error.hint).toBe("Submit the array again.");
});

test("a name means its newest job, even one that never ran", async () => {
  const desk = await startDesk();
  await desk.ended(await desk.submit(["sh", "-c", "true"], { name: "train" }));
  await desk.cli("stop", await desk.submit(["sh"], { name: "train", at: "2200-01-01T00:00:00Z" }));
  expect((await desk.cli("wait", "train")).code).toBe(125);
});

describe("what cannot be passed on is refused, with the cause", () => {
  const sharedDesk = shareDesk({ cards: [] });

  test.for([
    [
      "an argument",
      `hotdesk submit -- cat "$(printf 'caf\\351')"`,
      'The argument "caf\ufffd" is not valid UTF-8',
    ],
    ["a variable", `WHO="$(printf 'Ren\\351')" hotdesk run -- sh`, "The variable WHO is not valid UTF-8"],
    [
      "a folder",
      `d=$(printf 'd\\351'); /bin/mkdir $d; cd $d; hotdesk submit -- sh; cd ..; /bin/rmdir $d`,
      "is not valid UTF-8",
    ],
    [
      "a folder that is gone",
      "/bin/mkdir gone; cd gone; /bin/rmdir ../gone; hotdesk submit -- sh",
      "The working folder has been deleted",
    ],
    [
      "a long command line",
      "hotdesk submit -- cat $(/usr/bin/seq -f %030g 40000)",
      "hotdesk takes at most 1 MiB",
    ],
  ])("%s", async ([, script, cause]) => {
    const desk = sharedDesk();
    expect((await shell(desk, script)).stderr).toContain(cause);
    expect((await desk.api("/workloads/1")).status).toBe(404);
  });
});

test("the API refuses a word that no program could be given, and passes on any that is valid", async () => {
  const desk = await startDesk({ cards: [] });
  await expect(desk.submit(["sh", "\ud800"])).rejects.toThrow("not valid Unicode");
  await expect(desk.submit(["sh", "x".repeat(140_000)])).rejects.toThrow("command.1: It can have at most");
  await expect(desk.submit(["sh", "é".repeat(70_000)])).rejects.toThrow("Argument 1 is 137 KiB long");
  const { token } = await desk.api("/tokens", { scope: "submit" });
  const answer = await fetch(`${desk.control}/api/v1/workloads`, {
    method: "POST",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: Buffer.from('{"kind": "job", "command": ["sh", "café"]}', "latin1"),
  });
  expect((await answer.json()).error.message).toBe("The body is not valid UTF-8.");
  const { stdout } = await desk.cli("run", "--", "sh", "-c", 'printf %s "$0"', "\ufffd é 😀");
  expect(stdout).toBe("\ufffd é 😀");
});

test("why waits for the reading that a submission asked for, and status says when its figures are old", async () => {
  const desk = await startDesk({ gpus: { probeTimeout: "1h" } });
  await desk.submit(job("a"), { name: "a", gpus: 1 });
  await desk.untilStates({ a: "running" });
  expect((await desk.api("/status")).gpus_stale_seconds).toBe(null);
  desk.cards.update({ fault: { hang: "tool" } });
  await eventually(async () =>
    expect((await desk.cli("status")).stdout).toMatch(/the GPU readings are \d+s old/),
  );
  const why = desk.api(`/workloads/${await desk.submit(job("b"), { gpus: 1 })}/why`);
  await desk.states();
  desk.cards.open("tool");
  expect(await why).toMatchObject({ code: "gpu_lease_conflict", blocked_by: ["1"] });
});

test("why and the model list tell of whatever would refuse a launch", async () => {
  const models = {
    fine: model(4),
    huge: model(40),
    lost: model(4, { device: "7" }),
    absent: { cmd: "no-such-engine ${PORT}", vram: "1G" },
    paused: model(4, { device: "1" }),
  };
  const desk = await startDesk({ cards: [24, 24], models });
  await desk.api("/pause", { device: ["1"] });
  const whys = await Promise.all(Object.keys(models).map((name) => desk.api(`/workloads/${name}/why`)));
  expect(whys.map(({ code }) => code)).toEqual([
    "unloaded",
    "never_fits",
    "unknown_device",
    "launch_failed",
    "paused",
  ]);
  const listed = (await desk.api("/models")).models.map(({ cannot_start }) => cannot_start);
  expect(listed).toEqual([null, ...whys.slice(1).map(({ message }) => message)]);
});

test("the prompt of replace asks again when other work is in the way by the time of the answer", async (context) => {
  const desk = await startDesk({ budget: { cpus: 8 }, models: { chat: model(20) } });
  for (const name of ["first", "second"]) await desk.submit(job(name), { name, gpus: 1 });
  await desk.untilStates({ first: "running", second: "queued" });
  const terminal = desk.terminal(needProgram(context, "script"), "hotdesk load chat --on-conflict replace");
  await terminal.sees("End the job first (1)?");
  desk.cards.open("first");
  await desk.untilStates({ second: "running" });
  terminal.type("y\n");
  await terminal.sees("have changed. End the job second (2)?");
  expect(await desk.states()).toEqual({ second: "running" });
  terminal.type("y\n");
  expect(await terminal.exited).toBe(0);
  expect(await desk.states()).toEqual({ chat: "running" });
});

test("a replacement that has ended a job goes through, though its caller and then its daemon die", async () => {
  const desk = await startDesk({ budget: { cpus: 8 }, models: { chat: model(20) } });
  await desk.submit(job("old", 0, "--ignore-sigterm"), { name: "old", gpus: 1 });
  await desk.submit(job("next"), { name: "next", gpus: 1 });
  await until(() => desk.starts().length > 0);
  const loading = desk.cli("load", "chat", "--on-conflict", "replace", "--yes");
  await desk.untilStates({ old: "stopping", next: "queued", chat: "queued" });
  loading.child.kill("SIGKILL");
  await loading;
  await desk.states();
  await desk.crash();
  await desk.serveAgain();
  desk.cards.open("old");
  await desk.untilStates({ chat: "running", next: "queued" });
});
