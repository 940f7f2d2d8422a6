import { spawn } from "node:child_process";
import { userInfo } from "node:os";
import { expect, onTestFinished, test } from "vitest";
import { eventually, gib, job, model, startDesk, unsized, until, uuidOf } from "../rig/desk.js";

const envOf = (desk, name) => desk.events("start", name).at(-1).env;

test("each model sees only its own cards, and is told its lease", async () => {
  const models = {
    one: model(20, { device: uuidOf(1).slice(0, 10) }),
    two: model(20, { gpus: 2 }),
    cpu: unsized(1, { gpus: 0, memory: "100M" }),
  };
  const desk = await startDesk({ cards: [24, 24, 24], models });
  for (const name of Object.keys(models)) await desk.chat(name);
  expect(envOf(desk, "one")).toMatchObject({
    CUDA_VISIBLE_DEVICES: "1",
    CUDA_DEVICE_ORDER: "PCI_BUS_ID",
    HOTDESK_ID: "1",
    HOTDESK_VRAM_MIB: "20480",
  });
  expect(envOf(desk, "one").HOTDESK_ATTEMPT).toBeTruthy();
  expect([envOf(desk, "two").CUDA_VISIBLE_DEVICES, envOf(desk, "cpu").CUDA_VISIBLE_DEVICES]).toEqual([
    "0,2",
    "",
  ]);
  expect(await desk.json("show", "two")).toMatchObject({
    gpus: [uuidOf(0), uuidOf(2)],
    claim: { gpus: 2, vram_mib: 20480 },
  });
});

test("a command with no GPU key sees every card, and keeps only the one it used", async () => {
  const desk = await startDesk({ cards: [24, 24], models: { a: unsized(6, {}, "--card 1") } });
  await desk.chat("a");
  expect(envOf(desk, "a")).not.toHaveProperty("CUDA_VISIBLE_DEVICES");
  await eventually(async () =>
    expect((await desk.api("/status")).gpus.map((gpu) => gpu.leased_mib)).toEqual([0, 6144]),
  );
});

test("a selector that matches nothing, and a size that no card has, are refused", async () => {
  const desk = await startDesk({
    models: { lost: model(1, { device: "H100" }), huge: model(30), named: model(1, { device: "rtx 4090" }) },
  });
  expect((await desk.chat("lost")).error).toMatchObject({
    code: "unknown_device",
    message: expect.stringContaining(uuidOf(0)),
  });
  expect((await desk.chat("huge")).error.code).toBe("never_fits");
  expect((await desk.chat("named")).status).toBe(200);
});

test("a stray script is foreign use: work goes to another card or waits, and why names it", async () => {
  const script = spawn("sleep", ["600"]);
  onTestFinished(() => script.kill());
  const desk = await startDesk({
    cards: [24, 24],
    models: { a: model(20, { pinned: true }), b: model(20, { device: "0" }) },
  });
  desk.cards.update({ foreign: [{ gpu: 0, mib: gib(10), pid: script.pid, name: "python train.py, fast" }] });
  await desk.chat("a");
  expect(envOf(desk, "a").CUDA_VISIBLE_DEVICES).toBe("1");
  const waiting = desk.chat("b");
  await desk.untilWhy("b", "foreign_use");
  expect((await desk.cli("why", "b")).stdout).toContain(
    `10 GiB in foreign use by python train.py, fast (pid ${script.pid}, user ${userInfo().username})`,
  );
  expect((await desk.json("status")).gpus[0]).toMatchObject({
    index: 0,
    total_mib: 24576,
    used_mib: 10240,
    leased_mib: 0,
    foreign_mib: 10240,
  });
  desk.cards.update({ foreign: [] });
  expect((await waiting).status).toBe(200);
});

test("models swap on a card that does not say who uses it", async () => {
  const desk = await startDesk({
    machine: { hideProcesses: true, foreign: [{ mib: 1000 }] },
    models: { a: model(20), b: unsized(15) },
  });
  for (const name of ["a", "b", "a"]) expect((await desk.chat(name)).from).toBe(name);
  expect((await desk.api("/models")).models[1].claim.vram_mib).toBe(gib(15));
});

test("each MIG slice is a device, and its card is not", async () => {
  const slices = [
    { uuid: "MIG-aaaa", profile: "3g.40gb", totalMib: 40192 },
    { uuid: "MIG-bbbb", profile: "1g.10gb", totalMib: 9728 },
  ];
  const desk = await startDesk({
    cards: [{ totalMib: gib(80), slices }],
    models: { small: model(8), large: model(30), card: model(60) },
  });
  await desk.chat("small");
  await desk.chat("large");
  expect(["small", "large"].map((name) => envOf(desk, name).CUDA_VISIBLE_DEVICES)).toEqual([
    "MIG-bbbb",
    "MIG-aaaa",
  ]);
  expect((await desk.chat("card")).error.code).toBe("never_fits");
  expect((await desk.api("/status")).gpus).toMatchObject([
    { uuid: "MIG-aaaa", used_mib: gib(30), leased_mib: gib(30), foreign_mib: 0 },
    { uuid: "MIG-bbbb", used_mib: gib(8), leased_mib: gib(8), foreign_mib: 0 },
  ]);
});

