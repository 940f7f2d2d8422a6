// `hotdesk doctor --gpu` on the stand-in driver.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test } from "vitest";
import { Desk, gib, model, startDesk, until, uuidOf } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

beforeEach((context) => void needProgram(context, "cc"));

const driver = { libraries: ["nvml", "cuda"] };
const resultsOf = ({ checks }) => checks.map(({ result }) => result).join(" ");

async function rehearse(desk, ...flags) {
  const { code, stdout } = await desk.cli("doctor", "--gpu", "--json", ...flags);
  return { code, ...JSON.parse(stdout) };
}

test("with no daemon, it rehearses, stores the result for that driver, and leaves nothing", async () => {
  const desk = new Desk().installDriver(driver);
  const { code, stdout } = await desk.cli("doctor", "--gpu");
  expect([code, stdout.match(/^ {2}\w+ +passed +\d+\.\d\d s/gm)?.length], stdout).toEqual([0, 5]);
  expect(stdout).toContain("`parking: {allJobs: true}`");
  const calls = desk.events("checkpoint");
  expect(calls.map(({ step }) => step)).toEqual(["lock", "checkpoint", "restore", "unlock"]);
  expect([desk.cards.usedMib(uuidOf(0)), existsSync(join(desk.home, "control.sock"))]).toEqual([0, false]);
  expect((await desk.cli("doctor")).stdout).toContain(
    "GPU 0 has passed `hotdesk doctor --gpu` with driver 580.65.06.",
  );
  desk.cards.update({ driver: { version: "590.44.01" } });
  expect((await desk.cli("doctor")).stdout).toContain("GPU 0 has not been tested with this driver");
});

test("it evicts nothing, not even an idle model, and its report names no one", async () => {
  const desk = await startDesk({
    driver,
    cards: [24, 24],
    sharing: { grace: "0s" },
    models: { chat: model(23, { device: "0" }) },
  });
  await desk.chat("chat");
  const report = await rehearse(desk);
  expect([report.code, ...report.gpus.map(resultsOf)]).toEqual([
    1,
    "skipped skipped skipped skipped skipped",
    "passed passed passed passed passed",
  ]);
  expect(report.gpus.map(({ stored }) => stored)).toEqual([false, true]);
  expect(await desk.states()).toEqual({ chat: "running" });
  expect(JSON.stringify(report)).not.toMatch(/chat|GPU-|\/tmp/);
});

test("each check can fail, and what the driver does not support is no failure", async () => {
  const desk = await startDesk({ driver, cards: [24, 24] });
  const outcomeOf = async (cuda, machine = {}) => {
    desk.cards.update({ cuda, foreign: [], hideProcesses: false, ...machine });
    const { code, gpus } = await rehearse(desk, "--device", "0");
    expect(await desk.states()).toEqual({});
    const told = gpus[0].checks.find(({ result }) => result !== "passed").message;
    return `${code}: ${resultsOf(gpus[0])}. ${told}`;
  };
  expect(await outcomeOf({}, { hideProcesses: true })).toMatch(
    /^0: passed unsupported (passed ?){3}.*estimate/,
  );
  expect(await outcomeOf({ landsOn: 1 })).toMatch(/^1: failed skipped .* a different GPU/);
  expect(await outcomeOf({ corrupts: true })).toMatch(/^1: (passed ){3}failed skipped. 1 of the 256 MiB/);
  expect(await outcomeOf({ statuses: { restore: 2 } })).toMatch(/^1: (passed ){3}failed .*OUT_OF_MEMORY/);
  expect((await desk.cli("doctor")).stdout).toContain("GPU 0 failed `hotdesk doctor --gpu` with this driver");
  expect(await outcomeOf({ statuses: { checkpoint: 801 } })).toMatch(
    /^0: passed passed unsupported unsupported passed. .*NOT_SUPPORTED/,
  );
  expect(desk.events("checkpoint").at(-1).step).toBe("unlock");
  // A card that has listed our processes before is believed when it lists none.
  expect(await outcomeOf({}, { hideProcesses: true })).toMatch(
    /^1: passed failed .* attributed 0 MiB to the job/,
  );
  const server = { pid: 4_000_000, name: "nvidia-cuda-mps-server", mib: 30 };
  expect(await outcomeOf({}, { foreign: [server] })).toMatch(/^0: .*cannot checkpoint under MPS/);
});

