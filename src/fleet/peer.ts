/** The connections to one other host. None carries anything until that host has proved who it is. */
import { randomUUID } from "node:crypto";
import type { Socket } from "node:net";
import { buildConnector, Pool } from "undici";
import { messageOf, type Problem } from "../core/problem.js";
import { Channel, type Ticket } from "../delivery/channel.js";
import { PASS, type Passage } from "../gateway/passage.js";
import { hostOf, isLoopback } from "../system/ports.js";
import type { Row } from "./row.js";
import type { Purpose, Seal } from "./seal.js";

export const HELLO = "/fleet/hello";
export const PROOF = "hotdesk-proof";
const CONNECT_MS = 3000;
/** Short, so that a host that has been cut off is found out before a request is sent to it. */
const KEEP_ALIVE_MS = 2000;
const MAX_HEAD_BYTES = 16 * 2 ** 10;

/** It names the address, so a proof cannot be fetched from a host that has moved, by whoever has its old one. */
export const proofPurpose = (boot: string, address: string | null, nonce: string): Purpose => [
  ...["proof", boot, `${address}`, nonce],
];

export class Peer {
  readonly url: URL;
  readonly pool: Pool;
  readonly channel = new Channel<Problem>({
    deadlineMs: () => Infinity,
    missed: () => this.problem("has stalled."),
  });
  inFlight = 0;
  /** Why the last connection could not be made. */
  failure: { atMs: number; cause: string } | undefined;

  constructor(
    readonly row: Row,
    private readonly seal: Seal,
  ) {
    this.url = new URL(`${row.json.address}`);
    const connect = buildConnector({ timeout: CONNECT_MS, allowH2: false });
    this.pool = new Pool(this.url.origin, {
      ...{
        headersTimeout: 0,
        bodyTimeout: 0,
        keepAliveTimeout: KEEP_ALIVE_MS,
        keepAliveMaxTimeout: KEEP_ALIVE_MS,
      },
      connect: (options, done) => {
        const refuse = (error: Error) => {
          const advice = isLoopback(hostOf(this.url))
            ? "; its `listen` is on loopback, which no other machine can reach"
            : "";
          this.failure = { atMs: Date.now(), cause: (messageOf(error) || "it refuses connections") + advice };
          done(new Error(this.failure.cause, { cause: error }), null);
        };
        connect(options, (error, socket) => {
          if (error) refuse(error);
          else this.greet(socket).then(() => done(null, socket), refuse);
        });
      },
    });
  }

  problem(what: string): Problem {
    return {
      code: "fleet_unavailable",
      message: `The host ${this.row.name} ${what}`,
      hint: "See `hotdesk hosts`.",
    };
  }

  /** Fails all that is in flight. */
  close(what: string): void {
    this.channel.quarantine(this.problem(what));
    this.pool.destroy().catch(() => undefined);
  }

  private async greet(socket: Socket): Promise<void> {
    const nonce = randomUUID();
    socket.write(`HEAD ${HELLO}?${nonce} HTTP/1.1\r\nhost: ${this.url.host}\r\n\r\n`);
    try {
      const proof = (await headOf(socket)).match(new RegExp(`^${PROOF}: *(\\S+)`, "im"))?.[1];
      if (!this.seal.open(proofPurpose(this.row.boot, this.row.json.address, nonce), proof))
        throw new Error(`what answers at ${this.url.host} cannot prove that it is ${this.row.name}`);
      this.failure = undefined;
    } catch (error) {
      socket.destroy();
      throw error;
    }
  }
}

/** Leaves the socket as it found it, for undici to take over. */
function headOf(socket: Socket): Promise<string> {
  return new Promise((resolve, reject) => {
    let head = "";
    const finish = (error?: Error) => {
      clearTimeout(timer);
      socket.off("readable", read).off("close", closed).off("error", finish);
      if (error) reject(error);
      else resolve(head);
    };
    const closed = () => finish(new Error("it closed the connection"));
    const read = () => {
      head += socket.read()?.toString("latin1") ?? "";
      if (head.includes("\r\n\r\n") || head.length > MAX_HEAD_BYTES) finish();
    };
    const timer = setTimeout(() => finish(new Error("it does not answer")), CONNECT_MS);
    socket.on("readable", read).on("close", closed).on("error", finish);
  });
}

/** One request on its way to a peer. */
export class Crossing implements Passage {
  readonly ticket: Ticket<Problem>;
  readonly door: Passage["door"];

  constructor(
    private readonly peer: Peer,
    pass: string,
  ) {
    const { url, pool } = peer;
    this.ticket = peer.channel.issue();
    this.door = {
      url,
      pool,
      withKey: (headers) => [...headers, PASS, pass],
      problem: (what) => peer.problem(what),
    };
    peer.inFlight += 1;
  }

  get mayGoElsewhere(): boolean {
    return !this.ticket.wasSent;
  }

  /** The host that serves it keeps count of its work. */
  startsWork = (): boolean => false;
  setWorking = (): void => undefined;

  answered(): void {
    this.leave(this.ticket.deliver());
  }

  dropped(): void {
    this.leave(this.ticket.cancel());
  }

  broke(_: Error, what: string): Problem | undefined {
    const cause = this.peer.problem(what);
    return this.leave(this.ticket.fail(cause)) ? cause : undefined;
  }

  private leave(hasSettled: boolean): boolean {
    if (hasSettled) this.peer.inFlight -= 1;
    return hasSettled;
  }
}
