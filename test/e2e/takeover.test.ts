// The current daemon takes over the live work of the first release, commit 8e4ed17.
//
// fixtures/format-4-at-work.db was written by a build of that commit, on two stand-in cards with the config below.
// It ran `failed` twice, loaded chat, woken, asleep and woken again, took the other workloads in the order of their
// IDs, made two tokens, and was killed with SIGKILL. Then, in a vacuumed copy, the test's folder became /rig, the boot
// ID and cgroup paths were taken out, and the tokens' secrets became hd_read and hd_submit. Never write it again.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, copyFileSync, mkdirSync, openSync, readdirSync, readFileSync } from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { isAlive } from "../rig/cards.mjs";
import { idOfHome } from "../rig/cgroups.js";
import { databaseOf, withDatabase } from "../rig/database.js";
import { Desk, ENGINE, eventually, gib, JOB, until, uuidOf } from "../rig/desk.js";

const FIXTURE = new URL("../fixtures/format-4-at-work.db", import.meta.url);
/** The stored fingerprints are of these very models, so they name no path of the test's. */
const vllm = {
  engine: "vllm",
  model: "acme/small",
  folder: "/",
  vram: "18G",
  device: "1",
  memory: "100M",
  sleep: true,
  ttl: "off",
};
const config = {
  budget: { memory: "64G", cpus: "off" },
  sessions: { idle: "off", max: "off" },
  sharing: { turn: "0s" },
  models: {
    chat: {
      cmd: "engine --name chat --port ${PORT} --mib 4096",
      folder: "/",
      vram: "4G",
      device: "0",
      memory: "100M",
      pinned: true,
    },
    woken: vllm,
    asleep: vllm,
  },
};

/** That release's script, from its src/system/wrapper.ts. */
const WRAPPER = `exit_file=$1; shift
record() { echo "$1" 1<>"$exit_file"; }
exec 4>&2 2>/dev/null
echo >"$exit_file"
read -r _ <&3 || { record unstarted; exit 125; }
trap : HUP INT QUIT TERM
(exec "$@" 2>&4 3<&- 4>&-)
code=$?
record $code
exit $code`;

/** Starts a command as that release did. Returns its wrapper's identity, and a promise of its exit. */
function startWrapped(desk, token, argv, env, logFile) {
  const log = openSync(join(desk.home, "logs", logFile), "a", 0o600);
  const exitFile = join(desk.home, "attempts", `${token}.exit`);
  const wrapper = spawn("/bin/sh", ["-c", WRAPPER, "hotdesk", exitFile, ...argv], {
    cwd: "/",
    env: { ...desk.env, ...env, HOTDESK_ATTEMPT: token },
    detached: true,
    stdio: ["ignore", log, log, "pipe"],
  });
  closeSync(log);
  wrapper.stdio[3].end("\n");
  const stat = readFileSync(`/proc/${wrapper.pid}/stat`, "latin1");
  const startedAt = Number(stat.split(") ")[1].split(" ")[19]);
  return { root: { pid: wrapper.pid, startedAt, boot: bootId() }, exited: once(wrapper, "exit") };
}

const bootId = () => readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim();

