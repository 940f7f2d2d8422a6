/** Follows the commands that run inside a lease, and tells the core of each one that has gone. */

import { environmentValue, type Identity, isAlive } from "../../system/proc.js";
import { NESTED_VARIABLE } from "../../system/wrapper.js";
import type { Attempts } from "../attempts/attempts.js";
import type { Loop } from "../loop/loop.js";

/** A run's key is its client's process, so that the run can be found again after a restart. */
export const nestedKeyOf = ({ pid, startedAt, boot }: Identity): string => `${pid}/${startedAt}/${boot}`;

function clientOf(key: string): Identity {
  const [pid, startedAt, boot = ""] = key.split("/");
  return { pid: Number(pid), startedAt: Number(startedAt), boot };
}

export class NestedRuns {
  constructor(
    private readonly loop: Loop,
    private readonly attempts: Attempts,
  ) {}

  /** Call once a run's client is done or dead. Processes that the run left behind keep its share. */
  endIfGone(token: string, key: string): void {
    const pids = this.attempts.taskOf(token)?.processes?.pids() ?? [];
    if (!pids.some((pid) => environmentValue(pid, NESTED_VARIABLE) === key))
      this.loop.send({ type: "nested_ended", lease: token, key });
  }

  check(): void {
    try {
      for (const { lease } of this.loop.state.holders)
        for (const { key } of lease.nested ?? [])
          if (!isAlive(clientOf(key))) this.endIfGone(lease.token, key);
    } catch {
      // Out of file descriptors, so nothing is known. The next poll asks again.
    }
  }
}
