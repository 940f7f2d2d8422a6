/** Writes to the terminals of other processes, as `wall` does. */

import { closeSync, constants, fstatSync, openSync, writeSync } from "node:fs";
import { isatty } from "node:tty";
import { descriptorOf, processInfo, uidOf } from "./proc.js";

/** Only those that one of `pids` leads, and so not the terminal that they were all started from. */
export function writeToTerminals(pids: number[], text: string): void {
  for (const pid of pids.filter((one) => processInfo(one)?.session === one)) {
    let terminal: number | undefined;
    try {
      if (!descriptorOf(pid, 0)?.startsWith("/dev/pts/")) continue;
      terminal = openSync(
        `/proc/${pid}/fd/0`,
        constants.O_WRONLY | constants.O_NOCTTY | constants.O_NONBLOCK,
      );
      // The process may have swapped the descriptor since, and root can open anyone's terminal.
      if (isatty(terminal) && fstatSync(terminal).uid === uidOf(pid)) writeSync(terminal, text);
    } catch {
      // It has closed, or no one reads it.
    } finally {
      if (terminal !== undefined) closeSync(terminal);
    }
  }
}
