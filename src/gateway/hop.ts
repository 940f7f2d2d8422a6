/** Sends a request on to the host that is best placed to serve it. */
import { ProblemError } from "../core/problem.js";
import type { Body } from "./body.js";
import { forward } from "./forward.js";
import { headersForEngine } from "./headers.js";
import type { Peers } from "./passage.js";
import type { Reply } from "./reply.js";
import { tunnel } from "./tunnel.js";

export interface Hop {
  model: string;
  /** Whether this host has a model of that name. */
  isOwn: boolean;
  body: Body;
  webSocket: boolean;
}

/** Whether another host took it. It goes as it came: that host renames, filters and counts it. */
export async function sendOn(
  peers: Peers,
  reply: Reply,
  { model, isOwn, body, webSocket }: Hop,
): Promise<boolean> {
  const { request, response } = reply;
  const closed = new Promise<boolean>((resolve) => response.once("close", () => resolve(true)));
  for (const passage of peers.ahead(model, reply)) {
    const headers = headersForEngine(request, { keys: true, compression: false });
    const delivery = { path: request.url ?? "/", prefix: "", headers, body, poll: false };
    const unsent = new Promise<boolean>((resolve) =>
      (webSocket ? tunnel : forward)(passage, reply, delivery, () => resolve(false)),
    );
    if ((await Promise.race([closed, unsent])) || response.destroyed) return true;
  }
  const obstacle = isOwn ? undefined : peers.obstacleTo(model);
  if (obstacle) throw new ProblemError(obstacle);
  return false;
}
