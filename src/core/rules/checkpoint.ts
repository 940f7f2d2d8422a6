/**
 * Takes a workload's processes through the driver's states, one call at a time. Parking is lock, read the card, and
 * checkpoint. Unparking is inspect, read the card, and restore. Each step follows from the state that the last call
 * reported, so after a crash `inspect` finds the place to go on from.
 */

import { formatDuration, formatMib } from "../../common/format.js";
import { sum } from "../../common/numbers.js";
import { freeOf, ledgerOf } from "../ledger/ledger.js";
import {
  cardOf,
  copyMibOf,
  copyObstacleOf,
  mibToRestore,
  processesOf,
  processObstacleOf,
} from "../policy/parking.js";
import { amountOf, MEMORY } from "../state/claim.js";
import { NOISE_MIB } from "../state/hardware.js";
import { countedOn } from "../state/lease.js";
import type { CheckpointResult, Transfer } from "../state/parking.js";
import { hasReached } from "../state/sensors.js";
import type { State } from "../state/state.js";
import type { Step } from "../state/step.js";
import { transition } from "../state/transition.js";
import type { Holder, Phase } from "../state/workload.js";
import { awaitMemory } from "./attribution.js";
import { noteReady } from "./models.js";
import { callDriver, causeToStayParked, ensureParkingRecord, noteParkFailure } from "./parking.js";
import { readAgain } from "./sensors.js";
import { requestStop } from "./stop.js";
import { enterSuspended, releaseHostCopy, stopInstead, withMemory } from "./suspension.js";

/** The wait before processes that could not be reached, or a card that had no room, are looked at again. */
const RETRY_MS = 2000;
const MAX_RETRY_MS = 5 * 60_000;
/** Long enough for the readings that show a session computing again. */
const LEAST_GRACE_MS = 30_000;

type ParkingPhase = Extract<Phase, { name: "parking" }>;
type UnparkingPhase = Extract<Phase, { name: "unparking" }>;

const readCard = (step: Step): Transfer => ({ awaits: "reading", mark: readAgain(step, ["gpu", "host"]) });

export function noteCheckpointResult(step: Step, holder: Holder, result: CheckpointResult): void {
  const { name, phase } = holder;
  if (!("transfer" in phase) || phase.transfer.awaits !== "call") return;
  const failure = phase.transfer.failure ?? result.failure;
  if (result.mayBeDamaged) ensureParkingRecord(holder.lease).damagedAtMs = step.nowMs;
  if (result.state === "lost") {
    const causes = [phase.transfer.failure, result.failure].filter(Boolean);
    const message = `${name} was lost in parking: ${causes.join(", and then ")}.`;
    requestStop(step, holder, { reason: "lost", message, drain: false, lostInParking: true });
  } else if (phase.name === "parking") advanceParking(step, holder, phase, { ...result, failure });
  else advanceUnparking(step, holder, phase, { ...result, failure });
}

function advanceParking(step: Step, holder: Holder, phase: ParkingPhase, result: CheckpointResult): void {
  const { state, failure } = result;
  if (state === "checkpointed") finishParking(step, holder, phase);
  else if (state === "locked")
    phase.transfer = failure === undefined ? readCard(step) : callDriver(step, holder, "unlock", failure);
  else if (!holder.task) stopInstead(step, holder, phase.suspension, failure ?? "the daemon died");
  else if (state === "unreachable")
    phase.transfer = { awaits: "retry", atMs: step.nowMs + RETRY_MS, cause: `${failure}` };
  else {
    runAgain(step, holder, phase);
    if (failure === undefined) return;
    noteParkFailure(step, holder, failure);
    step.note(holder, `It could not be parked: ${failure}.`);
  }
}

function advanceUnparking(step: Step, holder: Holder, phase: UnparkingPhase, result: CheckpointResult): void {
  const { state, failure } = result;
  if (state === "running") finishUnparking(step, holder, phase);
  else if (state === "locked") phase.transfer = callDriver(step, holder, "unlock");
  else if (failure === undefined) phase.transfer = readCard(step);
  else deferRestore(step, holder, phase, failure);
}

export function advanceTransfer(step: Step, holder: Holder): void {
  const { phase } = holder;
  if (!("transfer" in phase)) return;
  const { transfer } = phase;
  if (transfer.awaits === "retry" && step.isDue(transfer.atMs))
    phase.transfer = callDriver(step, holder, "inspect");
  if (transfer.awaits !== "reading" || !hasReached(step.state.sensors, transfer.mark)) return;
  if (phase.name === "parking") checkpointIfSafe(step, holder, phase);
  else {
    const obstacle = restoreObstacleOf(step.state, holder);
    if (obstacle) deferRestore(step, holder, phase, obstacle);
    else phase.transfer = callDriver(step, holder, "restore");
  }
}

