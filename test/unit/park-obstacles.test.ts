import { expect, test } from "vitest";
import { cardObstacleOf, obstacleInMaps } from "../../src/hardware/nvidia/park-obstacles.js";

test.for([
  [{ driverVersion: "570.86.10" }, false, undefined],
  [{ driverVersion: "1010.1" }, false, undefined],
  [{ driverVersion: "565.57.01" }, false, "that takes driver 570, and this one is 565.57.01"],
  [{ driverVersion: undefined }, false, "that takes driver 570, and this one is of an unknown version"],
  [{ slice: 0 }, false, "the driver cannot checkpoint on a MIG slice"],
  [{ mps: true }, false, "the driver cannot checkpoint under MPS"],
  [{ unified: true }, false, "its GPU's memory is the host's, so a checkpoint would free nothing"],
  [{}, true, "the driver is not known to checkpoint on WSL"],
])("a card with %j, on WSL: %s", ([card, isWsl, obstacle]) => {
  expect(cardObstacleOf({ driverVersion: "580.65.06", ...card }, isWsl)).toBe(obstacle);
});

const mapping = (mib, path, from = 0x7f0000000000n) =>
  `${from.toString(16)}-${(from + BigInt(mib * 2 ** 20)).toString(16)} rw-s 00000000 00:05 12    ${path}\n`;

test.for([
  ["plain CUDA", mapping(2, "/dev/nvidia-uvm") + mapping(900, "/dev/nvidiactl"), undefined],
  ["the profiler's device", mapping(64, "/dev/nvidia-uvm-tools"), undefined],
  ["many small managed allocations", mapping(2, "/dev/nvidia-uvm").repeat(5), "it uses managed memory"],
  ["OpenGL", mapping(30, "/usr/lib/libnvidia-glcore.so.580.65.06"), "it uses Vulkan or OpenGL"],
  ["EGL", mapping(30, "/usr/lib/libnvidia-eglcore.so.580.65.06"), "it uses Vulkan or OpenGL"],
])("a memory map with %s", ([, maps, obstacle]) => {
  expect(obstacleInMaps(maps)?.split(",")[0]).toBe(obstacle);
});
