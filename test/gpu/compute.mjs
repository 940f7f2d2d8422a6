// A computation on its first card, through the real CUDA driver: a kernel advances 65,536 random number generators, again
// and again, until the file `--until` exists. It then checks each against the CPU, so a lost or repeated step shows.
// It takes `--mib` more of the card. With `--managed` it also allocates managed memory.
import { existsSync, writeSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import koffi from "koffi";
import { canLoad } from "../../dist/hardware/native.js";
import { Cuda } from "../../dist/hardware/nvidia/cuda.js";
import { placesOf } from "../../dist/hardware/nvidia/libraries.js";

const [BLOCKS, THREADS] = [256, 256];
const [MULTIPLIER, INCREMENT] = [1664525, 1013904223];

const PTX = `.version 6.3
.target sm_50
.address_size 64
.visible .entry advance(.param .u64 numbers) {
  .reg .b32 %r<6>;
  .reg .b64 %rd<4>;
  ld.param.u64 %rd0, [numbers];
  cvta.to.global.u64 %rd1, %rd0;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %ntid.x;
  mov.u32 %r2, %tid.x;
  mad.lo.u32 %r3, %r0, %r1, %r2;
  mul.wide.u32 %rd2, %r3, 4;
  add.s64 %rd3, %rd1, %rd2;
  ld.global.u32 %r4, [%rd3];
  mad.lo.u32 %r5, %r4, ${MULTIPLIER}, ${INCREMENT};
  st.global.u32 [%rd3], %r5;
  ret;
}`;

const { values } = parseArgs({
  options: { mib: { type: "string" }, until: { type: "string" }, managed: { type: "boolean" } },
});
const say = (facts) => writeSync(1, `${JSON.stringify(facts)}\n`);

const library = koffi.load(placesOf("libcuda.so.1").find(canLoad));
function declare(name, parameters) {
  const call = library.func(`int ${name}(${parameters})`);
  return (...args) => {
    const status = call(...args);
    if (status !== 0) throw new Error(`${name} failed with ${status}`);
    return args[0]?.[0];
  };
}
const loadModule = declare("cuModuleLoadData", "_Out_ void **, const char *");
const getFunction = declare("cuModuleGetFunction", "_Out_ void **, void *, const char *");
const allocateManaged = declare("cuMemAllocManaged", "_Out_ void **, size_t, unsigned int");
const launch = declare("cuLaunchKernel", `void *, ${"unsigned int, ".repeat(7)}void *, void *, void *`);

const cuda = new Cuda();
cuda.call("cuInit", 0);
cuda.call("cuCtxSetCurrent", cuda.get("cuDevicePrimaryCtxRetain", cuda.get("cuDeviceGet", 0)));
if (values.managed) allocateManaged([null], 256 * 2 ** 20, 1);
const address = BigInt(cuda.get("cuMemAlloc_v2", values.mib * 2 ** 20));
const numbers = Uint32Array.from({ length: BLOCKS * THREADS }, (_, nth) => nth);
cuda.call("cuMemcpyHtoD_v2", address, numbers, numbers.byteLength);
const kernel = getFunction([null], loadModule([null], PTX), "advance");
// The kernel's arguments are a list of pointers to their values.
const argument = koffi.alloc("uint64_t", 1);
koffi.encode(argument, "uint64_t", address);
const args = BigUint64Array.of(koffi.address(argument));
say({ pid: process.pid });

// After any number of steps, a generator that began at `nth` is at `nth * factor + offset`.
let [steps, factor, offset] = [0, 1, 0];
do {
  launch(kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, null, args, null);
  cuda.call("cuCtxSynchronize");
  [factor, offset] = [Math.imul(factor, MULTIPLIER), (Math.imul(offset, MULTIPLIER) + INCREMENT) >>> 0];
  steps += 1;
  await sleep(50);
} while (!existsSync(values.until));

cuda.call("cuMemcpyDtoH_v2", numbers, address, numbers.byteLength);
const wrong = numbers.filter((number, nth) => number !== (Math.imul(nth, factor) + offset) >>> 0).length;
say({ steps, wrong });
process.exit(wrong === 0 ? 0 : 1);
