/**
 * Lets `run` and `session` reach their own container through the control socket, as a user of a
 * system-wide daemon may not open its runtime's. It speaks the few calls of the Engine API that they make.
 */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { messageOf } from "../core/problem.js";
import type { Daemon } from "../daemon/daemon.js";
import { EngineApi } from "../drivers/container/api.js";
import type { Inspection } from "../drivers/container/state.js";
import { Refusal } from "../drivers/runtime.js";
import { ofPeer } from "./identify.js";

const CALL = /^\/containers\/([\da-f]{64})\/(json|attach|wait|kill|resize)$/;

export const isRelayed = ({ url = "" }: IncomingMessage): boolean => url.startsWith("/containers/");

async function callOf(daemon: Daemon, { url = "", socket }: IncomingMessage) {
  const { account } = await ofPeer(daemon.parts.users, socket);
  const { pathname: path, searchParams } = new URL(url, "http://relay");
  const [, id, action] = path.match(CALL) ?? [];
  const container = [...daemon.state.holders]
    .filter(({ owner, task }) => owner === account.name && task?.start === "client")
    .map((holder) => daemon.attemptOf(holder)?.container)
    .find((one) => one && one.id === id);
  if (!container) throw new Refusal("no such container of yours", 404);
  return { api: new EngineApi(container.socket), path, action, query: Object.fromEntries(searchParams) };
}

const refusalOf = (error: unknown) => ({
  status: error instanceof Refusal ? error.status : 502,
  body: JSON.stringify({ message: messageOf(error) }),
});

export async function relay(
  daemon: Daemon,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const hangUp = new AbortController();
  response.once("close", () => hangUp.abort());
  try {
    const { api, path, action, query } = await callOf(daemon, request);
    const answer = await api.ask<Inspection>(action === "json" ? "GET" : "POST", path, {
      query,
      signal: hangUp.signal,
    });
    // The rest has its environment, and paths of root's.
    response.end(
      JSON.stringify(
        action === "json" ? { Config: { Tty: answer.Config.Tty }, State: answer.State } : answer,
      ),
    );
  } catch (error) {
    // To the client, a runtime that is away has to look as it would with no relay.
    if (error instanceof Refusal) response.writeHead(error.status).end(refusalOf(error).body);
    else response.destroy();
  }
}

export async function relayStreams(daemon: Daemon, request: IncomingMessage, near: Socket): Promise<void> {
  near.on("error", () => near.destroy());
  try {
    const { api, path, action, query } = await callOf(daemon, request);
    if (action !== "attach") throw new Refusal("only attach has streams", 400);
    const far = await api.upgrade(path, query);
    far.on("error", () => near.destroy()).pipe(near);
    near.write("HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n");
    near.once("close", () => far.destroy()).pipe(far);
    if (near.destroyed) far.destroy();
  } catch (error) {
    const { status, body } = refusalOf(error);
    near.end(`HTTP/1.1 ${status} Refused\r\nContent-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`);
  }
}
