import { execFile } from "node:child_process";
import { statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { Desk } from "../rig/desk.js";
import { needProgram } from "../rig/needs.js";

const run = promisify(execFile);

test("the packed GPU tests pass on the stand-in driver, with no Node and no PATH but nvidia-smi's", async (context) => {
  needProgram(context, "cc");
  const desk = new Desk({ cards: [8, 24] }).installDriver({ libraries: ["nvml", "cuda"] });
  const archive = join(desk.folder, "tests.tar.gz");
  await run(process.execPath, [fileURLToPath(new URL("../gpu/pack.mjs", import.meta.url)), archive]);
  expect(statSync(archive).size).toBeLessThan(60 * 2 ** 20);
  await run("tar", ["xzf", archive], { cwd: desk.folder });

  const { PATH, LD_LIBRARY_PATH, RIG_FOLDER, HOTDESK_RUNTIME_DIR, HOTDESK_ROOTFS } = desk.env;
  const env = { PATH, LD_LIBRARY_PATH, RIG_FOLDER, HOTDESK_RUNTIME_DIR, HOTDESK_ROOTFS };
  const runTests = () => run("hotdesk-gpu-tests/run", [], { cwd: desk.folder, env }).catch((error) => error);
  const { stdout } = await runTests();
  expect(stdout).toMatch(/ pass 8\n.* fail 0\n.* cancelled 0\n.* skipped 0/);
  expect(desk.read("gpu-readings/readings.jsonl")).toContain('"what":"rehearsal","ok":true');

  desk.cards.update({ driver: { initStatus: 18 } });
  expect(await runTests()).toMatchObject({ code: 1, stdout: expect.stringContaining("version mismatch") });
});
