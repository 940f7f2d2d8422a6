import { expect, test } from "vitest";
import { oomAdjustments } from "../../src/drivers/cgroups/oom-order.js";

const LIMIT_MIB = 64_000;
const job = (usedMib, largestMib = usedMib) => ({ usedMib, largestMib, claimMib: 1024 });

/** The nth job, or the process of `otherMib` that has no adjustment, as the kernel would choose. */
function victimOf(jobs, otherMib, isMachineShort) {
  const adjustments = oomAdjustments(jobs, { limitMib: LIMIT_MIB, isMachineShort });
  const scores = jobs.map(({ largestMib }, nth) => (1000 * largestMib) / LIMIT_MIB + adjustments[nth]);
  const highest = Math.max(...scores);
  return highest > (1000 * otherMib) / LIMIT_MIB ? scores.indexOf(highest) : "other";
}

test("a job of many small workers pays before a larger process that is less far over its claim", () => {
  expect(victimOf([job(9000), job(12_000, 500), job(200)], 40_000, false)).toBe(1);
});

test("at the jobs' limit, one that has grown since it was last seen pays before a job with a stated size", () => {
  expect(victimOf([job(200)], 60_000, false)).toBe(0);
});

test("when something else fills the machine, no job within its claim pays", () => {
  expect(victimOf([job(200), job(900)], 60_000, true)).toBe("other");
  expect(victimOf([job(200), job(9000)], 50_000, true)).toBe(1);
});
