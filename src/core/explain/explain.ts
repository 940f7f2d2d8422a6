/** Puts a workload's situation into words. The planner's verdict is reported here, and nothing is decided. */

import { formatDuration, formatList, formatMib, plural, shellWord } from "../../common/format.js";
import { firstLineOf } from "../../common/problem.js";
import { type Ledger, ledgerOf } from "../ledger/ledger.js";
import { capPassedBy } from "../policy/caps.js";
import { containersOf, pullOf } from "../policy/containers.js";
import { lapseOf } from "../policy/deadlines.js";
import { QueueOrder } from "../policy/order.js";
import { isFrozen, isRequeuedAsLost, parksInPlaceOf } from "../policy/parking.js";
import { planFor } from "../policy/plan.js";
import { gpuUnverifiable } from "../policy/problems.js";
import { amountOf, CPU, isCard, MEMORY, type PoolId } from "../state/claim.js";
import { jobsNeeding, type State } from "../state/state.js";
import { ownerKey } from "../state/task.js";
import {
  type Holder,
  idOf,
  isHolder,
  isParkedTask,
  isSuspended,
  isWaiter,
  nameOf,
  type Verdict,
  verdictFor,
  type Waiter,
  type Workload,
} from "../state/workload.js";
import { describeNotParked, describeParked, hintOfAllJobs, mayParkByHand, whyNotParked } from "./parking.js";
import { describeModelSets, describeNeed, describePools, poolLabel, shortOnHost } from "./shortfall.js";
import { describeStop } from "./stops.js";

export interface Explanation {
  code: string;
  message: string;
  hint: string;
  blockedBy: Workload[];
}

const MAX_NAMED = 5;

/** A waiter has the verdict of the first in its lane. If the last round skipped that one, it is planned for now. */
export function verdictOf(state: State, waiter: Waiter, nowMs: number): Verdict {
  const head = state.lanes.headOf(waiter);
  if (head.queue.round === state.round.number) return head.queue.verdict;
  const ledger = ledgerOf(state);
  const bar = new QueueOrder(state, ledger, nowMs).barOf(head);
  const plan = bar ? { verdict: bar } : planFor({ state, ledger, holds: state.round.holds, nowMs }, head);
  if ("verdict" in plan) return plan.verdict;
  const leader = state.lanes.leaderOf(head);
  return leader === head ? verdictFor("checking") : verdictFor("behind_waiter", [leader]);
}

export function explain(state: State, workload: Workload, nowMs: number): Explanation {
  const wait = isWaiter(workload) ? explainWait(state, workload, nowMs) : undefined;
  if (wait && !workload.stop && !isParkedTask(workload) && workload.phase.name !== "parking") return wait;
  const message = isHolder(workload) ? explainHolder(state, workload, nowMs) : `${workload.name} has ended.`;
  if (wait && workload.task) return { ...wait, code: "parked", message: `${message} ${wait.message}` };
  // A model can be asked for again while it is still on its way to sleep.
  if (wait?.code === "behind_waiter") return { ...wait, message: `${message} ${wait.message}` };
  return { code: workload.state, message, hint: "", blockedBy: [] };
}

export function explainWait(
  state: State,
  waiter: Waiter,
  nowMs: number,
  verdict = verdictOf(state, waiter, nowMs),
): Explanation {
  const { code, problem, blockedBy, pools } = verdict;
  if (problem) {
    // The later lines are about a model that the job needs, which a system-wide daemon tells only to admins.
    const message = waiter.task?.uid === undefined ? problem.message : firstLineOf(problem.message);
    return { ...problem, message, blockedBy };
  }
  if (code === "gpu_unverifiable") return { ...gpuUnverifiable(state, waiter), blockedBy };
  const { gpu } = state.sensors;
  const silentMs = gpu.started > gpu.finished ? nowMs - gpu.startedAtMs : 0;
  if (code === "checking" && waiter.claim.gpus !== 0 && silentMs > 1000) {
    const message = `${waiter.name} needs a GPU, and the GPU tool has not answered for ${formatDuration(silentMs)}.`;
    return { ...gpuUnverifiable(state, waiter), message, blockedBy };
  }
  const [message, hint] = describeVerdict(state, waiter, verdict, nowMs);
  const head = state.lanes.headOf(waiter);
  const ahead =
    head !== waiter && pools.length > 0
      ? ` Similar jobs are ahead of it in the queue, starting with ${nameOf(head)}.`
      : "";
  return { code, message: message + ahead, hint, blockedBy };
}

