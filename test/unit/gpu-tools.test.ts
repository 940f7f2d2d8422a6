import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { rocmSmiProcesses } from "../../src/hardware/drm/rocm-tools.js";
import { exposeOnly, readGpus } from "../../src/hardware/gpus.js";
import { needShared } from "../rig/needs.js";

/** Reads a machine that has only `program`, which prints what `answer` makes of its arguments. */
function read(program, answer, known = []) {
  const run = async (_, args) => {
    const output = answer(args) ?? "";
    return {
      stdout: "",
      stderr: "",
      exitCode: 0,
      ...(typeof output === "string" ? { stdout: output } : output),
    };
  };
  return readGpus(
    { root: "/nonexistent", has: (name) => name === program, run, findLibrary: () => undefined },
    known,
  );
}

const cardsOnly =
  (text) =>
  ([query]) =>
    query.startsWith("--query-gpu") ? text : "";
const ROW =
  "0, GPU-a, NVIDIA H100, 00000000:00:09.0, 81559, 10, 81071, 3, 71.40, 48, Default, 580.65.06, Disabled";

const facts = ({ index, uuid, name, totalMib, usedMib, utilizationPercent }) => ({
  index,
  uuid,
  name,
  memoryTotalMiB: totalMib,
  memoryUsedMiB: usedMib,
  utilizationPercent,
});
const processFacts = (processes) => processes?.map(({ pid, usedMib }) => ({ pid, usedMiB: usedMib })) ?? null;
/** What a capture does not say (a UUID, a name), we make up or leave out. */
const stated = ({ migEnabled, ...device }) =>
  Object.fromEntries(
    Object.entries(device).filter(
      ([key, value]) => value !== null || !["uuid", "name", "index"].includes(key),
    ),
  );

