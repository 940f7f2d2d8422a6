// Real runtimes, behind a proxy that edits, delays or drops some of what passes.
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { eventually, until } from "../rig/desk.js";
import { deskFor, interpose, RUNTIMES, relay } from "../rig/runtimes.js";

const isCreate = ({ url }) => url.includes("/containers/create");

describe.for(RUNTIMES)("in %s", (driver) => {
  test("a kill for memory that the runtime has missed is still known as one", async (context) => {
    const desk = await deskFor(context, driver);
    await interpose(desk, { inspected: (json) => json.replace('"OOMKilled":true', '"OOMKilled":false') });
    await desk.serve();
    const id = await desk.submit(["tail", "/dev/zero"], { ...desk.fields, memory: "32M" });
    expect(await desk.ended(id)).toMatchObject({ reason: "oom_killed" });
  });

  test("a container that is being removed does not come back as a stray", async (context) => {
    const desk = await deskFor(context, driver);
    const removals = [];
    await interpose(desk, { hold: ({ method }, pass) => method === "DELETE" && removals.push(pass) });
    await desk.serve();
    const id = await desk.submit(["true"], desk.fields);
    await until(() => removals.length > 0);
    await desk.crash();
    let isRemoved = false;
    desk.proxy.listed = (json) =>
      JSON.stringify(JSON.parse(json).map((row) => ({ ...row, State: "removing" })));
    // Only a daemon that takes it for over asks to remove it.
    desk.proxy.hold = ({ method, url }) => {
      isRemoved ||= method === "DELETE" && !url.includes("force");
    };
    await desk.serveAgain();
    const ids = async (path) => (await desk.api(path)).workloads.map((one) => one.id);
    await until(() => isRemoved || desk.output.includes("with no record"));
    expect([await ids("/status"), await ids("/history")]).toEqual([[], [id]]);
  });

  test("a start that lands after the daemon's death does not run the job twice", async (context) => {
    const desk = await deskFor(context, driver);
    let late;
    const hold = ({ url }, pass) => {
      if (url.endsWith("/start")) late ??= pass;
      return late === pass;
    };
    await interpose(desk, { hold });
    await desk.serve();
    const id = await desk.submit(["sh", "-c", "echo ran >>runs"], desk.fields);
    await until(() => late);
    await desk.crash();
    // It lands just before the first container is removed.
    let landing;
    desk.proxy.hold = ({ method }, pass) => {
      if (method !== "DELETE") return false;
      landing ??= late({ mute: true });
      return landing.then(() => pass());
    };
    await desk.serveAgain();
    expect(await desk.ended(id)).toMatchObject({ reason: "completed", attempt: 2 });
    await eventually(async () => expect(await desk.runtime.containers()).toEqual([]));
    expect(desk.read("work/runs")).toBe("ran\n");
  });

  test("run says that its line to the container broke, and mends it", async (context) => {
    const desk = await deskFor(context, driver);
    const breakLines = await relay(desk);
    await desk.serve();
    const script = "until [ -e go ]; do echo tick; sleep 0.1; done; echo end; exit 3";
    const run = desk.cli("run", ...desk.flags, "--", "sh", "-c", script);
    await once(run.child.stdout, "data");
    breakLines();
    await new Promise((said) =>
      run.child.stderr.on("data", (text) => /connection to its container was lost/.test(text) && said()),
    );
    await once(run.child.stdout, "data");
    writeFileSync(join(desk.folder, "go"), "");
    expect(await run).toMatchObject({ code: 3, stdout: expect.stringMatching(/tick\nend\n$/) });
  });

  test("a job can be stopped while its container is being made, and that is cleared away", async (context) => {
    const desk = await deskFor(context, driver);
    let isMade = false;
    await interpose(desk, {
      hold: (asked, pass) => isCreate(asked) && pass({ mute: true }).then(() => (isMade = true)),
    });
    await desk.serve();
    const id = await desk.submit(["touch", "ran"], desk.fields);
    await until(() => isMade);
    expect(await desk.json("show", id)).toMatchObject({ state: "starting" });
    expect(await desk.cli("stop", id)).toMatchObject({ code: 0 });
    await eventually(async () => expect(await desk.runtime.containers()).toEqual([]));
    expect(existsSync(join(desk.work, "ran"))).toBe(false);
  });
});

test("a runtime that breaks off every launch, and every pull, fails the job and not the daemon", async (context) => {
  const desk = await deskFor(context, "docker");
  const hold = ({ url, socket }, _, answer) => {
    if (url.includes("/images/create"))
      return answer.write('{"error": "no route"}\n', () => socket.destroy()) || true;
    return isCreate({ url }) && socket.destroy();
  };
  await interpose(desk, { hold });
  await desk.serve();
  expect(await desk.ended(await desk.submit(["true"], desk.fields))).toMatchObject({
    reason: "launch_failed",
    attempt: 3,
  });
  const pulled = await desk.ended(
    await desk.submit(["true"], { ...desk.fields, image: "127.0.0.1:1/absent" }),
  );
  expect(pulled).toMatchObject({ reason: "launch_failed", message: expect.stringContaining("no route") });
});

test("an auto budget shrinks to a smaller runtime while that is in use", async (context) => {
  const desk = await deskFor(context, "docker");
  await interpose(desk, { info: () => ({ NCPU: 1, MemTotal: 3 * 2 ** 30 }) });
  await desk.serve();
  const budgetMib = async () => (await desk.api("/status")).budget.memory_mib;
  const hostMib = await budgetMib();
  await expect(desk.submit(["true"], { ...desk.fields, memory: "3G" })).rejects.toThrow(
    /at most 2 GiB of host memory and 1 CPU/,
  );
  const id = await desk.submit(["sleep", "600"], desk.fields);
  expect((await desk.cli("doctor")).stdout).toContain("budget.memory is 2 GiB: what docker has (3 GiB)");
  await desk.cli("stop", id);
  await until(async () => (await budgetMib()) === hostMib);
});

test("a runtime that refuses a CPU count is read again", async (context) => {
  const desk = await deskFor(context, "docker", { budget: { cpus: 2000 } });
  let readings = 0;
  await interpose(desk, { info: () => (readings++ === 0 ? { NCPU: 2000 } : {}) });
  await desk.serve();
  expect(await desk.ended(await desk.submit(["true"], { ...desk.fields, cpus: 2000 }))).toMatchObject({
    reason: "completed",
  });
  expect(readings).toBe(2);
});

test("doctor still checks the disk of a runtime that has stopped answering", async (context) => {
  const desk = await deskFor(context, "docker");
  await interpose(desk, {});
  await desk.serve();
  expect((await desk.cli("doctor")).stdout).toMatch(/docker \S+ answers at/);
  desk.proxy.hold = (_asked, _pass, answer) => answer.destroy();
  const { stdout } = await desk.cli("doctor");
  expect(stdout).toContain("docker does not answer");
  expect(stdout).toContain("docker's images");
});

test("a runtime that cannot set a limit says so in the record and in doctor, and the job runs", async (context) => {
  const desk = await deskFor(context, "docker");
  await interpose(desk, { info: () => ({ MemoryLimit: false }) });
  await desk.serve();
  const { reason, notes } = await desk.ended(await desk.submit(["true"], desk.fields));
  expect([reason, notes]).toEqual([
    "completed",
    [expect.stringMatching(/memory is counted, but not enforced/)],
  ]);
  expect((await desk.cli("doctor")).stdout).toContain("--memory is not enforced: docker cannot");
});
