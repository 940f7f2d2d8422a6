/** Lets a measurement put a model on fewer cards than its estimate did, and undoes that if it then runs out. */

import { sum } from "../common/numbers.js";
import { isCard } from "./claim.js";
import { learnedSizeOf, storeSize } from "./sizes.js";
import { type LearnedSize, modelOf } from "./state.js";
import type { Step } from "./step.js";
import type { Holder } from "./workload.js";

/**
 * What a card that is given up no longer takes: the driver's context, at its smallest. Buffers may be on one card
 * only, and llama.cpp answers too little room by moving layers to the CPU, which nothing would report.
 */
const LEAST_OVERHEAD_MIB = 256;

/** What it would take of each of `count` cards, which are no more than it was measured on. */
export function measuredMibOn(
  { cards, count: measuredOn = 0 }: LearnedSize,
  count: number,
): number | undefined {
  const peaks = Object.values(cards);
  // One that filled a card may have cut itself down to fit, so its peak says nothing of its need.
  if (count > measuredOn || peaks.includes("whole")) return undefined;
  // It may have been on other cards at each launch.
  const highest = peaks
    .map(Number)
    .sort((a, b) => b - a)
    .slice(0, measuredOn)
    .filter((mib) => mib > 0);
  const [highestMib] = highest;
  if (highestMib === undefined || count >= highest.length) return highestMib;
  const totalMib = sum(highest, (mib) => mib) - (highest.length - count) * LEAST_OVERHEAD_MIB;
  return Math.max(highestMib, Math.ceil(totalMib / count));
}

/** For a model that has run out of GPU memory. True if it had been given fewer cards, and now gets them back. */
export function restoreCardCount(step: Step, holder: Holder): boolean {
  const size = learnedSizeOf(step.state, holder);
  const isCurrent = holder.claim === modelOf(step.state, holder)?.spec.claim;
  if (!size || !isCurrent || holder.lease.bestEffort || holder.claim.gpus === "every") return false;
  const held = holder.lease.portions.filter(({ pool }) => isCard(pool)).length;
  const earlier = [size.count, size.loweredFrom].find((count = 0) => count > held);
  if (held === 0 || earlier === undefined || earlier <= (size.leastCount ?? 0)) return false;
  storeSize(step, holder.name, { ...size, leastCount: earlier });
  return true;
}
