// A private Valkey, and wires to it that can be cut.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Redis } from "ioredis";

export class Valkey {
  folder = mkdtempSync(join(tmpdir(), "hotdesk-valkey-"));
  socket = join(this.folder, "valkey.sock");
  wires = [];

  constructor(program, flags = ["--appendonly", "yes"]) {
    Object.assign(this, { program, flags });
  }

  async start() {
    const args = [
      "--port",
      "0",
      "--unixsocket",
      this.socket,
      "--dir",
      this.folder,
      "--save",
      "",
      ...this.flags,
    ];
    this.server = spawn(this.program, args, { stdio: ["ignore", "pipe", "inherit"] });
    this.exited = once(this.server, "exit");
    let output = "";
    await new Promise((resolve, reject) => {
      this.server.stdout.on("data", (chunk) => {
        output += chunk;
        if (/ready to accept connections/i.test(output)) resolve();
      });
      this.exited.then(() => reject(new Error(`Valkey exited: ${output}`)));
    });
    return this;
  }

  async kill({ wipe = false } = {}) {
    this.server.kill("SIGKILL");
    await this.exited;
    if (wipe) rmSync(join(this.folder, "appendonlydir"), { recursive: true, force: true });
  }

  /** Runs `use` with a client, as someone would who has Valkey and not the secret. */
  async with(use) {
    const redis = new Redis({ path: this.socket, retryStrategy: null });
    try {
      return await use(redis);
    } finally {
      redis.disconnect();
    }
  }

  async wire() {
    const wire = new Wire({ path: this.socket });
    this.wires.push(wire);
    return wire.listen();
  }

  async close() {
    for (const wire of this.wires) wire.close();
    await this.kill();
    rmSync(this.folder, { recursive: true, force: true });
  }
}

/** While it is cut it swallows everything, as a pulled cable does. Connections from before stay dead. */
export class Wire {
  isCut = false;
  /** All that its clients have sent, and been sent. Neither is kept once `sent` is unset. */
  sent = [];
  received = [];
  pairs = new Set();
  server = createServer({ noDelay: true }, (near) => {
    const pair = { near, far: connect(this.to), isDead: this.isCut };
    this.pairs.add(pair);
    near.on("data", (chunk) => this.sent?.push(chunk));
    pair.far.on("data", (chunk) => this.sent && this.received.push(chunk));
    for (const [from, to] of [
      [near, pair.far],
      [pair.far, near],
    ]) {
      from.on("data", (chunk) => pair.isDead || to.write(chunk));
      from.on("error", () => {}).on("close", () => pair.isDead || to.destroy());
    }
  });

  constructor(to) {
    this.to = to;
  }

  async listen() {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    this.port = this.server.address().port;
    return this;
  }

  cut() {
    this.isCut = true;
    for (const pair of this.pairs) pair.isDead = true;
  }

  mend() {
    this.isCut = false;
  }

  close() {
    this.server.close();
    for (const { near, far } of this.pairs) for (const socket of [near, far]) socket.destroy();
  }
}