/** Returns a message and a hint. */
function describeVerdict(state: State, waiter: Waiter, verdict: Verdict, nowMs: number): [string, string] {
  const { code, blockedBy, untilMs } = verdict;
  const named = blockedBy
    .slice(0, MAX_NAMED)
    .map((blocker) => `${nameOf(blocker)}${describeBlocker(state, blocker, nowMs)}`);
  const count = code === "dependency" ? state.dependencies.countFor(waiter) : blockedBy.length;
  const who = formatList(count > MAX_NAMED ? [...named, `${count - MAX_NAMED} more`] : named);
  const later = waiter.task ? "" : "Try again later, or raise `sharing.queueTimeout`.";
  const left = untilMs === undefined || untilMs <= nowMs ? undefined : formatDuration(untilMs - nowMs);
  if (code === "start_time") return [`${waiter.name} may start in ${left}.`, ""];
  if (code === "held")
    return [`${waiter.name} is held.`, `Let it run with \`hotdesk update ${idOf(waiter)} --release\`.`];
  if (code === "suspended")
    return [
      `${waiter.name} keeps its place, but the hotdesk command that would start it is suspended.`,
      "Resume that command with `fg`.",
    ];
  if (code === "restore_deferred" && isFrozen(state, waiter))
    return [
      "It cannot be restored while it is frozen, such as by Ctrl-Z.",
      "Continue it with `fg` or SIGCONT.",
    ];
  if (code === "restore_deferred")
    return [`Its restore was postponed, because ${waiter.parked?.retry?.cause}. hotdesk keeps trying.`, ""];
  if (code === "dependency") return [`${waiter.name} starts after ${who}.`, ""];
  if (code === "array_limit")
    return [`${waiter.name} is in an array that runs ${waiter.task?.array?.limit} at a time: ${who}.`, ""];
  if (code === "project_limit")
    return [
      `${waiter.name} would take the project ${waiter.project} past its hostShare, counting ${who}.`,
      "",
    ];
  if (code === "user_limit") {
    const cap = capPassedBy(state, waiter)?.cap;
    const past = `${waiter.name} would take ${waiter.owner} past ${cap ? `their cap of ${cap}` : "their caps"}`;
    return [
      `${past}, counting ${formatList(blockedBy.slice(0, MAX_NAMED).map(nameOf))}${blockedBy.length > MAX_NAMED ? " among others" : ""}.`,
      "",
    ];
  }
  if (code === "waiting_for_load")
    return [
      `${waiter.name} starts after ${who}: one of these models sizes itself by the memory that is free, so they cannot load together.`,
      later,
    ];
  if (code === "pulling") {
    const what = containersOf(state, waiter).length > 0 ? "its image" : "a download";
    return [`${waiter.name} waits for ${what}. ${pullOf(state, waiter) ?? ""}`.trim(), ""];
  }
  if (code === "checking") return [`${waiter.name} is waiting for hotdesk to check what is free.`, later];

  const ledger = ledgerOf(state);
  const facts =
    `${describeNeed(state, ledger, waiter)} ${describePools(state, ledger, waiter, verdict.pools)}`.trim() +
    describeModelSets(state, waiter);
  switch (code) {
    case "making_room":
      return [
        `${facts} ${who ? `It waits for resources to be freed by ${who}.` : "It waits for memory to be freed."}`,
        later,
      ];
    case "waiting_for_turn": {
      const model = waiter.kind === "job" ? blockedBy.find(({ kind }) => kind === "model") : undefined;
      const sooner = model
        ? `${waiter.lease ? "" : ` (see sharing.${model.lease?.service?.inFlight ? "patience" : "grace"})`}, or now with \`hotdesk stop ${shellWord(model.name)}\``
        : "";
      return [
        `${facts} It waits for ${who}. It should get its turn ${left ? `in ${left}` : "after that"}${sooner}.`,
        later,
      ];
    }
    case "behind_waiter":
      return [`${facts} It is queued behind ${who}.`, later];
    case "gpu_lease_conflict": {
      const waits = waiter.queue?.onConflict === "wait" ? "It waits for" : "In the way:";
      const end = left ? `The wait should end within ${left}` : "There is no estimate of the wait";
      const [sooner, hint] = waysOut(state, ledger, waiter, verdict, nowMs);
      const unparkable = blockedBy.slice(0, MAX_NAMED).map((one) => {
        const obstacle = isHolder(one) && whyNotParked(state, one, nowMs);
        return obstacle ? ` ${one.name} cannot be parked, as ${obstacle}.` : "";
      });
      return [`${facts} ${waits} ${who}. ${end}.${sooner}${unparkable.join("")}`, hint];
    }
    default: {
      const isGuessed = (pool: PoolId) =>
        verdict.pools.includes(pool) && isCard(pool) && state.foreign.get(pool)?.estimated;
      const suspects = [...state.holders].filter(({ task, lease }) => !task && lease.devices.some(isGuessed));
      const doubt = ` The driver does not say which process uses that memory: it may be what ${formatList(suspects.map(nameOf))} uses beyond its claim.`;
      const cards = verdict.pools.filter(isCard);
      const isExclusive = cards.length > 0 && cards.every((pool) => ledger.get(pool)?.exclusive);
      return [
        `${facts} Foreign use is in the way: that memory is held by programs outside this hotdesk daemon.${suspects.length > 0 ? doubt : ""}`,
        isExclusive
          ? "End the other process, or take the GPU out of exclusive compute mode."
          : `End the other process${isParkedTask(waiter) ? "" : ", or ask for a `vram` that fits beside it"}.`,
      ];
    }
  }
}

