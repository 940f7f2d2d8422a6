import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { Step } from "../../src/core/state/step.js";
import { NEXT_PHASES, transition } from "../../src/core/state/transition.js";
import { Writer } from "../../src/daemon/loop/writer.js";
import { recordOf } from "../../src/store/records.js";
import { machine } from "./machine.js";

const sleepy = (keys = {}) => ({ vram: "20G", sleep: true, weightsMib: 14_000, keeps: "1536M", ...keys });
const ids = (box) => box.live().map(({ id, name, state }) => `${id} ${name} ${state}`);

test("a model sleeps and wakes as one workload, and no other ID is used up", () => {
  const box = machine({ models: { a: sleepy(), b: sleepy() } });
  for (const name of "ababa") box.use(name);
  expect(ids(box)).toEqual(["1 a running", "2 b sleeping"]);
  expect(box.submit({}).id).toBe(3);
});

test("a sleeping model that is asked for waits as itself, and says for what", () => {
  const box = machine({ models: { a: sleepy({ ttl: "1m" }) } });
  box.use("a");
  box.advance("2m");
  const job = box.submit({ vram: "16G" });
  const load = box.load("a", "wait");
  expect(ids(box)).toEqual(["1 a sleeping", `2 ${job.name} running`]);
  expect(box.why("a")).toMatchObject({ code: "gpu_lease_conflict", blockedBy: [job.name] });
  load.hangUp();
  expect([box.why("a").code, box.state.waiters.size]).toEqual(["sleeping", 0]);
  const again = box.load("a", "wait");
  job.exit(0);
  expect([again.state, ids(box)]).toEqual(["loaded", ["1 a running"]]);
});

test("a request that comes while its model drains to sleep wakes that same workload", () => {
  const box = machine({ models: { a: sleepy(), b: sleepy() } });
  const [streaming, forB] = [box.request("a"), box.request("b")];
  box.advance("31s");
  const late = box.request("a");
  expect(ids(box)).toEqual(["1 a stopping", "2 b queued"]);
  streaming.finish();
  forB.finish();
  expect([late.state, ids(box), box.launches]).toEqual(["sent", ["1 a running", "2 b sleeping"], ["a", "b"]]);
});

test("if the model is ended instead, its successor keeps its place in the queue", () => {
  const box = machine({ models: { a: sleepy({ refuses: "sleep" }), b: sleepy(), c: { vram: "20G" } } });
  const [streaming, forB] = [box.request("a"), box.request("b")];
  box.advance("31s");
  const [forA, forC] = [box.request("a"), box.request("c")];
  streaming.finish();
  forB.finish();
  expect([forA.state, forC.state, box.ended[0]]).toEqual(["sent", "waiting", "a: evicted"]);
});

test("a sleeping model does not pass those who asked before it, though its ID is older", () => {
  const box = machine({ models: { a: sleepy({ ttl: "1m" }), b: { vram: "20G" } } });
  box.use("a");
  box.advance("2m");
  const job = box.submit({ vram: "16G" });
  const [forB, forA] = [box.request("b"), box.request("a")];
  job.exit(0);
  expect([forB.state, forA.state]).toEqual(["sent", "waiting"]);
});

test("a stop of a model that waits to wake ends it, and answers its callers", () => {
  const box = machine({ models: { a: sleepy({ ttl: "1m" }) } });
  box.use("a");
  box.advance("2m");
  const job = box.submit({ vram: "16G" });
  const request = box.request("a");
  box.stop("a");
  expect([request.problem.code, ids(box)]).toEqual(["cancelled", [`2 ${job.name} running`]]);
});

test("sleeping models wake in the order that they were asked for, even if one has to be launched anew", () => {
  const box = machine({
    models: { a: sleepy({ refuses: "sleep" }), b: sleepy(), c: sleepy({ ttl: "1m", keeps: "512M" }) },
  });
  box.use("c");
  box.advance("2m");
  const [streaming, forB] = [box.request("a"), box.request("b")];
  box.advance("31s");
  const [forA, forC] = [box.request("a"), box.request("c")];
  streaming.finish();
  forB.finish();
  expect([forA.state, forC.state]).toEqual(["sent", "waiting"]);
});

