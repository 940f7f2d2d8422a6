import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { isAlive } from "../rig/cards.mjs";
import { databaseOf, forgetBoot, withDatabase } from "../rig/database.js";
import { eventually, job, model, startDesk, until } from "../rig/desk.js";

const exitFilesOf = (desk) => readdirSync(join(desk.home, "attempts"));
/** The code that each wrapper has recorded. */
const recordedCodes = (desk) =>
  exitFilesOf(desk)
    .map((file) => desk.read(`home/attempts/${file}`).split(/\s/)[0])
    .sort();

const budget = { memory: "off", cpus: "off" };

test("a model is adopted with its process, lease, log and idle clock", async () => {
  const desk = await startDesk({
    models: { a: model(20, { ttl: "1h", preload: true, memory: "100M" }), b: model(2, { memory: "100M" }) },
  });
  await desk.untilStates({ a: "running" });
  await desk.chat("b");
  const { id, claim, gpus, started_at, expires_at } = await desk.api("/workloads/a");
  await desk.crash();
  await desk.serveAgain();
  expect(await desk.api("/workloads/a")).toMatchObject({
    state: "running",
    id,
    claim,
    gpus,
    started_at,
    expires_at,
  });
  expect((await desk.api("/status")).gpus[0]).toMatchObject({ leased_mib: 22528, foreign_mib: 0 });
  expect((await desk.chat("a", { print: "after the crash\n" })).status).toBe(200);
  expect((await desk.cli("logs", "a")).stdout).toMatch(/a: loading\nafter the crash\n$/);
  expect([desk.starts(), await desk.states()]).toEqual([["a", "b"], { a: "running", b: "running" }]);
});

test("a model that was loading is not launched again, and serves once it is ready", async () => {
  const desk = await startDesk({ models: { a: model(20, {}, "--ready-after loaded") } });
  const first = desk.chat("a").catch(() => "broken");
  await until(() => desk.events("health").length > 0);
  await desk.crash();
  await desk.serveAgain();
  expect([await first, await desk.states()]).toEqual(["broken", { a: "starting" }]);
  const second = desk.chat("a");
  desk.cards.open("loaded");
  expect([(await second).status, desk.starts()]).toEqual([200, ["a"]]);
});

test("a model that died, changed or left the config while no daemon ran is not adopted", async () => {
  const models = { died: model(4), changed: model(4), removed: model(4) };
  const desk = await startDesk({ models });
  for (const name of Object.keys(models)) await desk.chat(name);
  await desk.crash();
  process.kill(desk.survivors("died")[0], "SIGKILL");
  desk.writeConfig({ models: { died: models.died, changed: model(5) } });
  await desk.serveAgain();
  expect(await Promise.all(["1", "2", "3"].map((id) => desk.ended(id)))).toMatchObject([
    { reason: "failed", exit_code: 137 },
    { reason: "cancelled", message: expect.stringContaining("config changed") },
    { reason: "cancelled", message: expect.stringContaining("removed from the config") },
  ]);
  expect(desk.survivors()).toEqual([]);
  expect([(await desk.chat("died")).status, (await desk.chat("changed")).status]).toEqual([200, 200]);
});

test("a daemon that cannot listen stops nothing and starts nothing", async () => {
  const [desk, other] = [await startDesk({ models: { a: model(4) } }), await startDesk()];
  await desk.chat("a");
  await desk.crash();
  desk.writeConfig({ listen: other.url, models: { b: model(4, { preload: true }) } });
  expect((await desk.cli("serve")).code).toBe(1);
  desk.writeConfig({ models: { a: model(4) } });
  await desk.serveAgain();
  expect([await desk.states(), desk.starts()]).toEqual([{ a: "running" }, ["a"]]);
});

test("a teardown under way is finished, with its reason", async () => {
  const config = (killAfter) => ({
    sharing: { killAfter },
    models: { a: model(20, {}, "--ignore-sigterm") },
  });
  const desk = await startDesk(config("1h"));
  await desk.chat("a");
  void desk.cli("stop", "a");
  await until(() => desk.events("sigterm").length > 0);
  await desk.crash();
  desk.writeConfig(config("100ms"));
  await desk.serveAgain();
  expect([(await desk.ended("1")).reason, desk.survivors()]).toEqual(["cancelled", []]);
});

test("a stranger that has a job's old pid is not taken for it, nor signalled", async () => {
  const desk = await startDesk({ budget });
  const id = await desk.submit(job("a"));
  await until(() => desk.starts().length === 1);
  await desk.crash();
  const stranger = spawn("sleep", ["60"], { detached: true });
  onTestFinished(() => stranger.kill());
  withDatabase(databaseOf(desk), (database) => {
    const { pid } = database.prepare("SELECT handle ->> '$.root.pid' AS pid FROM attempts").get();
    process.kill(-pid, "SIGKILL");
    database.exec(`UPDATE attempts SET handle = json_replace(handle, '$.root.pid', ${stranger.pid})`);
  });
  await desk.serveAgain();
  expect(await desk.ended(id)).toMatchObject({ reason: "lost", exit_code: null });
  expect(isAlive(stranger.pid)).toBe(true);
});

test("an attempt whose handle was never stored leaves no exit file behind", async () => {
  const desk = await startDesk();
  const id = await desk.submit(job("train"));
  await until(() => desk.events("start").length > 0);
  await desk.crash();
  desk.cards.open("train");
  await until(() => recordedCodes(desk).includes("0"));
  withDatabase(databaseOf(desk), (database) => database.exec("UPDATE attempts SET handle = NULL"));
  await desk.serveAgain();
  expect(await desk.ended(id)).toMatchObject({ reason: "completed", attempt: 2 });
  await desk.cli("shutdown");
  await desk.exited;
  expect(exitFilesOf(desk)).toEqual([]);
});

test("what an orderly reboot ended is lost, and what had finished before it keeps its exit code", async () => {
  const desk = await startDesk({ budget });
  const ids = [await desk.submit(job("cut")), await desk.submit(job("done", 0, "--exit", "4"))];
  await until(() => desk.starts().length === 2);
  await desk.cli("shutdown");
  desk.cards.open("done");
  process.kill(desk.survivors("cut")[0], "SIGTERM");
  await eventually(() => expect(recordedCodes(desk)).toEqual(["143", "4"]));
  forgetBoot(databaseOf(desk));
  await desk.serveAgain();
  expect(await Promise.all(ids.map((id) => desk.ended(id)))).toMatchObject([
    { reason: "lost", message: expect.stringContaining("the machine went down") },
    { reason: "failed", exit_code: 4 },
  ]);
});

test("a run and a wait both have the exit code of a job that outlives two daemons", async () => {
  const desk = await startDesk({ budget });
  const running = desk.cli("run", "--name", "a", "--", ...job("a", 0, "--exit", "9"));
  await until(() => desk.starts().length === 1);
  // It speaks of the first job once it has come to wait for the second.
  const waiting = desk.cli("wait", await desk.submit(["sh", "-c", "exit 1"]), "1");
  await once(waiting.child.stderr, "data");
  for (let crashes = 0; crashes < 2; crashes++) {
    await desk.crash();
    await desk.serveAgain();
  }
  desk.cards.open("a");
  expect((await running).code).toBe(9);
  expect((await waiting).stderr).toContain("a exited with code 9");
});
