/** The lifecycle's legal moves, and the one function that makes them. */

import { assert } from "../../common/problem.js";
import { liveWorkload, modelOf, type State } from "./state.js";
import type { Step } from "./step.js";
import { type Holder, isHolder, isWaiter, type Phase, type Waiter, type Workload } from "./workload.js";

/** A phase follows itself when the workload joins or leaves the queue, or when a new stop request replaces the old. */
export const NEXT_PHASES: Record<Phase["name"], readonly Phase["name"][]> = {
  queued: ["starting", "ended"],
  starting: ["running", "draining"],
  running: ["draining", "parking"],
  draining: ["draining", "running", "suspending", "parking", "stopping"],
  suspending: ["suspending", "suspended", "draining"],
  suspended: ["suspended", "resuming", "unparking", "draining"],
  resuming: ["running", "draining"],
  parking: ["parking", "suspended", "running", "draining"],
  unparking: ["running", "suspended", "draining"],
  stopping: ["stuck", "releasing"],
  stuck: ["stuck", "releasing"],
  releasing: ["queued", "ended"],
  ended: [],
};

/** Changes the workload's phase, keeps the state's indexes in step, and records the change for the store. */
export function transition(step: Step, workload: Workload, next: Phase): void {
  const { state } = step;
  const from = workload.phase.name;
  assert(
    NEXT_PHASES[from].includes(next.name),
    `workload ${workload.id} may go from ${from} to ${next.name}`,
  );
  const leavesQueue = isWaiter(workload) && !("queue" in next && next.queue === workload.queue);
  if (leavesQueue) removeWaiter(state, workload);
  const hadLease = isHolder(workload);
  (workload as { phase: Phase }).phase = next;
  if (!isHolder(workload)) removeHolder(state, workload);
  else if (!hadLease) addHolder(state, workload);
  // The next daemon would start a teardown from its drain, so the later steps alone are not worth a write to the disk.
  const isLaterStep = next.name === "stopping" || next.name === "releasing" || from === "stuck";
  if (leavesQueue || !isLaterStep) step.save(workload);
}

export function addHolder(state: State, holder: Holder): void {
  const model = modelOf(state, holder);
  assert(!model?.holder, `the model of workload ${holder.id} has no other lease`);
  if (model) model.holder = holder;
  state.holders.add(holder);
}

function removeHolder(state: State, workload: Workload): void {
  const model = modelOf(state, workload);
  if (model?.holder === workload) model.holder = undefined;
  state.holders.delete(workload as Holder);
}

/** The planner sees the waiter only once it has joined its lane too. */
export function addWaiter(state: State, waiter: Waiter): void {
  const model = modelOf(state, waiter);
  assert(!model?.waiter && !state.waiters.has(waiter.id), `workload ${waiter.id} is queued only once`);
  if (model) model.waiter = waiter;
  state.waiters.set(waiter.id, waiter);
  state.dependencies.join(waiter, (id) => liveWorkload(state, id) !== undefined);
}

function removeWaiter(state: State, waiter: Waiter): void {
  const model = modelOf(state, waiter);
  if (model?.waiter === waiter) model.waiter = undefined;
  state.waiters.delete(waiter.id);
  state.lanes.leave(waiter);
  state.dependencies.leave(waiter);
}

/** Runs at the end of each turn, before the commit. Its cost grows with the turn's changes, not with the queue. */
export function assertIndexed({ state, changes }: Step): void {
  for (const workload of changes.workloads) {
    const { id } = workload;
    assert(isWaiter(workload) === state.waiters.has(id), `workload ${id} waits only with a queue entry`);
    assert(
      isHolder(workload) === state.holders.has(workload as Holder),
      `the ledger has the lease of ${id}, if any`,
    );
    assert(id < state.nextId, `the ID ${id} will not be given out again`);
  }
}
