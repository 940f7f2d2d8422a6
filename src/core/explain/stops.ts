import type { EndReason } from "../state/end.js";
import type { StopRequest } from "../state/workload.js";

/** For these reasons a stop's message is a sentence. For the others it is a clause, such as "for a pause". */
export const ENDS_BY_ITSELF = new Set<EndReason>([
  "completed",
  "failed",
  "launch_failed",
  "oom_killed",
  "gpu_out_of_memory",
  "quarantined",
  "lost",
  "unknown",
]);

export function describeStop(
  name: string,
  { reason, message }: Pick<StopRequest, "reason" | "message">,
): string {
  return ENDS_BY_ITSELF.has(reason) ? message : `${name} was stopped ${message}.`;
}
