/** Reads a command line as argument parsers do: `--a-b x`, `--a_b x` and `--a-b=x` are one flag. */

/** A launch asks this thousands of times, mostly of words that need no change. */
const nameOf = (word: string): string =>
  word.includes("=") || word.includes("_") ? (word.split("=")[0] ?? "").replaceAll("_", "-") : word;

export const hasFlag = (argv: readonly string[], ...names: string[]): boolean =>
  argv.some((word) => names.includes(nameOf(word)));

export function valueAt(argv: readonly string[], at: number): string | undefined {
  const word = argv[at] ?? "";
  return word.includes("=") ? word.slice(word.indexOf("=") + 1) : argv[at + 1];
}

export const flagValues = (argv: readonly string[], ...names: string[]): string[] =>
  argv.flatMap((word, at) => (names.includes(nameOf(word)) ? (valueAt(argv, at) ?? []) : []));

/** The last occurrence counts. */
export const flagValue = (argv: readonly string[], ...names: string[]): string | undefined =>
  flagValues(argv, ...names).at(-1);

export function flagNumber(argv: readonly string[], ...names: string[]): number | undefined {
  const value = Number(flagValue(argv, ...names) || Number.NaN);
  return Number.isFinite(value) ? value : undefined;
}

/** The flag with this value, unless there is none or the user has given it under one of its `names`. */
export const unlessGiven = (
  argv: readonly string[],
  names: string[],
  value: string | number | undefined,
): string[] => (value === undefined || hasFlag(argv, ...names) ? [] : [names[0] ?? "", `${value}`]);

/** The words of a command, with those of a script that it hands to `sh -c`. */
export const allWordsOf = (argv: readonly string[]): string[] =>
  argv.flatMap((word, at) =>
    /^-\w*c$/.test(argv[at - 1] ?? "") && /sh$/.test(argv[at - 2] ?? "")
      ? (word.match(/(?:"[^"]*"|'[^']*'|[^\s;])+/g) ?? []).map((inner) => inner.replaceAll(/["']/g, ""))
      : word,
  );