test.for([
  [{ keepsMemory: true }, "passed passed failed skipped skipped"],
  [{ freeAfter: "never" }, "passed passed passed passed failed"],
])("a return code is not believed: %j", async ([cuda, results]) => {
  const desk = await startDesk({ driver, machine: { cuda } });
  const { code, gpus } = await rehearse(desk);
  expect([code, resultsOf(gpus[0])]).toEqual([1, results]);
});

test("an old driver passes without the checkpoint, and a command that is killed leaves no job", async () => {
  const desk = await startDesk({
    driver: { ...driver, isOld: true },
    machine: { driver: { version: "450.80.02" } },
  });
  const { code, stdout } = await desk.cli("doctor", "--gpu");
  expect([code, stdout]).toEqual([
    0,
    expect.stringMatching(/no checkpoint calls.*All that the driver supports works/s),
  ]);

  desk.cards.update({ hideProcesses: true });
  const { child } = desk.cli("doctor", "--gpu");
  await until(() => desk.cards.usedMib(uuidOf(0)) > gib(0.5));
  child.kill("SIGKILL");
  await desk.untilStates({});
  expect(desk.cards.usedMib(uuidOf(0))).toBe(0);
});

test("Ctrl-C ends its job and the daemon that it started, and stores no result", async () => {
  const desk = new Desk({ machine: { cuda: { hang: "never" } } }).installDriver(driver);
  const rehearsing = desk.cli("doctor", "--gpu");
  await until(() => desk.events("checkpoint").length > 0);
  rehearsing.child.kill("SIGINT");
  await rehearsing;
  expect(rehearsing.child.signalCode).toBe("SIGINT");
  expect([desk.cards.usedMib(uuidOf(0)), existsSync(join(desk.home, "control.sock"))]).toEqual([0, false]);
  expect((await desk.cli("doctor")).stdout).toContain("GPU 0 has not been tested");
});

test("a job that someone stops is not stored as a failure of the card", async () => {
  const desk = await startDesk({ driver, machine: { cuda: { hang: "never" } } });
  const rehearsing = rehearse(desk);
  await until(() => desk.events("checkpoint").length > 0);
  await desk.cli("stop", "doctor-gpu");
  const { code, gpus } = await rehearsing;
  expect([code, gpus[0].stored, resultsOf(gpus[0])]).toEqual([
    1,
    false,
    "skipped skipped skipped skipped skipped",
  ]);
});

test("a driver that is slow to start is waited for, and one that hangs is named", async () => {
  const desk = new Desk({ machine: { driver: { initMs: 2500 } } }).installDriver(driver);
  expect(await rehearse(desk, "--device", "0")).toMatchObject({ code: 0, gpus: [{ stored: true }] });

  desk.cards.update({ driver: { hang: "never" } });
  desk.writeConfig({ gpus: { probeTimeout: "2s" } });
  desk.env.HOTDESK_CONFIG = desk.configFile;
  expect(await rehearse(desk, "--device", "0")).toMatchObject({
    code: 1,
    gpu_errors: [expect.stringContaining("answer")],
  });
});

test("a card that was lost beforehand keeps its last result", async () => {
  const desk = await startDesk({ driver });
  await rehearse(desk);
  const { gpus } = desk.cards.machine;
  desk.cards.update({ gpus: [{ ...gpus[0], status: 15 }] });
  expect(await rehearse(desk)).toMatchObject({ code: 1, gpus: [{ stored: false }] });
  desk.cards.update({ gpus });
  await desk.api("/status?fresh=true");
  expect((await desk.cli("doctor")).stdout).toContain("GPU 0 has passed `hotdesk doctor --gpu`");
});

test("a skipped card's message says the way out, and names no UUID", async () => {
  const desk = await startDesk({ driver, budget: { memory: "1500M" } });
  const report = JSON.stringify(await rehearse(desk));
  expect(report).toContain("budget.memory");
  expect(report).not.toContain("GPU-");
});

test("with no NVIDIA card it says so, and does not pass", async () => {
  const desk = await startDesk({ cards: [] });
  expect(await desk.cli("doctor", "--gpu")).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("no NVIDIA GPU"),
  });
  expect((await desk.cli("doctor", "--device", "3")).stderr).toContain('No GPU matches "3"');
  const checks = [{ name: "checkpoint", result: "passed", message: "", took_ms: 1 }];
  const result = { uuid: uuidOf(0), driver_version: "1", size_mib: 1, checks };
  expect((await desk.api("/doctor/gpu", result)).error.code).toBe("unknown_device");
});
