// The contract of a driver. The same tests run on plain processes, real Docker and real Podman.
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { eventually, until } from "../rig/desk.js";
import { need, needProgram } from "../rig/needs.js";
import { commandOf, cpuMsOf, pidsOf } from "../rig/processes.js";
import { deskFor, RUNTIMES } from "../rig/runtimes.js";

const gate = (name) => `until [ -e ${name} ]; do sleep 0.05; done`;
const HOG = "exec tail /dev/zero";
const SPIN = "while :; do :; done";

describe.for(["process", ...RUNTIMES])("with the %s driver", (driver) => {
  async function serve(context, config) {
    const desk = await deskFor(context, driver, config);
    await desk.serve();
    const env = { PATH: driver === "process" ? desk.env.PATH : "/bin", RIG_FOLDER: desk.folder };
    return Object.assign(desk, {
      sh: (script, fields) => desk.submit(["sh", "-c", script], { ...desk.fields, env, ...fields }),
      open: (name) => writeFileSync(join(desk.work, name), ""),
      logOf: async (id) => (await desk.cli("logs", id)).stdout,
      untilLogged: (id, text) =>
        until(
          () =>
            existsSync(join(desk.home, `logs/tasks/${id}.log`)) &&
            desk.read(`home/logs/tasks/${id}.log`).includes(text),
        ),
    });
  }

  async function serveEnforcing(context, config) {
    const desk = await serve(context, config);
    const { findings } = driver === "process" ? await desk.api("/doctor") : { findings: [] };
    need(
      context,
      findings.every(({ area, level }) => area !== "cgroups" || level === "ok"),
      "this user cannot set limits",
    );
    return desk;
  }

  test("a job runs in its folder, and leaves its output, its exit code and nothing else", async (context) => {
    const desk = await serve(context);
    const id = await desk.sh(
      'echo "job $HOTDESK_ID"; echo trouble >&2; printf "%s" "$PWD" >made; printf "no line end"; exit 7',
    );
    expect(await desk.ended(id)).toMatchObject({ reason: "failed", exit_code: 7, driver, notes: [] });
    const log = await desk.logOf(id);
    expect(
      [`job ${id}\n`, "trouble\n", "no line end"].reduce((rest, part) => rest.replace(part, "-"), log),
    ).toBe("---");
    expect(desk.read("work/made")).toBe(desk.work);
    await eventually(async () => expect((await desk.runtime?.containers()) ?? []).toEqual([]));
  });

  test("a log has every byte, in order, however fast it comes", async (context) => {
    const desk = await serve(context);
    const id = await desk.sh("seq 150000; printf '\\377\\000 end\\n'");
    await desk.ended(id);
    const lines = Array.from({ length: 150_000 }, (_, nth) => `${nth + 1}\n`).join("");
    const log = readFileSync(join(desk.home, `logs/tasks/${id}.log`), "latin1");
    expect([log.length, log.startsWith(lines), log.slice(-7)]).toEqual([
      lines.length + 7,
      true,
      "\xff\0 end\n",
    ]);
  });

  test("a stop asks first, and then ends the whole tree before the lease", async (context) => {
    const desk = await serve(context);
    const script = `setsid sh -c 'trap "" TERM; echo hiding; sleep 600' & trap 'echo asked' TERM; echo up; while :; do sleep 0.05; done`;
    const id = await desk.sh(script, { kill_after: "2s" });
    await Promise.all(["hiding", "up"].map((line) => desk.untilLogged(id, line)));
    expect(pidsOf(desk, id).length).toBeGreaterThan(1);
    await desk.cli("stop", id);
    expect(pidsOf(desk, id)).toEqual([]);
    expect(await desk.ended(id)).toMatchObject({ reason: "cancelled" });
    expect(await desk.logOf(id)).toContain("asked");
  });

  test("a kill for memory is told from any other, with its limit, a hint and a notification", async (context) => {
    const desk = await serveEnforcing(context, { notify: [{ run: "sh -c 'cat >>heard'" }] });
    const [hog, victim] = [
      await desk.sh(HOG, { memory: "32M" }),
      await desk.sh("echo up; exec sleep 600", { memory: "32M" }),
    ];
    expect(await desk.ended(hog)).toMatchObject({
      reason: "oom_killed",
      exit_code: 137,
      message: expect.stringMatching(/limit of 32 MiB.*--memory/),
    });
    process.kill(
      await until(() => pidsOf(desk, victim).find((pid) => commandOf(pid) === "sleep 600")),
      "SIGKILL",
    );
    expect(await desk.ended(victim)).toMatchObject({ reason: "failed", exit_code: 137 });
    await eventually(() => expect(desk.read("heard")).toContain('"oom_killed"'));
  });

  test("a size that was not stated is only counted", async (context) => {
    const desk = await serveEnforcing(context, { jobs: { memory: "16M" } });
    const id = await desk.sh("x=0123456789; while [ ${#x} -lt 30000000 ]; do x=$x$x; done", {
      memory: undefined,
    });
    expect(await desk.ended(id)).toMatchObject({ reason: "completed", claim: { memory_mib: 16 } });
  });

  test("after kill -9 of the daemon, what runs is adopted and what ended has its true end", async (context) => {
    const desk = await serveEnforcing(context);
    const long = await desk.sh(`echo one; ${gate("a")}; echo two; ${gate("b")}; echo three`);
    const short = await desk.sh(`echo up; ${gate("a")}; echo bye; exit 3`);
    const hog = await desk.sh(`echo up; ${gate("a")}; ${HOG}`, { memory: "32M" });
    await Promise.all([
      desk.untilLogged(long, "one"),
      desk.untilLogged(short, "up"),
      desk.untilLogged(hog, "up"),
    ]);
    await desk.crash();
    desk.open("a");
    await until(() => [short, hog].every((id) => pidsOf(desk, id).length === 0));

    await desk.serveAgain();
    expect(await desk.ended(short)).toMatchObject({ reason: "failed", exit_code: 3 });
    expect(await desk.ended(hog)).toMatchObject({ reason: "oom_killed" });
    expect((await desk.api("/status")).budget.leased_memory_mib).toBe(100);
    desk.open("b");
    expect(await desk.ended(long)).toMatchObject({ reason: "completed", attempt: 1 });
    expect([await desk.logOf(long), await desk.logOf(short)]).toEqual(["one\ntwo\nthree\n", "up\nbye\n"]);
  });

  /** Other load can only lower it. Two periods of the quota are allowed for. */
  async function cpusTakenBy(desk, ids) {
    const spinner = (id) => pidsOf(desk, id).find((pid) => commandOf(pid) === `sh -c ${SPIN}`);
    const pids = await Promise.all(ids.map((id) => until(() => spinner(id))));
    const cpuMs = () => pids.reduce((all, pid) => all + cpuMsOf(pid), 0);
    const [fromMs, fromCpuMs] = [performance.now(), cpuMs()];
    await until(() => cpuMs() - fromCpuMs >= 600);
    return (cpuMs() - fromCpuMs) / (performance.now() - fromMs + 400);
  }

  test("two busy jobs together stay inside the CPU budget", async (context) => {
    const desk = await serveEnforcing(context, { budget: { cpus: 0.3 }, jobs: { cpus: 0.15 } });
    const ids = [await desk.sh(SPIN, { cpus: undefined }), await desk.sh(SPIN, { cpus: undefined })];
    expect(await cpusTakenBy(desk, ids)).toBeLessThan(0.3);
  });

  test("a job stays inside its --cpus", async (context) => {
    const desk = await serveEnforcing(context);
    expect(await cpusTakenBy(desk, [await desk.sh(SPIN, { cpus: 0.3 })])).toBeLessThan(0.3);
  });

  test("run has the caller's streams and exit code, through a restart of the daemon", async (context) => {
    const desk = await serve(context);
    const running = desk.cli(
      "run",
      "--gpus",
      "0",
      ...desk.flags,
      "--",
      "sh",
      "-c",
      "touch up; cat; echo trouble >&2; exit 5",
    );
    await until(() => existsSync(join(desk.folder, "up")));
    await desk.crash();
    await desk.serveAgain();
    running.child.stdin.end("from the caller\n");
    expect(await running).toMatchObject({
      code: 5,
      stdout: "from the caller\n",
      stderr: expect.stringContaining("trouble\n"),
    });
  });

  test("run ends its job when the reader of its output has gone", async (context) => {
    const desk = await serve(context);
    const { child } = desk.cli(
      "run",
      ...desk.flags,
      "--",
      "sh",
      "-c",
      "while echo more; do sleep 0.05; done",
    );
    await once(child.stdout, "data");
    child.stdout.destroy();
    await desk.untilStates({});
  });

  test("a session's shell has the terminal, with its size and Ctrl-C", async (context) => {
    const desk = await serve(context);
    if (driver !== "process") desk.install("stty", `exec ${needProgram(context, "stty")} "$@"`);
    const terminal = desk.terminal(
      needProgram(context, "script"),
      `stty rows 31 cols 91; hotdesk session ${desk.flags.join(" ")}`,
    );
    await desk.untilStates({ sh: "running" });
    await eventually(() => {
      terminal.type("stty size\n");
      expect(terminal.screen).toContain("31 91");
    });
    terminal.type("sh -c 'echo nap$((1+1)); exec sleep 600'\n");
    await terminal.sees("nap2");
    await eventually(() => {
      terminal.type("\x03echo back$((1+1))\n");
      expect(terminal.screen).toContain("back2");
    });
    terminal.type("exit 4\n");
    expect(await terminal.exited).toBe(4);
  });
});
