import { describe, expect, test } from "vitest";
import { machine } from "./machine.js";

const big = { vram: "20G" };

describe("foreign use", () => {
  test("is read before a grant, sends work to another card, and is named", () => {
    const box = machine({ gpus: ["24G", "24G"], models: { a: { ...big, pinned: true }, b: big } });
    box.addForeign("10G");
    box.use("a");
    expect(box.leaseOf("a")).toEqual({ "GPU-1": 20480 });
    box.request("b");
    expect(box.why("b").message).toContain("10 GiB in foreign use by python (pid 77, user sam)");
  });

  test("unloads nothing by itself", () => {
    const box = machine({ models: { a: { ...big, takes: "5G" } } });
    box.use("a");
    box.addForeign("10G");
    box.advance("5m");
    expect(box.running()).toEqual(["a"]);
  });

  test("is not hidden by a model that has yet to allocate", () => {
    const box = machine({
      listsProcesses: false,
      models: { a: { vram: "12G", takes: "0", loads: "1m" }, b: { vram: "10G" } },
    });
    box.request("a");
    box.addForeign("10G");
    expect(box.request("b").state).toBe("waiting");
  });

  test.each([
    ["the card lists no processes", { listsProcesses: false }, {}],
    ["the server runs in a container", {}, { outside: true }],
  ])("is estimated, and a model is not counted twice, where %s", (_, hardware, keys) => {
    const box = machine({ ...hardware, models: { a: { ...big, takes: "15G", ...keys }, b: big } });
    box.addForeign("2G", { compute: false });
    box.use("a");
    expect(box.state.foreign.get("GPU-0")).toMatchObject({ mib: 2048, estimated: true });
    box.use("b");
    expect(box.running()).toEqual(["b"]);
  });
});

describe("after a stop", () => {
  test("memory that is freed late is awaited, and causes no other eviction and no conflict", () => {
    const box = machine({
      models: { late: { vram: "12G", freesAfter: "4s" }, other: { vram: "10G" }, next: { vram: "12G" } },
    });
    box.use("late");
    box.advance("1m");
    box.use("other");
    const load = box.load("next");
    box.advance("3.9s");
    expect(load.state).toBe("waiting");
    box.advance("200ms");
    expect(box.running()).toEqual(["next", "other"]);
  });

  test("it is not put down to a job that has yet to allocate, where the card lists no processes", () => {
    const box = machine({ listsProcesses: false, models: { late: { vram: "6G", freesAfter: "4s" } } });
    box.use("late");
    box.stop("late");
    box.submit({ name: "j", vram: "11G", takes: "0", array: "1-2" });
    box.advance("3s");
    expect(box.running()).toEqual(["j[1]"]);
    box.advance("2s");
    expect(box.running()).toEqual(["j[1]", "j[2]"]);
  });

  test("a whole-card claim waits for all of it", () => {
    const box = machine({ models: { late: { vram: "900M", freesAfter: "2s" }, whole: { gpus: 1 } } });
    box.use("late");
    box.use("whole");
    expect(box.leaseOf("whole")).toEqual({ "GPU-0": 24576 - 400 - 256 });
  });

  test("memory that is never freed becomes foreign use", () => {
    const box = machine({ models: { leaky: { ...big, freesAfter: "1d" }, next: big } });
    box.use("leaky");
    const load = box.load("next");
    box.advance("10s");
    expect(load.problem.code).toBe("gpu_lease_conflict");
    expect(box.account().foreign).toBe(20480);
  });

  test("a request that has waited long still gets its turn's grace once the memory is overdue", () => {
    const box = machine({ models: { a: { ...big, freesAfter: "12s" }, b: big } });
    const running = box.request("a");
    const waiting = box.request("b");
    box.advance("1m");
    running.finish();
    box.advance("13s");
    expect(waiting.state).toBe("sent");
  });

  test("what cannot be ended keeps its lease, is tried again, and is released once gone", () => {
    const box = machine({ models: { a: { ...big, survives: true }, b: big } });
    box.use("a");
    const load = box.load("b", "wait");
    box.advance("15m");
    expect([box.stateOf("a"), load.state]).toEqual(["stuck", "waiting"]);
    box.attempt("a").model.survives = false;
    box.advance("30s");
    expect(load.state).toBe("loaded");
  });

  test("the lease lasts until the card has been read again", () => {
    const box = machine({ models: { a: big } });
    box.use("a");
    box.hanging = true;
    box.stop("a");
    box.advance("5s");
    expect([box.attempt("a").alive, box.stateOf("a")]).toEqual([false, "stopping"]);
    box.send(box.readGpus());
    expect(box.live()).toEqual([]);
  });

  test("a reading that began before the stop does not count", () => {
    const box = machine({ models: { a: big } });
    box.use("a");
    box.hanging = true;
    box.advance("15s");
    const early = box.readGpus();
    box.stop("a");
    box.send(early);
    expect(box.stateOf("a")).toBe("stopping");
  });
});

