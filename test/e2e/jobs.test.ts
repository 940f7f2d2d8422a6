import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { isAlive } from "../rig/cards.mjs";
import { eventually, gib, job, model, startDesk, until } from "../rig/desk.js";

const budget = { memory: "32G", cpus: 32 };
const node = (code) => [process.execPath, "-e", code];

test("ten jobs of 5 GiB on a card of 24 run four at a time, never five", async () => {
  const desk = await startDesk({ budget });
  const ids = (await desk.cli("submit", "--vram", "5G", "--array", "1-10", "--", ...job("j", 5))).stdout
    .trim()
    .split("\n");
  expect(ids).toHaveLength(10);
  for (let index = 1; index <= 10; index++) {
    await until(() => desk.starts().length >= Math.min(10, index + 3));
    await eventually(() => expect(desk.survivors()).toHaveLength(Math.min(4, 11 - index)));
    desk.cards.open(`j${index}`);
  }
  expect((await desk.cli("wait", ...ids)).code).toBe(0);
});

test("a job takes the card from an idle model, which returns on its next request", async () => {
  const desk = await startDesk({
    budget,
    sharing: { grace: "200ms", turn: "200ms" },
    models: { chat: model(20) },
  });
  await desk.chat("chat");
  const id = await desk.submit(job("train", 16), { vram: "16G", name: "train" });
  await desk.untilStates({ train: "running" });
  expect((await desk.chat("chat")).error).toMatchObject({
    code: "queue_timeout",
    hint: expect.stringContaining("--needs chat"),
  });
  desk.cards.open("train");
  await desk.ended(id);
  expect((await desk.chat("chat")).status).toBe(200);
});

test("with --needs, a job and the model that it calls both run", async () => {
  const desk = await startDesk({ budget, models: { chat: model(10, { aliases: ["gpt"] }) } });
  const call = `fetch("${desk.url}/v1/completions", { method: "POST", body: '{"model":"chat"}' }).then((r) => console.log(r.status))`;
  expect(await desk.cli("run", "--vram", "10G", "--needs", "gpt", "--", ...node(call))).toMatchObject({
    code: 0,
    stdout: "200\n",
  });
  expect(
    JSON.parse((await desk.cli("submit", "--json", "--needs", "chta", "--", "sh")).stdout).error.code,
  ).toBe("model_not_found");
});

test("a large job holds room against small ones, and status and why say so", async () => {
  const desk = await startDesk({ budget });
  await desk.submit(job("first", 10), { vram: "10G", name: "first", time: "1h" });
  await desk.submit(job("large", 20), { vram: "20G", name: "large" });
  await desk.submit(job("small", 5), { vram: "5G", name: "small" });
  expect((await desk.untilWhy("small", "behind_waiter")).blocked_by).toEqual(["2"]);
  expect((await desk.cli("why", "2")).stdout).toMatch(
    /^large needs 20 GiB on one GPU .*GPU 0 has 13\.7 GiB free.* It waits for first \(1\), which has (1h|59m\d*s?) left at most/,
  );
  expect((await desk.cli("status")).stdout).toMatch(
    /10\.0 leased · 10\.0 held · 0\.0 foreign · 3\.7 free.*\n2 +job +large +queued .* waits for 1\n/s,
  );
  desk.cards.open("first");
  await desk.untilStates({ large: "running", small: "queued" });
});

