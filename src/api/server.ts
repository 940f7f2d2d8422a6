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
import { type Actor, describeActor } from "../users/actor.js";
import { isRelayed, relay, relayStreams } from "./container-relay.js";
import { ofBearer, ofPeer } from "./identify.js";
import { type ApiContext, machineRoutes } from "./machine-routes.js";
import { notifyRoutes } from "./notify-routes.js";
import { openApiOf } from "./openapi.js";
import { login } from "./requests.js";
import { PREFIX, type Route, read, route, serveRoutes } from "./route.js";
import { taskRoutes } from "./task-routes.js";
import { Links, tokenRoutes } from "./token-routes.js";
import { usageRoutes } from "./usage-routes.js";
import { workloadRoutes } from "./workload-routes.js";
import { errorJson } from "./workload-view.js";

/** Where the dashboard trades its one-time code for a token. */
const LOGIN = "/ui/login";

/** Routes are checked by zod. This keeps Fastify from loading compilers of its own. */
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
  return {
    code,
    message: `${error.message}.`,
    hint: "Send a JSON object of at most 1 MiB, as application/json.",
  };
}

/** Serves the control API on its socket, and hands it to the control address. */
export async function serveApi(service: ApiContext, socket: string): Promise<Server> {
  const { daemon, control } = service;
  const { users, journal } = daemon.parts;
  const app = fastify({
    bodyLimit: MAX_BODY_BYTES,
    // As long as Node lets a request's head be. Routes have their own bound, with a clearer refusal.
    routerOptions: { maxParamLength: maxHeaderSize },
    frameworkErrors: (_error, _request, reply) => (reply as FastifyReply).code(400).send({ error: BAD_PATH }),
    schemaController: NO_SCHEMAS,
  });
  const fromSocket = new WeakSet<IncomingMessage>();
  const actors = new WeakMap<FastifyRequest, Actor>();
  // Before its body is read.
  app.addHook("onRequest", async (request, reply) => {
    const { raw } = request;
    if (request.routeOptions.url === LOGIN) return;
    const actor = await (fromSocket.has(raw) ? ofPeer(users, raw.socket) : ofBearer(users, raw, reply.raw));
    actors.set(request, actor);
    // Apart, so that a user with too many waits can still start or stop what they wait for.
    const isRead = raw.method === "GET" && !request.routeOptions.url?.endsWith("/launch");
    const kind = isRead ? "streams, waits and other reads" : "requests for a change";
    control.limits.count(kind, control.limits.originOf(raw.socket, actor.account.uid), raw, reply.raw);
  });
  app.setErrorHandler((error: FastifyError, request, reply) => {
    const problem = problemFrom(error);
    if (problem.code === "internal_error") journal.warn(error.stack ?? problem.message);
    const { status, headers } = httpHeadOf(problem);
    return reply
      .code(status)
      .headers(headers)
      .send({ error: errorJson(daemon, problem, actors.get(request)) });
  });
  app.setNotFoundHandler(({ method, url }) =>
    fail(
      "not_found",
      `There is no route ${method} ${url.slice(0, 200)}.`,
      `The routes are at ${PREFIX}/openapi.json.`,
    ),
  );
  const links = new Links(daemon);
  const routes: Route[] = [
    route({
      method: "GET",
      path: "/openapi.json",
      summary: "This description",
      answer: z.looseObject({}),
      handle: () => openApiOf(routes),
    }),
    ...machineRoutes(service),
    ...workloadRoutes(service),
    ...taskRoutes(service),
    ...usageRoutes(daemon),
    ...tokenRoutes(daemon, control, links),
    ...notifyRoutes(daemon),
  ];
  serveRoutes(app, routes, {
    fleetNow: () => service.fleet,
    actorOf: (request) => actors.get(request) as Actor,
    record: (actor, deed) => journal.record(describeActor(actor), deed),
  });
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
    if (users.isSystem && isRelayed(request)) void relay(daemon, control.limits, request, response);
    else app.routing(request, response);
  });
  server.on("connection", (connection) => control.limits.admit(connection));
  if (users.isSystem)
    server.on("upgrade", (request, near: Socket) => void relayStreams(daemon, request, near));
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
