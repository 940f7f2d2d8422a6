// The daily work on sweeps and single jobs, through the real CLI.

import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { isAlive } from "../rig/cards.mjs";
import { eventually, model, startDesk, until } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

const small = ["--cpus", "0", "--memory", "50M"];
const untilFile = (name) => `until [ -e ${name} ]; do sleep 0.05; done`;
const touch = (desk, name) => writeFileSync(join(desk.folder, name), "");

/** Three of its twenty runs fail: two for lack of VRAM, and one until its data is there. */
const TRAIN = `fail() { printf 'Traceback (most recent call last):\\n  File "train.py"\\n%s\\n' "$1" >&2; exit 1; }
echo "training $1 <$2>"
case "$1 $2" in
  "1 very big" | "2 very big") [ $HOTDESK_VRAM_MIB -gt 4096 ] || fail "torch.OutOfMemoryError: CUDA out of memory.";;
  "3 b") [ -e data ] || fail "FileNotFoundError: data";;
  5*) ${untilFile("go")};;
esac`;

test("`rerun --failed` takes any job of an array for the array, and a name that looks like a fleet's ID", async () => {
  const desk = await startDesk();
  const submit = () =>
    desk.submit(["sh", "-c", "exit $((HOTDESK_ARRAY_INDEX - 1))"], { name: "run:1", array: "1-3" });
  await submit();
  await submit();
  expect((await desk.cli("wait", "1", "2", "3", "run:1")).code).toBe(1);
  expect((await desk.cli("rerun", "run:1", "--failed")).stdout).toBe("7\n8\n");
  expect((await desk.cli("rerun", "1", "--failed")).stdout).toBe("9\n10\n");
  expect(await desk.api("/workloads/9")).toMatchObject({ name: "run:1[2]", array_id: "1" });
});

test("a grid of 20 with three failures is submitted, watched, diagnosed and mended with no shell loop", async () => {
  const desk = await startDesk();
  writeFileSync(join(desk.folder, "train.sh"), TRAIN);
  const grid = ["--param", "lr=1,2,3,4,5", "--param", "net=a,b,$(c),very big", "--array-limit", "2"];
  const command = ["sh", "train.sh", "{lr}", "{net}", "{other}"];
  const flags = [...small, "--vram", "4G", "--name", "grid", "--output", "out/{lr}-{net}.log"];
  const ids = (await desk.cli("submit", ...flags, ...grid, "--", ...command)).stdout.trim().split("\n");
  expect(ids).toHaveLength(20);
  await desk.cli("submit", ...small, "--name", "report", "--after-any", "grid", "--", "touch", "reported");
  await desk.untilStates({
    "grid[17]": "running",
    "grid[18]": "running",
    "grid[19]": "queued",
    "grid[20]": "queued",
    report: "queued",
  });

  const { stdout: status } = await desk.cli("status");
  expect(status).toMatch(/\ngrid: 13 done, 3 failed, 2 running, 2 waiting, about .+\n/);
  expect(status).toMatch(
    /grid\[18\] +lr=5 net=b +running.*grid\[19\] +lr=5 net='\$\(c\)' +queued.*\nand 1 more queued/s,
  );
  await desk.api("/update", { ids: [ids[19]], array_limit: 3 });
  await desk.crash();
  await desk.serveAgain();
  touch(desk, "go");
  const failed = await desk.cli("wait", "grid", "report");
  expect(failed).toMatchObject({ code: 1, stderr: expect.stringContaining("says: torch.OutOfMemoryError") });
  expect(existsSync(join(desk.folder, "reported"))).toBe(true);
  expect(desk.read("out/1-$(c).log")).toBe("training 1 <$(c)>\n");

  const { stdout: why } = await desk.cli("why", "grid");
  expect(why).toMatch(/^grid: 17 done, 3 failed, 0 running, 0 waiting\n/);
  expect(why).toMatch(/grid\[8\] +lr=2 net='very big' +torch.OutOfMemoryError: CUDA out of memory.\n/);
  expect(why).toMatch(/grid\[10\] +lr=3 net=b +FileNotFoundError: data\n/);
  expect(why).toContain(`hotdesk rerun ${ids[3]} --vram`);

  touch(desk, "data");
  expect((await desk.cli("rerun", "grid", "--failed", "--vram", "99G")).stderr).toContain("never_fits");
  const again = (await desk.cli("rerun", "grid", "--failed", "--vram", "8G")).stdout.trim().split("\n");
  expect([again.length, (await desk.cli("wait", "grid")).code]).toEqual([3, 0]);
  expect(await desk.api(`/workloads/${again[0]}`)).toMatchObject({
    name: "grid[4]",
    command: ["sh", "train.sh", "1", "very big", "{other}"],
    output: join(desk.folder, "out/1-very big.log"),
    array_limit: 3,
  });
  expect(desk.read("out/1-very big.log")).toBe("training 1 <very big>\n");
  expect((await desk.json("show", "grid")).array).toMatchObject({ done: 20, failed: 0, failures: [] });
  expect(await desk.cli("rerun", "grid", "--failed")).toMatchObject({ code: 0, stdout: "" });
  expect((await desk.cli("history", "--name", "grid[10]")).stdout).toMatch(
    /lr=3 net=b .* completed.*lr=3 net=b .* failed/s,
  );
  const { workloads } = await desk.api(`/jobs?ids=${ids[0]},9999`);
  expect(workloads.map(({ id }) => id)).toEqual(ids.with(3, again[0]).with(7, again[1]).with(9, again[2]));
});