test("a job runs in the submitter's folder and environment, and no shell reads its arguments", async () => {
  const desk = await startDesk({ budget });
  desk.env.FROM_SUBMITTER = "s3cret-value";
  const args = ["a b", "$HOME", "*", "; touch x", "--json", "'\"", ""];
  const report = node("console.log(JSON.stringify([process.cwd(), process.argv.slice(1), process.env]))");
  const submitted = await desk.cli("submit", "--env", "ADDED=a=b", "--", ...report, "--", ...args);
  expect(submitted).toMatchObject({ stdout: "1\n", stderr: expect.stringContaining("sees no GPU") });
  const [cwd, argv, env] = JSON.parse((await desk.cli("logs", "1", "-f")).stdout);
  expect([cwd, argv]).toEqual([desk.folder, args]);
  expect(env).toMatchObject({
    FROM_SUBMITTER: "s3cret-value",
    ADDED: "a=b",
    HOTDESK_ID: "1",
    PYTHONUNBUFFERED: "1",
    CUDA_VISIBLE_DEVICES: "",
  });
  expect(env).not.toHaveProperty("MASTER_PORT");

  const shown = await Promise.all(
    [["show", "1"], ["history"], ["status"]].map((command) => desk.cli(...command, "--json")),
  );
  expect(JSON.stringify(shown) + desk.output).not.toContain("s3cret");
  const holders = readdirSync(desk.home).filter(
    (file) =>
      statSync(join(desk.home, file)).isFile() && readFileSync(join(desk.home, file)).includes("s3cret"),
  );
  expect(holders.map((file) => statSync(join(desk.home, file)).mode & 0o077)).toEqual([0]);
});

test("a job keeps the submitter's umask, and variables with any name", async () => {
  const desk = await startDesk({ budget });
  const env = { ...desk.env, "my.opt": "a b", "BASH_FUNC_module%%": "() { :; }" };
  const id = await desk.submit(node("console.log(JSON.stringify([process.umask(), process.env]))"), {
    env,
    umask: 0o077,
  });
  const [umask, seen] = JSON.parse((await desk.cli("logs", id, "-f")).stdout);
  expect([umask, seen]).toMatchObject([0o077, env]);
  expect(Object.keys(seen).join()).not.toContain("CARRIED");
  expect(
    (await desk.cli("run", "--env", "my.opt=1", "--", ...node("console.log(process.env['my.opt'])"))).stdout,
  ).toBe("1\n");
});

test("an array is stopped by its name, and a job that never got past --after is not rerun without one", async () => {
  const desk = await startDesk({ budget, models: { chat: model(1) } });
  const first = await desk.submit(job("j"), { name: "sweep", array: "1-3%1" });
  const second = await desk.submit(["sh", "-c", ":"], { after: [first] });
  expect((await desk.cli("stop", "sweep")).stdout).toBe("3 workloads stopped.\n");
  expect((await desk.json("rerun", second)).error.hint).toContain("--after");
  const again = await desk.json("rerun", second, "--after", (await desk.json("rerun", first)).id);
  expect((await desk.json("why", again.id)).code).toBe("dependency");
  for (const name of ["chat", "12"])
    await expect(desk.submit(["sh"], { name })).rejects.toThrow("would be mistaken for");
});

test("an array's name stands for the latest run of each of its jobs", async () => {
  const desk = await startDesk({ budget });
  const script = '[ -e ok ] || [ "$HOTDESK_ARRAY_INDEX" = 1 ]';
  await desk.submit(["sh", "-c", script], { name: "sweep", array: "1-3", cwd: desk.folder });
  expect((await desk.cli("wait", "sweep")).code).toBe(1);
  writeFileSync(join(desk.folder, "ok"), "");
  await desk.cli("rerun", "2");
  const { workloads } = await desk.json("wait", "sweep");
  expect(workloads.map(({ id, exit_code }) => `${id}: ${exit_code}`)).toEqual(["1: 0", "4: 0", "3: 1"]);

  const after = async () =>
    desk.ended((await desk.cli("submit", "--after", "sweep", "sh", "-c", ":")).stdout.trim());
  expect((await after()).reason).toBe("dependency_failed");
  await desk.cli("rerun", "3");
  expect((await after()).reason).toBe("completed");
  expect(await desk.json("show", "sweep")).toMatchObject({ array_id: "1", reason: "completed" });
  expect((await desk.json("history", "--name", "sweep")).workloads).toHaveLength(5);
});

