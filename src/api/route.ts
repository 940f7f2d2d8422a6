/** A route is declared once, and is served, checked and documented from that declaration. */
import type { FastifyReply, FastifyRequest } from "fastify";
import { z } from "zod";
import { fail } from "../common/problem.js";
import type { RemoteModel } from "../config/options.js";
import type { Daemon } from "../daemon/daemon.js";
import type { Diagnosis } from "../doctor/diagnose.js";
import { letRequestsFinish } from "../system/slices.js";
import { type AccessScope, type Actor, describeActor, requireScope } from "../users/actor.js";
import type { ControlAddress } from "./control-address.js";
import type { FleetApi } from "./fleet.js";
import { idOrName } from "./requests.js";

export const PREFIX = "/api/v1";

/** A larger body takes some milliseconds to parse, and as many again to check. */
const LARGE_BODY_BYTES = 32 * 1024;

const PARAMETERS = z.object({ id: idOrName.default("") });

/** A handler's answer when it has written the response itself. */
export const STREAMED = { streamed: true } as const;

/** The running program around the daemon. */
export interface ApiContext {
  daemon: Daemon;
  fleet: FleetApi | undefined;
  listen: string[];
  remoteModels: RemoteModel[];
  control: ControlAddress;
  diagnose(): Promise<Diagnosis>;
  /** Resolves when what had to stop is gone. The process then exits. */
  shutDown(drain: boolean, all: boolean): Promise<void>;
}

export interface RouteCall<Input = unknown> {
  /** The `{id}` of the path. */
  id: string;
  /** The query of a GET, and otherwise the body. */
  input: Input;
  request: FastifyRequest;
  reply: FastifyReply;
  /** Aborts when the client hangs up. */
  signal: AbortSignal;
  actor: Actor;
  /** Logs a change, with who made it. */
  audit(action: string): void;
}

interface RouteSpec<Input, Answer> {
  summary: string;
  /** By default `read` for a GET, and otherwise `submit`. */
  needs?: AccessScope;
  /** Makes the route an admin's, and completes "Only an admin may …". */
  adminOnly?: string;
  input?: z.ZodType<Input>;
  /** The JSON answer, or each event of an event stream. With none, the answer is text. */
  answer?: z.ZodType<Answer>;
  events?: boolean;
  handle(call: RouteCall<Input>): Answered<NoInfer<Answer>>;
  /** Replaces `handle` where `{id}` is a fleet job, unless it resolves to nothing. */
  handleFleetJob?(call: RouteCall<Input>, fleet: FleetApi): Answered<NoInfer<Answer> | undefined>;
}

type Answered<Answer> = Answer | typeof STREAMED | Promise<Answer | typeof STREAMED>;

export interface Route extends RouteSpec<unknown, unknown> {
  method: "GET" | "POST" | "PATCH" | "DELETE";
  path: string;
}

export type AddRoute = <Input, Answer>(
  method: Route["method"],
  path: string,
  spec: RouteSpec<Input, Answer>,
) => void;

export function invalid(message: string, hint: string): never {
  fail("invalid_request", message, hint);
}

const [MAX_QUOTED, MAX_MESSAGE] = [40, 300];

/** Keeps the end too, where a message says how to mend the fault. */
const clipped = (text: string, most: number): string =>
  text.length > most ? `${text.slice(0, most / 2)}…${text.slice(-most / 2)}` : text;

const quoted = (key: string) => `"${clipped(key, MAX_QUOTED)}"`;

const unknownFields: z.core.$ZodErrorMap = (issue) =>
  issue.code === "unrecognized_keys"
    ? `Unrecognized key: ${issue.keys.slice(0, 3).map(quoted).join(", ")}`
    : undefined;

export function read<T>(schema: z.ZodType<T>, input: unknown): T {
  const { data, error } = schema.safeParse(input ?? {}, { error: unknownFields });
  if (!error) return data;
  const faults = error.issues.slice(0, 5).map(({ path, message }) => {
    const field = path.map((part) => clipped(String(part), MAX_QUOTED)).join(".");
    return [field, clipped(message.replace(/\.$/, ""), MAX_MESSAGE)].filter(Boolean).join(": ");
  });
  return invalid(`${faults.join("; ")}.`, `Each route's fields are at ${PREFIX}/openapi.json.`);
}

export const scopeOf = ({ method, needs, adminOnly }: Route): AccessScope =>
  adminOnly ? "admin" : (needs ?? (method === "GET" ? "read" : "submit"));

export async function handleRoute(
  context: ApiContext,
  route: Route,
  { actor, request, reply }: Pick<RouteCall, "actor" | "request" | "reply">,
): Promise<unknown> {
  const { method, path, handle, handleFleetJob } = route;
  requireScope(actor, scopeOf(route), route.adminOnly ?? `${method} ${path}`);
  const hangUp = new AbortController();
  reply.raw.once("close", () => hangUp.abort());
  const { id } = read(PARAMETERS, request.params);
  const isLarge = Number(request.headers["content-length"]) > LARGE_BODY_BYTES;
  if (isLarge) await letRequestsFinish();
  const input = read(route.input ?? z.unknown(), method === "GET" ? request.query : request.body);
  if (isLarge) await letRequestsFinish();
  const audit = (action: string) => context.daemon.parts.journal.record(describeActor(actor), action);
  const call = { id, input, request, reply, signal: hangUp.signal, actor, audit };
  const fleet = handleFleetJob && context.fleet;
  const fleetId = fleet?.idOf(id, actor);
  const ofFleetJob = fleet && fleetId ? await handleFleetJob({ ...call, id: fleetId }, fleet) : undefined;
  const answer = ofFleetJob ?? (await handle(call));
  return answer === STREAMED ? undefined : answer;
}