test("a queue entry that moves to a successor is stored only with the successor", () => {
  const box = machine({ gpus: ["24G", "24G"], models: { a: sleepy(), b: sleepy({ device: ["0"] }) } });
  const rows = new Map();
  const mostWaiting = [];
  box.onTurn = ({ workloads }) => {
    for (const workload of workloads) rows.set(workload.id, recordOf(workload, "me", 0));
    mostWaiting.push([...rows.values()].filter(({ recovery }) => recovery?.replacedWork).length);
  };
  box.submit({ vram: "20G", device: ["1"] });
  const streaming = box.request("a");
  box.request("b");
  box.advance("31s");
  box.request("a");
  box.send({ type: "pause", devices: ["GPU-0"], forMs: Infinity });
  box.load("a", "replace", { mayReplaceJobs: true });
  streaming.finish();
  expect(Math.max(...mostWaiting)).toBe(1);
});

test("a sleeping model that cannot be launched is refused with the reason that hides the details", () => {
  const box = machine({ models: { a: sleepy({ ttl: "1m" }) } });
  box.use("a");
  box.advance("2m");
  box.models.a.missing = true;
  const reasons = [];
  box.onTurn = (_, effects) =>
    reasons.push(...effects.flatMap(({ progress }) => (progress?.phase === "error" ? progress.reason : [])));
  box.load("a");
  expect(reasons).toEqual(["launch_failed"]);
});

test("room that was lent during one wait to wake is not taken back at once in the next", () => {
  const box = machine({ models: { a: sleepy({ ttl: "1m", vram: "12G" }) } });
  box.use("a");
  box.advance("2m");
  const large = box.submit({ vram: "14G", time: "1h" });
  const load = box.load("a", "wait");
  box.submit({ name: "borrower", vram: "4G", preemptible: true });
  load.hangUp();
  large.exit(0);
  box.submit({ vram: "8G" });
  expect([box.request("a").state, box.stateOf("borrower")]).toEqual(["waiting", "running"]);
});

test("a model that is asked for while it drains to sleep says both", () => {
  const box = machine({ models: { a: sleepy(), b: sleepy() } });
  for (const name of "ab") box.request(name);
  box.advance("31s");
  box.request("a");
  expect(box.why("a")).toMatchObject({
    code: "behind_waiter",
    blockedBy: ["b"],
    message: expect.stringMatching(/^a is stopping/),
  });
});

test("an illegal transition throws, and changes nothing", () => {
  const box = machine({});
  const { workload } = box.submit({ vram: "1G" });
  const skipTheBarrier = { name: "ended", end: {}, lease: workload.lease };
  expect(() => transition(new Step(box.state, box.nowMs), workload, skipTheBarrier)).toThrow(
    /from running to ended/,
  );
  expect(box.running()).toEqual([workload.name]);
});

test("a turn that breaks an invariant is neither stored nor acted on", () => {
  const box = machine({});
  const [running, waiting] = [box.submit({ vram: "20G" }), box.submit({ vram: "20G" })];
  const done = [];
  const record = (what) => void done.push(what);
  const world = {
    takeActivity: () => [],
    shortage: () => undefined,
    commit: record,
    carryOut: record,
    warn: record,
  };
  const writer = new Writer(box.state, world);
  box.state.nextId = waiting.id;
  writer.send({ type: "stop", ids: [running.id, waiting.id], drain: false });
  expect(() => writer.turn(box.nowMs)).toThrow(/Assertion failed/);
  expect(done).toEqual([]);
});

test("a model that has only joined the queue is stored a moment later, but its stop at once", () => {
  const box = machine({ models: { a: { vram: "1G" }, b: { vram: "1G" } } });
  const stored = [];
  const writer = new Writer(box.state, {
    takeActivity: () => [],
    shortage: () => undefined,
    commit: ({ workloads }) => stored.push([...workloads].map(({ name, state }) => `${name} ${state}`)),
    carryOut: () => undefined,
  });
  const take = (event, atMs) => {
    writer.send(event);
    return writer.turn(atMs);
  };
  const dueAtMs = take({ type: "called", caller: 1, model: "a", onConflict: null }, box.nowMs);
  expect(stored).toEqual([]);
  writer.turn(dueAtMs);
  expect(stored).toEqual([["a queued"]]);
  take({ type: "called", caller: 2, model: "b", onConflict: null }, dueAtMs);
  take({ type: "stop", ids: [2], drain: false }, dueAtMs);
  expect(stored).toEqual([["a queued"], ["b ended"]]);
});

test("the diagram in the architecture page has exactly the legal transitions", () => {
  const page = readFileSync(new URL("../../docs/architecture.md", import.meta.url), "utf8");
  const drawn = [...page.matchAll(/^ +(\w+) --> (\w+)/gm)].map(([, from, to]) => `${from} ${to}`);
  const legal = Object.entries(NEXT_PHASES).flatMap(([from, next]) =>
    next.flatMap((to) => (to === from ? [] : `${from} ${to}`)),
  );
  expect(drawn.sort()).toEqual(legal.sort());
});