test.each([
  ["unified memory", [{ name: "NVIDIA GB10", unified: true }], "0"],
  ["no GPU", [], undefined],
])("with %s, VRAM is charged to the host, once", async (_, cards, visible) => {
  const desk = await startDesk({
    cards,
    budget: { memory: "10G" },
    models: { a: model(1, { vram: "6G" }), b: model(1, { vram: "6G" }) },
  });
  await desk.chat("a");
  await desk.chat("b");
  expect(await desk.states()).toEqual({ b: "running" });
  expect((await desk.api("/status")).budget).toMatchObject({ memory_mib: 10240, leased_memory_mib: 6144 });
  expect(envOf(desk, "b").CUDA_VISIBLE_DEVICES).toBe(visible);
});

test.each([
  ["hangs", { hang: "never" }, "did not answer within 3s"],
  [
    "prints an error",
    { text: "Failed to initialize NVML: Unknown Error", exitCode: 255 },
    "NVML: Unknown Error",
  ],
  ["prints an error and exits 0", { text: "ERR!", exitCode: 0 }, "ERR!"],
])("while nvidia-smi %s, only new GPU work waits, with that reason", async (_, fault, reason) => {
  const models = { running: model(4), next: model(4), cpu: unsized(0, { gpus: 0, memory: "100M" }) };
  const desk = await startDesk({ gpus: { probeTimeout: "3s" }, models });
  await desk.chat("running");
  desk.cards.update({ fault });
  const waiting = desk.chat("next");
  expect([(await desk.chat("running")).status, (await desk.chat("cpu")).status]).toEqual([200, 200]);
  await until(async () => (await desk.untilWhy("next", "gpu_unverifiable")).message.includes(reason));
  expect((await desk.json("status")).gpus[0]).toMatchObject({
    used_mib: null,
    foreign_mib: null,
    leased_mib: 4096,
  });
  desk.cards.update({ fault: null });
  expect((await waiting).status).toBe(200);
});

test("a driver that needs a reboot refuses GPU work at once, and is not taken for no GPU", async () => {
  const fault = { text: "Failed to initialize NVML: Driver/library version mismatch", exitCode: 18 };
  const desk = await startDesk({ machine: { fault }, sharing: { turn: "1h" }, models: { a: model(1) } });
  expect(await desk.chat("a")).toMatchObject({
    status: 503,
    error: { code: "gpu_unverifiable", message: expect.stringContaining("version mismatch") },
  });
  expect((await desk.cli("status")).stdout).toContain("version mismatch");
});

test("an AMD card is read with rocm-smi, and handed over in ROCm's terms", async () => {
  const desk = await startDesk({ cards: [], models: { a: model(0, { vram: "8G" }) } });
  const card = {
    "Unique ID": "0xabc",
    "Card Series": "Radeon",
    "VRAM Total Memory (B)": `${2 ** 34}`,
    "VRAM Total Used Memory (B)": "0",
  };
  desk.install("rocm-smi", `echo '${JSON.stringify({ card0: card })}'`);
  await desk.chat("a");
  expect(envOf(desk, "a").ROCR_VISIBLE_DEVICES).toBe("GPU-0000000000000abc");
  expect(envOf(desk, "a")).not.toHaveProperty("CUDA_VISIBLE_DEVICES");
  expect((await desk.api("/status")).gpus).toMatchObject([
    { name: "Radeon", total_mib: 16384, leased_mib: 8192 },
  ]);
});

test("the rig does catch an over-commit", async () => {
  const desk = await startDesk({ models: { a: model(20, { pinned: true }), b: model(20) } });
  desk.allowsOverCommit = true;
  await desk.load("a");
  expect((await desk.load("b", "best_effort")).error.message).toContain("cudaMalloc failed");
  expect(desk.events("over-commit")).toHaveLength(1);
});

test("room for models keeps a second job out, lets a request in, and shows in the status", async () => {
  const desk = await startDesk({ gpus: { modelRoom: { 0: "10G" } }, models: { chat: model(9) } });
  await desk.submit(job("first", 8), { name: "first", vram: "8G" });
  await desk.submit(job("second", 8), { name: "second", vram: "8G" });
  expect((await desk.untilWhy("second", "gpu_lease_conflict")).message).toContain("keeps 10 GiB for models");
  expect((await desk.chat("chat")).status).toBe(200);
  await desk.untilStates({ first: "running", second: "queued", chat: "running" });
  expect((await desk.cli("status")).stdout).toContain("10.0 only for models");
});
