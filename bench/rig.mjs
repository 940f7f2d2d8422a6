// Starts what is measured, and ends it again.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { Agent, request } from "node:http";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { PortPicker } from "../dist/system/port-picker.js";
import { isListening } from "../dist/system/ports.js";

export const here = (path) => fileURLToPath(new URL(path, import.meta.url));
export const CLI = here("../dist/cli/main.js");

/** With PROFILE=FOLDER, each daemon leaves a CPU profile there. */
export const PROFILING = process.env.PROFILE
  ? ["--cpu-prof", `--cpu-prof-dir=${resolve(process.env.PROFILE)}`]
  : [];

export class Missing extends Error {}

export function program(name) {
  const folders = [...process.env.PATH.split(delimiter), "/usr/sbin"];
  const found = folders.map((folder) => join(folder, name)).find(existsSync);
  if (!found) throw new Missing(`${name} is not on the PATH`);
  return found;
}

export async function until(check, periodMs = 10) {
  for (const untilMs = Date.now() + 120_000; Date.now() < untilMs; await sleep(periodMs)) {
    const found = await check();
    if (found) return found;
  }
  throw new Error(`Gave up waiting for ${check}`);
}

/** Owns a folder and every process of one benchmark. */
export class Rig {
  folder = mkdtempSync(join(tmpdir(), "hotdesk-bench-"));
  /** Nothing else of this shell's: NODE_EXTRA_CA_CERTS alone doubles the time that Node takes to start. */
  env = {
    PATH: process.env.PATH,
    HOME: this.folder,
    DOCKER_HOST: "unix:///none",
    CONTAINER_HOST: "unix:///none",
  };
  cleanUps = [];
  ports = new PortPicker();

  path(...parts) {
    return join(this.folder, ...parts);
  }

  port() {
    return this.ports.pick();
  }

  start([file, ...args], env = {}, stdio = "ignore") {
    const child = spawn(file, args, { cwd: this.folder, env: { ...this.env, ...env }, stdio });
    child.exited = once(child, "exit");
    child.end = () => child.kill() && child.exited;
    this.cleanUps.push(child.end);
    return child;
  }

  /** Resolves to its output. */
  async run([file, ...args], env = {}) {
    const options = { cwd: this.folder, env: { ...this.env, ...env }, stdio: ["ignore", "pipe", "pipe"] };
    const child = spawn(file, args, options);
    const [output, errors, [code]] = await Promise.all([
      text(child.stdout),
      text(child.stderr),
      once(child, "close"),
    ]);
    if (code !== 0) throw new Error(`${file} exited with ${code}: ${errors}`);
    return output;
  }

  /** `commandFor` is given a free port. Resolves once that is listened on. */
  async server(commandFor, envFor = () => ({})) {
    const port = await this.port();
    const child = this.start(commandFor(port), envFor(port));
    const url = `http://127.0.0.1:${port}`;
    await until(() => isListening(new URL(url)));
    return Object.assign(child, { url, port });
  }

  async daemon(config = {}, name = "hotdesk", env = {}) {
    const home = this.path(name);
    mkdirSync(home);
    const file = join(home, "hotdesk.yaml");
    const daemon = await this.server(
      (port) => {
        writeFileSync(file, JSON.stringify({ listen: `127.0.0.1:${port}`, control: "off", ...config }));
        return [process.execPath, ...PROFILING, CLI, "serve", "--config", file];
      },
      () => ({ HOTDESK_HOME: home, HOTDESK_RUNTIME_DIR: home, ...env }),
    );
    const agent = new Agent({ keepAlive: true });
    const api = async (path, body) => {
      const post = body && { method: "POST", headers: { "content-type": "application/json" } };
      const options = { socketPath: join(home, "control.sock"), path: `/api/v1${path}`, agent, ...post };
      const [response] = await once(request(options).end(body && JSON.stringify(body)), "response");
      const answer = JSON.parse(await text(response));
      if (answer.error) throw new Error(answer.error.message);
      return answer;
    };
    await until(() => api("/status").catch(() => undefined));
    this.cleanUps.push(() => api("/shutdown", { all: true, now: true }).then(() => daemon.exited));
    return Object.assign(daemon, { home, api });
  }

  async close() {
    for (const cleanUp of this.cleanUps.reverse()) await Promise.resolve(cleanUp()).catch(() => undefined);
    rmSync(this.folder, { recursive: true, force: true });
  }
}

export const residentMib = (pid) =>
  readFileSync(`/proc/${pid}/status`, "utf8").match(/VmRSS:\s+(\d+)/)[1] / 1024;

/** Its own and that of the children that it has waited for, in ticks of 10 ms. */
export function cpuMs(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, "latin1")
    .replace(/^.*\) /s, "")
    .split(" ");
  return 10 * fields.slice(11, 15).reduce((all, ticks) => all + Number(ticks), 0);
}
