// A system-wide daemon, with real Unix users: whose work runs as whom. ana and bo are users, and cy is an admin.

import * as fs from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Desk, eventually, job, model, until } from "../rig/desk.js";
import { bearer, GROUPS, labOn, startLab, statuses, UIDS } from "../rig/lab.js";
import { deskFor, RUNTIMES } from "../rig/runtimes.js";

test("a job runs as its submitter, with their groups, and their environment reaches nothing of root's", async (context) => {
  const lab = await startLab(context, { cards: [] });
  const { ana, bo } = lab;
  const script =
    'id -u; id -G; pwd; echo "$SECRET" >>/dev/stderr; echo $PPID >wrapper; touch made; grep CapEff /proc/self/status; until [ -e go ]; do sleep 0.05; done; exit 7';
  // The loader complains of this once for each program that gets it.
  const env = { SECRET: "it's $mine", LD_PRELOAD: "/absent.so" };
  const id = (await ana.exec([...ana.main, "submit", "--", "sh", "-c", script], env)).stdout.trim();
  await until(() => fs.existsSync(join(ana.home, "made")));
  const wrapper = `/proc/${fs.readFileSync(join(ana.home, "wrapper"), "utf8").trim()}`;
  expect(fs.statSync(wrapper).uid).toBe(0);
  expect(fs.readFileSync(`${wrapper}/environ`, "utf8")).not.toMatch(/(^|\0)(LD_PRELOAD|SECRET)=/);
  expect(fs.readFileSync(`${wrapper}/cmdline`, "utf8")).not.toContain("$mine");
  await lab.crash();
  fs.writeFileSync(join(ana.home, "go"), "");
  await lab.serveAgain();
  expect(await lab.ended(id)).toMatchObject({ owner: "ana", exit_code: 7 });
  const lines = (await ana.cli("logs", id)).stdout
    .split("\n")
    .filter((line) => line && !line.includes("ld.so"));
  expect(lines).toEqual([
    "61001",
    `61001 ${GROUPS.vision[0]}`,
    ana.home,
    "it's $mine",
    "CapEff:\t0000000000000000",
  ]);
  expect(fs.statSync(join(ana.home, "made")).uid).toBe(ana.uid);

  const plain = await bo.submit(["env"], { add_env: {} });
  await lab.ended(plain);
  expect((await bo.api(`/workloads/${plain}/logs`)).text).toMatch(/^(?!.*RIG_FOLDER).*USER=bo\n/s);
  await expect(bo.submit(["true"], { cwd: ana.home })).rejects.toThrow(/that bo can enter/);
  expect((await bo.api("/workloads", { kind: "job", command: ["id"], owner: "ana", uid: 0 })).status).toBe(
    400,
  );
  const reads = await Promise.all(
    ["hotdesk.db", `logs/tasks/${id}.log`, ""].map((file) => bo.exec(["cat", join(lab.home, file)])),
  );
  for (const { stderr } of reads) expect(stderr).toContain("Permission denied");
});

test("run is in the user's terminal, keeps its exit code through a restart, and takes no process of another's", async (context) => {
  const lab = await startLab(context);
  const { ana, bo } = lab;
  const run = ana.cli("run", "--vram", "4G", "--", ...job("train", 4, "--exit", "3"));
  await lab.untilStates({ "job.mjs": "running" });
  const [{ pid, env }] = await until(() => lab.events("start").length > 0 && lab.events("start"));
  expect(fs.statSync(`/proc/${pid}`).uid).toBe(ana.uid);
  expect(
    await statuses(
      bo.api("/workloads/1/launch"),
      lab.cy.api("/workloads/1/launch"),
      bo.api("/workloads/1/attach", { attempt_token: env.HOTDESK_ATTEMPT, pid }),
      bo.api("/adopt", { pid: process.pid }),
      bo.api("/workloads", { kind: "reservation", name: "r", vram: "1G", pid }),
      ana.api("/workloads/1/launch"),
    ),
  ).toEqual([403, 403, 403, 403, 403, 200]);
  // Her token is no way into her lease.
  await bo.exec([...bo.main, "run", "--vram", "1G", "--", "true"], { HOTDESK_ATTEMPT: env.HOTDESK_ATTEMPT });
  expect(await lab.api("/workloads/2")).toMatchObject({ owner: "bo", reason: "completed" });
  await lab.crash();
  lab.cards.open("train");
  expect((await run).code).toBe(3);
  const waiting = bo.cli("run", "--", "true");
  await new Promise((said) =>
    waiting.child.stderr.on("data", (text) => /Waiting for it/.test(text) && said()),
  );
  expect((await bo.cli("serve")).stderr).toContain("A system-wide daemon is installed");
  await lab.serveAgain();
  expect([(await waiting).code, fs.existsSync(join(bo.home, ".local"))]).toEqual([0, false]);
  expect(await lab.ended("1")).toMatchObject({ exit_code: 3 });
});

