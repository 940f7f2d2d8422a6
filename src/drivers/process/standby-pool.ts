/** Keeps the standby wrappers that have no command: those that short jobs have left, and one for the next model. */

import type { User } from "../../system/user.js";
import { KILLED_FIRST, setOomScore } from "../cgroups/oom-order.js";
import { type Limits, NO_LIMITS } from "../driver.js";
import { type Places, Standby } from "./standby.js";

const MAX_IDLE = 16;
/** How long a wrapper that a job has left waits for the next. */
const IDLE_MS = 1000;
/** Starting the next model's wrapper holds the loop for several milliseconds. By this time a small model has answered. */
const REPLACE_MS = 200;

/** A command that a wrapper drops is queued again, so on a machine where all do, it would be for ever. */
const MAX_DROPPED = 3;

/** A wrapper serves only attempts of the same user, with the same limits. */
const keyOf = (
  { parent, memoryMib, centiCpus, pids, isKilledFirst }: Limits,
  user: User | undefined,
): string => [parent, memoryMib, centiCpus, pids, isKilledFirst, user?.uid].join();

export class StandbyPool {
  private readonly idle = new Map<Standby, { key: string; expiry?: NodeJS.Timeout }>();
  private readonly keys = new WeakMap<Standby, string>();
  /** The starts and exits that are under way. */
  private readonly pending = new Set<Promise<unknown>>();
  private forModels: { user: User | undefined } | undefined;
  private isStartingForModel = false;
  private isClosed = false;
  private dropped = 0;

  constructor(private readonly places: Places) {}

  /** Only a cgroup shows at once that a job has left nothing behind. */
  get isUsable(): boolean {
    return !this.places.parents.lacks.tree && this.dropped < MAX_DROPPED;
  }

  /** A wrapper has exited without starting the command that it was taken for. */
  noteDroppedCommand(): void {
    this.dropped += 1;
  }

  async take(limits: Limits, user: User | undefined): Promise<Standby> {
    const key = keyOf(limits, user);
    if (limits.parent === "models") setTimeout(() => this.startForModel(), REPLACE_MS).unref();
    const standby = this.find(key) ?? (await Standby.start(this.places, limits, user));
    this.leave(standby);
    this.keys.set(standby, key);
    // The score may have been changed for the job before.
    if (limits.isKilledFirst) setOomScore(standby.root.pid, KILLED_FIRST);
    return standby;
  }

  giveBack(standby: Standby): void {
    if (this.isClosed || this.idle.size >= MAX_IDLE) this.discard(standby);
    else {
      const expiry = setTimeout(() => this.discard(standby), IDLE_MS).unref();
      this.idle.set(standby, { key: this.keys.get(standby) ?? "", expiry });
    }
  }

  /** From now on, one wrapper is kept ready for a model that runs as that user. Undefined keeps none. */
  keepForModels(models: { user: User | undefined } | undefined): void {
    this.forModels = models;
    for (const [standby, { key, expiry }] of this.idle)
      if (!expiry && !(models && key === keyOf(NO_LIMITS, models.user))) this.discard(standby);
    this.startForModel();
  }

  async close(): Promise<void> {
    this.isClosed = true;
    for (const standby of this.idle.keys()) this.discard(standby);
    await Promise.all(this.pending);
  }

  private find(key: string): Standby | undefined {
    for (const [standby, entry] of this.idle) {
      // A wrapper for a model may have waited for days.
      if (standby.isRetired || (!entry.expiry && entry.key === key && !standby.isAwake))
        this.discard(standby);
      else if (entry.key === key) return standby;
    }
    return undefined;
  }

  private startForModel(): void {
    if (!this.forModels || !this.isUsable || this.isClosed || this.isStartingForModel) return;
    const { user } = this.forModels;
    const key = keyOf(NO_LIMITS, user);
    if (this.find(key)) return;
    this.isStartingForModel = true;
    const started = Standby.start(this.places, NO_LIMITS, user)
      .then((standby) => (this.isClosed ? standby.discard() : void this.idle.set(standby, { key })))
      .finally(() => (this.isStartingForModel = false));
    this.track(started);
  }

  private leave(standby: Standby): void {
    clearTimeout(this.idle.get(standby)?.expiry);
    this.idle.delete(standby);
  }

  private discard(standby: Standby): void {
    this.leave(standby);
    this.track(standby.discard());
  }

  /** A failure is not reported here: the next launch starts a wrapper of its own, and reports what that meets. */
  private track(work: Promise<unknown>): void {
    const settled: Promise<unknown> = work.catch(() => undefined).then(() => this.pending.delete(settled));
    this.pending.add(settled);
  }
}
