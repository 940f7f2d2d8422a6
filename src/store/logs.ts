import { createHash } from "node:crypto";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { LogFile } from "./log-file.js";

/** The log files of a state folder: the daemon's, and one for each model across all its launches. */
export class Logs {
  readonly daemon: LogFile;
  private readonly models = new Map<string, LogFile>();
  private readonly folder: string;

  constructor(home: string) {
    this.folder = join(home, "logs");
    mkdirSync(join(this.folder, "models"), { recursive: true, mode: 0o700 });
    this.daemon = new LogFile(join(this.folder, "daemon.log"));
  }

  ofModel(name: string): LogFile {
    const file = this.models.get(name) ?? new LogFile(join(this.folder, "models", `${fileNameOf(name)}.log`));
    this.models.set(name, file);
    return file;
  }
}

function fileNameOf(name: string): string {
  const safe = name.replaceAll(/[^\w.-]/g, "_").slice(0, 100);
  return safe === name ? name : `${safe}-${createHash("sha256").update(name).digest("hex").slice(0, 8)}`;
}
