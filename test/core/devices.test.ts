import { describe, expect, test } from "vitest";
import { machine } from "./machine.js";

describe("a card in exclusive compute mode", () => {
  const exclusive = { size: "24G", exclusive: true };

  test("takes one workload, however small", () => {
    const box = machine({ gpus: [exclusive], models: { a: { vram: "2G" }, b: { vram: "2G" } } });
    box.use("a");
    box.use("b");
    expect(box.running()).toEqual(["b"]);
    box.stop("b");
    const first = box.submit({ name: "first", vram: "1G" });
    box.submit({ name: "second", vram: "1G" });
    expect(box.why("second").message).toContain("exclusive compute mode");
    first.exit(0);
    expect(box.running()).toEqual(["second"]);
  });

  test("has no room beside a foreign process, or for a job with its model", () => {
    const box = machine({ gpus: [exclusive], models: { judge: { vram: "2G" } } });
    expect(box.submit({ vram: "1G", needs: ["judge"] }).problem.code).toBe("never_fits");
    const end = box.addForeign("300M");
    box.advance("1m");
    box.submit({ name: "job", vram: "1G" });
    expect(box.why("job").code).toBe("foreign_use");
    end();
    box.advance("10s");
    expect(box.running()).toEqual(["job"]);
  });
});

describe("a built-in GPU that may map half of the host's memory", () => {
  const gpus = [{ size: "unified", sharedLimitMib: 32 * 1024, listsOwnProcesses: true }];

  test("holds jobs to that half, and leaves the rest to the CPU", () => {
    const box = machine({ gpus });
    box.submit({ name: "first", vram: "20G" });
    box.submit({ name: "second", vram: "20G" });
    box.submit({ name: "cpu", memory: "15G" });
    expect(box.running()).toEqual(["cpu", "first"]);
    expect(box.why("second").message).toContain("built-in GPU may map has 12 GiB free");
  });

  test.for([
    ["on it", { takes: "20G" }, ["b"]],
    ["on the CPU", { takes: "0", takesMemory: "20G" }, ["a", "b"]],
  ])("counts models that run %s by what they map", ([, habits, running]) => {
    const box = machine({
      gpus,
      models: {
        a: { memory: "20G", ...habits },
        b: { memory: "20G", ...habits },
      },
    });
    box.use("a");
    box.use("b");
    expect(box.running()).toEqual(running);
  });
});

test("a model keeps its claim on a card that counts only the processes whose use it knows", () => {
  const box = machine({
    gpus: [{ size: "16G", listsOwnProcesses: true, countsOnlyListed: true }],
    models: { a: { takes: "12G", loads: "3s" }, b: { vram: "14G" } },
  });
  const deviceOf = box.deviceOf.bind(box);
  box.deviceOf = (gpu) => {
    const device = deviceOf(gpu);
    const isOpen = box.stateOf("a") === "running";
    const processes = isOpen ? device.processes.map((one) => ({ ...one, usedMib: null })) : [];
    return { ...device, usedMib: 0, freeMib: device.totalMib, processes };
  };
  box.use("a");
  box.advance("1m");
  box.use("b");
  expect(box.running()).toEqual(["b"]);
});
