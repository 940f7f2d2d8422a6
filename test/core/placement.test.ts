import { describe, expect, test } from "vitest";
import { machine } from "./machine.js";

describe("shares of a card", () => {
  test("models that fit run side by side", () => {
    const box = machine({ models: { a: { vram: "10G" }, b: { vram: "12G" } } });
    box.use("a");
    box.use("b");
    expect(box.running()).toEqual(["a", "b"]);
  });

  test("the driver's reserve and the headroom are not handed out", () => {
    const box = machine({ models: { a: { vram: "12G" }, b: { vram: "11.5G" } } });
    box.use("a");
    box.use("b");
    expect(box.running()).toEqual(["b"]);
  });

  test("two halves make a card", () => {
    const box = machine({ models: { a: { vram: "50%" }, b: { vram: "50%" } } });
    box.use("a");
    box.use("b");
    expect(box.running()).toEqual(["a", "b"]);
  });

  test("small models share one card, and keep the other whole", () => {
    const box = machine({
      gpus: ["24G", "24G"],
      models: { a: { vram: "4G" }, b: { vram: "4G" }, whole: { gpus: 1 } },
    });
    for (const name of ["a", "b", "whole"]) box.use(name);
    expect(box.running()).toEqual(["a", "b", "whole"]);
    expect(box.leaseOf("b")).toEqual({ "GPU-0": 4096 });
  });

  test("a grant that is not yet allocated is still taken", () => {
    const box = machine({ models: { a: { vram: "16G", takes: "0", loads: "1m" }, b: { vram: "16G" } } });
    box.request("a");
    box.request("b");
    expect(box.launches).toEqual(["a"]);
  });
});

describe("several cards", () => {
  test("one model gets a share of each", () => {
    const box = machine({ gpus: ["24G", "8G", "24G"], models: { a: { vram: "20G", gpus: 2 } } });
    box.use("a");
    expect(box.leaseOf("a")).toEqual({ "GPU-0": 20480, "GPU-2": 20480 });
  });

  test("named cards are given in the order named", () => {
    const box = machine({ gpus: ["24G", "24G", "24G"], models: { a: { vram: "4G", device: ["2", "0"] } } });
    box.use("a");
    expect(Object.keys(box.leaseOf("a"))).toEqual(["GPU-2", "GPU-0"]);
  });

  test("vendors are not mixed, and neither are MIG slices", () => {
    const models = { a: { vram: "4G", gpus: 2 } };
    const mixed = machine({ gpus: ["24G", { size: "24G", vendor: "amd" }], models });
    const sliced = machine({
      gpus: [
        { size: "20G", slice: 0 },
        { size: "20G", slice: 1 },
      ],
      models,
    });
    for (const box of [mixed, sliced]) expect(box.request("a").problem.code).toBe("never_fits");
  });

  test("an excluded card is never given out", () => {
    const box = machine({
      gpus: ["24G", "24G"],
      exclude: ["0"],
      models: { a: { vram: "20G" }, b: { vram: "20G" } },
    });
    box.use("a");
    box.use("b");
    expect(box.running()).toEqual(["b"]);
    expect(box.leaseOf("b")).toEqual({ "GPU-1": 20480 });
  });
});

describe("a whole card", () => {
  test("is what is left beside a pinned model and a desktop", () => {
    const box = machine({ models: { speech: { vram: "2G", pinned: true }, big: { gpus: 1 } } });
    box.addForeign("1.5G", { compute: false });
    box.use("speech");
    box.use("big");
    expect(box.leaseOf("big")).toEqual({ "GPU-0": 24576 - 400 - 256 - 2048 - 1536 });
  });

  test.each([
    ["a compute process above the tolerance", "2G", true],
    ["a game that takes over a quarter", "7G", false],
  ])("waits for %s", (_, size, compute) => {
    const box = machine({ models: { big: { gpus: 1 } } });
    const leave = box.addForeign(size, { compute });
    const load = box.load("big", "wait");
    expect(box.why("big").code).toBe("foreign_use");
    leave();
    box.advance("1s");
    expect(load.state).toBe("loaded");
  });

  test("is not the crumbs beside a pinned model", () => {
    const box = machine({ models: { pinned: { vram: "23G", pinned: true }, big: { gpus: 1 } } });
    box.use("pinned");
    expect(box.load("big").problem.code).toBe("gpu_lease_conflict");
  });

  test("stays its holder's alone when the desktop gives memory back", () => {
    const box = machine({ models: { big: { gpus: 1 }, small: { vram: "1G" } } });
    const leave = box.addForeign("4G", { compute: false });
    box.request("big");
    leave();
    expect(box.request("small").state).toBe("waiting");
  });
});

describe("refusals", () => {
  test("what can never fit is refused at once, saying what there is", () => {
    const box = machine({ models: { idle: { vram: "4G" }, huge: { vram: "30G" } } });
    box.use("idle");
    const { problem } = box.request("huge");
    expect(problem.code).toBe("never_fits");
    expect(problem.message).toMatch(/needs 30 GiB on one GPU.*23\.4 GiB on GPU 0/);
    expect(box.running()).toEqual(["idle"]);
  });

  test("a selector that matches nothing is refused, even beside one that does", () => {
    const box = machine({ models: { a: { vram: "4G", gpus: 1, device: ["0", "H100"] } } });
    expect(box.request("a").problem).toMatchObject({
      code: "unknown_device",
      message: expect.stringMatching(/"H100", from the `device` .* of a\./),
    });
  });

  test("a missing program is found out before anyone is evicted", () => {
    const box = machine({ models: { idle: { vram: "20G" }, broken: { vram: "20G", missing: true } } });
    box.use("idle");
    expect(box.request("broken").problem.code).toBe("launch_failed");
    expect(box.running()).toEqual(["idle"]);
  });
});

