import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Desk, job, model, until } from "../rig/desk.js";

// The product has no test mode, so this plants the bug: on a signal, it puts a running job into an impossible phase.
const PLANT_BUG = `
  const add = Set.prototype.add;
  let job;
  Set.prototype.add = function (value) {
    if (value?.kind === "job" && value.phase) job = value;
    return add.call(this, value);
  };
  process.on("SIGUSR2", () => {
    job.phase = { ...job.phase, name: "ended" };
    console.error("planted");
  });`;

test("a failed assertion ends the daemon before it stores anything, and the next daemon adopts the work", async () => {
  const desk = new Desk({});
  const bug = join(desk.folder, "bug.cjs");
  writeFileSync(bug, PLANT_BUG);
  desk.writeConfig({ models: { chat: model(4) } });
  await desk.serve([], ["/usr/bin/env", `NODE_OPTIONS=--require ${bug}`]);
  await desk.chat("chat");
  const id = await desk.submit(job("train", 8), { name: "train", vram: "8G" });
  await desk.untilStates({ chat: "running", train: "running" });

  desk.daemon.kill("SIGUSR2");
  await until(() => desk.output.includes("planted"));
  await desk.api(`/workloads/${id}/stop`, {}).catch(() => undefined);
  expect(await desk.exited).toBe(1);
  expect(desk.output).toMatch(/Assertion failed: workload \d+ may go from ended to draining/);

  await desk.serve();
  expect(await desk.states()).toEqual({ chat: "running", train: "running" });
  desk.cards.open("train");
  expect(await desk.ended(id)).toMatchObject({ reason: "completed", attempt: 1 });
  expect([(await desk.chat("chat")).status, desk.starts()]).toEqual([200, ["chat", "train"]]);
});
