// Wrappers that wait for their command, and that short jobs hand on. They need cgroups.
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { treeCgroup, workloadCgroups } from "../../src/system/cgroups.js";
import { processInfo, sendSignal } from "../../src/system/proc.js";
import { cgroupNameOf } from "../rig/cgroups.js";
import { eventually, model, startDesk, until } from "../rig/desk.js";
import { need } from "../rig/needs.js";

const OWN_CGROUP = treeCgroup(workloadCgroups())?.path;

/** A daemon that runs one job at a time. */
async function serve(context, config) {
  const desk = await startDesk({ budget: { cpus: 1 }, ...config });
  const { findings } = await desk.api("/doctor");
  const canLimit = findings.every(({ area, level }) => area !== "cgroups" || level === "ok");
  need(context, canLimit, "this user cannot make cgroups");
  return desk;
}

/** The job first prints the pid of its wrapper. */
const submit = (desk, script, fields) =>
  desk.submit(["sh", "-c", `echo $PPID; ${script}`], {
    cpus: 1,
    cwd: desk.folder,
    env: { PATH: "/usr/bin:/bin" },
    ...fields,
  });

function printedBy(desk, id) {
  const [wrapper, ...lines] = desk.read(`home/logs/tasks/${id}.log`).split("\n");
  return { wrapper: Number(wrapper), output: lines.join("\n") };
}

const outcomeOf = async (desk, id) => ({ ...(await desk.ended(id)), ...printedBy(desk, id) });

/** Runs the jobs one straight after the other. Each is `[script, fields]`. */
async function runInTurn(desk, ...jobs) {
  await desk.api("/pause", {});
  const ids = [];
  for (const job of jobs) ids.push(await submit(desk, ...job));
  await desk.api("/resume", {});
  return Promise.all(ids.map((id) => outcomeOf(desk, id)));
}

/** On a busy machine a job may take too long to hand its wrapper on, so this tries until one does. */
const runUnderOneWrapper = (desk, ...jobs) =>
  until(async () => {
    const outcomes = await runInTurn(desk, ...jobs);
    return new Set(outcomes.map(({ wrapper }) => wrapper)).size === 1 && outcomes;
  });

function cgroupsOf(desk, parent) {
  const folder = join(OWN_CGROUP, cgroupNameOf(desk.home), parent);
  return readdirSync(folder).flatMap((name) => (name.startsWith("wrapper-") ? join(folder, name) : []));
}

const pidsIn = (cgroups) =>
  cgroups.flatMap((path) =>
    readFileSync(join(path, "cgroup.procs"), "utf8").split("\n").filter(Boolean).map(Number),
  );

test("a short job hands on its wrapper, and nothing else of its own", async (context) => {
  const desk = await serve(context);
  const show = 'printf "%s" "${SECRET-none} $PWD $(umask) $HOTDESK_ID" >/dev/stderr';
  const [first, second] = await runUnderOneWrapper(
    desk,
    [
      `trap 'kill 0' EXIT; trap '' TERM; ${show}`,
      { env: { PATH: "/bin", SECRET: "mine" }, cwd: "/", umask: 0o077 },
    ],
    [`${show}; exit 3`, { umask: 0o002 }],
  );
  expect(first).toMatchObject({ reason: "completed", exit_code: 0, output: `mine / 0077 ${first.id}` });
  expect(second).toMatchObject({
    reason: "failed",
    exit_code: 3,
    output: `none ${desk.folder} 0002 ${second.id}`,
  });
});

test("a wrapper that no job wants goes, with its cgroups and its exit file", async (context) => {
  const desk = await serve(context);
  const [{ wrapper }] = await runUnderOneWrapper(desk, [":"], [":"]);
  await eventually(() => {
    expect([processInfo(wrapper), cgroupsOf(desk, "jobs")]).toEqual([undefined, []]);
    expect(readdirSync(join(desk.home, "attempts"))).toEqual([]);
  });
});

test("what a short job leaves running is ended before the next job, wherever it hides", async (context) => {
  const desk = await serve(context);
  const hideouts = [
    "sleep 600 &",
    "env -i setsid sleep 600 >/dev/null 2>&1 &",
    `echo $$ >${OWN_CGROUP}/cgroup.procs; setsid sleep 600 >/dev/null 2>&1 &`,
  ];
  for (const hide of hideouts) {
    const isGone = 'state=$(cut -d" " -f3 /proc/$(cat left)/stat); [ "${state:-Z}" = Z ]';
    const [first, second] = await runInTurn(desk, [`${hide} echo $! >left`], [isGone]);
    expect([first.reason, second.reason], hide).toEqual(["completed", "completed"]);
    expect(second.wrapper, hide).not.toBe(first.wrapper);
  }
});

test("a process that keeps forking and exiting is not left to the next job either", async (context) => {
  const desk = await serve(context);
  const hop = "hop() { [ $1 = 0 ] && exec sleep 600; hop $(($1 - 1)) & }; exec >/dev/null 2>&1; hop 60";
  // Such a process can dodge SIGTERM too.
  const outcomes = await runInTurn(desk, ...Array(20).fill([hop, { kill_after: "100ms" }]));
  expect(new Set(outcomes.map(({ wrapper }) => wrapper)).size).toBe(20);
});

