/** Keeps the state folder within its bounds. No failure here may stop the daemon. */

import { messageOf } from "../../common/problem.js";
import type { DaemonConfig } from "../../config/options.js";
import { liveWorkload } from "../../core/index.js";
import type { Attempts } from "../attempts/attempts.js";
import type { Loop } from "../loop/loop.js";
import type { Parts } from "../parts.js";

export class Housekeeping {
  private isTidyingLogs = false;
  private readonly running = new Set<string>();

  constructor(
    private readonly parts: Parts,
    private readonly loop: Loop,
    private readonly attempts: Attempts,
  ) {}

  tryTo(chore: () => void): void {
    try {
      chore();
    } catch (error) {
      this.warnOf(error);
    }
  }

  async tidy({ keepEnvironmentMs, logLimits }: DaemonConfig): Promise<void> {
    const { store, logs, journal } = this.parts;
    void this.runAlone("environments", () => store.tidy(keepEnvironmentMs));
    // The backlog may be about to end many more jobs, and pruning reads the whole history each time.
    if (this.loop.state.backlog.entries.size === 0) void this.runAlone("history", () => this.pruneHistory());
    if (this.isTidyingLogs) return;
    this.isTidyingLogs = true;
    await logs
      .tidy(logLimits, {
        written: () => this.attempts.all.map(({ log }) => log),
        isLive: (id) => liveWorkload(this.loop.state, id) !== undefined,
        warn: (message) => journal.warn(message),
      })
      .catch((error) => journal.warn(`Cannot keep the logs within their limits: ${messageOf(error)}.`));
    this.isTidyingLogs = false;
  }

  private async pruneHistory(): Promise<void> {
    const { store, logs } = this.parts;
    for await (const id of store.prune()) this.tryTo(() => logs.removeTask(id));
  }

  /** Skips a chore whose last run is not over. One that a shutdown breaks off is done by the next daemon. */
  private async runAlone(name: string, chore: () => Promise<void>): Promise<void> {
    if (this.running.has(name)) return;
    this.running.add(name);
    await chore().catch((error) => this.parts.store.isOpen && this.warnOf(error));
    this.running.delete(name);
  }

  private warnOf(error: unknown): void {
    this.parts.journal.warn(`Cannot clean up the state folder: ${messageOf(error)}.`);
  }
}
