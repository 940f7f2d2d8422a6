/** Picks ports for programs that will bind them later, so that nothing else is given the same one meanwhile. */

import { randomInt } from "node:crypto";
import { createServer, type Server } from "node:net";
import { listenError } from "./ports.js";
import { isOutOfResources } from "./proc.js";
import { nowMs } from "./time.js";

/** Below the kernel's own range, so that no passing connection takes the port of a slow engine. */
const PORTS = [20_000, 32_000] as const;

/** Node 20 pads an abstract socket's name to this length, and later releases do not. */
const NAME_BYTES = 108;

/** A port that was found free this recently is not tried again. */
const RECHECK_MS = 1000;

/** `localhost` may lead to IPv4 or IPv6, but a machine need not have IPv6. */
async function isFree(port: number): Promise<boolean> {
  const code = await listenError({ host: "127.0.0.1", port });
  if (isOutOfResources({ code })) throw Object.assign(new Error(`listen ${code}`), { code });
  return !code && (await listenError({ host: "::1", port })) !== "EADDRINUSE";
}

export class PortPicker {
  /** An abstract socket marks each port. Other daemons see the mark, and it goes if this one is killed. */
  private readonly marks = new Map<number, Server>();
  private readonly checkedAtMs = new Map<number, number>();
  /** Ports that short jobs have given back. Each keeps its mark until its timer fires. */
  private readonly spares = new Map<number, NodeJS.Timeout>();

  async pick(): Promise<number> {
    for (const [port, expiry] of this.spares) {
      clearTimeout(expiry);
      this.spares.delete(port);
      return port;
    }
    for (let tries = 0; tries < 100; tries++) {
      const port = randomInt(...PORTS);
      if (this.marks.has(port)) continue;
      let isOurs = false;
      try {
        isOurs = (await this.keep(port)) && (await isFree(port));
        if (!isOurs) continue;
        this.checkedAtMs.set(port, nowMs());
        return port;
      } finally {
        if (!isOurs) this.release(port);
      }
    }
    throw new Error(`no free port between ${PORTS.join(" and ")}`);
  }

  /** False if another daemon has the port. */
  async keep(port: number): Promise<boolean> {
    if (this.marks.has(port)) return true;
    const mark = createServer((socket) => socket.destroy()).unref();
    this.marks.set(port, mark);
    if (process.platform !== "linux") return true;
    return new Promise((resolve) => {
      mark.on("error", ({ code }: NodeJS.ErrnoException) => resolve(code !== "EADDRINUSE"));
      mark.listen(`\0hotdesk-port-${port}`.padEnd(NAME_BYTES, "."), () => resolve(true));
    });
  }

  /** Like `release`, for a port that gave no trouble. The next `pick` may take it as it is. */
  giveBack(port: number): void {
    const leftMs = (this.checkedAtMs.get(port) ?? -Infinity) + RECHECK_MS - nowMs();
    if (leftMs > 0) this.spares.set(port, setTimeout(() => this.release(port), leftMs).unref());
    else this.release(port);
  }

  release(port: number): void {
    this.spares.delete(port);
    this.checkedAtMs.delete(port);
    this.marks.get(port)?.close();
    this.marks.delete(port);
  }
}
