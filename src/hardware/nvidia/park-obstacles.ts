/** What is known to break a checkpoint, and how to tell beforehand. Each obstacle is a clause. */
import { readFile } from "node:fs/promises";
import { release } from "node:os";
import { sum } from "../../common/numbers.js";
import type { Device } from "../../core/index.js";
import { environmentValue, processInfo, readText } from "../../system/proc.js";
import { sleep } from "../../system/time.js";

export const IS_WSL = /microsoft/i.test(release());

const FIRST_DRIVER = 570;
/** Plain CUDA maps a little of /dev/nvidia-uvm too: 2 MiB in the one published listing. */
const PLAIN_UVM_BYTES = 8 * 2 ** 20;
/** Reading a memory map waits for a lock of the process's, which a hung driver may hold. */
const MAPS_TIMEOUT_MS = 2000;

export const DRAWS_GRAPHICS = "it uses Vulkan or OpenGL, which the driver cannot checkpoint";

export function cardObstacleOf(
  { slice, mps, unified, driverVersion }: Device,
  isWsl = IS_WSL,
): string | undefined {
  if (slice !== undefined) return "the driver cannot checkpoint on a MIG slice";
  if (mps) return "the driver cannot checkpoint under MPS";
  if (unified) return "its GPU's memory is the host's, so a checkpoint would free nothing";
  if (isWsl) return "the driver is not known to checkpoint on WSL";
  if (Number.parseInt(driverVersion ?? "", 10) >= FIRST_DRIVER) return undefined;
  return `that takes driver ${FIRST_DRIVER}, and this one is ${driverVersion ?? "of an unknown version"}`;
}

export function obstacleInMaps(maps: string): string | undefined {
  const managed = maps.matchAll(/^([\da-f]+)-([\da-f]+) .*\/dev\/nvidia-uvm$/gm);
  if (sum(managed, ([, from, to]) => Number(BigInt(`0x${to}`) - BigInt(`0x${from}`))) > PLAIN_UVM_BYTES)
    return "it uses managed memory, which the driver cannot checkpoint";
  return /\/libnvidia-e?glcore\.so/.test(maps) ? DRAWS_GRAPHICS : undefined;
}

export async function obstacleInProcess(pid: number): Promise<string | undefined> {
  if (Number(environmentValue(pid, "WORLD_SIZE")) > 1)
    return "it is one of several ranks, which share memory through NCCL";
  const done = new AbortController();
  const reading = readFile(`/proc/${pid}/maps`, "latin1").catch(() => undefined);
  const maps = await Promise.race([reading, sleep(MAPS_TIMEOUT_MS, done.signal)]);
  done.abort();
  return maps === undefined ? "its memory map cannot be read" : obstacleInMaps(maps);
}

const isKernel = (pid: number | undefined): boolean =>
  readText(`/proc/${pid}/cmdline`)?.split("\0").includes("ipykernel_launcher") ?? false;

/** Nothing shows whether processes share memory. Only notebooks' kernels are known not to, unless one forked another. */
export function obstacleAmong(pids: number[]): string | undefined {
  if (pids.length < 2 || pids.every((pid) => isKernel(pid) && !isKernel(processInfo(pid)?.parent)))
    return undefined;
  return "several of its processes hold VRAM, and may share it, as with NCCL";
}
