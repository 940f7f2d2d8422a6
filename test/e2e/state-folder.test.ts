import { copyFileSync, existsSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { databaseOf, withDatabase } from "../rig/database.js";
import { job, startDesk, until } from "../rig/desk.js";

const echo = async (desk, name) =>
  (await desk.ended(await desk.submit(["sh", "-c", `echo ${name}`], { name }))).id;
const namesIn = async (desk) => (await desk.api("/history")).workloads.map(({ id, name }) => `${id} ${name}`);

test("a daemon whose state folder is deleted stops, and the next gives no ID of its jobs to another", async () => {
  const desk = await startDesk();
  await desk.submit(job("old"));
  await desk.submit(["sh"], { after: ["1"] });
  await until(() => desk.starts().length > 0);
  rmSync(desk.home, { recursive: true });
  expect(await desk.exited).toBe(1);
  expect(desk.output).toContain("was deleted or moved");
  await desk.serveAgain();
  expect(await echo(desk, "new")).toBe("3");
  expect((await desk.api("/workloads/1")).status).toBe(404);
  desk.cards.open("old");
  await until(() => desk.survivors().length === 0);
});

test("a backup is made while the daemon runs, and is restored whole beside the log of a crashed one", async () => {
  const desk = await startDesk();
  await echo(desk, "kept");
  const { path } = await desk.json("backup", "backup.db");
  expect(statSync(path).mode & 0o777).toBe(0o600);
  for (const name of ["later", "latest"]) await echo(desk, name);
  await desk.crash();
  copyFileSync(path, databaseOf(desk));
  // As after a reboot.
  rmSync(join(desk.folder, "run"), { recursive: true });
  await desk.serveAgain();
  expect(desk.output).toContain("hotdesk.db-wal belonged to another state of the database");
  await echo(desk, "new");
  expect(await namesIn(desk)).toEqual(["4 new", "1 kept"]);
  expect([(await desk.cli("logs", "1")).stdout, (await desk.cli("logs", "4")).stdout]).toEqual([
    "kept\n",
    "new\n",
  ]);
});

test("a plain copy of the file is not mixed with a later log either", async () => {
  const desk = await startDesk();
  await echo(desk, "kept");
  await desk.cli("shutdown");
  copyFileSync(databaseOf(desk), join(desk.folder, "copy.db"));
  await desk.serveAgain();
  await desk.submit(["sh"], { array: "1-3000", at: "2200-01-01T00:00:00Z" });
  await desk.crash();
  copyFileSync(join(desk.folder, "copy.db"), databaseOf(desk));
  await desk.serveAgain();
  expect([await namesIn(desk), await desk.states()]).toEqual([["1 kept"], {}]);
});

test("its own log is replayed after a crash, however often it has been checkpointed", async () => {
  const desk = await startDesk();
  for (let round = 0; round < 2; round++)
    await desk.submit(["sh"], { array: "1-9000", at: "2200-01-01T00:00:00Z" });
  await echo(desk, "last");
  await desk.crash();
  await desk.serveAgain();
  expect([await namesIn(desk), (await desk.api("/status?max_queued=0")).queued]).toEqual([
    ["18001 last"],
    18_000,
  ]);
  expect(readdirSync(desk.home).filter((name) => name.includes("stale"))).toEqual([]);
  await desk.crash();
});

test("another database's jobs do not get these logs, which come back with their own", async () => {
  const desk = await startDesk();
  await echo(desk, "first");
  await desk.cli("backup", "first.db");
  await desk.cli("shutdown");
  for (const path of [databaseOf(desk), join(desk.folder, "run")]) rmSync(path, { recursive: true });
  await desk.serveAgain();
  expect([await echo(desk, "second"), (await desk.cli("logs", "1")).stdout]).toEqual(["1", "second\n"]);
  await desk.cli("shutdown");
  copyFileSync(join(desk.folder, "first.db"), databaseOf(desk));
  await desk.serveAgain();
  expect((await desk.cli("logs", "1")).stdout).toBe("first\n");
});

test("a backup replaces an earlier one, and no other file", async () => {
  const desk = await startDesk();
  writeFileSync(join(desk.folder, "thesis.tex"), "years of work");
  const messageFor = async (file) => (await desk.json("backup", file)).error?.message;
  expect(await messageFor("thesis.tex")).toContain("is not an earlier backup");
  withDatabase(join(desk.folder, "study.db"), (database) => database.exec("CREATE TABLE trials (id)"));
  expect(await messageFor("study.db")).toContain("is not an earlier backup");
  expect(await messageFor(`${databaseOf(desk)}-wal`)).toContain("is the daemon's own");
  expect(await messageFor(databaseOf(desk))).toContain("is the database itself");
  expect(await messageFor("absent/b.db")).toContain("a folder that does not exist");
  expect([await messageFor("b.db"), await messageFor("b.db")]).toEqual([undefined, undefined]);
  expect([desk.read("thesis.tex"), existsSync(join(desk.folder, "b.db-wal"))]).toEqual([
    "years of work",
    false,
  ]);
});
