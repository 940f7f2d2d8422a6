/** Takes over what an earlier daemon left, and keeps the stored clocks fit for the next. */

import type { BacklogEntry } from "../state/backlog.js";
import { amountOf, CPU, isCard, MEMORY } from "../state/claim.js";
import type { EventOf, Orphan } from "../state/events.js";
import { modelFieldsOf } from "../state/model.js";
import { sensorsOf } from "../state/sensors.js";
import { holderOf, modelOf, nextFreeId } from "../state/state.js";
import type { Step } from "../state/step.js";
import { PLAIN_TASK } from "../state/task.js";
import { addHolder, addWaiter, transition } from "../state/transition.js";
import { type Holder, isHolder, isWaiter, type Waiter } from "../state/workload.js";
import { newLease } from "./grant.js";
import { callDriver } from "./parking.js";
import { dequeue, enqueue, finish, newWorkload } from "./queue.js";
import { readAgain } from "./sensors.js";
import { beginDrain, requestStop } from "./stop.js";
import { submittedWorkload } from "./tasks.js";

/** A busy model's idle clock is stored this often, and not with each request. */
const SAVE_PERIOD_MS = 15_000;

export function recover(step: Step, { workloads, backlog }: EventOf<"recovered">): void {
  const { state } = step;
  for (const workload of workloads) if (isHolder(workload)) recoverHolder(step, workload);
  const waiters = new Map(workloads.filter(isWaiter).map((waiter) => [waiter.id, waiter]));
  const unadmitted = new Set<number>();
  for (const job of backlog.flatMap(unadmittedJobsOf)) {
    unadmitted.add(job.id);
    if (!waiters.has(job.id)) waiters.set(job.id, job);
  }
  // In order of ID, so that each job finds those that it waits for.
  for (const waiter of [...waiters.values()].sort((a, b) => a.id - b.id))
    if (unadmitted.has(waiter.id)) addWaiter(state, waiter);
    else recoverWaiter(step, waiter);
  for (const entry of backlog) {
    state.backlog.entries.add(entry);
    state.backlog.lastNumber = entry.number;
    for (const id of entry.ids.slice(entry.done)) {
      const job = state.waiters.get(id);
      if (job) job.queue.pendingChanges += 1;
    }
  }
}

/** The jobs of a submission that the backlog has not got to. None can have ended, as that would wait its turn there. */
const unadmittedJobsOf = ({ change, ids, done }: BacklogEntry): Waiter[] =>
  change.type === "submit" ? ids.slice(done).map((_, nth) => submittedWorkload(change, done + nth)) : [];

/** A model's callers are gone, so it goes on waiting only if someone's work was ended for it. */
function recoverWaiter(step: Step, waiter: Waiter): void {
  const model = modelOf(step.state, waiter);
  const message = "The daemon died while it waited.";
  if (waiter.task) enqueue(step, waiter);
  else if (model && !model.waiter && waiter.queue.replacedWork) {
    if (!waiter.lease) Object.assign(waiter, modelFieldsOf(model));
    // The model keeps its place at the front of the queue, but no consent to end more work.
    enqueue(step, waiter).queue.committed = true;
  } else if (waiter.lease) dequeue(step, waiter, message);
  else finish(step, waiter, { reason: "lost", message, exitCode: null });
}

function recoverHolder(step: Step, holder: Holder): void {
  const { state, nowMs } = step;
  const { name, task, lease, phase } = holder;
  addHolder(state, holder);
  state.driverReportsOurPids ||= lease.driverReportsOurPids;
  // After a reboot the core's time comes from the wall clock, which may have been set back.
  const clock = lease.service ?? lease.idle;
  if (clock) clock.lastActiveAtMs = Math.min(clock.lastActiveAtMs, nowMs);
  // No one watched a session while the daemon was down, so it gets the time of a warning to show activity.
  if (lease.idle) {
    const graceMs = Math.min(state.settings.warnMs, task?.clocks?.idleMs ?? 0);
    lease.idle.keptUntilMs = Math.max(lease.idle.keptUntilMs, nowMs + graceMs);
  }
  if (holder.state !== "starting") lease.readyMark = readAgain(step, sensorsOf(holder.claim));
  const spec = modelOf(state, holder)?.spec;
  if ("transfer" in phase) phase.transfer = callDriver(step, holder, "inspect");
  if (task && phase.name === "suspended") phase.suspension.sinceMs = nowMs;
  if (phase.name === "draining") beginDrain(step, holder, phase.stop);
  // Waking an engine twice can crash it.
  else if (phase.name === "resuming")
    requestStop(step, holder, {
      reason: "lost",
      message: `${name} was stopped, as the daemon died while waking it.`,
    });
  // A model that was loading is probed as usual. `retireOutdated` stops one that the config no longer describes.
  else if (spec && spec.fingerprint === lease.fingerprint) {
    Object.assign(holder, { claim: spec.claim, pinned: spec.pinned });
    if (phase.name === "suspended") phase.suspension.sinceMs = nowMs;
    else if (phase.name === "running") step.emit({ type: "open", token: lease.token });
  }
}

/**
 * An orphan runs already, so it goes on the ledger whether it fits or not. A job or a session is left to finish. A
 * model can no longer be reached, so it is counted as a job until the barrier has ended it.
 */
export function adoptOrphan(step: Step, orphan: Orphan): void {
  const { state } = step;
  const { token, name, portions, devices, container, clocks, details } = orphan;
  if (holderOf(state, token)) return;
  const kind = orphan.kind === "session" ? "session" : "job";
  const onCards = portions.flatMap(({ pool, amount }) => (isCard(pool) ? amount : []));
  const workload = newWorkload(step, {
    kind,
    name,
    attempts: 1,
    claim: {
      gpus: devices.length,
      vram: onCards.length > 0 ? Math.max(...onCards) : null,
      selectors: [],
      memoryMib: amountOf(portions, MEMORY),
      centiCpus: amountOf(portions, CPU),
    },
    task: {
      ...PLAIN_TASK,
      submission: nextFreeId(state),
      start: "daemon",
      array: null,
      container,
      clocks: kind === "session" ? clocks : null,
    },
  });
  const lease = newLease(step, workload, { token, portions, devices });
  transition(step, workload, { name: "starting", lease });
  const holder = workload as Holder;
  step.changes.submissions.push({ id: holder.id, workloads: [holder], details, after: [] });
  step.emit({ type: "adopt", holder });
  step.note(
    holder,
    `It was found running in ${container.driver} with no record, and its size is taken from the container's labels.`,
  );
  if (orphan.kind === "model")
    requestStop(step, holder, {
      reason: "lost",
      message: `${name} was stopped, as no request can reach it.`,
    });
}

export function saveActivity(step: Step, holder: Holder): void {
  const { service } = holder.lease;
  if (!service || holder.stop) return;
  const activeAtMs = service.inFlight > 0 ? step.nowMs : service.lastActiveAtMs;
  if (activeAtMs - service.savedActiveAtMs < SAVE_PERIOD_MS) return;
  service.savedActiveAtMs = activeAtMs;
  step.save(holder);
}
