import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CLI, Desk, eventually, job, startDesk, until } from "../rig/desk.js";

const budget = { cpus: 8, memory: "32G" };
const quoted = (argv) => argv.map((word) => `"${word}"`).join(" ");
const run = (flags, argv) => `"${process.execPath}" "${CLI}" run ${flags} -- ${quoted(argv)}`;
const envOf = async (desk, name) => (await until(() => desk.events("start", name)[0])).env;

/** Runs these commands at once inside one job. */
const inside = (desk, size, commands) =>
  desk.submit(["sh", "-c", `${commands.map((command) => `${command} &`).join(" ")} wait`], {
    name: "outer",
    ...size,
  });

test("runs inside a lease take turns in it, through a restart of the daemon, and all complete", async () => {
  const desk = await startDesk({ cards: [9], budget });
  const names = ["a", "b", "c", "d"];
  await inside(
    desk,
    { vram: "8G" },
    names.map((name) => run("--vram 8G", job(name, 8))),
  );
  await eventually(() =>
    expect(desk.read("home/logs/tasks/1.log").match(/Waiting until enough of it is free/g)).toHaveLength(3),
  );
  await desk.crash();
  await desk.serveAgain();
  for (let count = 1; count <= 4; count++) {
    await until(() => desk.starts().length >= count);
    expect(desk.starts()).toHaveLength(count);
    desk.cards.open(desk.starts().at(-1));
  }
  expect((await desk.ended("1")).reason).toBe("completed");
  expect(desk.read("home/logs/tasks/1.log").match(/: done/g)).toHaveLength(4);
});

test("runs inside a lease of two cards get a card, limits and a port each", async () => {
  const desk = await startDesk({ cards: [24, 24], budget });
  await inside(desk, { gpus: 2, vram: "20G" }, [
    run("--vram 12G", job("a", 12)),
    run("--vram 12G", job("b", 12)),
  ]);
  const [a, b] = [await envOf(desk, "a"), await envOf(desk, "b")];
  expect([a.CUDA_VISIBLE_DEVICES, b.CUDA_VISIBLE_DEVICES].sort()).toEqual(["0", "1"]);
  expect([a.HOTDESK_VRAM_MIB, a.XLA_PYTHON_CLIENT_MEM_FRACTION]).toEqual(["12288", "0.479"]);
  expect(a.PET_MASTER_PORT).not.toBe(b.PET_MASTER_PORT);
});

test("a run inside a run does not wait for itself", async () => {
  const desk = await startDesk({ budget });
  desk.cards.open("a");
  const inner = [process.execPath, CLI, "run", "--vram", "8G", "--", ...job("a", 8)];
  await inside(desk, { vram: "8G" }, [run("--vram 8G", inner)]);
  await desk.ended("1");
  expect(desk.read("home/logs/tasks/1.log")).toBe("a: working\na: done\n");
});

test("a run whose client is killed keeps its share until its command has gone", async () => {
  const desk = await startDesk({ cards: [9], budget });
  const script = `${run("--vram 8G", job("a", 8))} & until [ -e gates/kill ]; do sleep 0.05; done
    kill -9 $!; ${run("--vram 8G", job("b", 8))}`;
  await desk.submit(["sh", "-c", script], { vram: "8G", cwd: desk.folder });
  await envOf(desk, "a");
  desk.cards.open("kill");
  await eventually(() =>
    expect(desk.read("home/logs/tasks/1.log")).toContain("Waiting until enough of it is free"),
  );
  for (const name of ["a", "b"]) desk.cards.open(name);
  expect((await desk.ended("1")).reason).toBe("completed");
});

test("what a run has left in the background keeps its share", async () => {
  const desk = await startDesk({ cards: [9], budget });
  const script = `${run("--vram 8G", ["sh", "-c", "\\$0 \\$@ &", ...job("a", 8)])}; ${run("--vram 8G", job("b", 8))}`;
  await desk.submit(["sh", "-c", script], { vram: "8G" });
  await envOf(desk, "a");
  await eventually(() =>
    expect(desk.read("home/logs/tasks/1.log")).toContain("Waiting until enough of it is free"),
  );
  for (const name of ["a", "b"]) desk.cards.open(name);
  expect((await desk.ended("1")).reason).toBe("completed");
});

/** A second personal daemon, on the same cards. */
async function neighbourOf(desk) {
  const other = new Desk({ cards: [] });
  const { PATH, RIG_FOLDER, HOTDESK_RUNTIME_DIR } = desk.env;
  Object.assign(other.env, { PATH, RIG_FOLDER, HOTDESK_RUNTIME_DIR });
  other.writeConfig({ budget });
  return other.serve();
}