test("GPU jobs each get their card and a MASTER_PORT of their own", async () => {
  const desk = await startDesk({ budget, cards: [24, 24] });
  await desk.submit(job("j", 20), { gpus: 1, array: "1-2" });
  await until(() => desk.starts().length === 2);
  const envs = desk.events("start").map(({ env }) => env);
  expect(envs.map((env) => env.CUDA_VISIBLE_DEVICES).sort()).toEqual(["0", "1"]);
  expect(new Set(envs.map((env) => Number(env.MASTER_PORT))).size).toBe(2);
  expect(envs[0].HOTDESK_VRAM_MIB).toBe(`${gib(24) - 100 - 256}`);
});

test("what cannot run is refused at submission, and nothing is queued", async () => {
  const desk = await startDesk({ budget, jobs: { maxTime: "1h" } });
  const refusals = [
    [["--vram", "30G", "--", "sh"], "never_fits", "23.7 GiB on GPU 0"],
    [["--device", "3", "--", "sh"], "unknown_device", "No GPU matches"],
    [["--", "python train.py"], "launch_failed", "not on the PATH"],
    [["--after", "99", "--", "sh"], "workload_not_found", "no job 99"],
    [["--time", "2h", "--", "sh"], "invalid_request", "at most 1h"],
    [["--vram", "16", "--", "sh"], "usage", "has no unit"],
  ];
  for (const [args, code, words] of refusals) {
    expect(JSON.parse((await desk.cli("submit", "--json", ...args)).stdout).error).toMatchObject({
      code,
      message: expect.stringContaining(words),
    });
  }
  expect(await desk.states()).toEqual({});
});

describe("wait", () => {
  test("takes an array's name for the newest of that name, with the jobs that have ended already", async () => {
    const desk = await startDesk({ budget });
    const name = "sweep";
    await desk.ended(await desk.submit(["sh", "-c", "exit 9"], { name, array: "5" }));
    const script = "[ $HOTDESK_ARRAY_INDEX = 1 ] && exit 4; until [ -e go ]; do sleep 0.05; done";
    const first = await desk.submit(["sh", "-c", script], { name, array: "1-3", cwd: desk.folder });
    await desk.ended(first);
    const waiting = desk.cli("wait", name, "--json");
    writeFileSync(join(desk.folder, "go"), "");
    const { code, stdout } = await waiting;
    expect(code).toBe(4);
    expect(
      JSON.parse(stdout).workloads.map(({ name, reason, array_id }) => [name, reason, array_id]),
    ).toEqual([
      ["sweep[1]", "failed", first],
      ["sweep[2]", "completed", first],
      ["sweep[3]", "completed", first],
    ]);
    await desk.ended(await desk.submit(["sh", "-c", "exit 6"], { name }));
    expect((await desk.cli("wait", name)).code).toBe(6);
  });

  test("exits as the job did, or with 125 if it never ran", async () => {
    const desk = await startDesk({ budget });
    const failing = await desk.submit(job("failing", 0, "--exit", "7"));
    const dependent = await desk.submit(["sh"], { after: [failing] });
    desk.cards.open("failing");
    expect(await desk.cli("wait", failing)).toMatchObject({
      code: 7,
      stderr: expect.stringMatching(/exited with code 7.*hotdesk logs 1/s),
    });
    expect(await desk.cli("wait", dependent)).toMatchObject({
      code: 125,
      stderr: expect.stringContaining("did not complete"),
    });
    expect((await desk.ended(await desk.submit(["sh"], { after: [failing] }))).reason).toBe(
      "dependency_failed",
    );
  });

  test("and logs -f cancel nothing at Ctrl-C", async () => {
    const desk = await startDesk({ budget });
    const id = await desk.submit(job("a"), { name: "a" });
    const [waiting, following] = [desk.cli("wait", id), desk.cli("logs", id, "-f")];
    await once(following.child.stdout, "data");
    for (const command of [waiting, following]) command.child.kill("SIGINT");
    await Promise.all([waiting, following]);
    expect(await desk.states()).toEqual({ a: "running" });
  });
});

test("a time limit ends a job that ignores SIGTERM after --kill-after", async () => {
  const desk = await startDesk({ budget, sharing: { killAfter: "1h" } });
  const trapped = ["sh", "-c", "trap '' TERM; sleep 600"];
  const id = (
    await desk.cli("submit", "--time", "1s", "--kill-after", "100ms", "--", ...trapped)
  ).stdout.trim();
  expect(await desk.ended(id)).toMatchObject({ reason: "time_limit_exceeded", exit_code: 137 });
});

