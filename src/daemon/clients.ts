import type { Workload } from "../core/workload.js";
import { type Identity, isAlive } from "../system/proc.js";

const POLL_MS = 500;

/**
 * Work that a program waits to start itself is cancelled if that program goes first. It is known by
 * its process and not by its socket, so that it can wait through a restart of the daemon.
 */
export class Clients {
  private readonly waiting = new Map<Workload, Identity>();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly onAbandoned: (workload: Workload) => void) {}

  add(workload: Workload, client: Identity): void {
    this.waiting.set(workload, client);
    this.timer ??= setInterval(() => this.check(), POLL_MS).unref();
    this.check();
  }

  private check(): void {
    for (const [workload, client] of this.waiting) {
      if (workload.state === "ended") this.waiting.delete(workload);
      else if ((workload.state === "queued" || workload.state === "starting") && isGone(client))
        this.onAbandoned(workload);
    }
    if (this.waiting.size > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }
}

function isGone(client: Identity): boolean {
  try {
    return !isAlive(client);
  } catch {
    return false; // We are out of descriptors, so nothing is known.
  }
}
