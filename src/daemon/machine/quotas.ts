/** Keeps each driver's jobs, together, within the CPU budget, and on a system-wide daemon within that of memory. */
import { freemem, totalmem } from "node:os";
import { sum } from "../../common/numbers.js";
import type { DaemonConfig } from "../../config/options.js";
import { amountOf, cpuBudgetOf, MEMORY, memoryBudgetOf, type State } from "../../core/index.js";
import { orderOomKills } from "../../drivers/cgroups/oom-order.js";
import type { JobsBudget } from "../../drivers/driver.js";
import { kernelMaxPids } from "../../system/proc.js";
import { nowMs } from "../../system/time.js";
import type { Attempts } from "../attempts/attempts.js";
import { TaskAttempt } from "../attempts/task-attempt.js";
import type { Parts } from "../parts.js";
import type { Containers } from "./containers.js";

/** To set the order reads a few files for each process of each job, so it is done often only while memory is short. */
const OOM_ORDER_PERIOD_MS = { whileShort: 500, otherwise: 10_000 };
/** Memory is short with less than this share of it left. */
const SHORT = 0.25;
/** Of the processes that the kernel allows. The first is what systemd gives a service. */
const PIDS_SHARE = { ofOne: 0.15, ofAll: 0.75 };

export const maxPidsOf = ({ maxProcesses }: DaemonConfig): number | null =>
  maxProcesses === "off"
    ? null
    : maxProcesses === "auto"
      ? Math.floor(kernelMaxPids() * PIDS_SHARE.ofOne)
      : maxProcesses;

export class Quotas {
  private readonly told = new Set<string>();
  private memoryMib = Infinity;
  private orderedAtMs = -Infinity;
  private readonly pids: number;
  private readonly timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly parts: Parts,
    private readonly containers: Containers,
    private readonly attempts: Attempts,
  ) {
    const { isSystem } = parts.users;
    this.pids = isSystem ? Math.floor(kernelMaxPids() * PIDS_SHARE.ofAll) : Infinity;
    if (isSystem) this.timer = setInterval(() => this.orderKills(), OOM_ORDER_PERIOD_MS.whileShort);
  }

  /** It costs nothing while the budget stays as it is. */
  follow(state: State): void {
    if (!state.host) return;
    if (this.parts.users.isSystem) this.memoryMib = this.memoryLimitOf(state);
    const budget: JobsBudget = {
      centiCpus: cpuBudgetOf(state).capacity,
      memoryMib: this.memoryMib,
      pids: this.pids,
    };
    this.parts.drivers.parents.holdTo(budget);
    for (const driver of this.containers.used) {
      void driver.holdTo(budget).then((lack) => {
        if (!lack || budget.centiCpus === Infinity || this.told.has(lack.cause)) return;
        this.told.add(lack.cause);
        this.parts.journal.warn(
          `Jobs in ${driver.name} are not held to the CPU budget together: ${lack.cause}. ${lack.fix}`,
        );
      });
    }
  }

  close(): void {
    clearInterval(this.timer);
  }

  /** An edit that lowers the budget takes nothing from what has been granted, and kills nothing for what it has taken. */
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

  private orderKills(): void {
    try {
      const [totalMib, machineRoomMib] = [totalmem() / 2 ** 20, freemem() / 2 ** 20];
      const limitMib = Math.min(this.memoryMib, totalMib);
      const jobsRoomMib = limitMib - this.parts.drivers.parents.heldByJobsMib;
      const isMachineShort = machineRoomMib < Math.min(jobsRoomMib, totalMib * SHORT);
      const isShort = isMachineShort || jobsRoomMib < limitMib * SHORT;
      if (!isShort && nowMs() - this.orderedAtMs < OOM_ORDER_PERIOD_MS.otherwise) return;
      this.orderedAtMs = nowMs();
      const jobs = this.attempts.all.flatMap((attempt) =>
        attempt instanceof TaskAttempt &&
        attempt.holder.task?.start !== "none" &&
        attempt.limits.isKilledFirst
          ? {
              pids: attempt.processes?.pids() ?? [],
              claimMib: amountOf(attempt.holder.lease.portions, MEMORY),
            }
          : [],
      );
      orderOomKills(jobs, { limitMib, isMachineShort });
    } catch {
      // We are out of descriptors. The order stays as it was.
    }
  }
}
