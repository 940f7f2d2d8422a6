// Parking through the real daemon and real processes, on the stand-in driver.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeEach, expect, onTestFinished, test } from "vitest";
import { isAlive } from "../rig/cards.mjs";
import { Desk, eventually, gib, model, until, uuidOf } from "../rig/desk.js";
import { enlist, sees, shows, startValkey } from "../rig/fleet.js";
import { labOn, UIDS } from "../rig/lab.js";
import { needProgram, serveWith } from "../rig/needs.js";

beforeEach((context) => void needProgram(context, "cc"));

const programOf = (name) => fileURLToPath(new URL(`../gpu/${name}.mjs`, import.meta.url));

/** The card is small, as a copy has to fit the real host. Its driver must never be misused. */
function deskWith(config = {}) {
  const desk = new Desk({ cards: [4] }).installDriver({ libraries: ["nvml", "cuda"] });
  desk.writeConfig({ sharing: { grace: "300ms", turn: "300ms" }, ...config });
  onTestFinished(() => {
    expect([...desk.events("ruined"), ...desk.events("call into a frozen process")]).toEqual([]);
  });
  return desk;
}

const computation = (desk, mib = gib(2)) => [
  process.execPath,
  programOf("compute"),
  ...["--mib", `${mib}`, "--until", join(desk.folder, "gates/done")],
];

/** Resolves to the workload's ID and its pid, once it holds its memory. */
async function start(desk, fields = {}, command = computation(desk)) {
  const earlier = desk.cards.allocations().map(({ pid }) => pid);
  const id = await desk.submit(command, { name: "train", vram: "3G", memory: "400M", ...fields });
  const isNew = ({ pid, mib }) => mib > 300 && !earlier.includes(pid);
  return { id, pid: (await until(() => desk.cards.allocations().find(isNew))).pid };
}

const park = (desk, id) => desk.api(`/workloads/${id}/park`, {});
const unpark = (desk, id) => desk.api(`/workloads/${id}/unpark`, {});
const stepsOf = (desk) => desk.events("checkpoint").map(({ step }) => step);
const childrenOf = (desk) => desk.events("checkpoint").flatMap(({ pid }) => (isAlive(pid) ? pid : []));

async function expectRightResult(desk, id, attempt = 1) {
  desk.cards.open("done");
  expect(await desk.ended(id)).toMatchObject({ reason: "completed", attempt });
  expect(childrenOf(desk)).toEqual([]);
}

test("a job makes way for a request and goes on, and every view shows it", async () => {
  const desk = await deskWith({ models: { chat: model(2) } }).serve();
  const { id } = await start(desk, { preemptible: true });
  const answer = await desk.stream("chat", { hold: "answered" });

  expect((await desk.cli("status")).stdout).toMatch(/train +parked +0 +- +3\.\d GiB +for \d+s, waits for 2/);
  expect(await desk.api(`/workloads/${id}/why`)).toMatchObject({
    code: "parked",
    message: expect.stringMatching(
      /^train was parked .* ago, to make room for chat \(2\)\. It needs 3 GiB on GPU 0 to return/,
    ),
  });
  const hoursOf = async () =>
    (await desk.api("/timeline?since=1m")).gpus[0].holders.find((one) => one.id === id);
  expect((await hoursOf())?.leased_mib.at(-1) ?? 0).toBeLessThan(gib(3));
  const metrics = await (await fetch(`${desk.url}/metrics`)).text();
  expect(metrics).toContain('hotdesk_workloads{kind="job",state="parked"} 1');
  expect(metrics).toContain('hotdesk_evictions_total{kind="job",model="",how="park"} 1');

  desk.cards.open("answered");
  await answer.rest;
  await desk.untilStates({ train: "running" });
  expect(stepsOf(desk)).toEqual(["lock", "checkpoint", "restore", "unlock"]);
  expect(desk.output).toMatch(/Parking train to make room.*train is parked.*train runs again/s);
  await expectRightResult(desk, id);
});

