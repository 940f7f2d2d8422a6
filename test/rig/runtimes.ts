// A private Docker and a private Podman, each in a mount namespace of its own, with one image: busybox.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { createServer, request } from "node:http";
import * as net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { afterAll } from "vitest";
import { removeCgroups } from "./cgroups.js";
import { Desk, until } from "./desk.js";
import { need, needProgram } from "./needs.js";

export const RUNTIMES = ["docker", "podman"];
export const IMAGE = "busybox:latest";

const DOCKER_CGROUP = `hotdesk-test-${process.pid}`;
const started = new Map();

afterAll(async () => {
  for (const runtime of started.values()) await (await runtime).stop();
}, 60_000);

/** One of each serves a whole test file. */
export function needRuntime(context, name) {
  need(context, process.getuid() === 0, "only root can start a runtime");
  const programs = ["busybox", "runc", "unshare", name === "docker" ? "dockerd" : "podman"];
  const [busybox] = programs.map((program) => needProgram(context, program));
  if (!started.has(name)) started.set(name, new Runtime(name, busybox).start());
  return started.get(name);
}

/** A desk that is not yet served, with `fields` and `flags` that send work to the driver. */
export async function deskFor(context, driver, { cards = [], ...config } = {}) {
  const runtime = driver === "process" ? undefined : await needRuntime(context, driver);
  const desk = new Desk({ cards });
  desk.writeConfig(config);
  desk.work = join(desk.folder, "work");
  fs.mkdirSync(desk.work);
  if (!runtime) {
    for (const program of ["tail", "seq", "setsid", "stty"])
      fs.symlinkSync(needProgram(context, program), join(desk.env.PATH, program));
    return Object.assign(desk, { fields: { cwd: desk.work }, flags: [] });
  }
  desk.env[driver === "docker" ? "DOCKER_HOST" : "CONTAINER_HOST"] = `unix://${runtime.socket}`;
  return Object.assign(desk, {
    runtime,
    fields: { cwd: desk.work, image: IMAGE, driver },
    flags: ["--image", IMAGE, "--driver", driver],
  });
}

/**
 * Puts a proxy before the desk's runtime. `info` gives changes to what that says of itself, `inspected`
 * edits what it says of a container, and `listed` its list of them. Where `hold` returns
 * something, the request is its own to `pass` on, which resolves once the runtime has answered.
 */
export async function interpose(desk, rules) {
  desk.proxy = rules;
  const server = createServer(async (asked, answer) => {
    const { method, url, headers } = asked;
    const path = url.replace(/^\/v[\d.]+/, "");
    // Docker has deprecated paths with no version, which only the negotiation may use.
    if (path === url && path !== "/_ping") return answer.writeHead(400).end("the path has no API version");
    const body = await buffer(asked);
    const pass = async ({ mute = false } = {}) => {
      const [response] = await once(
        request({ socketPath: desk.runtime.socket, method, path: url, headers }).end(body),
        "response",
      );
      if (mute) await text(response);
      else if (path === "/info")
        answer.end(JSON.stringify({ ...JSON.parse(await text(response)), ...rules.info?.() }));
      else if (rules.inspected && /^\/containers\/\w+\/json/.test(path))
        answer.writeHead(response.statusCode).end(rules.inspected(await text(response)));
      else if (rules.listed && path.startsWith("/containers/json"))
        answer.writeHead(response.statusCode).end(rules.listed(await text(response)));
      else pipeline(response, answer.writeHead(response.statusCode, response.headers), () => {});
    };
    if (!rules.hold?.(asked, pass, answer)) await pass().catch(() => answer.destroy());
  });
  await putBefore(desk, server);
  desk.cleanUps.push(() => server.closeAllConnections());
}

/** Passes bytes on. Resolves to a function that breaks every open connection. */
export async function relay(desk) {
  const open = [];
  const server = net.createServer({ allowHalfOpen: true }, (near) => {
    const far = net.connect({ path: desk.runtime.socket, allowHalfOpen: true });
    open.push(near, far);
    for (const [from, to] of [
      [near, far],
      [far, near],
    ])
      from.on("error", () => to.destroy()).pipe(to);
  });
  await putBefore(desk, server);
  return () => {
    for (const socket of open.splice(0)) socket.destroy();
  };
}

async function putBefore(desk, server) {
  const socket = join(desk.folder, "proxy.sock");
  desk.env[desk.runtime.name === "docker" ? "DOCKER_HOST" : "CONTAINER_HOST"] = `unix://${socket}`;
  await once(server.listen(socket), "listening");
  desk.cleanUps.push(() => void server.close());
}

