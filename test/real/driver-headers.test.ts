// What hotdesk declares of each driver, against the makers' own headers and libraries. None of it needs a GPU.
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { INTEL_HEADER } from "../../src/hardware/drm/intel-memory.js";
import { CUDA_HEADER } from "../../src/hardware/nvidia/cuda-header.js";
import { NVML_HEADER } from "../../src/hardware/nvidia/nvml-header.js";
import { VULKAN_HEADER } from "../../src/hardware/vulkan-devices.js";
import { Desk } from "../rig/desk.js";
import { asNobody, need, needDriverFile, needProgram } from "../rig/needs.js";

const NVIDIA_INCLUDE = "targets/x86_64-linux/include";
const KERNEL_INCLUDE = "x86_64-conda-linux-gnu/sysroot/usr/include";
const NVML = "usr/lib/x86_64-linux-gnu/nvidia/current/libnvidia-ml.so.1";
const CUDA = "cuda-compat/libcuda.so.1";

/** C that compiles only if every size, offset, constant and parameter is as declared. */
function assertionsOf({ structs, constants, calls }) {
  const check = (left, right) => `_Static_assert((${left}) == (${right}), "${left}");`;
  const layouts = structs.flatMap(({ name, size, members }) => {
    const type = name.startsWith("drm_") ? `struct ${name}` : name;
    const fields = Object.values(members).flatMap((field) => [
      check(`offsetof(${type}, ${field.name})`, field.offset),
      check(`sizeof ((${type} *)0)->${field.name}`, field.type.size),
    ]);
    return [check(`sizeof(${type})`, size), ...fields];
  });
  const prototypes = Object.entries(calls).map(([symbol, parameters]) => {
    const plain = parameters.replaceAll(/_(Out|Inout)_/g, "");
    const nulls = plain === "void" ? "" : plain.split(",").map((type) => `(${type})0`);
    return `__typeof__(${symbol}(${nulls})) (*as_${symbol})(${plain}) = ${symbol};`;
  });
  return [...layouts, ...Object.entries(constants).map(([name, value]) => check(name, value)), ...prototypes];
}

function compile(context, folder, includes, header, flags = []) {
  const source = [
    ...["stddef.h", "stdint.h", ...includes].map((name) => `#include <${name}>`),
    ...assertionsOf(header),
  ];
  const args = [
    "-fsyntax-only",
    "-Werror",
    "-Wno-deprecated-declarations",
    `-I${needDriverFile(context, folder)}`,
  ];
  return spawnSync(needProgram(context, "cc"), [...args, ...flags, "-xc", "-"], {
    input: source.join("\n"),
    encoding: "utf8",
  });
}

test.for([
  // The flag declares the earlier versions of each call too.
  ["nvml.h", NVIDIA_INCLUDE, NVML_HEADER, ["-DNVML_NO_UNVERSIONED_FUNC_DEFS"]],
  ["cuda.h", NVIDIA_INCLUDE, CUDA_HEADER],
  ["vulkan/vulkan_core.h", "include", VULKAN_HEADER],
  ["drm/i915_drm.h drm/xe_drm.h", KERNEL_INCLUDE, INTEL_HEADER],
])("the declarations agree with %s", ([includes, folder, header, flags], context) => {
  expect(compile(context, folder, includes.split(" "), header, flags)).toMatchObject({
    status: 0,
    stderr: "",
  });
});

test("a wrong constant, layout or parameter does not compile", (context) => {
  const [struct] = NVML_HEADER.structs;
  const { free, used } = struct.members;
  for (const wrong of [
    { constants: { NVML_ERROR_GPU_IS_LOST: 14 } },
    {
      structs: [
        { name: struct.name, size: struct.size, members: { free: { ...free, offset: used.offset } } },
      ],
    },
    { calls: { nvmlDeviceGetPowerUsage: "nvmlDevice_t, unsigned long long *" } },
  ]) {
    const { stderr } = compile(context, NVIDIA_INCLUDE, ["nvml.h"], {
      structs: [],
      constants: {},
      calls: {},
      ...wrong,
    });
    expect(stderr).toMatch(/static assertion failed|incompatible pointer/);
  }
});

