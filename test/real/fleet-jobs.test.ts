// Jobs across real daemons and a real Valkey.
import { once } from "node:events";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Desk, eventually, job, until } from "../rig/desk.js";
import { SECRET, sees, shows, startFleet } from "../rig/fleet.js";
import { counter, MIB, runsOf } from "../rig/numbered-lines.js";

const any = { host: "any" };

test("a job goes where it fits, and is followed, explained, stopped and listed from any host", async (context) => {
  const notify = [{ on: ["ended"], run: "sh -c 'cat >>heard'" }];
  const { a, b, c } = await startFleet(context, {
    a: { cards: [8], notify },
    b: { cards: [48], notify },
    c: { cards: [] },
  });
  a.env.OF_THE_SHELL = "stays here";
  const submit = ["submit", "--host", "any", "--vram", "30G", "--env", "KEY=open sesame", "--name", "big"];
  const id = (await a.cli(...submit, "--", ...job("big", 30, "--exit", "3"))).stdout.trim();
  expect(id).toBe("a:1");
  const [followed, waited] = [c.cli("logs", id, "-f"), c.cli("wait", id)];
  await shows(c, id, { state: "running", host: "b" });
  const [{ env }] = await until(() => b.events("start").length > 0 && b.events("start"));
  expect([env.KEY, env.OF_THE_SHELL, env.HOTDESK_ID]).toEqual(["open sesame", undefined, id]);
  const traffic = Buffer.concat([a, b, c].flatMap(({ wire }) => wire.sent)).toString();
  expect(traffic).toContain("hotdesk:to-b");
  for (const secret of ["sesame", SECRET, "job.mjs"]) expect(traffic).not.toContain(secret);

  const next = await c.submit(job("next"), { ...any, name: "next", vram: "30G" });
  const last = await c.submit(job("last"), { ...any, name: "last", vram: "30G" });
  expect((await a.untilWhy(next, "gpu_lease_conflict")).message).toMatch(/^On b: .*big \(a:1\)/);
  expect((await a.cli("why", last)).stdout).toMatch(/needs 30 GiB on one GPU.* waits its turn for b/);
  for (const desk of [a, b, c])
    expect(await desk.states()).toEqual({ big: "running", next: "queued", last: "queued" });
  expect((await a.cli("status")).stdout).toMatch(
    /\nb +alive +1 × RTX 4090 .*a:1 +job +big +running +b +0 +30 GiB/s,
  );
  expect((await b.api(`/workloads/${last}/extend`, { by: "1h" })).error.message).toMatch(
    /waits at c, and only/,
  );
  expect(await c.json("update", last, "--priority", "4")).toMatchObject({ id: last, priority: 4 });
  expect((await a.cli("stop", next, last)).stdout).toBe("2 workloads stopped.\n");

  b.cards.open("big");
  expect([(await followed).stdout, (await waited).code]).toEqual(["big: working\nbig: done\n", 3]);
  for (const desk of [a, b, c]) {
    const { workloads } = await desk.api("/history");
    expect(workloads.map(({ id, reason }) => [id, reason]).sort()).toEqual([
      [id, "failed"],
      [next, "cancelled"],
      [last, "cancelled"],
    ]);
  }
  expect((await a.cli("show", "big")).stdout).toMatch(/host +b\n.*command .*1 on b .* failed +3/s);
  await eventually(() =>
    expect(JSON.parse(a.read("heard"))).toMatchObject({ workload: { id, exit_code: 3 } }),
  );
  expect(existsSync(join(b.folder, "heard"))).toBe(false);
  expect((await c.cli("rerun", id)).stderr).toMatch(/on a has the command/);
  expect(await a.ended((await a.cli("rerun", id)).stdout.trim())).toMatchObject({ id: "a:2", exit_code: 3 });
  expect(await c.cli("run", "--host", "a", "--", "sh", "-c", "echo far; exit 4")).toMatchObject({
    code: 4,
    stdout: "far\n",
  });
});

