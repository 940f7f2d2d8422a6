import { expect, test } from "vitest";
import { groupedBy } from "../../src/common/groups.js";
import { groupedInSlices, PAGE } from "../../src/system/slices.js";

test("a group that spans several pages is one group, in its order", async () => {
  const numbers = Array.from({ length: 3 * PAGE + 1 }, (_, nth) => nth);
  const keyOf = (number) => [number % 3, number > 2 * PAGE];
  expect(await groupedInSlices(numbers, keyOf)).toEqual(groupedBy(numbers, keyOf));
});
