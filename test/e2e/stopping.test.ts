import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { Desk, eventually, startDesk, until } from "../rig/desk.js";
import { serveWith } from "../rig/needs.js";

const TRAINER = `"${process.execPath}" "${fileURLToPath(new URL("../rig/trainer.mjs", import.meta.url))}"`;
const logOf = (desk) => desk.read("home/logs/tasks/1.log");

async function stopAndSave(desk) {
  await until(() => desk.starts().length > 0);
  const stopped = desk.api("/workloads/1/stop", {});
  await eventually(() => expect(logOf(desk)).toContain("saving\n"));
  desk.cards.open("disk");
  await stopped;
  return logOf(desk);
}

test.for([
  ["on its own", `exec ${TRAINER}`, ""],
  ["below a shell, which does not go on", `${TRAINER}; echo next`, ""],
  ["below two shells", `sh -c '${TRAINER}; true'; true`, ""],
  ["in a pipeline", `${TRAINER} | cat`, ""],
  ["in the background of a script", `${TRAINER} & wait`, ""],
  ["below timeout", `/usr/bin/timeout 1h ${TRAINER}; true`, ""],
  [
    "below a launcher that ignores what its child does",
    `/usr/bin/perl -e 'system(@ARGV); sleep 60' ${TRAINER}`,
    "",
  ],
  ["before a script's trap", `trap 'echo trap; exit' TERM; ${TRAINER}`, "trap\n"],
  ["before a script's clean-up", `exec /bin/bash -c 'trap "echo clean" EXIT; ${TRAINER}; true'`, "clean\n"],
  ["when its script passes the signal on", `trap 'kill $! 2>/dev/null; wait' TERM; ${TRAINER} & wait`, ""],
])("a job that is stopped saves its checkpoint %s", async ([, script, after]) => {
  const desk = await startDesk();
  await desk.submit(["sh", "-c", script]);
  expect(await stopAndSave(desk)).toBe(`saving\nsaved\n${after}`);
});

test("it does so with no cgroup too", async (context) => {
  const desk = new Desk();
  desk.writeConfig({});
  await serveWith(context, desk, { cgroups: false });
  await desk.submit(["sh", "-c", `${TRAINER}; true`]);
  expect(await stopAndSave(desk)).toBe("saving\nsaved\n");
});

test("a script that is the main program keeps its workers while its trap runs", async () => {
  const desk = await startDesk();
  const script = `sleep 600 & worker=$!
    trap 'sleep 0.2; kill -0 $worker && echo saved; exit' TERM; echo ready; while :; do sleep 600; done`;
  await desk.submit(["sh", "-c", script]);
  await eventually(() => expect(logOf(desk)).toBe("ready\n"));
  await desk.api("/workloads/1/stop", {});
  expect(logOf(desk)).toMatch(/saved\n$/);
});

test("SIGTERM to `run` reaches the main program first", async () => {
  const desk = await startDesk();
  const running = desk.cli("run", "--", "sh", "-c", `${TRAINER}; echo next`);
  await until(() => desk.starts().length > 0);
  desk.cards.open("disk");
  running.child.kill("SIGTERM");
  expect((await running).stdout).toBe("saving\nsaved\n");
});

test("one that does not finish saving is killed when its time is up, with what it printed kept", async () => {
  const desk = await startDesk({ sharing: { killAfter: "1s" } });
  await desk.submit(["sh", "-c", `${TRAINER}; true`]);
  await until(() => desk.starts().length > 0);
  await desk.api("/workloads/1/stop", {});
  expect([logOf(desk), desk.survivors()]).toEqual([expect.stringMatching(/^saving\n/), []]);
});

test("--signal warns the main program alone before its time runs out", async () => {
  const desk = await startDesk();
  const refusal = async (...flags) =>
    JSON.parse((await desk.cli("submit", "--json", ...flags, "--", "sh")).stdout).error;
  expect((await refusal("--signal", "USR2@5m")).hint).toBe("Add --time.");
  expect((await refusal("--signal", "USR2@5m", "--time", "1m")).message).toContain("as the job starts");
  expect((await refusal("--signal", "KILL@5m", "--time", "1h")).message).toContain("USR1@5m");
  await desk.cli(
    "submit",
    "--time",
    "1h",
    "--signal",
    "SIGUSR2@59m52s",
    "--",
    "sh",
    "-c",
    `${TRAINER}; true`,
  );
  await eventually(() => expect(logOf(desk)).toContain("warned\n"));
  expect(await stopAndSave(desk)).toMatch(/saved\n$/);
});