test("what no host can run is refused at once, or ends with each host's reason", async (context) => {
  const { a, b } = await startFleet(context, { a: { cards: [8] }, b: { cards: [24] } });
  const refusal = async (fields) =>
    (await a.api("/workloads", { kind: "job", command: ["sh"], ...fields })).error;
  expect(await refusal({ ...any, vram: "30G" })).toMatchObject({
    code: "never_fits",
    message: expect.stringMatching(/fits no host. On a: .* 7.7 GiB .* On b: .* 23.7 GiB/),
  });
  expect((await refusal({ host: "a", vram: "10G" })).code).toBe("never_fits");
  expect((await refusal({ ...any, needs: ["chat"] })).message).toMatch("b has no model chat");
  expect((await refusal({ ...any, image: "x" })).message).toMatch("b has no container runtime");
  expect((await refusal({ host: "z" })).hint).toMatch("The fleet has a and b");
  expect((await refusal({ ...any, on_conflict: "fail" })).message).toMatch("always waits");
  expect((await refusal({ ...any, after: ["b:9"] })).code).toBe("workload_not_found");
  expect((await refusal({ after: ["a:1"] })).hint).toBe("Add --host.");

  const nowhere = await a.submit(["sh"], { ...any, cwd: "/nowhere" });
  const after = await a.submit(["sh"], { ...any, after: [nowhere] });
  expect(await b.cli("wait", nowhere)).toMatchObject({
    code: 125,
    stderr: expect.stringMatching(/On a: There is no folder \/nowhere.* On b: There is no folder/),
  });
  expect((await a.ended(after)).reason).toBe("dependency_failed");
  b.install("only-on-b", "exit 0");
  const found = await a.submit(["only-on-b"], { ...any, idempotency_key: "k" });
  expect(await a.ended(found)).toMatchObject({ reason: "completed", host: "b", attempt: 1 });
  expect(await a.submit(["only-on-b"], { ...any, idempotency_key: "k" })).toBe(found);
});

test("an array is awaited by its name wherever its jobs run, and a host that shuts down is not called silent", async (context) => {
  const { a, b } = await startFleet(context, { a: { budget: { cpus: 1 } }, b: { budget: { cpus: 1 } } });
  await a.submit(job("part", 0, "--exit", "3"), { ...any, name: "sweep", array: "1-3", cpus: 1 });
  await a.untilStates({ "sweep[1]": "running", "sweep[2]": "running", "sweep[3]": "queued" });
  expect((await a.api("/workloads")).workloads.map(({ array_id }) => array_id)).toEqual([
    "a:1",
    "a:1",
    "a:1",
  ]);
  const waiting = a.json("wait", "sweep");
  for (const desk of [a, b]) for (const index of [1, 2, 3]) desk.cards.open(`part${index}`);
  expect((await waiting).workloads.map(({ id, exit_code }) => [id, exit_code])).toEqual([
    ["a:1", 3],
    ["a:2", 3],
    ["a:3", 3],
  ]);
  await a.cli("rerun", "a:2");
  expect((await a.json("wait", "sweep")).workloads.map(({ id }) => id)).toEqual(["a:1", "a:4", "a:3"]);
  await b.cli("shutdown");
  await sees(a, ["a"]);
  expect((await a.cli("hosts")).stdout).toMatch(/\nb +shut down/);
});

test("an array's name means all its jobs on every host, also at the instant when one starts or ends", async (context) => {
  const { a, b } = await startFleet(context, { a: { budget: { cpus: 1 } }, b: { budget: { cpus: 1 } } });
  await a.submit(["sh", "-c", ":"], { ...any, name: "sweep", array: "1-40", cpus: 1 });
  const sizes = new Set();
  const watch = async (desk) => {
    for (let jobs; !jobs?.every(({ state }) => state === "ended"); sizes.add(jobs.length))
      ({ jobs } = await desk.api("/workloads/sweep/array"));
  };
  await Promise.all([a, a, b, b].map(watch));
  expect([...sizes]).toEqual([40]);
});

