// Runs the built daemon and CLI as a user would: nothing here reaches inside the product.
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import {
  mkdirSync,
  mkdtempSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { request as httpRequest } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, expect, onTestFailed, onTestFinished, vi } from "vitest";
import { stringify } from "yaml";
import { Cards, isAlive } from "./cards.mjs";
import { cgroupNameOf, removeCgroups } from "./cgroups.js";
import { installDriver } from "./driver/driver.mjs";
import { installNvidiaSmi } from "./nvidia-smi.mjs";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
export const CLI = here("../../dist/cli/main.js");
export const JOB = here("./job.mjs");
export const ENGINE = here("./engine.mjs");

/** Node with its flags, for running the build. In CI it loads the code that code-cache.ts has saved. */
export const nodeArgv = () => [
  process.execPath,
  ...(process.env.RIG_PRELOAD ? ["--require", process.env.RIG_PRELOAD] : []),
];

export const gib = (count) => count * 1024;

/** The daemon prints this once it is ready, with the gateway's URL. */
export const SERVING = /is serving .* on (http:\/\/[\d.:]+)/;

const POLLING = { timeout: 25_000, interval: 50 };
const MAX_REST_MS = 1000;

/** Rests between tries for twice as long as the last took. A check that starts the CLI would otherwise keep a core busy. */
function paced(check) {
  let nextAtMs = 0;
  return async () => {
    if (nextAtMs > performance.now()) await sleep(nextAtMs - performance.now());
    const startMs = performance.now();
    try {
      return await check();
    } finally {
      const nowMs = performance.now();
      nextAtMs = nowMs + Math.min(2 * (nowMs - startMs), MAX_REST_MS);
    }
  };
}

/** Waits for `check` to stop throwing. */
export const eventually = (check) => vi.waitFor(paced(check), POLLING);
/** Waits for `check` to return something truthy. */
export const until = (check) => vi.waitUntil(paced(check), POLLING);

/** A model that states `sizeGib` and takes it. `flags` go to the stand-in engine. */
export function model(sizeGib, keys = {}, flags = "") {
  return { ...unsized(sizeGib, {}, flags), vram: `${sizeGib}G`, ...keys };
}

export function unsized(takesGib, keys = {}, flags = "") {
  return {
    cmd: `"${process.execPath}" "${ENGINE}" --name \${MODEL_ID} --port \${PORT} --mib ${gib(takesGib)} ${flags}`,
    ...keys,
  };
}

/** A command that takes `takesGib` of its cards, and exits once the gate `name` opens. */
export const job = (name, takesGib = 0, ...flags) => [
  process.execPath,
  JOB,
  "--name",
  name,
  "--mib",
  `${gib(takesGib)}`,
  ...flags,
];

/** A model of random weights that the real llama-server loads. */
export const makeTinyGguf = (path, ...flags) =>
  execFileSync(process.execPath, [here("./make-tiny-gguf.mjs"), path, ...flags]);

export const uuidOf = (index) => `GPU-${`${index}`.repeat(4)}abcd-0000-0000-0000-000000000000`;

export class Desk {
  folder = mkdtempSync(join(tmpdir(), "hotdesk-"));
  home = join(this.folder, "home");
  configFile = join(this.folder, "hotdesk.yaml");
  cards = new Cards(this.folder);
  output = "";
  allowsOverCommit = false;
  main = CLI;
  cleanUps = [];
  env;
  daemon;
  url;

  /** `cards` are sizes in GiB or descriptions; with none there is no nvidia-smi. The desk closes with its test, unless it `isShared`. */
  constructor({ cards = [24], machine = {}, isShared = false } = {}) {
    const bin = join(this.folder, "bin");
    mkdirSync(bin);
    mkdirSync(join(this.folder, "run"));
    for (const program of ["sh", "sleep", "kill", "touch", "cat"])
      symlinkSync(`/bin/${program}`, join(bin, program));
    // A PATH of its own keeps the machine's real GPU tools out of the test.
    this.env = {
      PATH: bin,
      HOME: this.folder,
      HOTDESK_HOME: this.home,
      // A stand-in engine with a repository for its model must not lead to the real hub.
      HF_HUB_OFFLINE: "1",
      RIG_FOLDER: this.folder,
      // So do these, of its real driver and cards.
      HOTDESK_NVML: join(this.folder, "none"),
      VK_ICD_FILENAMES: join(this.folder, "none"),
      HOTDESK_ROOTFS: join(this.folder, "rootfs"),
      // Every desk's cards have the same UUIDs, and are not the same cards.
      HOTDESK_RUNTIME_DIR: join(this.folder, "run"),
      DOCKER_HOST: `unix://${this.folder}/none`,
      CONTAINER_HOST: `unix://${this.folder}/none`,
    };
    const described = cards.map((gpu, index) => ({
      uuid: uuidOf(index),
      name: "NVIDIA GeForce RTX 4090",
      ...(typeof gpu === "number" ? { totalMib: gib(gpu) } : gpu),
    }));
    this.cards.update({ gpus: described, ...machine });
    if (cards.length > 0) this.cleanUps.push(installNvidiaSmi(this.cards, bin));
    if (!isShared) onTestFinished(({ task }) => this.close(task.result?.state === "fail"));
  }