/** Starts the processes of the fixture's attempts, and resolves to them by the IDs of their workloads. */
async function startWork(desk, attempts) {
  const work = {};
  const tokenOf = (id) => `${idOfHome(desk.home)}-${id}-1`;
  async function startModel(id, name, command, env) {
    work[id] = startWrapped(desk, tokenOf(id), `${command} --port 0`.split(" "), env, `models/${name}.log`);
    work[id].port = (await until(() => desk.events("listening", name)[0])).port;
  }
  const startVllm = (id, name) =>
    startModel(
      id,
      name,
      `vllm serve acme/small --host 127.0.0.1 --served-model-name ${name} --gpu-memory-utilization 0.733 --enable-sleep-mode`,
      { CUDA_VISIBLE_DEVICES: "1", VLLM_SERVER_DEV_MODE: "1" },
    );
  for (const { id, plan } of attempts.filter(({ plan }) => plan.argv?.length > 0)) {
    const env = Object.fromEntries(Object.entries(plan.env).filter(([, value]) => value !== null));
    work[id] = startWrapped(desk, tokenOf(id), plan.argv, env, `tasks/${id}.log`);
  }
  await startModel(2, "chat", "engine --name chat --mib 4096", { CUDA_VISIBLE_DEVICES: "0" });
  await startVllm(4, "asleep");
  await fetch(`http://127.0.0.1:${work[4].port}/sleep`, { method: "POST" });
  await startVllm(3, "woken");
  await until(() => desk.starts().length === 7);
  return work;
}

/** Changes only what names the machine: its folder, user, boot, pids and ports. */
function moveHere(database, desk, work) {
  const run = (sql, ...values) => database.prepare(sql).run(...values);
  const { token } = database.prepare("SELECT token FROM attempts").get();
  const homes = [token.split("-")[0], idOfHome(desk.home)];
  run("UPDATE attempts SET token = replace(token, ?1, ?2), plan = replace(plan, ?1, ?2)", ...homes);
  run("UPDATE workloads SET lease = replace(lease, ?, ?)", ...homes);
  run("UPDATE submissions SET details = replace(details, '/rig', ?)", desk.folder);

  const { username, uid } = userInfo();
  run("UPDATE workloads SET owner = ?", username);
  run("UPDATE tokens SET owner = ?, uid = ?", username, uid);

  // The core's clock goes on from the last moment that the fixture knows of.
  const monotonicMs = Number(process.hrtime.bigint() / 1_000_000n);
  run("UPDATE clock SET boot = ?, offset_ms = (SELECT max(end_at) FROM spans) - ?", bootId(), monotonicMs);

  run("UPDATE attempts SET plan = json_replace(plan, '$.present[0]', ?)", desk.survivors("chat")[0]);
  for (const [id, { root, port }] of Object.entries(work)) {
    const where = `WHERE token LIKE '%-${id}-1'`;
    run(
      `UPDATE attempts SET handle = json_replace(handle, '$.root', json(?)) ${where}`,
      JSON.stringify(root),
    );
    if (port) run(`UPDATE attempts SET plan = replace(plan, plan ->> '$.ports[0]', ?) ${where}`, `${port}`);
  }
}

/** The machine as that release left it when it was killed. */
async function leftAtWork() {
  const desk = new Desk({ cards: [24, 24] });
  desk.install("engine", `exec "${process.execPath}" "${ENGINE}" "$@"`);
  desk.install("job", `exec "${process.execPath}" "${JOB}" "$@"`);
  desk.installEngine("vllm");
  desk.writeConfig(config);
  for (const folder of ["attempts", "logs/models", "logs/tasks"])
    mkdirSync(join(desk.home, folder), { recursive: true, mode: 0o700 });
  copyFileSync(FIXTURE, databaseOf(desk));
  const attempts = withDatabase(databaseOf(desk), (database) =>
    database.prepare("SELECT token, plan FROM attempts").all(),
  ).map(({ token, plan }) => ({ id: token.split("-")[1], plan: JSON.parse(plan) }));
  const work = await startWork(desk, attempts);
  withDatabase(databaseOf(desk), (database) => moveHere(database, desk, work));
  return { desk, work };
}

