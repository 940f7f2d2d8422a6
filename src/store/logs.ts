import { createHash } from "node:crypto";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { LogFile } from "./log-file.js";

/** The log files of a state folder: the daemon's, one for each task, and one for all the launches of each model. */
export class Logs {
  readonly daemon: LogFile;
  private readonly models = new Map<string, LogFile>();
  private readonly tasks = new Map<number, LogFile>();
  private readonly folder: string;

  constructor(home: string) {
    this.folder = join(home, "logs");
    mkdirSync(join(this.folder, "models"), { recursive: true, mode: 0o700 });
    mkdirSync(join(this.folder, "tasks"), { recursive: true, mode: 0o700 });
    this.daemon = new LogFile(join(this.folder, "daemon.log"));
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
    this.ofTask(id).remove();
    this.tasks.delete(id);
  }
}

function fileNameOf(name: string): string {
  const safe = name.replaceAll(/[^\w.-]/g, "_").slice(0, 100);
  return safe === name ? name : `${safe}-${createHash("sha256").update(name).digest("hex").slice(0, 8)}`;
}
