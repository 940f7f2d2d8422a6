/** Reads the hardware, and marks which of the processes on it are ours. */
import { constants } from "node:fs";
import type { Device, GpuReading, Holder, HostReading, SessionActivity, State } from "../../core/index.js";
import { readGpus } from "../../hardware/gpus.js";
import { cgroupLimits, readHost } from "../../hardware/host.js";
import { SystemTools } from "../../hardware/tools.js";
import type { Store } from "../../store/store.js";
import { isFrozen } from "../../system/cgroups.js";
import { processInfo, userOf } from "../../system/proc.js";
import { mayAccess } from "../../system/programs.js";
import { wallOffsetMs } from "../../system/time.js";
import type { Attempts } from "../attempts/attempts.js";
import { ParkObstacles } from "./park-obstacles.js";

/**
 * How long the GPU driver stays open after a reading. Opening it can take a second, which would slow a swap.
 * But an open driver keeps a laptop's card awake, and blocks the reset or MIG change that a pause may be for.
 */
function driverLingerMs({ pauses, faults }: State, gpuHolders: Holder[]): number {
  if (pauses.length + faults.length > 0 && gpuHolders.every(({ stop }) => stop)) return 0;
  // Longer than the time between two readings, while anything runs.
  return gpuHolders.length > 0 ? 30_000 : 3000;
}

export class Sensors {
  readonly tools = new SystemTools();
  private limits = cgroupLimits();

  private readonly parkObstacles: ParkObstacles;

  constructor(
    private readonly attempts: Attempts,
    store: Store,
  ) {
    this.parkObstacles = new ParkObstacles(this.tools, store);
  }

  /** Called on a timer, so that no job waits for it. */
  rereadLimits(): void {
    try {
      this.limits = cgroupLimits();
    } catch {
      // The last limits stay in force.
    }
  }

  /** The attempt token of each known process. An attempt that started a process wins over one that watches it. */
  tokensByPid(): Map<number, string> {
    const watched = this.attempts.tasks.filter(({ holder }) => holder.task?.start === "none");
    const attempts = new Set([...watched, ...this.attempts.all]);
    return new Map(
      [...attempts].flatMap(({ token, processes }) =>
        (processes?.pids() ?? []).map((pid) => [pid, token] as const),
      ),
    );
  }

  async readGpus(state: State): Promise<GpuReading> {
    const holders = [...state.holders].filter(({ lease }) => lease.devices.length > 0);
    this.tools.lingerMs = driverLingerMs(state, holders);
    const leased = holders.flatMap(({ lease }) => lease.devices);
    const reading = await readGpus(this.tools, state.devices, leased);
    for (const device of reading.devices) if (device.listsOwnProcesses) this.listUnreadable(device, holders);
    if (reading.devices.some(({ processes }) => processes?.length)) this.markOwners(reading);
    if (state.settings.parking.enabled) await this.parkObstacles.mark(reading.devices);
    return reading;
  }

  private markOwners(reading: GpuReading): void {
    // Tokens are read before users, so that a process of ours that ends in between cannot pass for foreign.
    const tokens = this.tokensByPid();
    for (const { uuid, processes } of reading.devices) {
      for (const listed of processes ?? []) {
        // The owner's browser is no part of their reservation.
        const token =
          tokens.get(listed.pid) ?? (listed.graphics ? undefined : this.reservationOf(uuid, listed.pid));
        const user = userOf(listed.pid);
        if (token !== undefined) listed.token = token;
        if (user !== undefined) listed.user = user;
      }
    }
  }

  readHost(): HostReading {
    const attemptMib = new Map<string, number>();
    for (const { token, processes } of this.attempts.all) {
      const usage = processes?.usage();
      if (usage) attemptMib.set(token, usage.memoryMib);
    }
    const hidden = new Set(this.attempts.all.flatMap(({ token, isHidden }) => (isHidden ? token : [])));
    const parkedProcesses = this.readParkedProcesses();
    return { ...readHost(this.limits), attemptMib, hidden, parkedProcesses, wallOffsetMs: wallOffsetMs() };
  }

  async readSessionActivity(): Promise<Map<string, SessionActivity>> {
    const clocked = this.attempts.tasks.filter(({ holder }) => holder.task?.clocks);
    const readings = clocked.map(async (task) => [task.token, await task.readSessionActivity()] as const);
    return new Map(await Promise.all(readings));
  }

  private readParkedProcesses(): Map<number, "ended" | "frozen"> {
    const found = new Map<number, "ended" | "frozen">();
    for (const { holder, processes } of this.attempts.all) {
      for (const { pid } of holder.lease.parking?.processes ?? []) {
        if (!processes?.pids().includes(pid)) found.set(pid, "ended");
        else if (isFrozen(pid)) found.set(pid, "frozen");
      }
    }
    return found;
  }

  /** Lists, with unknown use, a container's process whose descriptors the daemon may not read. */
  private listUnreadable({ uuid, processes }: Device, holders: Holder[]): void {
    const tokens = holders.flatMap(({ lease }) => (lease.devices.includes(uuid) ? lease.token : []));
    for (const attempt of this.attempts.all.filter(({ token }) => tokens.includes(token))) {
      const pids = attempt.processes?.pids() ?? [];
      if (processes?.some(({ pid }) => pids.includes(pid))) continue;
      const closed = pids.find((pid) => !mayAccess(`/proc/${pid}/fd`, constants.R_OK) && processInfo(pid));
      if (closed !== undefined) processes?.push({ pid: closed, name: "unknown", usedMib: null });
    }
  }

  /** A process that the owner starts on a reserved card belongs to the reservation, whatever its environment. */
  private reservationOf(device: string, pid: number): string | undefined {
    const attempt = this.attempts.tasks.find((task) => task.ownsProcess(device, pid));
    if (!attempt) return undefined;
    attempt.processes?.include(pid);
    return attempt.token;
  }
}
