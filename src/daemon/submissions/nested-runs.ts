/** Follows the commands that run inside a lease, and tells the core of each one that has gone. */

import type { Event, State } from "../../core/index.js";
import { environmentValue, type Identity, isAlive } from "../../system/proc.js";
import { NESTED_VARIABLE } from "../../system/wrapper.js";
import type { Attempts } from "../attempts/attempts.js";

const POLL_MS = 500;

/** A run is known by its client's process, so that it can be found again after a restart. */
export const nestedKeyOf = ({ pid, startedAt, boot }: Identity): string => `${pid}/${startedAt}/${boot}`;

function clientOf(key: string): Identity {
  const [pid, startedAt, boot = ""] = key.split("/");
  return { pid: Number(pid), startedAt: Number(startedAt), boot };
}

export class NestedRuns {
  private readonly timer = setInterval(() => this.check(), POLL_MS).unref();

  constructor(
    private readonly loop: { state: State; send(event: Event): void },
    private readonly attempts: Attempts,
  ) {}

  close(): void {
    clearInterval(this.timer);
  }

  /** Its client has seen the command exit, or has died. What that left running keeps the share. */
  endIfGone(token: string, key: string): void {
    const pids = this.attempts.taskOf(token)?.processes?.pids() ?? [];
    if (!pids.some((pid) => environmentValue(pid, NESTED_VARIABLE) === key))
      this.loop.send({ type: "nested_ended", lease: token, key });
  }

  private check(): void {
    try {
      for (const { lease } of this.loop.state.holders)
        for (const { key } of lease.nested ?? [])
          if (!isAlive(clientOf(key))) this.endIfGone(lease.token, key);
    } catch {
      // We are out of descriptors, so nothing is known. The next poll asks again.
    }
  }
}
