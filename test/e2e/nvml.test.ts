// The daemon on the stand-in NVML, which it finds by its name on the loader's search path.
import { spawn } from "node:child_process";
import { beforeEach, expect, onTestFinished, test } from "vitest";
import { isAlive } from "../rig/cards.mjs";
import { eventually, gib, job, model, startDesk, until, uuidOf } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

beforeEach((context) => void needProgram(context, "cc"));

const envOf = (desk, name) => desk.events("start", name).at(-1).env;
const status = (desk) => desk.api("/status?fresh=true");
const changeCard = (desk, index, changes) =>
  desk.cards.update({
    gpus: desk.cards.machine.gpus.map((gpu, nth) => (nth === index ? { ...gpu, ...changes } : gpu)),
  });

test("swaps run no nvidia-smi and start the driver once, and its process ends when nothing needs it", async () => {
  const desk = await startDesk({ driver: {}, models: { a: model(20), b: model(20) } });
  await desk.chat("a");
  const starts = desk.events("nvml").length;
  for (const name of ["b", "a"]) expect((await desk.chat(name)).from).toBe(name);
  expect((await status(desk)).gpus).toMatchObject([
    {
      uuid: uuidOf(0),
      total_mib: gib(24),
      used_mib: gib(20),
      foreign_mib: 0,
      driver_version: "580.65.06",
      power_watts: 71,
      temperature_celsius: 48,
      holders: [{ listed_mib: gib(20) }],
    },
  ]);
  expect((await desk.cli("status")).stdout).toContain("48 °C · 71 W");
  expect([desk.events("nvidia-smi"), desk.events("nvml").length]).toEqual([[], starts]);
  await desk.api("/stop", { ids: ["a"] });
  await status(desk);
  await until(() => !isAlive(desk.events("nvml").at(-1).pid));

  // A job that waits for the end of a pause has the card read all the time.
  await desk.api("/pause", {});
  await desk.submit(job("waits"), { vram: "1G" });
  await status(desk);
  const { pid } = desk.events("nvml").at(-1);
  await until(async () => (await status(desk)) && !isAlive(pid));
});

test("a call that hangs is killed, only new GPU work waits, and a crash falls back on nvidia-smi", async () => {
  const desk = await startDesk({
    driver: {},
    gpus: { probeTimeout: "3s" },
    models: { a: model(4), b: model(4) },
  });
  await desk.chat("a");
  const { pid } = desk.events("nvml").at(-1);
  desk.cards.update({ driver: { hang: "never" } });
  await status(desk);
  const waiting = desk.chat("b");
  expect((await desk.untilWhy("b", "gpu_unverifiable")).message).toContain("driver did not answer within 3s");
  await until(() => !isAlive(pid));
  expect([(await desk.chat("a")).status, desk.events("nvidia-smi")]).toEqual([200, []]);
  desk.cards.update({ driver: { crash: true } });
  expect((await waiting).status).toBe(200);
  expect(desk.events("nvidia-smi")).not.toEqual([]);
});

test("an Xid error goes on the record of the card's work, and a card that falls off the bus gets no more", async () => {
  const desk = await startDesk({ driver: {}, cards: [24, 24] });
  const id = await desk.submit(job("train", 4), { name: "train", vram: "4G", device: ["0"] });
  await until(() => desk.starts().length > 0);
  changeCard(desk, 0, { xids: [31] });
  expect((await status(desk)).gpus.map(({ last_xid }) => last_xid)).toEqual([31, null]);
  expect((await desk.api(`/workloads/${id}`)).notes.join()).toContain(
    "Xid 31 (a program has used an invalid address)",
  );
  expect((await desk.cli("why", "train")).stdout).toContain("Xid 31");

  changeCard(desk, 0, { xids: [31, 79] });
  expect(await status(desk)).toMatchObject({
    gpus: [{ used_mib: null, last_xid: 79 }, { used_mib: 0 }],
    gpu_errors: [expect.stringContaining("GPU 0: GPU is lost")],
  });
  // A session packs, so it would otherwise go to the card that is in use.
  await desk.submit(job("next", 4), { name: "next", kind: "session", vram: "4G" });
  await eventually(() => expect(envOf(desk, "next").CUDA_VISIBLE_DEVICES).toBe(uuidOf(1)));
  expect((await desk.cli("doctor")).stdout).toContain("GPU 0 has had 2 driver errors, the last Xid 79");
  expect(desk.output).toContain(`Xid 79 (the GPU has fallen off the bus) on ${uuidOf(0)}`);
  await desk.cli("stop", "train");
  expect((await desk.cli("why", "train")).stdout).toContain("Xid 79");

  const { pid } = desk.events("nvml").at(-1);
  await desk.crash();
  await until(() => !isAlive(pid));
  await desk.serveAgain();
});

test("a fresh status shows what happened before it was asked for, even if a reading was under way", async () => {
  const desk = await startDesk({ driver: {} });
  await desk.submit(job("train", 4), { name: "train", vram: "4G" });
  await until(() => desk.starts().length > 0);
  const xids = [];
  for (let xid = 100; xid < 130; xid++) {
    const earlier = status(desk);
    // This round trip gives the earlier request's reading the time to start.
    await desk.api("/me");
    xids.push(xid);
    changeCard(desk, 0, { xids });
    const { gpus, gpus_stale_seconds } = await status(desk);
    if (gpus_stale_seconds === null) expect(gpus[0].last_xid).toBe(xid);
    await earlier;
  }
  expect((await status(desk)).gpus[0].last_xid).toBe(129);
});

test("a desktop does not keep a card from being leased whole, and is no part of a reservation", async () => {
  const browser = spawn("sleep", ["600"]);
  onTestFinished(() => browser.kill());
  const desk = await startDesk({ driver: {} });
  await desk.api("/workloads", { kind: "reservation", name: "mine", vram: "4G" });
  desk.cards.update({ foreign: [{ pid: browser.pid, name: "firefox", mib: gib(2), list: "Graphics" }] });
  await eventually(async () =>
    expect((await status(desk)).gpus).toMatchObject([
      { foreign_mib: gib(2), holders: [{ listed_mib: null }] },
    ]),
  );
  await desk.api("/stop", { ids: ["mine"] });
  await desk.submit(job("whole", 1), { name: "whole", gpus: 1 });
  await desk.untilStates({ whole: "running" });
});
