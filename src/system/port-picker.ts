/** Picks ports for programs that will bind them later, so that nothing else is given the same one meanwhile. */

import { randomInt } from "node:crypto";
import { createServer, type Server } from "node:net";
import { listenError } from "./ports.js";
import { isOutOfResources } from "./proc.js";

/** Below the kernel's own range, so that no passing connection takes the port of a slow engine. */
const PORTS = [20_000, 32_000] as const;

/** Node 20 pads an abstract socket's name to this length, and later releases do not. */
const NAME_BYTES = 108;

/** `localhost` may lead to IPv4 or IPv6, but a machine need not have IPv6. */
async function isFree(port: number): Promise<boolean> {
  const code = await listenError({ host: "127.0.0.1", port });
  if (isOutOfResources({ code })) throw Object.assign(new Error(`listen ${code}`), { code });
  return !code && (await listenError({ host: "::1", port })) !== "EADDRINUSE";
}

export class PortPicker {
  /** An abstract socket marks each port. Other daemons see the mark, and it goes if this one is killed. */
  private readonly marks = new Map<number, Server>();

  async pick(): Promise<number> {
    for (let tries = 0; tries < 100; tries++) {
      const port = randomInt(...PORTS);
      if (this.marks.has(port)) continue;
      let isOurs = false;
      try {
        isOurs = (await this.keep(port)) && (await isFree(port));
        if (isOurs) return port;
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

  release(port: number): void {
    this.marks.get(port)?.close();
    this.marks.delete(port);
  }
}
