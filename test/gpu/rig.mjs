// A daemon of its own on this machine's real cards. It needs nothing but Node and the build, so that it can be packed.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Transport } from "../../dist/client/transport.js";
import { readGpus } from "../../dist/hardware/gpus.js";
import { SystemTools } from "../../dist/hardware/tools.js";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const CLI = here("../../dist/cli/main.js");
export const HOLD = [process.execPath, here("./hold.mjs")];
export const COMPUTE = [process.execPath, here("./compute.mjs")];

const READINGS = join(resolve(process.env.READINGS ?? "gpu-readings"), "readings.jsonl");
mkdirSync(join(READINGS, ".."), { recursive: true });
writeFileSync(READINGS, "");

/** Keeps what was seen, for a bug report or a fixture. */
export const keep = (what, seen) => appendFileSync(READINGS, `${JSON.stringify({ what, ...seen })}\n`);

export async function until(check, what) {
  for (const untilMs = Date.now() + 60_000; Date.now() < untilMs; await sleep(50)) {
    const found = await check();
    if (found) return found;
  }
  throw new Error(`Gave up waiting until ${what}.`);
}

/** A reading of its own, apart from the daemon's. With `viaSmi` it is nvidia-smi's, and has all that that printed. */
export async function readCards({ viaSmi = false } = {}) {
  const [tools, printed] = [new SystemTools(), []];
  const run = tools.run.bind(tools);
  if (viaSmi) tools.findLibrary = () => undefined;
  tools.run = async (program, args) => {
    printed.push({ args, ...(await run(program, args)) });
    return printed.at(-1);
  };
  return { ...(await readGpus(tools).finally(() => tools.close())), printed };
}

export class GpuDesk {
  folder = mkdtempSync(join(tmpdir(), "hotdesk-gpu-"));
  home = join(this.folder, "home");
  env = { ...process.env, HOTDESK_HOME: this.home, HOTDESK_URL: "", NODE_TEST_CONTEXT: undefined };
  transport = new Transport(this.home);
  output = "";

  async serve(config) {
    const file = join(this.folder, "hotdesk.yaml");
    writeFileSync(
      file,
      JSON.stringify({
        listen: "127.0.0.1:0",
        control: "off",
        sharing: { killAfter: "1s", grace: "1s" },
        ...config,
      }),
    );
    const options = { env: this.env, stdio: ["ignore", "ignore", "pipe"] };
    this.daemon = spawn(process.execPath, [CLI, "serve", "--config", file], options);
    this.exited = once(this.daemon, "exit");
    this.daemon.stderr.on("data", (text) => {
      this.output += text;
    });
    this.url = await until(() => {
      if (this.daemon.exitCode !== null) throw new Error(`The daemon exited: ${this.output}`);
      return this.output.match(/is serving .* on (http:\/\/[\d.:]+)/)?.[1];
    }, "the daemon serves");
    return this;
  }

  api(path, body) {
    return this.transport.ask(body ? "POST" : "GET", path, body);
  }

  cli(...args) {
    return new Promise((done) =>
      execFile(process.execPath, [CLI, ...args], { env: this.env }, (error, stdout) =>
        done({ code: error?.code ?? 0, stdout }),
      ),
    );
  }

  async card(uuid) {
    return (await this.api("/status?fresh=true")).gpus.find((gpu) => gpu.uuid === uuid);
  }

  /** A job that is granted `vramMib` of that card. `flags` go to hold.mjs. */
  submit(uuid, vramMib, ...flags) {
    return this.submitCommand(uuid, vramMib, [...HOLD, ...flags]);
  }

  async submitCommand(uuid, vramMib, command, terms = {}) {
    const job = {
      kind: "job",
      command,
      device: [uuid],
      vram: `${vramMib}M`,
      memory: "2G",
      cpus: 0,
      ...terms,
    };
    return (await this.api("/workloads", job)).ids[0];
  }

  /** What that job prints once it has its memory. */
  holding(id) {
    return until(async () => {
      const { state, message } = await this.api(`/workloads/${id}`);
      if (state === "queued") return undefined;
      const log = Buffer.concat(
        await (await this.transport.send("GET", `/workloads/${id}/logs`)).toArray(),
      ).toString();
      if (state === "ended") throw new Error(`${message}\n${log}`);
      return JSON.parse(log.match(/^\{.*\}$/m)?.[0] ?? "null");
    }, "the job has its memory");
  }

  async close() {
    await this.api("/shutdown", { all: true, now: true }).catch(() => this.daemon?.kill());
    await this.exited;
    keep("the daemon's log", { log: this.output });
    rmSync(this.folder, { recursive: true, force: true });
  }
}

export function isAlive(pid) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "latin1"));
  } catch {
    return false;
  }
}
