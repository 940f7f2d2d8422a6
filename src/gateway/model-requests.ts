/** Takes a request to the model that its body or its path names: on this host, on another, or on a remote server. */
import { fail, type Problem, problemOf } from "../common/problem.js";
import type { GatewayOptions } from "../config/options.js";
import type { Daemon } from "../daemon/daemon.js";
import { type Recipe, withoutPrefix } from "../engines/recipe.js";
import { RequestQuota } from "./access/request-quota.js";
import { isPoll, isSocketOfOwnPage } from "./background.js";
import { Body } from "./body/body.js";
import { jsonObjectIn, modelFieldOf } from "./body/model-field.js";
import { readBody } from "./body/read-body.js";
import { withoutReloads } from "./body/reloading.js";
import type { CatalogEntry } from "./catalog.js";
import { bodyFor, type ClientRequest } from "./client-request.js";
import { refuseAfterFallback } from "./fallback.js";
import { type InnerAnswer, innerRequestOf } from "./inner-request.js";
import { LocalRequests } from "./local-requests.js";
import { isInference, routeOf, STORED_RESPONSE, type Upstream } from "./paths.js";
import { forwardToPeer, type Peers } from "./peers.js";
import { headersForEngine } from "./proxy/headers.js";
import { logWhenDone } from "./recording.js";
import { RemoteRequests } from "./remote-requests.js";
import type { AnyReply, Reply } from "./reply.js";
import { ModelNames } from "./routing/names.js";
import { StoredResponses } from "./routing/stored-responses.js";

const NO_BODY = new Body();

export class ModelRequests {
  readonly names: ModelNames;
  private readonly local: LocalRequests;
  private readonly remotes: RemoteRequests;
  private readonly responses = new StoredResponses();
  private readonly arriving = new RequestQuota("being received", () => {
    const { maxWaitingBytes, maxBodyBytes } = this.gateway.options;
    return { count: Infinity, bytes: Math.max(maxWaitingBytes, maxBodyBytes), maxBodyBytes };
  });

  constructor(
    private readonly daemon: Daemon,
    private readonly gateway: { readonly options: GatewayOptions; readonly peers: Peers | undefined },
  ) {
    this.names = new ModelNames(daemon, gateway, gateway.options.routing);
    this.remotes = new RemoteRequests(daemon);
    this.local = new LocalRequests(daemon, gateway);
  }

  configure({ routing }: GatewayOptions): void {
    this.names.configure(routing);
    this.remotes.close();
  }

  catalog(): CatalogEntry[] {
    return this.names.catalog();
  }

  async readJson(reply: Reply): Promise<Record<string, unknown>> {
    return jsonObjectIn(await this.read(reply));
  }

  /** For a request that names its model in its body or its query, or leaves that to the config. */
  async infer(reply: Reply, path: string, query: string): Promise<void> {
    return this.inferFrom(reply, path, query, await this.read(reply));
  }

  /** Sends an OpenAI request for a client of another protocol. Destroying the answer's body ends the request. */
  call(outer: Reply, path: string, json: object): Promise<InnerAnswer> {
    const { reply, answer } = innerRequestOf(outer, path);
    const send = async () => this.inferFrom(reply, path, "", new Body([Buffer.from(JSON.stringify(json))]));
    send().catch((error) => reply.fail(problemOf(error)));
    return answer;
  }

  /** Loads a model as a request would. One that is not on this machine needs no load. */
  async load(reply: Reply, asked: string): Promise<void> {
    const name = this.names.resolve(asked, reply);
    const recipe = this.daemon.findModel(name);
    if (recipe) await this.local.load(reply, recipe.spec.name);
    else if (!this.names.isModel(name)) this.names.refuse(name);
  }

  openSocket(reply: Reply, path: string, query: string): Promise<void> | undefined {
    const name = this.names.resolve(modelIn(query) || this.names.defaultFor(path), reply);
    return this.serve(
      reply,
      { path, prefix: "", query, body: NO_BODY, stream: false, webSocket: true },
      name,
    );
  }

  async passStoredResponse(reply: Reply, path: string, query: string): Promise<void> {
    const id = `${path.match(STORED_RESPONSE)?.[1]}`;
    const stated = modelIn(query) ?? "";
    // A remote's key also opens the responses that its owner has made elsewhere.
    const name =
      this.responses.modelOf(id) ?? (this.names.findRemote(stated) && !reply.admin ? undefined : stated);
    if (!name)
      fail(
        "not_found",
        `No response ${id} has recently passed through this gateway.`,
        "Name the model that has it, with ?model=NAME.",
      );
    const body = await this.read(reply);
    return this.serve(
      reply,
      { path, prefix: "", query, body, stream: false, webSocket: false, isAboutState: true },
      name,
    );
  }

  /** For a request that names its model in its path. */
  async passUpstream(
    reply: Reply,
    { name, prefix, rest }: Upstream,
    query: string,
    webSocket: boolean,
  ): Promise<void> {
    if (!this.names.isModel(name)) this.names.refuse(name);
    if (rest === "" && !webSocket) {
      reply.response.writeHead(308, { location: `${prefix}/${query}` }).end();
      return;
    }
    const body = webSocket ? NO_BODY : await this.read(reply);
    const infers = !webSocket && isInference(rest);
    // A remote server would answer with any model that the body names.
    const field =
      infers && this.names.findRemote(name)
        ? modelFieldOf(body, reply.request.headers["content-type"])
        : undefined;
    const stream = infers && asksForStream(body, reply);
    return this.serve(reply, { path: rest || "/", prefix, query, body, field, stream, webSocket }, name);
  }

