/** Identifies a request's sender: on the socket by peer credentials, and over TCP by a token. */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { fail } from "../common/problem.js";
import type { Actor } from "../users/actor.js";
import { peerUidOf } from "../users/credentials.js";
import type { Users } from "../users/users.js";

export function actorOfPeer(users: Users, socket: Socket): Promise<Actor> {
  return users.ofPeer(
    peerUidOf(socket) ??
      fail("forbidden", "The daemon could not find out which user is calling.", "Try again."),
  );
}

export async function actorOfBearer(
  users: Users,
  { headers, socket }: IncomingMessage,
  response: ServerResponse,
): Promise<Actor> {
  const secret = headers.authorization?.match(/^Bearer\s+(\S+)$/i)?.[1];
  const actor = secret === undefined ? undefined : await users.ofToken(secret, socket);
  if (!actor)
    fail(
      "unauthorized",
      secret === undefined
        ? "This address needs a token."
        : "That token is not known. It may have been revoked, or have expired.",
      "Make one with `hotdesk token create --scope read`, and send it as `Authorization: Bearer TOKEN` or set HOTDESK_TOKEN.",
    );
  users.cutIfRevoked(actor, response);
  return actor;
}
