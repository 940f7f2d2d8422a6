/** Bounds the connections and the open requests of each user, so that no one can use up the daemon's descriptors. */

import type { EventEmitter } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { ProblemError } from "../common/problem.js";
import { hasSockDiag, tcpPeerUidOf } from "../system/tcp-peer.js";
import { peerUidOf } from "./credentials.js";
import type { Users } from "./users.js";

/** A uid, or the address of another machine. */
export type ClientOrigin = number | string;

/** Enough that a user who is at the bound on requests can still connect, to be told so or to stop something. */
const CONNECTIONS_PER_REQUEST = 3;

export class UserLimits {
  private readonly open = new Map<string, number>();

  constructor(private readonly users: Users) {}

  /** Whose connection this is. `undefined` for the daemon's own user, who is not bounded. */
  originOf(socket: Socket, uid = uidOf(socket)): ClientOrigin | undefined {
    // Where the kernel does not tell local users apart, the owner may be any of them.
    const mayBeOwner = !this.users.isSystem && !hasSockDiag() && socket.remoteAddress === socket.localAddress;
    if (uid === undefined) return mayBeOwner ? undefined : `${socket.remoteAddress}`;
    return uid === this.users.self.uid ? undefined : uid;
  }

  /** Closes a connection that is past the bound. */
  admit(socket: Socket): void {
    const most = this.users.config.maxRequests * CONNECTIONS_PER_REQUEST;
    if (!this.hold("connections", this.originOf(socket), most, [socket])) socket.destroy();
  }

  /** Counts a request until its answer closes, or refuses it. Each `kind` has a bound of its own. */
  count(
    kind: string,
    origin: ClientOrigin | undefined,
    { socket }: IncomingMessage,
    response: ServerResponse,
  ): void {
    const { maxRequests } = this.users.config;
    if (socket.destroyed || response.closed) return;
    // The answer to a pipelined request does not close with its connection until its turn has come.
    if (this.hold(kind, origin, maxRequests, response.socket ? [response] : [response, socket])) return;
    throw new ProblemError({
      code: "queue_full",
      message: `You have ${maxRequests} ${kind} open, which is the most for one user.`,
      hint: "Close some, or ask an admin to raise `users.maxRequests`.",
      retryAfterMs: 5000,
    });
  }

  private hold(
    kind: string,
    origin: ClientOrigin | undefined,
    most: number,
    untilClosed: EventEmitter[],
  ): boolean {
    if (origin === undefined) return true;
    const key = `${kind} ${origin}`;
    const count = this.open.get(key) ?? 0;
    if (count >= most) return false;
    this.open.set(key, count + 1);
    const release = () => {
      for (const one of untilClosed) one.off("close", release);
      const left = (this.open.get(key) ?? 1) - 1;
      if (left > 0) this.open.set(key, left);
      else this.open.delete(key);
    };
    for (const one of untilClosed) one.setMaxListeners(0).on("close", release);
    return true;
  }
}

function uidOf(socket: Socket): number | undefined {
  if (socket.localPort === undefined) return peerUidOf(socket);
  return hasSockDiag() ? tcpPeerUidOf(socket) : undefined;
}
