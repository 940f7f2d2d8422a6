// Whom a fleet trusts, and what doctor says of its set-up, with real daemons and a real Valkey.
import { chownSync } from "node:fs";
import { expect, test } from "vitest";
import { eventually, job, until } from "../rig/desk.js";
import { enlist, sees, startFleet, startValkey } from "../rig/fleet.js";
import { labOn, statuses, UIDS } from "../rig/lab.js";
import { deskFor } from "../rig/runtimes.js";

test("whoever has Valkey and not the secret can neither start nor repeat a job", async (context) => {
  const { valkey, a, b } = await startFleet(context, { a: {}, b: {} });
  await b.crash();
  const id = await a.submit(["sh", "-c", "echo ran >>ran"], { host: "b", cwd: b.folder });
  const { Queue } = await import("bullmq");
  const withQueue = (host, use) =>
    valkey.with((connection) => use(new Queue(`to-${host}`, { connection, prefix: "hotdesk" })));
  const [{ data: offer }] = await until(async () => {
    const waiting = await withQueue("b", (queue) => queue.getWaiting());
    return waiting.length > 0 && waiting;
  });
  await b.serveAgain();
  expect((await a.ended(id)).reason).toBe("completed");

  const forged = [
    offer,
    `${offer.slice(0, -9)}AAAA${offer.slice(-5)}`,
    { type: "offer", request: { command: ["sh"] } },
  ];
  for (const host of ["a", "b"])
    await withQueue(host, async (queue) => {
      for (const data of forged) await queue.add("offer", data, { removeOnComplete: true });
      await eventually(async () => expect(await queue.getJobCountByTypes("waiting", "active")).toBe(0));
    });
  for (const desk of [a, b]) await until(() => desk.output.includes("A message was dropped"));
  expect([await a.states(), await b.states(), b.read("ran")]).toEqual([{}, {}, "ran\n"]);
});

test("a daemon with another secret, a copied row and a second daemon of one name do not pass for hosts", async (context) => {
  const { valkey, a } = await startFleet(context, { a: {}, b: {} });
  const stranger = await (
    await enlist(valkey, "z", { fleet: { secret: "c81e47a0d93f265b08f7a4e1b6d09c35" } })
  ).serve();
  await sees(stranger, ["z"]);
  await valkey.with(async (redis) =>
    redis.hset("hotdesk:hosts", "y", await redis.hget("hotdesk:hosts", "b")),
  );
  expect((await a.cli("doctor")).stdout).toMatch("z has a different secret");
  expect((await a.cli("hosts")).stdout).toMatch("`fleet.secret` differs: z.");
  for (const host of ["z", "any"])
    await expect(a.submit(job("large"), { host, vram: "80G" })).rejects.toThrow(
      "z has another `fleet.secret`",
    );
  await sees(a, ["a", "b"]);
  const twin = await (await enlist(valkey, "b")).serve();
  await until(() => twin.output.includes("Another daemon is in the fleet as b"));
});

test("doctor tells of a Valkey that may lose things, and of a host that is set up differently", async (context) => {
  const valkey = await startValkey(context, ["--maxmemory-policy", "allkeys-lru"]);
  const [a, b] = await Promise.all([
    enlist(valkey, "a"),
    enlist(valkey, "b", { jobs: { time: "1h" }, fleet: { advertise: "http://127.0.0.1:1" } }),
  ]);
  // It joins by an edit of its config.
  a.writeConfig({});
  await Promise.all([a.serve(), b.serve()]);
  expect((await a.api("/hosts")).hosts).toMatchObject([
    { self: true, alive: true, gpus: [{ total_mib: 24_576 }] },
  ]);
  await a.edit(a.config);
  await sees(a, ["a", "b"]);
  const { stdout } = await a.cli("doctor");
  for (const finding of [
    /may evict keys/,
    /keeps nothing on disk/,
    /b is set up differently, in `jobs`/,
    /of b cannot be reached at/,
  ])
    expect(stdout).toMatch(finding);
  expect(a.output).toMatch(/warning: Valkey may evict keys/);
});

