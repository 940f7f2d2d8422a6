/** Commands that `hotdesk run` starts inside a lease. Such runs divide the lease, and wait while it has no room. */

import type { Problem } from "../../common/problem.js";
import { shareFor } from "../policy/nested-shares.js";
import type { EventOf } from "../state/events.js";
import type { NestedRun } from "../state/lease.js";
import { holderOf } from "../state/state.js";
import type { Step } from "../state/step.js";
import type { OnConflict } from "../state/task.js";
import { type Holder, nameOf } from "../state/workload.js";

const MAX_NESTED_RUNS = 1000;

export function addNestedRun(
  step: Step,
  holder: Holder,
  run: Omit<NestedRun, "share">,
  onConflict: OnConflict,
): Problem | undefined {
  const runs = holder.lease.nested ?? [];
  if (runs.some(({ key }) => key === run.key)) return undefined;
  if (runs.length >= MAX_NESTED_RUNS)
    return {
      code: "queue_full",
      message: `${MAX_NESTED_RUNS} commands run or wait in the lease of ${holder.name} already.`,
      hint: "Start fewer at a time, or queue them with `hotdesk submit`.",
    };
  const within = runs.some(({ key }) => key === run.within) ? run.within : null;
  const added: NestedRun = { ...run, within, share: null };
  holder.lease.nested = [...runs, added];
  step.save(holder);
  startNested(step, holder);
  if (onConflict === "best_effort") added.share ??= shareFor(step.state, holder, added, []) ?? null;
  if (added.share || onConflict !== "fail") return undefined;
  holder.lease.nested = runs;
  return {
    code: "gpu_lease_conflict",
    message: `Other commands are using the lease of ${nameOf(holder)}, and leave too little for this one.`,
    hint: "Wait for them with --on-conflict wait.",
  };
}

export function noteNestedEnd(step: Step, { lease, key }: EventOf<"nested_ended">): void {
  const holder = holderOf(step.state, lease);
  const ended = holder?.lease.nested?.find((run) => run.key === key);
  if (!holder?.lease.nested || !ended) return;
  holder.lease.nested = holder.lease.nested.filter((run) => run !== ended);
  for (const run of holder.lease.nested) if (run.within === key) run.within = ended.within;
  step.save(holder);
  startNested(step, holder);
}

/** Starts each run that has room, unless an earlier run at the same level waits for the same resource. */
export function startNested(step: Step, holder: Holder): void {
  const runs = holder.lease.nested ?? [];
  const awaited = new Set<string>();
  for (const run of runs) {
    if (run.share) continue;
    const resources = (["gpus", "memoryMib", "centiCpus"] as const).flatMap((resource) =>
      run.claim[resource] ? `${run.within} ${resource}` : [],
    );
    if (!resources.some((resource) => awaited.has(resource)))
      run.share = shareFor(step.state, holder, run, runs) ?? null;
    if (run.share) step.save(holder);
    else for (const resource of resources) awaited.add(resource);
  }
}