test("a waiting job moves to a host that falls free, and a paused host gets nothing", async (context) => {
  const { a, b } = await startFleet(context, { a: {}, b: {} });
  for (const desk of [a, b]) await desk.submit(job("own", 20), { name: "own", vram: "20G" });
  await b.api("/pause", {});
  await eventually(async () => expect((await a.api("/hosts")).hosts[1].paused).toBe(true));
  const id = await a.submit(job("guest", 20), { ...any, vram: "20G" });
  const pinned = await a.submit(["sh"], { host: "b" });
  await shows(a, id, { host: "a", blocked_by: ["1"] });
  expect((await a.api(`/workloads/${pinned}/why`)).message).toMatch("b is paused");
  await b.api("/resume", {});
  b.cards.open("own");
  await shows(a, id, { host: "b", state: "running", attempt: 1 });
  expect((await a.ended(pinned)).reason).toBe("completed");
  a.cards.open("own");
  b.cards.open("guest");
  expect((await a.ended(id)).reason).toBe("completed");
  expect([a.starts(), b.starts()]).toEqual([["own"], ["own", "guest"]]);
});

test("of the jobs on a host that goes silent, only one that may overlap runs elsewhere, and counts once", async (context) => {
  const { a, b } = await startFleet(context, { a: {}, b: {} }, { expiry: "4s" });
  await a.api("/pause", {});
  const single = await a.submit(job("once", 0, "--exit", "5"), any);
  const patient = await a.submit(job("patient"), { ...any, retries: 1 });
  const again = await a.submit(job("again"), { ...any, retries: 1, allow_overlap: true });
  const unwanted = await a.submit(job("unwanted"), any);
  await until(() => b.starts().length === 4);
  const followed = a.cli("logs", again, "-f");
  await once(followed.child.stdout, "data");
  await a.api("/resume", {});
  await b.crash();

  await shows(a, again, {
    host: "a",
    state: "running",
    attempt: 2,
    warning: expect.stringMatching("may overlap"),
  });
  expect((await a.api(`/workloads/${patient}/why`)).message).toMatch("It is not run elsewhere meanwhile");
  expect((await a.cli("doctor")).stdout).toMatch(/warning +b has been silent for/);
  expect((await a.cli("hosts")).stdout).toMatch(/\nb +silent/);
  expect((await a.cli("logs", single)).stderr).toMatch("Its log is on b, which is silent");
  await a.api(`/workloads/${unwanted}/stop`, {});
  expect((await a.ended(unwanted)).message).toMatch("it is stopped when that host returns");
  for (const gate of ["once", "patient"]) b.cards.open(gate);
  await a.crash();
  await Promise.all([a.serveAgain(), b.serveAgain()]);

  expect(await a.ended(single)).toMatchObject({ exit_code: 5, attempt: 1 });
  expect(await a.ended(patient)).toMatchObject({ exit_code: 0, attempt: 1 });
  await until(() => b.survivors().length === 0);
  await shows(a, again, { state: "running", warning: null });
  a.cards.open("again");
  await a.ended(again);
  expect((await a.api(`/workloads/${again}`)).attempts).toMatchObject([
    { host: "b", reason: "lost" },
    { host: "a", reason: "completed" },
  ]);
  expect((await followed).stdout).toMatch(/again: done\n$/);
  expect(a.starts()).toEqual(["again"]);
});

test("a log is followed past an attempt that was given up, and a wait through an edit of the config", async (context) => {
  const { a, b } = await startFleet(context, { a: { cards: [48] }, b: {} }, { expiry: "4s" });
  const flags = ["--host", "any", "--vram", "1G", "--retries", "1", "--allow-overlap"];
  const id = (await a.cli("submit", ...flags, "--", ...job("again"))).stdout.trim();
  const [followed, waited] = [a.cli("logs", id, "-f"), a.cli("wait", id)];
  await once(followed.child.stdout, "data");
  await a.edit({ ...a.config, fleet: { ...a.config.fleet, allowRoot: true } });
  b.wire.cut();
  a.cards.open("again");
  expect([(await followed).stdout, (await waited).code]).toEqual([
    "again: working\nagain: working\nagain: done\n",
    0,
  ]);
  b.wire.mend();
  await until(() => b.survivors().length === 0);
});

