import { expect, test } from "vitest";
import { spareHostMibOf } from "../../src/core/ledger/spare-memory.js";
import { setsThatFit } from "../../src/core/policy/availability.js";
import { machine } from "./machine.js";

const estimate = (gib, more = {}) => ({
  sharedMib: gib * 1024,
  eachMib: 512,
  memoryMib: 0,
  onCpuMib: gib * 1024,
  cardCounts: [1, 2, 3],
  spillableMib: gib * 1024,
  spreadsEvenly: true,
  parts: {},
  ...more,
});

test("a model loads on its estimate beside others, and its measured peak then takes over", () => {
  const box = machine({
    models: { a: { vram: "8G" }, b: { estimate: estimate(12), takes: "9G", loads: "1s" } },
  });
  box.use("a");
  const request = box.request("b");
  expect(box.leaseOf("b")).toEqual({ "GPU-0": 12_800 });
  box.advance("2s");
  request.finish();
  expect([box.running(), box.leaseOf("b")]).toEqual([["a", "b"], { "GPU-0": 9216 }]);
});

test.each([
  [20, {}, { "GPU-0": 20_992 }],
  [40, {}, { "GPU-0": 20_992, "GPU-1": 20_992 }],
  [60, {}, { "GPU-0": 20_992, "GPU-1": 20_992, "GPU-2": 20_992 }],
  [30, { cardCounts: [1] }, { "GPU-0": 23_920, memory: 30 * 1024 - 23_408 }],
  [80, {}, { "GPU-0": 23_920, "GPU-1": 23_920, "GPU-2": 23_920, memory: 80 * 1024 - 3 * 23_408 }],
])("%i GiB go on the fewest cards that hold them, and the rest on the host", (gib, more, lease) => {
  const box = machine({
    gpus: ["24G", "24G", "24G"],
    models: { a: { estimate: estimate(gib, more), loads: "1m" } },
  });
  box.request("a");
  expect(box.leaseOf("a")).toEqual(lease);
});

/** A model that is estimated at `gib`, and really takes 512 MiB of each card and its part of `divides`. */
const overestimated = (gib, divides, keys = {}, gpus = ["24G", "24G", "24G"]) =>
  machine({
    gpus,
    models: { a: { estimate: estimate(gib), takes: "512M", divides, mayRunOut: true, ...keys } },
  });

/** Loads it, and stops it again. Returns what it had of each card once it was idle. */
function loadOnce(box) {
  box.use("a");
  box.advance("5s");
  const { memory, ...cards } = box.leaseOf("a");
  box.stop("a");
  box.advance("5s");
  return Object.values(cards);
}

test.each([
  [40, "18G", [9728, 9728], [18_944]],
  [60, "18G", [6656, 6656, 6656], [18_944]],
  [60, "30G", [10_752, 10_752, 10_752], [15_872, 15_872]],
  [40, "30G", [15_872, 15_872], [15_872, 15_872]],
  // The weights would fit on one card, but not with what a card takes beside them.
  [40, "23G", [12_288, 12_288], [12_288, 12_288]],
])(
  "a model estimated at %i GiB and measured at %s goes on the fewest cards that hold it",
  (gib, divides, first, later) => {
    const box = overestimated(gib, divides);
    expect([loadOnce(box), loadOnce(box), loadOnce(box)]).toEqual([first, later, later]);
    expect(box.launches).toHaveLength(3);
  },
);

test("a model that is measured to fit on cards no longer claims host memory for its weights", () => {
  const box = overestimated(60, "18G", {}, ["24G", "24G"]);
  loadOnce(box);
  box.use("a");
  expect(box.leaseOf("a")).toEqual({ "GPU-0": 18_944 });
});

test.each([
  ["states its cards", 40, "18G", { gpus: 2 }],
  ["sizes itself", 40, "18G", { sizesItself: true }],
  ["takes a fraction of each", 40, "18G", { estimate: estimate(40, { fraction: 0.4 }) }],
])("a model that %s keeps their number", (_, gib, divides, keys) => {
  const box = overestimated(gib, divides, keys, ["24G", "24G"]);
  expect([loadOnce(box).length, loadOnce(box).length]).toEqual([2, 2]);
});

test("a model is not moved to one card that a desktop leaves too little of", () => {
  const box = overestimated(40, "21G", {}, ["24G", "24G"]);
  loadOnce(box);
  const desktops = [0, 1].map((gpu) => box.addForeign("3G", { gpu, compute: false }));
  expect(loadOnce(box)).toHaveLength(2);
  for (const close of desktops) close();
  expect(loadOnce(box)).toHaveLength(1);
});

