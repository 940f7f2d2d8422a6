/** Changes the terms of work that has been submitted. */

import { formatDuration } from "../../common/format.js";
import { sum } from "../../common/numbers.js";
import type { Problem } from "../../common/problem.js";
import { ledgerOf } from "../ledger/ledger.js";
import { admissionOf, isTemporary } from "../policy/admission.js";
import { isQueuedJob } from "../state/backlog.js";
import { type Claim, resized } from "../state/claim.js";
import type { EventOf } from "../state/events.js";
import type { Lease } from "../state/lease.js";
import { sensorsOf } from "../state/sensors.js";
import { liveWorkload } from "../state/state.js";
import type { Step } from "../state/step.js";
import type { TermChanges } from "../state/submission.js";
import { idOf, nameOf, type Workload } from "../state/workload.js";
import { readAgain } from "./sensors.js";

/** Changes the terms of a live workload. A waiter's terms decide its lane. */
export function amend(step: Step, id: number, change: (workload: Workload) => void): void {
  const { state } = step;
  const [workload, waiter] = [liveWorkload(state, id), state.waiters.get(id)];
  if (!workload) return;
  if (waiter) state.lanes.leave(waiter);
  change(workload);
  if (waiter) state.lanes.join(waiter);
  step.save(workload);
}

/** Changes all the workloads that the changes can apply to, or none if any change is refused. */
export function update(step: Step, { caller, ids, changes }: EventOf<"update">): void {
  const live = ids.flatMap((id) => liveWorkload(step.state, id) ?? []);
  // Some of an array's jobs run already, which is no reason not to hold or resize the rest.
  const workloads = live.filter((one) => !mismatchOf(one, changes));
  const claims = newClaims(workloads, changes);
  const problem =
    workloads.length === 0
      ? (live[0] && mismatchOf(live[0], changes)) || NOTHING_LIVE
      : (backlogProblem(step, workloads) ??
        sizeProblem(step, workloads, claims) ??
        timeProblem(step, workloads, changes));
  step.emit(problem ? { type: "refuse", caller, problem } : { type: "updated", caller, workloads });
  if (problem) return;
  step.defer({ type: "update", changes }, workloads.filter(isQueuedJob));
  const others = workloads.filter((one) => !isQueuedJob(one));
  applyUpdate(step, others, changes);
}

export function applyUpdate(step: Step, workloads: Workload[], changes: TermChanges): void {
  const claims = newClaims(workloads, changes);
  for (const { id, claim } of workloads)
    amend(step, id, (workload) => apply(step, workload, changes, claims.get(claim)));
}

const NOTHING_LIVE: Problem = {
  code: "not_live",
  message: "None of the named workloads is queued or running.",
  hint: "Queue it again with `hotdesk rerun`, which takes a new size and time too.",
};

/** Twice what the queue can hold. */
const MAX_PENDING_CHANGES = 200_000;

function backlogProblem({ state }: Step, workloads: Workload[]): Problem | undefined {
  const pending = sum(state.backlog.entries, ({ ids, done }) => ids.length - done);
  if (pending + workloads.length <= MAX_PENDING_CHANGES) return undefined;
  return {
    code: "queue_full",
    message: `hotdesk is still making ${pending} earlier changes to queued jobs, and accepts at most ${MAX_PENDING_CHANGES}.`,
    hint: "Try again in a few seconds.",
    retryAfterMs: 5000,
  };
}

const invalid = (message: string, hint: string): Problem => ({ code: "invalid_request", message, hint });

/** Why the changes do not apply to this workload. */
function mismatchOf(workload: Workload, changes: TermChanges): Problem | undefined {
  const { isHeld, size, timeLimitMs, arrayLimit } = changes;
  const { kind, task, lease } = workload;
  const isForJobs = [isHeld, size, timeLimitMs, arrayLimit].some((change) => change !== undefined);
  if (isForJobs && (kind !== "job" || task?.adopted))
    return invalid(
      `${nameOf(workload)} is not a job that hotdesk starts, so only its priority can be changed.`,
      "`hotdesk extend` keeps a session or a reservation for longer.",
    );
  if (lease && (isHeld !== undefined || size))
    return invalid(
      `${nameOf(workload)} has started, and only a queued job can be held, released or resized.`,
      size
        ? `Stop it, and give the new size to \`hotdesk rerun ${idOf(workload)}\`.`
        : "`hotdesk park` and `hotdesk unpark` take a running job off its GPU and back.",
    );
  if (arrayLimit !== undefined && !task?.array)
    return invalid(`${nameOf(workload)} is not part of an array.`, "Leave out --array-limit.");
  return undefined;
}

