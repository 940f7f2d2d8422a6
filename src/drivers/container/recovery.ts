import { renameSync, rmSync, writeFileSync } from "node:fs";
import { readText } from "../../system/proc.js";
import { succeeds } from "../../system/try.js";
import type { HostProcesses } from "./processes.js";
import type { SpoolOffset } from "./spool.js";

/** Podman stamps output by the second, so a position is a second and a count of pieces. */
export interface LogCursor {
  second: number;
  pieces: number;
}

/** An append to the log, saved before it is made, so that the log's size shows how far it got. */
interface LogAppend {
  /** The read position before the append. */
  from: Pick<RecoveryFile, "cursor" | "place" | "skipBytes">;
  logStart: number;
  logEnd: number;
}

/** Facts learned about a container after its handle was stored, kept for a later daemon. The field names are the file's keys. */
export class RecoveryFile {
  /** A start may have reached the runtime. */
  isStartSent = false;
  cursor: LogCursor = { second: 0, pieces: 0 };
  place: SpoolOffset = { inode: 0, offset: 0 };
  /** How much of the output after `cursor` or `place` is in the log already, from a write that was cut short. */
  skipBytes = 0;
  lastWrite: LogAppend | undefined;
  /** The key under which released daemons have stored `processes`. */
  private sighting: HostProcesses | undefined;
  /** The kill count above the container when it was last seen alive. */
  killsBefore: number | undefined;
  readonly #file: string;

  constructor(file: string) {
    this.#file = file;
    try {
      Object.assign(this, JSON.parse(readText(file) ?? "{}"));
    } catch {
      this.isStartSent = true; // A power cut has spoilt the file.
    }
  }

  get processes(): HostProcesses | undefined {
    return this.sighting;
  }

  set processes(processes: HostProcesses) {
    this.sighting = processes;
  }

  save(): void {
    writeFileSync(`${this.#file}.new`, JSON.stringify(this), { mode: 0o600 });
    renameSync(`${this.#file}.new`, this.#file);
  }

  /**
   * Saves what a later daemon can do without. If the save fails and the daemon dies before the next save, the later one
   * may repeat some output, or skip as many bytes as hotdesk's own lines have added to the log since a write failed.
   */
  trySave(): void {
    succeeds(() => this.save());
  }

  remove(): void {
    rmSync(this.#file, { force: true });
  }
}
