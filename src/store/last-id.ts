/**
 * The highest ID that a state folder has given out, kept outside of it. If the folder is deleted or an older database is
 * restored, a job that still runs, and whoever waits for it, must not find its ID on another.
 */

import { closeSync, constants, readFileSync, writeSync } from "node:fs";
import { openPlainFile, runtimeFileOf } from "../system/runtime-folder.js";

const DIGITS = 15;

export class LastId {
  value = 0;
  private descriptor: number | undefined;

  constructor(home: string) {
    try {
      const { descriptor, uid } = openPlainFile(
        runtimeFileOf(home, "last-id"),
        constants.O_RDWR | constants.O_CREAT,
      );
      if (uid === process.getuid?.()) this.descriptor = descriptor;
      else closeSync(descriptor);
      if (this.descriptor !== undefined) this.value = Number(readFileSync(descriptor, "latin1")) || 0;
    } catch {
      // The database and the logs remain to go by.
    }
  }

  raiseTo(id: number): void {
    if (id <= this.value || this.descriptor === undefined) return;
    this.value = id;
    try {
      writeSync(this.descriptor, `${id}`.padStart(DIGITS), 0);
    } catch {
      // As above.
    }
  }

  close(): void {
    if (this.descriptor !== undefined) closeSync(this.descriptor);
    this.descriptor = undefined;
  }
}
