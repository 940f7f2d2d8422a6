/** Writes to the terminals of other processes, as `wall` does. */

import { constants, fstatSync, writeSync } from "node:fs";
import { isatty } from "node:tty";
import { descriptorOf, processInfo, uidOf } from "./proc.js";
import { withOpenFile } from "./read-file.js";

/** Writes only to terminals that one of `pids` leads, not to the one that they were started from. */
export function writeToTerminals(pids: number[], text: string): void {
  const flags = constants.O_WRONLY | constants.O_NOCTTY | constants.O_NONBLOCK;
  for (const pid of pids.filter((one) => processInfo(one)?.session === one)) {
    try {
      if (!descriptorOf(pid, 0)?.startsWith("/dev/pts/")) continue;
      withOpenFile(`/proc/${pid}/fd/0`, flags, (terminal) => {
        // The process may have swapped the descriptor since, and root can open anyone's terminal.
        if (isatty(terminal) && fstatSync(terminal).uid === uidOf(pid)) writeSync(terminal, text);
      });
    } catch {
      // The terminal has closed, or no one reads it.
    }
  }
}
