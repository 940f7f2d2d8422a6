/** Routes a request to the model that it names. */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { GatewayOptions } from "../config/options.js";
import { fail, problemOf } from "../core/problem.js";
import type { Daemon } from "../daemon/daemon.js";
import { nowMs } from "../system/time.js";
import { Allowance } from "./allowance.js";
import { Body } from "./body.js";
import { isCalled, modelList, modelRow, offeringsOf } from "./catalog.js";
import { Deliveries } from "./deliveries.js";
import { filtered } from "./filters.js";
import { Guard } from "./guard.js";
import { headersForEngine } from "./headers.js";
import { sendOn } from "./hop.js";
import { modelFieldOf } from "./model-field.js";
import { PASS, type Peers } from "./passage.js";
import { inferencePathOf, isInference, routeOf, takesGet, upstreamOf } from "./paths.js";
import { readBody } from "./read-body.js";
import { decoded, Reply } from "./reply.js";
import { answerSwapRoute, sayOk } from "./swap-routes.js";

const isRead = ({ method }: IncomingMessage): boolean => method === "GET" || method === "HEAD";

export class Gateway {
  /** Set while this host is in a fleet. */
  peers: Peers | undefined;
  private guard: Guard;
  private readonly deliveries: Deliveries;
  private readonly arriving = new Allowance("being received", () => ({
    count: Infinity,
    bytes: Math.max(this.options.maxWaitingBytes, this.options.maxBodyBytes),
  }));

  constructor(
    private readonly daemon: Daemon,
    private options: GatewayOptions,
  ) {
    this.deliveries = new Deliveries(daemon, () => this.options);
    this.guard = new Guard(options, this.daemon.parts.users);
  }

  configure(options: GatewayOptions): void {
    this.options = options;
    this.guard = new Guard(options, this.daemon.parts.users);
  }

  handle(request: IncomingMessage, response: ServerResponse, webSocket: boolean): void {
    const reply = new Reply(request, response);
    this.route(reply, webSocket).catch((error) => reply.fail(problemOf(error)));
  }

  private async route(reply: Reply, webSocket: boolean): Promise<void> {
    const { request, response } = reply;
    const url = request.url ?? "/";
    const path = url.includes("?") ? url.slice(0, url.indexOf("?")) : url;
    const query = url.slice(path.length);
    if (path === "/health") return reply.json(200, { status: "ok" });
    if (path === "/wol-health") return sayOk(reply);
    if (this.answerPreflight(reply)) return;
    const { peers } = this;
    if (peers && path.startsWith("/fleet/")) return peers.answer(reply);
    reply.hasHopped = peers !== undefined && PASS in request.headers;
    const known = reply.hasHopped ? peers?.admit(request) : this.guard.check(request);
    if (known) reply.actor = await known;

    const upstream = upstreamOf(path, (name) => this.isModel(name));
    if (upstream)
      return this.passUpstream(reply, upstream, path.slice(upstream.prefix.length), query, webSocket);
    if (request.method === "OPTIONS") return void response.writeHead(204).end();
    if (webSocket)
      fail("not_found", `There is no WebSocket at ${path}.`, "Reach a model's own under /upstream/MODEL/.");
    const inference = inferencePathOf(path);
    if (inference) return this.infer(reply, inference, query);
    if ((path === "/v1/models" || path === "/models") && isRead(request))
      return reply.json(200, modelList(offeringsOf(this.daemon, peers?.offerings())));
    if (path.startsWith("/v1/models/") && isRead(request)) {
      const name = decoded(path.slice("/v1/models/".length));
      const found = offeringsOf(this.daemon, peers?.offerings()).find((one) => isCalled(one, name));
      return reply.json(200, modelRow(found ?? this.daemon.refuseModel(name)));
    }
    if (path === "/metrics" && isRead(request)) {
      const { contentType, text } = await this.daemon.parts.metrics.scrape(this.daemon.state, nowMs());
      response.writeHead(200, { "content-type": contentType }).end(text);
      return;
    }
    if (await answerSwapRoute(this.daemon, reply, path, this.guard)) return;
    const hint = /^\/(ui|api\/v1)\b/.test(path)
      ? "The dashboard and the control API are at the `control` address. Open the first with `hotdesk ui`."
      : "The base URL ends in /v1 for an OpenAI client, and has no path for an Anthropic one.";
    fail("not_found", `hotdesk has no route ${request.method} ${path.slice(0, 200)}.`, hint);
  }

