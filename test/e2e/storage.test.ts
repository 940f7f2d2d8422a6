import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { databaseOf, withDatabase } from "../rig/database.js";
import { Desk, eventually, job, model, startDesk, until } from "../rig/desk.js";
import { bearer, requestAs } from "../rig/lab.js";
import { need, needProgram } from "../rig/needs.js";

const config = { budget: { memory: "off", cpus: "off" }, models: { loaded: model(2), cold: model(2) } };

/** `breakDisk` returns the way to mend it. */
async function expectNoHarm(desk, breakDisk) {
  await desk.chat("loaded");
  const ends = await desk.submit(job("ends", 0, "--exit", "5"), { name: "ends", vram: "20G" });
  await desk.submit(job("stays"), { name: "stays" });
  await desk.submit(job("next"), { name: "next", vram: "20G" });
  await desk.untilStates({ loaded: "running", ends: "running", stays: "running", next: "queued" });
  await until(() => desk.starts().length === 3);

  const mend = breakDisk();
  const refused = await desk.cli("submit", "--", ...job("refused"));
  expect(refused).toMatchObject({ code: 1, stdout: "", stderr: expect.stringContaining("Free some space") });
  expect(await desk.chat("cold")).toMatchObject({ status: 507, error: { code: "storage_failed" } });
  expect((await desk.chat("loaded")).status).toBe(200);
  desk.cards.open("ends");
  expect((await desk.ended(ends)).exit_code).toBe(5);
  await desk.untilWhy("next", "storage_failed");
  expect((await desk.cli("wait", ends)).code).toBe(5);
  expect((await desk.cli("status")).stdout).toContain("The state folder cannot be written");

  await mend();
  await desk.untilStates({ loaded: "running", stays: "running", next: "running" });
  expect((await desk.ended(ends)).exit_code).toBe(5);
  await eventually(() => expect(desk.starts().sort()).toEqual(["ends", "loaded", "next", "stays"]));
}

test.for(["it is mended", "the daemon is killed"])(
  "a failed write refuses new work and harms nothing that runs, until %s",
  async (how, context) => {
    const prlimit = needProgram(context, "prlimit");
    const desk = await startDesk(config);
    const limit = (bytes) => execFileSync(prlimit, ["--pid", `${desk.daemon.pid}`, `--fsize=${bytes}:`]);
    await expectNoHarm(desk, () => {
      // Enough for the stand-in nvidia-smi, which inherits it, and less than the journal has reached.
      limit(65_536);
      return () => (how === "it is mended" ? limit("unlimited") : desk.crash().then(() => desk.serveAgain()));
    });
  },
);

test("a name has its true outcome while the end of its job cannot be stored", async (context) => {
  const prlimit = needProgram(context, "prlimit");
  const desk = await startDesk(config);
  desk.cards.open("part1");
  await desk.submit(
    [
      "sh",
      "-c",
      "until [ -e gates/part$HOTDESK_ARRAY_INDEX ]; do sleep 0.05; done; exit $((HOTDESK_ARRAY_INDEX - 1))",
    ],
    { name: "sweep", array: "1-2", cwd: desk.folder },
  );
  const single = await desk.submit(job("single", 0, "--exit", "5"), { name: "single" });
  await desk.untilStates({ "sweep[2]": "running", single: "running" });
  await desk.chat("loaded");
  execFileSync(prlimit, ["--pid", `${desk.daemon.pid}`, "--fsize=65536:"]);
  for (const gate of ["part2", "single"]) desk.cards.open(gate);
  for (const id of ["2", single]) await desk.ended(id);
  expect((await desk.cli("status")).stdout).toContain("The state folder cannot be written");
  expect([
    (await desk.cli("wait", "sweep")).code,
    (await desk.api("/workloads/single/wait")).exit_code,
  ]).toEqual([1, 5]);
});

/** On a disk of 8 MiB, in a mount namespace of its own, which others reach through its process. */
async function serveOnSmallDisk(context, keys = {}) {
  const desk = new Desk();
  mkdirSync(desk.home);
  const script = 'mount -t tmpfs -o size=8m none "$0" && echo mounted && exec sleep 300';
  const holder = spawn(needProgram(context, "unshare"), ["-rm", "sh", "-c", script, desk.home]);
  desk.cleanUps.push(() => holder.kill());
  const [said] = await Promise.race([once(holder.stdout, "data"), once(holder, "exit")]);
  need(context, `${said}` === "mounted\n", "this user cannot mount a tmpfs");
  const inside = [
    needProgram(context, "nsenter"),
    "-U",
    "-m",
    "--preserve-credentials",
    "-t",
    `${holder.pid}`,
  ];
  const prefix = [...inside, "/usr/bin/env", "-C", desk.folder, `HOTDESK_HOME=${desk.home}`];
  desk.home = desk.env.HOTDESK_HOME = `/proc/${holder.pid}/root${desk.home}`;
  desk.writeConfig({ ...config, ...keys });
  return desk.serve([], prefix);
}

test("the log of a job that ended on a full disk says so, once there is space", async (context) => {
  const desk = await serveOnSmallDisk(context);
  const filler = join(desk.home, "filler");
  await desk.submit(
    ["sh", "-c", "echo start; until [ -e gates/go ]; do sleep 0.05; done; /usr/bin/seq 5000"],
    { cwd: desk.folder },
  );
  await eventually(async () => expect((await desk.cli("logs", "1")).stdout).toBe("start\n"));
  expect(() => writeFileSync(filler, Buffer.alloc(2 ** 23))).toThrow("ENOSPC");
  desk.cards.open("go");
  await desk.ended("1");
  rmSync(filler);
  await eventually(async () =>
    expect((await desk.cli("logs", "1")).stdout).toMatch(/\n\[hotdesk] .* may lack its last output/),
  );
});

