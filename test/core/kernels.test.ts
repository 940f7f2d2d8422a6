import { expect, test } from "vitest";
import { machine } from "./machine.js";

const kernel = { name: "kernel", vram: "16G", kernel: true, onConflict: "fail" };

test("a kernel that restarts gets its room back, ahead of any queue", () => {
  const box = machine({});
  const first = box.session(kernel);
  box.submit({ name: "train", gpus: 1, priority: 1000 });
  box.session({ name: "other", vram: "16G" });
  first.exit(0);
  box.advance("10s");
  expect([box.running(), box.why("other").message]).toEqual([
    [],
    expect.stringContaining("may be restarting"),
  ]);
  expect(box.session({ ...kernel, owner: "other" }).workload.state).toBe("ended");
  box.session({ ...kernel, name: "switched" });
  expect(box.running()).toEqual(["switched"]);
});

test("a stop ends the hold on a kernel's room", () => {
  const box = machine({});
  const first = box.session(kernel);
  box.submit({ name: "train", gpus: 1 });
  first.exit(0);
  box.send({ type: "stop", ids: [first.id], drain: true });
  expect(box.running()).toEqual(["train"]);
});

test("its room goes to the queue after half a minute, or at once if it was stopped", () => {
  const box = machine({});
  const first = box.session(kernel);
  const train = box.submit({ name: "train", gpus: 1 });
  first.exit(0);
  box.advance("30s");
  expect(box.running()).toEqual(["train"]);
  train.exit(0);
  box.session(kernel);
  box.submit({ name: "next", gpus: 1 });
  box.stop("kernel");
  expect(box.running()).toEqual(["next"]);
});

test("a preemptible job yields to a kernel at once, and any other does not", () => {
  const box = machine({});
  const train = box.submit({ name: "train", gpus: 1 });
  expect(box.session(kernel).workload.end.problem.code).toBe("gpu_lease_conflict");
  train.exit(0);
  box.submit({ name: "spare", gpus: 1, preemptible: true });
  box.session(kernel);
  expect([box.running(), box.stateOf("spare")]).toEqual([["kernel"], "queued"]);
});
