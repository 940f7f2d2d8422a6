import { distance } from "fastest-levenshtein";

const simplify = (word: string): string =>
  word
    .slice(0, 200)
    .toLowerCase()
    .replaceAll(/[\s_.-]/g, "");

/** A known word that only ends a much longer one says little of it: "maxRunningModels" is no typo of "models". */
function overlap(typed: string, known: string): boolean {
  if (Math.min(typed.length, known.length) < 3) return false;
  if (known.includes(typed) || typed.startsWith(known)) return true;
  return typed.includes(known) && known.length * 2 >= typed.length;
}

/** The known word that `typed` was most likely meant to be, if any is close. */
export function nearest(typed: string, known: Iterable<string>): string | undefined {
  const wanted = simplify(typed);
  let best: { word: string; gap: number } | undefined;
  for (const word of known) {
    const candidate = simplify(word);
    const gap = distance(wanted, candidate);
    const close = overlap(wanted, candidate) || gap <= Math.max(2, candidate.length / 3);
    if (close && gap < candidate.length + wanted.length - 1 && (!best || gap < best.gap))
      best = { word, gap };
  }
  return best?.word;
}

export function didYouMean(typed: string, known: Iterable<string>): string {
  const word = nearest(typed, known);
  return word === undefined ? "" : ` Did you mean "${word}"?`;
}
