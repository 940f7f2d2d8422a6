// Who may do what on a system-wide daemon: each rule from both sides. ana and bo are users, and cy is an admin.

import * as fs from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Desk, eventually, makeTinyGguf, model } from "../rig/desk.js";
import { bearer, labOn, startLab, statuses } from "../rig/lab.js";
import { needProgram } from "../rig/needs.js";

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

test("a gateway key is good for inference, and no user reaches the engine itself", async (context) => {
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
  const socket = proxy.replace("unix://", "");
  const direct = (user) => user.exec(["curl", "-sS", "--unix-socket", socket, "http://engine/health"]);
  expect([(await direct(lab.as("hotdesk"))).stdout, (await direct(lab.ana)).code]).toEqual([
    '{"status":"ok"}',
    7,
  ]);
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

test("wait and --after take a name for one's own job alone", async (context) => {
  const { ana, bo } = await startLab(context);
  const id = await ana.submit(["sh", "-c", "echo one; echo two > /dev/stderr"], { name: "train" });
  expect((await ana.cli("wait", "train")).code).toBe(0);
  expect((await ana.cli("logs", "train")).stdout).toBe("one\ntwo\n");
  for (const args of [
    ["wait", "train"],
    ["submit", "--after", "train", "--", "true"],
  ])
    expect(await bo.cli(...args)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("belongs to ana"),
    });
  expect([(await bo.api("/workloads/train/wait")).status, (await bo.cli("wait", id)).code]).toEqual([403, 0]);
});
