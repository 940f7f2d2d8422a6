import type { ClientState, Workload } from "../../core/index.js";
import { type Identity, isAlive, processInfo } from "../../system/proc.js";
import type { Loop } from "../loop/loop.js";

/**
 * Watches the clients that wait to start their own command, so that the work is cancelled if one dies.
 * A client is known by its process, not its socket, so that it can wait through a restart of the daemon.
 */
export class Clients {
  private readonly waiting = new Map<Workload, Identity>();

  constructor(private readonly loop: Loop) {}

  add(workload: Workload, client: Identity): void {
    this.waiting.set(workload, client);
    this.check();
  }

  check(): void {
    for (const [workload, client] of this.waiting) {
      if (workload.state === "ended") this.waiting.delete(workload);
      if (workload.state !== "queued" && workload.state !== "starting") continue;
      const seen = stateOf(client, workload);
      if (seen && seen !== (workload.isClientStopped ? "suspended" : "running"))
        this.loop.send({ type: "client", id: workload.id, is: seen });
    }
  }
}

function stateOf(client: Identity, { task }: Workload): ClientState | undefined {
  try {
    if (!isAlive(client)) return "gone";
    return task?.start === "client" && processInfo(client.pid)?.stopped ? "suspended" : "running";
  } catch {
    return undefined; // Out of file descriptors, so nothing is known.
  }
}
