/** Reads the hardware, and marks which of the processes on it are ours. */
import type { Device, GpuReading, HostReading } from "../core/hardware.js";
import type { Run } from "../drivers/driver.js";
import { readGpus } from "../hardware/gpus.js";
import { cgroupLimits, readHost } from "../hardware/host.js";
import { SystemTools } from "../hardware/tools.js";
import { userOf } from "../system/proc.js";
import { nowMs } from "../system/time.js";

const LIMITS_PERIOD_MS = 60_000;

export class Sensors {
  readonly tools = new SystemTools();
  private limits = { value: cgroupLimits(), readAtMs: nowMs() };

  /** `runs` gives the live attempts, by token. */
  constructor(private readonly runs: () => [string, Run][]) {}

  async readGpus(known: readonly Device[]): Promise<GpuReading> {
    const reading = await readGpus(this.tools, known);
    const processes = reading.devices.flatMap((device) => device.processes ?? []);
    if (processes.length === 0) return reading;
    // Ours first, users second: a process of ours that ends in between cannot pass for a stranger.
    const tokens = new Map(
      this.runs().flatMap(([token, run]) => run.pids().map((pid) => [pid, token] as const)),
    );
    for (const process of processes) {
      const [token, user] = [tokens.get(process.pid), userOf(process.pid)];
      if (token !== undefined) process.token = token;
      if (user !== undefined) process.user = user;
    }
    return reading;
  }

  readHost(): HostReading {
    if (nowMs() - this.limits.readAtMs > LIMITS_PERIOD_MS)
      this.limits = { value: cgroupLimits(), readAtMs: nowMs() };
    const attemptMib = new Map<string, number>();
    for (const [token, run] of this.runs()) {
      const usage = run.usage();
      if (usage) attemptMib.set(token, usage.memoryMib);
    }
    return { ...readHost(this.limits.value), attemptMib };
  }
}