describe("growth", () => {
  test("a lease counts as what it uses, once that is more than its claim", () => {
    const box = machine({ models: { a: { vram: "4G", takes: "16G", pinned: true }, b: { vram: "10G" } } });
    box.use("a");
    expect(box.load("b").problem.code).toBe("gpu_lease_conflict");
  });

  test("past a host budget evicts idle models too, though they claimed nothing", () => {
    const onCpu = { gpus: 0, takesMemory: "400M" };
    const box = machine({ memoryBudget: 600, models: { a: onCpu, b: onCpu } });
    box.use("a");
    box.use("b");
    expect(box.running()).toHaveLength(1);
  });

  test("past the card evicts idle models, and no more of them than it takes", () => {
    const lazy = { vram: "6G", takes: "1G" };
    const box = machine({ models: { old: lazy, recent: lazy, grower: { vram: "8G" } } });
    box.use("old");
    box.advance("1s");
    box.use("recent");
    box.request("grower");
    box.attempt("grower").uses["GPU-0"] = 14 * 1024;
    box.advance("15s");
    expect(box.running()).toEqual(["grower", "recent"]);
  });
});

describe("a GPU tool that fails", () => {
  const models = { a: { vram: "4G" }, b: { vram: "4G" }, cpu: { gpus: 0, memory: "1G" } };

  test("holds up new GPU work only, until it works again", () => {
    const box = machine({ models });
    box.use("a");
    box.fault = { message: "nvidia-smi did not answer." };
    const waiting = box.request("b");
    expect(box.why("b")).toMatchObject({
      code: "gpu_unverifiable",
      message: expect.stringContaining("did not answer"),
    });
    expect([box.request("a").state, box.request("cpu").state]).toEqual(["sent", "sent"]);
    box.fault = undefined;
    box.advance("1s");
    expect(waiting.state).toBe("sent");
  });

  test("keeps a command that picks its own cards from starting beside one that cannot be read", () => {
    const box = machine({
      gpus: ["24G", "24G"],
      models: { own: { gpus: "every", on: 1, takes: "16G" }, placed: { vram: "4G" } },
    });
    box.use("own");
    box.stop("own");
    box.gpus[1].unreadable = true;
    expect([box.request("own").state, box.request("placed").state]).toEqual(["waiting", "sent"]);
    expect(box.why("own").code).toBe("gpu_unverifiable");
  });

  test("refuses after a turn", () => {
    const box = machine({ models, fault: { message: "Unknown Error" } });
    const waiting = box.request("a");
    box.advance("29s");
    expect(waiting.state).toBe("waiting");
    box.advance("1s");
    expect(waiting.problem.code).toBe("gpu_unverifiable");
  });

  test("refuses at once where waiting would not help", () => {
    const box = machine({ models, fault: { message: "Driver/library version mismatch", lasting: true } });
    expect(box.request("a").problem.code).toBe("gpu_unverifiable");
  });
});

