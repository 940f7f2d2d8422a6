/** Keeps the state folder within its bounds. None of it may stop the daemon. */

import { messageOf } from "../../common/problem.js";
import type { DaemonConfig } from "../../config/options.js";
import type { LogUsers } from "../../store/logs.js";
import type { Parts } from "../parts.js";

const PERIOD_MS = 2000;

export class Housekeeping {
  private readonly timer = setInterval(() => this.tidy(), PERIOD_MS);
  private isTidyingLogs = false;

  constructor(
    private readonly parts: Parts,
    private readonly config: () => DaemonConfig,
    private readonly users: Omit<LogUsers, "warn">,
  ) {}

  attempt(chore: () => void): void {
    try {
      chore();
    } catch (error) {
      this.parts.journal.warn(`Cannot tidy the state folder: ${messageOf(error)}.`);
    }
  }

  close(): void {
    clearInterval(this.timer);
  }

  private tidy(): void {
    this.attempt(() => this.parts.store.tidy(this.config().keepEnvironmentMs));
    if (!this.isTidyingLogs) void this.tidyLogs();
  }

  private async tidyLogs(): Promise<void> {
    const { logs, journal } = this.parts;
    this.isTidyingLogs = true;
    await logs
      .tidy(this.config().logLimits, { ...this.users, warn: (message) => journal.warn(message) })
      .catch((error) => journal.warn(`Cannot keep the logs within their limits: ${messageOf(error)}.`));
    this.isTidyingLogs = false;
  }
}
