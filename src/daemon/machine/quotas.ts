/** Limits each driver's jobs, together, to the CPU budget, and on a system-wide daemon to the memory budget. */
import { freemem, totalmem } from "node:os";
import { sum } from "../../common/numbers.js";
import type { DaemonConfig } from "../../config/options.js";
import { amountOf, cpuBudgetOf, MEMORY, memoryBudgetOf, type State } from "../../core/index.js";
import { orderOomKills } from "../../drivers/cgroups/oom-order.js";
import { kernelMaxPids } from "../../system/proc.js";
import { nowMs } from "../../system/time.js";
import type { Attempts } from "../attempts/attempts.js";
import type { Parts } from "../parts.js";
import type { Containers } from "./containers.js";

/** Ordering OOM kills reads files for every process, so it is this rare unless memory is short. */
const OOM_ORDER_PERIOD_MS = 10_000;
/** Memory is short with less than this share of it left. */
const SHORT = 0.25;
/** Shares of the kernel's process limit. `ofOne` is what systemd gives a service. */
const PIDS_SHARE = { ofOne: 0.15, ofAll: 0.75 };

export function maxPidsOf({ maxProcesses }: DaemonConfig): number | null {
  if (maxProcesses === "off") return null;
  return maxProcesses === "auto" ? Math.floor(kernelMaxPids() * PIDS_SHARE.ofOne) : maxProcesses;
}

export class Quotas {
  private readonly warned = new Set<string>();
  private memoryMib = Infinity;
  private orderedAtMs = -Infinity;
  private readonly pids: number;

  constructor(
    private readonly parts: Parts,
    private readonly containers: Containers,
    private readonly attempts: Attempts,
  ) {
    this.pids = parts.users.isSystem ? Math.floor(kernelMaxPids() * PIDS_SHARE.ofAll) : Infinity;
  }

  /** Cheap while the budget is unchanged. */
  follow(state: State): void {
    if (!state.host) return;
    if (this.parts.users.isSystem) this.memoryMib = this.memoryLimitOf(state);
    const budget = { centiCpus: cpuBudgetOf(state).capacity, memoryMib: this.memoryMib, pids: this.pids };
    this.parts.drivers.parents.holdTo(budget);
    for (const driver of this.containers.used) {
      void driver.holdTo(budget).then((lack) => {
        if (!lack || budget.centiCpus === Infinity || this.warned.has(lack.cause)) return;
        this.warned.add(lack.cause);
        this.parts.journal.warn(
          `Jobs in ${driver.name} can together exceed the CPU budget: ${lack.cause}. ${lack.fix}`,
        );
      });
    }
  }

  /** A lowered budget never takes the limit below what jobs were granted, or now use. */
  private memoryLimitOf(state: State): number {
    const leases = [...state.holders].flatMap(({ task, lease }) =>
      task && task.start !== "none" ? lease : [],
    );
    const wantedMib = Math.max(
      memoryBudgetOf(state).capacity,
      sum(leases, ({ portions }) => amountOf(portions, MEMORY)),
    );
    const wouldKill = wantedMib < this.memoryMib && this.parts.drivers.parents.heldByJobsMib > wantedMib;
    return wouldKill ? this.memoryMib : wantedMib;
  }

  orderKills(): void {
    try {
      const [totalMib, machineRoomMib] = [totalmem() / 2 ** 20, freemem() / 2 ** 20];
      const limitMib = Math.min(this.memoryMib, totalMib);
      const jobsRoomMib = limitMib - this.parts.drivers.parents.heldByJobsMib;
      const isMachineShort = machineRoomMib < Math.min(jobsRoomMib, totalMib * SHORT);
      const isShort = isMachineShort || jobsRoomMib < limitMib * SHORT;
      if (!isShort && nowMs() - this.orderedAtMs < OOM_ORDER_PERIOD_MS) return;
      this.orderedAtMs = nowMs();
      const jobs = this.attempts.tasks
        .filter((attempt) => attempt.holder.task?.start !== "none" && attempt.limits.isKilledFirst)
        .map(({ processes, holder }) => ({
          pids: processes?.pids() ?? [],
          claimMib: amountOf(holder.lease.portions, MEMORY),
        }));
      orderOomKills(jobs, { limitMib, isMachineShort });
    } catch {
      // Out of file descriptors. The order stays as it was.
    }
  }
}
