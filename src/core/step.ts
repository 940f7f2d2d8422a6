import { type Changes, type Effect, noChanges, type Phase } from "./events.js";
import type { State } from "./state.js";
import type { Workload } from "./workload.js";

/** One run of the core at one moment: the state that it changes, and what it asks for. */
export class Step {
  readonly effects: Effect[] = [];
  readonly changes: Changes = noChanges();
  /** When the core has to run again, if nothing else happens. */
  wakeAtMs = Infinity;
  /** Whether anything has happened since the rules were last applied. */
  moved = true;
  grants = 0;

  constructor(
    readonly state: State,
    readonly nowMs: number,
  ) {}

  emit(effect: Effect): void {
    this.effects.push(effect);
    this.moved = true;
  }

  save(workload: Workload): void {
    this.changes.workloads.add(workload);
    this.moved = true;
  }

  report(phase: Phase, workload: Workload, message: string, forWaiter?: Workload): void {
    const reason = (workload.end ?? workload.stop ?? workload.lease?.idle?.warning)?.reason;
    this.emit({ type: "progress", progress: { phase, workload, message, reason, forWaiter } });
  }

  /** The core's only kind of timer: true once `atMs` has come, and until then a wake-up for it. */
  isDue(atMs: number): boolean {
    if (atMs <= this.nowMs) return true;
    this.wakeAtMs = Math.min(this.wakeAtMs, atMs);
    return false;
  }
}
