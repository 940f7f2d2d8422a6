import fc from "fast-check";
import { expect, test } from "vitest";
import { machine } from "./machine.js";

const names = ["a", "b", "c", "d", "e"];
const name = fc.constantFrom(...names);
const modelKeys = fc.record(
  {
    vram: fc.constantFrom("3G", "7G", "12G", "20G", "40%"),
    gpus: fc.constantFrom(1, 2),
    loads: fc.constantFrom("1s", "45s"),
    freesAfter: fc.constantFrom("2s", "20s"),
    linger: fc.constant("5s"),
    ttl: fc.constant("1m"),
    pinned: fc.boolean(),
    preload: fc.boolean(),
    crashes: fc.constantFrom(false, false, true),
    outside: fc.boolean(),
  },
  { requiredKeys: [] },
);
const models = fc.record(Object.fromEntries(names.map((one) => [one, modelKeys])));

const taskKeys = fc.record(
  {
    runs: fc.constantFrom("2s", "50s"),
    kind: fc.constantFrom("job", "job", "session"),
    vram: fc.constantFrom("3G", "11G", "20G"),
    gpus: fc.constantFrom(1, 2),
    cpus: fc.constantFrom(1, 8),
    priority: fc.constantFrom(-1, 1),
    project: fc.constantFrom("p", "q"),
    time: fc.constant("20s"),
    retries: fc.constant(1),
    fails: fc.boolean(),
    preemptible: fc.boolean(),
    needs: fc.tuple(name),
    array: fc.constant("1-3%2"),
    onConflict: fc.constantFrom("wait", "wait", "fail", "replace"),
  },
  { requiredKeys: ["runs"] },
);

const action = fc.oneof(
  { weight: 5, arbitrary: fc.tuple(fc.constant("request"), name) },
  { weight: 3, arbitrary: fc.tuple(fc.constant("advance"), fc.constantFrom("200ms", "3s", "40s")) },
  { weight: 3, arbitrary: fc.tuple(fc.constant("end"), fc.nat()) },
  fc.tuple(fc.constant("load"), name, fc.constantFrom("fail", "replace")),
  { weight: 3, arbitrary: fc.tuple(fc.constant("submit"), taskKeys) },
  fc.tuple(fc.constant("stop"), name),
  fc.tuple(fc.constant("crash"), name),
  fc.tuple(fc.constant("edit"), name),
  fc.tuple(fc.constant("fault"), fc.boolean()),
  fc.tuple(fc.constant("pause"), fc.constantFrom(null, ["GPU-0"])),
);

function act(box, [kind, first, second]) {
  const open = [...box.callers.values()].filter(({ state }) => state === "sent" || state === "waiting");
  const picked = kind === "end" ? open[first % open.length] : undefined;
  if (kind === "end") picked?.[picked.state === "sent" ? "finish" : "hangUp"]();
  else if (kind === "crash") box.attempt(first)?.alive && box.crash(first);
  else if (kind === "edit")
    box.configure({ ...box.models, [first]: { ...box.models[first], version: box.nowMs } });
  else if (kind === "fault") box.fault = first ? { message: "It failed." } : undefined;
  else if (kind === "pause") box.send({ type: "pause", devices: first, forMs: 20_000 });
  else box[kind](first, second);
}

// The machine itself asserts that nothing over-commits, runs twice, or is answered or released wrongly.
test("whatever happens, every caller is answered once, and a shutdown leaves nothing", { timeout: 0 }, () => {
  const gpus = fc.array(fc.constantFrom("12G", "24G"), { minLength: 1, maxLength: 3 });
  const scenario = fc.property(
    gpus,
    fc.boolean(),
    models,
    fc.array(action, { minLength: 10, maxLength: 60 }),
    (gpus, listsProcesses, models, actions) => {
      const box = machine({ gpus, listsProcesses, models, graceMs: 10_000, patienceMs: 60_000 });
      for (const one of actions) act(box, one);
      box.fault = undefined;
      const callers = [...box.callers.values()];
      for (
        let rounds = 0;
        rounds < 70 && callers.some(({ state }) => state === "waiting" || state === "sent");
        rounds++
      ) {
        for (const caller of callers) if (caller.state === "sent") caller.finish();
        box.advance("10s");
      }
      expect(callers.filter(({ state }) => state === "waiting")).toEqual([]);
      box.send({ type: "shutdown", drain: false, all: true });
      expect(box.live()).toEqual([]);
    },
  );
  fc.assert(scenario, { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 200) });
});