describe("captures of real tools", () => {
  function capture(context, file) {
    const folder = needShared(context, "gpu-data");
    const expected = JSON.parse(readFileSync(join(folder, "expected.json"), "utf8")).captures[file];
    return { text: readFileSync(join(folder, file), "utf8"), expected };
  }

  /** The captures have other columns than we ask for. This answers our query from their cells. */
  function project({ text, expected }, query) {
    const lines = text
      .trim()
      .split(/\r?\n/)
      .map((line) => line.split(", "));
    const columns = expected.columns ?? lines.shift().map((name) => name.replace(/ \[.*/, ""));
    const cell = (row, field, n) =>
      row[columns.indexOf(field)] ?? { index: n, uuid: `GPU-${n}` }[field] ?? "[Unknown Error]";
    const fields = query.split("=")[1].split(",");
    return lines
      .map((row, n) => fields.map((field) => `${cell(row, field, n)}`.replace(/ (MiB|%)$/, "")).join(", "))
      .join("\n");
  }

  test.for([
    "h200-590",
    "rtx4080super-595",
    "rtx2080super-windows-610",
    "gb10-noheader",
    "l4-6q-vgpu",
    "a100-x8",
  ])("the cards of %s", async (name, context) => {
    const found = capture(context, `nvidia/query-gpu/${name}.csv`);
    const { devices, faults } = await read("nvidia-smi", ([query]) =>
      query.startsWith("--query-gpu") ? project(found, query) : "",
    );
    expect(devices.map(facts)).toMatchObject(found.expected.devices.map(stated));
    expect([faults, devices[0].unified]).toEqual([[], name.startsWith("gb10")]);
  });

  test.for(["h200-mig-590", "h200-mig-590-idle", "rtx4080super-595", "rtx2080super-windows-610"])(
    "the processes of %s",
    async (name, context) => {
      const found = capture(context, `nvidia/compute-apps/${name}.csv`);
      const card = ROW.replace("GPU-a", "GPU-00000000-0000-0000-0000-000000000000");
      const { devices } = await read("nvidia-smi", ([query]) =>
        query.startsWith("--query-gpu") ? card : project(found, query),
      );
      expect(processFacts(devices[0].processes)).toEqual(found.expected.processes);
    },
  );

  test("a MIG card is its five slices, which together are no more than the card", async (context) => {
    const card = capture(context, "nvidia/query-gpu/h200-mig-590.csv");
    const apps = capture(context, "nvidia/compute-apps/h200-mig-590.csv");
    const list = capture(context, "nvidia/list/h200-mig-590.txt");
    const { devices } = await read("nvidia-smi", ([query]) =>
      query === "-L" ? list.text : project(query.startsWith("--query-gpu") ? card : apps, query),
    );
    expect(devices.map(({ uuid }) => uuid)).toEqual(list.text.match(/MIG-[\w-]+/g));
    expect(devices.reduce((total, { totalMib }) => total + totalMib, 0)).toBeLessThan(
      card.expected.devices[0].memoryTotalMiB,
    );
    expect(devices[0].totalMib + devices[1].totalMib).toBeLessThan(71 * 1024);
    // Which slice those processes are in cannot be told, so none of the slices is taken for empty.
    expect(devices[2]).toMatchObject({ usedMib: 2194 + 1170 + 13526, utilizationPercent: null });
  });

  test.for(["driver-library-mismatch", "gpu-lost-one-of-two", "no-devices"])(
    "%s is a lasting fault, whatever the exit code",
    async (name, context) => {
      const { text } = capture(context, `nvidia/errors/${name}.txt`);
      const { faults } = await read("nvidia-smi", () => text);
      expect(faults).toMatchObject([{ lasting: true, message: expect.stringContaining(text.slice(0, 40)) }]);
    },
  );

  test.for(["mi100-x6-rocm571", "rx6700xt-rocm430", "rx7800xt-rocm624", "vega20-x2-old"])(
    "rocm-smi on %s",
    async (name, context) => {
      const { text, expected } = capture(context, `amd/rocm-smi/${name}.json`);
      const { devices } = await read("rocm-smi", () => text);
      expect(devices.map(facts)).toMatchObject(expected.devices.map(stated));
      expect(new Set(devices.map(({ uuid }) => uuid)).size).toBe(devices.length);
      expect(processFacts(rocmSmiProcesses(JSON.parse(text)))).toEqual(expected.processes);
    },
  );

  test("amd-smi's processes", async (context) => {
    const { text, expected } = capture(context, "amd/amd-smi/process.json");
    const { devices } = await read("amd-smi", ([command]) => (command === "process" ? text : '[{"gpu": 0}]'));
    expect(devices.map(facts)).toMatchObject(expected.devices.map(stated));
    expect(processFacts(devices[0].processes)).toEqual(expected.processes);
  });
});

describe("nvidia-smi", () => {
  test("a warning among good rows is no fault, and a name may hold a comma", async () => {
    const stdout = `${ROW.replace("NVIDIA H100", "H100, rev 2")}\r\nWARNING: infoROM is corrupted at gpu 0000:00:09.0\r\n`;
    expect(await read("nvidia-smi", cardsOnly({ stdout, exitCode: 14 }))).toMatchObject({
      faults: [],
      devices: [{ name: "H100, rev 2", freeMib: 81071 }],
    });
  });

  test("beside a lost card the others stay in use, by UUID, as CUDA numbers them anew", async () => {
    const { devices, faults } = await read(
      "nvidia-smi",
      cardsOnly(`Unable to determine the device handle for GPU0: GPU is lost.\n${ROW.replace("0,", "1,")}`),
    );
    expect([faults.length, exposeOnly(devices, devices).CUDA_VISIBLE_DEVICES]).toEqual([1, "GPU-a"]);
  });

  test("memory that we may not read is unknown, not unified and not zero", async () => {
    const { devices } = await read(
      "nvidia-smi",
      cardsOnly(ROW.replace("81559, 10, 81071", Array(3).fill("[Insufficient Permissions]").join(", "))),
    );
    expect(devices).toMatchObject([{ unified: false, totalMib: null, usedMib: null }]);
  });

  test("a process list that fails leaves the processes unknown", async () => {
    const { devices } = await read("nvidia-smi", ([query]) =>
      query.startsWith("--query-gpu") ? ROW : { exitCode: 3 },
    );
    expect(devices).toMatchObject([{ usedMib: 10, processes: null }]);
  });

  test("memory that a process takes between the two queries is not taken for foreign", async () => {
    const [before] = (await read("nvidia-smi", cardsOnly(ROW))).devices;
    const lists = ["", "GPU-a, 42, 8000, python"];
    const { devices } = await read(
      "nvidia-smi",
      ([query]) => (query.startsWith("--query-gpu") ? ROW.replace(" 10,", " 8010,") : lists.shift()),
      [before],
    );
    expect(devices).toMatchObject([{ usedMib: 8010, processes: [{ pid: 42, usedMib: 8000 }] }]);
  });

  test("a driver from before MIG is asked again without that field", async () => {
    const refusal = { stdout: 'Field "mig.mode.current" is not a valid field to query.\n', exitCode: 2 };
    const reading = await read("nvidia-smi", ([query]) =>
      query.includes("mig.") ? refusal : cardsOnly(ROW.replace(", Disabled", ""))([query]),
    );
    expect(reading).toMatchObject({
      faults: [],
      devices: [{ freeMib: 81071, powerWatts: 71, temperatureCelsius: 48 }],
    });
  });

  test("it is found where WSL keeps it, off the PATH", async () => {
    expect((await read("/usr/lib/wsl/lib/nvidia-smi", cardsOnly(ROW))).devices).toHaveLength(1);
  });

  test("a Jetson's UUID has no prefix, and its memory is the host's", async () => {
    const uuid = "5e2f7c1a-3b4d-5e6f-8a9b-0c1d2e3f4a5b";
    const row = `0, ${uuid}, Orin (nvgpu), ${"[N/A], ".repeat(8)}540.4.0, [N/A]`;
    expect(await read("nvidia-smi", cardsOnly(row))).toMatchObject({
      faults: [],
      devices: [{ uuid, unified: true }],
    });
  });

  test("a card in exclusive mode is shared only under MPS, whose server hides who uses what", async () => {
    const readWith = async (processes) => {
      const row = ROW.replace("Default", "Exclusive_Process");
      return (await read("nvidia-smi", ([query]) => (query.startsWith("--query-gpu") ? row : processes)))
        .devices;
    };
    expect(await readWith("")).toMatchObject([{ exclusive: true }]);
    expect(await readWith("GPU-a, 7, 9000, nvidia-cuda-mps-server")).toMatchObject([
      { exclusive: false, processes: null },
    ]);
  });

  test("a tool that disappears is a fault, not a machine with no GPU", async () => {
    expect((await read("none", () => "")).faults).toEqual([]);
    expect((await read("none", () => "", [{ vendor: "nvidia" }])).faults).toHaveLength(1);
  });
});

test("amd-smi's cards are read in both of its layouts, and numbered as ROCm does", async () => {
  const mb = (value) => ({ value, unit: "MB" });
  const answers = {
    list: [
      { gpu: 0, uuid: "u0", node_id: 3 },
      { gpu: 1, uuid: "N/A", bdf: "0000:0c:00.0", node_id: 2 },
    ],
    static: [{ gpu: 0, asic: { market_name: "MI300X" } }],
    metric: {
      gpu_data: [
        {
          gpu: 0,
          mem_usage: { total_vram: mb(196592), used_vram: mb(283) },
          usage: { gfx_activity: { value: 7, unit: "%" } },
        },
        { gpu: 1, mem_usage: "N/A" },
      ],
    },
    process: [{ gpu: 0, process_list: [{ process_info: "No running processes detected" }] }],
  };
  expect((await read("amd-smi", ([command]) => JSON.stringify(answers[command]))).devices).toMatchObject([
    {
      uuid: "u0",
      name: "MI300X",
      runtimeId: "1",
      totalMib: 196592,
      freeMib: 196309,
      utilizationPercent: 7,
      processes: [],
    },
    { uuid: "AMD-0000:0c:00.0", runtimeId: "0", totalMib: null, processes: null },
  ]);
});

test("rocm-smi's APUs share the host's memory, and one beside a card has to be named", async () => {
  const card = (target, vramGib, gttGib) => ({
    "GFX Version": target,
    "VRAM Total Memory (B)": `${vramGib * 2 ** 30}`,
    "VRAM Total Used Memory (B)": "0",
    "GTT Total Memory (B)": `${gttGib * 2 ** 30}`,
  });
  const devicesOf = async (report) => (await read("rocm-smi", () => JSON.stringify(report))).devices;
  expect(await devicesOf({ card0: card("gfx11501", 0.5, 96) })).toMatchObject([
    { unified: true, totalMib: null, sharedLimitMib: 96.5 * 1024 },
  ]);
  const desktop = await devicesOf({ card0: card("gfx1100", 24, 32), card1: card("gfx1036", 2, 32) });
  expect(desktop.map(({ unified, namedOnly }) => [unified, namedOnly !== undefined])).toEqual([
    [false, false],
    [true, true],
  ]);
});