test.each([
  ["at once", 0],
  ["after it has run there", 1],
])("a model that runs out on fewer cards %s goes back, serves its request, and stays", (_, goodLoads) => {
  const box = overestimated(40, "18G");
  for (let loads = 0; loads <= goodLoads; loads++) loadOnce(box);
  box.models.a.divides = "26G";
  expect(loadOnce(box)).toHaveLength(2);
  // Even a peak that would fit on one card does not send it there again.
  box.models.a.divides = "18G";
  box.state.sizes.get("a").cards = { "GPU-0": 9728, "GPU-1": 9728 };
  expect([loadOnce(box).length, loadOnce(box).length]).toEqual([2, 2]);
  expect(box.ended.filter((end) => end.includes("out_of_memory"))).toHaveLength(1);
});

test("a model that runs out on fewer cards while it serves has them back at its next load", () => {
  const box = overestimated(40, "18G");
  loadOnce(box);
  box.use("a");
  box.advance("5s");
  const attempt = box.attempt("a");
  box.die(attempt);
  box.send({ type: "failed", token: attempt.token, message: "It ran out.", outOfMemory: "card" });
  box.advance("5s");
  expect([loadOnce(box).length, loadOnce(box).length]).toEqual([2, 2]);
});

test("a measurement on two cards outweighs a later estimate of one", () => {
  const box = overestimated(40, "30G");
  loadOnce(box);
  box.configure({ a: { ...box.models.a, estimate: estimate(20) } });
  expect([loadOnce(box), box.launches.length]).toEqual([[15_872, 15_872], 2]);
});

test.each([
  [["24G", "24G"], { optionalMib: 15 * 1024 }, { "GPU-0": 23_920 }],
  [["48G"], { optionalMib: 15 * 1024 }, { "GPU-0": 31_232 }],
  [["48G"], { onLargeCards: { fromMib: 71_680, sharedMib: 40_960 } }, { "GPU-0": 31_232 }],
  [["80G"], { onLargeCards: { fromMib: 71_680, sharedMib: 40_960 } }, { "GPU-0": 41_472 }],
])("on %j, 30 GiB with %j are leased as %j", (gpus, more, lease) => {
  const box = machine({
    gpus,
    models: { a: { estimate: estimate(30, { spillableMib: 0, ...more }), loads: "1m" } },
  });
  box.request("a");
  expect(box.leaseOf("a")).toEqual(lease);
});

const withPromptCache = estimate(4, { promptCacheMib: 2048, memoryMib: 2048, onCpuMib: 6144 });

test.each([
  ["on the CPU", [], {}, 3072 + 2048],
  ["beside a stated vram", ["24G"], { vram: "4G" }, 2048],
  ["in one pool with a stated vram", [], { vram: "4G" }, 4096 + 2048],
])("a stated prompt cache stays claimed after a measurement, %s", (_, gpus, keys, mib) => {
  const box = machine({ gpus, models: { a: { estimate: withPromptCache, takesMemory: "3G", ...keys } } });
  box.use("a");
  box.advance("5s");
  const first = box.leaseOf("a").memory;
  loadOnce(box);
  box.use("a");
  expect([first, box.leaseOf("a").memory]).toEqual([mib, mib]);
});

test.each([
  ["a quarter of the budget", { estimate: estimate(2) }, 4096],
  ["what the others leave", { estimate: estimate(9) }, 1024],
  ["what a stated memory leaves", { estimate: estimate(2), memory: "3G" }, 1024],
  ["nothing of a stated memory that is used up", { estimate: estimate(4), memory: "3G" }, 0],
  ["a quarter of a stated memory, with no estimate", { memory: "8G" }, 2048],
])("a model's caches in host memory may take %s", (_, keys, mib) => {
  const box = machine({
    gpus: [],
    memoryBudget: 16_384,
    models: { a: { ...keys, loads: "1m" }, b: { memory: "6G" } },
  });
  box.use("b");
  box.request("a");
  expect(spareHostMibOf(box.state, box.state.models.get("a").holder, keys.estimate)).toBe(mib);
});

test("an engine that cannot keep layers on the CPU is refused on its estimate, before anyone is evicted", () => {
  const box = machine({ models: { a: { vram: "4G" }, b: { estimate: estimate(30, { bound: "least" }) } } });
  box.use("a");
  expect(box.request("b").problem).toMatchObject({
    code: "never_fits",
    message: expect.stringContaining("estimated"),
  });
  expect(box.running()).toEqual(["a"]);
});