test("a job that renices its process group does not slow the next", async (context) => {
  const desk = await serve(context);
  const [before, , after] = await runInTurn(desk, ["nice"], ["renice -n 19 -g $PPID"], ["nice"]);
  expect(after.output).toBe(before.output);
});

test("neither a kill for memory nor the memory that a short job leaves in /dev/shm is held against the next", async (context) => {
  const desk = await serve(context);
  const [fields, shared] = [{ memory: "16M" }, `/dev/shm/${basename(desk.folder)}`];
  onTestFinished(() => void [1, 2].map((nth) => rmSync(`${shared}-${nth}`, { force: true })));
  const fill = (nth) => [`head -c 10M /dev/zero >${shared}-${nth}`, fields];
  const outcomes = await runInTurn(desk, ["tail /dev/zero; :", fields], ["exit 1", fields], fill(1), fill(2));
  expect(outcomes.map(({ reason }) => reason)).toEqual(["completed", "failed", "completed", "completed"]);
});

test("after kill -9 of the daemon, a job under a used wrapper has its own exit code, or none", async (context) => {
  const desk = await serve(context);
  const WAIT = "echo up; until [ -e $HOTDESK_ID.go ]; do sleep 0.05; done; exit 4";
  const startSecond = () =>
    until(async () => {
      await desk.api("/pause", {});
      const [first, id] = [await submit(desk, ":"), await submit(desk, WAIT)];
      await desk.api("/resume", {});
      const { wrapper } = await outcomeOf(desk, first);
      await eventually(() => expect(printedBy(desk, id).output).toBe("up\n"));
      if (printedBy(desk, id).wrapper === wrapper) return { id, wrapper };
      await desk.api("/stop", { ids: [id] });
    });

  const exiting = await startSecond();
  await desk.crash();
  writeFileSync(join(desk.folder, `${exiting.id}.go`), "");
  await until(() => !processInfo(exiting.wrapper));
  await desk.serveAgain();
  expect(await desk.ended(exiting.id)).toMatchObject({ reason: "failed", exit_code: 4, attempt: 1 });

  const killed = await startSecond();
  await desk.crash();
  await desk.serveAgain();
  const { findings } = await desk.api("/doctor");
  expect(findings.filter(({ area }) => area === "leftovers")).toMatchObject([{ level: "ok" }]);
  process.kill(-killed.wrapper, "SIGKILL");
  expect(await desk.ended(killed.id)).toMatchObject({ reason: "lost", exit_code: null, attempt: 1 });
});

test("a stop that reaches a used wrapper before its command has started needs no SIGKILL", async (context) => {
  const desk = await serve(context);
  const id = await until(async () => {
    const [{ wrapper }] = await runInTurn(desk, [":"]);
    if (!sendSignal(wrapper, "SIGSTOP")) return undefined;
    const next = await submit(desk, "sleep 600", { kill_after: "1h" });
    await eventually(async () => expect((await desk.api(`/workloads/${next}`)).state).toBe("running"));
    const isWaiting = processInfo(wrapper)?.stopped;
    await desk.api("/stop", { ids: [next] });
    return isWaiting && next;
  });
  expect(await desk.ended(id)).toMatchObject({ reason: "cancelled" });
  await eventually(() => expect(pidsIn(cgroupsOf(desk, "jobs"))).toEqual([]));
});

test("a model starts under a wrapper that was waiting, and also if that was killed or suspended", async (context) => {
  const desk = await serve(context, { models: { a: model(1), b: model(1), c: model(1) } });
  const waiting = (known = []) =>
    until(() => {
      const pids = pidsIn(cgroupsOf(desk, "models").filter((path) => !known.includes(path)));
      return pids.length === 2 && pids;
    });
  const first = await waiting();
  const used = cgroupsOf(desk, "models");
  const { findings } = await desk.api("/doctor");
  expect(findings.filter(({ area }) => area === "leftovers")).toMatchObject([{ level: "ok" }]);
  expect((await desk.chat("a")).status).toBe(200);
  expect(first).toContain(processInfo(desk.events("start", "a")[0].pid).parent);

  const second = await waiting(used);
  process.kill(Math.max(...second), "SIGKILL");
  await until(() => !second.some((pid) => processInfo(pid)));
  expect((await desk.chat("b")).status).toBe(200);

  const parentOfB = processInfo(desk.events("start", "b")[0].pid).parent;
  const third = await waiting([
    ...used,
    ...cgroupsOf(desk, "models").filter((path) => pidsIn([path]).includes(parentOfB)),
  ]);
  for (const pid of third) process.kill(pid, "SIGSTOP");
  await until(() => third.every((pid) => processInfo(pid).stopped));
  expect((await desk.chat("c")).status).toBe(200);
});

test("a wrapper that waits for a model does not outlive a daemon that is killed", async (context) => {
  const desk = await serve(context, { models: { a: model(1) } });
  await until(() => pidsIn(cgroupsOf(desk, "models")).length === 2);
  await desk.crash();
  await eventually(() => expect(pidsIn(cgroupsOf(desk, "models"))).toEqual([]));
});
