import { distance } from "fastest-levenshtein";

const simplify = (word: string): string =>
  word
    .toLowerCase()
    .replaceAll(/[\s_.-]/g, "")
    .slice(0, 200);

/** The known word that `typed` was most likely meant to be, if any is close. */
export function nearest(typed: string, known: Iterable<string>): string | undefined {
  const wanted = simplify(typed);
  let best: { word: string; gap: number } | undefined;
  for (const word of known) {
    const candidate = simplify(word);
    const gap = distance(wanted, candidate);
    const contains =
      Math.min(wanted.length, candidate.length) >= 3 &&
      (candidate.includes(wanted) || wanted.includes(candidate));
    const close = contains || gap <= Math.max(2, candidate.length / 3);
    if (close && gap < candidate.length + wanted.length - 1 && (!best || gap < best.gap))
      best = { word, gap };
  }
  return best?.word;
}

export function didYouMean(typed: string, known: Iterable<string>): string {
  const word = nearest(typed, known);
  return word === undefined ? "" : ` Did you mean "${word}"?`;
}
