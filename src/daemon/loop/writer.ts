/** The single writer: events in, through the core, to the store, and only then out as effects. `deferral.ts` has the one exception. */

import { messageOf, type Problem } from "../../common/problem.js";
import {
  advance,
  type Changes,
  type Effect,
  type Event,
  type State,
  type Workload,
} from "../../core/index.js";
import { storageProblem } from "../machine/faults.js";
import { canWait } from "./deferral.js";

const RESAVE_MS = 1000;
/** The longest that changes which can wait are kept back, to share a later turn's commit. */
const DEFER_MS = 50;
/** How long nothing is started after a launch has met a fault of the machine. */
const HOLD_OFF_MS = 5000;

/** The driver's calls that a later daemon has to know of, and the state that a workload stays in without each. */
const STATE_BEFORE = { lock: "running", checkpoint: "locked", restore: "checkpointed" } as const;

export interface World {
  /** The backends' activity since the last turn. */
  takeActivity(): Event[];
  /** Why the disk has too little room for new work, if it has. */
  shortage(): string | undefined;
  commit(changes: Changes): void;
  carryOut(effect: Effect): void;
  warn(message: string): void;
}

/** The writer has no timer or clock of its own, so that the simulator can drive it. */
export class Writer {
  private pending: Event[] = [];
  private unsaved: { changes: Changes; fault: Problem } | undefined;
  private deferred: { changes: Changes; untilMs: number } | undefined;
  private retryAtMs = 0;
  private heldOff: { untilMs: number; fault: Problem } | undefined;
  /** Releases that wait for a commit, as they delete the exit file, the only record of an attempt's end. */
  private unreleased: Effect[] = [];
  /** Workloads submitted in a turn whose write failed. No event is sent about them. */
  private readonly refused = new WeakSet<Workload>();

  constructor(
    readonly state: State,
    private readonly world: World,
  ) {}

  send(event: Event): void {
    this.pending.push(event);
  }

  unsavedWorkload(id: number): Workload | undefined {
    for (const workload of this.unsaved?.changes.workloads ?? []) if (workload.id === id) return workload;
    return undefined;
  }

  /** Starts nothing for a while, after a launch has met a fault of the machine. */
  holdOff(fault: Problem, nowMs: number): void {
    this.heldOff = { untilMs: nowMs + HOLD_OFF_MS, fault };
  }

  /** Returns the time of the next turn, if no event comes first. */
  turn(nowMs: number): number {
    const events = [...this.faultEvents(nowMs), ...this.world.takeActivity(), ...this.pending];
    this.pending = [];
    const { changes, effects, wakeAtMs, didNotConverge } = advance(this.state, events, nowMs);
    if (didNotConverge)
      this.world.warn("The scheduler did not settle on a plan. Please report this, with this log.");
    const hadFailed = this.unsaved !== undefined;
    this.store(events, changes, effects, nowMs);
    for (const effect of [...this.unreleased.splice(0), ...effects]) this.carryOut(effect);
    if (this.pending.length > 0 || hadFailed !== (this.unsaved !== undefined)) return nowMs;
    return Math.min(
      wakeAtMs,
      this.deferred?.untilMs ?? Infinity,
      this.state.machineFault ? nowMs + RESAVE_MS : Infinity,
    );
  }

  /** Stores what has been kept back. */
  flush(): void {
    if (this.deferred) this.save(this.deferred.changes);
    this.deferred = undefined;
  }

  private store(events: Event[], changes: Changes, effects: Effect[], nowMs: number): void {
    const { deferred, unsaved } = this;
    // The backlog asks for turn after turn, and each would try the whole of what is unsaved again.
    if (unsaved && events.length === 0 && changes.backlog.size > 0 && nowMs < this.retryAtMs) {
      addTo(unsaved.changes, changes);
      return;
    }
    const untilMs = deferred?.untilMs ?? nowMs + DEFER_MS;
    const all = deferred ? addTo(deferred.changes, changes) : changes;
    const waits = !unsaved && nowMs < untilMs && !isEmpty(all) && canWait(events, changes, effects);
    this.deferred = waits ? { changes: all, untilMs } : undefined;
    this.retryAtMs = nowMs + RESAVE_MS;
    if (!waits) this.save(all);
  }

  private faultEvents(nowMs: number): Event[] {
    if (this.heldOff && nowMs >= this.heldOff.untilMs) this.heldOff = undefined;
    const shortage = this.world.shortage();
    const fault = (this.unsaved ?? this.heldOff)?.fault ?? (shortage ? storageProblem(shortage) : null);
    if (fault?.message === this.state.machineFault?.message) return [];
    if (fault && !this.state.machineFault) this.world.warn(fault.message);
    return [{ type: "machine_fault", fault }];
  }

  /** While changes are unsaved, nothing is started or accepted, as a crash would lose track of it. */
  private carryOut(effect: Effect): void {
    const fault = this.unsaved?.fault;
    if (fault && effect.type === "launch") {
      this.send({ type: "exited", token: effect.holder.lease.token, exitCode: "unstarted" });
    } else if (fault && effect.type === "resume") {
      this.send({ type: "failed", token: effect.holder.lease.token, message: fault.message });
    } else if (fault && effect.type === "suspend") {
      this.send({ type: "suspended", token: effect.token, failure: "that could not be stored" });
    } else if (fault && effect.type === "checkpoint_call" && effect.call in STATE_BEFORE) {
      const result = {
        state: STATE_BEFORE[effect.call as keyof typeof STATE_BEFORE],
        failure: "that could not be stored",
      };
      this.send({ type: "checkpoint_result", token: effect.holder.lease.token, result });
    } else if (fault && effect.type === "accept" && !effect.within) {
      this.world.carryOut({ type: "refuse", caller: effect.caller, problem: fault });
    } else if (fault && effect.type === "released") this.unreleased.push(effect);
    else this.world.carryOut(effect);
  }

  /** Changes that could not be written are kept, and go out with a later turn's. */
  private save(latest: Changes): void {
    const changes = this.unsaved ? addTo(this.unsaved.changes, latest) : latest;
    changes.notices = changes.notices.filter(({ workload }) => !this.refused.has(workload));
    if (isEmpty(changes)) return;
    try {
      this.world.commit(changes);
      this.unsaved = undefined;
    } catch (error) {
      const refused = changes.submissions.flatMap(({ workloads }) => workloads);
      for (const workload of refused) this.refused.add(workload);
      const message = "as its submission could not be stored";
      if (refused.length > 0)
        this.send({ type: "stop", ids: refused.map(({ id }) => id), drain: false, message });
      this.unsaved = { changes: { ...changes, submissions: [] }, fault: storageProblem(messageOf(error)) };
    }
  }
}

const isEmpty = ({ workloads, sizes, notices, backlog, pauses }: Changes): boolean =>
  workloads.size + sizes.size + notices.length + backlog.size === 0 && !pauses;

/** Returns `earlier`, which has no submissions of its own: one that is not stored at once is refused. */
function addTo(earlier: Changes, later: Changes): Changes {
  for (const workload of later.workloads) earlier.workloads.add(workload);
  for (const entry of later.backlog) earlier.backlog.add(entry);
  for (const [model, size] of later.sizes) earlier.sizes.set(model, size);
  for (const attempt of later.attempts) earlier.attempts.push(attempt);
  for (const notice of later.notices) earlier.notices.push(notice);
  earlier.submissions = later.submissions;
  if (later.pauses) earlier.pauses = later.pauses;
  return earlier;
}