test("requests that keep asking for new readings do not hold up a grant", () => {
  const box = machine({ models: { broken: { ...big, missing: true }, a: big } });
  box.hanging = true;
  const waiting = box.request("a");
  box.request("broken");
  box.send(box.readGpus());
  expect(waiting.state).toBe("sent");
});

test("an idle machine is read once a minute, and an idle model's every 15 s", () => {
  const box = machine({ models: { a: big } });
  box.gpuReads = 0;
  box.advance("10m");
  expect(box.gpuReads).toBe(10);
  box.use("a");
  box.gpuReads = 0;
  box.advance("10m");
  expect(box.gpuReads).toBe(40);
});

describe("a model with no size", () => {
  test("gets the card to itself once, and from then on what it was measured at", () => {
    const box = machine({ models: { a: { takes: "6G" }, b: { vram: "10G" } } });
    box.use("b");
    box.use("a");
    expect(box.running()).toEqual(["a"]);
    expect(box.leaseOf("a")).toEqual({ "GPU-0": 6144 });
    box.use("b");
    box.stop("a");
    box.use("a");
    expect(box.running()).toEqual(["a", "b"]);
  });

  test("is measured before it is evicted for a model that would fit beside it", () => {
    const box = machine({ models: { a: { takes: "6G" }, b: { vram: "10G" } } });
    const first = box.request("a");
    box.request("b");
    first.finish();
    expect(box.running()).toEqual(["a", "b"]);
  });

  test("keeps its highest peak", () => {
    const box = machine({ models: { a: { takes: "6G" } } });
    box.use("a");
    box.attempt("a").uses["GPU-0"] = 9000;
    box.advance("15s");
    box.stop("a");
    box.use("a");
    expect(box.leaseOf("a")).toEqual({ "GPU-0": 9000 });
  });

  test("is measured afresh when its command changes", () => {
    const box = machine({ models: { a: { takes: "6G" } } });
    box.use("a");
    box.configure({ a: { takes: "2G", version: 2 } });
    box.use("a");
    expect(box.leaseOf("a")).toEqual({ "GPU-0": 2048 });
  });

  test("teaches nothing if it fills whatever is free", () => {
    const box = machine({ models: { a: { takes: "22G" }, small: { vram: "1G" } } });
    box.use("a");
    box.use("small");
    expect(box.running()).toEqual(["small"]);
  });

  test("is not taken for small while it has loaded nothing", () => {
    const box = machine({ models: { lazy: { takes: "400M" } } });
    box.load("lazy");
    expect(box.leaseOf("lazy")["GPU-0"]).toBeGreaterThan(23_000);
    const request = box.request("lazy");
    box.attempt("lazy").uses["GPU-0"] = 8000;
    request.finish();
    expect(box.leaseOf("lazy")).toEqual({ "GPU-0": 8000 });
  });

  test("is measured card by card if its own flags pick the card", () => {
    const box = machine({
      gpus: ["24G", "24G"],
      models: { a: { gpus: "every", on: 1, takes: "6G" }, whole: { gpus: 1 } },
    });
    box.use("a");
    box.use("whole");
    box.stop("a");
    box.use("a");
    expect(box.leaseOf("a")).toEqual({ "GPU-1": 6144 });
    expect(box.running()).toEqual(["a", "whole"]);
  });

  test("is measured by difference where the card lists no processes", () => {
    const box = machine({
      listsProcesses: false,
      models: { speech: { vram: "3G", takes: "2G", pinned: true }, a: { takes: "6G" } },
    });
    box.addForeign("1G");
    box.use("speech");
    box.use("a");
    expect(box.leaseOf("a")).toEqual({ "GPU-0": 6144 });
  });

  test("on the CPU counts its mapped weights beside what was measured", () => {
    const box = machine({ gpus: [], models: { a: { takesMemory: "1G", weightsMib: 4096 } } });
    box.use("a");
    expect(box.leaseOf("a")).toEqual({ memory: 5120 });
  });
});
