/** The log files of a state folder: the daemon's, one for each task, and one for all the launches of each model. */

import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { formatBytes } from "../common/format.js";
import { sum } from "../common/numbers.js";
import type { Workload } from "../core/index.js";
import { readText } from "../system/proc.js";
import { type LogBound, LogFile } from "./log-file.js";

/** The daemon's and a model's log never end, so only their latest part is of use. */
const ENDLESS_LOG_BYTES = 20 * 2 ** 20;
/** To remove a smaller log would free nothing, as a line is left in its place. */
const BLOCK_BYTES = 4096;

interface LogLimits {
  eachBytes: number;
  totalBytes: number;
}

/** The daemon's knowledge of the logs' workloads. */
export interface LogUsers {
  /** The logs of the attempts that are under way. */
  written(): LogFile[];
  isLive(id: number): boolean;
  warn(message: string): void;
}

export class Logs {
  readonly daemon: LogFile;
  /** The folder that another database's task logs were moved to at start-up. */
  readonly setAside: string | undefined;
  private readonly models = new Map<string, LogFile>();
  private readonly tasks = new Map<number, LogFile>();
  /** By ID, the sizes of the tasks' logs that no attempt writes to, the longest unwritten first. */
  private readonly idleSizes = new Map<number, number>();
  /** The logs whose attempt has ended since the last `tidy`. */
  private readonly finished = new Set<LogFile>();
  private readonly folder: string;
  private hasWarned = false;

  /** `database` identifies the database whose IDs the tasks' logs are named by. */
  constructor(home: string, database: string) {
    this.folder = join(home, "logs");
    mkdirSync(join(this.folder, "models"), { recursive: true, mode: 0o700 });
    this.setAside = claimTaskFolder(join(this.folder, "tasks"), database);
    this.daemon = new LogFile(join(this.folder, "daemon.log"));
    const found = readdirSync(join(this.folder, "tasks")).flatMap((name) => {
      const id = Number(name.match(/^(\d+)\.log(\.1)?$/)?.[1]);
      return id ? { id, stats: statSync(join(this.folder, "tasks", name)) } : [];
    });
    for (const { id, stats } of found.sort((a, b) => a.stats.mtimeMs - b.stats.mtimeMs)) {
      const bytes = stats.size > BLOCK_BYTES ? this.ofTask(id).keptBytes : stats.size;
      this.idleSizes.set(id, Math.max(bytes, this.idleSizes.get(id) ?? 0));
    }
  }

  /** The highest ID that has a log. A restored database may not know of it. */
  get lastId(): number {
    return [...this.idleSizes.keys()].reduce((last, id) => Math.max(last, id), 0);
  }

  of({ id, kind, name }: Pick<Workload, "id" | "kind" | "name">): LogFile {
    return kind === "model" ? this.ofModel(name) : this.ofTask(id);
  }

  ofModel(name: string): LogFile {
    const file = this.models.get(name) ?? new LogFile(join(this.folder, "models", `${fileNameOf(name)}.log`));
    this.models.set(name, file);
    return file;
  }

  ofTask(id: number): LogFile {
    const file = this.tasks.get(id) ?? new LogFile(join(this.folder, "tasks", `${id}.log`));
    this.tasks.set(id, file);
    return file;
  }

  removeTask(id: number): void {
    if (this.idleSizes.delete(id) || this.tasks.has(id)) this.ofTask(id).remove();
    this.tasks.delete(id);
  }

  noteFinished(workload: Pick<Workload, "id" | "kind" | "name">): void {
    const log = this.of(workload);
    this.finished.add(log);
    if (workload.kind === "model") return;
    this.idleSizes.delete(workload.id);
    this.idleSizes.set(workload.id, log.keptBytes);
  }

  /** Brings each log, and all of them together, within their limits. */
  async tidy({ eachBytes, totalBytes }: LogLimits, users: LogUsers): Promise<void> {
    const endless = [this.daemon, ...this.models.values()];
    const written = users.written().filter((log) => !endless.includes(log));
    const finished = [...this.finished];
    // Only when the logs of running work alone pass the total do they have to share it.
    const isCrowded = sum(written, (log) => Math.min(log.keptBytes, eachBytes)) > totalBytes;
    const boundOf = (log: LogFile): LogBound => {
      if (endless.includes(log)) return { bytes: Math.min(ENDLESS_LOG_BYTES, eachBytes), headBytes: 0 };
      const bytes = Math.min(eachBytes, isCrowded ? totalBytes / written.length : totalBytes);
      return { bytes, headBytes: Math.floor(bytes / 8) };
    };
    // Trouble with one log must not let the others grow.
    const errors: unknown[] = [];
    const noteError = (error: unknown) => errors.push(error);
    for (const log of new Set([this.daemon, ...users.written(), ...finished])) {
      if ((await log.trim(boundOf(log)).catch(noteError)) || this.hasWarned) continue;
      this.hasWarned = true;
      users.warn("This file system cannot punch holes, so a log's space is freed only when its writer ends.");
    }
    for (const log of finished) {
      log.append("");
      if (!log.hasUnwritten) this.finished.delete(log);
    }
    this.removeOldest(totalBytes, [...endless, ...written], users);
    for (const log of [this.daemon, ...finished])
      await log.compact(() => users.written().includes(log)).catch(noteError);
    if (errors.length > 0) throw errors[0];
  }

  private removeOldest(totalBytes: number, inUse: LogFile[], users: LogUsers): void {
    const isInUse = (id: number) => inUse.some((log) => log === this.tasks.get(id));
    let excess =
      sum(inUse, (log) => log.keptBytes) + sum(this.idleSizes.values(), (size) => size) - totalBytes;
    if (excess <= 0) return;
    // A size was noted before its log was cut, or while an earlier attempt wrote to it.
    for (const [id, bytes] of this.idleSizes) {
      if (bytes <= BLOCK_BYTES) continue;
      const keptBytes = isInUse(id) ? 0 : this.ofTask(id).keptBytes;
      this.idleSizes.set(id, keptBytes);
      excess -= bytes - keptBytes;
    }
    for (const [id, bytes] of this.idleSizes) {
      if (excess <= 0) return;
      if (bytes <= BLOCK_BYTES || users.isLive(id)) continue;
      const why = `to keep all logs within ${formatBytes(totalBytes)} (logs.maxTotal)`;
      this.ofTask(id).remove(
        `[hotdesk] This log, of ${formatBytes(bytes)}, was removed at ${new Date().toISOString()} ${why}.\n`,
      );
      this.idleSizes.set(id, 0);
      excess -= bytes;
    }
  }
}

/**
 * Another database gives the same IDs to other jobs. Its logs are moved beside `folder`, and come back if that
 * database does. Returns where to, if there were any.
 */
function claimTaskFolder(folder: string, database: string): string | undefined {
  const ownerFile = join(folder, "database");
  const owner = readText(ownerFile)?.match(/^\w+/)?.[0];
  if (owner === database) return undefined;
  if (owner) renameSync(folder, `${folder}-${owner}`);
  if (!existsSync(folder) && existsSync(`${folder}-${database}`)) renameSync(`${folder}-${database}`, folder);
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  try {
    writeFileSync(ownerFile, `${database}\n`, { mode: 0o600 });
  } catch {
    // A daemon has to start on a full disk too. The next one writes it.
  }
  return owner && `${folder}-${owner}`;
}

function fileNameOf(name: string): string {
  const safe = name.replaceAll(/[^\w.-]/g, "_").slice(0, 100);
  return safe === name ? name : `${safe}-${createHash("sha256").update(name).digest("hex").slice(0, 8)}`;
}