test("park frees the card, and unpark waits while foreign use or Ctrl-Z is in the way", async () => {
  const desk = await deskWith().serve();
  const { id, pid } = await start(desk);
  process.kill(pid, "SIGSTOP");
  expect((await park(desk, id)).error.message).toContain("it is frozen");
  process.kill(pid, "SIGCONT");
  expect((await desk.cli("park", "train")).stdout).toContain("It stays parked until `hotdesk unpark 1`.");
  expect(desk.cards.usedMib(uuidOf(0))).toBe(0);
  const leasedHours = async () => (await desk.api("/usage")).usage[0].gpu_hours_leased;
  const hoursWhenParked = await leasedHours();
  expect((await desk.cli("show", id)).stdout).not.toContain("It claimed");
  expect([hoursWhenParked > 0, await leasedHours()]).toEqual([true, hoursWhenParked]);

  desk.cards.update({ foreign: [{ mib: gib(2), pid: 4_000_000, name: "game" }] });
  process.kill(pid, "SIGSTOP");
  const unparking = desk.cli("unpark", id);
  const says = (text) =>
    eventually(async () => expect((await desk.api(`/workloads/${id}`)).message).toContain(text));
  await says("while it is frozen");
  process.kill(pid, "SIGCONT");
  await desk.api("/status?fresh=true");
  await says("Foreign use is in the way");
  desk.cards.update({ foreign: [] });
  expect(await unparking).toMatchObject({ code: 0, stdout: "train is running.\n" });
  await expectRightResult(desk, id);
});

test("what is known to break is not touched, and the refusal says which it was", async () => {
  const desk = await deskWith().serve();
  const small = computation(desk, 512);
  const refusalOf = async (fields, command = small, machine = {}, processes = 1) => {
    desk.cards.update(machine);
    const { id } = await start(desk, fields, command);
    await until(() => desk.cards.allocations().filter(({ mib }) => mib === 512).length === processes);
    const { status, error } = await park(desk, id);
    await desk.api(`/workloads/${id}/stop`, {});
    return `${status} ${error.message}`;
  };
  expect(await refusalOf({}, [...small, "--managed"])).toMatch(/^409 .*it uses managed memory/);
  expect(await refusalOf({ add_env: { WORLD_SIZE: "2" } })).toContain("one of several ranks");
  expect(await refusalOf({}, ["sh", "-c", '"$@" & "$@"', "sh", ...small], {}, 2)).toContain(
    "several of its processes",
  );
  const server = { pid: 4_000_000, name: "nvidia-cuda-mps-server", mib: 30 };
  expect(await refusalOf({}, small, { foreign: [server] })).toContain("under MPS");
  expect(stepsOf(desk)).toEqual([]);
});

test("the copy fits its cgroup, whose limit goes back down afterwards", async (context) => {
  const desk = deskWith();
  desk.cards.update({ cuda: { fillsCopy: true } });
  await serveWith(context, desk, { cgroups: true });
  const { id, pid } = await start(desk, { memory: "200M" }, computation(desk, 320));
  const [, name] = readFileSync(`/proc/${pid}/cgroup`, "utf8").match(/^\d+:memory:(.*)$/m) ?? [];
  if ((await desk.api(`/workloads/${id}`)).notes.length > 0) context.skip("memory cannot be limited here");
  const unified = readFileSync(`/proc/${pid}/cgroup`, "utf8").match(/^0::(.*)$/m)?.[1];
  const mountOf = (type) => readFileSync("/proc/self/mountinfo", "utf8").match(type).slice(1);
  const [root, mount] = mountOf(
    name ? /^\S+ \S+ \S+ (\S+) (\S+) .* cgroup .*memory/m : /^\S+ \S+ \S+ (\S+) (\S+) .* cgroup2 /m,
  );
  const file = join(
    mount,
    (name ?? unified).slice(root.length),
    name ? "memory.limit_in_bytes" : "memory.max",
  );
  const limitMib = () => Number(readFileSync(file, "utf8")) / 2 ** 20;

  const parked = await park(desk, id);
  expect([parked.used.memory_mib > 620, limitMib()]).toEqual([true, parked.claim.memory_mib]);
  await unpark(desk, id);
  await desk.untilStates({ train: "running" });
  expect(limitMib()).toBe(200);
  await expectRightResult(desk, id);
});