test("a queued array is held, resized and released, and its hold outlives the daemon", async () => {
  const desk = await startDesk();
  writeFileSync(join(desk.folder, "list"), "\ufeffa b\r\n\r\n*\r\nc\r\n");
  const script = [
    "sh",
    "-c",
    `echo "$1 $OMP_NUM_THREADS $HOTDESK_VRAM_MIB"; ${untilFile("go")}`,
    "sh",
    "{line}",
  ];
  const flags = [
    ...small,
    "--name",
    "list",
    "--each-line",
    "list",
    "--array-limit",
    "1",
    "--output",
    "all.log",
  ];
  const [first] = (await desk.cli("submit", ...flags, "--", ...script)).stdout.split("\n");
  await until(() => existsSync(join(desk.folder, "all.log")) && desk.read("all.log"));
  const changes = ["--hold", "--vram", "3G", "--cpus", "1", "--time", "2h", "--array-limit", "off"];
  expect((await desk.cli("update", "list", ...changes)).stdout).toBe(
    "2 jobs updated. 1 other job had already started or ended.\n",
  );
  expect((await desk.cli("update", first, "--time", "1h")).stdout).toBe("list[1] has a time limit of 1h.\n");
  await desk.crash();
  await desk.serveAgain();
  touch(desk, "go");
  await desk.ended(first);
  await desk.untilWhy("list[2]", "held");
  expect(await desk.api("/workloads/list[3]")).toMatchObject({
    wait_code: "held",
    time_limit_seconds: 7200,
    array_limit: null,
  });
  expect((await desk.api("/update", { ids: [first, "99"], hold: false })).error.message).toContain(
    "no workload 99",
  );
  const keyed = (values) =>
    desk.submit(["sh", "{x}"], { params: { x: values }, idempotency_key: "k", hold: true });
  expect(await keyed(["1"])).toBe(await keyed(["1"]));
  await expect(keyed(["2"])).rejects.toThrow("another command");
  await desk.cli("update", "list", "--release");
  expect((await desk.cli("wait", "list")).code).toBe(0);
  expect(desk.read("all.log").split("\n").sort()).toEqual(["", "* 1 3072", "a b  ", "c 1 3072"]);
});

test("output goes to its files and to the log, to the last line and across attempts", async () => {
  const desk = await startDesk({ cards: [] });
  writeFileSync(join(desk.folder, "1.out"), "of an earlier job\n");
  const lines = 'i=0; while [ $((i += 1)) -le 20000 ]; do echo "line $i"; done';
  const script = `trap 'echo saved >&2; exit 1' TERM; ${lines}; touch started; ${untilFile("go")}; printf end`;
  const id = await desk.submit(["sh", "-c", script], {
    output: "%j.out",
    error: "logs/%x.err",
    name: "train",
    umask: 0o077,
  });
  await until(() => existsSync(join(desk.folder, "started")));
  await desk.crash();
  await desk.serveAgain();
  await desk.api(`/workloads/${id}/requeue`, { hold: true });
  await desk.untilWhy(id, "held");
  touch(desk, "go");
  await desk.api("/update", { ids: [id], hold: false });
  expect(await desk.ended(id)).toMatchObject({ reason: "completed", attempt: 2 });
  const once = Array.from({ length: 20_000 }, (_, nth) => `line ${nth + 1}\n`).join("");
  expect(desk.read("1.out") === `${once}${once}end`).toBe(true);
  expect(desk.read("logs/train.err")).toMatch(/saved\n$/);
  expect((await desk.cli("logs", id, "--tail", "2")).stdout).toBe("line 20000\nend");
  expect((await desk.cli("logs", id, "-f", "-n", "20002")).stdout === `[hotdesk] attempt 2\n${once}end`).toBe(
    true,
  );

  // A FIFO that is read only after the job's end stands for a slow disk.
  execFileSync("mkfifo", [join(desk.folder, "slow")]);
  const slow = await desk.submit(["sh", "-c", "echo result; exit 1"], { output: "slow", append: true });
  await desk.untilWhy(slow, "stopping");
  expect([await readFile(join(desk.folder, "slow"), "utf8"), (await desk.ended(slow)).notes]).toEqual([
    "result\n",
    [],
  ]);
  const full = await desk.submit(["sh", "-c", "echo the cause; exit 1"], { output: "/dev/full" });
  expect((await desk.cli("wait", full)).stderr).toContain("says: the cause");
  expect((await desk.cli("logs", full)).stdout).toContain("could not be written to its end");

  await expect(desk.submit(["sh"], { output: "logs" })).rejects.toThrow("is a folder");
  await expect(desk.submit(["sh"], { output: "1.out/%j" })).rejects.toThrow("cannot be written to");
  const late = await desk.submit(["sh", "-c", "echo kept"], { output: "late", hold: true });
  mkdirSync(join(desk.folder, "late"));
  await desk.api("/update", { ids: [late], hold: false });
  expect(await desk.ended(late)).toMatchObject({ reason: "completed" });
  expect((await desk.cli("logs", late)).stdout).toMatch(/only in this log.\nkept\n$/);
  expect(readdirSync(join(desk.home, "attempts"))).toEqual([]);
});