  private isModel(name: string): boolean {
    return Boolean(this.daemon.findModel(name) ?? this.peers?.offerings().some((one) => isCalled(one, name)));
  }

  /** Whether another host took it. A promise is made only where one might. */
  private sendOn(reply: Reply, model: string, body: Body, webSocket: boolean): Promise<boolean> | undefined {
    if (!this.peers || reply.hasHopped) return undefined;
    const own = this.daemon.findModel(model);
    if (own && this.daemon.reception.openDoor(own.spec.name)) return undefined;
    return sendOn(this.peers, reply, { model, isOwn: own !== undefined, body, webSocket });
  }

  /** Also marks any answer as readable by a page that is allowed. */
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
    });
    response.end();
    return true;
  }

  private async infer(reply: Reply, path: string, query: string): Promise<void> {
    const { request } = reply;
    if (request.method !== "POST" && !(isRead(request) && takesGet(path))) {
      reply.response.setHeader("allow", "POST");
      fail("method_not_allowed", `${path} does not take ${request.method}.`, "Send a POST.");
    }
    if (path === "/props" && !isRead(request))
      this.guard.requireAdmin(reply.actor, "change a model's /props");
    const body = await readBody(request, this.options.maxBodyBytes, this.arriving);
    const { model, stream, renamed, isJsonObject } = modelFieldOf(body, request.headers["content-type"]);
    const named = model || new URLSearchParams(query).get("model");
    if (!named)
      fail("invalid_request", "The request names no model.", 'Set "model" to one of those at /v1/models.');
    const hop = this.sendOn(reply, named, body, false);
    if (hop && (await hop)) return;
    const { spec, useModelName, filters } = this.daemon.model(named);
    const forEngine = useModelName === null || useModelName === model ? body : renamed(useModelName);
    this.deliveries.deliver(reply, {
      model: spec.name,
      path: path + query,
      prefix: "",
      headers: this.headersOf(reply, stream),
      body: filters && isJsonObject?.() ? filtered(forEngine, filters, named) : forEngine,
      stream,
      poll: path === "/props",
      webSocket: false,
    });
  }

  private async passUpstream(
    reply: Reply,
    { name, prefix }: { name: string; prefix: string },
    rest: string,
    query: string,
    webSocket: boolean,
  ): Promise<void> {
    const { request, response } = reply;
    if (!this.isModel(name)) this.daemon.refuseModel(name);
    if (
      webSocket ||
      !isInference(rest) ||
      !(request.method === "POST" || (isRead(request) && takesGet(rest)))
    )
      this.guard.requireAdmin(reply.actor, "reach an engine beyond its inference routes");
    if (rest === "" && !webSocket) {
      response.writeHead(308, { location: `${prefix}/${query}` }).end();
      return;
    }
    const body = webSocket ? new Body() : await readBody(request, this.options.maxBodyBytes, this.arriving);
    if (await this.sendOn(reply, name, body, webSocket)) return;
    const recipe = this.daemon.model(name);
    const route = routeOf(rest);
    if (recipe.spec.sleep && recipe.engine?.sleep?.reserved?.test(route))
      fail(
        "forbidden",
        `Only hotdesk may call ${route}, as it has to know whether ${recipe.spec.name} sleeps.`,
        "Use `hotdesk stop` and `hotdesk load`.",
      );
    const stream = !webSocket && isInference(rest) && asksForStream(body, request);
    this.deliveries.deliver(reply, {
      model: recipe.spec.name,
      path: (rest || "/") + query,
      prefix,
      headers: this.headersOf(reply, stream),
      body,
      stream,
      poll:
        isRead(request) && (webSocket ? recipe.pollSockets : recipe.polls).some((paths) => paths.test(route)),
      webSocket,
    });
  }

  private headersOf({ request, actor }: Reply, stream: boolean): string[] {
    return headersForEngine(request, {
      keys: this.guard.hasKeys || actor !== undefined,
      compression: stream,
    });
  }
}

function asksForStream(body: Body, { headers }: IncomingMessage): boolean {
  try {
    return modelFieldOf(body, headers["content-type"]).stream;
  } catch {
    return false; // Under /upstream, a bad body is the engine's to refuse.
  }
}
