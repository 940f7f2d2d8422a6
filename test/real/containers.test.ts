// What only containers have, on real Docker and real Podman.
import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { cdiSpecs } from "../../src/hardware/nvidia/cdi.js";
import { databaseOf, skipTime } from "../rig/database.js";
import { eventually, gib, makeTinyGguf, model, until, uuidOf } from "../rig/desk.js";
import { asNobody, needProgram } from "../rig/needs.js";
import { commandOf, pidsOf } from "../rig/processes.js";
import { startRegistry } from "../rig/registry.js";
import { deskFor, IMAGE, RUNTIMES } from "../rig/runtimes.js";

const sleeper = (desk, fields) =>
  desk.submit(["sleep", "600"], { ...desk.fields, env: { RIG_FOLDER: desk.folder }, ...fields });
const pidOfSleeper = (desk, id) =>
  until(() => pidsOf(desk, id).find((pid) => commandOf(pid) === "sleep 600"));

describe.for(RUNTIMES)("in %s", (driver) => {
  const serve = async (context, config) => (await deskFor(context, driver, config)).serve();
  const run = (desk, flags, script) => desk.cli("run", ...desk.flags, ...flags, "--", "sh", "-c", script);

  test("a container has its mounts, folder, shared memory and --env, and not the caller's environment", async (context) => {
    const desk = await serve(context);
    fs.mkdirSync(join(desk.folder, "my, dàta"));
    fs.writeFileSync(join(desk.folder, "my, dàta/rows"), "3 rows");
    const flags = [
      "--mount",
      "my, dàta:/data:ro",
      "--workdir",
      "/data",
      "--shm-size",
      "96M",
      "--env",
      "A=b $c",
    ];
    const script =
      'cat rows; echo; touch rows 2>/dev/null || echo read-only; df -m /dev/shm | grep -o " 96 " | head -1; echo "$A/$RIG_FOLDER/$NVIDIA_VISIBLE_DEVICES"';
    expect((await run(desk, flags, script)).stdout).toBe("3 rows\nread-only\n 96 \nb $c//void\n");
    expect((await run(desk, ["--mount", "/no/such"], "true")).stderr).toContain(
      "There is no /no/such to mount",
    );
  });

  test("its main program gets SIGTERM and --signal though it runs below a shell, and has its workers", async (context) => {
    const desk = await serve(context);
    const main = `trap "echo warned" USR1; sleep 600 & trap "sleep 0.3; kill -0 $! && echo saved; exit" TERM; echo ready; while :; do wait; done`;
    const untilLogged = (id, word) =>
      eventually(() => expect(desk.read(`home/logs/tasks/${id}.log`)).toContain(word));
    const start = async (fields) => {
      const id = await desk.submit(["sh", "-c", `sh -c '${main}'; true`], { ...desk.fields, ...fields });
      await untilLogged(id, "ready");
      return id;
    };
    const stopAndSave = async (id) => {
      await desk.cli("stop", id);
      expect((await desk.cli("logs", id)).stdout).toContain("saved\n");
    };
    await stopAndSave(await start());

    // A signal that was due a few seconds after the grant could come before a slow container has set its trap.
    const id = await start({ time: "1h", signal: "USR1@30m" });
    await desk.crash();
    skipTime(databaseOf(desk), 30 * 60_000);
    await desk.serveAgain();
    await untilLogged(id, "warned");
    await stopAndSave(id);
  });

  test("its files are the submitter's", async (context) => {
    const desk = await deskFor(context, driver);
    fs.chmodSync(desk.runtime.folder, 0o711);
    fs.chmodSync(desk.runtime.socket, 0o666);
    await desk.serve([], asNobody(context, desk));
    const id = await desk.submit(["sh", "-c", "touch made $HOME/too"], desk.fields);
    expect(await desk.ended(id)).toMatchObject({ reason: "completed" });
    expect(fs.statSync(join(desk.work, "made"))).toMatchObject({ uid: 65534, gid: 65534 });
  });

  test("only the leased card is passed in, and what it takes there is its own", async (context) => {
    const desk = await serve(context, { cards: [24, 24] });
    const { stdout } = await run(
      desk,
      ["--device", "1", "--vram", "4G"],
      "env | grep -e ^CUDA_VISIBLE -e HAS_CARD | sort",
    );
    if (driver === "podman") expect(stdout).toBe("CUDA_VISIBLE_DEVICES=0\nHAS_CARD_1=yes\n");
    else {
      expect(stdout).toBe("CUDA_VISIBLE_DEVICES=0\n");
      expect(fs.readFileSync(join(desk.runtime.folder, "hook.log"), "utf8")).toBe(
        `NVIDIA_VISIBLE_DEVICES=${uuidOf(1)}\n`,
      );
    }
    const id = await sleeper(desk, { device: ["1"], vram: "4G" });
    desk.cards.update({
      foreign: [{ gpu: 1, mib: gib(6), pid: await pidOfSleeper(desk, id), name: "sleep" }],
    });
    await eventually(async () =>
      expect((await desk.api("/status")).gpus[1]).toMatchObject({ leased_mib: gib(6), foreign_mib: 0 }),
    );
  });

  test("a missing image is pulled, with progress, before any lease or eviction", async (context) => {
    const desk = await serve(context, { cards: [24], sharing: { grace: 0 }, models: { chat: model(20) } });
    const { host, release } = await startRegistry(desk.runtime.layer);
    await desk.load("chat");
    const id = await desk.submit([], { ...desk.fields, image: `${host}/tool`, vram: "16G" });
    await eventually(async () =>
      expect((await desk.untilWhy(id, "pulling")).message).toMatch(/\d MiB of \d MiB/),
    );
    expect(await desk.states()).toEqual({ chat: "running", tool: "queued" });
    release();
    expect(await desk.ended(id)).toMatchObject({ reason: "completed" });
    expect((await desk.cli("logs", id)).stdout).toBe("entered by default\n");

    const said = async (...args) =>
      (await desk.cli("run", "--driver", driver, "--image", `${host}/tool`, ...args)).stdout;
    expect(await said("--", "given")).toBe("entered given\n");
    expect(await said("--", "echo", "once")).toBe("once\n");
    expect(await said("--entrypoint", "", "--", "basename", "/a/b")).toBe("b\n");

    await desk.load("chat");
    const failed = await desk.cli("run", "--driver", driver, "--image", `${host}/typo`, "--vram", "16G");
    expect(failed).toMatchObject({ code: 125, stderr: expect.stringContaining("could not be pulled") });
    expect(await desk.states()).toEqual({ chat: "running" });
  });

  test("doctor tells of the runtime, its images, its quota and what it lacks for a card", async (context) => {
    const desk = await deskFor(context, driver, { cards: [24], budget: { cpus: 1 } });
    await desk.serve();
    const { stdout } = await desk.cli("doctor");
    expect(stdout).toMatch(
      new RegExp(`ok +${driver} [\\d.]+\\S* answers at \\S*${basename(desk.runtime.socket)}`),
    );
    expect(stdout).toMatch(`${driver}'s images`);
    expect(stdout).toMatch(new RegExp(`CPU quota.*${driver}|${driver} .*CPU budget`));
    const hasToolkit = cdiSpecs().includes("nvidia.com/gpu");
    expect(stdout.includes(`${driver} has no way to pass an NVIDIA GPU`)).toBe(!hasToolkit);
  });

  test("a container with no record goes on the ledger by its labels, and another daemon's is left alone", async (context) => {
    const [desk, other] = [await serve(context, { cards: [24] }), await serve(context)];
    const [ours, theirs] = [
      await sleeper(desk, { name: "train", vram: "16G", cpus: 0.5 }),
      await sleeper(other),
    ];
    const pids = [await pidOfSleeper(desk, ours), await pidOfSleeper(other, theirs)];
    await desk.crash();
    fs.rmSync(desk.home, { recursive: true });
    expect((await desk.json("doctor")).findings).toContainEqual(
      expect.objectContaining({
        area: "leftovers",
        message: expect.stringMatching(/container hotdesk-.* hotdesk has no record/),
      }),
    );

    await desk.serveAgain();
    const claim = { gpus: 1, vram_mib: gib(16), memory_mib: 100, cpus: 0.5 };
    expect((await desk.api("/status")).workloads).toMatchObject([{ name: "train", driver, claim }]);
    const next = await desk.submit(["sleep", "0"], { vram: "16G" });
    await desk.untilWhy(next, "gpu_lease_conflict");
    await desk.cli("stop", "train");
    expect(await desk.ended(next)).toMatchObject({ reason: "completed" });
    expect(pids.map(commandOf)).toEqual(["", "sleep 600"]);
  });

  test("a runtime that does not answer blocks only its own work, which stays counted", async (context) => {
    const desk = await serve(context);
    const held = await sleeper(desk, { name: "held" });
    await pidOfSleeper(desk, held);
    await desk.untilStates({ held: "running" });
    desk.runtime.process.kill("SIGSTOP");
    try {
      await desk.crash();
      await desk.serveAgain();
      expect(await desk.ended(await desk.submit(["sleep", "0"]))).toMatchObject({ reason: "completed" });
      const waiting = await desk.submit(["true"], desk.fields);
      expect((await desk.untilWhy(waiting, "runtime_unavailable")).message).toContain(
        `${driver} does not answer`,
      );
      expect((await desk.api(`/workloads/${held}/why`)).message).toContain("held is assumed to be running");
      expect(await desk.api("/status")).toMatchObject({
        budget: { leased_memory_mib: 100 },
        runtime_errors: [expect.any(String)],
      });
    } finally {
      desk.runtime.process.kill("SIGCONT");
    }
    await desk.untilStates({ held: "running" });
    expect((await desk.api("/history")).workloads.map(({ reason }) => reason)).toEqual([
      "completed",
      "completed",
    ]);
  });

  test("an engine's model is served from an image, adopted, and stopped", async (context) => {
    const program = fs.realpathSync(needProgram(context, "llama-server"));
    const desk = await deskFor(context, driver);
    makeTinyGguf(join(desk.work, "tiny.gguf"));
    const libraries = [dirname(dirname(program)), "/lib", "/lib64", "/usr/lib"].filter(fs.existsSync);
    const tiny = { engine: "llama.cpp", model: "work/tiny.gguf", context: 256, program, memory: "1G" };
    desk.writeConfig({
      models: { tiny: { ...tiny, image: IMAGE, driver, mounts: libraries.map((path) => `${path}:ro`) } },
    });
    await desk.serve();
    const ask = () => desk.chat("tiny", { messages: [{ role: "user", content: "Hi" }], max_tokens: 2 });
    expect(await ask()).toMatchObject({ status: 200 });
    await desk.crash();
    await desk.serveAgain();
    expect(await ask()).toMatchObject({ status: 200 });
    expect(await desk.json("show", "tiny")).toMatchObject({ id: "1", driver, image: IMAGE });
    await desk.cli("stop", "tiny");
    await eventually(async () => expect(await desk.runtime.containers()).toEqual([]));
  });

  test("one whose processes the daemon cannot see is measured and ended through its runtime", async (context) => {
    const desk = await deskFor(context, driver);
    await desk.serve([], [needProgram(context, "unshare"), "--pid", "--kill-child", "--mount-proc"]);
    const script = "x=0123456789; while [ ${#x} -lt 20000000 ]; do x=$x$x; done; sleep 600; echo $x";
    const id = await desk.submit(["sh", "-c", script], {
      ...desk.fields,
      memory: "200M",
      env: { RIG_FOLDER: desk.folder },
    });
    await eventually(async () =>
      expect((await desk.api("/status")).workloads[0].used.memory_mib).toBeGreaterThan(19),
    );
    await desk.cli("stop", id);
    expect(pidsOf(desk, id)).toEqual([]);
  });
});
