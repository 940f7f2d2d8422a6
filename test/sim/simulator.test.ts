import { expect, test } from "vitest";
import { BUGS } from "./bugs.mjs";
import { Simulation } from "./simulation.mjs";

/** The first seed from `from` on whose run breaks this promise. Another promise may break first in some runs. */
function search(bug, promise, from = 1) {
  for (let seed = from; seed < from + 100; seed++) {
    try {
      new Simulation(seed, { bug }).run();
    } catch (error) {
      if (error.promise === promise) return { seed, message: error.message };
    }
  }
  return undefined;
}

test.each(Array.from({ length: 16 }, (_, nth) => nth + 1))("seed %i breaks no promise", (seed) => {
  const simulation = new Simulation(seed);
  simulation.run();
  expect(simulation.steps).toBeGreaterThan(0);
});

test("a seed replays alike", () => {
  const [first, again, other] = [2, 2, 3].map((seed) => {
    const lines = [];
    const simulation = new Simulation(seed, {
      log: (what, about) => lines.push([simulation.timeline.elapsedMs, what, about?.type]),
    });
    simulation.run();
    return lines.join("\n");
  });
  expect([first === again, first === other]).toEqual([true, false]);
});

// A check that cannot fail proves nothing.
test.for(BUGS)("promise %i is seen broken when %s", ([promise, , bug, from]) => {
  const found = search(bug, promise, from);
  expect(found?.message).toContain(`Promise ${promise} is broken`);
  expect(() => new Simulation(found.seed, { bug }).run()).toThrow(found.message);
});

test("each of the eleven promises has a bug that breaks it", () => {
  expect(new Set(BUGS.map(([promise]) => promise)).size).toBe(11);
});