test.for([
  // Driver 535 is from before that call.
  [NVML, NVML_HEADER, ["nvmlDeviceGetTemperatureV"]],
  [CUDA, CUDA_HEADER, []],
])("the real %s has the calls", ([library, { calls }, missing], context) => {
  const listing = execFileSync("nm", ["-D", "--defined-only", needDriverFile(context, library)], {
    encoding: "utf8",
  });
  const exported = listing.match(/\w+(?=(@.*)?$)/gm);
  expect(Object.keys(calls).filter((symbol) => !exported.includes(symbol))).toEqual(missing);
});

const dist = (path) => fileURLToPath(new URL(`../../dist/hardware/${path}`, import.meta.url));

/** Run by root, NVIDIA's libraries try to load the kernel's module and make its device files. */
const unprivileged = (context, desk) => (process.getuid() === 0 ? asNobody(context, desk) : []);

function runUnprivileged(context, script, env) {
  const [program, ...args] = [...unprivileged(context, new Desk({ cards: [] })), process.execPath];
  return execFileSync(program, [...args, "--input-type=module", "-e", script], { env, encoding: "utf8" });
}

function probe(context, name, request, env) {
  const script = `
    const { Probe } = await import(${JSON.stringify(dist("probe.js"))});
    const asked = new Probe("${name}").ask(${JSON.stringify(request)}, 60_000, 0);
    console.log(JSON.stringify(await asked.catch((error) => error.message)));`;
  return JSON.parse(runUnprivileged(context, script, env));
}

const withoutDriver = (context) => {
  if (existsSync("/proc/driver/nvidia")) context.skip("this machine has NVIDIA's driver");
};

test("the real NVML with no driver behind it is a machine with no GPU, and no fault", async (context) => {
  withoutDriver(context);
  const library = needDriverFile(context, NVML);
  expect(probe(context, "nvml", { library }, {})).toBe(null);
  const desk = new Desk({ cards: [] });
  Object.assign(desk.env, { HOTDESK_NVML: "", LD_LIBRARY_PATH: dirname(library) });
  desk.writeConfig({});
  await desk.serve([], unprivileged(context, desk));
  expect(await desk.api("/status?fresh=true")).toMatchObject({ gpus: [], gpu_errors: [] });
});

test("the real CUDA library takes our calls, and its errors have their names", (context) => {
  withoutDriver(context);
  const env = { LD_LIBRARY_PATH: dirname(needDriverFile(context, CUDA)) };
  // The other process has not started CUDA. Parking relies on the status that the driver gives for such a one.
  const script = `
    const { Cuda } = await import(${JSON.stringify(dist("nvidia/cuda.js"))});
    const cuda = new Cuda();
    const other = (await import("node:child_process")).spawn("/bin/cat");
    const calls = [["cuInit", 0], ["cuCheckpointProcessGetState", other.pid, [0]], ["cuCheckpointProcessLock", other.pid, null]];
    for (const call of calls) try { cuda.call(...call); } catch (error) { console.log(error.message); }
    other.kill();`;
  expect(runUnprivileged(context, script, env).trim().split("\n")).toEqual([
    "cuInit failed with CUDA_ERROR_NO_DEVICE (100)",
    "cuCheckpointProcessGetState failed with CUDA_ERROR_NOT_INITIALIZED (3)",
    "cuCheckpointProcessLock failed with CUDA_ERROR_NOT_INITIALIZED (3)",
  ]);
});

test("the real Vulkan loader lists Mesa's software renderer, which is on no bus", (context) => {
  const driver = "/usr/share/vulkan/icd.d/lvp_icd.x86_64.json";
  need(context, existsSync(driver), "mesa-vulkan-drivers is not installed");
  const request = { library: "libvulkan.so.1", env: { VK_ICD_FILENAMES: driver } };
  expect(probe(context, "vulkan", request, {})).toEqual([{ bus: "0000:00:00.0", isSecondChoice: false }]);
});