/** Locked processes allocate nothing, so this reading gives the true size of the copy, and of the restore. */
function checkpointIfSafe(step: Step, holder: Holder, phase: ParkingPhase): void {
  const { state } = step;
  const { lease, suspension } = phase;
  const record = ensureParkingRecord(lease);
  const processes = processesOf(state, holder);
  const moreMib = Math.max(0, copyMibOf(processes) - suspension.parked.copyMib);
  const isNew = processes.some(({ pid }) => !record.processes.some((locked) => locked.pid === pid));
  const obstacle =
    processObstacleOf(state, holder) ??
    (isNew ? "it has just started another process on the GPU" : undefined) ??
    (moreMib > 0 && copyObstacleOf(state, ledgerOf(state), moreMib)
      ? "it has outgrown the host memory that was set aside for its copy"
      : undefined);
  if (obstacle) {
    phase.transfer = callDriver(step, holder, "unlock", obstacle);
    return;
  }
  record.processes = record.processes.map(
    (locked) => processes.find(({ pid }) => pid === locked.pid) ?? locked,
  );
  suspension.parked.copyMib += moreMib;
  suspension.parked.spareMib = cardOf(state, holder)?.freeMib ?? 0;
  lease.portions = withMemory(lease.portions, amountOf(lease.portions, MEMORY) + moreMib);
  step.save(holder);
  phase.transfer = callDriver(step, holder, "checkpoint");
}

function finishParking(step: Step, holder: Holder, phase: ParkingPhase): void {
  const { lease } = holder;
  enterSuspended(step, holder, phase);
  // The card may drop the processes from its list before it has freed their memory.
  awaitMemory(
    step,
    lease.devices[0] ?? "",
    sum(ensureParkingRecord(lease).processes, ({ mib }) => mib),
  );
}

/** A restore with too little VRAM can never be repeated, so the card has the last word, and not the ledger. */
function restoreObstacleOf(state: State, holder: Holder): string | undefined {
  const { lease } = holder;
  const card = cardOf(state, holder);
  const account = card && ledgerOf(state).get(card.uuid);
  const cause = causeToStayParked(state, holder);
  if (cause) return `it is to stay parked ${cause}`;
  if (!card || !account) return "its GPU cannot be read";
  const unallocatedMib = countedOn(lease, card.uuid) - (lease.measured.get(card.uuid) ?? 0);
  // Memory that other leases have yet to allocate may be taken at any moment.
  const leftMib = freeOf(account) + state.settings.headroomMib + unallocatedMib;
  const freeMib = Math.min(card.freeMib ?? 0, leftMib);
  // The sizes are rounded, and a desktop's use varies. A workload that had filled its card can have no such margin.
  const neededMib = mibToRestore(state, holder) + Math.min(NOISE_MIB, holder.parked?.spareMib ?? 0);
  if (freeMib >= neededMib) return undefined;
  return `it needs ${formatMib(neededMib)}, and its GPU had only ${formatMib(Math.max(0, freeMib))} free`;
}

/** A task gives its room up again, and waits. A model loses nothing by being launched anew. */
function deferRestore(
  step: Step,
  holder: Holder,
  { lease, suspension }: UnparkingPhase,
  cause: string,
): void {
  if (!holder.task) {
    requestStop(step, holder, {
      reason: "evicted",
      message: `as it could not be woken: ${cause}`,
      drain: false,
    });
    return;
  }
  const count = suspension.parked.retry?.count ?? 0;
  // Each try may evict a model, so a cause that lasts is tried less and less often.
  const delayMs = Math.min(RETRY_MS * 2 ** count, MAX_RETRY_MS);
  suspension.parked.retry = { atMs: step.nowMs + delayMs, cause, count: count + 1 };
  transition(step, holder, { name: "suspended", lease, suspension, queue: undefined });
  // The lease shrinks again once a reading shows that nothing has been restored.
  lease.readyMark = readAgain(step, ["gpu", "host"]);
}

function finishUnparking(step: Step, holder: Holder, phase: UnparkingPhase): void {
  const { lease, suspension } = phase;
  const record = ensureParkingRecord(lease);
  record.returnedAtMs = step.nowMs;
  if (holder.task) {
    runAgain(step, holder, phase);
    const took = formatDuration(step.nowMs - suspension.parked.atMs);
    step.announce("unparked", holder, `${holder.name} runs again, after ${took} parked.`);
  } else {
    record.processes = [];
    noteReady(step, holder, false);
  }
}

function runAgain(step: Step, holder: Holder, { lease, suspension }: ParkingPhase | UnparkingPhase): void {
  const record = ensureParkingRecord(lease);
  const parkedMs = step.nowMs - suspension.parked.atMs;
  record.processes = [];
  record.totalMs += parkedMs;
  if (lease.endsAtMs !== null) lease.endsAtMs += parkedMs;
  if (lease.signalledForMs !== undefined) lease.signalledForMs += parkedMs;
  // A session whose work was held up gets the time of a warning to show that it has gone on.
  if (lease.idle && suspension.parked.stopsIdleClock) {
    const graceMs = Math.min(step.state.settings.warnMs, holder.task?.clocks?.idleMs ?? 0);
    lease.idle.keptUntilMs = Math.max(lease.idle.keptUntilMs, step.nowMs + Math.max(graceMs, LEAST_GRACE_MS));
  }
  releaseHostCopy(lease, suspension);
  transition(step, holder, { name: "running", lease });
  lease.readyMark = readAgain(step, ["gpu", "host"]);
}
