// The first guide, from an empty home folder, with stand-ins for the driver, the hub and llama-server.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { CLI, Desk, eventually } from "../rig/desk.js";
import { writeSparseGguf } from "../rig/gguf.mjs";
import { startHub } from "../rig/hub.js";
import { needProgram } from "../rig/needs.js";
import { blocksOf } from "./manual.js";

test("the home guide leads to a job that is parked for a chat request, and goes on", async (context) => {
  needProgram(context, "cc");
  const desk = new Desk({ cards: [4] }).installDriver({ libraries: ["nvml", "cuda"] });
  const weights = readFileSync(writeSparseGguf(join(desk.folder, "source/m.gguf"), 2 ** -9));
  const hub = await startHub({ "ggml-org/gemma-3-1b-it-GGUF": { "gemma-3-1b-it-Q8_0.gguf": weights } });
  Object.assign(desk.env, hub.env);
  desk.installEngine("llama-server");
  desk.install("hotdesk", `exec "${process.execPath}" "${CLI}" "$@"`);
  desk.install("curl", `exec "${needProgram(context, "curl")}" --fail-with-body "$@"`);
  desk.install("python3", `exec "${needProgram(context, "python3")}" "$@"`);

  const blocks = blocksOf("docs/guide-home.md", "sh");
  const options = {
    cwd: desk.folder,
    env: { ...desk.env, PATH: [desk.env.PATH, "/usr/bin", "/bin"].join(delimiter) },
  };
  const run = async (block) => {
    const script = block.replaceAll("http://127.0.0.1:3375", desk.url);
    return (await promisify(execFile)("bash", ["-ec", script], options)).stdout;
  };
  const runNext = () => run(blocks.shift());
  const stepsIn = (log) => [...log.matchAll(/step (\d+)/g)].map(([, step]) => Number(step));

  expect(blocks.shift()).toMatch(/^npm ci/);
  await runNext();
  expect(await runNext()).toContain("until idle for 30m");
  expect(blocks.shift()).toBe("hotdesk serve\n");
  await desk.serve(["--listen", "127.0.0.1:0"]);
  await runNext();
  expect(await runNext()).toMatch(/model .* running/);
  // The rehearsal has tests of its own, and is slow.
  expect(blocks.shift()).toBe("hotdesk doctor --gpu\n");
  await runNext();
  expect(await runNext()).toContain("which is idle");
  await runNext();
  const printLog = blocks.shift();
  await eventually(async () => expect(await run(printLog)).toContain("step 1"));

  expect(await runNext()).toMatch(/train +parked/);
  const stepsWhenParked = stepsIn(await run(printLog));
  // The reader waits a minute for this.
  await desk.cli("stop", "chat");
  const printLogAgain = blocks.shift();
  await eventually(async () => {
    const steps = stepsIn(await run(printLogAgain));
    expect(steps[stepsWhenParked.length]).toBe(stepsWhenParked.length + 1);
  });
  expect(await runNext()).toBe("train is gone.\nhotdesk has shut down.\n");
  expect(blocks).toEqual([]);
});
