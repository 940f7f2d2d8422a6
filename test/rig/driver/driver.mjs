// Stands in for NVIDIA's driver: small libraries, compiled from C, that pass each call to a server in the test's process.
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { CudaDriver } from "./cuda.mjs";
import { nvmlSession } from "./nvml.mjs";

const LIBRARIES = {
  nvml: "libnvidia-ml.so.1",
  cuda: "libcuda.so.1",
  vulkan: "libvulkan.so.1",
  intel: "intel.so",
};

/** By name and flags, so that a test file compiles each library only once. */
const compiled = new Map();

/** Compiles one of `LIBRARIES` into `folder`, and returns its path. */
export function compile(name, folder, flags = []) {
  const library = join(folder, LIBRARIES[name]);
  const source = fileURLToPath(new URL(`./${name}.c`, import.meta.url));
  mkdirSync(folder, { recursive: true });
  const key = [name, ...flags].join(" ");
  if (compiled.has(key)) writeFileSync(library, compiled.get(key));
  else {
    execFileSync("cc", ["-shared", "-fPIC", "-Wall", "-Werror", ...flags, "-o", library, source]);
    compiled.set(key, readFileSync(library));
  }
  return library;
}

/** Returns the variables that have a program load the stand-ins, and the way to end their server. */
export function installDriver(cards, { libraries = ["nvml"], isOld = false } = {}) {
  const folder = join(cards.folder, "lib");
  for (const name of libraries) compile(name, folder, isOld ? ["-DOLD"] : []);
  mkdirSync(join(cards.folder, "dev"), { recursive: true });
  writeFileSync(join(cards.folder, "dev/nvidia-uvm"), "");
  const cuda = new CudaDriver(cards);
  const server = createServer((socket) => {
    let [session, caller] = [];
    socket.on("error", () => {}).on("close", () => cuda.noteExit(caller));
    createInterface(socket)
      .on("error", () => {})
      .on("line", async (line) => {
        const [pid, question, ...values] = line
          .split(" ")
          .map((word) => (/^\d+$/.test(word) ? Number(word) : word));
        caller = pid;
        session ??= { ...nvmlSession(cards, pid), ...cuda.session(pid) };
        // The test's folder may be gone before the last process is.
        const answer = await (async () => session[question](...values))().catch(() => [999]);
        socket.write(`${answer.join(" ")}\n`);
      });
  });
  server.listen({ path: join(cards.folder, "driver.sock"), writableAll: true });
  return { env: { LD_LIBRARY_PATH: folder, HOTDESK_NVML: "" }, close: () => void server.close() };
}