test("each attempt leaves a record, and show says where the claim was far off", async () => {
  const desk = await startDesk({ budget });
  const flaky = await desk.submit(job("flaky", 0, "--exit", "3"), { retries: 1, project: "p" });
  const [greedy, modest] = [
    await desk.submit(job("greedy", 6), { vram: "2G" }),
    await desk.submit(job("modest", 1), { vram: "10G" }),
  ];
  await eventually(async () => expect((await desk.cli("status")).stdout).toContain("6 GiB (over)"));
  await until(async () => (await desk.api(`/workloads/${modest}`)).peak.vram_mib === 1024);
  for (const gate of ["flaky", "greedy", "modest"]) desk.cards.open(gate);
  await Promise.all([flaky, greedy, modest].map((id) => desk.ended(id)));

  const attempt = {
    reason: "failed",
    exit_code: 3,
    claim: { memory_mib: 100 },
    waited_seconds: expect.any(Number),
    ran_seconds: expect.any(Number),
  };
  expect((await desk.json("show", flaky)).attempts).toMatchObject([attempt, attempt]);
  expect((await desk.cli("show", greedy)).stdout).toContain(
    "It claimed 2 GiB of VRAM, and used far more: 6 GiB. --vram 6.75G",
  );
  expect((await desk.cli("show", modest)).stdout).toContain("used far less: 1 GiB");
  expect((await desk.cli("history", "--project", "p")).stdout).toMatch(
    /^ID .*\n1 +job +job\.mjs +p +failed +3 .*ago\n$/,
  );
  expect((await desk.cli("logs", flaky)).stdout).toContain(
    "flaky: done\n[hotdesk] attempt 2\nflaky: working",
  );
});

test("a preemptible job yields to a request, and is queued again", async () => {
  const desk = await startDesk({ budget, sharing: { grace: "100ms" }, models: { chat: model(20) } });
  const id = await desk.submit(job("filler", 20), { vram: "20G", preemptible: true });
  await until(() => desk.starts().length === 1);
  expect((await desk.chat("chat")).status).toBe(200);
  desk.cards.open("filler");
  expect(await desk.ended(id)).toMatchObject({ reason: "completed", attempt: 2 });
});

test("update, rerun, --at and stop --project --queued", async () => {
  const desk = await startDesk({ budget });
  const submit = (name, fields) => desk.submit(job(name), { name, gpus: 1, ...fields });
  await submit("running", { project: "p" });
  await until(() => desk.starts().length === 1);
  const [dropped, , late] = [
    await submit("dropped", { project: "p" }),
    await submit("early"),
    await submit("late"),
  ];
  await desk.cli("submit", "--name", "night", "--at", "2999-01-01 01:00", "--", "sh");
  expect((await desk.json("why", "night")).code).toBe("start_time");
  expect((await desk.cli("update", late, "--priority", "5")).stdout).toBe("late has priority 5.\n");
  expect((await desk.json("stop", "--project", "p", "--queued")).ids).toEqual([dropped]);
  const again = (await desk.cli("rerun", dropped)).stdout.trim();
  for (const gate of ["running", "dropped", "early", "late"]) desk.cards.open(gate);
  await Promise.all([desk.ended(again), desk.ended("3")]);
  expect(desk.starts()).toEqual(["running", "late", "early", "dropped"]);
});

test("a submission with the same key queues nothing, even at the same moment or after a restart", async () => {
  const desk = await startDesk({ budget });
  const submit = (command = ["sh", "-c", ":"]) => desk.submit(command, { idempotency_key: "k" });
  expect(await Promise.all([submit(), submit(), submit()])).toEqual(["1", "1", "1"]);
  await desk.crash();
  await desk.serveAgain();
  expect([await submit(), (await desk.ended("1")).reason]).toEqual(["1", "completed"]);
  await expect(submit(["sleep", "1"])).rejects.toThrow("another command");
});

