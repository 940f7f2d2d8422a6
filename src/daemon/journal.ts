import type { Progress } from "../core/index.js";
import type { LogFile } from "../store/log-file.js";

const MAX_ACTION_CHARACTERS = 1000;

/** The daemon's messages, for its log, its terminal, and the clients that follow progress. */
export class Journal {
  private unwritten = "";
  private readonly followers = new Set<(progress: Progress) => void>();
  private readonly changeFollowers = new Set<(line: string) => void>();

  constructor(
    private readonly file: LogFile,
    private readonly echo: (line: string) => void,
  ) {}

  /** Lines are written together a moment later: cancelling an array makes thousands. */
  write(message: string): void {
    if (this.unwritten === "") queueMicrotask(() => this.flush());
    this.unwritten += `${new Date().toISOString()} ${message}\n`;
  }

  flush(): void {
    const text = this.unwritten;
    this.unwritten = "";
    if (text === "") return;
    this.file.append(text);
    this.echo(text);
  }

  warn(message: string): void {
    this.write(`warning: ${message}`);
  }

  publish(progress: Progress): void {
    this.write(`[${progress.workload.id}] ${progress.phase}: ${progress.message}`);
    for (const follower of this.followers) follower(progress);
  }

  /** Records a user's change. `action` is, for example, "stopped 12". */
  record(who: string, action: string): void {
    const line = `${who} ${action.replaceAll(/\p{Cc}/gu, " ").slice(0, MAX_ACTION_CHARACTERS)}.`;
    this.write(`change: ${line}`);
    for (const follower of this.changeFollowers) follower(line);
  }

  followChanges(follower: (line: string) => void): () => void {
    this.changeFollowers.add(follower);
    return () => this.changeFollowers.delete(follower);
  }

  /** Returns a function that stops following. */
  follow(follower: (progress: Progress) => void): () => void {
    this.followers.add(follower);
    return () => this.followers.delete(follower);
  }
}
