import { describe, expect, test } from "vitest";
import { machine } from "./machine.js";

const big = { vram: "20G" };

describe("eviction", () => {
  test("the model that was used longest ago goes, and only that one", () => {
    const box = machine({
      models: { a: { vram: "7G" }, b: { vram: "7G" }, c: { vram: "7G" }, d: { vram: "7G" } },
    });
    for (const name of ["a", "b", "c", "a", "d"]) {
      box.use(name);
      box.advance("1m");
    }
    expect(box.running()).toEqual(["a", "c", "d"]);
    expect(box.ended).toEqual(["b: evicted"]);
  });

  test("a model that loads quickly goes before one that takes minutes", () => {
    const box = machine({
      models: {
        slow: { vram: "10G", loads: "2m" },
        quick: { vram: "10G", loads: "1s" },
        next: { vram: "10G" },
      },
    });
    for (const name of ["slow", "quick", "next"]) {
      box.use(name);
      box.advance("1m");
    }
    expect(box.running()).toEqual(["next", "slow"]);
  });

  test("one large model goes rather than three small ones", () => {
    const small = { vram: "4G" };
    const box = machine({
      models: { a: small, b: small, c: small, large: { vram: "11G" }, next: { vram: "11G" } },
    });
    for (const name of ["a", "b", "c", "large"]) box.use(name);
    box.advance("10m");
    box.use("next");
    expect(box.ended).toEqual(["large: evicted"]);
  });

  test("no one goes if that would not make room", () => {
    const box = machine({ models: { pinned: { vram: "10G", pinned: true }, idle: { vram: "4G" }, big } });
    box.use("pinned");
    box.use("idle");
    const request = box.request("big");
    box.advance("29s");
    expect(request.state).toBe("waiting");
    box.advance("1s");
    expect(request.problem).toMatchObject({
      code: "queue_timeout",
      message: expect.stringContaining("pinned (1), which is pinned"),
    });
    expect(box.running()).toEqual(["idle", "pinned"]);
  });

  test("an idle model goes before a busy one is drained", () => {
    const box = machine({
      gpus: ["24G", "24G"],
      models: { busy: big, idle: { ...big, loads: "3m" }, next: big },
    });
    box.request("busy");
    box.use("idle");
    box.use("next");
    expect(box.running()).toEqual(["busy", "next"]);
  });

  test("a small model may not take room that is being made for a waiter", () => {
    const box = machine({
      models: { busy: { vram: "10G" }, big, small: { vram: "8G" }, tiny: { vram: "2G" } },
    });
    const running = box.request("busy");
    const waiting = box.request("big");
    expect(box.request("tiny").state).toBe("sent");
    expect(box.request("small").state).toBe("waiting");
    expect(box.why("small")).toMatchObject({ code: "behind_waiter", blockedBy: ["big"] });
    running.finish();
    expect(waiting.state).toBe("sent");
  });
});

describe("turns", () => {
  test("A B C A B C makes three loads and six answers", () => {
    const slow = { ...big, loads: "5s" };
    const box = machine({ models: { a: slow, b: slow, c: slow } });
    const requests = [..."abcabc"].map((name) => box.request(name));
    for (let second = 0; second < 20; second++) {
      box.advance("1s");
      for (const request of requests) if (request.state === "sent") request.finish();
    }
    expect(box.launches).toEqual(["a", "b", "c"]);
    expect(requests.map(({ state }) => state)).toEqual(Array(6).fill("finished"));
  });

  test("a busy model takes requests until its turn is over, and then drains", () => {
    const box = machine({ models: { a: big, b: big } });
    const first = box.request("a");
    const waiting = box.request("b");
    box.advance("29s");
    const second = box.request("a");
    expect(box.why("b")).toMatchObject({ code: "waiting_for_turn", blockedBy: ["a"] });
    box.advance("1s");
    const late = box.request("a");
    expect([second.state, late.state, waiting.state]).toEqual(["sent", "waiting", "waiting"]);
    first.finish();
    second.finish();
    expect([late.state, waiting.state]).toEqual(["waiting", "sent"]);
    waiting.finish();
    expect(late.state).toBe("sent");
  });

  test("a model that took 90 s to load serves its waiters, and has a turn as long", () => {
    const box = machine({ models: { a: { ...big, loads: "90s" }, b: big } });
    const first = box.request("a");
    box.request("b");
    box.advance("90s");
    expect(first.state).toBe("sent");
    box.advance("89s");
    expect(box.stateOf("a")).toBe("running");
    box.advance("1s");
    expect(box.stateOf("a")).toBe("stopping");
  });

  test("a request that never ends is cut when the drain runs out", () => {
    const box = machine({ models: { a: big, b: big } });
    const endless = box.request("a");
    const waiting = box.request("b");
    box.advance("5m29s");
    expect(endless.state).toBe("sent");
    box.advance("1s");
    expect([endless.state, endless.problem.code, waiting.state]).toEqual(["cut", "model_stopped", "sent"]);
  });

  test("a drain that no one waits for is called off", () => {
    const box = machine({ models: { a: big, b: big } });
    box.request("a");
    const waiting = box.request("b");
    box.advance("1m");
    const heldBack = box.request("a");
    waiting.hangUp();
    expect(heldBack.state).toBe("sent");
    expect(box.launches).toEqual(["a"]);
    expect(box.live()).toHaveLength(1);
  });

  test("an idle model keeps its room for its linger", () => {
    const box = machine({ models: { a: { ...big, linger: "10s" }, b: big } });
    box.use("a");
    const waiting = box.request("b");
    box.advance("9s");
    expect(waiting.state).toBe("waiting");
    box.advance("1s");
    expect(waiting.state).toBe("sent");
  });

  test("a trickle of requests within the linger does not keep it past its turn", () => {
    const box = machine({ models: { a: { ...big, linger: "10s" }, b: big } });
    box.use("a");
    const waiting = box.request("b");
    for (let round = 0; round < 7; round++) {
      box.advance("5s");
      const request = box.request("a");
      if (request.state === "sent") request.finish();
    }
    expect(waiting.state).toBe("sent");
  });
});

