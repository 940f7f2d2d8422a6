import type { Progress } from "../core/events.js";
import type { LogFile } from "../store/log-file.js";

/** What the daemon has to say: to its log, to its terminal, and to whoever follows its progress. */
export class Journal {
  private readonly followers = new Set<(progress: Progress) => void>();

  constructor(
    private readonly file: LogFile,
    private readonly echo: (line: string) => void,
  ) {}

  write(message: string): void {
    const line = `${new Date().toISOString()} ${message}\n`;
    this.file.append(line);
    this.echo(line);
  }

  warn(message: string): void {
    this.write(`warning: ${message}`);
  }

  publish(progress: Progress): void {
    this.write(`[${progress.workload.id}] ${progress.phase}: ${progress.message}`);
    for (const follower of this.followers) follower(progress);
  }

  /** Returns the way to stop following. */
  follow(follower: (progress: Progress) => void): () => void {
    this.followers.add(follower);
    return () => this.followers.delete(follower);
  }
}
