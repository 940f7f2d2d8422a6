// Changes to more jobs than one turn may make. Here a turn's share is two jobs.

import fc from "fast-check";
import { expect, test } from "vitest";
import { advance } from "../../src/core/index.js";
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
  expect(turns[0]).toContain("other cancelled");
  expect(ids.map((id) => box.state.waiters.get(id).priority)).toEqual([1, 1, 1, 1, 1, 2]);
});

test("a failure runs down two arrays over several turns, and ends each job once", () => {
  const { box, first, turns, submitArray } = busyMachine();
  submitArray("b", 3, submitArray("a", 3, [first.id]));
  first.exit(1);
  const dependants = ["a[1]", "a[2]", "a[3]", "b[1]", "b[2]", "b[3]"].map(
    (name) => `${name} dependency_failed`,
  );
  expect(turns.flat().sort()).toEqual([...dependants, "first failed"]);
  expect(turns.length).toBeGreaterThan(1);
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

test("an array keeps its place in the queue while someone else's large stop is worked through", () => {
  const { box, first, submitArray } = busyMachine();
  const doomed = submitArray("doomed", 300);
  box.submit({ name: "high", gpus: 1, priority: 10, array: "1-20", after: [first] });
  box.submit({ name: "low", gpus: 1, priority: -10 });
  box.pending.push(stopOf(doomed));
  first.exit(0);
  expect(box.launches).toEqual(["first", "high[1]"]);
});

test("a single job is stored in the turn that accepts it, however busy that turn is", () => {
  const { box, submitArray } = busyMachine();
  const [one, other, third] = ["a", "b", "c"].map((name) => submitArray(name, 20));
  const stored = [];
  box.onTurn = ({ workloads }) => stored.push([...workloads].map(({ name }) => name));
  box.pending.push(stopOf(one.slice(0, 2)), stopOf(other), stopOf(third));
  box.submit({ name: "single", gpus: 1 });
  expect(stored[0]).toContain("single");
});

test("a stop that is repeated adds nothing to the backlog, and updates past its bound are refused", () => {
  const { box, submitArray } = busyMachine();
  const ids = submitArray("a", 1000);
  const updates = Array.from({ length: 201 }, (_, nth) => ({
    type: "update",
    caller: 100 + nth,
    ids,
    changes: { priority: 1 },
  }));
  const { effects } = advance(box.state, [stopOf(ids), stopOf(ids), ...updates], box.nowMs);
  const kinds = [...box.state.backlog.entries].map(({ change }) => change.type);
  expect([kinds.indexOf("update"), kinds.length]).toEqual([1, 200]);
  expect(effects.filter(({ type }) => type === "refuse").map(({ problem }) => problem.code)).toEqual([
    "queue_full",
    "queue_full",
  ]);
});