test("a log that was cut is followed from its start on another host, through a crash of either", async (context) => {
  const { a, b } = await startFleet(context, { a: {}, b: { logs: { maxSize: "2M" } } });
  const id = await a.submit(counter(8, "more"), { host: "b" });
  const lastLineOf = (mib) => (mib * MIB) / 64 - 1;
  const [head, notice, tail] = await eventually(async () => {
    const { stdout } = await a.cli("logs", id);
    expect([stdout.length <= 2 * MIB, runsOf(stdout)[2]?.[1]]).toEqual([true, lastLineOf(8)]);
    return runsOf(stdout);
  });
  const following = a.cli("logs", id, "-f");
  let seen = "";
  following.child.stdout.on("data", (chunk) => (seen += chunk));
  await until(() => seen.includes(`${lastLineOf(8)}`));
  await b.crash();
  b.writeConfig({ ...b.config, logs: { maxSize: "1G" } });
  await b.serveAgain();
  await a.crash();
  await a.serveAgain();
  b.cards.open("more");
  expect(runsOf((await following).stdout)).toEqual([head, notice, [tail[0], lastLineOf(16)]]);
});

test("any host stops an array by its name, or an attempt whose origin has died, and a host is renamed only when it has no jobs", async (context) => {
  const { a, b } = await startFleet(
    context,
    { a: { budget: { cpus: 1 } }, b: { budget: { cpus: 1 } } },
    { expiry: "4s" },
  );
  await a.submit(job("part"), { ...any, name: "sweep", array: "1-9", cpus: 1 });
  await b.submit(["sh"], { name: "a:1" });
  await until(() => b.starts().length > 0);
  expect((await b.api("/workloads/a:1")).name).toBe("sweep[1]");
  expect((await b.cli("stop", "sweep")).stdout).toBe("9 workloads stopped.\n");
  const id = await a.submit(job("far"), { host: "b" });
  await shows(b, id, { state: "running" });
  await a.crash();
  expect((await b.api(`/workloads/${id}/stop`, {})).error.message).toMatch("b has been told to stop it");
  await until(() => b.survivors().length === 0);
  const renamed = { ...a.config, fleet: { ...a.config.fleet, name: "z" } };
  a.writeConfig(renamed);
  await a.serveAgain();
  await until(() => a.output.includes("it has 1 fleet job under the name a"));
  await a.edit(a.config);
  await shows(b, id, { reason: "cancelled" });
  await a.edit(renamed);
  await eventually(async () => {
    expect((await b.api("/hosts")).hosts.map(({ name }) => name)).toEqual(["b", "z"]);
    expect((await b.api("/history")).workloads).toHaveLength(11);
  });
});

test("without Valkey a host starts and works, says so, and catches up, even if Valkey has lost everything", async (context) => {
  const { valkey, a, b } = await startFleet(context, { a: {}, b: {} }, { expiry: "4s" });
  const id = await a.submit(job("far"), { host: "b", retries: 3 });
  const stopped = await a.submit(job("stopped"), { host: "b" });
  await until(() => b.starts().length === 2);
  a.wire.cut();
  expect((await a.api("/workloads", { kind: "job", command: ["sh"], ...any })).error).toMatchObject({
    code: "fleet_unavailable",
    message: expect.stringMatching(/^Valkey at 127.0.0.1:\d+ cannot be used/),
  });
  await valkey.kill({ wipe: true });
  await a.crash();
  await a.serveAgain();
  expect((await a.ended(await a.submit(["sh", "-c", "exit 0"]))).reason).toBe("completed");
  expect((await a.cli("status")).stdout).toMatch("cannot be used");
  expect((await a.cli("doctor")).stdout).toMatch(/fleet\n +error +Valkey at/);
  expect((await a.api(`/workloads/${stopped}/stop`, {})).error.hint).toMatch("The stop is stored");
  b.cards.open("far");
  await eventually(async () =>
    expect((await b.api("/hosts")).hosts[0]).toMatchObject({ name: "a", alive: false }),
  );
  a.wire.mend();
  await valkey.start();
  for (const desk of [a, b]) {
    await shows(desk, id, { reason: "completed", attempt: 1 });
    await shows(desk, stopped, { reason: "cancelled" });
  }
  expect(b.survivors()).toEqual([]);
});

