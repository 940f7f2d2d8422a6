import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync, existsSync, mkdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { CLI, Desk, eventually, gib, job, model, startDesk, until } from "../rig/desk.js";
import { asNobody, need, needCgroup, needProgram } from "../rig/needs.js";

const faultsIn = ({ findings }) =>
  findings.filter(({ level, area }) => level !== "ok" && !["cgroups", "disk"].includes(area));
const fault = (area, level, message, fix) => ({
  area,
  level,
  message: expect.stringMatching(message),
  fix: expect.stringMatching(fix),
});

test("with no daemon, doctor finds each fault, gives its fix, and starts nothing", async () => {
  const desk = new Desk({ machine: { foreign: [{ mib: gib(10), pid: process.pid, name: "game" }] } });
  const squatter = createServer().listen(0, "127.0.0.1");
  onTestFinished(() => squatter.close());
  await once(squatter, "listening");
  const models = {
    fine: model(4),
    typo: { cmd: "llama-sever --port ${PORT}" },
    huge: model(40),
    boxed: { image: "a/b", cmd: "serve ${PORT}", vram: "1G" },
  };
  desk.writeConfig({ listen: `127.0.0.1:${squatter.address().port}`, budget: { cpus: 4000 }, models });
  mkdirSync(desk.home);
  chmodSync(desk.home, 0o755);
  const report = await desk.json("doctor");
  expect(faultsIn(report)).toEqual([
    fault("gpus", "warning", /10 GiB is taken by game \(pid \d+\)/, /adopt/),
    fault("budget", "warning", /4000 CPUs, from the config. That is more than/, /auto/),
    fault("containers", "error", /docker is not installed/, /Install/),
    fault("models", "error", /llama-sever is not on the daemon's PATH/, /Install it/),
    fault("models", "error", /huge needs 40 GiB/, /Ask for less/),
    fault("models", "error", /boxed cannot start: docker is not installed/, /Install/),
    fault("ports", "error", /something else listens there/, /listen/),
    fault("permissions", "warning", /Other users can access/, /chmod 700/),
  ]);
  expect([report.daemon, (await desk.cli("doctor")).code, desk.starts()]).toEqual([false, 1, []]);
});

test("doctor goes on past a broken config and a broken GPU tool", async () => {
  const desk = new Desk();
  desk.install("nvidia-smi", "echo Failed to initialize NVML: Driver/library version mismatch; exit 18");
  desk.writeConfig("models:\n  chat: {vram: 6}\n");
  expect(faultsIn(await desk.json("doctor"))).toEqual([
    fault("config", "error", /vram/, /Correct .*hotdesk.yaml/),
    fault("gpus", "error", /version mismatch/, /reboot/),
  ]);
});

test("a daemon's own work is no fault while it runs, and a leftover once it has died", async () => {
  const desk = await startDesk({ models: { chat: model(20) } });
  await desk.load("chat");
  const report = await desk.json("doctor");
  expect([report.daemon, faultsIn(report), (await desk.cli("doctor")).code]).toEqual([true, [], 0]);
  await desk.crash();
  expect(faultsIn(await desk.json("doctor"))).toContainEqual(
    fault("leftovers", "warning", /left 1 lease: 1/, /hotdesk serve/),
  );
  await desk.serveAgain();
});

test("a runtime that is not installed refuses its own work at once, and blocks nothing", async () => {
  const desk = await startDesk({
    models: { boxed: { image: "a/b", cmd: "serve ${PORT}", vram: "20G" }, chat: model(20) },
  });
  await desk.load("chat");
  expect((await desk.json("submit", "--image", "a/b")).error).toMatchObject({
    code: "runtime_unavailable",
    message: expect.stringContaining("not installed"),
  });
  expect(await desk.chat("boxed")).toMatchObject({ status: 503, error: { code: "runtime_unavailable" } });
  expect((await desk.cli("submit", "--driver", "podman", "--", "sh")).stderr).toContain("needs an image");
  expect(await desk.ended(await desk.submit(["sleep", "0"]))).toMatchObject({ reason: "completed" });
  expect(await desk.states()).toEqual({ chat: "running" });
});

test("a limit that cannot be enforced is said once in the record, and in doctor, and is still counted", async (context) => {
  const desk = new Desk({ cards: [] });
  desk.writeConfig({});
  await desk.serve([], asNobody(context, desk));
  const id = await desk.submit(["sleep", "600"], { memory: "64M" });
  await desk.untilStates({ sleep: "running" });
  await desk.crash();
  await desk.serveAgain();
  expect((await desk.json("show", id)).notes).toEqual([
    expect.stringMatching(/^Its memory is counted, but not enforced: .*cgroups/),
  ]);
  expect((await desk.cli("logs", id)).stdout.match(/not enforced/g)).toHaveLength(1);
  expect((await desk.api("/status")).budget.leased_memory_mib).toBe(64);
  expect((await desk.json("doctor")).findings).toContainEqual(
    fault("cgroups", "warning", /--memory .*not enforced/, /./),
  );
});

test("by gpus.onOverrun, a job that takes more VRAM than it claimed is stopped, and someone is told", async () => {
  const desk = await startDesk({ gpus: { onOverrun: "stop" }, notify: [{ run: "sh -c 'cat >>heard'" }] });
  const ended = await desk.ended(await desk.submit(job("greedy", 6), { vram: "2G" }));
  expect(ended).toMatchObject({
    reason: "vram_exceeded",
    overran: true,
    message: expect.stringMatching(/took 6 GiB.*--vram/),
  });
  await eventually(() => expect(desk.read("heard")).toContain("vram_exceeded"));
});

test("doctor says when the daemon is of another version than the command", async () => {
  const desk = new Desk({ cards: [] });
  mkdirSync(desk.home);
  const older = createHttpServer((_, response) =>
    response.end('{"version":"0.0.0","daemon":true,"findings":[]}'),
  );
  await once(older.listen(join(desk.home, "control.sock")), "listening");
  onTestFinished(() => older.close());
  expect((await desk.json("doctor")).findings).toEqual([
    fault("config", "warning", "a different version", "Restart"),
  ]);
});

test("service makes no personal unit beside a system-wide daemon", async () => {
  const desk = new Desk({ cards: [] });
  mkdirSync(desk.home);
  writeFileSync(join(desk.home, "system-wide"), "");
  expect((await desk.json("service", "--user")).error.message).toContain("a second daemon");
});

test.for(["--user", "--system"])(
  "systemd accepts the unit of service %s, whatever is in its paths",
  async (flag, context) => {
    const analyze = needProgram(context, "systemd-analyze");
    const desk = new Desk({ cards: [] });
    const config = 'my 100% "own" $HOME.yaml';
    desk.env.LD_LIBRARY_PATH = '/my 100% "own"\n$LIB\\';
    expect((await desk.json("service", flag, "--config", config)).error.code).toBe("invalid_config");
    writeFileSync(join(desk.folder, config), "");
    need(context, flag === "--user" || process.getuid() === 0, "only root can make a config of root's");
    const { unit } = await desk.json("service", flag, "--config", config);
    expect(unit).toContain(
      `${CLI} serve ${flag === "--system" ? "--system " : ""}--config "${desk.folder}/my 100%% \\"own\\" $$HOME.yaml"`,
    );
    expect(unit.includes(desk.env.PATH)).toBe(flag === "--user");
    const file = join(desk.folder, "hotdesk.service");
    writeFileSync(file, unit);
    expect(
      execFileSync("sh", ["-c", '"$0" verify --recursive-errors=no "$1" 2>&1', analyze, file], {
        encoding: "utf8",
      }),
    ).toBe("");
  },
);

test("with HOTDESK_CGROUP, a job outlives the end of all that is in the daemon's own cgroup", async (context) => {
  const desk = new Desk({ cards: [] });
  const [own, workloads] = [needCgroup(context, desk), needCgroup(context, desk)];
  desk.env.HOTDESK_CGROUP = `../${workloads.split("/").at(-1)}`;
  desk.cleanUps.unshift(() => existsSync(join(workloads, "own")) && rmdirSync(join(workloads, "own")));
  desk.writeConfig({});
  await desk.serve([], ["/bin/sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', own]);
  const id = await desk.submit(job("train"));
  const [{ pid }] = await until(() => desk.events("start").length > 0 && desk.events("start"));
  expect(readFileSync(`/proc/${pid}/cgroup`, "utf8")).toContain(desk.env.HOTDESK_CGROUP.slice(2));
  writeFileSync(join(own, "cgroup.kill"), "1");
  await desk.exited;
  await desk.serveAgain();
  desk.cards.open("train");
  expect(await desk.ended(id)).toMatchObject({ reason: "completed" });
});
