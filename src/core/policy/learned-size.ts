import { sum } from "../../common/numbers.js";
import type { LearnedSize, Model } from "../state/model.js";
import { modelOf, type State } from "../state/state.js";
import type { Workload } from "../state/workload.js";

export const sizeKeyOf = ({ spec, weights }: Model): string => `${spec.fingerprint}/${weights.stamp}`;

export function learnedSizeOf(
  state: State,
  workload: Pick<Workload, "kind" | "name">,
): LearnedSize | undefined {
  const model = modelOf(state, workload);
  const size = model && state.sizes.get(workload.name);
  if (!model || !size || (model.spec.claim.vram !== null && !size.overrules)) return undefined;
  return size.key === sizeKeyOf(model) ? size : undefined;
}

/**
 * The memory saved by each card that a model gives up: the driver's context, at its smallest. Counting more is unsafe,
 * as llama.cpp answers too little room by moving layers to the CPU, which nothing would report.
 */
const LEAST_OVERHEAD_MIB = 256;

/** The memory that a model would take on each of `count` cards, if it was measured on at least as many. */
export function measuredMibOn({ cards, count: measuredOn }: LearnedSize, count: number): number | undefined {
  const peaks = Object.values(cards);
  // A model that filled a card may have cut itself down to fit, so its peak does not show its need.
  if (count > measuredOn || peaks.includes("whole")) return undefined;
  // `cards` may list more than `measuredOn`, as each launch may have been on other cards.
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
