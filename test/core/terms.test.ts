import { expect, test } from "vitest";
import { ledgerOf } from "../../src/core/ledger/ledger.js";
import { availabilityOf } from "../../src/core/policy/availability.js";
import { machine } from "./machine.js";

test("two extensions at once cannot pass the longest time limit", () => {
  const box = machine({});
  const { workload } = box.submit({ time: "1h" });
  const extensions = box.extendAtOnce(workload, ["45m", "45m"], "2h");
  expect([extensions.map(({ state }) => state), workload.task.timeLimitMs]).toEqual([
    ["extended", "refused"],
    105 * 60_000,
  ]);
});

test("a warning signal is sent once for each time limit", () => {
  const box = machine({});
  const train = box.submit({ name: "train", time: "1h", signal: "usr1@5m" });
  box.advance("54m59s");
  expect(box.signals).toEqual([]);
  box.advance("3m");
  expect(box.signals).toEqual(["train SIGUSR1"]);
  train.extend("1h");
  box.advance("56m");
  expect(box.signals).toHaveLength(1);
  box.advance("2m");
  expect(box.signals).toHaveLength(2);
});

test("a job that dies of its warning signal has run out of time, and is not tried again", () => {
  const box = machine({});
  const train = box.submit({ time: "1h", signal: "USR1@5m", retries: 1 });
  box.advance("56m");
  train.exit(138);
  expect(train.workload.end).toMatchObject({
    reason: "time_limit_exceeded",
    message: expect.stringContaining("SIGUSR1"),
  });
});

test("the end of a pause loads no preload model that someone had stopped, before it or during it", () => {
  const preloaded = { vram: "4G", preload: true };
  const box = machine({ models: { before: preloaded, during: preloaded, left: preloaded } });
  box.stop("before");
  box.send({ type: "pause", devices: null, forMs: 60_000 });
  box.send({ type: "stop", ids: [], models: ["during"], drain: true });
  box.advance("2m");
  expect(box.running()).toEqual(["left"]);
});

test("the jobs of an array share one list of what they wait for, which no end rewrites", () => {
  const box = machine({});
  const first = box.submit({ name: "a", array: "1-3%1" });
  const second = box.submit({ name: "b", array: "1-200%1", after: first.workloads });
  const [one, other] = second.workloads.map(({ task }) => task.after);
  box.exit(box.attempt("a[1]"), 0);
  box.send();
  expect([one === other, second.workload.task.after === one, box.why("b[7]").blockedBy]).toEqual([
    true,
    true,
    ["a[2]", "a[3]"],
  ]);
  for (const name of ["a[2]", "a[3]"]) {
    box.exit(box.attempt(name), 0);
    box.send();
  }
  expect(box.running()).toEqual(["b[1]"]);
});

test("whole-card jobs keep off a card with room for models while there is another, unless they name it", () => {
  const box = machine({ gpus: ["48G", "24G"], modelRoom: [{ selector: "0", share: 12 * 1024 }] });
  box.submit({ name: "sweep", gpus: 1, array: "1-2" });
  expect([box.running(), Object.keys(box.leaseOf("sweep[1]"))]).toEqual([["sweep[1]"], ["GPU-1"]]);
  const { workload } = box.submit({ name: "named", gpus: 1, device: ["0"] });
  expect(workload.lease.notes).toEqual([expect.stringContaining("named gets 35.4 GiB of GPU 0")]);
});

test("a job that fails beside one that overran is told so, though no reading had shown it yet", () => {
  const box = machine({});
  const victim = box.submit({ name: "victim", vram: "8G", takes: "1G" });
  box.submit({ name: "greedy", vram: "8G" });
  box.advance("10m");
  box.attempt("greedy").uses["GPU-0"] = 20 * 1024;
  victim.exit(1);
  expect(victim.workload.end.message).toBe(
    "victim exited with code 1. It may have run out of GPU memory, as greedy (2) took 20 GiB of GPU 0, and had claimed 8 GiB.",
  );
});

test.for([{}, { gpus: 1, device: ["0"] }])(
  "use of a card that the lease does not cover is flagged: %o",
  (size) => {
    const box = machine({ gpus: ["24G", "24G"] });
    const { workload } = box.submit({ name: "stray", ...size, on: 1, takes: "6G" });
    box.advance("20s");
    expect([workload.lease.overran, box.warnings]).toEqual([
      true,
      [expect.stringContaining("took 6 GiB of GPU 1, which its lease does not cover")],
    ]);
  },
);

test("what a sleeping model has kept is not counted against it", () => {
  const box = machine({ models: { chat: { vram: "22G", sleep: true, keeps: "2G", ttl: "1m" } } });
  box.use("chat");
  box.advance("2m");
  expect([box.stateOf("chat"), availabilityOf(box.state, ledgerOf(box.state), "chat", box.nowMs)]).toEqual([
    "sleeping",
    "fits",
  ]);
  box.submit({ name: "train", vram: "4G" });
  box.request("chat");
  expect(box.why("chat").message).toContain("GPU 0 has 19.4 GiB free");
});

test("small runs inside a lease do not starve a large one, and one that will not wait is refused", () => {
  const box = machine({});
  const inside = box.submit({ vram: "8G" });
  const { lease } = inside.workload;
  const started = () => lease.nested.filter(({ share }) => share).map(({ key }) => key);
  for (const [name, vram] of Object.entries({ small: "2G", large: "8G", later: "2G" }))
    box.submit({ name, vram, inside });
  box.submit({ name: "inner", vram: "2G", inside, withinRun: "small" });
  expect(box.submit({ vram: "2G", inside, onConflict: "fail" }).problem.code).toBe("gpu_lease_conflict");
  expect(started()).toEqual(["small", "inner"]);
  for (const key of ["inner", "small"]) box.send({ type: "nested_ended", lease: lease.token, key });
  expect(started()).toEqual(["large"]);
});
