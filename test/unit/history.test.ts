import fc from "fast-check";
import { expect, test } from "vitest";
import { pruningsOf } from "../../src/store/history.js";

/** Whether `wait NAME` fails. Nothing, if the name means nothing. */
function outcomeOf(jobs, standIns = []) {
  const newest = jobs.at(-1);
  if (!newest) return undefined;
  const group = jobs.filter((job) => (newest.array === null ? job === newest : job.array === newest.array));
  const latest = new Map(group.map((job) => [job.index, job]));
  return [...latest.values()].some(({ id, hasFailed }) => hasFailed || standIns.includes(id));
}

const jobs = fc
  .array(
    fc.record({
      array: fc.constantFrom(null, "a", "b"),
      index: fc.integer({ min: 1, max: 3 }),
      hasFailed: fc.boolean(),
      isDue: fc.boolean(),
    }),
    { maxLength: 12 },
  )
  .map((drawn) => drawn.map((job, id) => ({ ...job, id, index: job.array && job.index })));

test("whatever is forgotten, a name gives its true outcome or none", () => {
  fc.assert(
    fc.property(jobs, (all) => {
      const prunings = [...pruningsOf(all)];
      const standIns = prunings.flatMap((pruning) => pruning.standIns);
      let left = all;
      // Pruning can be broken off after any job.
      for (const forgotten of prunings.flatMap((pruning) => pruning.forgotten)) {
        left = left.filter(({ id }) => id !== forgotten);
        expect([outcomeOf(all), undefined]).toContain(outcomeOf(left, standIns));
      }
      // Each array, and the name, keeps at most two jobs beyond the bounds.
      expect(left.filter(({ isDue }) => isDue).length).toBeLessThanOrEqual(4);
    }),
    { seed: 1, numRuns: 5000 },
  );
});