test("the first release's jobs, models, queue, reservation, history and tokens are all taken over", async () => {
  const { desk, work } = await leftAtWork();
  desk.cards.open("brief");
  await work[7].exited;
  const pids = desk.survivors();
  await desk.serve();

  // One job ended between the two daemons. All other work is as it was.
  expect(await desk.ended("7")).toMatchObject({ name: "brief", reason: "failed", exit_code: 5 });
  const { workloads } = await desk.api("/workloads");
  const live = workloads.map(({ id, kind, name, state, gpus }) => [Number(id), kind, name, state, gpus]);
  expect(live.sort(([a], [b]) => a - b)).toEqual([
    [2, "model", "chat", "running", [uuidOf(0)]],
    [3, "model", "woken", "running", [uuidOf(1)]],
    [4, "model", "asleep", "sleeping", [uuidOf(1)]],
    [6, "job", "train", "running", [uuidOf(0)]],
    [8, "session", "shell", "running", []],
    [9, "reservation", "mine", "running", [uuidOf(0)]],
    [10, "job", "later", "queued", []],
    [11, "job", "urgent", "queued", []],
    [12, "job", "first", "running", []],
    [13, "job", "greet[1]", "queued", []],
    [14, "job", "greet[2]", "queued", []],
  ]);
  await eventually(async () =>
    expect((await desk.api("/status")).gpus).toMatchObject([
      { leased_mib: gib(4 + 12 + 2), foreign_mib: 0 },
      { leased_mib: gib(18) + 1500, foreign_mib: 0 },
    ]),
  );

  // The history.
  const failed = ["sh", "-c", "echo broken; exit 3"];
  expect((await desk.api("/history")).workloads.map(({ id }) => id).sort()).toEqual(["1", "7"]);
  expect(await desk.api("/workloads/1")).toMatchObject({
    project: "p",
    command: failed,
    reason: "failed",
    attempts: [{ exit_code: 3 }, { exit_code: 3 }],
  });
  expect(await desk.submit(failed, { idempotency_key: "k" })).toBe("1");

  // The tokens, with their scopes.
  const ask = (token, path, body) =>
    fetch(`${desk.control}/api/v1${path}`, {
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
      ...(body && { method: "POST", body: JSON.stringify(body) }),
    });
  const small = { kind: "job", command: ["sh"], memory: "100M" };
  expect([
    (await ask("hd_other", "/status")).status,
    (await ask("hd_read", "/status")).status,
    (await ask("hd_read", "/workloads", small)).status,
  ]).toEqual([401, 200, 403]);
  expect((await (await ask("hd_submit", "/workloads", small)).json()).ids).toEqual(["15"]);
  await desk.ended("15");

  // The models answer, sleep and wake, with no new launch.
  expect(await desk.chat("chat", { print: "taken over\n" })).toMatchObject({ status: 200, from: "chat" });
  expect((await desk.cli("logs", "chat")).stdout).toBe("chat: loading\ntaken over\n");
  for (const name of ["woken", "asleep"])
    expect(await desk.chat(name)).toMatchObject({ status: 200, from: name });
  expect(await desk.states()).toMatchObject({ woken: "sleeping", asleep: "running" });
  expect([desk.starts().length, desk.survivors()]).toEqual([7, pids]);

  // The job ends, and the queue runs in its order, with its dependencies and its environment.
  for (const gate of ["train", "later", "urgent", "first"]) desk.cards.open(gate);
  expect(await desk.ended("6")).toMatchObject({ reason: "failed", exit_code: 7, attempt: 1 });
  expect((await desk.cli("logs", "6")).stdout).toBe("train: working\ntrain: done\n");
  for (const id of ["10", "11", "12", "13", "14"]) expect((await desk.ended(id)).reason).toBe("completed");
  expect(desk.starts().slice(7)).toEqual(["urgent", "later"]);
  expect((await desk.cli("logs", "13")).stdout).toBe("grüß\n");

  // Work that was taken over can be ended too.
  await desk.api("/workloads/mine/stop", {});
  await eventually(async () => expect((await desk.api("/status")).gpus[0].leased_mib).toBe(gib(4)));
  await desk.api("/shutdown", { all: true });
  await desk.exited;
  expect([pids.filter(isAlive), readdirSync(join(desk.home, "attempts"))]).toEqual([[], []]);
});
