/** Puts into words what a waiter needs, and how much is free. */

import { formatList, formatMib, plural } from "../../common/format.js";
import { freeOf, type Ledger, ledgerOf, type PoolAccount } from "../ledger/ledger.js";
import { otherGrantsOn } from "../ledger/other-daemons.js";
import { AS_IT_IS, roomsOf } from "../ledger/room.js";
import { claimFor, demandOf, poolsOf } from "../policy/demand.js";
import { learnedSizeOf } from "../policy/learned-size.js";
import { awakeModelsIn, mayStartBeside } from "../policy/model-sets.js";
import { describeClaim } from "../policy/problems.js";
import { resourceRequestOf } from "../policy/resource-request.js";
import { amountOf, CPU, isCard, MEMORY, type PoolId, SHARED_MEMORY } from "../state/claim.js";
import { labelOf } from "../state/hardware.js";
import type { State } from "../state/state.js";
import {
  type Holder,
  isHolder,
  isParkedTask,
  isSuspended,
  isTask,
  type Workload,
} from "../state/workload.js";

/** The host's pools that have less free than a task claims. */
export function shortOnHost(ledger: Ledger, { task, claim, lease }: Workload): PoolId[] {
  const isShort = (pool: PoolId) => {
    const account = ledger.get(pool);
    const claimed = pool === CPU ? claim.centiCpus : (claim.memoryMib ?? 0);
    return account && claimed > 0 && freeOf(account) < claimed;
  };
  return task ? [MEMORY, CPU].filter((pool) => isShort(pool) && !amountOf(lease?.portions ?? [], pool)) : [];
}

export const describeModelSets = (state: State, { task, name }: Workload): string =>
  task || mayStartBeside(state, name, awakeModelsIn(state.holders))
    ? ""
    : " The config does not let it run together with all the models that are loaded.";

export function describeRoomToReturn(state: State, { phase, lease }: Holder): string {
  const [card = ""] = lease.devices;
  const before = "suspension" in phase ? phase.suspension.before : [];
  return `${formatMib(amountOf(before, card))} on ${poolLabel(state, card)}`;
}

export function describeNeed(state: State, ledger: Ledger, waiter: Workload): string {
  const { claim, name } = waiter;
  if (isParkedTask(waiter)) return `It needs ${describeRoomToReturn(state, waiter)} to return.`;
  const onHost = claim.gpus === 0 || state.devices.every(({ unified }) => unified);
  if (onHost && typeof claim.vram === "number") {
    return `${name} needs ${formatMib(claim.vram + (claim.memoryMib ?? 0))} of host memory.`;
  }
  const resolved = waiter.task ? undefined : resourceRequestOf(state, ledger, waiter, { forced: true }, 0);
  const demand = resolved && "request" in resolved ? resolved.request.demands[0]?.demand : undefined;
  if (demand?.resumes) return `${name} is asleep, and needs ${describeClaim(claimFor(demand))} to wake.`;
  if (demand?.alone)
    return `${name} ran out of GPU memory beside other workloads, so it needs its GPUs to itself.`;
  if (demand?.source === "estimated")
    return `${name} is estimated to need ${describeClaim(claimFor(demand))}.`;
  if (
    waiter.task ||
    (claim.vram !== null && demand?.source !== "measured") ||
    (onHost && claim.memoryMib !== null)
  )
    return `${name} needs ${formatList([describeClaim(claim), ...(waiter.task?.needs ?? []).map((model) => `the model ${model}`)])}.`;
  const learned = learnedSizeOf(state, waiter);
  const cards = claim.gpus === "every" ? "every GPU" : plural(claim.gpus, "GPU");
  if (!learned)
    return `${name} has no known size yet, so it needs ${onHost ? "the host's memory" : cards} to itself.`;
  const peaks = Object.entries(learned.cards)
    .filter(([, peak]) => peak !== 0)
    .map(([uuid, peak]) => `${peak === "whole" ? "all" : formatMib(peak)} of ${poolLabel(state, uuid)}`);
  return `${name} was measured at ${formatList(peaks) || `${formatMib(learned.memoryMib)} of host memory`}.`;
}

