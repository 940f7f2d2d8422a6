/** Numbers the steps of a job, in a file of the runtime folder that has a line for each. */

import { closeSync, constants, readSync, rmSync, writeSync } from "node:fs";
import { basename, join } from "node:path";
import { refuse } from "../../client/errors.js";
import { listFolder, processInfo } from "../../system/proc.js";
import { openPlainFile, runtimeFileOf, runtimeFolder } from "../../system/runtime-folder.js";
import { tryGet } from "../../system/try.js";
import { TOKEN_VARIABLE } from "../../system/wrapper.js";

/** Slurm's own default. */
const MAX_STEPS = 40_000;
const LINE_BYTES = 8;

/** A file is named for its job's session of processes, so it is known to be stale once that has no leader. */
function removeStale(own: string): void {
  const pattern = new RegExp(`^hotdesk-${process.getuid?.()}-\\w+\\.(\\d+)\\.steps$`);
  for (const name of listFolder(runtimeFolder()) ?? []) {
    const session = name.match(pattern)?.[1];
    if (session && name !== own && !processInfo(Number(session)))
      tryGet(() => rmSync(join(runtimeFolder(), name)));
  }
}

/** Steps that start at once get different numbers, as each appends its pid and then looks for it. */
export function nextStepId(): number {
  const path = runtimeFileOf(`${process.env[TOKEN_VARIABLE]}`, `${processInfo(process.pid)?.session}.steps`);
  removeStale(basename(path));
  const { descriptor, size } = openPlainFile(path, constants.O_RDWR | constants.O_CREAT | constants.O_APPEND);
  try {
    if (size >= MAX_STEPS * LINE_BYTES)
      refuse(`This job has had ${MAX_STEPS} steps, which is the limit.`, "Run the command without srun.");
    const line = `${process.pid}\n`.padStart(LINE_BYTES);
    writeSync(descriptor, line);
    const since = Buffer.alloc(MAX_STEPS * LINE_BYTES);
    readSync(descriptor, since, 0, since.length, size);
    return (size + since.indexOf(line)) / LINE_BYTES;
  } finally {
    closeSync(descriptor);
  }
}
