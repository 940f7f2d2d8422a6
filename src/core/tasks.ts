/** The life of a job, a session or a reservation: submitted, started, exited, and perhaps queued again. */

import { describeExit, describeMemoryKill, KILLED } from "../common/format.js";
import type { Problem } from "../common/problem.js";
import { describeStop, requestStop } from "./barrier.js";
import { capProblem } from "./caps.js";
import type { Claim } from "./claim.js";
import { describeClaim } from "./demand.js";
import type { EventOf, Submission } from "./events.js";
import { readAgain } from "./gauges.js";
import { ledgerOf } from "./ledger.js";
import { addNestedRun, fitsWithin } from "./nested.js";
import { QueueOrder } from "./order.js";
import { dependencyFailed, enqueue, finish, newWorkload, sensorsOf } from "./queue.js";
import { SHUTTING_DOWN } from "./refusal.js";
import { ancestorsOf, hasLastingFault, liveWorkload } from "./state.js";
import type { Step } from "./step.js";
import { resourceRequestOf } from "./wish.js";
import {
  type Holder,
  nameOf,
  ownerKey,
  RETRIED,
  type StopRequest,
  satisfiesAfter,
  type Task,
  type Workload,
} from "./workload.js";
import { canBePreempted } from "./yielding.js";

const MAX_QUEUED = 100_000;
const MAX_QUEUED_OF_USER = 20_000;

export function submit(step: Step, caller: number, submission: Submission): void {
  const { state } = step;
  const { kind, name, claim, owner, project, priority, array, withinParent } = submission;
  const [parent] = ancestorsOf(state, submission.task);
  const within = parent !== undefined && withinParent !== null && fitsWithin(state, parent, withinParent);
  const isSame = (other: Workload) =>
    other.kind === "reservation" &&
    other.name === name &&
    ownerKey(other) === ownerKey(submission) &&
    !other.stop;
  const existing = within
    ? parent
    : kind === "reservation"
      ? [...state.holders, ...state.lanes.heads()].find(isSame)
      : undefined;
  const problem = within
    ? addNestedRun(step, parent, withinParent, submission.task.onConflict)
    : existing
      ? mismatchOf(existing, claim)
      : refusalOf(step, submission);
  if (problem) step.emit({ type: "refuse", caller, problem });
  else if (existing) step.emit({ type: "accept", caller, workloads: [existing], within });
  if (problem || existing) return;

  // One that is no longer live has ended in this very step, or the submission would have said so.
  const named = new Set(submission.task.after);
  const changed = named.size > 0 ? [...step.changes.workloads] : [];
  const failedNow = changed.filter(({ id, end }) => end && !satisfiesAfter(end.reason) && named.has(id));
  const [failed] = [...submission.failedAfter, ...failedNow.map(({ id }) => id)];
  const after = submission.task.after.filter((id) => liveWorkload(state, id));
  const id = state.nextId;
  const terms: Task = Object.assign({ submission: id, array: null }, submission.task, { after });
  const workloads = (array?.indices ?? [null]).map((index) => {
    const task = { ...terms };
    if (array && index !== null) task.array = { index, limit: array.limit };
    const workload = newWorkload(step, {
      kind,
      name: index === null ? name : `${name}[${index}]`,
      claim,
      owner,
      project,
      priority,
      task,
    });
    if (failed === undefined) {
      enqueue(step, workload, task.onConflict === "replace" ? caller : 0);
      step.notify("queued", workload, `${workload.name} is queued.`);
    } else finish(step, workload, dependencyFailed(workload, `${failed}`));
    return workload;
  });
  step.changes.submissions.push({ id, details: submission.details, after });
  step.emit({ type: "accept", caller, workloads, within: false });
  const [first] = workloads;
  const more = workloads.length > 1 ? `, with ${workloads.length - 1} more of its array` : "";
  if (first)
    step.report(
      first.end ? "cancelled" : "queued",
      first,
      first.end?.message ?? `${first.name} is queued${more}.`,
    );
}

function mismatchOf(existing: Workload, claim: Claim): Problem | undefined {
  if (JSON.stringify(existing.claim) === JSON.stringify(claim)) return undefined;
  const message = `${nameOf(existing)} is reserved already, with another size: ${describeClaim(existing.claim)}.`;
  return {
    code: "invalid_request",
    message,
    hint: `Release it with \`hotdesk stop ${existing.id}\`, or choose another name.`,
  };
}

const queueFull = (message: string): Problem => ({
  code: "queue_full",
  message,
  hint: "Wait for some to run, or cancel some with `hotdesk stop --queued`.",
  retryAfterMs: 60_000,
});