/** An array's jobs share one claim, and those that are changed together go on sharing one. */
function newClaims(workloads: Workload[], { size }: TermChanges): Map<Claim, Claim> {
  const claims = new Map<Claim, Claim>();
  for (const { claim } of workloads) if (size && !claims.has(claim)) claims.set(claim, resized(claim, size));
  return claims;
}

function sizeProblem(step: Step, workloads: Workload[], claims: Map<Claim, Claim>): Problem | undefined {
  const { state, nowMs } = step;
  const checked = new Set<string>();
  let last: Workload | undefined;
  for (const workload of workloads) {
    const { kind, name, owner, project, task, claim: old } = workload;
    // The jobs of an array come in a row, and making the key for each would take long.
    if (last?.claim === old && last.task?.submission === task?.submission) continue;
    last = workload;
    const claim = claims.get(old);
    const key = claim && JSON.stringify([claim, owner, project, task?.needs]);
    if (!claim || !key || checked.has(key)) continue;
    checked.add(key);
    const { problems } = admissionOf(
      state,
      ledgerOf(state),
      { kind, name, owner, project, task, claim },
      nowMs,
    );
    const refusal = problems.find((problem) => !isTemporary(state, problem));
    if (refusal) return refusal;
  }
  return undefined;
}

/** A job's time limit does not count the time that it was parked. */
const endAfter = (lease: Lease, limitMs: number): number =>
  lease.grantedAtMs + (lease.parking?.totalMs ?? 0) + limitMs;

function timeProblem({ nowMs }: Step, workloads: Workload[], { timeLimitMs }: TermChanges) {
  if (timeLimitMs == null) return undefined;
  const limit = formatDuration(timeLimitMs);
  const isOver = ({ lease, parked }: Workload) =>
    lease && endAfter(lease, timeLimitMs) <= (parked?.atMs ?? nowMs);
  const over = workloads.find(isOver);
  if (over)
    return invalid(
      `${nameOf(over)} has run for more than ${limit} already, so that limit would stop it at once.`,
      "Give a longer time, or stop it with `hotdesk stop`.",
    );
  const warned = workloads.find(({ task }) => (task?.warningSignal?.beforeMs ?? 0) >= timeLimitMs);
  return (
    warned &&
    invalid(
      `With a limit of ${limit}, ${nameOf(warned)} would get its --signal as it starts.`,
      "Give a time that is longer than that of its --signal.",
    )
  );
}

function apply(step: Step, workload: Workload, changes: TermChanges, claim: Claim | undefined): void {
  const { priority, isHeld, stated, timeLimitMs, arrayLimit } = changes;
  const { task, lease, queue } = workload;
  if (priority !== undefined) workload.priority = priority;
  if (!task) return;
  if (claim) {
    workload.claim = claim;
    task.restated = { ...task.restated, ...stated };
  }
  if (isHeld !== undefined) {
    // Time in a hold does not raise a job's rank, as time in the queue does.
    if (task.isHeld && !isHeld) workload.queuedAtMs = step.nowMs;
    task.isHeld = isHeld;
  }
  if (queue && (claim || isHeld)) {
    queue.committed = false;
    queue.mark = readAgain(step, sensorsOf(workload.claim));
  }
  if (timeLimitMs !== undefined) {
    task.timeLimitMs = timeLimitMs;
    if (lease) lease.endsAtMs = timeLimitMs === null ? null : endAfter(lease, timeLimitMs);
  }
  if (arrayLimit !== undefined && task.array) task.array = { ...task.array, limit: arrayLimit };
}
