/** Who may be parked, what stands in the way, and what it takes. */

import { formatMib } from "../../common/format.js";
import { sum } from "../../common/numbers.js";
import type { Problem } from "../../common/problem.js";
import { freeOf, type Ledger, ledgerOf } from "../ledger/ledger.js";
import { isCard, MEMORY } from "../state/claim.js";
import type { EventOf } from "../state/events.js";
import { type Device, labelOf, NOISE_MIB } from "../state/hardware.js";
import { countedOn } from "../state/lease.js";
import type { ParkedProcess } from "../state/parking.js";
import { type Hold, pauseOf, type State } from "../state/state.js";
import {
  type Holder,
  isParkedTask,
  isSettling,
  nameOf,
  type StopRequest,
  type Verdict,
  verdictFor,
  type Waiter,
  type Workload,
} from "../state/workload.js";
import { isShortenedByWaiter, type Lapse } from "./deadlines.js";

/** The process that makes the driver's calls counts as the workload's own. */
const CHILD_MIB = 256;
/** Left free of the machine's memory, whatever the budget allows. */
const HOST_RESERVE_MIB = 512;
/** A long kernel can outlast the lock, so a job gets a few tries. */
const [RETRY_AFTER_MS, MAX_FAILURES] = [60_000, 3];

export const cardOf = ({ devices }: State, { lease }: Holder): Device | undefined =>
  devices.find(({ uuid }) => uuid === lease.devices[0]);

const listedOn = (device: Device | undefined, { lease }: Holder) =>
  device?.processes?.filter(({ token }) => token === lease.token) ?? [];

/** The holder's processes on its card, by the last reading. */
export const processesOf = (state: State, holder: Holder): ParkedProcess[] =>
  listedOn(cardOf(state, holder), holder).map(({ pid, usedMib }) => ({ pid, mib: usedMib ?? 0 }));

/** The host memory to lease for parking these. Others have found an eighth more than the VRAM to be enough. */
export const copyMibOf = (processes: ParkedProcess[]): number =>
  Math.ceil(sum(processes, ({ mib }) => mib) * 1.125) + CHILD_MIB;

/** The VRAM that a restore will take: what was parked, less any that never left the card. */
export function mibToRestore(state: State, holder: Holder): number {
  const listed = processesOf(state, holder);
  return sum(holder.lease.parking?.processes ?? [], ({ pid, mib }) =>
    Math.max(0, mib - (listed.find((one) => one.pid === pid)?.mib ?? 0)),
  );
}

/** Whether its owner or the config has the task parked even where it would not otherwise be ended. */
export function hasOptedIn(state: State, holder: Holder): boolean {
  const { park } = holder.task ?? {};
  return park ?? (state.settings.parking.allJobs && !cardOf(state, holder)?.hasFailedRehearsal);
}

export const isPaused = (state: State, { lease }: Holder): boolean =>
  [null, ...lease.devices].some((device) => pauseOf(state, device));

/** The phases in which `hotdesk park` is accepted. */
export const isRunningOrParked = (workload: Workload): workload is Holder =>
  workload.phase.name === "running" || workload.parked !== undefined;

/** Whether a job yields its card by being parked, where nothing stands in the way. */
export const yieldsByParking = (state: State, holder: Holder): boolean =>
  holder.kind === "job" && (holder.task?.preemptible === true || hasOptedIn(state, holder));

/** Why a workload can never be parked, whatever its processes do. Like the other obstacles, it is a clause. */
export function lastingObstacleOf(state: State, holder: Holder): string | undefined {
  const { task, lease } = holder;
  const card = cardOf(state, holder);
  if (task?.start === "none") return "hotdesk did not start its processes";
  if (lease.devices.length === 0) return "it has no GPU";
  if (!state.settings.parking.enabled) return "`parking.enabled` is off";
  if (task?.park === false) return "it was started with --no-park";
  if (task?.wasLostInParking) return "an earlier attempt was lost in parking";
  if (lease.devices.length > 1) return "it has several GPUs, which may share memory, as with NCCL";
  if (!card) return "its GPU cannot be read";
  if (card.parkObstacle !== null) return card.parkObstacle ?? `${labelOf(card)} is not an NVIDIA GPU`;
  // The only published restore of a container's process from the host hung.
  if (lease.container || lease.outside)
    return "it runs in a container, where a restore has been seen to hang";
  return undefined;
}

/** Why the holder's processes cannot be parked, by the last reading. */
export function processObstacleOf(state: State, holder: Holder): string | undefined {
  const card = cardOf(state, holder);
  const listed = listedOn(card, holder);
  if (!card?.processes || listed.some(({ usedMib }) => usedMib === null))
    return "its GPU does not report memory use by process";
  if (state.devices.some((device) => device !== card && listedOn(device, holder).length > 0))
    return "it uses several GPUs, which may share memory, as with NCCL";
  // With no process to lock, the workload could still allocate after its room had been handed on.
  if (listed.length === 0) return "it has no process on its GPU yet";
  return listed.find(({ parkObstacle }) => parkObstacle)?.parkObstacle;
}

