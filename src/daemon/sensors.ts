/** Reads the hardware, and marks which of the processes on it are ours. */
import type { GpuReading, HostReading, Signs } from "../core/hardware.js";
import type { State } from "../core/state.js";
import { readGpus } from "../hardware/gpus.js";
import { cgroupLimits, readHost } from "../hardware/host.js";
import { SystemTools } from "../hardware/tools.js";
import { userOf } from "../system/proc.js";
import { wallOffsetMs } from "../system/time.js";
import type { Attempts } from "./attempts.js";
import { TaskAttempt } from "./task-attempt.js";

const LIMITS_PERIOD_MS = 60_000;

export class Sensors {
  readonly tools = new SystemTools();
  private limits = cgroupLimits();

  constructor(private readonly attempts: Attempts) {
    // On a timer of its own, so that no job waits for it.
    const reread = async () => {
      this.limits = cgroupLimits();
    };
    setInterval(() => reread().catch(() => undefined), LIMITS_PERIOD_MS).unref();
  }

  private get tasks(): TaskAttempt[] {
    return this.attempts.all.filter((attempt) => attempt instanceof TaskAttempt);
  }

  /** The token of each process that is on the ledger. What hotdesk started goes before what it only watches. */
  tokensByPid(): Map<number, string> {
    const watched = this.tasks.filter(({ holder }) => holder.task?.start === "none");
    const attempts = new Set([...watched, ...this.attempts.all]);
    return new Map(
      [...attempts].flatMap(({ token, processes }) =>
        (processes?.pids() ?? []).map((pid) => [pid, token] as const),
      ),
    );
  }

  async readGpus({ devices, holders, lanes }: State): Promise<GpuReading> {
    const leased = [...holders].flatMap(({ lease }) => lease.devices);
    this.tools.areGpusInUse =
      leased.length > 0 ||
      lanes.heads().some(({ claim, queue }) => claim.gpus !== 0 && queue.verdict.code !== "start_time");
    const reading = await readGpus(this.tools, devices, leased);
    if (!reading.devices.some(({ processes }) => processes?.length)) return reading;
    // Ours first, users second: a process of ours that ends in between cannot pass for a stranger.
    const tokens = this.tokensByPid();
    for (const { uuid, processes } of reading.devices) {
      for (const listed of processes ?? []) {
        const [token, user] = [
          // The owner's browser is no part of their reservation.
          tokens.get(listed.pid) ?? (listed.graphics ? undefined : this.reservationOf(uuid, listed.pid)),
          userOf(listed.pid),
        ];
        if (token !== undefined) listed.token = token;
        if (user !== undefined) listed.user = user;
      }
    }
    return reading;
  }

  readHost(): HostReading {
    const attemptMib = new Map<string, number>();
    for (const { token, processes } of this.attempts.all) {
      const usage = processes?.usage();
      if (usage) attemptMib.set(token, usage.memoryMib);
    }
    const hidden = new Set(this.attempts.all.flatMap(({ token, isHidden }) => (isHidden ? token : [])));
    return { ...readHost(this.limits), attemptMib, hidden, wallOffsetMs: wallOffsetMs() };
  }

  async readSigns(): Promise<Map<string, Signs>> {
    const clocked = this.tasks.filter(({ holder }) => holder.task?.clocks);
    return new Map(
      await Promise.all(clocked.map(async (attempt) => [attempt.token, await attempt.readSigns()] as const)),
    );
  }

  /** What its owner starts on a reserved card is the reservation's, with or without its environment. */
  private reservationOf(device: string, pid: number): string | undefined {
    const attempt = this.tasks.find((task) => task.claims(device, pid));
    if (!attempt) return undefined;
    attempt.processes?.include(pid);
    return attempt.token;
  }
}
