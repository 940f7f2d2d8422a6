// What other users of the machine could read, or slip in.
import * as fs from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Desk, eventually, startDesk } from "../rig/desk.js";
import { enlist, sees, startValkey } from "../rig/fleet.js";
import { labOn, requestAs, startLab, UIDS } from "../rig/lab.js";
import { needProgram, needRoot } from "../rig/needs.js";

const commandLines = () =>
  fs.readdirSync("/proc").flatMap((pid) => {
    try {
      return fs.readFileSync(`/proc/${pid}/cmdline`, "utf8");
    } catch {
      return [];
    }
  });

test("no answer and no command line tells another user a job's folder or variables, why a launch failed, or what a hook said", async (context) => {
  const lab = await labOn(context, new Desk({ cards: [] }));
  const secret = `private${process.pid}`;
  fs.writeFileSync(join(lab.folder, "said"), secret);
  const says = `cat ${lab.folder}/said >&2; exit 1`;
  await lab.open({
    models: {
      loud: { cmd: `sh -c '${says}' \${PORT}`, gpus: 0, memory: "100M" },
      absent: { engine: "llama.cpp", program: "/bin/true", model: `/${secret}/m.gguf`, gpus: 0 },
    },
    notify: [{ on: ["launch_failed"], run: ["sh", "-c", says], timeout: "1s" }],
  });
  const { ana, bo, cy } = lab;
  const [kept, removed] = ["kept", "removed"].map((name) => join(ana.home, `${secret}-${name}`));
  for (const folder of [kept, removed]) fs.mkdirSync(folder);
  const asAna = async (body) =>
    (await requestAs("ana", join(lab.home, "control.sock"), "POST /api/v1/workloads", { body })).json();
  const job = { kind: "job", memory: "100M" };
  const add_env = { PLAIN: secret, [`odd.name-${secret}`]: `${secret} $HOME \\ '` };
  await asAna({
    ...job,
    command: [
      "python3",
      "-uc",
      "import os, time; print(os.getcwd(), *map('='.join, os.environ.items()), sep='\\n'); time.sleep(600)",
    ],
    cwd: kept,
    add_env,
  });
  await eventually(async () => {
    const lines = (await ana.api("/workloads/1/logs")).text.split("\n");
    expect(lines).toEqual(
      expect.arrayContaining([kept, ...Object.entries(add_env).map((pair) => pair.join("="))]),
    );
  });
  expect(commandLines().filter((line) => line.includes(secret))).toEqual([]);

  const events = await requestAs("bo", join(lab.home, "control.sock"), "GET /api/v1/events?changes=true");
  let told = "";
  events.response.on("data", (chunk) => (told += chunk));
  await lab.api("/pause", {});
  await asAna({ ...job, command: ["true"], cwd: removed });
  fs.rmdirSync(removed);
  await lab.api("/resume", {});
  await lab.ended("2");
  expect((await ana.api("/workloads/2/logs")).text).toContain(secret);
  for (const name of ["loud", "absent"]) {
    const { error } = await cy.api(`/models/${name}/load`, {});
    expect(error.message + (await cy.api(`/workloads/${name}/logs`)).text).toContain(secret);
    told += JSON.stringify([await bo.api(`/models/${name}/load`, {}), await lab.chat(name)]);
  }
  // Its failures have used up its launches by now, and that refusal quotes the last.
  told += JSON.stringify([
    await lab.chat("loud"),
    await bo.api("/workloads", { ...job, command: ["true"], needs: ["loud"] }),
  ]);
  await eventually(async () => expect(JSON.stringify((await cy.api("/status")).notify)).toContain(secret));
  expect(JSON.stringify(await cy.api("/notify/test", {}))).toContain(secret);
  expect((await bo.api("/notify/test", {})).results).toEqual([]);

  const { paths } = await bo.api("/openapi.json");
  const reads = Object.keys(paths).filter((path) => paths[path].get && !/events|watch|wait/.test(path));
  const ids = ["1", "2", "3", "loud", "absent"];
  for (const path of new Set([
    ...reads.flatMap((one) => ids.map((id) => one.replace("{id}", id))),
    "/api/v1/workloads/2/wait",
    "/api/v1/workloads/2/watch",
  ]))
    told += await (await requestAs("bo", join(lab.home, "control.sock"), `GET ${path}`)).text();
  for (const path of ["/running", "/v1/models", "/metrics"])
    told += await (await fetch(lab.url + path)).text();
  events.close();
  expect(told).toContain("Its owner or an admin can see why");
  expect((await bo.api("/workloads/2/why")).hint).toBeNull();
  expect(told.match(new RegExp(`.{0,200}${secret}`, "g"))).toBeNull();
});

test("--env NAME passes the caller's value, and says so if there is none", async () => {
  const desk = await startDesk({ cards: [] });
  // Over TCP the environment is not passed on by itself.
  const { token } = await desk.api("/tokens", { scope: "submit" });
  Object.assign(desk.env, { HOTDESK_URL: desk.control, HOTDESK_TOKEN: token, WANTED: "a=b c", OTHER: "no" });
  const id = (
    await desk.cli("submit", "--env", "WANTED", "--", "sh", "-c", 'echo "$WANTED,$OTHER"')
  ).stdout.trim();
  expect((await desk.cli("logs", id, "-f")).stdout).toBe("a=b c,\n");
  expect((await desk.cli("submit", "--env", "ABSENT", "--", "sh")).stderr).toMatch(
    "variable is not set in your environment",
  );
});

