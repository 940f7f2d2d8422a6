/** Every route of the gateway, with what it takes to call it. The first that matches answers. */

import { fail } from "../common/problem.js";
import type { Daemon } from "../daemon/daemon.js";
import { nowMs } from "../system/time.js";
import { VERSION } from "../system/version.js";
import { isCalled, modelList, modelRow, offeringsOf } from "./catalog.js";
import type { ModelRequests } from "./model-requests.js";
import { inferencePathOf, isInference, isRead, READ_METHODS, takesMethod, upstreamOf } from "./paths.js";
import type { Peers } from "./peers.js";
import { decoded, type Reply } from "./reply.js";
import { logsNamed, running, sayOk, sendLogs, unload } from "./swap-routes.js";

export interface Call {
  daemon: Daemon;
  peers: Peers | undefined;
  models: ModelRequests;
  reply: Reply;
  path: string;
  query: string;
  method: string;
  webSocket: boolean;
}

export interface GatewayRoute {
  /** Its paths, as the manual writes them. */
  name: string;
  matches(call: Call): boolean;
  /** By default any. */
  methods?: string[];
  takesWebSockets?: true;
  /** `anyone` needs no key, and `client` one where there are keys. `admin` completes "Only an admin may …". */
  needs: "anyone" | "client" | { admin: string; changesByGet?: true };
  handle(call: Call): unknown;
}

const at = (pattern: RegExp) => (call: Call) => pattern.test(call.path);
const after = (prefix: string, { path }: Call): string => decoded(path.slice(prefix.length));
const upstreamIn = ({ path, models }: Call) => upstreamOf(path, (name) => models.has(name));
const UNLOAD = { admin: "unload models", changesByGet: true } as const;

function isUpstreamInference(call: Call): boolean {
  const rest = upstreamIn(call)?.rest;
  return rest !== undefined && !call.webSocket && isInference(rest) && takesMethod(rest, call.method);
}

function passUpstream(call: Call): Promise<void> | undefined {
  const upstream = upstreamIn(call);
  return upstream && call.models.passUpstream(call.reply, upstream, call.query, call.webSocket);
}

function infer({ models, reply, path, query, method }: Call): Promise<void> {
  const atEngine = inferencePathOf(path) ?? path;
  if (!takesMethod(atEngine, method)) refuseMethod(reply, path, "POST");
  return models.infer(reply, atEngine, query);
}

export function refuseMethod({ request, response }: Reply, path: string, allowed: string): never {
  response.setHeader("allow", allowed);
  return fail(
    "method_not_allowed",
    `${path.slice(0, 200)} does not take ${request.method}.`,
    `Send a ${allowed}.`,
  );
}

export const GATEWAY_ROUTES: GatewayRoute[] = [
  {
    name: "/v1/chat/completions",
    matches: ({ path, method }) =>
      method !== "OPTIONS" && path !== "/props" && inferencePathOf(path) !== undefined,
    needs: "client",
    handle: infer,
  },
  {
    name: "/health",
    matches: at(/^\/health$/),
    needs: "anyone",
    handle: ({ reply }) => reply.json(200, { status: "ok" }),
  },
  {
    name: "/wol-health",
    matches: at(/^\/wol-health$/),
    needs: "anyone",
    handle: ({ reply }) => sayOk(reply),
  },
  {
    name: "/fleet/connect",
    matches: ({ path, peers }) => peers !== undefined && path === "/fleet/connect",
    takesWebSockets: true,
    needs: "anyone",
    handle: ({ peers, reply }) => peers?.accept(reply),
  },
  {
    name: "/upstream/MODEL/v1/chat/completions",
    matches: isUpstreamInference,
    needs: "client",
    handle: passUpstream,
  },
  {
    name: "/upstream/MODEL/*",
    matches: (call) => upstreamIn(call) !== undefined,
    takesWebSockets: true,
    needs: { admin: "reach an engine beyond its inference routes" },
    handle: passUpstream,
  },
  {
    name: "OPTIONS *",
    matches: ({ method }) => method === "OPTIONS",
    needs: "client",
    handle: ({ reply }) => reply.response.writeHead(204).end(),
  },
  {
    name: "GET /props",
    matches: ({ path, method }) => path === "/props" && isRead(method),
    needs: "client",
    handle: infer,
  },
  {
    name: "POST /props",
    matches: at(/^\/props$/),
    methods: ["POST"],
    needs: { admin: "change a model's /props" },
    handle: infer,
  },
  {
    name: "/v1/models",
    matches: at(/^(\/v1)?\/models$/),
    methods: READ_METHODS,
    needs: "client",
    handle: ({ daemon, peers, reply }) => reply.json(200, modelList(offeringsOf(daemon, peers?.offerings()))),
  },
  {
    name: "/v1/models/NAME",
    matches: at(/^\/v1\/models\//),
    methods: READ_METHODS,
    needs: "client",
    handle(call) {
      const { daemon, peers, reply } = call;
      const name = after("/v1/models/", call);
      const found = offeringsOf(daemon, peers?.offerings()).find((one) => isCalled(one, name));
      reply.json(200, modelRow(found ?? daemon.refuseModel(name)));
    },
  },
  {
    name: "/metrics",
    matches: at(/^\/metrics$/),
    methods: READ_METHODS,
    needs: "client",
    async handle({ daemon, reply }) {
      const { contentType, text } = await daemon.parts.metrics.scrape(daemon.state, nowMs());
      reply.response.writeHead(200, { "content-type": contentType }).end(text);
    },
  },
  {
    name: "/running",
    matches: at(/^\/running$/),
    methods: ["GET"],
    needs: "client",
    handle: ({ daemon, reply }) =>
      daemon.settled().then(() => reply.json(200, { running: running(daemon, reply.admin !== undefined) })),
  },
  {
    name: "/api/profiles",
    matches: at(/^\/api\/profiles$/),
    methods: ["GET"],
    needs: "client",
    handle: ({ reply }) => reply.json(200, { active: null, profiles: [] }),
  },
  {
    name: "/api/version",
    matches: at(/^\/api\/version$/),
    methods: ["GET"],
    needs: "client",
    handle: ({ reply }) => reply.json(200, { version: `hotdesk ${VERSION}`, commit: "", build_date: "" }),
  },
  {
    name: "/unload",
    matches: at(/^\/unload$/),
    methods: ["GET"],
    needs: UNLOAD,
    handle: ({ daemon, reply }) => unload(daemon, reply).then(() => sayOk(reply)),
  },
  {
    name: "/api/models/unload",
    matches: at(/^\/api\/models\/unload\/?$/),
    methods: ["POST"],
    needs: UNLOAD,
    handle: ({ daemon, reply }) => unload(daemon, reply).then(() => reply.json(200, { msg: "ok" })),
  },
  {
    name: "/api/models/unload/NAME",
    matches: at(/^\/api\/models\/unload\//),
    methods: ["POST"],
    needs: UNLOAD,
    handle: (call) =>
      unload(call.daemon, call.reply, call.daemon.model(after("/api/models/unload/", call))).then(() =>
        sayOk(call.reply),
      ),
  },
  {
    name: "/logs",
    matches: at(/^\/logs$/),
    methods: ["GET"],
    needs: { admin: "read logs" },
    handle: ({ daemon, reply }) => sendLogs(reply, [daemon.parts.logs.daemon], false),
  },
  {
    name: "/logs/stream",
    matches: at(/^\/logs\/stream(\/|$)/),
    methods: ["GET"],
    needs: { admin: "read logs" },
    handle: (call) => sendLogs(call.reply, logsNamed(call.daemon, after("/logs/stream/", call)), true),
  },
];