test.each(["shutdown", "SIGKILL"])(
  "jobs and the queue outlive the daemon (%s), and so do wait and logs -f",
  async (how) => {
    const desk = await startDesk({ budget });
    const submit = (name, size, ...flags) =>
      desk.submit(job(name, size, ...flags), { name, vram: `${size}G` });
    const [ends, stays] = [
      await submit("ends", 10, "--exit", "5"),
      await submit("stays", 10),
      await submit("queued", 20),
    ];
    await until(() => desk.starts().length === 2);
    const following = desk.cli("logs", stays, "-f");
    await once(following.child.stdout, "data");
    if (how === "shutdown") await desk.cli("shutdown");
    else desk.daemon.kill(how);
    await desk.exited;
    desk.cards.open("ends");
    await until(() => desk.survivors().length === 1);

    await desk.serveAgain();
    expect(await desk.ended(ends)).toMatchObject({ reason: "failed", exit_code: 5 });
    await desk.untilStates({ stays: "running", queued: "queued" });
    desk.cards.open("stays");
    expect((await following).stdout).toBe("stays: working\nstays: done\n");
    await until(() => desk.starts().length === 3);
    await desk.cli("shutdown", "--all");
    expect([desk.starts().sort(), desk.survivors()]).toEqual([["ends", "queued", "stays"], []]);
  },
);

test("a job whose folder has gone fails to launch, and says so", async () => {
  const desk = await startDesk({ budget });
  mkdirSync(join(desk.folder, "work"));
  const first = await desk.submit(node("require('fs').rmdirSync('work')"));
  const second = await desk.submit(["sh"], { cwd: join(desk.folder, "work"), after: [first] });
  expect(await desk.ended(second)).toMatchObject({
    reason: "launch_failed",
    message: expect.stringContaining("has been deleted"),
  });
});

test("adopt puts a running script on the ledger until it exits, and never signals it", async () => {
  const desk = await startDesk({ budget });
  const [program, ...args] = job("stray", 10);
  const script = spawn(program, args, { env: desk.env });
  onTestFinished(() => script.kill());
  await until(() => desk.starts().length === 1);
  const adopt = async () => (await desk.cli("adopt", "--pid", `${script.pid}`)).stdout;
  expect([await adopt(), await adopt()]).toEqual(["1\n", "1\n"]);
  expect((await desk.api("/status")).gpus[0]).toMatchObject({ leased_mib: gib(10), foreign_mib: 0 });
  await desk.cli("stop", "1");
  expect([isAlive(script.pid), (await desk.api("/status")).gpus[0].foreign_mib]).toEqual([true, gib(10)]);

  expect(await adopt()).toBe("2\n");
  const next = await desk.submit(["sh", "-c", "true"], { after: ["2"] });
  desk.cards.open("stray");
  expect(await desk.ended("2")).toMatchObject({ reason: "unknown", exit_code: null });
  expect((await desk.cli("wait", "2")).code).toBe(1);
  const late = await desk.submit(["sh", "-c", "true"], { after: ["2"] });
  for (const id of [next, late]) expect((await desk.ended(id)).reason).toBe("completed");
  expect((await desk.json("adopt", "--pid", `${script.pid}`)).error.message).toContain("no process");
});

test("with 10,000 jobs queued, status lists them all, models are served, and all can be cancelled", async () => {
  const desk = await startDesk({ budget, models: { chat: model(2) } });
  await desk.submit(job("blocker"), { vram: "20G" });
  await desk.submit(["sh"], { vram: "20G", array: "1-10000" });
  const [status, answer] = await Promise.all([desk.json("status"), desk.chat("chat")]);
  expect([
    status.queued >= 10_000,
    status.workloads.filter(({ kind }) => kind === "job").length,
    answer.status,
  ]).toEqual([true, 10_001, 200]);
  expect((await desk.cli("status")).stdout).toContain("and 9999 more queued");
  expect((await desk.cli("stop", "--queued")).stdout).toBe("10000 workloads stopped.\n");
});