describe("timeouts", () => {
  test("a wait ends at queueTimeout, and names the holder", () => {
    const box = machine({ models: { a: { ...big, drain: "off" }, b: big } });
    box.request("a");
    const waiting = box.request("b");
    box.advance("10m");
    expect(waiting.problem).toMatchObject({
      code: "queue_timeout",
      message: expect.stringContaining("a (1)"),
    });
    expect(box.running()).toEqual(["a"]);
  });

  test("the queue's timeout stops once the model is launching", () => {
    const box = machine({ models: { a: { ...big, loads: "20m" } } });
    const waiting = box.request("a");
    box.advance("20m");
    expect(waiting.state).toBe("sent");
  });

  test("ttl counts from the end of the last request", () => {
    const box = machine({ models: { a: { ...big, ttl: "1m" } } });
    const long = box.request("a");
    box.advance("10m");
    long.finish();
    box.advance("59s");
    expect(box.running()).toEqual(["a"]);
    box.advance("1s");
    expect(box.ended).toEqual(["a: model_idle_timeout"]);
  });
});

describe("preload", () => {
  test("loads what fits, pinned models first, and evicts no one", () => {
    const box = machine({
      models: {
        a: { ...big, preload: true },
        b: { ...big, preload: true, pinned: true },
        c: { vram: "2G", preload: true },
      },
    });
    box.advance("15m");
    expect(box.launches).toEqual(["b", "c"]);
    box.stop("b");
    expect(box.running()).toEqual(["a", "c"]);
  });

  test("measures each model with no size in turn, and then keeps them all", () => {
    const unsized = { takes: "2G", preload: true, loads: "1s" };
    const box = machine({ models: { a: unsized, b: unsized, c: unsized } });
    box.advance("1m");
    expect(box.running()).toEqual(["a", "b", "c"]);
  });

  test("brings back a model that was evicted or died, once there is room", () => {
    const box = machine({ models: { a: { ...big, preload: true }, b: big } });
    box.use("b");
    box.stop("b");
    expect(box.running()).toEqual(["a"]);
    box.crash("a");
    expect(box.launches).toEqual(["a", "b", "a", "a"]);
  });

  test("does not bring back what ttl or a person unloaded", () => {
    const box = machine({
      models: { a: { vram: "2G", preload: true, ttl: "1m" }, b: { vram: "2G", preload: true } },
    });
    box.stop("b");
    box.advance("15m");
    expect(box.live()).toEqual([]);
  });
});

describe("pause", () => {
  test("unloads even pinned models, refuses requests, and ends by itself", () => {
    const box = machine({ models: { a: { ...big, pinned: true, preload: true } } });
    box.send({ type: "pause", devices: null, forMs: 60_000 });
    expect(box.request("a").problem).toMatchObject({ code: "paused", retryAfterMs: 60_000 });
    expect(box.running()).toEqual([]);
    box.advance("1m");
    expect(box.running()).toEqual(["a"]);
  });

  test("of one card leaves the other in use", () => {
    const box = machine({ gpus: ["24G", "24G"], models: { free: big, tied: { vram: "1G", device: ["0"] } } });
    box.use("free");
    box.send({ type: "pause", devices: ["GPU-0"], forMs: Infinity });
    box.use("free");
    expect(box.leaseOf("free")).toEqual({ "GPU-1": 20480 });
    expect(box.request("tied").problem.message).toBe("GPU 0 is paused.");
  });
});
