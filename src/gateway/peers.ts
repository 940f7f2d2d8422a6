/** Sends a request on to the host that is best placed to serve it. */
import { type Problem, ProblemError } from "../common/problem.js";
import type { Body } from "./body.js";
import type { Offering } from "./catalog.js";
import { forward, type ProxiedRequest } from "./forward.js";
import { headersForEngine } from "./headers.js";
import type { Reply } from "./reply.js";
import { tunnel } from "./tunnel.js";

/** What the gateway asks of the fleet. */
export interface Peers {
  /** The models of the other hosts. */
  offerings(): Offering[];
  /** Ways to the hosts that are to be tried before this one, the best first. */
  ahead(model: string, reply: Reply): Iterable<ProxiedRequest>;
  /** Why no other host took a model that some host has. */
  obstacleTo(model: string): Problem | undefined;
  /** Takes over a connection that another host asks to have encrypted. */
  accept(reply: Reply): void;
}

export interface Hop {
  model: string;
  /** Whether this host has a model of that name. */
  isOwn: boolean;
  body: Body;
  webSocket: boolean;
}

/** Whether another host took it. It goes as it came: that host renames, filters and counts it. */
export async function forwardToPeer(
  peers: Peers,
  reply: Reply,
  { model, isOwn, body, webSocket }: Hop,
): Promise<boolean> {
  const { request, response } = reply;
  const closed = new Promise<boolean>((resolve) => response.once("close", () => resolve(true)));
  for (const proxied of peers.ahead(model, reply)) {
    const headers = headersForEngine(request, { keys: true, compression: false });
    const delivery = { path: request.url ?? "/", prefix: "", headers, body, poll: false };
    const unsent = new Promise<boolean>((resolve) =>
      (webSocket ? tunnel : forward)(proxied, reply, delivery, () => resolve(false)),
    );
    if ((await Promise.race([closed, unsent])) || response.destroyed) return true;
  }
  const obstacle = isOwn ? undefined : peers.obstacleTo(model);
  if (obstacle) throw new ProblemError(obstacle);
  return false;
}