  /** Has the cards read through the stand-in NVML. The options are those of driver.mjs. */
  installDriver(options) {
    const { env, close } = installDriver(this.cards, options);
    Object.assign(this.env, env);
    this.cleanUps.push(close);
    return this;
  }

  install(program, script) {
    writeFileSync(join(this.env.PATH, program), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  }

  /** Puts a stand-in for a known engine on the PATH. `habits` are described in known-engine.mjs. */
  installEngine(program, habits = {}) {
    const script = here("./known-engine.mjs");
    this.install(
      program,
      `HABITS='${JSON.stringify(habits)}' exec "${process.execPath}" "${script}" ${program} "$@"`,
    );
  }

  writeConfig(config) {
    const content =
      typeof config === "string" || Buffer.isBuffer(config)
        ? config
        : stringify({ listen: "127.0.0.1:0", control: "127.0.0.1:0", ...config });
    writeFileSync(`${this.configFile}.new`, content);
    renameSync(`${this.configFile}.new`, this.configFile);
  }

  /** Edits the config, and waits until the daemon has taken it or refused it. */
  async edit(config) {
    const from = this.output.length;
    this.writeConfig(config);
    await until(() =>
      /Read the config again|The edited config was not applied/.test(this.output.slice(from)),
    );
  }

  /** `prefix` is a command that the daemon is run under. */
  async serve(args = [], prefix = []) {
    this.lastServe = [args, prefix];
    const [program, ...rest] = [...prefix, ...nodeArgv(), this.main, "serve", ...args];
    const from = this.output.length;
    const daemon = spawn(program, rest, {
      cwd: this.folder,
      env: this.env,
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.daemon = daemon;
    this.exited = once(daemon, "close").then(([code]) => code);
    daemon.stderr.setEncoding("utf8").on("data", (chunk) => {
      this.output += chunk;
    });
    this.url = await until(() => {
      if (daemon.exitCode !== null) throw new Error(`The daemon exited: ${this.output}`);
      return this.output.slice(from).match(SERVING)?.[1];
    });
    this.control = this.output.slice(from).match(/dashboard is at (http:\/\/[\d.:]+)/)?.[1];
    return this;
  }

  /** As a service manager would restart it: in the same place, with the same arguments. */
  serveAgain() {
    return this.serve(...this.lastServe);
  }

  /** Resolves the moment that this daemon next prints it. */
  says(pattern) {
    return new Promise((resolve) =>
      this.daemon.stderr.on("data", (chunk) => pattern.test(chunk) && resolve()),
    );
  }

  async crash() {
    this.daemon.kill("SIGKILL");
    await this.exited;
  }

  read(file) {
    return readFileSync(join(this.folder, file), "utf8");
  }

  /** Resolves to `{ code, stdout, stderr }`. */
  cli(...args) {
    let child;
    const result = new Promise((resolve) => {
      const options = { cwd: this.folder, env: this.env, maxBuffer: 2 ** 26 };
      const [node, ...flags] = nodeArgv();
      child = execFile(node, [...flags, CLI, ...args], options, (error, stdout, stderr) =>
        resolve({ code: error?.code ?? 0, stdout, stderr }),
      );
    });
    this.cleanUps.push(() => child.kill("SIGKILL"));
    return Object.assign(result, { child });
  }

  async json(...args) {
    return JSON.parse((await this.cli(...args, "--json")).stdout);
  }

  /** The control API, which is quicker than starting the CLI. */
  async api(path, body) {
    const options = { socketPath: join(this.home, "control.sock"), path: `/api/v1${path}`, agent: false };
    const post = body && { method: "POST", headers: { "content-type": "application/json" } };
    const [response] = await once(
      httpRequest({ ...options, ...post }).end(body && JSON.stringify(body)),
      "response",
    );
    return { status: response.statusCode, ...JSON.parse(await text(response)) };
  }

  /** Resolves to the first ID. */
  async submit(command, fields = {}) {
    const { ids, error } = await this.api("/workloads", {
      kind: "job",
      command,
      cpus: 0,
      memory: "100M",
      ...fields,
    });
    if (error) throw new Error(error.message);
    return ids[0];
  }

  ended(id) {
    return this.api(`/workloads/${id}/wait`);
  }

  /** Runs a shell script in a real terminal. `hotdesk` is on its PATH. */
  terminal(scriptProgram, script) {
    this.install("hotdesk", `exec "${process.execPath}" "${CLI}" "$@"`);
    const child = spawn(scriptProgram, ["-qefc", script, "/dev/null"], {
      cwd: this.folder,
      env: { ...this.env, SHELL: "/bin/sh", TERM: "xterm" },
    });
    const terminal = {
      child,
      screen: "",
      type: (keys) => child.stdin.write(keys),
      exited: once(child, "exit").then(([code]) => code),
    };
    child.stdin.on("error", () => {});
    child.stdout.setEncoding("utf8").on("data", (chunk) => {
      terminal.screen += chunk;
    });
    terminal.sees = (text) => eventually(() => expect(terminal.screen).toMatch(text));
    this.cleanUps.push(() => child.kill("SIGKILL"));
    return terminal;
  }

  load(name, on_conflict = "fail") {
    return this.api(`/models/${encodeURIComponent(name)}/load`, { on_conflict });
  }

  /** Live workloads, as `{ name: state }`. */
  async states() {
    const { workloads } = await this.api("/workloads");
    return Object.fromEntries(workloads.map(({ name, state }) => [name, state]));
  }

  untilStates(states) {
    return eventually(async () => expect(await this.states()).toEqual(states));
  }

  untilWhy(name, code) {
    return until(async () => {
      const why = await this.api(`/workloads/${name}/why`);
      return why.code === code && why;
    });
  }

  post(path, body, init = {}) {
    return fetch(this.url + path, {
      method: "POST",
      body: typeof body === "string" ? body : JSON.stringify(body),
      ...init,
    });
  }

  /** A whole exchange: the status, the headers, and the JSON's fields. */
  async chat(name, wish = {}, init = {}) {
    const response = await this.post("/v1/chat/completions", { model: name, ...wish }, init);
    return { status: response.status, replyHeaders: response.headers, ...(await response.json()) };
  }

  /** Resolves once the first chunk is in. `rest` resolves to the whole text. */
  async stream(name, wish = {}, { path = "/v1/chat/completions", ...init } = {}) {
    const response = await this.post(path, { model: name, stream: true, ...wish }, init);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    const first = (await reader.read()).value;
    const rest = (async () => {
      let all = first;
      for (let read = await reader.read(); !read.done; read = await reader.read()) all += read.value;
      return all;
    })();
    rest.catch(() => {});
    return { response, first, rest };
  }

  events(event, name) {
    return this.cards
      .events()
      .filter((one) => one.event === event && (name === undefined || one.name === name));
  }

  starts() {
    return this.events("start").map(({ name }) => name);
  }

  /** The stand-ins of this desk that are still alive. */
  survivors(name) {
    return [...this.events("start", name), ...this.events("worker", name)]
      .map(({ pid }) => pid)
      .filter(isAlive);
  }

  async close(failed) {
    if (failed) console.error(this.output);
    if (this.daemon?.exitCode === null && this.daemon.signalCode === null) {
      const { pid } = this.daemon;
      const killer = setTimeout(() => process.kill(pid, "SIGKILL"), 15_000);
      await this.api("/shutdown", { now: true, all: true }).catch(() => this.daemon.kill());
      await this.exited;
      clearTimeout(killer);
    }
    const left = this.survivors();
    for (const pid of left) process.kill(pid, "SIGKILL");
    const overCommits = this.events("over-commit");
    for (const cleanUp of this.cleanUps) await cleanUp();
    // A daemon that was killed has left its own.
    removeCgroups(cgroupNameOf(this.home));
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 3 });
    expect(left, "processes that outlived the daemon").toEqual([]);
    if (!this.allowsOverCommit) expect(overCommits, "over-commits").toEqual([]);
  }
}

/** A daemon with this config, on these `cards`. */
export function startDesk({ cards, machine, driver, ...config } = {}) {
  const desk = new Desk({ cards, machine });
  if (driver) desk.installDriver(driver);
  desk.writeConfig(config);
  return desk.serve();
}

/**
 * One daemon for all the tests of the enclosing `describe`, as its start is most of what a short test costs. It suits
 * the rows of a table, where none is harmed by what another leaves. A test gets the desk from the returned function.
 */
export function shareDesk({ cards, ...config } = {}) {
  let desk;
  beforeAll(async () => {
    desk = new Desk({ cards, isShared: true });
    desk.writeConfig(config);
    await desk.serve();
  });
  afterAll(() => desk.close(false));
  return () => {
    onTestFailed(() => console.error(desk.output));
    return desk;
  };
}