/** Why there is no host memory for one more copy: by `parking.maxMemory`, by the budget, or by the machine. */
export function copyObstacleOf(state: State, ledger: Ledger, copyMib: number): string | undefined {
  const account = ledger.get(MEMORY);
  const holders = [...state.holders];
  const unfilledMib = sum(holders, (holder) =>
    holder.phase.name === "parking" || isSettling(holder) ? (holder.parked?.copyMib ?? 0) : 0,
  );
  const copiesMib = sum(holders, ({ parked }) => parked?.copyMib ?? 0);
  const limits = [
    { says: "`parking.maxMemory` leaves", leftMib: state.settings.parking.maxMemoryMib - copiesMib },
    { says: "`budget.memory` leaves", leftMib: account ? freeOf(account) : 0 },
    {
      says: "the machine can spare",
      leftMib: (state.host?.availableMib ?? 0) - unfilledMib - HOST_RESERVE_MIB,
    },
  ];
  const limit = limits.find(({ leftMib }) => copyMib > leftMib);
  if (!limit) return undefined;
  return `its copy needs ${formatMib(copyMib)} of host memory, and ${limit.says} ${formatMib(Math.max(0, limit.leftMib))}`;
}

function recentFailureOf({ kind, lease }: Holder, nowMs: number): string | undefined {
  const failure = lease.parking?.failure;
  if (!failure) return undefined;
  // A session that was tried again and again would never lapse.
  const mayRetry = kind === "job" && failure.count < MAX_FAILURES && nowMs >= failure.atMs + RETRY_AFTER_MS;
  return mayRetry ? undefined : failure.cause;
}

/** Why a running workload cannot be parked now, as a clause. */
export function parkObstacleOf(
  state: State,
  ledger: Ledger,
  holder: Holder,
  nowMs: number,
): string | undefined {
  return (
    lastingObstacleOf(state, holder) ??
    recentFailureOf(holder, nowMs) ??
    processObstacleOf(state, holder) ??
    (state.machineFault ? "the daemon cannot store or start anything at the moment" : undefined) ??
    copyObstacleOf(state, ledger, copyMibOf(processesOf(state, holder)))
  );
}

/** The holder has just returned, and no reading shows its processes on the card yet. */
export const hasJustReturned = ({ sensors }: State, { phase, lease }: Holder): boolean =>
  phase.name === "unparking" ||
  (lease.parking?.returnedAtMs !== undefined && sensors.gpu.finished < (lease.readyMark?.gpu ?? 0));

export const isFrozen = ({ host }: State, { lease }: Workload): boolean =>
  lease?.parking?.processes.some(({ pid }) => host?.parkedProcesses?.get(pid) === "frozen") ?? false;

/** Why a parked task's restore is not tried now, whatever room there is. */
export function restoreDeferralOf(state: State, waiter: Waiter, nowMs: number): Verdict | undefined {
  if (!isParkedTask(waiter)) return undefined;
  const { atMs = nowMs } = waiter.parked?.retry ?? {};
  if (isFrozen(state, waiter)) return verdictFor("restore_deferred");
  return atMs > nowMs ? { ...verdictFor("restore_deferred"), untilMs: atMs } : undefined;
}

/**
 * A parked task cannot go elsewhere, so its room is kept from queued jobs while foreign use or a deferred restore delays
 * it. That may never end, so the hold lasts only for `sharing.patience`.
 */
export function holdWhileDelayed({ settings }: State, waiter: Waiter, nowMs: number): Hold | undefined {
  const { phase, queue, task } = waiter;
  if (!task || phase.name !== "suspended" || nowMs - queue.verdictAtMs >= settings.patienceMs)
    return undefined;
  if (queue.verdict.code !== "foreign_use" && queue.verdict.code !== "restore_deferred") return undefined;
  const portions = phase.suspension.before.filter(({ pool }) => isCard(pool));
  return { waiter, portions, after: [], keeps: [], wait: "ending" };
}

/** The workload is parked, and its card has been seen to hold nothing of it. */
export function isOffCard({ phase }: Workload): boolean {
  if (phase.name !== "suspended" || !phase.suspension.parked || !phase.suspension.isSettled) return false;
  return countedOn(phase.lease, phase.lease.devices[0] ?? "") <= NOISE_MIB;
}

/** Refuses whatever needs a model that someone has parked. */
export function parkedProblem(holder: Holder | undefined): Problem | undefined {
  if (!holder?.lease.parking?.awaitsUnpark) return undefined;
  return {
    code: "parked",
    message: `${nameOf(holder)} is parked.`,
    hint: `Run \`hotdesk unpark ${holder.id}\`.`,
  };
}

/** Whether a session is parked at this lapse, and not ended. */
export const parksInPlaceOf = (state: State, holder: Holder, lapse: Lapse, nowMs: number): boolean =>
  holder.phase.name === "running" &&
  isShortenedByWaiter(holder, lapse) &&
  !parkObstacleOf(state, ledgerOf(state), holder, nowMs);

/** A process that a failed call has damaged can take this long to bring its job down. */
const CRASH_WINDOW_MS = 60_000;
/** By SIGHUP, SIGINT, SIGKILL and SIGTERM: how a person ends a job. */
const SIGNALLED = [129, 130, 137, 143];

/** Whether a job's failure is put down to parking: it came while it was parked, or just after a call that may have damaged it. */
export function isLostInParking(holder: Holder, { exitCode, memoryKill }: EventOf<"exited">, nowMs: number) {
  if (holder.kind !== "job" || holder.stop) return false;
  if (memoryKill) return holder.parked !== undefined;
  const failedAtMs = holder.lease.parking?.damagedAtMs ?? -Infinity;
  const hasFailed = typeof exitCode === "number" && exitCode !== 0 && !SIGNALLED.includes(exitCode);
  return hasFailed && (holder.parked !== undefined || nowMs - failedAtMs < CRASH_WINDOW_MS);
}

/** A job that was lost in parking runs again, unless someone has stopped it meanwhile. */
export const isRequeuedAsLost = ({ kind }: Holder, stop: StopRequest): boolean =>
  kind === "job" && stop.lostInParking === true && !stop.explicit;