test.each([
  ["an estimate", { estimate: estimate(6) }],
  ["a stated size", { vram: "6G" }],
])(
  "a launch on %s that runs out beside others is tried once more alone, and its size is learned",
  (_, size) => {
    const box = machine({
      models: { a: { vram: "12G" }, b: { ...size, takes: "16G", mayRunOut: true }, c: { vram: "4G" } },
    });
    box.use("a");
    box.use("b");
    expect([box.ended, box.leaseOf("b")]).toEqual([
      ["b: gpu_out_of_memory", "a: evicted"],
      { "GPU-0": 16_384 },
    ]);
    for (const name of "acb") box.use(name);
    expect([box.launches.join(""), box.running()]).toEqual(["abbacb", ["b", "c"]]);
  },
);

test("one that runs out with the card to itself is not tried again", () => {
  const box = machine({ models: { a: { vram: "4G" }, b: { vram: "6G", takes: "30G", mayRunOut: true } } });
  box.use("a");
  expect([box.request("b").problem.code, box.launches.join("")]).toEqual(["launch_failed", "abb"]);
  expect([box.request("b").state, box.launches.join("")]).toEqual(["refused", "abbb"]);
});

test("an estimate that a desktop leaves no room for does not keep a model out", () => {
  const box = machine({
    memory: "32G",
    models: { a: { estimate: estimate(22.5) }, b: { estimate: estimate(80) } },
  });
  box.addForeign("1536M", { compute: false });
  box.foreignMemoryMib = 5 * 1024;
  for (const name of "ab") box.use(name);
  expect(box.launches).toEqual(["a", "b"]);
});

test("a model that could not have its card alone is tried beside others again", () => {
  const box = machine({ models: { a: { vram: "8G", mayRunOut: true, takes: "22G" } } });
  box.submit({ vram: "4G" });
  const first = box.request("a");
  box.advance("1m");
  box.models.a.takes = "8G";
  expect([first.problem.code, box.request("a").state]).toEqual(["queue_timeout", "sent"]);
});

test("no model starts or is evicted beside one that is sizing itself by what is free", () => {
  const box = machine({
    models: {
      idle: { vram: "8G" },
      a: { vram: "8G", loads: "1m", startsAlone: true },
      b: { vram: "4G" },
      c: { vram: "10G" },
    },
  });
  box.use("idle");
  const requests = [box.request("a"), box.request("b"), box.request("c")];
  box.advance("50s");
  expect([box.running(), box.why("b").blockedBy]).toEqual([["idle"], ["a"]]);
  box.advance("20s");
  expect(requests.map(({ state }) => state)).toEqual(["sent", "sent", "sent"]);
});

test("a job is not kept waiting by a small model that it needs and no one has used", () => {
  const box = machine({ models: { a: { takes: "300M" } } });
  const job = box.submit({ vram: "4G", needs: ["a"] });
  box.advance("5s");
  expect(box.running()).toEqual(["a", job.name]);
});

test("a model that a job needs is moved, if it is on the only card that holds the job", () => {
  const box = machine({ gpus: ["24G", "12G"], graceMs: 0, models: { a: { vram: "8G" } } });
  const first = box.submit({ vram: "8G" });
  box.use("a");
  first.exit(0);
  const job = box.submit({ vram: "20G", needs: ["a"] });
  expect([box.running(), Object.keys(box.leaseOf("a"))]).toEqual([["a", job.name], ["GPU-1"]]);
});

const small = (...sets) => ({ vram: "2G", runsWith: sets.map((set) => [...set]) });

test("a model starts only beside one of its model sets, and no more are stopped than have to be", () => {
  const box = machine({
    models: { a: small("b", "c"), b: small("a", "c"), c: small("a", "b"), d: small("") },
  });
  for (const name of "ab") box.use(name);
  box.advance("1s");
  box.use("b");
  box.use("c");
  expect(box.running()).toEqual(["b", "c"]);
  box.use("d");
  expect(box.running()).toEqual(["d"]);
  expect(setsThatFit(box.state).sets.map((set) => set.join(""))).toEqual(["ab", "ac", "bc"]);
});

test("a model that waits for one that it may not run beside says so, and gets its turn", () => {
  const box = machine({ models: { a: small(""), b: small("") } });
  box.request("a");
  const request = box.request("b");
  expect(box.why("b")).toMatchObject({
    blockedBy: ["a"],
    message: expect.stringContaining("does not let it run together"),
  });
  box.advance("6m");
  expect([request.state, box.running()]).toEqual(["sent", ["b"]]);
});

test("models of unknown size that are said to run together are measured side by side", () => {
  const box = machine({
    models: { a: { takes: "200M", preload: true, runsWith: [["b"]] }, b: { takes: "9G", runsWith: [["a"]] } },
  });
  box.use("b");
  expect([box.running(), box.ended]).toEqual([["a", "b"], []]);
});
