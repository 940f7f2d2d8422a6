// AMD's and Intel's GPUs, from a sysfs that is laid out in a folder. No vendor's tool is on the PATH.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { readGpus } from "../../dist/hardware/gpus.js";
import { SystemTools } from "../../dist/hardware/tools.js";
import { Desk, eventually, gib, job, model, unsized } from "../rig/desk.js";
import { compile } from "../rig/driver/driver.mjs";
import { asNobody, need, needDriverFile, needProgram } from "../rig/needs.js";
import { Rootfs } from "../rig/rootfs.js";

const [CARD, SECOND, APU, INTEL_BUILT_IN] = ["0000:03:00.0", "0000:0a:00.0", "0000:12:00.0", "0000:00:02.0"];
const RAPHAEL = { vramMib: gib(2), target: 100_306 };
const MIB = 2 ** 20;

function machineOf(cards = []) {
  const desk = new Desk({ cards });
  return [desk, new Rootfs(desk.env.HOTDESK_ROOTFS)];
}

async function read(desk, leased = []) {
  for (const [name, value] of Object.entries(desk.env)) vi.stubEnv(name, value);
  const tools = new SystemTools();
  onTestFinished(() => [tools.close(), vi.unstubAllEnvs()]);
  return (await readGpus(tools, [], leased)).devices;
}

async function envOf(desk, name, fields) {
  await desk.submit(job(name), { name, ...fields });
  return eventually(() => desk.events("start", name)[0].env);
}

test("an AMD card is read from sysfs, and its processes from fdinfo and KFD", async () => {
  const [desk, rootfs] = machineOf();
  const files = { device: "0x744c", revision: "0xc8", gpu_busy_percent: 64 };
  const sensors = { "hwmon/hwmon3/power1_average": 212_000_000, "hwmon/hwmon3/temp1_input": 61_000 };
  const { gpuId } = rootfs.addAmd(CARD, {
    vramMib: gib(24),
    usedMib: 9500,
    target: 110_000,
    uniqueId: "0c88007d760374f3",
    files: { ...files, ...sensors },
  });
  rootfs.addAmd(SECOND, {
    vramMib: gib(8),
    files: { device: "0x67df", "power/runtime_status": "suspended", ...sensors },
  });
  rootfs.addAmd("0000:0b:00.0", { vramMib: gib(8), mayOpen: false });
  rootfs.write("usr/share", {
    "libdrm/amdgpu.ids": "744C,\tCC,\tAMD Radeon RX 7900 XT\n744C,\tC8,\tAMD Radeon RX 7900 XTX",
    "misc/pci.ids": "1001  Other\n\t67df  Wrong\n1002  AMD\n\t67df  Ellesmere [Radeon RX 580]\n1003  Other",
  });
  const vulkan = {
    pdev: CARD,
    "client-id": 7,
    "total-vram": "9 MiB",
    "resident-vram": "3072000 KiB",
    "resident-gtt": "50 MiB",
  };
  rootfs.addProcess(100, "llama-server", vulkan, vulkan, {
    pdev: CARD,
    "client-id": 8,
    "memory-vram": 100 * MIB,
  });
  rootfs.addProcess(101, "its child", vulkan);
  rootfs.addProcess(200, "python", { pdev: CARD, "client-id": 9, "memory-vram": "20 MiB" });
  rootfs.write("sys/class/kfd/kfd/proc/200", { [`vram_${gpuId}`]: 6000 * MIB });
  rootfs.addProcess(300, "on an old kernel", {});
  const [card, second, ...rest] = await read(desk);
  expect(card).toMatchObject({
    uuid: "0xc88007d760374f3",
    name: "AMD Radeon RX 7900 XTX",
    runtimeId: "GPU-0c88007d760374f3",
    totalMib: gib(24),
    freeMib: gib(24) - 9500,
    utilizationPercent: 64,
    powerWatts: 212,
    temperatureCelsius: 61,
  });
  expect(card.processes).toEqual([
    { pid: 100, name: "llama-server", usedMib: 3100, graphics: true },
    { pid: 200, name: "python", usedMib: 6000 },
    { pid: 300, name: "on an old kernel", usedMib: null, graphics: true },
  ]);
  expect([second, rest]).toMatchObject([
    {
      uuid: "AMD-0000:0A:00.0",
      index: 1,
      name: "Ellesmere [Radeon RX 580]",
      powerWatts: null,
      processes: [],
    },
    [],
  ]);
});