test("models and hooks run as the service user, a user's own hook as that user, and none gets a secret", async (context) => {
  const lab = await labOn(context);
  const { ana, bo } = lab;
  Object.assign(lab.env, { GATEWAY_KEY: "sesame-sesame", HOOK_KEY: "sesame-too", HARMLESS: "1" });
  const hook = (file) => ["sh", "-c", `(/usr/bin/id -un; /usr/bin/env; cat) >>${file}`];
  const heard = join(lab.folder, "hotdesk/heard");
  fs.writeFileSync(join(ana.home, "hers.gguf"), "not a model");
  await lab.open({
    apiKeys: ["${env.GATEWAY_KEY}"],
    models: {
      chat: model(4),
      loud: { cmd: "sh -c 'echo a prompt; exit 1' ${PORT}", vram: "1G" },
      hers: { engine: "llama.cpp", program: "/bin/true", model: join(ana.home, "hers.gguf") },
    },
    notify: [
      { on: ["completed"], run: hook(heard) },
      { on: ["stuck"], url: "http://127.0.0.1:1/${env.HOOK_KEY}", headers: { Priority: "1" } },
    ],
  });
  expect((await lab.chat("chat", {}, bearer("sesame-sesame"))).status).toBe(200);
  const [{ pid, env }] = lab.events("start");
  expect([fs.statSync(`/proc/${pid}`).uid, env.USER, env.GATEWAY_KEY]).toEqual([
    UIDS.hotdesk,
    "hotdesk",
    undefined,
  ]);
  expect(JSON.stringify(await bo.api("/models/loud/load", {}))).toMatch(
    /^(?!.*a prompt).*An admin can see why/s,
  );
  // Root could have read it, and would have found it damaged.
  expect((await lab.load("hers")).error.message).toContain("may not reach");

  expect((await ana.cli("notify", "add", "--", ...hook("heard"))).stdout).toBe("1\n");
  expect(await statuses(bo.api("/notify/1", undefined, "DELETE"))).toEqual([404]);
  expect([(await bo.api("/notify")).targets, (await lab.cy.api("/notify")).targets.length]).toEqual([[], 1]);
  await lab.ended(await bo.submit(["true"], { name: "bos" }));
  await lab.ended(await ana.submit(["false"], { name: "anas" }));
  await eventually(() => expect(lab.read("ana/heard")).toMatch(/^ana\n.*"reason":"failed".*"name":"anas"/s));
  await eventually(() => expect(lab.read("hotdesk/heard")).toMatch(/^hotdesk\n.*"name":"bos","owner":"bo"/s));
  expect([env.HOOK_KEY, env.HARMLESS]).toEqual([undefined, "1"]);
  expect(lab.read("ana/heard")).not.toMatch(/"bos"|RIG_FOLDER/);
  expect(lab.read("hotdesk/heard") + lab.output).not.toContain("sesame");
});

