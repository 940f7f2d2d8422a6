// Changes to more jobs than one turn may make. Here a turn's share is two jobs.

import fc from "fast-check";
import { expect, test } from "vitest";
import { Lane } from "../../src/core/state/lane.js";
import { machine } from "./machine.js";

/** A machine whose card is taken by `first`, with a record of what each turn has ended or started. */
function busyMachine() {
  const box = machine({ gpus: ["24G"] });
  box.state.backlog.jobsPerTurn = 2;
  const first = box.submit({ name: "first", gpus: 1 });
  const turns = [];
  box.onTurn = ({ notices }) => {
    const ended = notices.filter(({ type }) => type === "ended");
    if (ended.length > 0) turns.push(ended.map(({ workload, reason }) => `${workload.name} ${reason}`));
  };
  const submitArray = (name, count, after = []) => {
    const { workloads } = box.submit({
      name,
      gpus: 1,
      array: `1-${count}`,
      after: after.map((id) => ({ id })),
    });
    return workloads.map(({ id }) => id);
  };
  return { box, first, turns, submitArray };
}

const stopOf = (ids) => ({ type: "stop", ids, drain: true });

test("a large stop is spread over turns, the latest job first, and none of its jobs takes the room that comes free", () => {
  const { box, first, turns, submitArray } = busyMachine();
  const ids = submitArray("a", 40);
  box.pending.push(stopOf(ids));
  first.exit(0);
  expect(box.launches).toEqual(["first"]);
  expect(turns[0]).toEqual(["a[40] cancelled", "a[39] cancelled"]);
  // The card was free long before the last of them was cancelled.
  expect(turns.flat().indexOf("first completed")).toBeLessThan(20);
  expect(box.live()).toEqual([]);
});

test("no job of an array starts while a hold is being made to it", () => {
  const { box, first, submitArray } = busyMachine();
  const ids = submitArray("a", 40);
  box.exit(box.attempt(first.name), 0);
  expect(box.update(ids.toReversed(), { isHeld: true }).state).toBe("updated");
  expect(box.launches).toEqual(["first"]);
  expect(new Set(box.live().map(({ name }) => box.why(name).code))).toEqual(new Set(["held"]));
});

test("a later change to one of the jobs is made after the large one, and a change to another job at once", () => {
  const { box, turns, submitArray } = busyMachine();
  const [ids, doomed] = [submitArray("a", 6), submitArray("b", 6)];
  const other = box.submit({ name: "other", gpus: 1 });
  box.callers.set(100, { state: "waiting" });
  box.pending.push(
    { type: "update", caller: 100, ids, changes: { priority: 1 } },
    stopOf(doomed),
    stopOf([other.id]),
  );
  box.update([ids[5]], { priority: 2 });
  expect(turns[0]).toEqual(["other cancelled"]);
  expect(ids.map((id) => box.state.waiters.get(id).priority)).toEqual([1, 1, 1, 1, 1, 2]);
});

test("a failure runs down two arrays over several turns, and ends each job once", () => {
  const { box, first, turns, submitArray } = busyMachine();
  submitArray("b", 3, submitArray("a", 3, [first.id]));
  first.exit(1);
  const dependants = ["a[1]", "a[2]", "a[3]", "b[1]", "b[2]", "b[3]"].map(
    (name) => `${name} dependency_failed`,
  );
  expect(turns.flat()).toEqual(["first failed", ...dependants]);
  expect(turns.length).toBeGreaterThan(2);
  expect(box.launches).toEqual(["first"]);
});

test("a stop that covers an array and the array after it cancels each job itself", () => {
  const { box, turns, submitArray } = busyMachine();
  const earlier = submitArray("a", 3);
  box.send(stopOf([...earlier, ...submitArray("b", 3, earlier)]));
  expect(turns.flat().map((end) => end.split(" ")[1])).toEqual(Array(6).fill("cancelled"));
});

test("a lane's head is its oldest job, in whatever order jobs join and leave", () => {
  fc.assert(
    fc.property(fc.array(fc.nat(30), { size: "large" }), (toggled) => {
      const [lane, inside] = [new Lane(), new Map()];
      for (const id of toggled) {
        if (inside.has(id)) lane.remove(inside.get(id));
        if (!inside.delete(id)) lane.add(inside.set(id, { id }).get(id));
        if (lane.head !== inside.get(Math.min(...inside.keys()))) return false;
      }
      return true;
    }),
    { seed: 1 },
  );
});