/** Tells a task that asks for whole cards how much it gets of a card that keeps room for models. */
export function describePartialCards(state: State, workload: Workload): string | undefined {
  const { name, claim, lease } = workload;
  if (claim.vram !== "whole" || !isTask(workload) || state.settings.modelRoom.length === 0) return undefined;
  const ledger = ledgerOf(state);
  const resolution = lease ? undefined : demandOf({ ...state, pauses: [] }, ledger, workload, false, 0);
  const possible = resolution && "demand" in resolution ? poolsOf(resolution.demand) : [];
  const parts = (lease?.bestEffort ? [] : (lease?.devices ?? possible)).flatMap((pool) => {
    const { capacity = 0, modelRoom = 0 } = ledger.get(pool) ?? {};
    const size = lease
      ? formatMib(amountOf(lease.portions, pool))
      : `at most ${formatMib(capacity - modelRoom)}`;
    return modelRoom > 0 ? `${size} of ${poolLabel(state, pool)}` : [];
  });
  if (parts.length === 0) return undefined;
  return `${name} gets ${parts.join(" or ")}, and not the whole GPU: gpus.modelRoom keeps the rest for models.`;
}

export function poolLabel(state: State, pool: PoolId): string {
  const device = state.devices.find(({ uuid }) => uuid === pool);
  if (pool === SHARED_MEMORY) return "The memory that the built-in GPU may map";
  return device ? labelOf(device) : isCard(pool) ? pool : "The host";
}

/** The host's pools that fall short are described first. */
export function describePools(state: State, ledger: Ledger, waiter: Workload, pools: PoolId[]): string {
  const accounts = [...ledger.values()].filter(
    ({ pool, capacity }) => pools.includes(pool) && capacity < Infinity,
  );
  const short = shortOnHost(ledger, waiter);
  const isShort = ({ pool }: PoolAccount) => short.includes(pool);
  const describe = (account: PoolAccount) => {
    // A suspended model may count on the room that it has kept.
    const ownMib = isHolder(waiter) && isSuspended(waiter) ? (account.leases.get(waiter) ?? 0) : 0;
    const free = Math.max(0, freeOf(account) + ownMib);
    const amount = account.pool === CPU ? plural(free / 100, "CPU") : formatMib(free);
    const beyond = waiter.task && roomsOf(ledger, [], AS_IT_IS)(account.pool)?.forTasks;
    const kept = beyond
      ? `, but keeps ${formatMib(account.modelRoom)} for models, which leaves ${formatMib(Math.max(0, beyond.free))}`
      : "";
    const lead = isShort(account)
      ? `It is short of ${account.pool === CPU ? "CPUs" : "memory"}: the host`
      : poolLabel(state, account.pool);
    const exclusive = account.exclusive
      ? " It is in exclusive compute mode, and takes one process at a time."
      : "";
    return `${lead} has ${amount} free${describeForeign(state, account)}${kept}.${exclusive}`;
  };
  return [...accounts.filter(isShort), ...accounts.filter((one) => !isShort(one))].map(describe).join(" ");
}

function describeForeign(state: State, { pool, foreign }: PoolAccount): string {
  if (foreign === 0) return "";
  const named = (state.devices.find(({ uuid }) => uuid === pool)?.processes ?? [])
    .filter(({ token }) => token === undefined)
    .sort((a, b) => (b.usedMib ?? 0) - (a.usedMib ?? 0))
    .slice(0, 3)
    .map(({ name, pid, user }) => `${name} (pid ${pid}${user ? `, user ${user}` : ""})`);
  const device = state.devices.find(({ uuid }) => uuid === pool);
  const users = new Set((device ? otherGrantsOn(state, device) : []).map(({ user }) => user));
  named.unshift(...[...users].map((user) => `workloads of another hotdesk daemon (user ${user})`));
  const about = state.foreign.get(pool)?.estimated ? "about " : "";
  return `, with ${about}${formatMib(foreign)} in foreign use${named.length > 0 ? ` by ${formatList(named)}` : ""}`;
}
