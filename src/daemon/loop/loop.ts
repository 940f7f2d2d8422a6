/** Gives the writer a turn whenever an event arrives, or a deadline of the core's is due. */

import type { Problem } from "../../common/problem.js";
import { type Event, type State, watchesActivity } from "../../core/index.js";
import { nowMs, timerMs } from "../../system/time.js";
import { type World, Writer } from "./writer.js";

const RETRY_TURN_MS = 1;

interface TurnHooks {
  /** False puts the turn off for a moment. */
  before(): boolean;
  after(): void;
}

export class Loop {
  readonly writer: Writer;
  private readonly watchers = new Set<() => void>();
  private next: NodeJS.Immediate | undefined;
  private alarm: NodeJS.Timeout | undefined;
  private watchesActivity = false;
  private isRunning = false;

  constructor(
    readonly state: State,
    world: World,
    private readonly hooks: TurnHooks,
  ) {
    this.writer = new Writer(state, world);
  }

  /** Before this call, events are only collected. */
  start(): void {
    this.isRunning = true;
    this.schedule();
  }

  send(event: Event): void {
    this.writer.send(event);
    this.schedule();
  }

  holdOff(fault: Problem): void {
    this.writer.holdOff(fault, nowMs());
    this.schedule();
  }

  /** Call when a model turns busy or idle. A turn is run only if some decision waits on that. */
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
    this.isRunning = false;
    clearImmediate(this.next);
    clearTimeout(this.alarm);
    this.writer.flush();
  }

  /** Events that arrive together share one turn, and so one write to the disk. */
  private schedule(): void {
    if (this.isRunning) this.next ??= setImmediate(() => this.turn());
  }

  private turn(): void {
    const mayTurn = this.hooks.before();
    this.next = undefined;
    if (!mayTurn) {
      setTimeout(() => this.schedule(), RETRY_TURN_MS);
      return;
    }
    const wakeAtMs = this.writer.turn(nowMs());
    this.hooks.after();
    this.watchesActivity = watchesActivity(this.state);
    clearTimeout(this.alarm);
    this.alarm = setTimeout(() => this.schedule(), timerMs(wakeAtMs - nowMs()));
    for (const watch of [...this.watchers]) watch();
  }
}