test.for([
  ["a small slice, known by its target", { vramMib: 512, gttMib: gib(96), target: 110_501 }, true],
  [
    "a slice of 4 GiB, known by its sensors",
    { vramMib: gib(4), files: { "hwmon/hwmon0/in1_label": "vddnb" } },
    true,
  ],
  ["a slice that is larger than its GTT", { vramMib: gib(96), gttMib: gib(15), target: 110_501 }, false],
])("an APU with %s", async ([, apu, unified]) => {
  const [desk, rootfs] = machineOf();
  rootfs.addAmd(APU, apu);
  expect(await read(desk)).toMatchObject([{ unified, totalMib: unified ? null : apu.vramMib }]);
});

test("Intel's cards are sized by their drivers' ioctl, and used by no less than their processes", async (context) => {
  needProgram(context, "cc");
  const headers = needDriverFile(context, "x86_64-conda-linux-gnu/sysroot/usr/include");
  const [desk, rootfs] = machineOf();
  desk.env.LD_PRELOAD = compile("intel", desk.folder, ["-idirafter", headers]);
  rootfs.addIntel(INTEL_BUILT_IN);
  rootfs.addIntel(CARD, { totalMib: 16_288 });
  rootfs.addIntel(SECOND, { driver: "xe", totalMib: 12_216, usedMib: 700 });
  rootfs.addProcess(100, "llama-server", {
    pdev: CARD,
    "client-id": 1,
    "resident-local0": "5000 MiB",
    "resident-system0": "90 MiB",
  });
  rootfs.addProcess(101, "kwin", {
    pdev: SECOND,
    "client-id": 1,
    "resident-vram0": "200 MiB",
    "total-cycles-rcs": 99,
  });
  expect(await read(desk)).toMatchObject([
    { uuid: `Intel-${CARD}`, runtimeId: "0", totalMib: 16_288, usedMib: 5000, countsOnlyListed: true },
    { totalMib: 12_216, usedMib: 700, processes: [{ pid: 101, usedMib: 200 }] },
    { unified: true, runtimeId: "2", namedOnly: expect.stringContaining("built into") },
  ]);
});

test("a Strix Halo runs models from host memory, up to its GTT", async () => {
  const [desk, rootfs] = machineOf();
  rootfs.addAmd(APU, { vramMib: 512, gttMib: gib(96), target: 110_501 });
  const stated = (vram) => model(0, { vram });
  desk.writeConfig({
    budget: { memory: "120G" },
    models: { small: stated("1G"), a: stated("55G"), b: stated("55G") },
  });
  await desk.serve();
  for (const name of ["small", "a", "b"]) expect((await desk.chat(name)).status).toBe(200);
  expect(await desk.states()).toEqual({ small: "running", b: "running" });
  expect(await desk.api("/status")).toMatchObject({
    gpus: [{ unified: true }],
    budget: { leased_memory_mib: gib(56) },
  });
  const { env } = desk.events("start", "b")[0];
  expect([env.ROCR_VISIBLE_DEVICES, env.GGML_VK_VISIBLE_DEVICES, env.OLLAMA_VULKAN]).toEqual([
    "0",
    undefined,
    undefined,
  ]);
  expect((await desk.cli("submit", "--vram", "100G", "--", ...job("large"))).stderr).toMatch(
    /may use at most 96.5 GiB.*never_fits/s,
  );
  expect((await desk.cli("doctor")).stdout).toContain("of which it may use 96.5 GiB");
});

test("a built-in Radeon beside a card gets only what names it, and Vulkan is held to the lease", async (context) => {
  needProgram(context, "cc");
  const [desk, rootfs] = machineOf();
  rootfs.addAmd(CARD, { vramMib: gib(24), target: 110_000 });
  rootfs.addAmd(APU, RAPHAEL);
  compile("vulkan", join(desk.folder, "lib"));
  // The built-in one, the card under AMDVLK and under RADV, and a software renderer.
  Object.assign(desk.env, { LD_LIBRARY_PATH: join(desk.folder, "lib"), RIG_VULKAN: "18 3 3 2 3 3 0 13" });
  desk.writeConfig({ budget: { memory: "8G" }, models: { free: unsized(0) } });
  await desk.serve();
  await desk.chat("free");
  expect(desk.events("start", "free")[0].env).not.toHaveProperty("GGML_VK_VISIBLE_DEVICES");
  await desk.api("/stop", { ids: ["free"] });
  expect(await envOf(desk, "small", { vram: "1G" })).toMatchObject({
    ROCR_VISIBLE_DEVICES: "0",
    GGML_VK_VISIBLE_DEVICES: "2",
    NODEVICE_SELECT: "1",
  });
  expect((await desk.api("/status")).gpus).toMatchObject([{ index: 0, leased_mib: gib(1) }]);
  expect((await desk.cli("doctor")).stdout).toContain("GPU 1 (AMD GPU) is used only by work that names it");
  expect(await envOf(desk, "named", { vram: "1G", device: ["1"] })).toMatchObject({
    ROCR_VISIBLE_DEVICES: "1",
    GGML_VK_VISIBLE_DEVICES: "0",
  });
  expect((await desk.api("/status")).gpus).toHaveLength(2);
  expect(await envOf(desk, "cpu", {})).toMatchObject({ GGML_VK_VISIBLE_DEVICES: "", OLLAMA_VULKAN: "0" });
});