test("two daemons do not both grant the same room to jobs that have yet to allocate it", async () => {
  const first = await startDesk({ budget });
  const desks = [first, await neighbourOf(first)];
  await Promise.all(desks.map((desk, nth) => desk.submit(job(`job${nth}`), { name: "train", vram: "16G" })));
  const whys = await Promise.all(desks.map((desk) => desk.api("/workloads/1/why")));
  const waiting = whys.findIndex(({ code }) => code === "foreign_use");
  expect(whys[waiting]?.message).toMatch(
    /16 GiB in foreign use by workloads of another hotdesk daemon \(user \S+\)/,
  );
  expect(whys[1 - waiting].code).toMatch(/starting|running/);
  first.cards.open(`job${1 - waiting}`);
  await desks[waiting].untilStates({ train: "running" });
});

test("what another daemon's job has allocated is not counted twice", async () => {
  const first = await startDesk({ budget });
  const second = await neighbourOf(first);
  await first.submit(job("a", 10), { vram: "16G" });
  await envOf(first, "a");
  await second.submit(job("b", 6), { name: "b", vram: "6G" });
  await second.untilStates({ b: "running" });
  await eventually(async () => expect((await second.api("/status")).gpus[0].foreign_mib).toBe(16 * 1024));
});

test("a dead daemon's grants outlast a restart, and then lapse", async () => {
  const first = await startDesk({ budget });
  const second = await neighbourOf(first);
  await first.submit(job("a"), { vram: "16G" });
  await envOf(first, "a");
  await first.crash();
  await second.submit(job("b"), { name: "b", vram: "16G" });
  expect((await second.api("/workloads/1/why")).code).toBe("foreign_use");
  const folder = first.env.HOTDESK_RUNTIME_DIR;
  const file = join(
    folder,
    readdirSync(folder).find((name) => name.endsWith(".grants")),
  );
  const grants = JSON.parse(readFileSync(file, "utf8"));
  writeFileSync(join(folder, "hotdesk-junk.grants"), '{"grants": 7');
  writeFileSync(file, JSON.stringify({ ...grants, writtenAtMs: grants.writtenAtMs - 31_000 }));
  await second.untilStates({ b: "running" });
  first.cards.open("a");
  await until(() => first.survivors("a").length === 0);
});

test("frameworks are told a job's share, unless its user has told them something", async () => {
  const desk = await startDesk({ cards: [24, 24, 24], budget });
  const limitsOf = async (name, fields) => {
    await desk.submit(job(name), fields);
    const entries = Object.entries(await envOf(desk, name));
    return Object.fromEntries(entries.filter(([key]) => /^(XLA|TF|PYTORCH|CUPY)_/.test(key)));
  };
  expect(await limitsOf("share", { vram: "8G" })).toEqual({
    XLA_PYTHON_CLIENT_MEM_FRACTION: "0.312",
    XLA_PYTHON_CLIENT_PREALLOCATE: "false",
    TF_FORCE_GPU_ALLOW_GROWTH: "true",
    PYTORCH_ALLOC_CONF: "per_process_memory_fraction:0.312",
    CUPY_GPU_MEMORY_LIMIT: `${7.5 * 2 ** 30}`,
  });
  const own = {
    XLA_CLIENT_MEM_FRACTION: ".1",
    XLA_PYTHON_CLIENT_PREALLOCATE: "true",
    TF_FORCE_GPU_ALLOW_GROWTH: "false",
    PYTORCH_CUDA_ALLOC_CONF: "expandable_segments:True",
    CUPY_GPU_MEMORY_LIMIT: "10%",
  };
  expect(await limitsOf("own", { vram: "8G", add_env: own })).toEqual(own);
  // It was submitted from within the first, whose limits are not its user's choice.
  const env = await envOf(desk, "share");
  expect(await limitsOf("whole", { gpus: 1, env })).toEqual({});
  expect((await envOf(desk, "whole")).MASTER_PORT).not.toBe(env.MASTER_PORT);
});

test("each job has a port of its own where torchrun looks for it", async () => {
  const desk = await startDesk({ budget });
  await desk.submit(job("gpu"), { vram: "2G" });
  await desk.submit(job("cpu"));
  await desk.submit(job("own"), { vram: "2G", add_env: { MASTER_PORT: "1234" } });
  const [gpu, cpu, own] = [await envOf(desk, "gpu"), await envOf(desk, "cpu"), await envOf(desk, "own")];
  expect([gpu.PET_MASTER_PORT, own.PET_MASTER_PORT]).toEqual([gpu.MASTER_PORT, "1234"]);
  expect(cpu.PET_MASTER_PORT).toMatch(/^\d{5}$/);
  expect(cpu.PET_MASTER_PORT).not.toBe(gpu.PET_MASTER_PORT);
});

test("submit says so when a whole card will be less than that", async () => {
  const desk = await startDesk({ budget, gpus: { modelRoom: { 0: "12G" } } });
  const { stderr } = await desk.cli("submit", "--name", "train", "--gpus", "1", "--", ...job("train"));
  expect(stderr).toMatch(/train gets (at most )?11.7 GiB of GPU 0, and not the whole GPU/);
  expect((await envOf(desk, "train")).XLA_PYTHON_CLIENT_MEM_FRACTION).toBe("0.464");
});
