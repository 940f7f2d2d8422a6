import { renameSync, rmSync, writeFileSync } from "node:fs";
import { readText } from "../../system/proc.js";
import type { Cursor } from "./output.js";
import type { Sighting } from "./sighting.js";
import type { Place } from "./spool.js";

/** What is learned of a container after its handle was stored, kept in a file for a later daemon. */
export class Memo {
  /** A start may have reached the runtime. */
  isStartSent = false;
  cursor: Cursor = { second: 0, pieces: 0 };
  place: Place = { inode: 0, offset: 0 };
  sighting: Sighting | undefined;
  /** The count of kills above it, when it was last seen alive. */
  killsBefore: number | undefined;
  readonly #file: string;

  constructor(file: string) {
    this.#file = file;
    try {
      Object.assign(this, JSON.parse(readText(file) ?? "{}"));
    } catch {
      this.isStartSent = true; // A power cut has spoilt it.
    }
  }

  save(): void {
    writeFileSync(`${this.#file}.new`, JSON.stringify(this), { mode: 0o600 });
    renameSync(`${this.#file}.new`, this.#file);
  }

  /** For what a later daemon can do without. At worst it copies some output twice. */
  trySave(): void {
    try {
      this.save();
    } catch {
      // The disk is full.
    }
  }

  remove(): void {
    rmSync(this.#file, { force: true });
  }
}
