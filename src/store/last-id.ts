/**
 * The highest ID that a state folder has given out, kept outside of it. If the folder is deleted or an older database is
 * restored, a job that still runs, and whoever waits for it, must not find its ID on another.
 */

import { closeSync, constants, readFileSync, writeSync } from "node:fs";
import { openPlainFile, runtimeFileOf } from "../system/runtime-folder.js";

export class LastId {
  value = 0;
  private readonly path: string;

  constructor(home: string) {
    this.path = runtimeFileOf(home, "last-id");
    this.sync();
  }

  raiseTo(id: number): void {
    if (id <= this.value) return;
    this.value = id;
    this.sync();
  }

  /** Brings the file and `value` to the higher of the two. logind removes a user's files when they log out. */
  sync(): void {
    let descriptor: number | undefined;
    try {
      const file = openPlainFile(this.path, constants.O_RDWR | constants.O_CREAT);
      descriptor = file.descriptor;
      if (file.uid !== process.getuid?.()) return;
      const stored = Number(readFileSync(descriptor, "latin1")) || 0;
      if (stored < this.value) writeSync(descriptor, `${this.value}`, 0);
      else this.value = stored;
    } catch {
      // The database and the logs remain to go by.
    } finally {
      if (descriptor !== undefined) closeSync(descriptor);
    }
  }
}
