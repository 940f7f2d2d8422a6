/** The routes that llama-swap's clients and scripts use to look and to unload, in its shapes. */
import { once, setMaxListeners } from "node:events";
import { shellWord } from "../core/format.js";
import { fail } from "../core/problem.js";
import { jobsNeeding } from "../core/state.js";
import type { Daemon } from "../daemon/daemon.js";
import { PORT } from "../engines/engine.js";
import type { Recipe } from "../engines/recipe.js";
import type { LogFile } from "../store/log-file.js";
import { portOf } from "../system/ports.js";
import { VERSION } from "../system/version.js";
import { describeActor } from "../users/actor.js";
import type { Guard } from "./guard.js";
import { decoded, type Reply } from "./reply.js";

const HISTORY_BYTES = 100 * 2 ** 10;
const TEXT = { "content-type": "text/plain; charset=utf-8", "x-content-type-options": "nosniff" };
const STATES: Record<string, string> = {
  starting: "starting",
  running: "ready",
  stopping: "stopping",
  stuck: "stopping",
};
const SECRET_NAME = /KEY|TOKEN|SECRET|PASSWORD/;
const SECRET_FLAG = /^(-hft|--[\w-]*(key|token|secret|password))$/;
const SECRET_PAIR =
  /((?:-hft |--[\w-]*(?:key|token|secret|password)[= ]|\b\w*(?:KEY|TOKEN|SECRET|PASSWORD)=))\S+/g;

type Handle = (daemon: Daemon, reply: Reply, name: string, isAdmin: boolean) => unknown;

const ROUTES: [method: string, path: RegExp, handle: Handle][] = [
  ["GET", /^\/api\/profiles$/, (_, reply) => reply.json(200, { active: null, profiles: [] })],
  [
    "GET",
    /^\/running$/,
    (daemon, reply, _, isAdmin) =>
      daemon.settled().then(() => reply.json(200, { running: running(daemon, isAdmin) })),
  ],
  ["GET", /^\/unload$/, (daemon, reply) => unload(daemon, reply).then(() => sayOk(reply))],
  [
    "POST",
    /^\/api\/models\/unload\/?$/,
    (daemon, reply) => unload(daemon, reply).then(() => reply.json(200, { msg: "ok" })),
  ],
  [
    "POST",
    /^\/api\/models\/unload\/(.+)$/,
    (daemon, reply, name) => unload(daemon, reply, daemon.model(name)).then(() => sayOk(reply)),
  ],
  ["GET", /^\/logs$/, (daemon, reply) => sendLogs(reply, [daemon.parts.logs.daemon], false)],
  [
    "GET",
    /^\/logs\/stream(?:\/(.*))?$/,
    (daemon, reply, name) => sendLogs(reply, logsNamed(daemon, name), true),
  ],
  [
    "GET",
    /^\/api\/version$/,
    (_, reply) => reply.json(200, { version: `hotdesk ${VERSION}`, commit: "", build_date: "" }),
  ],
];

/** Whether it was one of these. */
export async function answerSwapRoute(
  daemon: Daemon,
  reply: Reply,
  path: string,
  guard: Guard,
): Promise<boolean> {
  const route = ROUTES.find(([, pattern]) => pattern.test(path));
  if (!route) return false;
  const [method, pattern, handle] = route;
  if (reply.request.method !== method) {
    reply.response.setHeader("allow", method);
    fail(
      "method_not_allowed",
      `${path.slice(0, 200)} does not take ${reply.request.method}.`,
      `Send a ${method}.`,
    );
  }
  if (path.startsWith("/logs")) guard.requireAdmin(reply.actor, "read logs");
  else if (path.includes("/unload")) guard.requireAdmin(reply.actor, "unload models");
  await handle(daemon, reply, decoded(path.match(pattern)?.[1] ?? ""), guard.isAdmin(reply.actor));
  return true;
}

export function sayOk({ response }: Reply): void {
  response.writeHead(200, TEXT).end("OK");
}

