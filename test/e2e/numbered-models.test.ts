// A model's name serves wherever an ID does, and may itself be a number.
import { expect, test } from "vitest";
import { job, model, startDesk } from "../rig/desk.js";

test("no workload gets an ID that is a model's name or alias", async () => {
  const desk = await startDesk({ models: { 1: model(1, { aliases: ["4"] }) } });
  expect(await desk.load("1")).toMatchObject({ id: "2" });
  const { ids } = await desk.api("/workloads", { kind: "job", command: ["sh", "-c", ":"], array: "1-3" });
  expect(ids).toEqual(["5", "6", "7"]);
  expect(await desk.api("/stop", { ids: ["4"] })).toMatchObject({ ids: ["2"] });
});

test("a live workload keeps its ID when a model takes that name, and a stop does not guess", async () => {
  const desk = await startDesk();
  expect(await desk.submit(job("train"), { name: "train" })).toBe("1");
  await desk.edit({ models: { 1: model(1) } });
  const { id } = await desk.load("1");
  expect(await desk.api("/workloads/1")).toMatchObject({ kind: "job" });

  for (const { error } of [await desk.api("/workloads/1/stop", {}), await desk.api("/stop", { ids: ["1"] })])
    expect(error.message).toBe("1 is both the ID of train and the name of a loaded model.");
  await desk.untilStates({ train: "running", 1: "running" });

  await desk.api("/stop", { ids: [id] });
  expect(await desk.api("/stop", { ids: ["1"] })).toMatchObject({ ids: ["1"] });
  await desk.load("1");
  expect(await desk.api("/workloads/1")).toMatchObject({ kind: "model", state: "running" });
});
