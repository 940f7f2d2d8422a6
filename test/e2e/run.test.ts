import { once } from "node:events";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { shellWord } from "../../src/common/format.js";
import { CLI, Desk, job, startDesk, until } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

const budget = { memory: "32G", cpus: 32 };
const line = (argv) => argv.map(shellWord).join(" ");

test("run passes stdin, stdout, stderr and the exit code through", async () => {
  const desk = await startDesk({ budget });
  const running = desk.cli("run", "--vram", "1G", "sh", "-c", "cat; echo warned >&2; exit 3");
  running.child.stdin.end("piped\n");
  expect(await running).toEqual({ code: 3, stdout: "piped\n", stderr: "warned\n" });
  expect(await desk.json("show", "1")).toMatchObject({ state: "ended", reason: "failed", exit_code: 3 });
  expect((await desk.cli("run", "--vram", "99G", "--", "sh")).code).toBe(125);
});

test("it says why it waits, and leaves the queue at Ctrl-C or when it is killed", async () => {
  const desk = await startDesk({ budget });
  await desk.submit(job("first"), { name: "first", gpus: 1 });
  for (const [signal, code] of [
    ["SIGINT", 130],
    ["SIGKILL", 0],
  ]) {
    const running = desk.cli("run", "--vram", "1G", "--", ...job("never"));
    expect(`${await once(running.child.stderr, "data")}`).toMatch(
      /^hotdesk: job\.mjs needs 1 GiB on one GPU.* It waits for first \(1\)/,
    );
    running.child.kill(signal);
    expect((await running).code).toBe(code);
    await desk.untilStates({ first: "running" });
  }
  expect(desk.starts()).toEqual(["first"]);
});

test.each([
  ["SIGINT", 130],
  ["SIGTERM", 143],
])("%s reaches the command, which is not retried", async (signal, code) => {
  const desk = await startDesk({ budget });
  const running = desk.cli("run", "--retries", "5", "--", ...job("a"));
  await until(() => desk.starts().length === 1);
  running.child.kill(signal);
  expect([(await running).code, await desk.states(), desk.starts()]).toEqual([code, {}, ["a"]]);
});

test("one that is suspended while it waits keeps its place, and holds no room", async () => {
  const desk = await startDesk({ budget });
  await desk.submit(job("first"), { gpus: 1 });
  const running = desk.cli("run", "--name", "mine", "--gpus", "1", "--", "sh", "-c", "echo ran");
  await once(running.child.stderr, "data");
  running.child.kill("SIGSTOP");
  const next = await desk.submit(["sh", "-c", ":"], { gpus: 1 });
  desk.cards.open("first");
  await desk.ended(next);
  await desk.untilWhy("mine", "suspended");
  running.child.kill("SIGCONT");
  expect(await running).toMatchObject({ code: 0, stdout: "ran\n" });
});

test("a failed command is run again in the foreground, and one that is stopped says why", async () => {
  const desk = await startDesk({ budget });
  expect(
    await desk.cli("run", "--gpus", "0", "--retries", "1", "--", "sh", "-c", "echo once; exit 4"),
  ).toMatchObject({ code: 4, stdout: "once\nonce\n" });
  expect(await desk.cli("run", "--gpus", "0", "--time", "1s", "--", "sleep", "600")).toMatchObject({
    code: 143,
    stderr: "hotdesk: sleep was stopped at its time limit of 1s.\n",
  });
});

test("the lease follows the process: it outlasts the CLI and the daemon", async () => {
  const desk = await startDesk({ budget });
  const running = desk.cli("run", "--name", "a", "--vram", "20G", "--", ...job("a", 20, "--exit", "6"));
  await until(() => desk.starts().length === 1);
  running.child.kill("SIGKILL");
  await desk.crash();
  await desk.serveAgain();
  expect(await desk.states()).toEqual({ a: "running" });
  desk.cards.open("a");
  expect((await desk.ended("1")).exit_code).toBe(6);
});

test("a run that waits rides through a restart of the daemon", async () => {
  const desk = await startDesk({ budget });
  await desk.submit(job("first"), { gpus: 1 });
  const running = desk.cli("run", "--gpus", "1", "--", "sh", "-c", "echo ran");
  await once(running.child.stderr, "data");
  await desk.cli("shutdown");
  desk.cards.open("first");
  await desk.serveAgain();
  expect(await running).toMatchObject({ code: 0, stdout: "ran\n" });
});

test("with no daemon it starts a personal one, with no gateway, and says so", async () => {
  const desk = new Desk();
  desk.cleanUps.push(() => desk.cli("shutdown", "--all"));
  desk.writeConfig("this file is not the daemon's");
  const first = await desk.cli("run", "--vram", "1G", "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES");
  expect(first).toMatchObject({
    code: 0,
    stdout: "0\n",
    stderr: expect.stringContaining("a personal one was started"),
  });
  expect((await desk.api("/status")).listen).toEqual([]);
});

test("inside a lease, it uses that lease if it fits, and fails at once if only that lease is in its way", async () => {
  const desk = await startDesk({ budget });
  const inner = (vram) =>
    line([process.execPath, CLI, "run", "--vram", vram, "--", "sh", "-c", "echo $HOTDESK_ID"]);
  const { stdout, stderr } = await desk.cli(
    "run",
    "--vram",
    "10G",
    "--",
    "sh",
    "-c",
    `${inner("8G")}; ${inner("12G")}; ${inner("20G")}; echo $?`,
  );
  expect([stdout, stderr]).toEqual(["1\n2\n125\n", expect.stringContaining("which it was started from")]);
});

describe("in a terminal", () => {
  test("Ctrl-C reaches the command once", async (context) => {
    const desk = await startDesk({ budget });
    const terminal = desk.terminal(
      needProgram(context, "script"),
      `exec hotdesk run -- ${line(job("a", 0, "--count-sigint"))}`,
    );
    await terminal.sees("a: working");
    terminal.type("\x03");
    await until(() => desk.events("sigint").length > 0);
    await desk.api("/status");
    desk.cards.open("a");
    expect([await terminal.exited, desk.events("sigint").length]).toEqual([0, 1]);
  });

  test("closing it ends a job and its lease, but not one under nohup", async (context) => {
    const desk = await startDesk({ budget });
    symlinkSync(needProgram(context, "nohup"), join(desk.env.PATH, "nohup"));
    const run = (name) => `hotdesk run --name ${name} -- ${line(job(name))}`;
    const terminal = desk.terminal(needProgram(context, "script"), `nohup ${run("kept")} & ${run("lost")}`);
    await until(() => desk.starts().length === 2);
    terminal.child.kill("SIGKILL");
    await desk.untilStates({ kept: "running" });
    desk.cards.open("kept");
    expect((await desk.ended("kept")).reason).toBe("completed");
  });

  test("replace asks before it ends a job", async (context) => {
    const desk = await startDesk({ budget });
    await desk.submit(job("train"), { name: "train", gpus: 1 });
    const command = "hotdesk reserve --gpus 1 --name mine --on-conflict replace";
    expect((await desk.cli(...command.split(" ").slice(1))).stderr).toContain("add --yes");
    for (const [answer, states] of [
      ["n", { train: "running" }],
      ["y", { mine: "running" }],
    ]) {
      const terminal = desk.terminal(needProgram(context, "script"), command);
      await terminal.sees("End the job train (1)? [y/N]");
      terminal.type(`${answer}\n`);
      await terminal.exited;
      expect(await desk.states()).toEqual(states);
    }
  });
});
