import { spawn } from "node:child_process";
import { once } from "node:events";
import { describe, expect, test } from "vitest";
import { isAlive } from "../rig/cards.mjs";
import { Desk, ENGINE, eventually, model, startDesk, until } from "../rig/desk.js";
import { serveWith } from "../rig/needs.js";

const WEAKER = "No cgroup can be created here";

describe.for([
  ["with a cgroup", true],
  ["without a cgroup", false],
])("%s", ([, cgroups]) => {
  async function serve(context, models) {
    const desk = new Desk();
    // What ignores SIGTERM has to record it before it is killed, also on a busy machine.
    desk.writeConfig({ sharing: { killAfter: "3s" }, models });
    await serveWith(context, desk, { cgroups });
    expect(desk.output.includes(WEAKER)).toBe(!cgroups);
    return desk;
  }

  test.for([
    "--worker child",
    "--worker setsid",
    "--worker orphan",
    "--worker bare",
    "--worker orphan --ignore-sigterm",
  ])("the whole tree is gone before its successor starts: %s", async (flags, context) => {
    const desk = await serve(context, { a: model(20, {}, flags), b: model(20) });
    await desk.chat("a");
    expect(desk.survivors("a")).toHaveLength(2);
    expect((await desk.chat("b")).status).toBe(200);
    expect(desk.survivors("a")).toEqual([]);
    expect(desk.events("sigterm").length).toBe(flags.includes("ignore") ? 2 : 0);
  });

  test("a worker's memory is its model's, not foreign", async (context) => {
    const desk = await serve(context, { a: model(20, {}, "--worker orphan") });
    await desk.chat("a");
    await eventually(async () => {
      expect((await desk.api("/status")).gpus[0]).toMatchObject({
        used_mib: 20480,
        foreign_mib: 0,
        foreign_estimated: false,
      });
    });
  });

  test("an adopted model is ended whole, before its room is given out", async (context) => {
    const desk = await serve(context, { a: model(20, {}, "--worker orphan"), b: model(20) });
    await desk.chat("a");
    await desk.crash();
    await desk.serveAgain();
    expect(desk.survivors("a")).toHaveLength(2);
    expect((await desk.chat("b")).status).toBe(200);
    expect(desk.survivors("a")).toEqual([]);
    expect((await desk.json("show", "1")).reason).toBe("evicted");
  });

  test("a process that only looks like the model is left alone", async (context) => {
    const desk = await serve(context, { a: model(4) });
    await desk.chat("a");
    const twin = spawn(process.execPath, [ENGINE, "--name", "twin", "--port", "0"], {
      env: { ...desk.env, HOTDESK_ID: "1" },
    });
    await until(() => desk.starts().includes("twin"));
    await desk.cli("stop", "a");
    expect(isAlive(twin.pid)).toBe(true);
    twin.kill();
    await once(twin, "exit");
  });
});

test("the successor starts only once the driver has freed the memory", async () => {
  const desk = await startDesk({
    models: { a: model(12, {}, "--free-after freed"), b: model(12), other: model(10) },
  });
  await desk.chat("other", { stream: false });
  await desk.stream("other", { hold: "never" });
  await desk.chat("a");
  const waiting = desk.chat("b");
  await desk.untilStates({ other: "running", b: "queued" });
  const reads = desk.events("nvidia-smi").length;
  await until(() => desk.events("nvidia-smi").length >= reads + 4);
  expect([desk.starts(), (await desk.api("/status")).gpus[0].foreign_mib]).toEqual([["other", "a"], 12288]);
  desk.cards.open("freed");
  expect((await waiting).status).toBe(200);
  expect(await desk.states()).toEqual({ other: "running", b: "running" });
});