function running(daemon: Daemon, isAdmin: boolean) {
  const rows = daemon.recipes.flatMap(({ spec, argv, proxy, listing }) => {
    const holder = daemon.state.models.get(spec.name)?.holder;
    const state = STATES[holder?.state ?? ""];
    if (!holder || !state) return [];
    const url = daemon.addressOf(holder);
    const withPort = (text: string) => (url ? text.replaceAll(PORT, `${portOf(url)}`) : text);
    return {
      ...{
        model: spec.name,
        state,
        cmd: isAdmin ? withoutSecrets(argv.map(withPort)).map(shellWord).join(" ") : "",
        proxy: isAdmin ? withPort(proxy) : "",
      },
      ttl: spec.ttlMs === Infinity ? 0 : Math.ceil(spec.ttlMs / 1000),
      ...{ name: listing.title ?? "", description: listing.description ?? "" },
    };
  });
  return rows.sort((a, b) => (a.model < b.model ? -1 : 1));
}

/** Leaves out the values of flags and variables that are named like secrets, wherever in the command they are. */
function withoutSecrets(argv: string[]): string[] {
  const secrets = Object.entries(process.env).flatMap(([name, value = ""]) =>
    SECRET_NAME.test(name) && value.length > 3 ? value : [],
  );
  return argv.map((word, at) => {
    const flag = argv.slice(0, at + 1).findLast((one) => one.startsWith("-"));
    if (flag !== word && SECRET_FLAG.test(flag ?? "")) return "REDACTED";
    const named = word.replaceAll(SECRET_PAIR, "$1REDACTED");
    return secrets.reduce((text, secret) => text.replaceAll(secret, "REDACTED"), named);
  });
}

/** As there, it does not wait for requests in flight. It does for a render, and leaves jobs what they need. */
async function unload(daemon: Daemon, { request, actor }: Reply, only?: Recipe): Promise<void> {
  if (/-site$/.test(`${request.headers["sec-fetch-site"]}`) && request.headers.origin === undefined)
    fail(
      "forbidden",
      "A link on another site cannot unload models.",
      "Type the address, or use `hotdesk stop`.",
    );
  await daemon.settled();
  const { state } = daemon;
  const models = [...state.models.values()].filter(({ spec: { name } }) =>
    only ? name === only.spec.name : jobsNeeding(state, name).length === 0,
  );
  daemon.parts.journal.record(
    actor ? describeActor(actor) : `A client of the gateway at ${request.socket.remoteAddress}`,
    `unloaded ${only?.spec.name ?? "every model"}`,
  );
  await Promise.all(
    models.map(({ holder, waiter }) =>
      daemon.stop(
        [holder, waiter].filter((one) => one !== undefined),
        holder?.lease.service?.renders === true,
      ),
    ),
  );
}

function logsNamed(daemon: Daemon, name: string): LogFile[] {
  const { logs } = daemon.parts;
  if (name === "" || name === "proxy") return [logs.daemon];
  if (name === "upstream") return daemon.recipes.map(({ spec }) => logs.ofModel(spec.name));
  const recipe = daemon.findModel(name);
  if (!recipe)
    fail(
      "invalid_request",
      `There is no log "${name.slice(0, 200)}".`,
      "Ask for proxy, upstream, or a model's name.",
    );
  return [logs.ofModel(recipe.spec.name)];
}

async function sendLogs({ request, response }: Reply, logs: LogFile[], follows: boolean): Promise<void> {
  const historyBytes = /[?&]no-history\b/.test(request.url ?? "") ? 0 : HISTORY_BYTES;
  const hungUp = new AbortController();
  const { signal } = hungUp;
  setMaxListeners(0, signal);
  response.setMaxListeners(0).once("close", () => hungUp.abort());
  response.writeHead(200, { ...TEXT, "x-accel-buffering": "no" }).flushHeaders();
  const send = async (log: LogFile) => {
    for await (const chunk of log.read({ from: 0, tail: historyBytes }, () => follows, signal).chunks)
      if (!response.write(chunk)) await once(response, "drain", { signal }).catch(() => undefined);
  };
  // A reader that falls a whole log behind is dropped.
  await Promise.all(logs.map(send)).catch(() => response.destroy());
  response.end();
}