test("kill -9 during any call leaves the job running, or parked and able to return", async () => {
  const desk = await deskWith().serve();
  const { id } = await start(desk);
  const crashAt = async (step, request, finishesBeforeRestart) => {
    const [gate, count] = [`${step}-${finishesBeforeRestart}`, stepsOf(desk).length];
    desk.cards.update({ cuda: { hang: gate, hangAt: step } });
    request(desk, id).catch(() => undefined);
    await until(() => stepsOf(desk).slice(count).includes(step));
    await desk.crash();
    if (finishesBeforeRestart) desk.cards.open(gate);
    // A lock that no daemon follows up is undone.
    if (step === "lock") await until(() => stepsOf(desk).at(-1) === "unlock");
    const children = desk.events("cuInit").length;
    await desk.serveAgain();
    // The new daemon's child has started, and has to wait for the old one's call.
    await until(() => desk.events("cuInit").length > children);
    desk.cards.open(gate);
  };
  const isParked = () =>
    eventually(async () => expect((await desk.api(`/workloads/${id}`)).claim.vram_mib).toBe(0));
  await crashAt("lock", park, true);
  await isParked();
  await crashAt("restore", unpark, false);
  await desk.untilStates({ train: "running" });
  await crashAt("checkpoint", park, false);
  await isParked();
  await desk.crash();
  await desk.serveAgain();
  await crashAt("unlock", unpark, true);
  await desk.untilStates({ train: "running" });
  await expectRightResult(desk, id);
});

test("stop works during a call and while parked, and leaves no process", async () => {
  const desk = await deskWith().serve();
  for (const hangAt of ["lock", "checkpoint", "nothing", "restore"]) {
    const count = stepsOf(desk).length;
    desk.cards.update({ cuda: { hang: "never", hangAt } });
    const { id, pid } = await start(desk);
    const parking = park(desk, id);
    if (hangAt === "nothing" || hangAt === "restore") await parking;
    if (hangAt === "restore") await unpark(desk, id);
    await until(() => hangAt === "nothing" || stepsOf(desk).slice(count).includes(hangAt));
    await desk.api(`/workloads/${id}/stop`, {});
    await parking;
    expect([hangAt, isAlive(pid), childrenOf(desk), await desk.states()]).toEqual([hangAt, false, [], {}]);
  }
});

test("a declined or silent call leaves the job running, and after a failed restore it is queued again", async () => {
  const desk = await deskWith({ parking: { timeout: "3s" } }).serve();
  const { id } = await start(desk);
  desk.cards.update({ cuda: { statuses: { checkpoint: 801 } } });
  expect((await park(desk, id)).error.message).toContain("cannot checkpoint on this GPU or platform");
  desk.cards.update({ cuda: { hang: "never", hangAt: "lock" } });
  expect((await park(desk, id)).error.message).toContain("the driver did not answer within 3s");

  desk.cards.update({ cuda: { statuses: { restore: 1 } } });
  await park(desk, id);
  await unpark(desk, id);
  await until(async () => (await desk.api(`/workloads/${id}`)).attempt === 2);
  await desk.untilStates({ train: "running" });
  expect((await park(desk, id)).error.message).toContain("an earlier attempt was lost in parking");
  expect((await desk.cli("logs", id)).stdout).toMatch(
    /lost in parking: cuCheckpointProcessRestore.* without using a retry/,
  );
  await expectRightResult(desk, id, 2);
});

test("nothing is parked on a card that has changed memory in its rehearsal, until it passes", async () => {
  const desk = await deskWith().serve();
  const { id } = await start(desk, { vram: "1G" }, computation(desk, 512));
  const report = (result) =>
    desk.api("/doctor/gpu", {
      uuid: uuidOf(0),
      driver_version: "580.65.06",
      size_mib: 256,
      checks: ["placement", "attribution", "checkpoint", "restore", "release"].map((name) => ({
        name,
        result: name === "restore" ? result : "passed",
        message: "",
        took_ms: 1,
      })),
    });
  await report("failed");
  expect((await park(desk, id)).error.message).toContain(
    "its GPU failed the restore in `hotdesk doctor --gpu`",
  );
  await report("passed");
  expect((await park(desk, id)).state).toBe("parked");
});

test("a pause empties the card, and a shutdown brings back what it can and names the rest", async () => {
  const desk = await deskWith({ parking: { allJobs: true } }).serve();
  const { id } = await start(desk, { vram: "2500M" });
  const kept = await start(desk, { name: "kept", vram: "600M", park: false }, computation(desk, 310));
  expect((await desk.cli("pause")).stdout).toMatch(/Still on a paused GPU:\n {2}kept .* with --no-park\.\n$/);
  await desk.api(`/workloads/${kept.id}/stop`, {});
  expect(desk.cards.usedMib(uuidOf(0))).toBe(0);
  expect((await desk.cli("shutdown")).stdout).toContain("Still parked, until the daemon starts again: 1.");
  await desk.serveAgain();
  await park(desk, id);
  await desk.api("/resume", {});
  expect(await desk.api("/shutdown", {})).toMatchObject({ parked: [], unparked: [id] });
  await desk.exited;
  desk.cards.open("done");
  await until(() => desk.cards.usedMib(uuidOf(0)) === 0);
  await desk.serveAgain();
  await expectRightResult(desk, id);
});

