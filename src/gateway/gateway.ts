/** Finds a request's route, checks that its caller may use that route, and runs it. */

import type { IncomingMessage, ServerResponse } from "node:http";
import { fail, problemOf } from "../common/problem.js";
import type { GatewayOptions } from "../config/options.js";
import type { Daemon } from "../daemon/daemon.js";
import { UserLimits } from "../users/user-limits.js";
import { Guard } from "./access/guard.js";
import { ModelRequests } from "./model-requests.js";
import type { Peers } from "./peers.js";
import { type GatewayCaller, Reply } from "./reply.js";
import type { GatewayRoute, RouteContext } from "./route.js";
import { GATEWAY_ROUTES, refuseMethod } from "./routes.js";

export class Gateway {
  /** Set while this host is in a fleet. */
  peers: Peers | undefined;
  readonly limits: UserLimits;
  private guard: Guard;
  private readonly models: ModelRequests;

  constructor(
    private readonly daemon: Daemon,
    public options: GatewayOptions,
  ) {
    this.models = new ModelRequests(daemon, this);
    this.limits = new UserLimits(daemon.parts.users);
    this.guard = new Guard(options, daemon.parts);
  }

  configure(options: GatewayOptions): void {
    this.options = options;
    this.models.configure(options);
    this.guard = new Guard(options, this.daemon.parts);
  }

  /** `caller` is given for a request that another host has sent on. */
  handle(
    request: IncomingMessage,
    response: ServerResponse,
    webSocket: boolean,
    caller?: Promise<GatewayCaller>,
  ) {
    const reply = new Reply(request, response, this.guard);
    this.route(reply, webSocket, caller).catch((error) => reply.fail(problemOf(error)));
  }

  private async route(reply: Reply, webSocket: boolean, fromFleet?: Promise<GatewayCaller>): Promise<void> {
    const { daemon, peers, models, limits } = this;
    const { request, response } = reply;
    const { url = "/", method = "GET" } = request;
    const path = url.includes("?") ? url.slice(0, url.indexOf("?")) : url;
    const query = url.slice(path.length);
    const requireAdmin = (action: string) => this.guard.requireAdmin(reply, action);
    const context = { daemon, peers, models, reply, path, method, webSocket, query, requireAdmin };
    const route = GATEWAY_ROUTES.find((one) => one.matches(context));
    reply.protocol = route?.protocol;
    if (route?.needs !== "anyone") {
      if (this.answerPreflight(reply)) return;
      const caller = fromFleet ?? this.guard.identify(request);
      reply.caller = caller instanceof Promise ? await caller : caller;
      // A request from the fleet was counted by the host that first received it.
      if (!fromFleet) reply.origin = limits.originOf(request.socket, reply.caller.actor?.account.uid);
      limits.count("requests to the gateway", reply.origin, request, response);
    }
    await this.authorize(route, context).handle(context);
  }

  private authorize(route: GatewayRoute | undefined, context: RouteContext): GatewayRoute {
    const { reply, path, method, webSocket } = context;
    const shown = path.slice(0, 200);
    if (webSocket && !route?.takesWebSockets)
      fail(
        "not_found",
        `There is no WebSocket at ${shown}.`,
        "A model's own WebSockets are under /upstream/MODEL/.",
      );
    if (!route) {
      const hint = /^\/(ui|api\/v1)\b/.test(path)
        ? "The dashboard and the control API are at the `control` address. Open the dashboard with `hotdesk ui`."
        : "The base URL ends in /v1 for an OpenAI client, and has no path for an Anthropic one.";
      fail("not_found", `hotdesk has no route ${method} ${shown}.`, hint);
    }
    const { methods, needs } = route;
    if (methods && !methods.includes(method)) refuseMethod(reply, path, `${methods[0]}`);
    if (typeof needs === "object") this.guard.requireAdmin(reply, needs.admin, needs.changesByGet);
    return route;
  }

  /** Answers a CORS preflight, and marks any other answer as readable by an allowed page. */
  private answerPreflight({ request: { method, headers }, response }: Reply): boolean {
    if (headers.origin === undefined || !this.guard.allowsOrigin(headers.origin)) return false;
    response.setHeader("access-control-allow-origin", headers.origin);
    response.setHeader("access-control-expose-headers", "*");
    response.setHeader("vary", "origin");
    if (method !== "OPTIONS") return false;
    response.writeHead(204, {
      "access-control-allow-methods": "*",
      "access-control-allow-headers": headers["access-control-request-headers"] ?? "*",
      "access-control-max-age": "600",
      ...(headers["access-control-request-private-network"] && {
        "access-control-allow-private-network": "true",
      }),
    });
    response.end();
    return true;
  }
}
