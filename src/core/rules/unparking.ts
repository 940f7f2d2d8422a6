/** When a parked workload asks for its room back, and what it is granted. */

import { assert } from "../../common/problem.js";
import { amountOf, isCard } from "../state/claim.js";
import type { GrantTerms } from "../state/lease.js";
import { liveWorkload } from "../state/state.js";
import type { Step } from "../state/step.js";
import { transition } from "../state/transition.js";
import { type Holder, isWaiter } from "../state/workload.js";
import { callDriver, ensureParkingRecord } from "./parking.js";
import { dequeue } from "./queue.js";
import { queueToResume } from "./suspension.js";

/** `hotdesk unpark`, which for a session counts as activity. */
export function noteUnpark(step: Step, id: number): void {
  const holder = liveWorkload(step.state, id);
  if (!holder?.lease?.parking) return;
  const { parking, idle } = holder.lease;
  if (parking.awaitsUnpark) Object.assign(parking, { awaitsUnpark: false, waitingSinceMs: step.nowMs });
  if (idle) idle.lastActiveAtMs = step.nowMs;
  step.save(holder);
}

/** A parked job asks to return at once. So does a session, unless it was parked for being idle and still is. */
export function queueToReturn(step: Step, holder: Holder): void {
  const { phase, lease, task, parked } = holder;
  if (!task || !parked || phase.name !== "suspended" || !phase.suspension.isSettled) return;
  const isInUse = lease.idle !== undefined && lease.idle.lastActiveAtMs > parked.atMs;
  const isStillIdle = phase.suspension.reason === "session_idle_timeout" && !isInUse;
  if (!step.state.shuttingDown && (lease.parking?.awaitsUnpark || isStillIdle)) {
    if (isWaiter(holder)) dequeue(step, holder, "");
    return;
  }
  // A waiter has no hold until the readings reach its mark, and queued jobs could take its room meanwhile.
  if (!isWaiter(holder)) queueToResume(step, holder).queue.mark = { gpu: 0, host: 0, sessions: 0 };
  if (holder.queue) holder.queue.isUnattended = !isInUse;
  if (isInUse && !parked.stopsIdleClock) {
    parked.stopsIdleClock = true;
    step.save(holder);
  }
}

/** Gives a parked workload its room back. The restore follows once the card has been read again. */
export function beginUnparking(step: Step, holder: Holder, terms: GrantTerms): void {
  const { phase, lease, queue, parked } = holder;
  assert(phase.name === "suspended" && parked, `workload ${holder.id} is parked when it is unparked`);
  const { state, nowMs } = step;
  const record = ensureParkingRecord(lease);
  // A job that had to wait out its patience would otherwise lose the card to the very next request.
  const isOwedTurn = queue?.committed && nowMs - record.waitingSinceMs >= state.settings.patienceMs;
  record.isOwedTurn = isOwedTurn === true;
  const kept = lease.portions.filter(({ pool }) => !isCard(pool) && amountOf(terms.portions, pool) === 0);
  Object.assign(lease, terms, { portions: [...terms.portions, ...kept] });
  delete lease.service;
  const suspension = { ...phase.suspension, parked, sinceMs: nowMs };
  const transfer = callDriver(step, holder, "inspect");
  transition(step, holder, { name: "unparking", lease, suspension, transfer });
  if (!holder.task) step.report("launching", holder, `Waking ${holder.name}.`);
}
