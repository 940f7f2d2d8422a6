/** The single writer: events in, through the core, to the store, and only then out as effects. */
import { advance, watchesActivity } from "../core/advance.js";
import type { Changes, Effect, Event } from "../core/events.js";
import { messageOf } from "../core/problem.js";
import type { State } from "../core/state.js";
import { nowMs, timerMs } from "../system/time.js";

export interface World {
  /** What has happened at the doors since the last turn. */
  takeActivity(): Event[];
  commit(changes: Changes): void;
  carryOut(effect: Effect): void;
  warn(message: string): void;
}

export class Loop {
  private pending: Event[] = [];
  private unsaved: Changes | undefined;
  private readonly watchers = new Set<() => void>();
  private next: NodeJS.Immediate | undefined;
  private alarm: NodeJS.Timeout | undefined;
  private watchesActivity = false;
  private closed = false;

  constructor(
    readonly state: State,
    private readonly world: World,
  ) {}

  send(event: Event): void {
    this.pending.push(event);
    this.schedule();
  }

  /** A model turned busy or idle. Most of the time nothing hangs on that, and no turn is run. */
  noticeActivity(): void {
    if (this.watchesActivity) this.schedule();
  }

  /** Resolves after the first turn from now that leaves `condition` true, or after `timeoutMs`. */
  until(condition: () => boolean, timeoutMs = Infinity): Promise<void> {
    this.schedule();
    return new Promise((resolve) => {
      const finish = () => {
        clearTimeout(timer);
        this.watchers.delete(watch);
        resolve();
      };
      const watch = () => condition() && finish();
      const timer = timeoutMs === Infinity ? undefined : setTimeout(finish, timeoutMs);
      this.watchers.add(watch);
    });
  }

  close(): void {
    this.closed = true;
    clearImmediate(this.next);
    clearTimeout(this.alarm);
  }

  /** Events that arrive together share one turn, and so one write to the disk. */
  private schedule(): void {
    if (!this.closed) this.next ??= setImmediate(() => this.turn());
  }

  private turn(): void {
    this.next = undefined;
    const events = [...this.world.takeActivity(), ...this.pending];
    this.pending = [];
    const { changes, effects, wakeAtMs } = advance(this.state, events, nowMs());
    this.watchesActivity = watchesActivity(this.state);
    const failure = this.save(changes);
    for (const effect of effects) {
      // What is not on the disk could not be found again after a crash, so it is not started.
      if (effect.type === "launch" && failure !== undefined) {
        const message = `${effect.holder.name} was not started, as the database cannot be written: ${failure}.`;
        this.send({ type: "failed", token: effect.holder.lease.token, message });
      } else this.world.carryOut(effect);
    }
    clearTimeout(this.alarm);
    this.alarm = setTimeout(() => this.schedule(), timerMs(wakeAtMs - nowMs()));
    for (const watch of [...this.watchers]) watch();
  }

  /** Changes that could not be written are kept, and go out with the next turn's. */
  private save(changes: Changes): string | undefined {
    const earlier = this.unsaved;
    const all = earlier && {
      ...earlier,
      ...changes,
      workloads: new Set([...earlier.workloads, ...changes.workloads]),
      sizes: new Map([...earlier.sizes, ...changes.sizes]),
    };
    if (!all && changes.workloads.size === 0 && changes.sizes.size === 0 && !changes.pauses) return undefined;
    try {
      this.world.commit(all ?? changes);
      this.unsaved = undefined;
      return undefined;
    } catch (error) {
      if (!earlier)
        this.world.warn(
          `The database cannot be written: ${messageOf(error)}. Nothing new starts until it can.`,
        );
      this.unsaved = all ?? changes;
      return messageOf(error);
    }
  }
}
