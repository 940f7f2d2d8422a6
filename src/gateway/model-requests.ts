/** Takes a request to the model that its body or its path names, on this host or another. */
import type { IncomingMessage } from "node:http";
import { shellWord } from "../common/format.js";
import { fail, problemOf } from "../common/problem.js";
import type { GatewayOptions } from "../config/options.js";
import type { BackendRequest } from "../daemon/backends/backend.js";
import type { Daemon } from "../daemon/daemon.js";
import type { Recipe } from "../engines/recipe.js";
import { RequestQuota } from "./access/request-quota.js";
import { Body } from "./body/body.js";
import { filtered } from "./body/filters.js";
import { modelFieldOf } from "./body/model-field.js";
import { readBody } from "./body/read-body.js";
import { withoutReloads } from "./body/reloading.js";
import { isCalled } from "./catalog.js";
import { isInference, isRead, routeOf, type Upstream } from "./paths.js";
import { forwardToPeer, type Peers } from "./peers.js";
import { forward, type OutgoingRequest } from "./proxy/forward.js";
import { headersForEngine } from "./proxy/headers.js";
import { tunnel } from "./proxy/tunnel.js";
import type { Reply } from "./reply.js";

interface ModelRequest extends OutgoingRequest {
  model: string;
  stream: boolean;
  webSocket: boolean;
}

/** The status under which nginx counts a client that left before the end. */
const HUNG_UP = 499;

export class ModelRequests {
  private readonly waiting = new RequestQuota("waiting for a model", () => {
    const { maxWaiting, maxWaitingBytes, maxBodyBytes } = this.gateway.options;
    return { count: maxWaiting, bytes: maxWaitingBytes, maxBodyBytes };
  });
  private readonly arriving = new RequestQuota("being received", () => {
    const { maxWaitingBytes, maxBodyBytes } = this.gateway.options;
    return { count: Infinity, bytes: Math.max(maxWaitingBytes, maxBodyBytes), maxBodyBytes };
  });

  constructor(
    private readonly daemon: Daemon,
    private readonly gateway: { readonly options: GatewayOptions; readonly peers: Peers | undefined },
  ) {}

  has(name: string): boolean {
    return Boolean(
      this.daemon.findModel(name) ?? this.gateway.peers?.catalog().some((one) => isCalled(one, name)),
    );
  }

  /** For a request that names its model in its body or its query. */
  async infer(reply: Reply, path: string, query: string): Promise<void> {
    const contentType = reply.request.headers["content-type"];
    const body = await readBody(reply, this.gateway.options.maxBodyBytes, this.arriving);
    const { model, stream, renamed, isJsonObject } = modelFieldOf(body, contentType);
    const named = model || new URLSearchParams(query).get("model");
    if (!named)
      fail("invalid_request", "The request names no model.", 'Set "model" to one of those at /v1/models.');
    const viaPeer = this.tryPeers(reply, named, body, false);
    if (viaPeer && (await viaPeer)) return;
    const recipe = this.daemon.model(named);
    const { spec, useModelName, filters } = recipe;
    const forEngine = useModelName === null || useModelName === model ? body : renamed(useModelName);
    const edited = filters && isJsonObject?.() ? filtered(forEngine, filters, named) : forEngine;
    this.dispatch(reply, {
      model: spec.name,
      path: path + query,
      prefix: "",
      headers: headersOf(reply, stream),
      body: withoutReloads(recipe, path, edited, contentType),
      stream,
      poll: path === "/props",
      webSocket: false,
    });
  }

