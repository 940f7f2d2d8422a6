// A system-wide daemon, with real Unix users: each rule from both sides. ana and bo are users, and cy is an admin.
import * as fs from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Desk, eventually, job, makeTinyGguf, model, until } from "../rig/desk.js";
import { GROUPS, labOn, startLab, UIDS } from "../rig/lab.js";
import { needProgram } from "../rig/needs.js";
import { deskFor, RUNTIMES } from "../rig/runtimes.js";

const statuses = async (...answers) => (await Promise.all(answers)).map(({ status }) => status);
const bearer = (token) => ({ headers: { authorization: `Bearer ${token}` } });

test("a job runs as its submitter, with their groups, and their environment reaches nothing of root's", async (context) => {
  const lab = await startLab(context, { cards: [] });
  const { ana, bo } = lab;
  const script =
    'id -u; id -G; pwd; echo "$SECRET" >>/dev/stderr; touch made; grep CapEff /proc/self/status; until [ -e go ]; do sleep 0.05; done; exit 7';
  // The loader complains of this once for each program that gets it.
  const env = { SECRET: "it's $mine", LD_PRELOAD: "/absent.so" };
  const id = (await ana.exec([...ana.main, "submit", "--", "sh", "-c", script], env)).stdout.trim();
  await until(() => fs.existsSync(join(ana.home, "made")));
  const ofRoot = fs.readdirSync("/proc").filter((pid) => {
    try {
      return (
        fs.statSync(`/proc/${pid}`).uid === 0 &&
        fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(lab.home)
      );
    } catch {
      return false;
    }
  });
  expect(ofRoot).toHaveLength(1);
  expect(fs.readFileSync(`/proc/${ofRoot[0]}/environ`, "utf8")).not.toMatch(/(^|\0)(LD_PRELOAD|SECRET)=/);
  expect(fs.readFileSync(`/proc/${ofRoot[0]}/cmdline`, "utf8")).not.toContain("$mine");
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
      bo.api("/workloads/1/attach", { attempt: env.HOTDESK_ATTEMPT, pid }),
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

test("all see who holds what; only the owner and admins stop, extend, replace or read it", async (context) => {
  const lab = await startLab(context);
  const { ana, bo, cy } = lab;
  const hold = () =>
    ana.submit(["sh", "-c", "echo private; sleep 600"], { kind: "session", name: "nb", gpus: 1 });
  const id = await hold();
  await lab.untilStates({ nb: "running" });
  expect((await bo.cli("status")).stdout).toMatch(/OWNER.*\n1 +session +nb +ana +running/);
  const shown = await Promise.all(
    [bo, ana, cy].map(async (user) => (await user.api("/workloads/1")).command),
  );
  expect(shown.map((command) => command?.[0])).toEqual([undefined, "sh", "sh"]);
  const tries = (user) =>
    statuses(
      user.api("/workloads/1/logs"),
      user.api("/workloads/1/extend", {}),
      user.api("/workloads/1", { priority: -1 }, "PATCH"),
    );
  expect([await tries(bo), await tries(ana), await tries(cy)]).toEqual([
    [403, 403, 403],
    [200, 200, 200],
    [200, 200, 200],
  ]);
  const stops = [
    ["/workloads/1/stop", {}],
    ["/stop", { ids: ["nb"] }],
    ["/stop", { owner: "ana" }],
    ["/workloads/1/rerun", {}],
  ];
  expect(await statuses(...stops.map((stop) => bo.api(...stop)))).toEqual([403, 403, 403, 403]);
  expect((await bo.cli("stop", "1")).stderr).toContain("nb (1) belongs to ana");

  const replace = (user) =>
    user.api("/workloads", {
      kind: "job",
      name: "next",
      command: ["true"],
      gpus: 1,
      on_conflict: "replace",
      yes: true,
    });
  const { error } = await replace(bo);
  expect([error.code, error.recommended_actions.map(({ type }) => type)]).toEqual([
    "gpu_lease_conflict",
    ["cancel"],
  ]);
  const queued = await bo.submit(["true"], { gpus: 1, name: "nb", idempotency_key: "k" });
  // A filter means one's own, even for an admin, and so do a name and a key.
  for (const user of [ana, cy]) expect((await user.api("/stop", { queued: true })).ids).toEqual([]);
  expect(await ana.submit(["sleep", "0"], { idempotency_key: "k" })).not.toBe(queued);
  expect((await bo.api("/stop", { ids: ["nb"] })).ids).toEqual([queued]);
  await replace(ana);
  expect((await lab.ended(id)).reason).toBe("evicted");
  const again = await hold();
  // bo's own is over, and is what he means. cy has none, and has to give the ID.
  expect((await bo.api("/workloads/nb")).id).toBe(queued);
  expect(await statuses(cy.api("/workloads/nb/stop", {}), cy.api("/workloads/nb/rerun", {}))).toEqual([
    403, 403,
  ]);
  await cy.cli("stop", again);
  expect((await lab.ended(again)).message).toMatch(/ by cy\.$/);
  expect((await cy.cli("logs")).stdout).toMatch(
    /change: ana submitted the session nb \(1\).*change: cy extended nb \(1\).*change: cy stopped nb/s,
  );
});

test("only admins raise a priority, pause, force, stop a model, or read the daemon's log", async (context) => {
  const lab = await startLab(context, {
    models: { chat: model(4) },
    users: { caps: { gpus: 0.5 }, capsFor: { cy: { gpus: "off" } } },
  });
  const sleep = { kind: "job", command: ["sleep", "600"], cpus: 0, memory: "100M" };
  const tries = async (user) => {
    const own = await user.submit(["sleep", "600"]);
    const calls = [
      ["/workloads", { ...sleep, priority: 1 }],
      [`/workloads/${own}`, { priority: 1 }, "PATCH"],
      ["/workloads", { ...sleep, on_conflict: "best_effort" }],
      ["/workloads", { ...sleep, kill_after: "365d" }],
      ["/models/chat/load", { on_conflict: "best_effort" }],
      ["/workloads/chat/logs"],
      ["/workloads/chat/stop", {}],
      ["/pause", {}],
      ["/resume", {}],
      ["/logs"],
      ["/doctor"],
    ];
    const answers = [];
    for (const call of calls) answers.push((await user.api(...call)).status);
    return answers;
  };
  expect((await lab.ana.api("/models/chat/load", {})).owner).toBe("hotdesk");
  expect(await tries(lab.ana)).toEqual(Array(11).fill(403));
  expect(await tries(lab.cy)).toEqual(Array(11).fill(200));
  expect((await lab.ana.cli("shutdown")).stderr).toContain("Only an admin may shut the daemon down");
  await expect(lab.ana.submit(["true"], { gpus: 1 })).rejects.toThrow(/cap of ana, which is 0.5 GPUs/);
  expect((await lab.ended(await lab.cy.submit(["true"], { gpus: 1 }))).reason).toBe("completed");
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
  expect((await bo.api("/models/loud/load", {})).error.message).toMatch(
    /^(?!.*a prompt).*An admin can read/s,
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

test("a gateway key is good for inference, and the engine's own port for no one", async (context) => {
  const lab = await labOn(context, new Desk({ cards: [] }));
  const program = fs.realpathSync(needProgram(context, "llama-server"));
  // Its files may be where only root can read them.
  lab.share(join(program, "../.."), "conda");
  makeTinyGguf(join(lab.folder, "tiny.gguf"));
  await lab.open({
    apiKeys: ["key"],
    models: {
      tiny: {
        engine: "llama.cpp",
        program: join(lab.folder, "conda/bin/llama-server"),
        model: "tiny.gguf",
        context: 256,
      },
    },
  });
  const tokenOf = async (user, scope) => (await user.api("/tokens", { scope })).token;
  const [anas, cys] = [await tokenOf(lab.ana, "submit"), await tokenOf(lab.cy, "admin")];
  const chat = { model: "tiny", messages: [{ role: "user", content: "Hi" }], max_tokens: 3 };
  const get = (path, key) => fetch(lab.url + path, bearer(key));
  for (const key of ["key", anas]) {
    expect(
      await statuses(
        lab.post("/v1/chat/completions", chat, bearer(key)),
        lab.post("/upstream/tiny/v1/chat/completions", chat, bearer(key)),
      ),
    ).toEqual([200, 200]);
    const closed = [
      "/upstream/tiny/slots",
      "/upstream/tiny/v1/audio/%2e%2e/%2e%2e/slots",
      "/unload",
      "/logs",
    ].map((path) => get(path, key));
    expect(await statuses(...closed, lab.post("/api/models/unload/tiny", {}, bearer(key)))).toEqual(
      Array(5).fill(403),
    );
    expect((await (await get("/running", key)).json()).running).toMatchObject([
      { model: "tiny", cmd: "", proxy: "" },
    ]);
  }
  const [{ proxy }] = (await (await get("/running", cys)).json()).running;
  expect(
    await statuses(fetch(`${proxy}/v1/chat/completions`, { method: "POST", body: JSON.stringify(chat) })),
  ).toEqual([401]);
  await lab.crash();
  await lab.serveAgain();
  expect(
    await statuses(
      get("/upstream/tiny/slots", cys),
      get("/logs", cys),
      lab.post("/v1/chat/completions", { ...chat, stream: true }, bearer("key")),
    ),
  ).toEqual([200, 200, 200]);
  await eventually(async () =>
    expect(await (await get("/metrics", "key")).text()).toContain(
      'hotdesk_tokens_total{model="tiny",type="output"} 3',
    ),
  );
  expect(await statuses(get("/unload", cys))).toEqual([200]);
  await eventually(() => expect(lab.output).toMatch(/change: cy \(token 2\) unloaded every model/));
});

test("a token acts as its user, and never for more than they may", async (context) => {
  const lab = await startLab(context, { cards: [] });
  const { ana, bo, cy } = lab;
  const make = (user, terms) => user.api("/tokens", terms);
  expect(
    await statuses(
      make(ana, { scope: "admin" }),
      make(ana, { scope: "read", user: "bo" }),
      make(cy, { scope: "submit", user: "bo" }),
      make(cy, { scope: "infer", user: "bo" }),
    ),
  ).toEqual([403, 403, 403, 200]);
  const [anas, cys] = [await make(ana, { scope: "submit" }), await make(cy, { scope: "admin" })];
  expect((await bo.api("/tokens")).tokens.map(({ user }) => user)).toEqual(["bo"]);
  expect(await statuses(bo.api(`/tokens/${anas.id}`, undefined, "DELETE"))).toEqual([404]);
  const remote = ({ token }, ...args) =>
    bo.exec([...bo.main, ...args], { HOTDESK_URL: lab.control, HOTDESK_TOKEN: token });
  const id = (
    await remote(anas, "submit", "--env", "WHO=her", "--", "sh", "-c", 'id -un; pwd; echo "$WHO"')
  ).stdout.trim();
  await lab.ended(id);
  expect((await remote(anas, "logs", id)).stdout).toBe(`ana\n${ana.home}\nher\n`);
  expect((await remote(cys, "resume")).code).toBe(0);
  await lab.edit({ users: { admins: ["staff", "@stuff"] } });
  expect(lab.output).toMatch(/no user "staff". For the group, write "@staff".*no group "stuff"/s);
  expect((await remote(cys, "resume")).stderr).toContain("this token has submit");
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
  lab.writeConfig({});
  await lab.serve();
  fs.chmodSync(join(lab.home, "control.sock"), 0o666);
  expect([(await lab.bo.api("/status")).error.message, (await lab.api("/status")).status]).toEqual([
    "This is the personal daemon of root.",
    200,
  ]);
});

describe.for(RUNTIMES)("in %s", (driver) => {
  test("a user gets containers only where the config says so, and then as themselves, with no privileges", async (context) => {
    const lab = await labOn(context, await deskFor(context, driver));
    await lab.open({ users: { containers: ["@vision"] } });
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
