// Readings of the stand-in NVML, through the built probe.
import { beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { exposeOnly, readGpus } from "../../dist/hardware/gpus.js";
import { SystemTools } from "../../dist/hardware/tools.js";
import { Desk, gib, uuidOf } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

beforeEach((context) => void needProgram(context, "cc"));

/** Returns the way to change the machine, and read it again. */
function machineOf(description, driver) {
  const desk = new Desk(description).installDriver(driver);
  for (const name of ["PATH", "RIG_FOLDER", "HOTDESK_ROOTFS"]) vi.stubEnv(name, desk.env[name]);
  vi.stubEnv("HOTDESK_NVML", `${desk.env.LD_LIBRARY_PATH}/libnvidia-ml.so.1`);
  const tools = new SystemTools();
  onTestFinished(() => [tools.close(), vi.unstubAllEnvs()]);
  return (changes = {}) => {
    desk.cards.update(changes);
    return readGpus(tools);
  };
}

const card = (index, rest) => ({ uuid: uuidOf(index), name: "RTX", totalMib: gib(24), ...rest });
const processesOf = ({ devices }) => devices[0].processes;

test("each process is listed once, with its own share of the card's time", async () => {
  const read = machineOf();
  const foreign = [
    { pid: 11, name: "python", mib: 4000 },
    { pid: 12, name: "blender", mib: 900, list: "Compute Graphics" },
    { pid: 13, name: "Xorg", mib: 300, list: "Graphics" },
  ];
  expect(
    (await read({ foreign, gpus: [card(0, { busy: { 11: 93, 13: 4000 }, utilization: 97 })] })).devices,
  ).toMatchObject([{ usedMib: 5200, freeMib: gib(24) - 5300, utilizationPercent: 97, bus: "0000:00:00.0" }]);
  const parkObstacle = expect.stringContaining("Vulkan or OpenGL");
  expect(processesOf(await read())).toEqual([
    { pid: 11, name: "python", usedMib: 4000, busyPercent: 93 },
    { pid: 12, name: "blender", usedMib: 900, busyPercent: 0, parkObstacle },
    { pid: 13, name: "Xorg", usedMib: 300, busyPercent: 0, graphics: true, parkObstacle },
  ]);
  // With no true samples, a share is unknown. So is memory under Windows.
  expect(processesOf(await read({ gpus: [card(0, { busy: { 0: 0 } })], hideProcessSizes: true }))[0]).toEqual(
    {
      pid: 11,
      name: "python",
      usedMib: null,
    },
  );
  const many = Array.from({ length: 130 }, (_, nth) => ({ pid: nth + 1, mib: 10 }));
  expect(processesOf(await read({ foreign: many }))).toHaveLength(130);
});

test.for([
  ["a driver with only the oldest calls", { version: "450.80.02" }, true],
  ["a driver whose newest process list has another layout", { version: "535.54.03" }, false],
])("%s is read", async ([, driver, isOld]) => {
  const foreign = [11, 12].map((pid) => ({ pid, name: "python", mib: 1000 }));
  const { devices, faults } = await machineOf({ machine: { driver, foreign } }, { isOld })();
  expect([faults, devices]).toMatchObject([
    [],
    [
      {
        driverVersion: driver.version,
        freeMib: gib(24) - 2100,
        temperatureCelsius: 48,
        processes: [11, 12].map((pid) => ({ pid, usedMib: 1000 })),
      },
    ],
  ]);
});

test("a MIG slice has its true size and its own foreign use, and compute instances divide theirs", async () => {
  const slices = [
    { uuid: "MIG-a", profile: "1g.10gb", totalMib: 9984 },
    { uuid: "MIG-b", profile: "1c.3g.40gb", totalMib: 39_000, instance: 2 },
    { uuid: "MIG-c", profile: "2c.3g.40gb", totalMib: 39_000, instance: 2 },
  ];
  const read = machineOf({ cards: [{ totalMib: gib(80), slices }] });
  const figures = async (...foreign) =>
    (await read({ foreign })).devices.map(({ slice, totalMib, freeMib }) => [slice, totalMib, freeMib]);
  expect(await figures({ uuid: "MIG-a", pid: 11, mib: 2000 })).toEqual([
    [0, 9984, 7984],
    [1, 13_000, 13_000],
    [2, 26_000, 26_000],
  ]);
  expect((await figures({ uuid: "MIG-b", pid: 11, mib: 20_000 })).slice(1)).toEqual([
    [1, 13_000, 0],
    [2, 26_000, 19_000],
  ]);
});

test("a card that is lost is a fault, one that is kept from us is not, and the rest go by UUID", async () => {
  const read = machineOf();
  const visible = ({ devices }) => exposeOnly(devices, devices).CUDA_VISIBLE_DEVICES;
  for (const lost of [{ status: 15 }, { handleStatus: 15 }, { status: 16 }]) {
    const reading = await read({ gpus: [card(0, lost), card(1)] });
    expect([reading.faults, visible(reading)]).toMatchObject([[{ lasting: true }], uuidOf(1)]);
  }
  const kept = await read({ gpus: [card(0, { handleStatus: 4 }), card(1)] });
  expect([kept.faults, visible(kept)]).toEqual([[], uuidOf(1)]);
  expect((await read({ gpus: [card(0, { handleStatus: 4 })] })).faults).toHaveLength(1);
});

test("a driver that does not match its library is a lasting fault, until it is mended", async () => {
  const read = machineOf({ machine: { driver: { initStatus: 18 } } });
  expect((await read()).faults).toMatchObject([
    { lasting: true, message: expect.stringContaining("version mismatch") },
  ]);
  expect(await read({ driver: {} })).toMatchObject({ faults: [], devices: [{ uuid: uuidOf(0) }] });
});

test("compute modes, MPS and a Jetson", async () => {
  const read = machineOf();
  const [server, client] = [
    { pid: 9, name: "/usr/bin/nvidia-cuda-mps-server", mib: 30 },
    { pid: 11, name: "python", mib: 4000, list: "MPSCompute" },
  ];
  const gpus = [card(0, { computeMode: "Exclusive_Process" }), card(1, { computeMode: "Prohibited" })];
  expect((await read({ gpus })).devices).toMatchObject([
    { exclusive: true },
    { namedOnly: expect.stringContaining("Prohibited") },
  ]);
  expect((await read({ foreign: [server, client] })).devices[0]).toMatchObject({
    exclusive: false,
    mps: true,
    processes: [{ pid: 11, usedMib: 4000 }],
  });
  expect(processesOf(await read({ foreign: [{ ...server, mib: 4030 }] }))).toBe(null);
  const jetson = { uuid: "5e2f7c1a-3b4d-5e6f-8a9b-0c1d2e3f4a5b", name: "Orin (nvgpu)", unified: true };
  expect((await read({ foreign: [], gpus: [jetson] })).devices).toMatchObject([
    { ...jetson, runtimeId: "0" },
  ]);
});
