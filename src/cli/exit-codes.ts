import type { WorkloadJson } from "../api/answers.js";

export const [OK, FAILED, WRONG_USAGE, NEVER_RAN] = [0, 1, 2, 125];

/** The job's own exit code, except that a job that was stopped never counts as a success. */
export function exitCodeFor({ reason, exit_code, started_at, attempt }: WorkloadJson, seen?: number): number {
  if (reason === "completed") return OK;
  const code = exit_code ?? seen;
  if (reason === "launch_failed" || (code === undefined && started_at === null && attempt === 0))
    return NEVER_RAN;
  return code || FAILED;
}