describe("a command that starts its server elsewhere, as docker run does", () => {
  /** The test plays the container runtime: it starts the server when the "client" asks for it. */
  async function containerDesk(cmdStop) {
    const desk = new Desk();
    desk.install(
      "docker",
      'echo "${3%:*}" >"$RIG_FOLDER/port"; touch "$RIG_FOLDER/gates/run"; exec sleep 600',
    );
    desk.writeConfig({
      sharing: { killAfter: "300ms" },
      models: { a: { cmd: "docker run -p ${PORT}:8080 image", vram: "20G", cmdStop }, b: model(20) },
    });
    await desk.serve();
    const answer = desk.chat("a");
    await desk.cards.untilOpen("run");
    const port = desk.read("port").trim();
    const container = spawn(
      process.execPath,
      [ENGINE, "--name", "container", "--port", port, "--mib", "20480"],
      { env: desk.env },
    );
    expect((await answer).from).toBe("container");
    return { desk, container };
  }

  test("is stopped with cmdStop, and the port and the card confirm it", async () => {
    const { desk, container } = await containerDesk([
      "sh",
      "-c",
      'touch "$RIG_FOLDER/gates/stop-$0"',
      "${MODEL_ID}",
    ]);
    await eventually(async () => {
      expect((await desk.api("/status")).gpus[0]).toMatchObject({
        used_mib: 20480,
        leased_mib: 20480,
        foreign_mib: 0,
        foreign_estimated: true,
      });
    });
    const waiting = desk.chat("b");
    await desk.cards.untilOpen("stop-a");
    container.kill();
    expect((await waiting).from).toBe("b");
  });

  test("with no cmdStop draws a warning, and stays leased as stuck for as long as it answers", async () => {
    const { desk, container } = await containerDesk(undefined);
    expect((await desk.json("check")).warnings).toEqual([
      expect.stringMatching(/models\.a\.cmd: .*Add a cmdStop/),
    ]);
    expect((await desk.json("stop", "a")).error).toMatchObject({
      code: "stuck",
      message: expect.stringContaining("still listens"),
    });
    expect((await desk.load("b", "replace")).error.code).toBe("gpu_lease_conflict");
    expect(await desk.states()).toEqual({ a: "stuck" });
    container.kill();
    await desk.untilStates({});
  });
});

test("cmdStop takes the place of SIGTERM, and is told the pid", async () => {
  const desk = await startDesk({
    models: { a: model(4, { cmdStop: "sh -c 'kill -INT ${PID}'" }, "--ignore-sigterm") },
  });
  await desk.chat("a");
  await desk.cli("stop", "a");
  expect([desk.survivors(), desk.events("sigterm")]).toEqual([[], []]);
});

test("a cmdStop that fails falls back to SIGTERM, and says so in the log", async () => {
  const desk = await startDesk({
    sharing: { killAfter: "off" },
    models: { a: model(4, { cmdStop: "sh -c 'exit 5'" }) },
  });
  await desk.chat("a");
  await desk.cli("stop", "a");
  expect(desk.survivors()).toEqual([]);
  expect((await desk.cli("logs", "a")).stdout).toContain("cmdStop exited with code 5");
});

test.each(["SIGINT", "SIGTERM"])(
  "%s drains requests in flight, refuses new ones, and leaves nothing",
  async (signal) => {
    const desk = await startDesk({ models: { a: model(4, {}, "--worker setsid") } });
    const stream = await desk.stream("a", { hold: "end" });
    desk.daemon.kill(signal);
    await desk.untilStates({ a: "stopping" });
    expect((await desk.chat("a")).error.code).toBe("shutting_down");
    desk.cards.open("end");
    expect(await stream.rest).toContain("[DONE]");
    expect([await desk.exited, desk.survivors()]).toEqual([0, []]);
  },
);

test("a second signal cuts the drain short", async () => {
  const desk = await startDesk({ models: { a: model(4) } });
  const stream = await desk.stream("a", { hold: "never" });
  desk.daemon.kill("SIGINT");
  await desk.untilStates({ a: "stopping" });
  desk.daemon.kill("SIGINT");
  expect(await stream.rest).toContain("was stopped for shutdown");
  expect(await desk.exited).toBe(0);
});

test("stop waits for a request in flight, and --now does not", async () => {
  const desk = await startDesk({ models: { a: model(4) } });
  const stream = await desk.stream("a", { hold: "never" });
  const patient = desk.cli("stop", "a");
  await desk.untilStates({ a: "stopping" });
  expect(desk.survivors()).toHaveLength(1);
  await desk.cli("stop", "a", "--now");
  expect([(await patient).stdout, desk.survivors()]).toEqual(["a is gone.\n", []]);
  expect(await stream.rest).toContain("model_stopped");
});