test("a system-wide daemon reads no config, and uses no folder, that a user could change", async (context) => {
  const lab = await labOn(context, new Desk({ cards: [] }));
  const refusal = (config) =>
    lab.open(config).then(
      () => "it started",
      ({ message }) => message,
    );
  expect(await refusal({ users: { service: "absent" } })).toContain("useradd");
  fs.chownSync(lab.home, UIDS.bo, UIDS.bo);
  expect(await refusal()).toContain(`other than root can change ${lab.home}`);
  fs.chownSync(lab.home, 0, 0);
  fs.writeFileSync(join(lab.home, "hotdesk.db"), "");
  fs.chownSync(join(lab.home, "hotdesk.db"), UIDS.bo, UIDS.bo);
  expect(await refusal()).toContain(`can change ${lab.home}/hotdesk.db`);
  fs.rmSync(join(lab.home, "hotdesk.db"));
  await lab.open();
  fs.writeFileSync(join(lab.bo.home, "his.yaml"), "users: {admins: [bo]}");
  fs.symlinkSync(join(lab.bo.home, "his.yaml"), `${lab.configFile}.link`);
  fs.renameSync(`${lab.configFile}.link`, lab.configFile);
  lab.daemon.kill("SIGHUP");
  await until(() => lab.output.includes(`other than root can change ${lab.bo.home}`));
  expect(await lab.bo.api("/me")).toMatchObject({ user: "bo", scope: "submit" });
  expect((await lab.bo.cli("serve", "--system")).stderr).toContain("has to run as root");
});

test("a personal daemon serves only its owner, even with its socket left open to all", async (context) => {
  const lab = await labOn(context, new Desk({ cards: [] }));
  await lab.openAs("ana");
  fs.chmodSync(join(lab.home, "control.sock"), 0o666);
  expect([(await lab.bo.api("/status")).error.message, (await lab.api("/status")).status]).toEqual([
    "This is the personal daemon of ana.",
    200,
  ]);
});

describe.for(RUNTIMES)("in %s", (driver) => {
  test("a user gets containers only where the config says so, and then as themselves, with no privileges", async (context) => {
    const lab = await labOn(context, await deskFor(context, driver));
    await lab.open({ users: { containers: ["@vision"] }, jobs: { maxProcesses: 77 } });
    const { ana, bo, cy, flags } = lab;
    expect((await bo.cli("submit", ...flags, "--", "true")).stderr).toContain(
      "bo may not run containers here",
    );
    const refused = (...more) =>
      ana.cli("submit", ...flags, ...more, "--", "true").then(({ stderr }) => stderr);
    expect(await refused("--user", "root")).toContain("Only an admin");
    expect(await refused("--mount", join(bo.home, "."), "--workdir", join(bo.home, "made"))).toContain(
      "that ana can reach",
    );
    const script =
      "id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; grep -c ' /work .* ro,' /proc/mounts; cat; touch made; exit 4";
    const run = ana.cli("run", ...flags, "--mount", `${lab.work}:/work`, "--", "sh", "-c", script);
    run.child.stdin.end("typed\n");
    expect(await run).toMatchObject({
      code: 4,
      stdout: "61001\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\n1\ntyped\n",
    });
    expect(fs.statSync(join(ana.home, "made")).uid).toBe(ana.uid);

    const limits = "cat /proc/self/oom_score_adj /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max";
    expect((await ana.cli("run", ...flags, "--", "sh", "-c", limits)).stdout).toBe("1000\n77\n");

    ana.cli("run", ...flags, "--name", "hers", "--", "sleep", "600");
    await lab.untilStates({ hers: "running" });
    const [{ Id }] = (await lab.runtime.containers()).filter(({ State }) => State === "running");
    const inspect = (user) =>
      user.exec([
        "curl",
        "-s",
        "--unix-socket",
        "/var/lib/hotdesk/control.sock",
        `http://hotdesk/containers/${Id}/json`,
      ]);
    expect([
      (await inspect(bo)).stdout.includes("running"),
      (await inspect(ana)).stdout.includes("running"),
    ]).toEqual([false, true]);
    expect(await cy.cli("run", ...flags, "--user", "0", "--cpus", "0", "--", "id", "-u")).toMatchObject({
      stdout: "0\n",
    });
  });
});
