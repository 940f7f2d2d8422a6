import { describe, expect, test } from "vitest";
import { machine } from "./machine.js";

const big = { vram: "20G" };
const slow = { ...big, loads: "1m" };

describe("load", () => {
  test("is idempotent, while the model starts and after", () => {
    const box = machine({ models: { a: slow } });
    const loads = [box.load("a"), box.load("a")];
    box.advance("1m");
    loads.push(box.load("a"));
    expect(loads.map(({ state }) => state)).toEqual(["loaded", "loaded", "loaded"]);
    expect(box.launches).toEqual(["a"]);
  });

  test("takes an idle model's room, and reports each step", () => {
    const box = machine({ models: { a: big, b: big } });
    box.use("a");
    box.progress.length = 0;
    box.load("b");
    expect(box.progress).toEqual(["a stopping", "a stopped", "b launching", "b ready"]);
  });

  test("fails on a busy model, whose turn is over, without disturbing it", () => {
    const box = machine({ models: { a: big, b: big } });
    box.request("a");
    box.advance("15m");
    const { problem } = box.load("b");
    expect(problem.code).toBe("gpu_lease_conflict");
    expect(problem.conflict.holders.map(({ name }) => name)).toEqual(["a"]);
    expect(box.progress).not.toContain("a stopping");
  });

  test("with replace ends a pinned holder", () => {
    const box = machine({ models: { a: { ...big, pinned: true }, b: big } });
    box.use("a");
    expect(box.load("b", "replace").state).toBe("loaded");
    expect(box.running()).toEqual(["b"]);
  });

  test("with replace ends no one where foreign use is what is in the way", () => {
    const box = machine({ models: { a: { vram: "2G", pinned: true }, b: big } });
    box.use("a");
    box.addForeign("10G");
    expect(box.load("b", "replace").problem.conflict.replaceable).toBe(false);
    expect(box.running()).toEqual(["a"]);
  });

  test("with best_effort goes in beside the holder, and then nothing else does", () => {
    const box = machine({
      models: { a: { ...big, pinned: true }, b: { ...big, takes: "1G" }, c: { vram: "1G" } },
    });
    box.use("a");
    box.load("b", "best_effort");
    box.request("b");
    box.advance("20s");
    expect(box.running()).toEqual(["a", "b"]);
    expect(box.load("c").problem.code).toBe("gpu_lease_conflict");
  });

  test("with wait has no timeout", () => {
    const box = machine({ models: { a: { ...big, pinned: true }, b: big } });
    box.use("a");
    const load = box.load("b", "wait");
    box.advance("15m");
    box.stop("a");
    expect(load.state).toBe("loaded");
  });
});

describe("the newest intent wins", () => {
  test("stop cancels a launch, and its late readiness touches nothing", () => {
    const box = machine({ models: { a: slow } });
    const load = box.load("a");
    box.advance("30s");
    box.stop("a");
    expect(load.problem.code).toBe("cancelled");
    const again = box.load("a");
    box.advance("59s");
    expect([box.stateOf("a"), again.state]).toEqual(["starting", "waiting"]);
  });

  test("replace cancels a launch; a request does not", () => {
    const box = machine({ models: { a: slow, b: slow, c: big } });
    const first = box.load("a");
    box.request("c");
    expect(first.state).toBe("waiting");
    box.load("b", "replace");
    expect(first.problem.code).toBe("cancelled");
    expect(box.launches).toEqual(["a", "b"]);
  });

  test("of two replaces that wait for one drain, the later one loads", () => {
    const box = machine({ models: { a: big, b: slow, c: slow } });
    const running = box.request("a");
    const [earlier, later] = [box.load("b", "replace"), box.load("c", "replace")];
    running.finish();
    box.advance("1m");
    expect([earlier.problem?.code, later.state]).toEqual(["cancelled", "loaded"]);
    expect(box.launches).toEqual(["a", "c"]);
  });

  test("replace of a model that is draining for another keeps it, and starts its turn anew", () => {
    const box = machine({ models: { a: big, b: big } });
    const running = box.request("a");
    box.request("b");
    box.advance("1m");
    expect(box.load("a", "replace").state).toBe("loaded");
    box.advance("29s");
    expect([box.running(), running.state]).toEqual([["a"], "sent"]);
  });

  test("a config edit cancels a launch, and its callers get the new one", () => {
    const box = machine({ models: { a: slow } });
    const request = box.request("a");
    box.configure({ a: { ...big, version: 2 } });
    expect(request.attempt.model.version).toBe(2);
    expect(box.ended).toEqual(["a: cancelled"]);
  });

  test("a model that is removed refuses those who wait for it", () => {
    const box = machine({ models: { a: slow } });
    const request = box.request("a");
    box.configure({});
    expect(request.problem.code).toBe("model_not_found");
    expect(box.live()).toEqual([]);
  });

  test("a new ttl or pin applies without a restart", () => {
    const box = machine({ models: { a: big, b: big } });
    box.use("a");
    box.configure({ a: { ...big, pinned: true, ttl: "1m" }, b: big });
    expect(box.load("b").problem.code).toBe("gpu_lease_conflict");
    box.advance("1m");
    expect(box.ended).toEqual(["a: model_idle_timeout"]);
  });
});

describe("the failure budget", () => {
  const exhausted = () => {
    const box = machine({ models: { a: { ...big, crashes: true }, idle: big } });
    for (let tries = 0; tries < 3; tries++) expect(box.request("a").problem.code).toBe("launch_failed");
    box.use("idle");
    return box;
  };

  test("refuses the fourth launch without evicting, until the window has passed", () => {
    const box = exhausted();
    box.advance("9m59s");
    expect(box.request("a").problem).toMatchObject({ code: "launch_budget_exhausted", retryAfterMs: 1000 });
    expect(box.running()).toEqual(["idle"]);
    box.advance("1s");
    expect(box.request("a").problem.code).toBe("launch_failed");
  });

  test("is reset by load", () => {
    expect(exhausted().load("a").problem.code).toBe("launch_failed");
  });

  test("is reset by an edit of that model, and not of another", () => {
    const box = exhausted();
    box.configure({ a: big, idle: { ...big, version: 2 } });
    expect(box.request("a").problem.code).toBe("launch_budget_exhausted");
    box.configure({ a: { ...big, version: 2 } });
    expect(box.request("a").state).toBe("sent");
  });

  test("counts crashes after a good start, unless a request was completed", () => {
    const box = machine({ models: { a: big } });
    for (let round = 0; round < 5; round++) {
      box.use("a");
      box.crash("a");
    }
    for (let round = 0; round < 2; round++) {
      expect(box.request("a").state).toBe("sent");
      box.crash("a");
    }
    expect(box.request("a").problem.code).toBe("launch_budget_exhausted");
  });
});
