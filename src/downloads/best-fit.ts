/** Picks the quantisation to pull when none is named. */
import { formatMib } from "../common/format.js";
import { sum } from "../common/numbers.js";
import { ledgerOf, MEMORY, managedDevices, type State } from "../core/index.js";

/** What a model could have of this machine if nothing else ran. */
export interface Room {
  cardsMib: number[];
  hostMib: number;
}

/** The driver's context and the engine's buffers. */
const WORKING_MIB = 1024;
/** A model's header is not known before its download, so its context's cache is put at a share of its weights. */
const [CONTEXT_SHARE, MOST_CONTEXT_MIB] = [0.25, 12 * 1024];
/** Quality falls quickly below the first, and hardly rises above the second. */
const [GOOD_BITS, MOST_USEFUL_BITS] = [4, 8];

export function roomOf(state: State): Room {
  const ledger = ledgerOf(state);
  const hostMib = Math.min(ledger.get(MEMORY)?.capacity ?? 0, state.host?.totalMib ?? 0);
  const cardsMib = managedDevices(state).flatMap(({ uuid, unified, sharedLimitMib = hostMib }) =>
    unified ? Math.min(sharedLimitMib, hostMib) : (ledger.get(uuid)?.capacity ?? []),
  );
  return { cardsMib, hostMib };
}

const neededMibOf = (weightsMib: number): number =>
  weightsMib + WORKING_MIB + Math.min(weightsMib * CONTEXT_SHARE, MOST_CONTEXT_MIB);

/** `reason` completes "Picked Q4_K_M, ". Undefined if none fits anywhere. */
export function bestFit<T extends { bits: number; mib: number }>(
  all: T[],
  { cardsMib, hostMib }: Room,
): { best: T; reason: string } | undefined {
  const useful = all.filter(({ bits }) => bits <= MOST_USEFUL_BITS);
  const largestFirst = (useful.length > 0 ? useful : all).toSorted((a, b) => b.mib - a.mib);
  const within = (roomMib: number, place: string, suits: (bits: number) => boolean = () => true) => {
    const best = largestFirst.find(({ bits, mib }) => suits(bits) && neededMibOf(mib) <= roomMib);
    return (
      best && { best, reason: `the best that fits ${place} (${formatMib(roomMib)}) with room for context` }
    );
  };
  if (cardsMib.length === 0) return within(hostMib, "the host's memory");
  const [oneMib, allMib] = [Math.max(...cardsMib), sum(cardsMib, (mib) => mib)];
  const onCards =
    cardsMib.length === 1
      ? within(oneMib, "the GPU")
      : (within(oneMib, "one GPU", (bits) => bits >= GOOD_BITS) ?? within(allMib, "the GPUs together"));
  if (onCards) return onCards;
  // What is not on a card runs at the speed of the host's memory, so more bits would cost much time.
  const onHost = within(hostMib, "", (bits) => bits <= GOOD_BITS) ?? within(hostMib, "");
  return onHost && { ...onHost, reason: "which fits the host's memory, as none fits a GPU. It will be slow" };
}
