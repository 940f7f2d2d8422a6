const MINUTE_MS = 60_000;

/** The times of an axis's marks. They are counted on the local clock from midnight, so a change to or from summer time does not shift them. */
export function axisMarks(from: number, to: number, everyMs: number): number[] {
  const marks = new Set<number>();
  for (let nth = 1; ; nth++) {
    const at = new Date(from).setHours(0, (nth * everyMs) / MINUTE_MS, 0, 0);
    if (at >= to) return [...marks];
    if (at > from) marks.add(at);
  }
}
