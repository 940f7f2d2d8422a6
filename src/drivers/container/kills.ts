/**
 * Detects a container's OOM kill. The container's own counter vanishes with its cgroup, Docker says only that there ever
 * was a kill, and Podman 4.3 not even that. So a counter above the container is read too.
 */
import { KILLED } from "../../common/format.js";
import { numberIn, readText } from "../../system/proc.js";
import { Cgroup } from "../cgroups/cgroup.js";
import { MemoryKills } from "../memory-kills.js";
import type { RecoveryFile } from "./recovery.js";
import type { ContainerState } from "./state.js";

/** The kernel refuses memory a few pages short of the limit. */
const SLACK_MIB = 2;

export interface KillCounter {
  /** A memory cgroup above the container, which outlives it. */
  path: string | undefined;
  isUnified: boolean;
  /** The counter is consulted only if the runtime reports a kill too. */
  isSecond: boolean;
}

export class ContainerKills extends MemoryKills {
  constructor(
    private readonly counter: KillCounter | undefined,
    private readonly limitMib: number | null,
    private readonly recovery: RecoveryFile,
  ) {
    super();
  }

  /** Call before the start, and now and then while the container runs. */
  poll(): void {
    const { recovery } = this;
    try {
      // The counter above is read first, so that a kill between the reads is not taken for an old one.
      const above = this.countAbove();
      const own = recovery.processes?.memory
        ? new Cgroup(recovery.processes.memory).memoryKills()
        : undefined;
      this.sample(own);
      if (above === recovery.killsBefore || (own === undefined && recovery.killsBefore !== undefined)) return;
      recovery.killsBefore = above;
      recovery.trySave();
    } catch {
      // Out of descriptors. The next poll will do.
    }
  }

  noteEnd({ OOMKilled, ExitCode }: ContainerState): void {
    if (OOMKilled) this.sample(1);
    const isOpen = ExitCode === KILLED && (OOMKilled || !this.counter?.isSecond);
    if (isOpen && (this.countAbove() ?? 0) > (this.recovery.killsBefore ?? Infinity) && this.mayHaveFilled())
      this.note();
  }

  private get above(): Cgroup | undefined {
    return this.counter?.path ? new Cgroup(this.counter.path) : undefined;
  }

  /** Under cgroups v1, only the machine's counter includes kills in child cgroups. */
  private countAbove(): number | undefined {
    if (!this.counter) return undefined;
    if (this.counter.isUnified) return this.above?.memoryKills() ?? 0;
    return numberIn(readText("/proc/vmstat"), "oom_kill") ?? 0;
  }

  /** Rules out that the kill was someone else's, where the cgroup above is this container's alone. */
  private mayHaveFilled(): boolean {
    const peakBytes = this.above?.read("memory.max_usage_in_bytes");
    return peakBytes === undefined || Number(peakBytes) / 2 ** 20 >= (this.limitMib ?? 0) - SLACK_MIB;
  }
}
