/** Takes over what an earlier daemon left, and keeps the stored clocks fit for the next. */

import { requestStop } from "./barrier.js";
import { amountOf, CPU, isCard, MEMORY } from "./claim.js";
import type { Orphan } from "./events.js";
import { readAgain } from "./gauges.js";
import { newLease } from "./grant.js";
import { exclusionsOf } from "./models.js";
import { enqueue, finish, newWorkload, sensorsOf } from "./queue.js";
import { holderOf, modelOf } from "./state.js";
import type { Step } from "./step.js";
import { type Holder, isHolder, PLAIN_TASK, type Workload } from "./workload.js";

/** A busy model's idle clock is stored this often, and not with each request. */
const SAVE_PERIOD_MS = 15_000;

export function recover(step: Step, workloads: Workload[]): void {
  for (const workload of workloads) {
    const model = modelOf(step.state, workload);
    if (isHolder(workload)) recoverHolder(step, workload);
    else if (workload.task) enqueue(step, workload);
    else if (model && workload.replacedWork) {
      model.waiter = enqueue(
        step,
        Object.assign(workload, {
          claim: model.spec.claim,
          pinned: model.spec.pinned,
          exclusions: exclusionsOf(model.spec),
        }),
      );
      // It keeps its place at the front, but no consent to end more work.
      model.waiter.queue.committed = true;
    } else
      finish(step, workload, { reason: "lost", message: "The daemon died while it waited.", exitCode: null });
  }
}

function recoverHolder(step: Step, holder: Holder): void {
  const { state, nowMs } = step;
  const { task, stop, lease } = holder;
  const model = modelOf(state, holder);
  state.holders.add(holder);
  state.driverReportsOurPids ||= lease.driverReportsOurPids;
  if (model) model.holder = holder;
  // A reboot takes its time from the wall clock, which may have been set back.
  const clock = lease.service ?? lease.idle;
  if (clock) clock.lastActiveAtMs = Math.min(clock.lastActiveAtMs, nowMs);
  // No one watched it while the daemon was down, so it gets the time of a warning to show life.
  if (lease.idle) {
    const graceMs = Math.min(state.settings.warnMs, task?.clocks?.idleMs ?? 0);
    lease.idle.keptUntilMs = Math.max(lease.idle.keptUntilMs, nowMs + graceMs);
  }
  if (holder.state !== "starting") lease.readyMark = readAgain(step, sensorsOf(holder.claim));
  if (stop) {
    delete holder.stop;
    requestStop(step, holder, { ...stop, drain: false });
  } else if (lease.slumber?.phase === "waking") {
    // To wake an engine twice can crash it.
    requestStop(step, holder, {
      reason: "lost",
      message: `${holder.name} was stopped, as the daemon died while waking it.`,
    });
  } else if (!task) adoptModel(step, holder);
}

/** One that was loading is probed as usual. One that the config no longer describes is retired by rule. */
function adoptModel(step: Step, holder: Holder): void {
  const { lease } = holder;
  const spec = modelOf(step.state, holder)?.spec;
  if (!spec || spec.fingerprint !== lease.fingerprint) return;
  Object.assign(holder, { claim: spec.claim, pinned: spec.pinned });
  if (lease.slumber) lease.slumber.sinceMs = step.nowMs;
  else if (lease.service) step.emit({ type: "open", token: lease.token });
}

/**
 * It goes on the ledger whether it fits or not, as it runs already. A job or a session is left to
 * finish. A model can no longer be reached, so it is counted as a job until the barrier has ended it.
 */
export function adoptOrphan(step: Step, orphan: Orphan): void {
  const { state } = step;
  const { token, name, portions, devices, container, clocks, details } = orphan;
  if (holderOf(state, token)) return;
  const kind = orphan.kind === "session" ? "session" : "job";
  const onCards = portions.flatMap(({ pool, amount }) => (isCard(pool) ? amount : []));
  const workload = newWorkload(step, {
    ...{ kind, name, attempts: 1 },
    claim: {
      gpus: devices.length,
      vram: onCards.length > 0 ? Math.max(...onCards) : null,
      selectors: [],
      memoryMib: amountOf(portions, MEMORY),
      centiCpus: amountOf(portions, CPU),
    },
    task: {
      ...PLAIN_TASK,
      ...{ submission: state.nextId, start: "daemon", array: null, container },
      clocks: kind === "session" ? clocks : null,
    },
  });
  const lease = newLease(step, workload, { token, portions, devices });
  const holder: Holder = Object.assign(workload, { lease, state: "starting" as const });
  state.holders.add(holder);
  step.changes.submissions.push({ id: holder.id, details, after: [] });
  step.emit({ type: "adopt", holder });
  step.note(
    holder,
    `It was found running in ${container.driver} with no record, and is counted by its labels.`,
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