  /** For a request that names its model in its path. */
  async passUpstream(reply: Reply, upstream: Upstream, query: string, webSocket: boolean): Promise<void> {
    const { name, prefix, rest } = upstream;
    const { request, response } = reply;
    if (!this.has(name)) this.daemon.refuseModel(name);
    if (rest === "" && !webSocket) {
      response.writeHead(308, { location: `${prefix}/${query}` }).end();
      return;
    }
    const body = webSocket
      ? new Body()
      : await readBody(reply, this.gateway.options.maxBodyBytes, this.arriving);
    if (await this.tryPeers(reply, name, body, webSocket)) return;
    const recipe = this.daemon.model(name);
    const route = routeOf(rest);
    refuseReservedRoute(recipe, route);
    const stream = !webSocket && isInference(rest) && asksForStream(body, request);
    this.dispatch(reply, {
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

  /** Resolves to whether another host took the request. No promise is made where none could. */
  private tryPeers(
    reply: Reply,
    model: string,
    body: Body,
    webSocket: boolean,
  ): Promise<boolean> | undefined {
    const { peers } = this.gateway;
    if (!peers || reply.caller?.knownBy === "fleet") return undefined;
    const own = this.daemon.findModel(model);
    if (own && this.daemon.backends.findOpen(own.spec.name)) return undefined;
    return forwardToPeer(peers, reply, { model, isOwn: own !== undefined, body, webSocket });
  }

  /** Sends the request to its model's backend: at once and with no promise if that has room, or else after a wait. */
  private dispatch(reply: Reply, request: ModelRequest, mayRetry = true): void {
    const { model, poll } = request;
    if (mayRetry && !poll) this.recordMetrics(reply, model);
    const backend = poll ? this.daemon.backends.findPollable(model) : this.daemon.backends.findOpen(model);
    if (backend && (poll || backend.hasRoom))
      this.send(reply, request, backend.startRequest(!poll), mayRetry);
    else if (poll)
      reply.fail({
        code: "model_not_loaded",
        message: `${model} is not loaded, and a poll does not load it.`,
        hint: `Send it a request, or run \`hotdesk load ${shellWord(model)}\`.`,
      });
    else
      this.waitForBackend(reply, request)
        .then((proxied) => this.send(reply, request, proxied, mayRetry))
        .catch((error) => reply.fail(problemOf(error)));
  }

  private send(reply: Reply, request: ModelRequest, proxied: BackendRequest, mayRetry: boolean): void {
    const { metrics } = this.daemon.parts;
    const retry = () => {
      const { cause } = proxied.ticket;
      if (cause && !mayRetry) reply.fail(cause);
      else this.dispatch(reply, request, false);
    };
    if (reply.response.destroyed) proxied.cancel();
    else if (!proxied.ticket.isOpen) retry();
    else if (request.webSocket) tunnel(proxied, reply, request, retry);
    else forward(proxied, reply, request, retry, (counts) => metrics.noteTokens(request.model, counts));
  }

  private async waitForBackend(reply: Reply, { model, body, stream }: ModelRequest): Promise<BackendRequest> {
    this.waiting.take(reply.origin, 1, body.length);
    const hangUp = new AbortController();
    const onClose = () => hangUp.abort();
    reply.response.once("close", onClose);
    if (stream) reply.keepAlive(this.gateway.options.keepAliveMs);
    try {
      return await this.daemon.backends.waitFor(model, hangUp.signal);
    } finally {
      reply.response.off("close", onClose);
      this.waiting.release(reply.origin, 1, body.length);
      this.daemon.parts.metrics.noteRequestWait(model, performance.now() - reply.arrivedAtMs);
    }
  }

  private recordMetrics({ response, arrivedAtMs }: Reply, model: string): void {
    response.on("close", () => {
      const status = response.writableFinished || response.statusCode === 101 ? response.statusCode : HUNG_UP;
      this.daemon.parts.metrics.noteRequest(model, status, performance.now() - arrivedAtMs);
    });
  }
}

function refuseReservedRoute({ spec, engine }: Recipe, route: string): void {
  const refuse = (message: string) => fail("forbidden", message, "Use `hotdesk stop` and `hotdesk load`.");
  if (spec.sleep && engine?.sleep?.reserved?.test(route))
    refuse(`Only hotdesk may call ${route}, as it has to know whether ${spec.name} sleeps.`);
  if (engine?.reserved?.test(route))
    refuse(
      `No client may call ${route}, as hotdesk would go on sending requests to ${spec.name} while it is paused.`,
    );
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
