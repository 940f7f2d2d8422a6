import { once } from "node:events";
import { rmSync } from "node:fs";
import type { Server } from "node:http";
import { type FastifyError, fastify } from "fastify";
import { fail, messageOf, type Problem, problemOf } from "../core/problem.js";
import { httpHeadOf } from "../daemon/http-status.js";
import { machineRoutes, type Service } from "./machine-routes.js";
import { openApiOf } from "./openapi.js";
import { PREFIX, serveRoutes } from "./route.js";
import { taskRoutes } from "./task-routes.js";
import { workloadRoutes } from "./workload-routes.js";
import { errorJson } from "./workload-view.js";

const MAX_BODY_BYTES = 2 ** 20;

function problemFrom(error: FastifyError): Problem {
  if (error.statusCode === undefined || error.statusCode >= 500) return problemOf(error);
  const code = error.statusCode === 413 ? "body_too_large" : "invalid_request";
  return {
    code,
    message: `${error.message}.`,
    hint: "Send a JSON object of at most 1 MiB, as application/json.",
  };
}

/** Serves the control API on a socket that only this user can open. */
export async function serveApi(service: Service, socket: string): Promise<Server> {
  const app = fastify({ bodyLimit: MAX_BODY_BYTES, routerOptions: { maxParamLength: 2400 } });
  app.setErrorHandler((error: FastifyError, _, reply) => {
    const problem = problemFrom(error);
    if (problem.code === "internal_error") service.daemon.parts.journal.warn(error.stack ?? problem.message);
    const { status, headers } = httpHeadOf(problem);
    return reply
      .code(status)
      .headers(headers)
      .send({ error: errorJson(service.daemon, problem) });
  });
  app.setNotFoundHandler(({ method, url }) =>
    fail("not_found", `There is no route ${method} ${url}.`, `The routes are at ${PREFIX}/openapi.json.`),
  );
  const routes = [
    ...machineRoutes(service),
    ...workloadRoutes(service.daemon),
    ...taskRoutes(service.daemon),
  ];
  serveRoutes(app, routes);
  app.get(`${PREFIX}/openapi.json`, () => openApiOf(routes));
  await app.ready();

  // We hold the folder's lock, so a socket that is there is a dead daemon's.
  rmSync(socket, { force: true });
  // The socket is made within `listen`, so it is never there with wider permissions.
  const umask = process.umask(0o177);
  try {
    app.server.listen(socket);
  } finally {
    process.umask(umask);
  }
  await once(app.server, "listening").catch((error) =>
    fail(
      "cannot_start",
      `Cannot make the control socket: ${messageOf(error)}.`,
      "Set HOTDESK_HOME to a folder on a local disk.",
    ),
  );
  return app.server;
}