function refusalOf({ state, nowMs }: Step, submission: Submission): Problem | undefined {
  const { name, project, task, array } = submission;
  if (state.shuttingDown) return SHUTTING_DOWN;
  if (state.machineFault?.code === "storage_failed") return state.machineFault;
  const wanted = array?.indices.length ?? 1;
  if (state.waiters.size + wanted > MAX_QUEUED)
    return queueFull(`The queue holds ${state.waiters.size} of at most ${MAX_QUEUED}.`);
  if (task.limitedTo !== undefined && state.waiters.size + wanted > MAX_QUEUED_OF_USER) {
    const own = [...state.waiters.values()].filter((one) => ownerKey(one) === task.limitedTo).length;
    const message = `${submission.owner} has ${own} in the queue, of at most ${MAX_QUEUED_OF_USER}.`;
    if (own + wanted > MAX_QUEUED_OF_USER) return queueFull(message);
  }
  const ledger = ledgerOf(state);
  const resolved = resourceRequestOf(
    state,
    ledger,
    submission,
    { forced: task.onConflict === "best_effort" },
    nowMs,
  );
  if (resolved === "unverifiable") {
    if (!hasLastingFault(state)) return undefined;
    const message = `${name} needs a GPU, and the GPUs cannot be read. ${state.faults.map((fault) => fault.message).join(" ")}`;
    return { code: "gpu_unverifiable", message, hint: "Mend the GPU driver, which may take a reboot." };
  }
  if ("problem" in resolved && resolved.problem.code !== "paused") return resolved.problem;
  // The leases that it comes from will not end before it does.
  const ancestors = ancestorsOf(state, task);
  if (task.adopted) return undefined;
  const pastCap = capProblem(state, submission, ancestors);
  if (pastCap) return pastCap;
  const above = ancestors.filter((holder) => holder.project === project);
  if (!new QueueOrder(state, ledger, nowMs).passesHostShare(submission, above)) return undefined;
  const message = `${name}${above.length > 0 ? ", with the lease that it was started from," : " alone"} is more than the hostShare of the project ${project}.`;
  return { code: "never_fits", message, hint: "Ask for less, or raise that `hostShare` in the config." };
}

export function noteStarted(step: Step, holder: Holder): void {
  if (holder.state !== "starting") return;
  holder.state = "running";
  holder.lease.readyMark = readAgain(step, sensorsOf(holder.claim));
  step.save(holder);
  step.announce(
    "ready",
    holder,
    `${holder.name} ${holder.kind === "reservation" ? "is granted" : "is running"}.`,
  );
}

export function noteExit(step: Step, holder: Holder, { exitCode, memoryKill }: EventOf<"exited">): void {
  const { name, task, lease } = holder;
  if (memoryKill) {
    const message = describeMemoryKill(name, memoryKill, task ? "--memory" : "`memory`");
    requestStop(step, holder, {
      reason: "oom_killed",
      message,
      exitCode: typeof exitCode === "number" ? exitCode : KILLED,
    });
  } else if (
    task?.warningSignal &&
    lease.signalledForMs !== undefined &&
    exitCode === 128 + task.warningSignal.number
  ) {
    const message = `near its time limit, by the ${task.warningSignal.name} of its --signal, which it does not handle`;
    requestStop(step, holder, { reason: "time_limit_exceeded", message, exitCode });
  } else if (typeof exitCode === "number") {
    requestStop(step, holder, {
      reason: exitCode === 0 ? "completed" : "failed",
      message: `${name} ${describeExit(exitCode)}.`,
      exitCode,
    });
  } else if (exitCode === "unstarted") {
    requestStop(step, holder, {
      reason: "lost",
      message: `${name} was not started after all.`,
      unstarted: true,
    });
  } else if (exitCode === "rebooted") {
    requestStop(step, holder, { reason: "lost", message: `${name} was running when the machine went down.` });
  } else if (task?.start === "none") {
    requestStop(step, holder, {
      reason: task.adopted ? "unknown" : "completed",
      message: `The process of ${name} has ended. hotdesk did not start it, so whether it succeeded is not known.`,
    });
  } else {
    const message = `${name} is gone and left no exit code: it was killed outright, or the database is a backup from before its end.`;
    requestStop(step, holder, { reason: "lost", message, drain: false });
  }
}

/** Puts a task whose lease has ended back in the queue, if it has another attempt coming. */
export function requeue(step: Step, holder: Holder, stop: StopRequest): boolean {
  const { task } = holder;
  if (!task || stop.explicit) return false;
  const preempted = stop.reason === "evicted" && canBePreempted(holder);
  const retried = !stop.unstarted && RETRIED.includes(stop.reason) && task.retriesLeft > 0;
  if (!preempted && !retried && !stop.unstarted) return false;
  if (preempted) task.preemptions += 1;
  if (retried) task.retriesLeft -= 1;
  if (!stop.unstarted)
    step.notify("requeued", holder, `${describeStop(holder.name, stop)} It is queued again.`);
  task.onConflict = task.freeRoomOnly ? "fail" : "wait";
  delete holder.replacedWork;
  const workload: Workload = holder;
  delete workload.lease;
  delete workload.stop;
  workload.queuedAtMs = step.nowMs;
  enqueue(step, workload);
  step.report("queued", workload, `${workload.name} is queued again.`);
  return true;
}