/** Returns a sentence on what else may let the waiter start, and a hint on what a person can do. */
function waysOut(
  state: State,
  ledger: Ledger,
  waiter: Waiter,
  { blockedBy, pools }: Verdict,
  nowMs: number,
): [string, string] {
  const { task, name } = waiter;
  const others = [...state.holders].filter((one) => one.kind === "job" && !blockedBy.includes(one));
  const sibling = others.find((one) => task?.array && one.task?.submission === task.submission);
  if (sibling) {
    const flags = shortOnHost(ledger, waiter).map((pool) => (pool === CPU ? "--cpus" : "--memory"));
    return [
      ` It may start sooner, when ${nameOf(sibling)} ends.`,
      `More jobs can run at once with a smaller ${formatList(flags) || "--vram, --memory or --cpus"}.`,
    ];
  }
  const named = blockedBy.slice(0, MAX_NAMED);
  const limitedTo = waiter.queue?.limitedTo;
  const otherOwners = new Set(
    named.flatMap((one) =>
      limitedTo === undefined || ownerKey(one) === limitedTo ? [] : (one.owner ?? "an admin"),
    ),
  );
  const free = otherOwners.size > 0 ? `Ask ${formatList([...otherOwners])} to free` : "Free";
  const ids = named.map((one) => (one.task ? idOf(one) : shellWord(one.name)));
  const mayPark =
    named.length === 1 && pools.every(isCard) && named.every((one) => mayParkByHand(state, one, nowMs));
  const park = mayPark ? `\`hotdesk park ${ids[0]}\` or ` : "";
  const mayShrink = !isParkedTask(waiter) && !describeModelSets(state, waiter);
  const stop = `${free} the resources with ${park}\`hotdesk stop ${ids.join(" ")}\`${mayShrink ? ", or ask for less" : ""}.`;
  if (task) return ["", stop];

  const isOnCard = ({ lease }: Workload) =>
    lease?.portions.some(({ pool }) => isCard(pool) && pools.includes(pool));
  const jobs = others.filter(isOnCard);
  const hints = [
    stop,
    hintOfAllJobs(state, waiter, nowMs),
    [...blockedBy, ...jobs].some((one) => one.task && isOnCard(one)) &&
      "`gpus.modelRoom` sets GPU memory aside for models.",
    blockedBy.some(({ kind }) => kind === "job") &&
      `A job that calls this model has to be submitted with --needs ${shellWord(name)}.`,
  ];
  return [
    jobs.length > 0
      ? ` Memory is also held by ${plural(jobs.length, "other job")}, so it may start sooner.`
      : "",
    hints.filter(Boolean).join(" "),
  ];
}

