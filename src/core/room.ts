/** What a waiter would find on each pool, supposing that certain holders had gone. */

import { isCard, type PoolId, type Portion } from "./claim.js";
import { NOISE_MIB } from "./foreign.js";
import { type Ledger, NO_FOREIGN_USE, type PoolAccount } from "./ledger.js";
import { type Holder, isMakingRoom, isTask, type Workload } from "./workload.js";

export interface Room {
  capacity: number;
  free: number;
  /** Nothing but pinned models and a desktop is on it, so it can be granted whole. */
  vacant: boolean;
  /** The card takes one process, so it has room for only one of several claims. */
  exclusive?: boolean;
  /** On a card that keeps room for models: how it looks to a task. */
  forTasks?: Pick<Room, "free" | "vacant">;
}

export const asTasksSee = (room: Room): Room =>
  room.forTasks
    ? { capacity: room.capacity, free: Math.min(room.free, room.forTasks.free), vacant: room.forTasks.vacant }
    : room;

/** Room kept for a waiter. It counts on `after` going, so their room is spoken for too. */
export interface Hold {
  /** With `restarting`, the kernel that has ended. */
  waiter: Workload;
  portions: Portion[];
  after: Holder[];
  /** The models that it needs, and counts on staying. */
  keeps: Holder[];
  /** `making`: they are on their way out. `yielding`: they will yield. `ending`: they have to end. `restarting`: the room is free. */
  wait: "making" | "yielding" | "ending" | "restarting";
  /** When that is expected. */
  untilMs?: number;
}

export interface Assumption {
  gone: Pick<ReadonlySet<Holder>, "has">;
  /** Doubtful and awaited memory has come back. */
  settled: boolean;
  /** Whether this holder, like a pinned one, leaves a card fit to be granted whole. */
  tolerates?: (holder: Holder) => boolean;
  /** Whether the waiter is one that this holder of a whole card was to have beside it. */
  belongsBeside?: (holder: Holder) => boolean;
}

export const AS_IT_IS: Assumption = { gone: new Set(), settled: false };

export type Rooms = (pool: PoolId) => Room | undefined;

/** The room that is there under `assumption`, and that can be taken with every hold left intact. */
export function roomsOf(ledger: Ledger, holds: readonly Hold[], assumption: Assumption): Rooms {
  return (pool) => {
    const account = ledger.get(pool);
    if (!account) return undefined;
    const room = roomOn(account, assumption, []);
    const held: Held[] = [];
    // Each hold counts on what goes for those ahead of it, and on nothing that goes for those behind.
    for (let nth = 0; nth < holds.length; nth++) {
      const { portions, waiter } = holds[nth] as Hold;
      const here = portions.filter((portion) => portion.pool === pool);
      if (here.length === 0) continue;
      for (const { amount, whole } of here) held.push({ amount, whole, ofTask: isTask(waiter) });
      const ahead = holds.slice(0, nth + 1);
      const has = (holder: Holder) =>
        assumption.gone.has(holder) ||
        isMakingRoom(holder) ||
        ahead.some(({ after }) => after.includes(holder));
      const left = roomOn(account, { gone: { has }, settled: true }, held);
      room.free = Math.min(room.free, left.free);
      room.vacant = false;
      if (room.forTasks && left.forTasks)
        room.forTasks = { free: Math.min(room.forTasks.free, left.forTasks.free), vacant: false };
    }
    return room;
  };
}

/** The room on a machine that nothing uses. */
export const emptyRooms =
  (ledger: Ledger): Rooms =>
  (pool) => {
    const account = ledger.get(pool);
    return account && roomOn({ ...account, ...NO_FOREIGN_USE, leases: NO_LEASES }, AS_IT_IS, []);
  };

const NO_LEASES: PoolAccount["leases"] = new Map();

function holdsWhole({ lease }: Holder, pool: PoolId): boolean {
  for (const portion of lease.portions) if (portion.whole && portion.pool === pool) return true;
  return false;
}

type Held = Pick<Portion, "amount" | "whole"> & { ofTask: boolean };

function roomOn(
  account: PoolAccount,
  { gone, settled, tolerates, belongsBeside }: Assumption,
  held: Held[],
): Room {
  const { pool, capacity, modelRoom } = account;
  const awaited = settled ? account.awaited : 0;
  const unleased = capacity - account.foreign + (settled ? awaited : -account.doubtful);
  const isClear =
    account.foreign - awaited <= account.tolerates.foreign &&
    account.foreignCompute - awaited <= account.tolerates.compute &&
    // A whole card is worth the short wait for all of it. Host memory never holds that still.
    (settled || !isCard(pool) || account.doubtful + account.awaited <= NOISE_MIB);
  const all = { amount: 0, whole: false };
  const ofTasks = { amount: 0, whole: false };
  const count = (amount: number, whole: boolean, ofTask: boolean) => {
    const isApart = ofTask && modelRoom > 0;
    all.amount += amount;
    if (isApart) ofTasks.amount += amount;
    // A task's whole card stops short of the models' room.
    (isApart ? ofTasks : all).whole ||= whole;
  };
  let vacant = isClear;
  account.leases.forEach((amount, holder) => {
    if (gone.has(holder)) return;
    vacant &&= (holder.pinned && !holder.stop) || tolerates?.(holder) === true;
    count(amount, holdsWhole(holder, pool) && !belongsBeside?.(holder), isTask(holder));
  });
  for (const { amount, whole, ofTask } of held) count(amount, whole, ofTask);
  const { exclusive = false } = account;
  if (exclusive && (all.amount > 0 || account.foreignCompute > awaited))
    return { capacity, free: 0, vacant: false, exclusive };
  const free = leftOf(unleased, all);
  if (modelRoom === 0) return { capacity, free, vacant, exclusive };
  const beyond = leftOf(unleased - modelRoom, ofTasks);
  const forTasks = {
    free: Math.min(free, beyond),
    vacant: vacant || (isClear && ofTasks.amount === 0 && free >= beyond),
  };
  return { capacity, free, vacant, exclusive, forTasks };
}

const leftOf = (room: number, { amount, whole }: Pick<Portion, "amount" | "whole">): number =>
  whole ? Math.min(0, room - amount) : room - amount;
