import type { WorkloadJson } from "../api/answers.js";

export const [OK, FAILED, WRONG_USAGE, NEVER_RAN] = [0, 1, 2, 125];

/** As the job did. One that was cut short does not pass for a success, however politely it left. */
export function exitCodeFor({ reason, exit_code, started_at, attempt }: WorkloadJson, seen?: number): number {
  if (reason === "completed") return OK;
  const code = exit_code ?? seen;
  if (reason === "launch_failed" || (code === undefined && started_at === null && attempt === 0))
    return NEVER_RAN;
  return code || FAILED;
}
