/** The connections to one other host, which carry nothing until that host has proved who it is. */

import { messageOf, type Problem } from "../../common/problem.js";
import { Channel, type Ticket } from "../../delivery/channel.js";
import type { ProxiedRequest } from "../../gateway/proxy/forward.js";
import { ADMIN_HEADER } from "../../gateway/proxy/headers.js";
import { Pool } from "../../system/http-pool.js";
import { hostOf, isLoopback } from "../../system/ports.js";
import type { HostRow } from "./row.js";
import type { Seal } from "./seal.js";
import { connectTo } from "./tls.js";

/** Short, so that a host that has been cut off is found out before a request is sent to it. */
const KEEP_ALIVE_MS = 2000;
const ON_LOOPBACK = "; its `listen` is on loopback, which no other machine can reach";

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
    readonly row: HostRow,
    seal: Seal,
  ) {
    this.url = new URL(`${row.json.address}`);
    this.pool = new Pool(this.url.origin, {
      headersTimeout: 0,
      bodyTimeout: 0,
      keepAliveTimeout: KEEP_ALIVE_MS,
      keepAliveMaxTimeout: KEEP_ALIVE_MS,
      connect: (_, done) => {
        const refuse = (error: Error) => {
          const advice = isLoopback(hostOf(this.url)) ? ON_LOOPBACK : "";
          this.failure = { atMs: Date.now(), cause: (messageOf(error) || "it refuses connections") + advice };
          done(new Error(this.failure.cause, { cause: error }), null);
        };
        connectTo(this.url, row.name, seal.preSharedKey(row.boot)).then((socket) => {
          this.failure = undefined;
          done(null, socket);
        }, refuse);
      },
    });
  }

  problem(what: string): Problem {
    const message = `The host ${this.row.name} ${what}`;
    return { code: "fleet_unavailable", message, hint: "See `hotdesk hosts`." };
  }

  /** Fails all that is in flight. */
  close(what: string): void {
    this.channel.quarantine(this.problem(what));
    this.pool.destroy().catch(() => undefined);
  }
}

/** One request on its way to a peer. */
export class PeerRequest implements ProxiedRequest {
  readonly ticket: Ticket<Problem>;
  readonly backend: ProxiedRequest["backend"];

  constructor(
    private readonly peer: Peer,
    /** The admin who made the request, if one did. */
    admin: string | undefined,
  ) {
    const { url, pool } = peer;
    this.ticket = peer.channel.issue();
    this.backend = {
      url,
      pool,
      withKey: (headers) =>
        admin === undefined ? headers : [...headers, ADMIN_HEADER, encodeURIComponent(admin)],
      problem: (what) => peer.problem(what),
    };
    peer.inFlight += 1;
  }

  get isRetryable(): boolean {
    return !this.ticket.wasSent;
  }

  /** Only the host that serves a request keeps count of its work. */
  startsWork = (): boolean => false;
  setWorking = (): void => undefined;

  complete(): void {
    this.leave(this.ticket.deliver());
  }

  cancel(): void {
    this.leave(this.ticket.cancel());
  }

  fail(_: Error, what: string): Problem | undefined {
    const cause = this.peer.problem(what);
    return this.leave(this.ticket.fail(cause)) ? cause : undefined;
  }

  private leave(hasSettled: boolean): boolean {
    if (hasSettled) this.peer.inFlight -= 1;
    return hasSettled;
  }
}