test("with no fleet block, none of its code is loaded, and any host is this one", async () => {
  const desk = new Desk();
  desk.env.NODE_V8_COVERAGE = join(desk.folder, "loaded");
  desk.writeConfig({});
  await desk.serve();
  expect((await desk.ended(await desk.submit(["sh", "-c", ":"], any))).id).toBe("1");
  expect((await desk.cli("submit", "--host", "b", "sh")).stderr).toMatch("is not in a fleet");
  await desk.cli("shutdown");
  await desk.exited;
  const loaded = readdirSync(desk.env.NODE_V8_COVERAGE)
    .map((file) => desk.read(`loaded/${file}`))
    .join();
  expect([/fastify/.test(loaded), /bullmq|ioredis|cli\/member/.test(loaded)]).toEqual([true, false]);
});

test("an array that waits for another stores the list once, and keeps it through a restart", async (context) => {
  const { a } = await startFleet(context, { a: {} });
  await a.submit(job("first"), { host: "a", name: "first", array: "1-12" });
  await a.cli(
    "submit",
    "--host",
    "a",
    "--name",
    "second",
    "--array",
    "1-2",
    "--after",
    "first",
    "--",
    "sh",
    "-c",
    "true",
  );
  for (let index = 1; index <= 11; index++) a.cards.open(`first${index}`);
  for (let index = 1; index <= 11; index++) await a.ended(`a:${index}`);
  await a.crash();
  await a.serveAgain();
  const waiting = await a.api("/workloads/a:14");
  expect([waiting.state, waiting.blocked_by.length]).toEqual(["queued", 10]);
  a.cards.open("first12");
  expect((await a.cli("wait", "second")).code).toBe(0);
  const [last, next] = [await a.ended("a:12"), await a.ended("a:13")];
  expect(next.started_at >= last.ended_at).toBe(true);
});

test("a stop of very many jobs is stored when it is answered, and none of them starts meanwhile", async (context) => {
  const { a, b } = await startFleet(context, { a: { cards: [] }, b: { cards: [] } });
  const array = { kind: "job", command: ["sh", "-c", ":"], array: "1-450", ...any };
  const first = await a.submit(["sh", "-c", ":"], { ...any, name: "first", hold: true });
  // These may run as soon as `first` is cancelled. So may the last, which the stop does not cover.
  await a.api("/workloads", { ...array, name: "many", after_any: [first] });
  const spared = await a.submit(["sh", "-c", ":"], { ...any, name: "spared", after_any: [first] });
  expect((await a.api("/status?max_queued=2")).arrays).toMatchObject([{ name: "many", waiting: 450 }]);
  expect((await a.api("/stop", { ids: ["first", "many"] })).ids).toHaveLength(451);
  await a.crash();
  await a.serve();
  await shows(a, spared, { reason: "completed" });
  const { workloads } = await a.api("/history?limit=1000&name=many");
  expect(workloads.map(({ reason, attempt }) => [reason, attempt])).toEqual(
    Array(450).fill(["cancelled", 0]),
  );

  await a.api("/workloads", { ...array, name: "held", hold: true });
  expect((await b.api("/stop", { queued: true })).ids).toHaveLength(450);
  expect((await a.api("/status")).queued).toBe(0);
});