test("replace asks whether to park, and Ctrl-C ends a foreground job that is parked", async (context) => {
  const desk = await deskWith({ models: { chat: model(2, { pinned: true }) } }).serve();
  const script = needProgram(context, "script");
  const job = desk.terminal(
    script,
    `hotdesk run --name train --vram 3G --cpus 0 -- ${computation(desk).join(" ")}`,
  );
  await job.sees(/"pid"/);
  const load = desk.terminal(script, "hotdesk load chat --on-conflict replace");
  await load.sees("Park the job train (1), to continue once the GPU is free?");
  load.type("y\n");
  await job.sees(/train was parked .* to make room for chat/);
  expect(await load.exited).toBe(0);
  job.type("\x03");
  await desk.untilStates({ chat: "running" });
});

test("an idle session is parked for a job, and extend brings it back", async () => {
  const desk = await deskWith({ sessions: { idleWhenWanted: "1s", warn: "0s" } }).serve();
  const hold = [process.execPath, programOf("hold"), "--mib", `${gib(2)}`];
  const session = await start(desk, { kind: "session", name: "notebook" }, hold);
  const { id } = await start(desk, { park: true });
  expect([await desk.states(), isAlive(session.pid)]).toEqual([
    { notebook: "parked", train: "running" },
    true,
  ]);
  await desk.api(`/workloads/${session.id}/extend`, { by: "1h" });
  await desk.untilStates({ notebook: "running", train: "parked" });
  await desk.api(`/workloads/${session.id}/stop`, {});
  await expectRightResult(desk, id);
});

test("a model with `sleep: true` and no sleep of its own is parked, and answers from the same process", async () => {
  const cmd = `"${process.execPath}" "${programOf("hold")}" --mib ${gib(2)} --port \${PORT}`;
  const desk = await deskWith({
    models: { coder: { cmd, vram: "3G", sleep: true }, chat: model(2) },
  }).serve();
  const { pid } = await desk.chat("coder");
  await desk.chat("chat");
  expect(await desk.states()).toEqual({ coder: "sleeping", chat: "running" });
  await desk.crash();
  await desk.serveAgain();
  expect(await desk.chat("coder")).toMatchObject({ status: 200, pid });
});

test("on a system-wide daemon the calls are made as the job's user, and no other user may park it", async (context) => {
  const lab = await labOn(context, deskWith());
  await lab.open();
  const { LD_LIBRARY_PATH } = lab.env;
  const id = await lab.ana.submit(computation(lab), {
    vram: "3G",
    memory: "400M",
    add_env: { LD_LIBRARY_PATH },
  });
  await until(() => lab.cards.usedMib(uuidOf(0)) > gib(2));
  expect((await park(lab.bo, id)).status).toBe(403);
  expect((await park(lab.cy, id)).state).toBe("parked");
  await unpark(lab.ana, id);
  await expectRightResult(lab, id);
  expect(new Set(lab.events("checkpoint").map(({ uid }) => uid))).toEqual(new Set([UIDS.ana]));
});

test("a fleet job is parked on its host, and its origin shows that and counts only the time that it ran", async (context) => {
  const valkey = await startValkey(context);
  const origin = await (await enlist(valkey, "origin", { cards: [] })).serve();
  const box = await (await enlist(valkey, "box", {}, deskWith())).serve();
  await sees(origin, ["box", "origin"]);
  const fields = { name: "train", vram: "3G", memory: "400M", host: "box", cwd: box.folder, env: box.env };
  const id = await origin.submit(computation(box), fields);
  await until(() => box.cards.allocations().some(({ mib }) => mib > 300));
  await shows(origin, id, { state: "running" });

  expect((await park(origin, id)).error.message).toContain("is on box");
  const parkedAtMs = Date.parse((await park(box, id)).parked_at);
  await shows(origin, id, { state: "parked", awaits_unpark: true });
  await until(() => Date.now() > parkedAtMs + 1500);
  await unpark(box, id);
  await shows(origin, id, { state: "running", parked_at: null });

  box.cards.open("done");
  expect(await origin.ended(id)).toMatchObject({ reason: "completed", attempt: 1 });
  const ranOn = async (desk, name) => (await desk.api(`/workloads/${name}`)).attempts[0].ran_seconds;
  expect(await ranOn(origin, id)).toBeCloseTo(await ranOn(box, "1"), 0);
});
