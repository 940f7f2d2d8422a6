// A check that cannot fail proves nothing. Each of these breaks one promise in a copy of the build.
import { execFile } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** The promise, what goes wrong, the edit that makes it so, and for a rare case a seed to search from. */
const MUTATIONS = [
  [1, "foreign use is not counted", "core/room.js", "capacity - account.foreign +", "capacity +", 7],
  [
    1,
    "a lease counts only as what it uses",
    "core/foreign.js",
    "Math.max(amountOf(lease.portions, pool), ",
    "Math.max(1, ",
    2,
  ],
  [
    2,
    "a process that survives is taken for gone",
    "core/advance.js",
    "noteSurvived(step, holder, event.obstacle)",
    "noteGone(step, holder)",
    24,
  ],
  [
    2,
    "the card is not read again",
    "core/barrier.js",
    "mark: readAgain(step, gaugesOf(holder.claim))",
    'mark: readAgain(step, ["host"])',
  ],
  [
    3,
    "the door is left open",
    "core/barrier.js",
    'step.emit({ type: "close", token: holder.lease.token });',
    "",
  ],
  [3, "there is no drain", "core/barrier.js", "inFlight === 0 || ((stop", "true || ((stop"],
  [4, "a heartbeat counts as work", "core/activity.js", "BUSY_CPU = 0.5", "BUSY_CPU = 0", 5],
  [5, "what can never fit is queued", "core/tasks.js", "return wished.problem;", "return undefined;", 7],
  [
    5,
    "a job is not told that the one before it has completed",
    "core/queue.js",
    "state.lanes.join(dependent);",
    "",
    73,
  ],
  [
    6,
    "a job is acknowledged though its write failed",
    "daemon/writer.js",
    'fault && effect.type === "accept"',
    "false",
    7,
  ],
  [
    6,
    "an exit code is let go before it is stored",
    "daemon/writer.js",
    'fault && effect.type === "released"',
    "false",
    7,
  ],
  [
    6,
    "the exit code of a stopped job is dropped",
    "core/barrier.js",
    "holder.stop.exitCode ??= exitCode",
    "0",
    47,
  ],
  [6, "a restart forgets the queue", "core/recovery.js", "enqueue(step, workload);", ";", 2],
  [7, "two attempts share a token", "core/grant.js", "-${workload.attempts}`", "`", 5],
  [
    8,
    "a caller is answered and kept",
    "core/callers.js",
    "model.callers = model.callers.filter((caller) => !pick(caller));",
    "model.callers = model.callers.filter((caller) => !pick(caller) || (caller.told = !caller.told));",
  ],
  [
    8,
    "a caller is dropped unanswered",
    "core/commands.js",
    'refuseCallers(step, { kind: "model", name }, noLongerConfigured(name));',
    "",
    72,
  ],
  [
    9,
    "a stop leaves a launch to go on",
    "core/commands.js",
    "if (!named.has(holder.id))",
    'if (!named.has(holder.id) || holder.state === "starting")',
    6,
  ],
  [
    9,
    "an old attempt's event reaches its successor",
    "core/advance.js",
    "holderOf(step.state, event.token)",
    '[...step.state.holders].find(({ id }) => id === Number(event.token.split("-")[1]))',
    74,
  ],
  [
    10,
    "a card that cannot be read counts as it last did",
    "core/readings.js",
    "...old, ...NO_FIGURES",
    "...old, processes: null",
    15,
  ],
  [
    10,
    "a session that cannot be asked counts as idle",
    "core/clocks.js",
    "!clock.sample?.unknown",
    "true",
    15,
  ],
];

function simulate(root, ...args) {
  return new Promise((resolve) => {
    const child = execFile(
      process.execPath,
      ["test/sim/main.mjs", ...args],
      { cwd: root, maxBuffer: 2 ** 28 },
      (error, stdout, stderr) => resolve({ code: error?.code ?? 0, stdout, stderr }),
    );
    onTestFinished(() => child.kill());
  });
}

test("the simulator finds nothing wrong in a short run", { timeout: 180_000 }, async () => {
  expect(await simulate(ROOT, "--steps", "50000")).toMatchObject({ code: 0, stderr: "" });
});

test("a seed replays alike", async () => {
  const [first, again, other] = await Promise.all(
    ["2", "2", "3"].map((seed) => simulate(ROOT, "--seed", seed)),
  );
  expect([first.stdout === again.stdout, first.stdout === other.stdout]).toEqual([true, false]);
});

test.for(MUTATIONS)(
  "promise %i is seen broken when %s",
  { timeout: 180_000 },
  async ([promise, , file, sound, broken, from = 1]) => {
    const copy = mkdtempSync(join(tmpdir(), "hotdesk-"));
    onTestFinished(() => rmSync(copy, { recursive: true }));
    for (const part of ["package.json", "dist", "test/sim"])
      cpSync(join(ROOT, part), join(copy, part), { recursive: true });
    const code = readFileSync(join(copy, "dist", file), "utf8");
    expect(code).toContain(sound);
    writeFileSync(
      join(copy, "dist", file),
      code.replace(sound, () => broken),
    );

    const { stderr } = await simulate(copy, "--steps", "300000", "--from", `${from}`);
    expect(stderr).toContain(`Promise ${promise} is broken`);
    expect((await simulate(copy, "--steps", "1", "--from", stderr.match(/--seed (\d+)/)[1])).stderr).toBe(
      stderr,
    );
  },
);
