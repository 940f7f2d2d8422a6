/** Waits for a model's load in place of a client that does not stay. A load that no one waits for leaves the queue. */
import { setImmediate } from "node:timers/promises";
import { type Problem, problemOf } from "../common/problem.js";
import type { Workload } from "../core/index.js";
import type { Daemon } from "../daemon/daemon.js";

export interface LateRefusal {
  problem: Problem;
  at: number;
}

export class DetachedLoads {
  /** At most one for each model and user. */
  private readonly waits = new Map<string, AbortController>();
  private readonly lateRefusals = new Map<string, LateRefusal>();

  constructor(private readonly daemon: Daemon) {}

  /** Resolves once the model has been started or has a reason to wait. Rejects if it is refused before that. */
  async start(
    name: string,
    uid: number,
    load: (signal: AbortSignal) => Promise<Workload>,
  ): Promise<Workload> {
    const { daemon, waits } = this;
    const [key, wait] = [`${uid} ${name}`, new AbortController()];
    const loaded = load(wait.signal).finally(() => waits.get(key) === wait && waits.delete(key));
    waits.get(key)?.abort();
    waits.set(key, wait);
    const liveWorkload = () => daemon.state.models.get(name)?.waiter ?? daemon.state.models.get(name)?.holder;
    const checked = daemon.settled().then(() => {
      const workload = liveWorkload();
      return workload && daemon.checked(workload);
    });
    // A refusal in the same turn has to win the race.
    await Promise.race([loaded, checked.then(() => setImmediate())]);
    const workload = liveWorkload();
    // A sleeping model that is still asleep, and is not waiting to wake, has been refused.
    if (!workload || (!workload.queue && workload.state !== "starting")) return loaded;
    loaded.catch((error) => this.lateRefusals.set(name, { problem: problemOf(error), at: Date.now() }));
    return workload;
  }

  /** Why the model's last load was refused after its client had been answered, as for lack of memory after a download. */
  lateRefusalOf(name: string): LateRefusal | undefined {
    const refusal = this.lateRefusals.get(name);
    const isCurrent = refusal?.problem === this.daemon.state.models.get(name)?.lastRefusal;
    return isCurrent && refusal?.problem.code !== "cancelled" ? refusal : undefined;
  }
}
