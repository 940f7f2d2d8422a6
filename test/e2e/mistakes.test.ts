// What a newcomer gets wrong, and is told.
import { execFile } from "node:child_process";
import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { CLI, Desk, eventually, job, startDesk } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

test("a command that a shell would have taken is refused, with what to write", async () => {
  const desk = await startDesk();
  writeFileSync(join(desk.folder, "dos.sh"), "#!/bin/sh\r\necho\r\n", { mode: 0o755 });
  const said = async (...args) => (await desk.cli("submit", ...args)).stderr;
  expect(await said("./dos.sh")).toContain("Windows line endings");
  expect(await said("dos.sh")).toContain("write ./dos.sh");
  expect(await said("SEED=1", "sleep")).toContain("--env");
  writeFileSync(join(desk.folder, "my job.sh"), "");
  expect(await said("./my job.sh")).toContain("chmod +x");
  expect(await said("sleep 1")).toContain("Leave out the quotes");
  expect(await said("sleep", "0", "--vram", "2G")).toContain("--vram comes after the command");
  expect(await said("--", "sleep", "0", "--vram", "2G")).not.toContain("comes after");
  expect(await said("--array", "20", "sleep", "0")).toContain("write 1-20");
});

test("serve names the flag that a bare path lacks, and warns at once of a model that cannot start", async () => {
  const desk = await startDesk({ models: { chat: { cmd: "no-such-server ${PORT}" } } });
  expect(await desk.cli("serve", "models")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("--models-dir"),
  });
  await eventually(() => expect(desk.output).toContain("no-such-server is not on the daemon's PATH"));
  expect((await desk.cli("models")).stdout).toMatch(/chat .* cannot start/);
});

test("a config is found as .yml, and read as UTF-16", async () => {
  const desk = new Desk();
  desk.writeConfig(Buffer.from("\ufeffmodels:\r\n  chat: {cmd: sleep ${PORT}}\r\n", "utf16le"));
  renameSync(desk.configFile, join(desk.folder, "hotdesk.yml"));
  expect(Object.keys((await desk.json("check")).models)).toEqual(["chat"]);
});

test("why names the short CPUs first and the job that will free them, and after a failure the log", async () => {
  const desk = await startDesk({ budget: { cpus: 2 } });
  await desk.submit(job("notebook"), { kind: "session", cpus: 1 });
  const first = await desk.submit(job("sweep"), { name: "sweep", array: "1-2", cpus: 1, vram: "1G" });
  await desk.untilWhy(first, "running");
  const { message, hint } = await desk.untilWhy(Number(first) + 1, "gpu_lease_conflict");
  expect(message).toMatch(/1 CPU\. It is short of CPUs: the host has 0 CPUs free\..*sweep\[1\]/);
  expect(hint).toBe("More jobs can run at once with a smaller --cpus.");
  const failed = await desk.submit(["sh", "-c", "exit 3"]);
  await desk.ended(failed);
  for (const command of ["why", "show"])
    expect((await desk.cli(command, failed)).stdout).toContain(`hotdesk logs ${failed}`);
});

test("why takes an array's name, and tells of a job that waits, and in the end of one that did not complete", async () => {
  const desk = await startDesk();
  const first = await desk.submit(job("sweep"), { name: "sweep", array: "1-3%2" });
  const ids = [0, 1, 2].map((nth) => `${Number(first) + nth}`);
  await desk.untilWhy(ids[2], "array_limit");
  expect(await desk.json("why", "sweep")).toMatchObject({ id: ids[2], code: "array_limit" });
  await desk.cli("stop", ids[1]);
  for (const gate of ["sweep1", "sweep3"]) desk.cards.open(gate);
  for (const id of ids) await desk.ended(id);
  expect(await desk.json("why", "sweep")).toMatchObject({ id: ids[1], code: "cancelled" });
  expect((await desk.cli("why", "swept")).stderr).toContain('There is no workload or model "swept"');
});

test("a narrow terminal gets tables that fold between their cells", async (context) => {
  const [script, stty] = ["script", "stty"].map((name) => needProgram(context, name));
  const desk = await startDesk();
  await desk.ended(await desk.submit(["sleep", "0"], { name: "a-rather-long-name" }));
  const terminal = desk.terminal(script, `${stty} cols 40; hotdesk history`);
  await terminal.sees(/a-rather-long-name.*completed.* ago/s);
  expect(terminal.screen.split("\r\n").filter((line) => line.length > 40)).toEqual([]);
});

test("output that is piped into head ends quietly", async (context) => {
  const [bash, head, seq] = ["bash", "head", "seq"].map((name) => needProgram(context, name));
  const desk = await startDesk();
  // Far more than a pipe holds, so that head is gone first.
  const id = await desk.submit([seq, "300000"]);
  await desk.ended(id);
  const script = `set -o pipefail; "$@" | ${head} -1`;
  for (const flags of [[], ["-f"]]) {
    const args = ["--norc", "-c", script, "bash", process.execPath, CLI, "logs", id, ...flags];
    expect(await promisify(execFile)(bash, args, { env: desk.env })).toEqual({ stdout: "1\n", stderr: "" });
  }
});

test("a terminal with no colour loses nothing, as hotdesk prints none", async (context) => {
  const script = needProgram(context, "script");
  const desk = await startDesk();
  await desk.submit(job("train"), { name: "train", vram: "8G" });
  const terminal = desk.terminal(script, "hotdesk --help; hotdesk status; hotdesk stop --nwo; echo over");
  await terminal.sees(/Usage.*train.*--nwo.*over/s);
  expect(terminal.screen).not.toContain("\x1b");
});