test("exec runs in a job's lease, folder and environment, and its shell does not keep the lease", async (context) => {
  const scriptProgram = needProgram(context, "script");
  const desk = await startDesk({ cards: [24, 24], sharing: { killAfter: "1h" } });
  const cwd = join(desk.folder, "project");
  mkdirSync(cwd);
  const id = await desk.submit(["sh", "-c", `echo $$ >pid; ${untilFile("go")}`], {
    cwd,
    vram: "2G",
    device: ["1"],
    add_env: { SECRET: "s" },
    name: "train",
  });
  const pid = await until(() => existsSync(join(cwd, "pid")) && desk.read("project/pid").trim());
  const look = 'echo "$PWD $SECRET $CUDA_VISIBLE_DEVICES"; cat /proc/self/cgroup; exit 3';
  expect(await desk.cli("exec", "train", "--", "sh", "-c", look)).toMatchObject({
    code: 3,
    stdout: `${cwd} s 1\n${readFileSync(`/proc/${pid}/cgroup`, "utf8")}`,
  });
  const terminal = desk.terminal(scriptProgram, `hotdesk exec ${id}; echo "back $?"`);
  await terminal.sees("This shell is within train");
  terminal.type('sleep 600 & echo "sleeper $!."\n');
  await terminal.sees(/sleeper \d+\./);
  touch(desk, "project/go");
  expect(await desk.ended(id)).toMatchObject({ reason: "completed" });
  await terminal.sees(/back 129/);
  expect(isAlive(Number(terminal.screen.match(/sleeper (\d+)/)[1]))).toBe(false);
  expect(await desk.cli("exec", id, "--", "sh")).toMatchObject({
    code: 125,
    stderr: expect.stringContaining("not_live"),
  });
});

test("a job that needs a model gets the gateway's address, and a key that works for as long as it runs", async () => {
  const desk = await startDesk({ apiKeys: ["the-owners-own-key"], models: { chat: model(4) } });
  const tell = 'echo "$HOTDESK_GATEWAY_URL $HOTDESK_GATEWAY_KEY $OPENAI_BASE_URL $OPENAI_API_KEY" >"$0"';
  const start = async (name, add_env) => {
    const id = await desk.submit(["sh", "-c", `${tell}; ${untilFile("go")}`, name], {
      needs: ["chat"],
      add_env,
    });
    return [
      id,
      ...(await until(() => existsSync(join(desk.folder, name)) && desk.read(name))).trimEnd().split(" "),
    ];
  };
  const [id, url, key, ...forOpenAi] = await start("plain", {});
  expect([url, ...forOpenAi]).toEqual([desk.url, `${desk.url}/v1`, key]);
  expect((await start("own", { OPENAI_API_KEY: "sk-own" })).slice(3)).toEqual(["", "sk-own"]);
  const headers = { authorization: `Bearer ${key}` };
  await desk.crash();
  await desk.serveAgain();
  expect((await desk.chat("chat", {}, { headers })).status).toBe(200);
  expect((await fetch(`${desk.control}/api/v1/status`, { headers })).status).toBe(403);
  expect((await desk.api("/tokens")).tokens).toEqual([]);
  touch(desk, "go");
  await desk.ended(id);
  await eventually(async () => expect((await desk.chat("chat", {}, { headers })).status).toBe(401));
});
