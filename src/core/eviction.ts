/** Past this many tries the search settles for the best set so far, which has no spare member. */
const MAX_TRIES = 200;

/** The cheapest subset of `offers` that makes room, or nothing if not even all of them would. */
export function cheapestSet<T extends { cost: number }>(
  offers: readonly T[],
  makesRoom: (chosen: readonly T[]) => boolean,
): T[] | undefined {
  if (!makesRoom(offers)) return undefined;
  const dearestFirst = offers.toSorted((a, b) => b.cost - a.cost);
  let best: { chosen: T[]; cost: number } | undefined;
  let tries = 0;

  const search = (next: number, chosen: T[], cost: number): void => {
    if (best && (cost >= best.cost || ++tries > MAX_TRIES)) return;
    const offer = dearestFirst[next];
    if (!offer) {
      best = { chosen, cost };
      return;
    }
    if (makesRoom([...chosen, ...dearestFirst.slice(next + 1)])) search(next + 1, chosen, cost);
    search(next + 1, [...chosen, offer], cost + offer.cost);
  };
  search(0, [], 0);
  return best?.chosen;
}
