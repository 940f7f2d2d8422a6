// Takes `--mib` of its first card through the real CUDA driver, and prints which card that is. With `--port` it is a
// model server. With `--worker` the memory is a child's, which ignores SIGTERM and leaves its session.
import { spawn } from "node:child_process";
import { createServer } from "node:http";
import { parseArgs } from "node:util";
import { Cuda } from "../../dist/hardware/nvidia/cuda.js";

const { values } = parseArgs({
  options: {
    mib: { type: "string" },
    port: { type: "string" },
    worker: { type: "boolean" },
    stubborn: { type: "boolean" },
  },
});
setInterval(() => {}, 60_000);
if (values.stubborn) process.on("SIGTERM", () => {});

if (values.worker) {
  spawn(process.execPath, [process.argv[1], "--mib", values.mib, "--stubborn"], {
    detached: true,
    stdio: "inherit",
  });
} else {
  const cuda = new Cuda();
  cuda.call("cuInit", 0);
  const [device, uuid] = [cuda.get("cuDeviceGet", 0), Buffer.alloc(16)];
  cuda.call(cuda.has("cuDeviceGetUuid_v2") ? "cuDeviceGetUuid_v2" : "cuDeviceGetUuid", uuid, device);
  cuda.call("cuCtxSetCurrent", cuda.get("cuDevicePrimaryCtxRetain", device));
  cuda.get("cuMemAlloc_v2", values.mib * 2 ** 20);
  const facts = JSON.stringify({
    pid: process.pid,
    uuid: uuid.toString("hex"),
    cards: cuda.get("cuDeviceGetCount"),
  });
  console.log(facts);
  if (values.port) createServer((_, response) => response.end(facts)).listen(values.port, "127.0.0.1");
}
