import { isUtf8 } from "node:buffer";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer, type IncomingMessage, maxHeaderSize, type Server } from "node:http";
import type { Socket } from "node:net";
import { type FastifyError, type FastifyReply, type FastifyRequest, fastify } from "fastify";
import { z } from "zod";
import { fail, messageOf, type Problem, problemOf } from "../common/problem.js";
import { httpHeadOf } from "../daemon/http-status.js";
import { MAX_BODY_BYTES } from "../system/home.js";
import type { Actor } from "../users/actor.js";
import { isRelayed, relay, relayStreams } from "./container-relay.js";
import { actorOfBearer, actorOfPeer } from "./identify.js";
import { openApiOf } from "./openapi.js";
import { login } from "./requests.js";
import { type AddRoute, type ApiContext, handleRoute, PREFIX, type Route, read } from "./route.js";
import { arrayRoutes } from "./routes/arrays.js";
import { changeRoutes } from "./routes/changes.js";
import { execRoutes } from "./routes/exec.js";
import { machineRoutes } from "./routes/machine.js";
import { nestedRoutes } from "./routes/nested.js";
import { notifyRoutes } from "./routes/notify.js";
import { pullRoutes } from "./routes/pulls.js";
import { taskRoutes } from "./routes/tasks.js";
import { LoginLinks, tokenRoutes } from "./routes/tokens.js";
import { usageRoutes } from "./routes/usage.js";
import { workloadRoutes } from "./routes/workloads.js";
import { errorJson } from "./views/workload.js";

/** The dashboard trades its one-time code for a token here. */
const LOGIN = "/ui/login";

/** Routes are checked by zod. These stubs keep Fastify from loading compilers of its own. */
const unused = () => fail("internal_error", "A route has a schema of Fastify's.", "Give it one of zod's.");
const NO_SCHEMAS = { compilersFactory: { buildValidator: unused, buildSerializer: unused } };

const BAD_PATH = {
  code: "invalid_request",
  message: "The path is not valid.",
  hint: "URL-encode each part of it.",
};

function problemFrom(error: FastifyError): Problem {
  if (error.statusCode === undefined || error.statusCode >= 500) return problemOf(error);
  const code = error.statusCode === 413 ? "body_too_large" : "invalid_request";
  const hint = "Send a JSON object of at most 1 MiB, as application/json.";
  return { code, message: `${error.message}.`, hint };
}

/** Serves the control API on its socket, and hands it to the control address. */
export async function serveApi(context: ApiContext, socket: string): Promise<Server> {
  const { daemon, control } = context;
  const { users, journal } = daemon.parts;
  const app = fastify({
    bodyLimit: MAX_BODY_BYTES,
    // Node's own bound on a request's head. Routes have a lower one, with a clearer refusal.
    routerOptions: { maxParamLength: maxHeaderSize },
    frameworkErrors: (_error, _request, reply) => (reply as FastifyReply).code(400).send({ error: BAD_PATH }),
    schemaController: NO_SCHEMAS,
  });
  const fromSocket = new WeakSet<IncomingMessage>();
  const actors = new WeakMap<FastifyRequest, Actor>();
  // The caller is identified before the body is read.
  app.addHook("onRequest", async (request, reply) => {
    const { raw } = request;
    if (request.routeOptions.url === LOGIN) return;
    const actor = await (fromSocket.has(raw)
      ? actorOfPeer(users, raw.socket)
      : actorOfBearer(users, raw, reply.raw));
    actors.set(request, actor);
    // Reads are counted apart, so that a user with too many waits can still start or stop what they wait for.
    const isRead = raw.method === "GET" && !request.routeOptions.url?.endsWith("/launch");
    const kind = isRead ? "streams, waits and other reads" : "requests for a change";
    control.limits.count(kind, control.limits.originOf(raw.socket, actor.account.uid), raw, reply.raw);
  });
  app.setErrorHandler((error: FastifyError, request, reply) => {
    const problem = problemFrom(error);
    if (problem.code === "internal_error") journal.warn(error.stack ?? problem.message);
    const { status, headers } = httpHeadOf(problem);
    const answer = { error: errorJson(daemon, problem, actors.get(request)) };
    return reply.code(status).headers(headers).send(answer);
  });
  app.setNotFoundHandler(({ method, url }) => {
    const hint = `The routes are at ${PREFIX}/openapi.json.`;
    fail("not_found", `There is no route ${method} ${url.slice(0, 200)}.`, hint);
  });
  const links = new LoginLinks(daemon);
  const routes: Route[] = [];
  const route: AddRoute = (method, path, spec) => {
    const declared = { method, path, ...spec } as Route;
    routes.push(declared);
    app.route({
      method,
      url: PREFIX + path.replace("{id}", ":id"),
      handler: (request, reply) =>
        handleRoute(context, declared, { actor: actors.get(request) as Actor, request, reply }),
    });
  };
  route("GET", "/openapi.json", {
    summary: "Returns this OpenAPI document",
    answer: z.looseObject({}),
    handle: () => openApiOf(routes),
  });
  for (const addRoutes of [
    machineRoutes,
    workloadRoutes,
    arrayRoutes,
    taskRoutes,
    changeRoutes,
    nestedRoutes,
    execRoutes,
    usageRoutes,
  ])
    addRoutes(route, context);
  tokenRoutes(route, context, links);
  notifyRoutes(route, context);
  pullRoutes(route, context);
  const parseJson = app.getDefaultJsonParser("error", "error");
  app.addContentTypeParser("application/json", { parseAs: "buffer" }, (request, body: Buffer, done) => {
    if (isUtf8(body)) return parseJson(request, body.toString(), done);
    done(Object.assign(new Error("The body is not valid UTF-8"), { statusCode: 400 }));
  });
  app.post(LOGIN, { bodyLimit: 1024 }, ({ body, socket }) => links.redeem(read(login, body).code, socket));
  await app.ready();
  control.onRequest = (request, response) => app.routing(request, response);

  const server = createServer({ requestTimeout: 0 }, (request, response) => {
    fromSocket.add(request);
    if (isRelayed(request)) void relay(daemon, control.limits, request, response);
    else app.routing(request, response);
  });
  server.on("connection", (connection) => control.limits.admit(connection));
  server.on("upgrade", (request, client: Socket) => void relayStreams(daemon, request, client));
  return listenAt(server, socket, users.isSystem ? 0o666 : 0o600);
}

async function listenAt(server: Server, socket: string, mode: number): Promise<Server> {
  // We hold the folder's lock, so a socket that is there is a dead daemon's.
  rmSync(socket, { force: true });
  // The socket is made within `listen`, so it is never there with wider permissions.
  const umask = process.umask(0o777 & ~mode);
  try {
    server.listen(socket);
  } finally {
    process.umask(umask);
  }
  await once(server, "listening").catch((error) =>
    fail(
      "cannot_start",
      `Cannot make the control socket: ${messageOf(error)}.`,
      "Set HOTDESK_HOME to a folder on a local disk.",
    ),
  );
  return server;
}