test("beside NVIDIA's cards, others are numbered after them and take no CUDA job, even if its driver breaks", async () => {
  const [desk, rootfs] = machineOf([24]);
  rootfs.addAmd(CARD, { vramMib: gib(8), target: 100_302 });
  rootfs.addIntel(INTEL_BUILT_IN);
  desk.writeConfig({ models: { chat: model(2), own: model(2, { env: { OLLAMA_VULKAN: "1" } }) } });
  await desk.serve();
  const onNvidia = {
    CUDA_VISIBLE_DEVICES: "0",
    ROCR_VISIBLE_DEVICES: "",
    ZE_AFFINITY_MASK: "99",
    OLLAMA_VULKAN: "0",
  };
  expect(await envOf(desk, "small", { vram: "1G" })).toMatchObject(onNvidia);
  for (const name of ["chat", "own"]) await desk.chat(name);
  expect(desk.events("start", "chat")[0].env).toMatchObject(onNvidia);
  expect(desk.events("start", "own")[0].env.OLLAMA_VULKAN).toBe("1");
  desk.cards.update({ fault: { text: "Unknown Error", exitCode: 255 } });
  await desk.api("/status?fresh=true");
  await desk.submit(job("waits"), { name: "waits", vram: "1G" });
  await desk.untilWhy("waits", "gpu_unverifiable");
  expect(await envOf(desk, "named", { vram: "1G", device: ["1"] })).toMatchObject({
    ROCR_VISIBLE_DEVICES: "0",
    HIP_VISIBLE_DEVICES: "0",
    CUDA_VISIBLE_DEVICES: "",
  });
});

test("the user's own choice of Vulkan devices stands where Vulkan lists none of the cards", async (context) => {
  needProgram(context, "cc");
  const [desk, rootfs] = machineOf();
  for (const bus of [CARD, SECOND]) rootfs.addAmd(bus, { vramMib: gib(24), target: 110_000 });
  compile("vulkan", join(desk.folder, "lib"));
  Object.assign(desk.env, { LD_LIBRARY_PATH: join(desk.folder, "lib"), RIG_VULKAN: "0 13" });
  desk.writeConfig({ models: { own: model(0, { vram: "1G", env: { GGML_VK_VISIBLE_DEVICES: "1" } }) } });
  await (await desk.serve()).chat("own");
  expect(desk.events("start", "own")[0].env).toMatchObject({
    GGML_VK_VISIBLE_DEVICES: "1",
    OLLAMA_VULKAN: "0",
  });
  const fromCpuLease = { ...desk.env, HOTDESK_ID: "7", GGML_VK_VISIBLE_DEVICES: "" };
  expect(await envOf(desk, "inner", { vram: "1G", env: fromCpuLease })).not.toHaveProperty(
    "GGML_VK_VISIBLE_DEVICES",
  );
  expect((await desk.cli("doctor")).stdout).toContain("Vulkan does not list GPU 1");
});

test("a job whose descriptors the daemon may not read is not counted twice", async (context) => {
  const python = need(
    context,
    existsSync("/usr/bin/python3") && "/usr/bin/python3",
    "Python is not installed",
  );
  const [desk, rootfs] = machineOf();
  rootfs.addAmd(CARD, { vramMib: gib(24), target: 110_000 });
  desk.writeConfig({});
  await desk.serve([], asNobody(context, desk));
  // PR_SET_DUMPABLE closes its /proc/PID/fd to its own user.
  const script = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0); open('closed', 'w'); time.sleep(600)";
  await desk.submit([python, "-c", script], { vram: "16G", cwd: desk.folder });
  await eventually(() => desk.read("closed"));
  rootfs.write(`sys/bus/pci/devices/${CARD}`, { mem_info_vram_used: gib(15) * MIB });
  await eventually(async () =>
    expect((await desk.api("/status?fresh=true")).gpus).toMatchObject([
      { used_mib: gib(15), foreign_mib: 0 },
    ]),
  );
});
