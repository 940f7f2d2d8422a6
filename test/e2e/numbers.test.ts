// Metrics, usage, and watching.
import { expect, test } from "vitest";
import { eventually, job, model, startDesk, uuidOf } from "../rig/desk.js";

test("metrics count the ledger, the queue, waits, loads, evictions and requests", async () => {
  const desk = await startDesk({ models: { a: model(20), b: model(20) } });
  for (const name of ["a", "a", "b"]) await desk.chat(name);
  await fetch(`${desk.url}/upstream/b/health`);
  await desk.submit(job("next"), { gpus: 1 });
  const text = await (await fetch(`${desk.url}/metrics`)).text();
  expect(text.split("\n")).toEqual(
    expect.arrayContaining([
      `hotdesk_leased_bytes{pool="${uuidOf(0)}"} ${20 * 2 ** 30}`,
      'hotdesk_workloads{kind="job",state="queued"} 1',
      'hotdesk_wait_seconds_count{kind="model"} 2',
      'hotdesk_model_load_seconds_count{model="a"} 1',
      'hotdesk_evictions_total{kind="model",model="a",how="stop"} 1',
      'hotdesk_requests_total{model="a",status="200"} 2',
      'hotdesk_requests_total{model="b",status="200"} 1',
      'hotdesk_request_wait_seconds_count{model="a"} 1',
      expect.stringMatching(/^hotdesk_oldest_wait_seconds\{kind="job"\} /),
    ]),
  );
});

test("usage and the timeline show what was leased against what was used, and outlast a restart", async () => {
  const desk = await startDesk();
  const id = await desk.submit(job("half", 6), { gpus: 1, name: "half", project: '=cmd|"x", é' });
  const lastOf = async () => (await desk.api("/timeline?since=30s")).gpus[0].holders[0];
  await eventually(async () => expect((await lastOf()).used_mib.at(-2)).toBeGreaterThan(3000));
  expect((await lastOf()).leased_mib.at(-2)).toBe((await desk.api(`/workloads/${id}`)).claim.vram_mib);
  desk.cards.open("half");
  const { started_at, ended_at } = await desk.ended(id);
  await desk.cli("shutdown");
  await desk.serve();
  const [row] = (await desk.json("usage")).usage;
  expect(row.gpu_hours_leased).toBeCloseTo((Date.parse(ended_at) - Date.parse(started_at)) / 3_600_000, 3);
  expect(row.gpu_hours_used).toBeLessThan(row.gpu_hours_leased / 2);
  expect((await desk.cli("usage", "--by", "project", "--csv")).stdout).toBe(
    `\ufeffproject,gpu_hours_leased,gpu_hours_used\r\n"'=cmd|""x"", é",${row.gpu_hours_leased},${row.gpu_hours_used}\r\n`,
  );
  expect((await desk.cli("usage")).stdout).toMatch(/^USER +PROJECT +GPU-HOURS LEASED.*\ntotal /s);
});

test("status --watch shows each change, and rides through a restart", async () => {
  const desk = await startDesk();
  const { child } = desk.cli("status", "--watch");
  let screen = "";
  child.stdout.on("data", (text) => (screen += text));
  const shows = (pattern) => eventually(() => expect(screen).toMatch(pattern));
  await shows(/Nothing is running/);
  await desk.submit(job("train"), { name: "train", vram: "4G" });
  await shows(/train +running/);
  await desk.crash();
  await shows(/Waiting for it/);
  await desk.serve();
  await shows(/Waiting for it.*train +running/s);
});