test("users map by name, with no more rights than they have there, and none to root", async (context) => {
  const valkey = await startValkey(context);
  const labs = [];
  for (const name of ["a", "b"]) {
    const lab = await enlist(valkey, name, {}, await labOn(context));
    labs.push(await lab.open(lab.config));
  }
  const [a, b] = labs;
  const personal = await (await enlist(valkey, "c")).serve();
  await sees(a, ["a", "b", "c"]);
  const there = { host: "b", cwd: "/" };
  const id = await a.ana.submit(["sh", "-c", "id -un; sleep 600"], there);
  await eventually(async () => expect((await a.ana.api(`/workloads/${id}/logs`)).text).toBe("ana\n"));
  for (const [path, body] of [["logs"], ["stop", {}]])
    for (const lab of labs) expect((await lab.bo.api(`/workloads/${id}/${path}`, body)).status).toBe(403);
  expect((await b.ana.api(`/workloads/${id}/stop`, {})).workloads).toMatchObject([{ reason: "cancelled" }]);
  expect(
    (await a.ana.api("/workloads", { kind: "job", command: ["sh"], ...there, priority: 5 })).status,
  ).toBe(403);
  expect((await a.ended(await a.ana.submit(["sh"], { host: "c", cwd: "/" }))).message).toMatch(
    'On c: There is no user "ana"',
  );

  const asRoot = async () => personal.ended(await personal.submit(["/bin/true"], there));
  expect((await asRoot()).message).toMatch("nothing as root");
  await b.edit({ ...b.config, fleet: { ...b.config.fleet, allowRoot: true } });
  expect((await asRoot()).reason).toBe("completed");
});

test("the host that runs a job applies its own rules to its priority and to its container", async (context) => {
  const valkey = await startValkey(context);
  const origin = await enlist(valkey, "a", {}, await labOn(context));
  await origin.open(origin.config);
  // cy is an admin of the origin alone.
  const users = { admins: ["bo"], containers: ["cy"] };
  const target = await enlist(valkey, "b", { users }, await labOn(context, await deskFor(context, "docker")));
  await target.open(target.config);
  await sees(origin, ["a", "b"]);
  const there = { host: "b", cwd: "/tmp" };
  const stated = await origin.cy.submit(["true"], { ...there, priority: 5 });
  expect((await origin.ended(stated)).message).toMatch("On b: Only an admin may raise a priority");
  await target.api("/pause", {});
  await eventually(async () => expect((await origin.cli("hosts")).stdout).toMatch("paused"));
  const raised = await origin.cy.submit(["true"], there);
  expect((await origin.cy.cli("status")).stdout).toMatch("No host can take true now. b is paused.");
  expect((await origin.cy.api(`/workloads/${raised}`, { priority: 9 }, "PATCH")).priority).toBe(9);
  await target.api("/resume", {});
  expect(await origin.ended(raised)).toMatchObject({ reason: "completed", priority: 0 });

  // Now of both, and root in a container is still for `fleet.allowRoot` to give.
  await target.edit({ ...target.config, users: {} });
  const uidIn = async (fields) => {
    const id = await origin.cy.submit(["id", "-u"], { ...target.fields, ...there, ...fields });
    const { reason, message } = await origin.ended(id);
    return reason === "completed" ? (await origin.cy.api(`/workloads/${id}/logs`)).text : message;
  };
  expect(await uidIn({})).toBe(`${UIDS.cy}\n`);
  expect(await uidIn({ user: "0" })).toMatch("may not choose a container's --user");
  await target.edit({ ...target.config, users: {}, fleet: { ...target.config.fleet, allowRoot: true } });
  expect(await uidIn({ user: "0" })).toBe("0\n");
});

test("no host gives a new account with an old name that one's fleet jobs", async (context) => {
  const valkey = await startValkey(context);
  const labs = [];
  for (const name of ["a", "b"]) {
    const lab = await enlist(valkey, name, {}, await labOn(context));
    labs.push(await lab.open(lab.config));
  }
  const [a, b] = labs;
  await sees(a, ["a", "b"]);
  const there = { host: "b", cwd: "/" };
  const running = await a.ana.submit(["sleep", "600"], there);
  const waiting = await a.ana.submit(["true"], { ...there, after: [running] });
  await eventually(async () => expect((await b.ana.api(`/workloads/${running}/logs`)).status).toBe(200));

  for (const lab of labs) {
    chownSync(lab.ana.home, 61050, 61050);
    lab.writeAccounts({ ana: { uid: 61050 } });
    await lab.edit(lab.config);
  }
  await b.untilWhy(waiting, "owner_gone");
  const heir = b.as("ana", 61050);
  expect(
    await statuses(heir.api(`/workloads/${running}/logs`), heir.api(`/workloads/${waiting}/stop`, {})),
  ).toEqual([403, 403]);
});
