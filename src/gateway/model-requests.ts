/** Takes a request to the model that its body or its path names, on this host or another. */

import type { IncomingMessage } from "node:http";
import { fail } from "../common/problem.js";
import type { GatewayOptions } from "../config/options.js";
import type { Daemon } from "../daemon/daemon.js";
import { Allowance } from "./allowance.js";
import { Body } from "./body.js";
import { isCalled } from "./catalog.js";
import { Deliveries } from "./deliveries.js";
import { filtered } from "./filters.js";
import { headersForEngine } from "./headers.js";
import { modelFieldOf } from "./model-field.js";
import { isInference, isRead, routeOf, type Upstream } from "./paths.js";
import type { Peers } from "./peers.js";
import { forwardToPeer } from "./peers.js";
import { readBody } from "./read-body.js";
import { withoutReloads } from "./reloading.js";
import type { Reply } from "./reply.js";

export class ModelRequests {
  private readonly deliveries: Deliveries;
  private readonly arriving = new Allowance("being received", () => {
    const { maxWaitingBytes, maxBodyBytes } = this.gateway.options;
    return { count: Infinity, bytes: Math.max(maxWaitingBytes, maxBodyBytes), maxBodyBytes };
  });

  constructor(
    private readonly daemon: Daemon,
    private readonly gateway: { readonly options: GatewayOptions; readonly peers: Peers | undefined },
  ) {
    this.deliveries = new Deliveries(daemon, () => gateway.options);
  }

  has(name: string): boolean {
    return Boolean(
      this.daemon.findModel(name) ?? this.gateway.peers?.offerings().some((one) => isCalled(one, name)),
    );
  }

  async infer(reply: Reply, path: string, query: string): Promise<void> {
    const { request } = reply;
    const body = await readBody(reply, this.gateway.options.maxBodyBytes, this.arriving);
    const { model, stream, renamed, isJsonObject } = modelFieldOf(body, request.headers["content-type"]);
    const named = model || new URLSearchParams(query).get("model");
    if (!named)
      fail("invalid_request", "The request names no model.", 'Set "model" to one of those at /v1/models.');
    const hop = this.sendOn(reply, named, body, false);
    if (hop && (await hop)) return;
    const recipe = this.daemon.model(named);
    const { spec, useModelName, filters } = recipe;
    const forEngine = useModelName === null || useModelName === model ? body : renamed(useModelName);
    const edited = filters && isJsonObject?.() ? filtered(forEngine, filters, named) : forEngine;
    this.deliveries.deliver(reply, {
      model: spec.name,
      path: path + query,
      prefix: "",
      headers: headersOf(reply, stream),
      body: withoutReloads(recipe, path, edited, request.headers["content-type"]),
      stream,
      poll: path === "/props",
      webSocket: false,
    });
  }

  async passUpstream(
    reply: Reply,
    { name, prefix, rest }: Upstream,
    query: string,
    webSocket: boolean,
  ): Promise<void> {
    const { request, response } = reply;
    if (!this.has(name)) this.daemon.refuseModel(name);
    if (rest === "" && !webSocket) {
      response.writeHead(308, { location: `${prefix}/${query}` }).end();
      return;
    }
    const body = webSocket
      ? new Body()
      : await readBody(reply, this.gateway.options.maxBodyBytes, this.arriving);
    if (await this.sendOn(reply, name, body, webSocket)) return;
    const recipe = this.daemon.model(name);
    const route = routeOf(rest);
    if (recipe.spec.sleep && recipe.engine?.sleep?.reserved?.test(route))
      fail(
        "forbidden",
        `Only hotdesk may call ${route}, as it has to know whether ${recipe.spec.name} sleeps.`,
        "Use `hotdesk stop` and `hotdesk load`.",
      );
    if (recipe.engine?.reserved?.test(route))
      fail(
        "forbidden",
        `No client may call ${route}, as hotdesk would go on sending requests to ${recipe.spec.name} while it is paused.`,
        "Use `hotdesk stop` and `hotdesk load`.",
      );
    const stream = !webSocket && isInference(rest) && asksForStream(body, request);
    this.deliveries.deliver(reply, {
      model: recipe.spec.name,
      path: (rest || "/") + query,
      prefix,
      headers: headersOf(reply, stream),
      body: withoutReloads(recipe, route, body, request.headers["content-type"]),
      stream,
      poll:
        isRead(request.method) &&
        (webSocket ? recipe.pollSockets : recipe.polls).some((paths) => paths.test(route)),
      webSocket,
    });
  }

  /** Whether another host took it. A promise is made only where one might. */
  private sendOn(reply: Reply, model: string, body: Body, webSocket: boolean): Promise<boolean> | undefined {
    const { peers } = this.gateway;
    if (!peers || reply.caller?.knownBy === "fleet") return undefined;
    const own = this.daemon.findModel(model);
    if (own && this.daemon.backends.openBackend(own.spec.name)) return undefined;
    return forwardToPeer(peers, reply, { model, isOwn: own !== undefined, body, webSocket });
  }
}

const headersOf = ({ request, caller }: Reply, stream: boolean): string[] =>
  headersForEngine(request, { keys: caller?.knownBy !== "nothing", compression: stream });

function asksForStream(body: Body, { headers }: IncomingMessage): boolean {
  try {
    return modelFieldOf(body, headers["content-type"]).stream;
  } catch {
    return false; // Under /upstream, a bad body is the engine's to refuse.
  }
}