function describeBlocker(state: State, blocker: Workload, nowMs: number): string {
  if (blocker.end && blocker.task?.isKernel) return ", a kernel that may be restarting";
  if (blocker.task && blocker.phase.name === "parking") return ", which is being parked";
  if (isSuspended(blocker) && isWaiter(blocker) && !blocker.task) return ", which waits to wake";
  if (blocker.state !== "running" || !isHolder(blocker)) return `, which is ${blocker.state}`;
  if (blocker.pinned) return ", which is pinned";
  if (blocker.task) return describeEnd(state, blocker, nowMs, ", which ");
  if (jobsNeeding(state, blocker.name).length > 0) return ", which a job needs";
  return blocker.lease.service?.inFlight ? ", which is busy" : ", which is idle";
}

function describeEnd(state: State, holder: Holder, nowMs: number, lead: string): string {
  const lapse = lapseOf(state, holder);
  if (!lapse) return "";
  const left = formatDuration(lapse.atMs - nowMs);
  if (holder.kind === "job") return `${lead}has ${left} left at most`;
  if (parksInPlaceOf(state, holder, lapse, nowMs))
    return `${lead}will be parked in ${left} unless it is used`;
  return `${lead}lapses in ${left}${lapse.reason === "session_idle_timeout" ? " unless it is used" : ", at the end of its lifetime"}`;
}

function explainHolder(state: State, holder: Holder, nowMs: number): string {
  const { name, phase, stop, lease } = holder;
  const inFlight = plural(lease.service?.inFlight ?? 0, "request");
  if (phase.name === "stuck")
    return `${name} could not be killed, and keeps its lease: ${phase.obstacle}. hotdesk keeps trying.`;
  if (phase.name === "draining") {
    const { untilMs } = phase.drain;
    const renders = lease.service?.renders;
    const limit = untilMs === Infinity || renders ? "" : ` for at most ${formatDuration(untilMs - nowMs)}`;
    return `${name} is stopping ${phase.stop.message}, and waits${limit} for ${renders ? "its render" : inFlight}.`;
  }
  if ("suspension" in phase && (holder.task || lease.parking?.awaitsUnpark))
    return describeParked(state, holder, phase.suspension, nowMs);
  if (phase.name === "suspending" || phase.name === "parking")
    return `${name} is being put to sleep ${phase.suspension.message}.`;
  if (phase.name === "suspended")
    return `${name} was put to sleep ${phase.suspension.message}. A request wakes it.`;
  if (phase.name === "resuming" || phase.name === "unparking") return `Waking ${name}.`;
  if (stop && isRequeuedAsLost(holder, stop))
    return `${describeStop(name, stop)} Once its processes have exited it is queued again, to start from the beginning.`;
  if (stop) return `${describeStop(name, stop)} Its lease ends once its processes have exited.`;
  if (holder.task && holder.state === "running") {
    const verb = holder.kind === "reservation" ? "been held" : "run";
    const wanted =
      lease.idle?.wantedSinceMs === undefined
        ? ""
        : " Another workload is waiting for its resources, so `sessions.idleWhenWanted` applies.";
    const notParked = describeNotParked(state, holder, nowMs);
    const ranMs = nowMs - lease.grantedAtMs - (lease.parking?.totalMs ?? 0);
    return `${name} has ${verb} for ${formatDuration(ranMs)}${describeEnd(state, holder, nowMs, ", and ")}.${wanted}${notParked ? ` ${notParked}` : ""}`;
  }
  if (lease.service?.inFlight) return `${name} is answering ${inFlight}.`;
  if (lease.service)
    return `${name} is ready, and has been idle for ${formatDuration(nowMs - lease.service.lastActiveAtMs)}.`;

  const places = lease.portions
    .filter(({ pool }) => isCard(pool))
    .map(({ pool, amount }) => `${formatMib(amount)} on ${poolLabel(state, pool)}`);
  const memoryMib = amountOf(lease.portions, MEMORY);
  if (memoryMib > 0) places.push(`${formatMib(memoryMib)} of host memory`);
  const note = lease.bestEffort ? ", as best effort" : lease.unsized ? ", until its size is measured" : "";
  return `Launching ${name}${places.length > 0 ? ` with ${formatList(places)}${note}` : ""}.`;
}
