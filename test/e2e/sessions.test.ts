import { execFileSync, spawn } from "node:child_process";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { isAlive } from "../rig/cards.mjs";
import { Desk, eventually, gib, job, model, startDesk, until, uuidOf } from "../rig/desk.js";
import { needProgram, serveWith } from "../rig/needs.js";

const budget = { memory: "32G", cpus: 32 };
const detached = (desk, name, command, fields) => desk.submit(command, { kind: "session", name, ...fields });

/** Keeps a lease from lapsing until `isReady`, so that its idle clock does not race what the test sets up. */
const keepUntil = (desk, id, isReady) =>
  until(async () => {
    const ready = await isReady();
    await desk.api(`/workloads/${id}/extend`, {});
    return ready;
  });

describe("a shell session", () => {
  test("runs in the user's terminal, on its card, and ends when the shell does", async (context) => {
    const desk = await startDesk({ budget });
    const terminal = desk.terminal(needProgram(context, "script"), "hotdesk session --vram 8G");
    await desk.untilStates({ sh: "running" });
    terminal.type("echo card=$CUDA_VISIBLE_DEVICES; exit 9\n");
    expect([await terminal.exited, terminal.screen, await desk.states()]).toEqual([
      9,
      expect.stringContaining("card=0"),
      {},
    ]);
  });

  test("ends, with its lease, when the terminal closes", async (context) => {
    const desk = await startDesk({ budget });
    const terminal = desk.terminal(needProgram(context, "script"), "hotdesk session --vram 8G");
    await desk.untilStates({ sh: "running" });
    terminal.child.kill("SIGKILL");
    await desk.untilStates({});
  });

  test("stays while it is typed in, and with only a watch left open is warned and lapses", async (context) => {
    const desk = await startDesk({ budget, sharing: { killAfter: "1h" } });
    const open = (name) =>
      desk.terminal(needProgram(context, "script"), `hotdesk session --name ${name} --idle 3s`);
    const typed = open("typed");
    const typing = setInterval(() => typed.type("\n"), 200);
    onTestFinished(() => clearInterval(typing));
    await desk.untilStates({ typed: "running" });
    const watched = open("watched");
    watched.type("while sleep 0.2; do echo still here; done\n");
    await watched.sees(
      /watched \(2\) lapses in .*: it is idle.*watched was stopped after 3s without activity/s,
    );
    expect([(await desk.ended("2")).reason, await desk.states()]).toEqual([
      "session_idle_timeout",
      { typed: "running" },
    ]);
  });

  test.for([true, false])(
    "that lapses spares a tmux that was started in it (cgroups: %s)",
    async (cgroups, context) => {
      const desk = new Desk();
      const program = needProgram(context, "tmux");
      const tmux = (...args) =>
        execFileSync(program, ["-S", join(desk.folder, "tmux"), ...args], {
          encoding: "utf8",
          env: desk.env,
        });
      symlinkSync(program, join(desk.env.PATH, "tmux"));
      desk.writeConfig({ budget });
      await serveWith(context, desk, { cgroups });
      const terminal = desk.terminal(needProgram(context, "script"), "hotdesk session --max 1h");
      terminal.type("sleep 600 & echo job=$!; tmux -S tmux new -d 'sleep 600' && echo started=$?\n");
      await terminal.sees("started=0");
      onTestFinished(() => tmux("kill-server"));
      const other = Number(tmux("new-window", "-P", "-F", "#{pane_pid}", "sleep 600"));
      await desk.cli("stop", "1");
      expect([
        isAlive(other),
        isAlive(Number(terminal.screen.match(/job=(\d+)/)[1])),
        await desk.states(),
      ]).toEqual([true, false, {}]);
    },
  );
});

