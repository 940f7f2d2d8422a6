import type { BacklogEntry, JobChange } from "./backlog.js";
import { type Changes, type Effect, type Notice, noChanges, type ProgressPhase } from "./effects.js";
import type { State } from "./state.js";
import type { Holder, Waiter, Workload } from "./workload.js";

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
  /** How many more jobs the backlog may change in this turn. */
  jobsLeft: number;
  /** How many more it may change for entries that are behind an older one. */
  jobsLeftOutOfTurn: number;
  /** The new entries of the backlog that have not yet been looked at. */
  readonly deferred: BacklogEntry[] = [];

  constructor(
    readonly state: State,
    readonly nowMs: number,
  ) {
    this.jobsLeft = this.jobsLeftOutOfTurn = state.backlog.jobsPerTurn;
  }

  emit(effect: Effect): void {
    this.effects.push(effect);
    this.moved = true;
  }

  save(workload: Workload): void {
    this.changes.workloads.add(workload);
    this.moved = true;
  }

  /** Puts a change to queued jobs on the backlog. A small one is still made in this turn, before the next event. */
  defer(change: JobChange, jobs: Waiter[]): void {
    if (jobs.length === 0) return;
    const { backlog } = this.state;
    const ids = jobs.map(({ id, queue }) => {
      queue.pendingChanges += 1;
      return id;
    });
    const entry = { number: ++backlog.lastNumber, change, ids, done: 0 };
    backlog.entries.add(entry);
    this.changes.backlog.add(entry);
    this.deferred.push(entry);
    this.moved = true;
  }

  report(phase: ProgressPhase, workload: Workload, message: string, forWaiter?: Workload): void {
    const reason = reasonOf(workload);
    this.emit({ type: "progress", progress: { phase, workload, message, reason, forWaiter } });
  }

  notify(type: Notice["type"], workload: Workload, message: string, arraySize?: number): void {
    const exitCode = (workload.end ?? workload.stop)?.exitCode ?? null;
    const reason = reasonOf(workload) ?? null;
    const attempt = workload.attempts;
    this.changes.notices.push({ type, workload, attempt, reason, message, exitCode, arraySize });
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
