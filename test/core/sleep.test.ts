import { expect, test } from "vitest";
import { machine } from "./machine.js";

const sleepy = (keys = {}) => ({ vram: "20G", sleep: true, weightsMib: 14_000, keeps: "1536M", ...keys });

test.each([true, false])(
  "two models swap by sleeping, and what each keeps is on the ledger (listed: %s)",
  (listsProcesses) => {
    const box = machine({ listsProcesses, models: { a: sleepy(), b: sleepy() } });
    box.use("a");
    box.use("b");
    expect([box.stateOf("a"), box.leaseOf("a")]).toEqual(["sleeping", { "GPU-0": 1536, memory: 14_000 }]);
    box.use("a");
    expect([box.stateOf("b"), box.leaseOf("a")]).toEqual(["sleeping", { "GPU-0": 20_480 }]);
    expect([box.launches, box.ended, box.account().foreign]).toEqual([["a", "b"], [], 0]);
  },
);

test("a sleeping model is stopped if the room that it keeps is needed too", () => {
  const box = machine({ models: { a: sleepy(), b: { vram: "23G" } } });
  box.use("a");
  box.use("b");
  expect([box.ended, box.stateOf("a")]).toEqual([["a: evicted"], undefined]);
});

test("a model drains before it sleeps, and is stopped if its drain runs out", () => {
  const box = machine({ models: { a: sleepy(), b: sleepy() } });
  const streaming = box.request("a");
  const waiting = box.request("b");
  box.advance("1m");
  expect([box.stateOf("a"), waiting.state]).toEqual(["stopping", "waiting"]);
  streaming.finish();
  expect([box.stateOf("a"), waiting.state]).toEqual(["sleeping", "sent"]);
  box.request("a");
  box.advance("6m");
  expect([waiting.state, box.ended, box.running()]).toEqual(["cut", ["b: evicted"], ["a"]]);
});

test("the successor starts only once the card is seen to empty, and the sleeper is not stopped meanwhile", () => {
  const box = machine({ models: { a: sleepy({ freesAfter: "5s" }), b: { vram: "20G" } } });
  box.use("a");
  const request = box.request("b");
  box.advance("4s");
  expect([request.state, box.leaseOf("a")["GPU-0"]]).toEqual(["waiting", 20_480]);
  box.advance("2s");
  expect([request.state, box.stateOf("a")]).toEqual(["sent", "sleeping"]);
});

test.each([
  ["is refused", { refuses: "sleep" }, {}],
  ["frees nothing", { keeps: "20G" }, {}],
  ["finds no room on the host", {}, { memoryBudget: 10_000 }],
])("a sleep that %s falls back to the barrier", (_, keys, settings) => {
  const box = machine({ ...settings, models: { a: sleepy(keys), b: { vram: "20G" } } });
  box.use("a");
  box.use("b");
  expect([box.ended, box.running()]).toEqual([["a: evicted"], ["b"]]);
});

test("a wake that fails is followed by a fresh launch, which answers the request", () => {
  const box = machine({ models: { a: sleepy({ refuses: "wake", ttl: "1m" }) } });
  box.use("a");
  box.advance("2m");
  expect(box.stateOf("a")).toBe("sleeping");
  expect([box.request("a").state, box.ended, box.launches]).toEqual(["sent", ["a: failed"], ["a", "a"]]);
});

test("models that each want a whole card sleep beside each other, and a job that does gets it bare", () => {
  const whole = { gpus: 1, takes: "20G", sleep: true };
  const box = machine({ graceMs: 0, models: { a: whole, b: whole } });
  for (const name of "abab") box.use(name);
  expect([box.launches, box.ended]).toEqual([["a", "b"], []]);
  const job = box.submit({ gpus: 1 });
  expect([box.running(), box.ended.length]).toEqual([[job.name], 2]);
});

test("a preloaded model wakes by itself when its room is free again", () => {
  const box = machine({ graceMs: 0, models: { a: sleepy({ preload: true }) } });
  const job = box.submit({ vram: "16G" });
  expect(box.stateOf("a")).toBe("sleeping");
  job.exit(0);
  expect([box.running(), box.launches]).toEqual([["a"], ["a", job.name]]);
});

test("a job that needs a sleeping model wakes it", () => {
  const box = machine({ models: { a: sleepy({ ttl: "1m" }) } });
  box.use("a");
  box.advance("2m");
  const job = box.submit({ vram: "2G", needs: ["a"] });
  expect([box.running(), box.launches]).toEqual([
    ["a", job.name],
    ["a", job.name],
  ]);
});

test("a model whose card is taken while it sleeps is launched anew on a free one", () => {
  const box = machine({ gpus: ["24G", "24G"], models: { a: sleepy({ ttl: "1m" }) } });
  box.use("a");
  box.advance("2m");
  box.submit({ vram: "16G", device: ["0"] });
  expect([box.request("a").state, Object.keys(box.leaseOf("a"))]).toEqual(["sent", ["GPU-1"]]);
});

test.each([
  ["stop", (box) => box.stop("a")],
  ["pause", (box) => box.send({ type: "pause", devices: null, forMs: 1000 })],
  ["edit", (box) => box.configure({ a: sleepy({ version: 2 }) })],
])("a %s ends a sleeping model", (_, act) => {
  const box = machine({ models: { a: sleepy({ ttl: "1m" }) } });
  box.use("a");
  box.advance("2m");
  act(box);
  expect(box.live()).toEqual([]);
});
