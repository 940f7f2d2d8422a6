import { expect, test } from "vitest";
import { machine } from "./machine.js";

const replace = { gpus: 1, onConflict: "replace", yes: true };

test("replace ends the job of the lowest priority, on whichever card it is", () => {
  const box = machine({ gpus: ["24G", "24G", "24G"] });
  for (const [name, priority] of Object.entries({ a: 500, b: -100, c: 500 }))
    box.submit({ name, priority, gpus: 1, ...(name === "a" && { time: "1h" }) });
  box.submit({ name: "urgent", ...replace });
  expect(box.ended).toEqual(["b: evicted"]);
});

test("replace ends any model before any work, and two lesser jobs before a greater", () => {
  const box = machine({ gpus: ["24G", "24G", "24G"], models: { pinned: { vram: "20G", pinned: true } } });
  box.use("pinned");
  box.submit({ name: "great", priority: 1, gpus: 1 });
  for (const name of ["small", "smaller"]) box.submit({ name, vram: "10G" });
  box.submit({ name: "first", priority: 9, vram: "20G", onConflict: "replace", yes: true });
  expect(box.ended).toEqual(["pinned: evicted"]);
  box.submit({ name: "second", ...replace });
  expect(box.running()).toEqual(["first", "great", "second"]);
});

test("among equals, replace ends what loses the least work", () => {
  const box = machine({ gpus: ["24G", "24G"] });
  box.submit({ name: "old", gpus: 1, time: "70m" });
  box.advance("1h");
  for (const name of ["young", "younger"]) box.submit({ name, vram: "10G" });
  box.advance("1m");
  box.submit({ name: "urgent", ...replace });
  expect(box.running()).toEqual(["old", "urgent"]);
});

test("a conflict names what replace would end, and consent covers that alone", () => {
  const box = machine({ gpus: ["24G", "24G"], models: { chat: { vram: "20G" } } });
  box.submit({ name: "soon", priority: 5, gpus: 1, time: "1h" });
  const least = box.submit({ name: "least", gpus: 1 });
  box.submit({ name: "later", gpus: 1 });
  const { problem } = box.load("chat");
  expect([problem.conflict.holders.map(({ name }) => name), problem.message]).toEqual([
    ["least"],
    expect.stringContaining("In the way: least"),
  ]);
  least.exit(0);
  const stale = box.load("chat", "replace", { mayReplaceJobs: [`${least.id}`] });
  expect([stale.problem.conflict.holders[0].name, box.running()]).toEqual(["later", ["later", "soon"]]);
  box.load("chat", "replace", { mayReplaceJobs: [`${stale.problem.conflict.holders[0].id}`] });
  expect(box.running()).toEqual(["chat", "soon"]);
});

test("once a job has been ended for a model, it loads though its caller hangs up, and has its turn", () => {
  const box = machine({ models: { chat: { vram: "20G", loads: "5s" } } });
  box.submit({ name: "train", gpus: 1, takes: "20G", freesAfter: "2s" });
  box.session({ gpus: 1 });
  box.load("chat", "replace", { mayReplaceJobs: true }).hangUp();
  box.advance("30s");
  expect([box.running(), box.why("notebook").code]).toEqual([["chat"], "waiting_for_turn"]);
  box.advance("10s");
  expect(box.running()).toEqual(["notebook"]);
});

test("a replacement that no one waits for gives up when something else stays in its way", () => {
  const box = machine({ models: { chat: { vram: "20G" } } });
  box.submit({ name: "train", gpus: 1, takes: "20G", freesAfter: "2s" });
  box.load("chat", "replace", { mayReplaceJobs: true }).hangUp();
  box.addForeign("10G");
  box.advance("11m");
  expect(box.live()).toEqual([]);
});

test("a model that a replacing job needs gets no turn of its own from that", () => {
  const box = machine({ models: { a: { vram: "12G" }, c: { vram: "20G" } } });
  box.submit({ vram: "20G" });
  box.submit({ vram: "4G", needs: ["a"], onConflict: "replace", yes: true }).exit(0);
  expect(box.request("c").state).toBe("sent");
});
