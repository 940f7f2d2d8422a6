import { type Changes, type Effect, type Notice, noChanges, type ProgressPhase } from "./effects.js";
import type { State } from "./state.js";
import type { Holder, Workload } from "./workload.js";

const reasonOf = ({ end, stop, lease }: Workload) => (end ?? stop ?? lease?.idle?.warning)?.reason;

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

  report(phase: ProgressPhase, workload: Workload, message: string, forWaiter?: Workload): void {
    const reason = reasonOf(workload);
    this.emit({ type: "progress", progress: { phase, workload, message, reason, forWaiter } });
  }

  notify(type: Notice["type"], workload: Workload, message: string): void {
    const exitCode = (workload.end ?? workload.stop)?.exitCode ?? null;
    const reason = reasonOf(workload) ?? null;
    this.changes.notices.push({ type, workload, attempt: workload.attempts, reason, message, exitCode });
  }

  /** Adds to the attempt's record, once. */
  note(holder: Holder, note: string): void {
    const { notes = [] } = holder.lease;
    if (notes.includes(note)) return;
    holder.lease.notes = [...notes, note];
    this.save(holder);
    this.report("warning", holder, note);
  }

  announce(phase: ProgressPhase & Notice["type"], workload: Workload, message: string): void {
    this.report(phase, workload, message);
    this.notify(phase, workload, message);
  }

  /** The core's only kind of timer: returns true once `atMs` has come, and until then asks for a wake-up at it. */
  isDue(atMs: number): boolean {
    if (atMs <= this.nowMs) return true;
    this.wakeAtMs = Math.min(this.wakeAtMs, atMs);
    return false;
  }
}
