/**
 * Connections between hosts. A host asks the other's gateway for an HTTP upgrade, and both then speak TLS 1.3 with a
 * pre-shared key. The key comes from the fleet's secret and the far daemon's boot ID, so it proves both ends.
 */

import { once } from "node:events";
import { request as httpRequest } from "node:http";
import { request as httpsRequest } from "node:https";
import type { Socket } from "node:net";
import { connect, createSecureContext, createServer, type TLSSocket } from "node:tls";
import { fail } from "../../common/problem.js";
import type { Reply } from "../../gateway/reply.js";
import { FLEET_UPGRADE, type Handler, httpServerFor } from "../../system/listeners.js";

const HANDSHAKE_MS = 3000;
/** OpenSSL ties a key that a callback gives it to SHA-256. */
const PROTOCOL = { minVersion: "TLSv1.3", ciphers: "TLS_AES_128_GCM_SHA256" } as const;
/** The client trusts no authority, so a server that shows a certificate in place of the key is refused. */
const CLIENT_CONTEXT = createSecureContext({ ...PROTOCOL, ca: [] });

async function upgradeAt(address: URL, signal: AbortSignal): Promise<Socket> {
  const headers = { connection: "upgrade", upgrade: FLEET_UPGRADE };
  const send = address.protocol === "https:" ? httpsRequest : httpRequest;
  const request = send(new URL("/fleet/connect", address), { headers, signal, agent: false });
  const why = "when it is asked for TLS, as an older hotdesk does, or a proxy that passes no upgrades";
  request.on("response", ({ statusCode }) => request.destroy(new Error(`it answers ${statusCode} ${why}`)));
  const [, socket] = await once(request.end(), "upgrade");
  return socket;
}

/** Rejects with the cause, as a clause. `name` is the host that has to answer at `address`. */
export async function connectTo(address: URL, name: string, psk: Buffer): Promise<TLSSocket> {
  const deadline = new AbortController();
  const { signal } = deadline;
  const timer = setTimeout(() => deadline.abort(), HANDSHAKE_MS);
  let secure: TLSSocket | undefined;
  try {
    const socket = await upgradeAt(address, signal);
    secure = connect({
      socket: socket.setNoDelay(),
      secureContext: CLIENT_CONTEXT,
      pskCallback: () => ({ psk, identity: "hotdesk" }),
      checkServerIdentity: () => new Error("It has a certificate, and not the key."),
    });
    await once(secure, "secureConnect", { signal });
    return secure;
  } catch (error) {
    secure?.on("error", () => undefined).destroy();
    if (signal.aborted) throw new Error("it does not answer");
    throw secure
      ? new Error(`what answers at ${address.host} cannot prove that it is ${name}`, { cause: error })
      : error;
  } finally {
    clearTimeout(timer);
  }
}

/** Serves HTTP to the hosts that have the key. */
export class TlsAcceptor {
  private readonly sockets = new Set<Socket>();
  private readonly tls;

  constructor(psk: Buffer, handler: Handler) {
    const http = httpServerFor(handler);
    // With no certificate, the server can complete a handshake only by the key.
    this.tls = createServer(
      { ...PROTOCOL, pskCallback: () => psk, handshakeTimeout: HANDSHAKE_MS },
      (socket) => http.emit("connection", socket),
    ).on("tlsClientError", (_, socket) => socket.destroy());
  }

  accept({ request: { headers, socket }, response }: Reply): void {
    if (headers.upgrade !== FLEET_UPGRADE || !/upgrade/i.test(headers.connection ?? ""))
      fail(
        "invalid_request",
        "This route is for the other hosts of the fleet.",
        "Have a proxy pass their Upgrade header on.",
      );
    response.detachSocket(socket);
    this.sockets.add(socket.once("close", () => this.sockets.delete(socket)));
    const head = `HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: ${FLEET_UPGRADE}\r\n\r\n`;
    socket.write(head, () => {
      if (!socket.destroyed) this.tls.emit("connection", socket);
    });
  }

  close(): void {
    for (const socket of this.sockets) socket.destroy();
  }
}