describe("the host", () => {
  test("with no GPU, VRAM is charged to a stated budget, which is believed", () => {
    const box = machine({
      gpus: [],
      memory: "8G",
      memoryBudget: 32768,
      models: { a: { vram: "20G" }, b: { memory: "20G" } },
    });
    box.use("a");
    expect(box.leaseOf("a")).toEqual({ memory: 20480 });
    box.use("b");
    expect(box.running()).toEqual(["b"]);
  });

  test("unified memory is one pool, charged once, from what is available less the reserve", () => {
    const box = machine({
      gpus: ["unified"],
      memory: "128G",
      models: { a: { vram: "50G" }, b: { vram: "50G" }, c: { vram: "10G" } },
    });
    box.foreignMemoryMib = 20 * 1024;
    box.use("a");
    box.use("b");
    expect(box.running()).toEqual(["a", "b"]);
    expect(box.account("memory")).toMatchObject({ capacity: 124 * 1024, foreign: 20 * 1024 });
    box.use("c");
    expect(box.running()).toHaveLength(2);
  });

  test("host memory and CPUs are limits for GPU models too", () => {
    const models = {
      a: { vram: "1G", memory: "40G" },
      b: { vram: "1G", memory: "40G", cpus: 8 },
      c: { vram: "1G", cpus: 8 },
    };
    const box = machine({ models });
    for (const name of ["a", "b", "c"]) {
      box.use(name);
      expect(box.running()).toEqual([name]);
    }
  });

  test("a budget that is off holds anything", () => {
    const box = machine({ gpus: [], memoryBudget: "off", models: { a: { memory: "1T" }, b: {} } });
    box.use("a");
    box.use("b");
    expect(box.running()).toEqual(["a", "b"]);
  });
});

test("models that share a fixed port never run together", () => {
  const box = machine({
    models: { a: { vram: "1G", address: "localhost:80" }, b: { vram: "1G", address: "localhost:80" } },
  });
  box.use("a");
  box.use("b");
  expect(box.running()).toEqual(["b"]);
});

describe("room that a card keeps for models", () => {
  const models = { chat: { vram: "9G" }, coder: { vram: "11G" }, large: { vram: "20G" } };
  const keeping = (keys) => machine({ models, modelRoom: [{ selector: "0", share: 11 * 1024 }], ...keys });

  test("a backlog of jobs leaves it free, and models take turns in it", () => {
    const box = keeping();
    box.submit({ name: "sweep", vram: "6G", array: "1-9" });
    expect(box.running()).toEqual(["sweep[1]", "sweep[2]"]);
    expect(box.why("sweep[3]").message).toContain("keeps 11 GiB for models, which leaves 368 MiB");
    for (const name of ["chat", "coder"]) {
      box.use(name);
      box.advance("1h");
      expect(box.running()).toEqual([name, "sweep[1]", "sweep[2]"]);
    }
  });

  test("it may be given as a part of the card", () => {
    const box = keeping({ modelRoom: [{ selector: "0", share: { percent: 75 } }] });
    box.submit({ name: "sweep", vram: "2G", array: "1-9" });
    expect(box.running()).toEqual(["sweep[1]", "sweep[2]"]);
  });

  test("a model may take more while it is free, and yields that to a job", () => {
    const box = keeping();
    box.use("large");
    box.submit({ name: "train", vram: "10G" });
    box.advance("5m");
    expect(box.running()).toEqual(["train"]);
  });

  test("a whole card is all but that room, which models still use and other jobs do not", () => {
    const box = keeping();
    box.use("chat");
    box.submit({ name: "train", gpus: 1 });
    box.submit({ name: "small", vram: "1G" });
    expect(box.running()).toEqual(["chat", "train"]);
    expect(box.leaseOf("train")["GPU-0"]).toBe(box.account().capacity - 11 * 1024);
    box.use("coder");
    expect(box.running()).toEqual(["coder", "train"]);
  });

  test("a model that a job needs goes into it", () => {
    const box = keeping();
    box.submit({ name: "eval", vram: "12G", needs: ["coder"] });
    expect(box.running()).toEqual(["coder", "eval"]);
  });

  test("a model goes there, and not where it would take a job's room", () => {
    const box = keeping({ gpus: ["24G", "24G"] });
    box.submit({ name: "large", vram: "13G" });
    box.use("chat");
    box.submit({ name: "middling", vram: "12G" });
    box.submit({ name: "small", vram: "10G" });
    expect(box.running()).toEqual(["chat", "large", "middling", "small"]);
  });

  test("a job with the whole card that takes it too is an overrun", () => {
    const box = keeping({ onOverrun: "stop" });
    const job = box.submit({ gpus: 1, takes: "22G" });
    box.advance("1m");
    expect(box.ended).toContainEqual(expect.stringMatching(`${job.name}.*vram_exceeded`));
  });

  test("best_effort ignores it", () => {
    const box = keeping();
    box.submit({ name: "first", vram: "12G" });
    box.submit({ name: "forced", gpus: 1, onConflict: "best_effort" });
    expect(box.leaseOf("forced")["GPU-0"]).toBeGreaterThan(11 * 1024);
  });

  test("what needs it goes to another card, and is refused if there is none", () => {
    expect(keeping().session({ vram: "14G" }).problem).toMatchObject({
      code: "never_fits",
      message: expect.stringContaining("gpus.modelRoom"),
    });
    const box = keeping({ gpus: ["24G", "24G"] });
    box.session({ vram: "14G" });
    expect(box.leaseOf("notebook")).toMatchObject({ "GPU-1": 14 * 1024 });
  });
});
