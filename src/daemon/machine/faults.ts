/** Faults that would fail any launch. Such a fault holds the queue, and counts against no workload. */

import { messageOf, type Problem, ProblemError } from "../../common/problem.js";

export const storageProblem = (cause: string): Problem => ({
  code: "storage_failed",
  message: `The state folder cannot be written (${cause}), so nothing new is started.`,
  hint: /malformed|not a database/.test(cause)
    ? "Its database is damaged. Running work is not affected: let it end, and then restart the daemon."
    : "Free some space on its disk. Running work is not affected.",
  retryAfterMs: 10_000,
});

const SHORTAGES: Record<string, [what: string, hint: string]> = {
  EMFILE: [
    "file descriptors",
    "Raise the daemon's limit (`ulimit -n`, or LimitNOFILE), or close some of its clients.",
  ],
  ENFILE: ["file descriptors", "Raise the machine's `fs.file-max`."],
  EAGAIN: ["processes", "Raise the daemon's limit (`ulimit -u`, or TasksMax), or end some processes."],
  ENOMEM: ["memory", "Free some memory."],
};

export function machineFaultOf(error: unknown): Problem | undefined {
  if (error instanceof ProblemError)
    return /^(storage_failed|out_of_resources)$/.test(error.problem.code) ? error.problem : undefined;
  const code = `${(error as NodeJS.ErrnoException).code}`;
  if (/^(ENOSPC|EDQUOT|EROFS|EIO)$/.test(code)) return storageProblem(messageOf(error));
  const [what, hint] = SHORTAGES[code] ?? [];
  if (!hint) return undefined;
  return {
    code: "out_of_resources",
    message: `The daemon has run out of ${what} (${code}), so nothing new is started.`,
    hint: `${hint} The queue then continues by itself.`,
    retryAfterMs: 10_000,
  };
}
