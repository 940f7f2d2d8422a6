/** How much a claim asks of each card, from the best that is known: its config, its peak, or its files. */
import type { Claim, PoolId, Share } from "./claim.js";
import type { Device } from "./hardware.js";
import type { Ledger } from "./ledger.js";
import { sum } from "./numbers.js";
import { amountFor } from "./placement.js";
import type { Estimate, LearnedSize } from "./state.js";

export type SizeSource = "config" | "measured" | "estimated" | "unknown";

export interface Sizing {
  claim: Claim;
  learned: LearnedSize | undefined;
  estimate: Estimate | undefined;
  /** It has run out of memory beside others, and is to have its cards to itself. */
  alone: boolean;
}

const capacityOf = (ledger: Ledger, pool: PoolId): number => ledger.get(pool)?.capacity ?? 0;

/** What was measured is no ground for a refusal: past the pool's size, it asks for the whole. */
export function within(ledger: Ledger, pools: PoolId[], mib: number | "whole"): Share {
  return pools.some((pool) => mib !== "whole" && mib <= capacityOf(ledger, pool)) ? mib : "whole";
}

/** What waiting could bring: all but foreign use and pinned models. An estimate past that must not keep a model out. */
export function reachableOf(ledger: Ledger, pool: PoolId): number {
  const { capacity = 0, foreign = 0, awaited = 0, leases = [] } = ledger.get(pool) ?? {};
  return Math.max(0, capacity - (foreign - awaited) - sum(leases, ([{ pinned }, mib]) => (pinned ? mib : 0)));
}

const estimatedMib = (
  { sharedMib, eachMib, fraction = 0 }: Estimate,
  part: number,
  card: Device | undefined,
): number => Math.ceil(Math.max(sharedMib * part + eachMib, fraction * (card?.totalMib ?? 0)));

/** For a command that sees every card, and divides a model among them by their size. */
export function sharesOfEvery(
  ledger: Ledger,
  { learned, estimate, alone }: Sizing,
  cards: Device[],
): { shares: Share[]; source: SizeSource } {
  const whole = cards.map(() => "whole" as const);
  if (!alone && cards.every(({ uuid }) => learned?.cards[uuid] !== undefined))
    return {
      shares: cards.map(({ uuid }) => within(ledger, [uuid], learned?.cards[uuid] ?? "whole")),
      source: "measured",
    };
  if (alone || !estimate || (cards.length > 1 && !estimate.spreadsEvenly))
    return { shares: whole, source: "unknown" };
  const allMib = sum(cards, ({ uuid }) => capacityOf(ledger, uuid));
  const shares = cards.map((card) => estimatedMib(estimate, capacityOf(ledger, card.uuid) / allMib, card));
  const fits = cards.every(({ uuid }, nth) => (shares[nth] ?? 0) <= reachableOf(ledger, uuid));
  return { shares: fits ? shares : whole, source: "estimated" };
}

/** The fewest cards that hold it. Where none do, the most that it can use, and the rest of it goes to the host. */
function spread(ledger: Ledger, estimate: Estimate, stated: number, cards: Device[]) {
  const largest = cards.toSorted((a, b) => capacityOf(ledger, b.uuid) - capacityOf(ledger, a.uuid));
  // One process can use neither two MIG slices nor two vendors' cards.
  const joinable = largest.filter(
    ({ slice, vendor }) => slice === undefined && vendor === largest[0]?.vendor,
  );
  const cardsFor = (count: number) => (count === 1 ? largest : joinable).slice(0, count);
  const allowed = stated > 1 ? [stated] : estimate.cardCounts;
  const possible = allowed.filter((count) => cardsFor(count).length === count);
  const mibOn = (count: number) => estimatedMib(estimate, 1 / count, cardsFor(count).at(-1));
  const fitting = possible.find((count) =>
    cardsFor(count).every(({ uuid }) => mibOn(count) <= capacityOf(ledger, uuid)),
  );
  const count = fitting ?? possible.at(-1) ?? allowed[0] ?? 1;
  const isReachable = cards.filter(({ uuid }) => mibOn(count) <= reachableOf(ledger, uuid)).length >= count;
  if (isReachable || estimate.bound === "least") return { count, share: mibOn(count), spilledMib: 0 };
  const roomMib = sum(cardsFor(count), ({ uuid }) => capacityOf(ledger, uuid) - estimate.eachMib);
  return { count, share: "whole" as const, spilledMib: Math.max(0, estimate.spillableMib - roomMib) };
}

export function sharesOfCounted(
  ledger: Ledger,
  { claim, learned, estimate, alone }: Sizing,
  stated: number,
  cards: Device[],
): { count: number; share: Share; spilledMib: number; source: SizeSource } {
  const guess = estimate && claim.vram === null ? spread(ledger, estimate, stated, cards) : undefined;
  const rest = { count: guess?.count ?? stated, spilledMib: guess?.spilledMib ?? 0 };
  const peaks = (learned?.count ?? rest.count) === rest.count ? Object.values(learned?.cards ?? {}) : [];
  if (alone) return { ...rest, share: "whole", source: "unknown" };
  const pools = cards.map(({ uuid }) => uuid);
  const peak = peaks.includes("whole") ? "whole" : Math.max(...peaks.map(Number));
  const capacity = Math.max(0, ...pools.map((pool) => capacityOf(ledger, pool)));
  const statedMib =
    claim.vram === null ? -1 : amountFor(claim.vram, { capacity, free: capacity, vacant: true });
  if (peak === "whole" || peak > statedMib)
    return { ...rest, share: within(ledger, pools, peak), source: "measured" };
  if (claim.vram !== null) return { ...rest, share: claim.vram, source: "config" };
  return { ...rest, share: guess?.share ?? "whole", source: guess ? "estimated" : "unknown" };
}
