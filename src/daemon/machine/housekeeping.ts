/** Keeps the state folder within its bounds. No failure here may stop the daemon. */

import { messageOf } from "../../common/problem.js";
import type { DaemonConfig } from "../../config/options.js";
import { liveWorkload } from "../../core/index.js";
import type { Attempts } from "../attempts/attempts.js";
import type { Loop } from "../loop/loop.js";
import type { Parts } from "../parts.js";

export class Housekeeping {
  private isTidyingLogs = false;

  constructor(
    private readonly parts: Parts,
    private readonly loop: Loop,
    private readonly attempts: Attempts,
  ) {}

  tryTo(chore: () => void): void {
    try {
      chore();
    } catch (error) {
      this.parts.journal.warn(`Cannot tidy the state folder: ${messageOf(error)}.`);
    }
  }

  async tidy({ keepEnvironmentMs, logLimits }: DaemonConfig): Promise<void> {
    const { store, logs, journal } = this.parts;
    this.tryTo(() => store.tidy(keepEnvironmentMs));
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
}