describe("a detached session", () => {
  test("lapses though it holds memory and is polled, while one whose GPU is busy stays", async () => {
    const desk = await startDesk({ budget, cards: [24, { totalMib: gib(24), utilization: 80 }] });
    await detached(desk, "computing", job("computing", 4), { vram: "4G", device: ["1"], idle: "4s" });
    await until(() => desk.starts().length === 1);
    const id = (
      await desk.cli(
        "session",
        "--detach",
        "--vram",
        "4G",
        "--device",
        "0",
        "--idle",
        "5s",
        "--",
        ...job("holding", 4),
      )
    ).stdout.trim();
    await keepUntil(desk, id, () => desk.starts().includes("holding"));
    await desk.untilStates({ computing: "running" });
    expect((await desk.json("show", id)).reason).toBe("session_idle_timeout");
    expect((await desk.cli("logs", id)).stdout).toMatch(/holding: working\n\[hotdesk\] .* lapses in/);
  });

  test("is extended by an hour, and never beyond its lifetime", async () => {
    const desk = await startDesk({ budget, sessions: { idle: "10m", max: "2h" } });
    const id = await detached(desk, "a", job("a"));
    await desk.untilStates({ a: "running" });
    const minutes = ({ started_at, expires_at }) =>
      Math.round((Date.parse(expires_at) - Date.parse(started_at)) / 60_000);
    expect([
      minutes(await desk.json("extend", id, "1h")),
      minutes(await desk.json("extend", id, "5h")),
    ]).toEqual([70, 120]);
    await expect(detached(desk, "b", job("b"), { max: "3h" })).rejects.toThrow("at most 2h");
  });

  test("keeps its clocks through a restart", async () => {
    const desk = await startDesk({ budget });
    const id = await detached(desk, "a", job("a"), { max: "1h" });
    await desk.untilStates({ a: "running" });
    const before = await desk.api(`/workloads/${id}`);
    await desk.cli("shutdown");
    await desk.serveAgain();
    expect(await desk.api(`/workloads/${id}`)).toMatchObject({
      state: "running",
      started_at: before.started_at,
      expires_at: before.expires_at,
    });
  });

  test("lapses on time while the database cannot be written, which stops only new work", async (context) => {
    const prlimit = needProgram(context, "prlimit");
    const desk = await startDesk({ budget });
    const limitFiles = (size) => execFileSync(prlimit, ["--pid", `${desk.daemon.pid}`, `--fsize=${size}:`]);
    await desk.submit(job("train"), { name: "train" });
    const id = await detached(desk, "notebook", job("notebook"), { vram: "20G", idle: "4s" });
    const keeping = setInterval(() => desk.api(`/workloads/${id}/extend`, {}), 500);
    await desk.submit(job("next"), { name: "next", vram: "20G" });
    await until(() => desk.starts().length === 2);
    limitFiles(1);
    await expect(desk.submit(job("refused"))).rejects.toThrow("cannot be written");
    clearInterval(keeping);
    await desk.untilStates({ train: "running", next: "queued" });
    await desk.untilWhy("next", "storage_failed");
    limitFiles("unlimited");
    await desk.untilStates({ train: "running", next: "running" });
    expect([(await desk.ended(id)).reason, desk.starts().includes("refused")]).toEqual([
      "session_idle_timeout",
      false,
    ]);
  });

  test("is told that it lapses sooner, as its room is wanted", async () => {
    const desk = await startDesk({ budget });
    await detached(desk, "notebook", job("notebook", 20), { vram: "20G" });
    await desk.untilStates({ notebook: "running" });
    expect((await desk.cli("status")).stdout).toMatch(/notebook .* lapses in [^,]*$/m);
    await desk.untilWhy(await desk.submit(job("train", 20), { vram: "20G" }), "gpu_lease_conflict");
    expect((await desk.cli("status")).stdout).toMatch(/notebook .* lapses in (29|30)m.*, others are waiting/);
    expect((await desk.cli("why", "notebook")).stdout).toContain("`sessions.idleWhenWanted` applies");
  });

  test("gives way early to a job that wants its room", async () => {
    const desk = await startDesk({ budget, sessions: { idleWhenWanted: "1s", warn: "500ms" } });
    await detached(desk, "notebook", job("notebook", 20), { vram: "20G" });
    await desk.submit(job("train", 20), { name: "train", vram: "20G" });
    await desk.untilStates({ train: "running" });
    expect(desk.output).toMatch(/warning: notebook \(1\) lapses in .* another workload needs its resources/);
  });
});

describe("a reservation", () => {
  test("takes room from an idle model, prints how to use it, and is the same when asked for again", async () => {
    const desk = await startDesk({ budget, cards: [8, 24], models: { chat: model(20) } });
    await desk.chat("chat");
    const reserve = (name) => desk.cli("reserve", "--vram", "20G", "--name", name);
    expect(await reserve("demo")).toMatchObject({
      stdout: "2\n",
      stderr: expect.stringMatching(/export .*CUDA_VISIBLE_DEVICES=1 /),
    });
    expect([(await reserve("demo")).stdout, await desk.states()]).toEqual(["2\n", { demo: "running" }]);
    expect(await desk.api("/workloads", { kind: "reservation", name: "other", vram: "20G" })).toMatchObject({
      status: 409,
      error: { code: "gpu_lease_conflict", holder_service: { id: "2", kind: "reservation" } },
    });
  });

  test("counts its owner's work once, and after the lapse leaves it alone as foreign use", async () => {
    const desk = await startDesk({ budget });
    const { id, gpus } = await desk.json(
      "reserve",
      "--vram",
      "12G",
      "--name",
      "demo",
      "--for",
      "1h",
      "--idle",
      "4s",
    );
    const [program, ...args] = job("mine", 10);
    const work = spawn(program, args, { env: desk.env });
    onTestFinished(() => work.kill());
    const card = async () => (await desk.api("/status")).gpus[0];
    await keepUntil(desk, id, async () => (await card()).used_mib === gib(10));
    await eventually(async () =>
      expect(await card()).toMatchObject({ used_mib: gib(10), leased_mib: gib(12), foreign_mib: 0 }),
    );
    expect([gpus, (await desk.ended(id)).reason]).toEqual([[uuidOf(0)], "session_idle_timeout"]);
    expect([isAlive(work.pid), await card()]).toMatchObject([true, { leased_mib: 0, foreign_mib: gib(10) }]);
    expect(desk.output).toContain("warning: demo (1) lapses in");
    desk.cards.open("mine");
    await until(() => !isAlive(work.pid));
  });
});
