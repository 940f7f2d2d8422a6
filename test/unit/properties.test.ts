// Each parser reads back whatever was written well, and answers all else with its own clear error.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { formatDuration, formatMib } from "../../src/common/format.js";
import { ProblemError } from "../../src/common/problem.js";
import { splitCommand } from "../../src/config/command.js";
import { parseDuration, parseSize, UnitError } from "../../src/config/units.js";
import { Body } from "../../src/gateway/body/body.js";
import { modelFieldOf } from "../../src/gateway/body/model-field.js";
import { readGpus } from "../../src/hardware/gpus.js";

const always = (...parts) =>
  fc.assert(
    fc.asyncProperty(...parts.slice(0, -1), async (...values) => void (await parts.at(-1)(...values))),
    { seed: 1, numRuns: 300 },
  );
const textOf = (...pieces) => fc.string({ unit: fc.constantFrom(...pieces) });
const space = fc.constantFrom("", " ", "\t");

/** What `parse` returns, or nothing if it refuses in the way that it should. */
function orRefusal(parse, Refusal) {
  try {
    return parse();
  } catch (error) {
    expect(error).toBeInstanceOf(Refusal);
  }
}

describe("sizes", () => {
  test("every spelling of an amount is that many MiB, rounded up", () => {
    const unit = fc.constantFrom(["k", 2 ** -10], ["m", 1], ["g", 2 ** 10], ["t", 2 ** 20]);
    const suffix = fc.constantFrom("", "b", "ib");
    return always(
      fc.nat(4000),
      unit,
      suffix,
      space,
      fc.boolean(),
      (quarters, [letter, mib], suffix, gap, upper) => {
        const text = `${gap}${quarters / 4}${gap}${letter}${suffix}${gap}`;
        expect(parseSize(upper ? text.toUpperCase() : text)).toBe(Math.ceil((quarters / 4) * mib));
      },
    );
  });

  test("what hotdesk prints it also reads, to the precision printed", () =>
    always(fc.nat(2 ** 24), (mib) =>
      expect(Math.abs(parseSize(formatMib(mib)) - mib)).toBeLessThanOrEqual(52),
    ));

  test("any text is a whole number of MiB, or is refused", () =>
    always(textOf(..."0199.,-+e GMib%", "9".repeat(20)), (text) =>
      expect(orRefusal(() => parseSize(text), UnitError) ?? 0).toSatisfy(
        (mib) => Number.isSafeInteger(mib) && mib >= 0,
      ),
    ));
});

describe("durations", () => {
  test("its parts add up", () => {
    const unit = fc.constantFrom(
      ["ms", 1],
      ["s", 1000],
      ["sec", 1000],
      ["m", 60_000],
      ["H", 3_600_000],
      ["days", 86_400_000],
    );
    return always(
      fc.array(fc.tuple(fc.nat(999), unit), { minLength: 1, maxLength: 4 }),
      space,
      (parts, gap) => {
        const text = parts.map(([count, [name]]) => `${count}${gap}${name}`).join(gap);
        expect(parseDuration(text)).toBe(parts.reduce((total, [count, [, ms]]) => total + count * ms, 0));
      },
    );
  });

  test("what hotdesk prints it also reads, and prints alike", () =>
    always(fc.nat(), (ms) =>
      expect(formatDuration(parseDuration(formatDuration(ms)))).toBe(formatDuration(ms)),
    ));

  test("any text is a whole number of milliseconds, or is refused", () =>
    always(textOf(..."0159.,-e smhd:", "9".repeat(20)), (text) =>
      expect(orRefusal(() => parseDuration(text), UnitError) ?? 0).toSatisfy(
        (ms) => Number.isSafeInteger(ms) && ms >= 0,
      ),
    ));
});

test("any command line is split with none of its letters lost or moved, or is refused", () =>
  always(textOf(..."abc '\"\\$|*\t\n"), (text) => {
    const words = orRefusal(() => splitCommand(text), UnitError) ?? [text];
    expect(words.join("").replaceAll(/[^a-c$|*]/g, "")).toBe(text.replaceAll(/[^a-c$|*]/g, ""));
  }));

