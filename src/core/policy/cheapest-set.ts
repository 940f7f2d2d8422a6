/** Past this many tries the search settles for the best set so far, which has no spare member. */
const MAX_TRIES = 200;

export interface Subset<T> {
  chosen: T[];
  cost: number;
}

/** The cheapest subset of `candidates` that makes room, if there is one that costs less than `below`. */
export function cheapestSet<T extends { cost: number }>(
  candidates: readonly T[],
  makesRoom: (chosen: readonly T[]) => boolean,
  below = Infinity,
): Subset<T> | undefined {
  const dearestFirst = candidates.filter(({ cost }) => cost < below).sort((a, b) => b.cost - a.cost);
  if (!makesRoom(dearestFirst)) return undefined;
  let best: Subset<T> | undefined;
  let tries = 0;

  const search = (next: number, chosen: T[], cost: number): void => {
    if (cost >= (best?.cost ?? below) || ((best || below < Infinity) && ++tries > MAX_TRIES)) return;
    const candidate = dearestFirst[next];
    if (!candidate) {
      best = { chosen, cost };
      return;
    }
    if (makesRoom([...chosen, ...dearestFirst.slice(next + 1)])) search(next + 1, chosen, cost);
    search(next + 1, [...chosen, candidate], cost + candidate.cost);
  };
  search(0, [], 0);
  return best;
}
