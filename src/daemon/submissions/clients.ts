import type { ClientState, Workload } from "../../core/index.js";
import { type Identity, isAlive, processInfo } from "../../system/proc.js";

const POLL_MS = 500;

/**
 * Work that a program waits to start itself is cancelled if that program goes first. It is known by
 * its process and not by its socket, so that it can wait through a restart of the daemon.
 */
export class Clients {
  private readonly waiting = new Map<Workload, Identity>();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly report: (workload: Workload, client: ClientState) => void) {}

  add(workload: Workload, client: Identity): void {
    this.waiting.set(workload, client);
    this.timer ??= setInterval(() => this.check(), POLL_MS).unref();
    this.check();
  }

  private check(): void {
    for (const [workload, client] of this.waiting) {
      if (workload.state === "ended") this.waiting.delete(workload);
      if (workload.state !== "queued" && workload.state !== "starting") continue;
      const seen = stateOf(client, workload);
      if (seen && seen !== (workload.isClientStopped ? "suspended" : "running")) this.report(workload, seen);
    }
    if (this.waiting.size > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }
}

function stateOf(client: Identity, { task }: Workload): ClientState | undefined {
  try {
    if (!isAlive(client)) return "gone";
    return task?.start === "client" && processInfo(client.pid)?.stopped ? "suspended" : "running";
  } catch {
    return undefined; // We are out of descriptors, so nothing is known.
  }
}
