import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import fc from "fast-check";
import { expect, test } from "vitest";
import { LogFile } from "../../src/store/log-file.js";

const KIB = 1024;
const lineOf = (number) => `${`${number}`.padEnd(KIB - 1)}\n`;
const read = (log, from) => log.read({ from }, () => false, new AbortController().signal);

const step = fc.oneof(
  fc.record({ write: fc.integer({ min: 1, max: 900 }) }),
  fc.record({ trim: fc.constantFrom(64, 256, 1024) }),
  fc.constantFrom({ compact: true }, { reopen: true }),
);

test("through any cuts, a log has its first and its last lines, and a reader's position stays true", () =>
  fc.assert(
    fc.asyncProperty(fc.array(step, { maxLength: 12 }), async (steps) => {
      const folder = mkdtempSync(join(tmpdir(), "hotdesk-"));
      let [log, count] = [new LogFile(join(folder, "1.log")), 0];
      for (const { write = 0, trim, compact, reopen } of [{ write: 1 }, ...steps]) {
        log.append(Array.from({ length: write }, () => lineOf(count++)).join(""));
        if (trim) await log.trim({ bytes: trim * KIB, headBytes: (trim * KIB) / 8 });
        if (compact) await log.compact(() => false);
        if (reopen) log = new LogFile(log.path);
        const { start, chunks } = read(log, 0);
        const all = await text(chunks);
        const [head, tail = []] = all
          .split(/^\[hotdesk].*\n/m)
          .map((part) => part.split("\n").slice(0, -1).map(Number));
        expect(head).toEqual([...head.keys()]);
        expect(tail).toEqual([...tail.keys()].map((nth) => count - tail.length + nth));
        expect([head[0], [...head, ...tail].at(-1), start + all.length]).toEqual([0, count - 1, count * KIB]);
      }
      rmSync(folder, { recursive: true });
    }),
    { seed: 1, numRuns: 60 },
  ));
