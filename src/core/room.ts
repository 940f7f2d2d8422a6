/** What a waiter would find on each pool, supposing that certain holders had gone. */
import { isCard, type PoolId, type Portion } from "./claim.js";
import { NOISE_MIB } from "./foreign.js";
import type { Account, Ledger } from "./ledger.js";
import { type Holder, isMakingRoom, type Waiter } from "./workload.js";

export interface Room {
  capacity: number;
  free: number;
  /** Nothing but pinned models and a desktop is on it, so it can be granted whole. */
  vacant: boolean;
}

/** Room kept for a waiter. It counts on `after` going, so their room is spoken for too. */
export interface Hold {
  waiter: Waiter;
  portions: Portion[];
  after: Holder[];
  /** The models that it needs, and counts on staying. */
  keeps: Holder[];
  /** `making`: they are on their way out. `yielding`: they will yield. `ending`: they have to end. */
  wait: "making" | "yielding" | "ending";
  /** When that is expected. */
  untilMs?: number;
}

export interface Supposition {
  gone: Pick<ReadonlySet<Holder>, "has">;
  /** Doubtful and awaited memory has come back. */
  settled: boolean;
  /** Whether this holder, like a pinned one, leaves a card fit to be granted whole. */
  tolerates?: (holder: Holder) => boolean;
  /** Whether the waiter is one that this holder of a whole card was to have beside it. */
  belongsBeside?: (holder: Holder) => boolean;
}

export const AS_IT_IS: Supposition = { gone: new Set(), settled: false };

export type Rooms = (pool: PoolId) => Room | undefined;

/** The room that is there under `supposition`, and that can be taken with every hold left intact. */
export function roomsOf(ledger: Ledger, holds: readonly Hold[], supposition: Supposition): Rooms {
  return (pool) => {
    const account = ledger.get(pool);
    if (!account) return undefined;
    const room = roomOn(account, supposition, []);
    const held: Portion[] = [];
    // Each hold counts on what goes for those ahead of it, and on nothing that goes for those behind.
    for (let nth = 0; nth < holds.length; nth++) {
      const portions = holds[nth]?.portions.filter((portion) => portion.pool === pool) ?? [];
      if (portions.length === 0) continue;
      held.push(...portions);
      const ahead = holds.slice(0, nth + 1);
      const has = (holder: Holder) =>
        supposition.gone.has(holder) ||
        isMakingRoom(holder) ||
        ahead.some(({ after }) => after.includes(holder));
      room.free = Math.min(room.free, roomOn(account, { gone: { has }, settled: true }, held).free);
      room.vacant = false;
    }
    return room;
  };
}

function holdsWhole({ lease }: Holder, pool: PoolId): boolean {
  for (const portion of lease.portions) if (portion.whole && portion.pool === pool) return true;
  return false;
}

function roomOn(
  account: Account,
  { gone, settled, tolerates, belongsBeside }: Supposition,
  held: Portion[],
): Room {
  const awaited = settled ? account.awaited : 0;
  let free = account.capacity - account.foreign + (settled ? awaited : -account.doubtful);
  let takenWhole = held.some(({ whole }) => whole);
  let vacant =
    account.foreign - awaited <= account.tolerates.foreign &&
    account.foreignCompute - awaited <= account.tolerates.compute &&
    // A whole card is worth the short wait for all of it. Host memory never holds that still.
    (settled || !isCard(account.pool) || account.doubtful + account.awaited <= NOISE_MIB);
  account.leases.forEach((amount, holder) => {
    if (gone.has(holder)) return;
    free -= amount;
    vacant &&= (holder.pinned && !holder.stop) || tolerates?.(holder) === true;
    takenWhole ||= holdsWhole(holder, account.pool) && !belongsBeside?.(holder);
  });
  for (const { amount } of held) free -= amount;
  return { capacity: account.capacity, free: takenWhole ? Math.min(0, free) : free, vacant };
}
