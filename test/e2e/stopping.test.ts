import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { describe, expect, onTestFinished, test } from "vitest";
import { CLI, Desk, eventually, shareDesk, startDesk, until } from "../rig/desk.js";
import { needProgram, serveWith } from "../rig/needs.js";

const TRAINER = `"${process.execPath}" "${fileURLToPath(new URL("../rig/trainer.mjs", import.meta.url))}"`;
const LOGGER = `"${process.execPath}" -e "process.stdin.pipe(process.stdout)"`;
const logOf = (desk, id = "1") => desk.read(`home/logs/tasks/${id}.log`);

async function stopAndSave(desk, id = "1") {
  await until(() => desk.starts().includes(`trainer-${id}`));
  const stopped = desk.api(`/workloads/${id}/stop`, {});
  await eventually(() => expect(logOf(desk, id)).toContain("saving\n"));
  desk.cards.open(`disk-${id}`);
  await stopped;
  return logOf(desk, id);
}

describe("a job that is stopped saves its checkpoint", () => {
  const sharedDesk = shareDesk();

  test.for([
    ["on its own", `exec ${TRAINER}`, ""],
    ["below a shell, which does not go on", `${TRAINER}; echo next`, ""],
    ["below two shells", `sh -c '${TRAINER}; true'; true`, ""],
    ["in a pipeline", `${TRAINER} | cat`, ""],
    ["in a pipeline whose other programs handle the signal", `${TRAINER} | cat | ${LOGGER}`, ""],
    [
      "in the background of a script that cleans up",
      `exec /bin/bash -c 'trap "echo clean" EXIT; ${TRAINER} & wait'`,
      "clean\n",
    ],
    ["in the background of a script", `${TRAINER} & wait`, ""],
    ["below timeout", `/usr/bin/timeout 1h ${TRAINER}; true`, ""],
    [
      "below a launcher, which does not go on",
      `/usr/bin/perl -e 'system(@ARGV); syswrite(STDOUT, "next")' ${TRAINER}`,
      "",
    ],
    ["before a script's trap", `trap 'echo trap; exit' TERM; ${TRAINER}`, "trap\n"],
    ["before a script's clean-up", `exec /bin/bash -c 'trap "echo clean" EXIT; ${TRAINER}; true'`, "clean\n"],
    ["when its script passes the signal on", `trap 'kill $! 2>/dev/null; wait' TERM; ${TRAINER} & wait`, ""],
  ])("%s", async ([, script, after]) => {
    const desk = sharedDesk();
    expect(await stopAndSave(desk, await desk.submit(["sh", "-c", script]))).toBe(`saving\nsaved\n${after}`);
  });

  test("as a rank below torchrun, which would signal its workers too", async () => {
    const desk = sharedDesk();
    // As torchrun does: the rank leads a session, whose whole group gets the signal.
    const launcher = `const rank = require("child_process").spawn("sh", ["-c", process.argv[1]], { detached: true, stdio: "inherit" });
    process.title = "torchrun";
    process.on("SIGTERM", () => process.kill(-rank.pid));
    rank.on("exit", () => process.exit());`;
    const id = await desk.submit([process.execPath, "-e", launcher, `exec ${TRAINER}`]);
    expect(await stopAndSave(desk, id)).toBe("saving\nsaved\n");
  });
});

test("a job that is stopped saves its checkpoint with no cgroup too", async (context) => {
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
  desk.cards.open("disk-1");
  running.child.kill("SIGTERM");
  expect((await running).stdout).toBe("saving\nsaved\n");
});

test("a `run` that is killed while its job saves leaves no script suspended", async () => {
  const desk = await startDesk();
  const running = desk.cli("run", "--", "sh", "-c", `${TRAINER} > out; true`);
  await until(() => desk.starts().length > 0);
  running.child.kill("SIGTERM");
  await until(() => desk.read("out").includes("saving"));
  running.child.kill("SIGKILL");
  desk.cards.open("disk-1");
  expect((await desk.ended("1")).reason).toBe("failed");
});

describe("a command that is just being started", () => {
  const sharedDesk = shareDesk({ sharing: { killAfter: "1h" } });

  /** A folder and variables with which the wrapper is held at its fork, where a shell loses signals. */
  function slowFork(context, desk, side) {
    const cwd = mkdtempSync(join(desk.folder, "work-"));
    const [library, source] = [join(cwd, "slow-fork.so"), new URL("../rig/slow-fork.c", import.meta.url)];
    execFileSync(needProgram(context, "cc"), ["-shared", "-fPIC", "-o", library, fileURLToPath(source)]);
    const env = { ...desk.env, LD_PRELOAD: library, SLOW_FORK: side };
    return { cwd, env, reached: () => until(() => existsSync(join(cwd, "forking"))) };
  }

  test("goes at once when it is stopped", async () => {
    const desk = sharedDesk();
    for (let count = 0; count < 10; count++)
      await desk.api(`/workloads/${await desk.submit(["sleep", "600"])}/stop`, {});
    expect(await desk.states()).toEqual({});
  });

  test.for(["parent", "child"])(
    "gets a stop that finds its wrapper in the %s of a fork",
    async (side, context) => {
      const desk = sharedDesk();
      const { cwd, env, reached } = slowFork(context, desk, side);
      // With an output file the wrapper is no standby, which would have started without these variables.
      const id = await desk.submit(["sleep", "600"], { cwd, env, output: join(cwd, "out") });
      await reached();
      await desk.api(`/workloads/${id}/stop`, {});
      expect(await desk.ended(id)).toMatchObject({ reason: "cancelled", exit_code: 143 });
    },
  );

  test.for([
    ["SIGTERM", "parent", 143],
    ["SIGTERM", "child", 143],
    ["SIGINT", "parent", 130],
    ["SIGINT", "child", 130],
  ])(
    "gets a %s to `run` that finds its wrapper in the %s of a fork",
    async ([signal, side, code], context) => {
      const { cwd, env, reached } = slowFork(context, sharedDesk(), side);
      const running = spawn(process.execPath, [CLI, "run", "--", "sleep", "600"], {
        cwd,
        env,
        stdio: "ignore",
      });
      onTestFinished(() => void running.kill("SIGKILL"));
      await reached();
      running.kill(signal);
      expect(await once(running, "exit")).toEqual([code, null]);
    },
  );
});

test("one that does not finish saving is killed when its time is up, with what it printed kept", async () => {
  const desk = await startDesk({ sharing: { killAfter: "3s" } });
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
