import { expect, test } from "vitest";
import { machine } from "./machine.js";

test("a job that waits for its image evicts no one, and holds up no job like it", () => {
  const box = machine({ models: { chat: { vram: "20G" } }, graceMs: 0 });
  box.use("chat");
  box.pulling.push("large");
  box.submit({ name: "slow", image: "large", vram: "16G" });
  box.advance("1h");
  expect(box.why("slow")).toMatchObject({
    code: "pulling",
    message: "slow waits for its image. Pulling large.",
  });
  expect(box.running()).toEqual(["chat"]);
  const quick = box.submit({ name: "quick", image: "small", vram: "16G" });
  expect(box.running()).toEqual(["quick"]);
  quick.exit(0);
  box.pulled();
  expect(box.running()).toEqual(["slow"]);
});

test("a request is not timed out by the pull of its model's image, nor a job started before that", () => {
  const box = machine({ models: { chat: { vram: "8G", image: "large" } } });
  box.pulling.push("large");
  const request = box.request("chat");
  box.submit({ name: "eval", needs: ["chat"] });
  box.advance("1h");
  expect([request.state, box.why("eval").code]).toEqual(["waiting", "pulling"]);
  box.pulled();
  expect([request.state, box.running()]).toEqual(["sent", ["chat", "eval"]]);
});

test("an image is looked for only after the jobs that may build it", () => {
  const box = machine({});
  const build = box.submit({ name: "build" });
  box.pulling.push("mine");
  box.submit({ name: "train", image: "mine", after: [build] });
  expect(box.state.pulls.size).toBe(0);
  box.pulling.pop();
  build.exit(0);
  expect(box.running()).toEqual(["train"]);
});

test("a silent runtime keeps its leases, and only its own work waits or is refused", () => {
  const models = { boxed: { vram: "8G", image: "a", preload: true }, other: { vram: "20G", image: "a" } };
  const box = machine({ models, graceMs: 0 });
  box.runtime({ fault: "docker does not answer." });
  expect(box.request("other").problem).toMatchObject({ code: "runtime_unavailable" });
  box.submit({ name: "inside", image: "a", vram: "20G" });
  box.submit({ name: "plain", vram: "4G" }).exit(0);
  expect([box.why("inside").code, box.running(), box.request("boxed").finish()]).toEqual([
    "runtime_unavailable",
    ["boxed"],
    undefined,
  ]);
  box.runtime({});
  expect(box.running()).toEqual(["inside"]);
});

test("a model that is to be preloaded is, once its runtime is up", () => {
  const box = machine({});
  box.runtime({ fault: "docker is not running." });
  box.configure({ chat: { vram: "8G", image: "a", preload: true } });
  expect(box.running()).toEqual([]);
  box.runtime({});
  expect(box.running()).toEqual(["chat"]);
});

test("an auto budget is the least of the host and the runtime, and a stated one is believed", () => {
  const [auto, stated] = [machine({}), machine({ memoryBudget: 32_768, cpuBudget: 1200 })];
  for (const box of [auto, stated]) box.runtime({ memory: "8G", cpus: 4 });
  const budgets = (box) => ["memory", "cpu"].map((pool) => box.account(pool).capacity);
  expect([budgets(auto), budgets(stated)]).toEqual([
    [7168, 300],
    [32_768, 1200],
  ]);
});

test("a model's container with no record stays on the ledger until it is confirmed gone", () => {
  const box = machine({ models: { chat: { vram: "20G" } } });
  const attempt = {
    name: "old",
    token: "old-1-1",
    model: { survives: true },
    alive: true,
    inFlight: new Set(),
    uses: {},
  };
  box.attempts.set(attempt.token, attempt);
  const room = { portions: [{ pool: "GPU-0", amount: 20_480, whole: false }], devices: ["GPU-0"] };
  const container = { driver: "docker", image: "a" };
  box.send({
    type: "found",
    orphan: { kind: "model", name: "old", token: attempt.token, container, ...room },
  });
  const request = box.request("chat");
  box.advance("10s");
  expect([box.stateOf("old"), request.state]).toEqual(["stuck", "waiting"]);
  attempt.model.survives = false;
  box.advance("10s");
  expect([box.ended, request.state]).toEqual([["old: lost"], "sent"]);
});
