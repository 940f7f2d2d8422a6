/** Who a request is from: on the socket by the kernel's word, and over TCP by a token. */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { fail } from "../core/problem.js";
import type { Actor } from "../users/actor.js";
import { peerUidOf } from "../users/credentials.js";
import type { Users } from "../users/users.js";

const RECHECK_MS = 1000;

export function ofPeer(users: Users, socket: Socket): Promise<Actor> {
  return users.ofPeer(
    peerUidOf(socket) ?? fail("forbidden", "The kernel does not say who asks.", "Try again."),
  );
}

/** An answer that goes on, as a stream does, is cut once its token gives less than it did. */
export async function ofBearer(
  users: Users,
  { headers }: IncomingMessage,
  response: ServerResponse,
): Promise<Actor> {
  const secret = headers.authorization?.match(/^Bearer\s+(\S+)$/i)?.[1];
  const actor = secret === undefined ? undefined : await users.ofToken(secret);
  if (!actor || secret === undefined)
    fail(
      "unauthorized",
      secret === undefined
        ? "This address needs a token."
        : "That token is not known. It may have been revoked, or have expired.",
      "Make one with `hotdesk token create --scope read`, and send it as `Authorization: Bearer TOKEN` or set HOTDESK_TOKEN.",
    );
  const recheck = async () => {
    const now = await users.ofToken(secret).catch(() => actor);
    if (now?.scope !== actor.scope) response.destroy();
    if (response.destroyed || response.writableEnded) clearInterval(timer);
  };
  const timer = setInterval(recheck, RECHECK_MS).unref();
  return actor;
}