class Runtime {
  folder = fs.mkdtempSync(join(tmpdir(), "hotdesk-"));
  socket = join(this.folder, "api.sock");
  output = "";

  constructor(name, busybox) {
    this.name = name;
    const root = join(this.folder, "image");
    for (const part of ["bin", "tmp"]) fs.mkdirSync(join(root, part), { recursive: true });
    fs.chmodSync(join(root, "tmp"), 0o1777);
    fs.copyFileSync(busybox, join(root, "bin/busybox"));
    for (const applet of execFileSync(busybox, ["--list"], { encoding: "utf8" }).trim().split("\n"))
      if (applet !== "busybox") fs.symlinkSync("busybox", join(root, "bin", applet));
    this.layer = execFileSync("tar", ["-C", root, "-c", "."], { maxBuffer: 2 ** 26 });
  }

  async start() {
    const { argv, env } = this.name === "docker" ? this.dockerd() : this.podman();
    const script = 'mount -t tmpfs none /run && mkdir /run/cdi && cp cdi.json /run/cdi/ && exec "$@"';
    // Each of two imaginary cards leaves its mark in the container that is given it.
    const devices = ["0", "1"].map((name) => ({ name, containerEdits: { env: [`HAS_CARD_${name}=yes`] } }));
    this.write("cdi.json", JSON.stringify({ cdiVersion: "0.5.0", kind: "nvidia.com/gpu", devices }));
    this.process = spawn("unshare", ["--mount", "sh", "-c", script, "sh", ...argv], {
      cwd: this.folder,
      env: { PATH: `${this.folder}:${process.env.PATH}`, HOME: this.folder, ...env },
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.exited = once(this.process, "exit");
    this.process.stderr.on("data", (chunk) => (this.output += chunk));
    await until(() => {
      if (this.process.exitCode !== null) throw new Error(`${this.name} did not start: ${this.output}`);
      return this.ask("GET", "/_ping").catch(() => false);
    });
    await this.ask("POST", "/images/create?fromSrc=-&repo=busybox", this.layer);
    return this;
  }

  dockerd() {
    const own = fs.readFileSync("/proc/self/cgroup", "utf8").match(/^\d+:(?:memory)?:(.*)$/m)[1];
    // Docker offers NVIDIA's cards once it finds this. It notes which ones a container asks for.
    const hook = `#!/bin/sh\ngrep -o 'NVIDIA_VISIBLE_DEVICES=[^"]*' config.json | tail -1 >"${this.folder}/hook.log"\n`;
    fs.writeFileSync(join(this.folder, "nvidia-container-runtime-hook"), hook, { mode: 0o755 });
    const settings = {
      "data-root": join(this.folder, "data"),
      "exec-root": join(this.folder, "exec"),
      pidfile: join(this.folder, "pid"),
      hosts: [`unix://${this.socket}`],
      iptables: false,
      bridge: "none",
      "ip-forward": false,
      "ip-masq": false,
      "cgroup-parent": join(own, DOCKER_CGROUP),
    };
    return {
      argv: ["dockerd", "--config-file", this.write("daemon.json", JSON.stringify(settings))],
      env: {},
    };
  }

  podman() {
    const settings = `[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
[network]
network_config_dir = "${this.folder}/networks"`;
    const storage = ["--root", join(this.folder, "data"), "--runroot", "/run/containers"];
    return {
      argv: ["podman", ...storage, "system", "service", "--time", "0", `unix://${this.socket}`],
      env: {
        CONTAINERS_CONF: this.write("containers.conf", settings),
        CONTAINERS_REGISTRIES_CONF: this.write(
          "registries.conf",
          '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true',
        ),
      },
    };
  }

  write(name, content) {
    fs.writeFileSync(join(this.folder, name), content);
    return join(this.folder, name);
  }

  async ask(method, path, body) {
    const headers = body && { "content-type": "application/x-tar" };
    const [response] = await once(
      request({ socketPath: this.socket, method, path, headers, agent: false }).end(body),
      "response",
    );
    const answer = await text(response);
    if (response.statusCode >= 400) throw new Error(answer);
    return answer;
  }

  async containers() {
    return JSON.parse(await this.ask("GET", "/containers/json?all=1"));
  }

  async stop() {
    this.process.kill("SIGCONT");
    for (const { Id } of await this.containers())
      await this.ask("DELETE", `/containers/${Id}?force=1`).catch(() => {});
    this.process.kill();
    await this.exited;
    if (this.name === "docker") removeCgroups(DOCKER_CGROUP);
    fs.rmSync(this.folder, { recursive: true, force: true, maxRetries: 3 });
  }
}
