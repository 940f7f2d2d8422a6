import type { Workload } from "../../core/index.js";
import { pauseIfMany } from "../../system/slices.js";
import type { Loop } from "../loop/loop.js";

/**
 * Resolves once the backlog has no change left for these workloads. A change is stored before that, but a command is
 * answered only now, so that its sender's next command finds each job as the change has left it.
 */
export async function untilApplied(loop: Loop, workloads: Workload[]): Promise<void> {
  let applied = 0;
  const isApplied = () => {
    while (applied < workloads.length && !workloads[applied]?.queue?.pendingChanges) applied += 1;
    return applied === workloads.length;
  };
  await pauseIfMany(workloads);
  if (!isApplied()) await loop.until(isApplied);
}
