/**
 * Podman before 4.5 never says that a container was killed for memory, and the container's own
 * counter goes with its cgroup. So a counter above it is read, as it ends and shortly before.
 */
import { numberIn, readText } from "../../system/proc.js";
import type { Cgroup } from "../cgroups/cgroup.js";

/** A charge is refused a few pages short of the limit. */
const SLACK_MIB = 2;

/** Under version 1, only the machine as a whole counts the kills below it. */
export function killsSeenBy(witness: Cgroup | undefined, isUnified: boolean): number {
  return (isUnified ? witness?.memoryKills() : numberIn(readText("/proc/vmstat"), "oom_kill")) ?? 0;
}

/** Rules out that the kill was someone else's, where the witness is this container's alone. */
export function mayHaveFilled(witness: Cgroup | undefined, limitMib: number | null): boolean {
  const peakBytes = witness?.read("memory.max_usage_in_bytes");
  return peakBytes === undefined || limitMib === null || Number(peakBytes) / 2 ** 20 >= limitMib - SLACK_MIB;
}
