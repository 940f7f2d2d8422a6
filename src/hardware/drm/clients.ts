/** Each process's memory on a card, from the kernel's DRM usage statistics in /proc/PID/fdinfo. */
import { readlinkSync } from "node:fs";
import { join } from "node:path";
import { ifThere, listFolder, readText } from "../../system/proc.js";

/** An open device file, however many descriptors and processes share it. */
export interface DrmClient {
  pid: number;
  /** Kernels before 5.19 do not name the card, which leaves the name of the device file. */
  bus: string | undefined;
  deviceFile: string;
  /** By memory region, such as `vram`, `gtt`, `local0` or `system0`. Empty on a kernel that does not tell. */
  bytes: Map<string, number>;
}

const BYTES_PER_UNIT: Record<string, number> = { KiB: 2 ** 10, MiB: 2 ** 20 };
/** The best figure comes last. `memory` is amdgpu's older word for `resident`. */
const KINDS = ["total", "memory", "resident"];

function bytesIn(fdinfo: string): Map<string, number> {
  const lines = [...fdinfo.matchAll(/^drm-(total|memory|resident)-(?!cycles)(\w+):\s*(\d+) ?([KM]iB)?$/gm)];
  lines.sort(([, a = ""], [, b = ""]) => KINDS.indexOf(a) - KINDS.indexOf(b));
  const bytes = new Map<string, number>();
  for (const [, , region = "", amount, unit = ""] of lines)
    bytes.set(region, Number(amount) * (BYTES_PER_UNIT[unit] ?? 1));
  return bytes;
}

/** Only root sees the clients of other users. A shared client counts for the lowest pid, which is mostly the parent. */
export function listClients(root: string): DrmClient[] {
  const clients = new Map<string, DrmClient>();
  const pids = (listFolder(join(root, "proc")) ?? []).map(Number).filter(Boolean);
  for (const pid of pids.sort((a, b) => a - b)) {
    const folder = join(root, "proc", `${pid}`);
    for (const descriptor of listFolder(`${folder}/fd`) ?? []) {
      const target = ifThere(() => readlinkSync(`${folder}/fd/${descriptor}`));
      const deviceFile = target?.match(/^\/dev\/dri\/(.*)/)?.[1];
      if (!deviceFile) continue;
      const fdinfo = readText(`${folder}/fdinfo/${descriptor}`) ?? "";
      const bus = fdinfo.match(/^drm-pdev:\s*(\S+)/m)?.[1];
      const key = `${bus} ${fdinfo.match(/^drm-client-id:\s*(\d+)/m)?.[1] ?? `${pid}/${descriptor}`}`;
      if (!clients.has(key)) clients.set(key, { pid, bus, deviceFile, bytes: bytesIn(fdinfo) });
    }
  }
  return [...clients.values()];
}
