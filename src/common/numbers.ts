export function sum<T>(items: Iterable<T>, amountOf: (item: T) => number): number {
  let total = 0;
  for (const item of items) total += amountOf(item);
  return total;
}

export const clamp = (value: number, least: number, most: number): number =>
  Math.max(least, Math.min(value, most));

/** JSON has no `Infinity`, so no limit is `null` there. */
export const finiteOrNull = (value: number | undefined): number | null =>
  Number.isFinite(value) ? (value ?? null) : null;