test("a daemon starts on a full disk, and ends the dashboard's sign-ins that it has to", async (context) => {
  const desk = await serveOnSmallDisk(context);
  const body = { code: (await desk.api("/ui", {})).url.split("=")[1] };
  // As from a reverse proxy, whose connections are not the user's.
  const { token } = await (await requestAs("bo", desk.control, "POST /ui/login", { body })).json();
  await desk.crash();
  expect(() => writeFileSync(join(desk.home, "filler"), Buffer.alloc(2 ** 23))).toThrow("ENOSPC");
  await desk.serveAgain();
  expect((await fetch(`${desk.control}/api/v1/me`, bearer(token))).status).toBe(401);
});

test("a log that has filled the disk is cut to its limit all the same", async (context) => {
  const desk = await serveOnSmallDisk(context, { logs: { maxSize: "1M" } });
  await desk.submit(["sh", "-c", "/usr/bin/seq 2000000; touch printed; sleep 600"], { cwd: desk.folder });
  await until(() => existsSync(join(desk.folder, "printed")));
  await eventually(async () => expect((await desk.cli("logs", "1")).stdout).toContain("grew past its limit"));
  await eventually(async () => expect((await desk.api("/status")).storage_error).toBe(null));
});

test("a job that fills the disk runs on, and its log keeps what it had and says where it has a gap", async (context) => {
  const desk = await serveOnSmallDisk(context);
  const filler = join(desk.home, "filler");
  writeFileSync(filler, Buffer.alloc(6 * 2 ** 20));
  const script = "/usr/bin/seq 400000; touch printed; until [ -e gates/go ]; do sleep 0.05; done; echo last";
  await desk.submit(["sh", "-c", script], { cwd: desk.folder });
  await until(() => existsSync(join(desk.folder, "printed")));
  rmSync(filler);
  desk.cards.open("go");
  expect((await desk.ended("1")).reason).toBe("completed");
  const { stdout } = await desk.cli("logs", "1");
  const lines = stdout.split("\n");
  expect(lines.slice(0, 100_000).every((line, nth) => line === `${nth + 1}`)).toBe(true);
  expect([stdout.includes("[hotdesk] Output is missing here"), lines.at(-2)]).toEqual([true, "last"]);
});

test.for(["space is freed", "the daemon is killed"])(
  "a full disk holds new work and harms none, until %s",
  async (how, context) => {
    const desk = await serveOnSmallDisk(context);
    await expectNoHarm(desk, () => {
      const filler = join(desk.home, "filler");
      expect(() => writeFileSync(filler, Buffer.alloc(2 ** 23))).toThrow("ENOSPC");
      return async () => {
        if (how !== "space is freed") await desk.crash();
        rmSync(filler);
        if (how !== "space is freed") await desk.serveAgain();
      };
    });
  },
);

let soundDatabase;

/** The bytes of a database with a queued job, from a daemon that was shut down. */
async function leaveDatabase() {
  const desk = await startDesk(config);
  await desk.submit(["sh"], { at: "2999-01-01T00:00:00Z" });
  await desk.cli("shutdown");
  await desk.exited;
  return readFileSync(databaseOf(desk));
}

const overwrite = (file, at) => writeFileSync(file, readFileSync(file).fill("x", at, at + 4096));
const sql = (text) => (file) => withDatabase(file, (database) => database.exec(text));

test.each([
  ["is from a newer release", sql("PRAGMA user_version = 999"), /format 999.*\n.*Upgrade hotdesk/],
  ["has lost its header", (file) => overwrite(file, 0), /is damaged.*\n.*Restore it from a backup/],
  ["has a ruined page", (file) => overwrite(file, 4096), /is damaged/],
  ["is cut short", (file) => truncateSync(file, 8192), /is damaged/],
  ["has a ruined record", sql("UPDATE workloads SET claim = '{'"), /is damaged/],
  ["is another program's", sql("PRAGMA user_version = 0"), /is not hotdesk's/],
])("a database that %s is refused, and left as it is", async (_, spoil, message) => {
  soundDatabase ??= await leaveDatabase();
  const desk = new Desk();
  desk.writeConfig(config);
  mkdirSync(desk.home, { mode: 0o700 });
  writeFileSync(databaseOf(desk), soundDatabase, { mode: 0o600 });
  spoil(databaseOf(desk));
  const before = readFileSync(databaseOf(desk));
  expect(await desk.cli("serve")).toMatchObject({ code: 1, stderr: expect.stringMatching(message) });
  expect(readFileSync(databaseOf(desk)).equals(before)).toBe(true);
});

test("the journal of a database that was emptied is not thrown away", async () => {
  const desk = await startDesk(config);
  await desk.submit(["sh"], { at: "2999-01-01T00:00:00Z" });
  await desk.crash();
  truncateSync(databaseOf(desk));
  const journal = readFileSync(`${databaseOf(desk)}-wal`);
  expect((await desk.cli("serve")).stderr).toContain("is damaged");
  expect(readFileSync(`${databaseOf(desk)}-wal`).equals(journal)).toBe(true);
});
