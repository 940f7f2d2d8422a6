// A container's output reaches its log once, wherever the daemon dies and whichever write fails.
import { appendFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { Output } from "../../src/drivers/container/output.js";
import { RecoveryFile } from "../../src/drivers/container/recovery.js";

/** Each appended byte and each rename uses up a step. Past the last, nothing is written, as after `kill -9`. */
const disk = vi.hoisted(() => ({ steps: Infinity }));

vi.mock("node:fs", async (original) => {
  const fs = await original();
  const spend = (steps) => {
    disk.steps -= steps;
    if (disk.steps < 0) throw new Error("the write failed");
  };
  return {
    ...fs,
    appendFileSync(path, data) {
      fs.appendFileSync(path, data.slice(0, Math.max(0, disk.steps)));
      spend(data.length);
    },
    renameSync(from, to) {
      spend(1);
      fs.renameSync(from, to);
    },
  };
});

const NOTICE = "[hotdesk] a warning\n";
const stampOf = (nth) => new Date(Date.UTC(2030, 0, 1) + nth * 400).toISOString();
const recordOf = (line, nth) => `${stampOf(nth)} stdout F ${line}`;

function frameOf(line, nth) {
  const data = `${stampOf(nth)} ${line}`;
  return Buffer.concat([Buffer.from([1, 0, 0, 0, 0, 0, 0, data.length]), Buffer.from(data)]);
}

/** A daemon's turn: the container has printed more, and the daemon copies that until its steps run out. */
const turn = fc.record({
  printed: fc.nat(4),
  steps: fc.nat(25),
  dies: fc.boolean(),
  framesPerChunk: fc.integer({ min: 1, max: 3 }),
});
const LAST_TURN = { printed: 1, steps: Infinity, dies: false, framesPerChunk: 1 };

test.for(["the runtime's API", "Podman's file"])("through %s, no byte is lost or copied twice", (source) =>
  fc.assert(
    fc.asyncProperty(fc.array(turn, { maxLength: 6 }), async (turns) => {
      const folder = mkdtempSync(join(tmpdir(), "hotdesk-"));
      const [log, spool, recovery] = ["log", "spool", "recovery"].map((name) => join(folder, name));
      const lines = [];
      const runtime = { chunks: [], api: { open: async () => runtime.chunks } };
      const container = { id: "a", spool: source === "Podman's file" ? spool : undefined };
      let output = new Output(runtime, container, log, new RecoveryFile(recovery));
      for (const [nth, { printed, steps, dies, framesPerChunk }] of [...turns, LAST_TURN].entries()) {
        for (let count = 0; count < printed; count++) lines.push(`line ${lines.length}\n`);
        writeFileSync(spool, lines.map(recordOf).join(""));
        const frames = lines.map(frameOf);
        runtime.chunks = [];
        while (frames.length > 0) runtime.chunks.push(Buffer.concat(frames.splice(0, framesPerChunk)));
        disk.steps = steps;
        await output.finish();
        disk.steps = Infinity;
        if (dies) output = new Output(runtime, container, log, new RecoveryFile(recovery));
        // The one case left out is the limit that `RecoveryFile.trySave` states.
        if (dies || !turns.slice(nth).some((later) => later.dies)) appendFileSync(log, NOTICE);
      }
      const logged = readFileSync(log, "utf8");
      rmSync(folder, { recursive: true });
      expect(logged.replaceAll(NOTICE, "")).toBe(lines.join(""));
    }),
    { seed: 16, numRuns: 150 },
  ),
);
