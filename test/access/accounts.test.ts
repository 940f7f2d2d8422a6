// What root does on a user's behalf, on a system-wide daemon.
import { once } from "node:events";
import { chownSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { expect, test } from "vitest";
import { Desk, eventually, until } from "../rig/desk.js";
import { enlist, sees, startValkey } from "../rig/fleet.js";
import { bearer, labOn, startLab, statuses, UIDS } from "../rig/lab.js";

const usesToken = (lab, { token }) => fetch(`${lab.control}/api/v1/me`, bearer(token));

test.for([
  ["has expired", { expires: 1 }, 401],
  ["has no login shell", { shell: "/usr/sbin/nologin" }, 200],
])(
  "no job starts for an account that %s, unless the admin lists it",
  async ([cause, change, ofToken], context) => {
    const lab = await startLab(context, { cards: [] });
    const { ana, bo } = lab;
    const token = await ana.api("/tokens", { scope: "submit" });
    await lab.api("/pause", {});
    const [hers, his] = [await ana.submit(["true"]), await bo.submit(["true"])];
    // A day that is yet to come locks nothing.
    lab.writeAccounts({ ana: change, bo: { expires: 99_999 } });
    await lab.edit({});
    await lab.api("/resume", {});
    expect(await lab.ended(hers)).toMatchObject({
      reason: "launch_failed",
      message: expect.stringContaining(cause),
    });
    expect((await lab.ended(his)).reason).toBe("completed");
    expect((await ana.cli("submit", "--", "true")).stderr).toMatch(
      new RegExp(`${cause}.*users.allowLocked`, "s"),
    );
    expect(await statuses(usesToken(lab, token), ana.api("/status"))).toEqual([ofToken, 200]);

    await lab.edit({ users: { allowLocked: ["@vision"] } });
    expect((await lab.ended(await ana.submit(["true"]))).reason).toBe("completed");
  },
);

test("a new account with an old name inherits no job, log, token, target or key", async (context) => {
  const lab = await enlist(
    await startValkey(context),
    "box",
    {},
    await labOn(context, new Desk({ cards: [] })),
  );
  await lab.open(lab.config);
  await sees(lab, ["box"]);
  const { ana } = lab;
  const echo = ["echo", "private"];
  const ended = [
    await ana.submit(echo, { name: "old", idempotency_key: "k" }),
    await ana.submit(echo, { host: "any" }),
  ];
  for (const id of ended) await lab.ended(id);
  const running = await ana.submit(["sleep", "600"], { name: "running" });
  const waiting = await ana.submit(echo, { after: [running] });
  const token = await ana.api("/tokens", { scope: "submit" });
  await ana.api("/notify", { run: ["/bin/true"] });
  await eventually(async () => expect((await lab.states()).running).toBe("running"));

  const heir = lab.as("ana", 61050);
  chownSync(heir.home, heir.uid, heir.uid);
  lab.writeAccounts({ ana: { uid: heir.uid } });
  await lab.edit(lab.config);
  const tries = [
    ...ended.flatMap((id) => [[`/workloads/${id}/logs`], [`/workloads/${id}/rerun`, {}]]),
    ["/workloads/old/logs"],
    [`/workloads/${running}/stop`, {}],
    ["/stop", { ids: ["running"] }],
  ];
  expect(await statuses(...tries.map((call) => heir.api(...call)))).toEqual(tries.map(() => 403));
  expect((await heir.cli("logs", ended[0])).stderr).toContain("an earlier account named ana");
  expect([
    (await heir.api(`/workloads/${running}`)).command,
    (await heir.api("/stop", { queued: true })).ids,
    (await heir.api("/tokens")).tokens,
    (await heir.api("/notify")).targets,
    (await usesToken(lab, token)).status,
  ]).toEqual([null, [], [], [], 401]);
  expect(await heir.submit(echo, { idempotency_key: "k" })).not.toBe(ended[0]);
  expect((await lab.api(`/workloads/${waiting}`)).state).toBe("queued");
  const again = await lab.api(`/workloads/${ended[0]}/rerun`, {});
  expect((again.error ?? (await lab.ended(again.ids[0]))).message).toContain(
    "no longer a user of this daemon",
  );
});

test("a user's webhook is sent by that user", async (context) => {
  const senders = [];
  const server = createServer(({ socket, url }, response) => {
    const port = socket.remotePort.toString(16).toUpperCase().padStart(4, "0");
    const rows = readFileSync("/proc/net/tcp", "utf8")
      .split("\n")
      .map((row) => row.trim().split(/ +/));
    senders.push([
      url,
      Number(rows.find(([, local, , state]) => local?.endsWith(`:${port}`) && state === "01")[7]),
    ]);
    response.writeHead(url === "/gone" ? 410 : 200).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.onTestFinished(() => void server.close());
  const lab = await startLab(context, { cards: [] });
  for (const [user, path] of [
    [lab.ana, "/hook"],
    [lab.bo, "/gone"],
  ]) {
    await user.api("/notify", { url: `http://127.0.0.1:${server.address().port}${path}` });
    await user.submit(["true"]);
  }
  await until(() => senders.length >= 2);
  expect(Object.fromEntries(senders)).toEqual({ "/hook": UIDS.ana, "/gone": UIDS.bo });
  await eventually(async () => {
    expect((await lab.api("/notify")).targets).toMatchObject([
      { state: "ok", unconfirmed: 0 },
      { state: "quarantined", cause: expect.stringContaining("it answered 410") },
    ]);
  });

  // A sample goes only to the caller's own target, and is sent as them too.
  senders.length = 0;
  expect((await lab.ana.api("/notify/test", {})).results).toMatchObject([{ id: "1", error: null }]);
  for (const other of [lab.ana, lab])
    expect((await other.api("/notify/test", { target: "2" })).error.code).toBe("not_found");
  expect(senders).toEqual([["/hook", UIDS.ana]]);
});

test("a session's Jupyter token goes to no other listener on its port, and after no redirect", async (context) => {
  const desk = new Desk({ cards: [] });
  const redirects = `require("http").createServer((_, response) => {
    fs.appendFileSync("polls", "x");
    response.writeHead(307, { location: process.env.REDIRECT }).end();
  }).listen(process.argv[1], "127.0.0.1")`;
  desk.install(
    "jupyter-server",
    `port=\${2#--port=}; [ "$REDIRECT" ] && exec "${process.execPath}" -e '${redirects}' $port; echo $port >port; exec sleep 600`,
  );
  desk.writeConfig({ sessions: { idle: "2s", warn: "1s" }, budget: { cpus: "off" } });
  await desk.serve();
  const start = (add_env) =>
    desk.submit([], { kind: "session", engine: "jupyter", cwd: desk.folder, add_env });
  await start({});
  const port = await eventually(() => Number(desk.read("port").match(/^\d+\n/)[0]));
  let connections = 0;
  const other = createServer().on("connection", (socket) => socket.destroy() && connections++);
  await once(other.listen(port, "127.0.0.1"), "listening");
  context.onTestFinished(() => void other.close());
  await start({ REDIRECT: `http://127.0.0.1:${port}/api/status` });
  // Both sessions are asked in each round.
  await eventually(() => expect(desk.read("polls").length).toBeGreaterThan(3));
  expect(connections).toBe(0);
});