test("any body names a model that can be renamed, names none, or is refused", () => {
  const pieces = [
    '{"model":"a"',
    '"model"',
    '"b"',
    ...'{}[]:,\\" 1',
    "null",
    "--x",
    "\r\n",
    'Content-Disposition: form-data; name="model"',
  ];
  const type = fc.constantFrom(
    undefined,
    "application/json",
    "multipart/form-data",
    "multipart/form-data; boundary=x",
  );
  return always(
    textOf(...pieces),
    fc.constantFrom("", '{"model":"a"}'),
    type,
    (noise, start, contentType) => {
      const field = orRefusal(
        () => modelFieldOf(new Body([start, noise].map((text) => Buffer.from(text))), contentType),
        ProblemError,
      );
      const renamed = field?.model === undefined ? "z" : modelFieldOf(field.renamed("z"), contentType).model;
      expect(renamed).toBe("z");
    },
  );
});

describe("GPU tools", () => {
  const read = (program, stdoutOf) =>
    readGpus(
      {
        root: "/nonexistent",
        findLibrary: () => undefined,
        has: (name) => name === program,
        run: async (_, args) => ({ stdout: stdoutOf(args), stderr: "", exitCode: 0 }),
      },
      [],
    );
  const figure = fc.option(fc.nat(200_000));
  const name = fc.constantFrom("NVIDIA H100", "A, rev 2", "python3", "/opt/a b/c");
  const card = fc.record({
    name,
    totalMib: figure,
    usedMib: figure,
    freeMib: figure,
    processes: fc.array(fc.record({ pid: fc.nat(), usedMib: figure, name }), { maxLength: 3 }),
  });
  const cards = fc.array(card, { minLength: 1, maxLength: 8 });
  const cell = (value) => value ?? "[Unknown Error]";
  const cardRows = (all) =>
    all.map((one, n) =>
      [
        n,
        `GPU-${n}`,
        one.name,
        "0:0.0",
        ...[one.totalMib, one.usedMib, one.freeMib, 0, 70, 40].map(cell),
        "Default",
        "580.65.06",
        "[N/A]",
      ].join(", "),
    );
  const processRows = (all) =>
    all.flatMap(({ processes }, n) =>
      processes.map((one) => `GPU-${n}, ${one.pid}, ${cell(one.usedMib)}, ${one.name}`),
    );

  test("nvidia-smi's figures come back as they were, and an unknown one is never a number", () =>
    always(cards, fc.constantFrom("\n", "\r\n"), async (all, newline) => {
      const stdoutOf = ([query]) =>
        (query.startsWith("--query-gpu") ? cardRows(all) : processRows(all)).join(newline);
      expect(await read("nvidia-smi", stdoutOf)).toMatchObject({
        devices: JSON.parse(JSON.stringify(all)),
        faults: [],
      });
    }));

  test("a row that is cut short gives no wrong figure", () =>
    always(cards, fc.nat(), async (all, cut) => {
      const text = cardRows(all).join("\n");
      const { devices } = await read("nvidia-smi", () => text.slice(0, cut % text.length));
      for (const { index, totalMib, usedMib, freeMib } of devices)
        expect(all[index]).toMatchObject({ totalMib, usedMib, freeMib });
    }));

  test("rocm-smi's figures come back as they were", () =>
    always(cards, async (all) => {
      const bytes = (mib) => (mib === null ? "N/A" : `${mib * 2 ** 20}`);
      const report = all.map((one, n) => [
        `card${n}`,
        {
          "VRAM Total Memory (B)": bytes(one.totalMib),
          "VRAM Total Used Memory (B)": bytes(one.usedMib),
          "GTT Total Memory (B)": "0",
        },
      ]);
      const { devices } = await read("rocm-smi", () => JSON.stringify(Object.fromEntries(report)));
      expect(devices).toMatchObject(all.map(({ totalMib, usedMib }) => ({ totalMib, usedMib })));
    }));

  test("whatever a tool prints is a fault or a list of cards, and never a machine with no GPU", () => {
    const output = fc.oneof(
      fc.string(),
      fc.json(),
      textOf("0", "GPU-a", ", ", "\n", "[N/A]", "-1", "Enabled"),
    );
    return always(fc.constantFrom("nvidia-smi", "rocm-smi", "amd-smi"), output, async (program, stdout) => {
      const { devices, faults } = await read(program, () => stdout);
      expect(devices.length + faults.length).toBeGreaterThan(0);
      for (const { usedMib, totalMib } of devices)
        for (const mib of [usedMib, totalMib]) expect(mib === null || mib >= 0).toBe(true);
    });
  });
});