  private read(reply: Reply): Promise<Body> {
    return readBody(reply, this.gateway.options.maxBodyBytes, this.arriving);
  }

  private inferFrom(reply: AnyReply, path: string, query: string, body: Body): Promise<void> | undefined {
    const { method, headers } = reply.request;
    const field = modelFieldOf(body, headers["content-type"]);
    const asked = field.model || modelIn(query);
    if (!asked && method === "POST" && (body.length === 0 || field.isJsonObject?.() === false))
      fail(
        "invalid_request",
        "The request names no model, and its body is not a JSON object.",
        'Send JSON, with "model" set to one of those at /v1/models.',
      );
    // The host that forwarded a request has resolved its name.
    const name =
      asked && reply.caller?.knownBy === "fleet"
        ? asked
        : this.names.resolve(asked || this.names.defaultFor(path), reply);
    return this.serve(
      reply,
      { path, prefix: "", query, body, field, stream: field.stream, webSocket: false },
      name,
    );
  }

  /** A promise is made only if another host may take the request. `instead` is set on the way to a fallback. */
  private serve(
    reply: AnyReply,
    request: ClientRequest,
    name: string,
    instead?: Problem,
  ): Promise<void> | undefined {
    const { daemon } = this;
    const { peers } = this.gateway;
    const own = daemon.findModel(name);
    const remote = own ? undefined : this.names.findRemote(name);
    const here = () =>
      this.serveHere(reply, request, daemon.findModel(name) ?? this.names.refuse(name), name, instead);
    if (remote)
      this.remotes.send(reply, request, { remote, name, onAnswer: this.responseNoter(request, remote.name) });
    else if (
      !peers ||
      (reply.caller?.knownBy === "fleet" && !instead) ||
      (own && daemon.backends.findOpen(own.spec.name))
    )
      here();
    else {
      const { body, field, webSocket } = request;
      const isRenamed = field !== undefined && field.model !== name && body.length > 0;
      const sent = {
        path: reply.request.url ?? "/",
        body: isRenamed ? field.renamed(name) : body,
        onAnswer: this.responseNoter(request, name),
      };
      return forwardToPeer(peers, reply, { ...sent, model: name, isOwn: own !== undefined, webSocket }).then(
        (isTaken) => {
          if (!isTaken) here();
        },
      );
    }
    return undefined;
  }

  private serveHere(
    reply: AnyReply,
    request: ClientRequest,
    recipe: Recipe,
    name: string,
    instead?: Problem,
  ): void {
    const { prefix, query, field, stream, webSocket } = request;
    const path = withoutPrefix(request.path, recipe.pathPrefix);
    const { request: head, caller } = reply;
    const model = recipe.spec.name;
    const route = field ? path : routeOf(path);
    if (!field) refuseReservedRoute(recipe, route);
    const poll =
      request.isAboutState ??
      (webSocket ? recipe.pollSockets.some((paths) => paths.test(route)) : isPoll(recipe, head, route));
    if (!poll) logWhenDone(this.daemon, reply, model, route);
    const redirect = (fallback: string, cause: Problem) => {
      const send = async () => this.serve(reply, request, this.names.resolve(fallback, reply), cause);
      send().catch((error) => refuseAfterFallback(reply, cause, problemOf(error)));
    };
    this.local.dispatch(reply, {
      model,
      path: path + query,
      prefix,
      headers: headersForEngine(head, { keys: caller?.knownBy !== "nothing", compression: stream }),
      body: withoutReloads(
        recipe,
        route,
        bodyFor(request, recipe, name, recipe.useModelName),
        head.headers["content-type"],
      ),
      stream,
      poll,
      webSocket,
      needsLoaded: webSocket && isSocketOfOwnPage(head),
      inferenceOf: field && model,
      onAnswer: this.responseNoter(request, model),
      redirect: field && redirect,
      instead,
    });
  }

  private responseNoter({ path }: ClientRequest, model: string): ((chunk: Buffer) => void) | undefined {
    if (path !== "/v1/responses") return undefined;
    const { backends } = this.daemon;
    return (chunk) => {
      if (this.responses.note(model, chunk)) backends.findOpenOrCopy(model)?.work?.assumeBusy();
    };
  }
}

const modelIn = (query: string): string | null =>
  query === "" ? null : new URLSearchParams(query).get("model");

function refuseReservedRoute({ spec, engine }: Recipe, route: string): void {
  const refuse = (message: string) => fail("forbidden", message, "Use `hotdesk stop` and `hotdesk load`.");
  if (spec.sleep && engine?.sleep?.reserved?.test(route))
    refuse(`Only hotdesk may call ${route}, as it has to know whether ${spec.name} sleeps.`);
  if (engine?.reserved?.test(route))
    refuse(
      `No client may call ${route}, as hotdesk would go on sending requests to ${spec.name} while it is paused.`,
    );
}

function asksForStream(body: Body, { request }: Reply): boolean {
  try {
    return modelFieldOf(body, request.headers["content-type"]).stream;
  } catch {
    return false; // Under /upstream, a bad body is the engine's to refuse.
  }
}
