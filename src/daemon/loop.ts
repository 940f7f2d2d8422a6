/** The single writer: events in, through the core, to the store, and only then out as effects. */
import { advance, watchesActivity } from "../core/advance.js";
import type { Changes, Effect, Event } from "../core/events.js";
import { messageOf, type Problem } from "../core/problem.js";
import type { State } from "../core/state.js";
import { nowMs, timerMs } from "../system/time.js";

const RESAVE_MS = 1000;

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

  /** Resolves after the first turn from now that leaves `condition` true, or on abort. */
  until(condition: () => boolean, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const finish = () => {
        this.watchers.delete(watch);
        resolve();
      };
      const watch = () => (signal?.aborted || condition()) && finish();
      this.watchers.add(watch);
      this.schedule();
      signal?.addEventListener("abort", finish, { once: true });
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
    const { changes, effects, wakeAtMs, restless } = advance(this.state, events, nowMs());
    if (restless)
      this.world.warn("The scheduler keeps changing its mind. Please report this, with this log.");
    this.watchesActivity = watchesActivity(this.state);
    const fault = this.save(changes);
    for (const effect of effects) this.carryOut(effect, fault);
    clearTimeout(this.alarm);
    this.alarm = setTimeout(
      () => this.schedule(),
      timerMs(Math.min(wakeAtMs - nowMs(), fault ? RESAVE_MS : Infinity)),
    );
    for (const watch of [...this.watchers]) watch();
  }

  /** What is not on the disk could not be found again after a crash: it is neither started nor accepted. */
  private carryOut(effect: Effect, fault: Problem | undefined): void {
    if (fault && effect.type === "launch") {
      const { task, lease } = effect.holder;
      const { token } = lease;
      this.send(
        task
          ? { type: "exited", token, exitCode: "unstarted" }
          : { type: "failed", token, message: fault.message },
      );
    } else if (fault && effect.type === "accept") {
      this.world.carryOut({ type: "refuse", caller: effect.caller, problem: fault });
    } else this.world.carryOut(effect);
  }

  /** Changes that could not be written are kept, and go out with a later turn's. */
  private save(changes: Changes): Problem | undefined {
    const earlier = this.unsaved;
    const all = earlier ? merged(earlier, changes) : changes;
    if (all.workloads.size === 0 && all.sizes.size === 0 && !all.pauses) return undefined;
    try {
      this.world.commit(all);
      this.unsaved = undefined;
      if (earlier) this.send({ type: "storage", fault: null });
      return undefined;
    } catch (error) {
      const fault: Problem = {
        code: "storage_failed",
        message: `The database cannot be written (${messageOf(error)}), so nothing new is started.`,
        hint: "Free some space on the disk of the state folder. What runs is not affected.",
        retryAfterMs: 10_000,
      };
      if (!earlier) this.world.warn(fault.message);
      if (!earlier) this.send({ type: "storage", fault });
      const refused = [...all.workloads].filter(({ task }) =>
        all.submissions.some(({ id }) => id === task?.submission),
      );
      if (refused.length > 0) this.send({ type: "stop", ids: refused.map(({ id }) => id), drain: false });
      this.unsaved = { ...all, submissions: [] };
      return fault;
    }
  }
}

const merged = (earlier: Changes, later: Changes): Changes => ({
  ...earlier,
  ...later,
  workloads: new Set([...earlier.workloads, ...later.workloads]),
  sizes: new Map([...earlier.sizes, ...later.sizes]),
  attempts: [...earlier.attempts, ...later.attempts],
});