test("an environment is kept for rerun until its time is up, and is then in no file of the state folder", async (context) => {
  const desk = await (await enlist(await startValkey(context), "box", { cards: [] })).serve();
  await sees(desk, ["box"]);
  const submit = (SECRET, fields) =>
    desk.submit(["sh", "-c", 'test "$SECRET"'], { add_env: { SECRET }, ...fields });
  const ids = [await submit("ended-here"), await submit("ended-fleet", { host: "any" })];
  for (let count = 0; count < 20; count++)
    await desk.ended(await submit("ended-long".repeat(1 + count * 40)));
  await submit("still-queued", { at: "2200-01-01T00:00:00Z" });
  const rerun = (id) => desk.api(`/workloads/${id}/rerun`, {});
  for (const id of ids) {
    await desk.ended(id);
    expect((await desk.ended((await rerun(id)).ids[0])).reason).toBe("completed");
  }
  const stored = () =>
    fs
      .readdirSync(desk.home, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map(({ parentPath, name }) => fs.readFileSync(join(parentPath, name), "latin1"))
      .join();
  const kept = () => [...new Set(stored().match(/ended-(here|fleet|long)|still-queued/g))].sort();
  expect(kept()).toEqual(["ended-fleet", "ended-here", "ended-long", "still-queued"]);
  await desk.edit({ ...desk.config, jobs: { keepEnvironment: "1ms" } });
  await eventually(() => expect(kept()).toEqual(["still-queued"]));
  for (const id of ids) expect((await rerun(id)).error.hint).toMatch("jobs.keepEnvironment");
});

test("serve refuses a config that it found and that another user can change, and takes it once it is named", async (context) => {
  const lab = await labOn(context, new Desk({ cards: [] }));
  const [shared, own] = [join(lab.folder, "shared"), lab.ana.home];
  fs.mkdirSync(shared);
  fs.chmodSync(shared, 0o1777);
  const leave = (folder, user, mode) => {
    const file = join(folder, "hotdesk.yaml");
    // It cannot be served, which shows that it was read.
    fs.writeFileSync(file, "listen: nowhere");
    fs.chownSync(file, UIDS[user], UIDS[user]);
    fs.chmodSync(file, mode);
  };
  const serveIn = async (folder, ...args) =>
    (await lab.ana.exec(["sh", "-c", 'cd "$0" && exec "$@"', folder, ...lab.ana.main, "serve", ...args]))
      .stderr;
  const read = /hotdesk.yaml:1: listen/;
  leave(shared, "bo", 0o644);
  expect(await serveIn(shared)).toMatch(/another user owns it.*--config/s);
  expect(await serveIn(shared, "--config", "hotdesk.yaml")).toMatch(read);
  leave(own, "ana", 0o666);
  expect(await serveIn(own)).toMatch(/another user can change it.*chmod go-w/s);
  // Her group has no one else in it.
  leave(own, "ana", 0o664);
  expect(await serveIn(own)).toMatch(read);
});

test("ui gives the browser no secret in its arguments, and its link to no other user", async (context) => {
  needRoot(context);
  const desk = await startDesk({ cards: [] });
  desk.install("xdg-open", 'echo "$@" >opened');
  const terminal = desk.terminal(needProgram(context, "script"), "DISPLAY=:0 hotdesk ui");
  const opened = await eventually(() => desk.read("opened").match(/^(http:\/\/127.0.0.1:\d+)\/\n$/)[1]);
  expect((await requestAs("bo", opened, "GET /", { headers: { host: new URL(opened).host } })).status).toBe(
    403,
  );
  const link = (await fetch(opened, { redirect: "manual" })).headers.get("location");
  expect(link).toMatch(`${desk.control}/ui/#code=`);
  expect(await terminal.exited).toBe(0);
  await terminal.sees(link);
});

test("the dashboard's token is of no use to another user, who may have held its port", async (context) => {
  const lab = await startLab(context, { cards: [] });
  const signIn = async (from) => {
    const body = { code: (await lab.ana.api("/ui", {})).url.split("=")[1] };
    return (await (await requestAs(from, lab.control, "POST /ui/login", { body })).json()).token;
  };
  const use = async (user, token) =>
    (await requestAs(user, lab.control, "GET /api/v1/me", { headers: { authorization: `Bearer ${token}` } }))
      .status;
  // The second stands for a browser behind a reverse proxy, whose connections are the proxy's.
  const [local, proxied] = [await signIn("ana"), await signIn("hotdesk")];
  expect([await use("ana", local), await use("bo", local), await use("hotdesk", proxied)]).toEqual([
    200, 401, 200,
  ]);
  await lab.crash();
  await lab.serveAgain();
  expect([await use("ana", local), await use("bo", local), await use("bo", proxied)]).toEqual([
    200, 401, 401,
  ]);
});
