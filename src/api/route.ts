/** A route is declared once. It is served, checked and documented from that. */
import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { z } from "zod";
import { fail } from "../common/problem.js";
import { type AccessScope, type Actor, requireScope } from "../users/actor.js";
import type { FleetApi } from "./fleet.js";
import { idOrName } from "./requests.js";

export const PREFIX = "/api/v1";

const PARAMETERS = z.object({ id: idOrName.default("") });

/** A handler's answer when it has written the response itself. */
export const STREAMED = { streamed: true } as const;

export interface Call<Input> {
  /** The `{id}` of the path. */
  id: string;
  /** The query of a GET, and otherwise the body. */
  input: Input;
  request: FastifyRequest;
  reply: FastifyReply;
  /** Aborts when the client hangs up. */
  signal: AbortSignal;
  actor: Actor;
  /** Puts a change into the log, with who made it. */
  did(deed: string): void;
}

export interface Route<Input = unknown, Answer = unknown> {
  method: "GET" | "POST" | "PATCH" | "DELETE";
  path: string;
  summary: string;
  /** By default `read` for a GET, and otherwise `submit`. */
  needs?: AccessScope;
  /** Completes "Only an admin may …". */
  deed?: string;
  input?: z.ZodType<Input>;
  /** Its JSON; for an event stream, that of each event. With none, the answer is text. */
  answer?: z.ZodType<Answer>;
  events?: boolean;
  handle(call: Call<Input>): Answered<NoInfer<Answer>>;
  /** Takes its place where `{id}` is a fleet job, unless it resolves to nothing. */
  ofFleet?(call: Call<Input>, fleet: FleetApi): Answered<NoInfer<Answer> | undefined>;
}

type Answered<Answer> = Answer | typeof STREAMED | Promise<Answer | typeof STREAMED>;

export const route = <Input, Answer>(declared: Route<Input, Answer>): Route => declared as Route;

const [MAX_QUOTED, MAX_MESSAGE] = [40, 300];

/** Keeps the end too, where a message says how to mend it. */
const clipped = (text: string, most: number): string =>
  text.length > most ? `${text.slice(0, most / 2)}…${text.slice(-most / 2)}` : text;

const unknownFields: z.core.$ZodErrorMap = (issue) =>
  issue.code === "unrecognized_keys"
    ? `Unrecognized key: ${issue.keys
        .slice(0, 3)
        .map((key) => `"${clipped(key, MAX_QUOTED)}"`)
        .join(", ")}`
    : undefined;

export function read<T>(schema: z.ZodType<T>, input: unknown): T {
  const { data, error } = schema.safeParse(input ?? {}, { error: unknownFields });
  if (!error) return data;
  const faults = error.issues
    .slice(0, 5)
    .map(({ path, message }) =>
      [
        path.map((part) => clipped(String(part), MAX_QUOTED)).join("."),
        clipped(message.replace(/\.$/, ""), MAX_MESSAGE),
      ]
        .filter(Boolean)
        .join(": "),
    );
  return fail(
    "invalid_request",
    `${faults.join("; ")}.`,
    `Each route's fields are at ${PREFIX}/openapi.json.`,
  );
}

export const scopeOf = ({ method, needs }: Route): AccessScope =>
  needs ?? (method === "GET" ? "read" : "submit");

export function serveRoutes(
  app: FastifyInstance,
  routes: Route[],
  {
    actorOf,
    record,
    fleetNow,
  }: {
    fleetNow(): FleetApi | undefined;
    actorOf(request: FastifyRequest): Actor;
    record(actor: Actor, deed: string): void;
  },
): void {
  for (const declared of routes) {
    const { method, path, input, handle, ofFleet, deed = `${method} ${path}` } = declared;
    app.route({
      method,
      url: PREFIX + path.replace("{id}", ":id"),
      async handler(request, reply) {
        const actor = actorOf(request);
        requireScope(actor, scopeOf(declared), deed);
        const hangUp = new AbortController();
        reply.raw.once("close", () => hangUp.abort());
        const { id } = read(PARAMETERS, request.params);
        const given = read(input ?? z.unknown(), method === "GET" ? request.query : request.body);
        const did = (done: string) => record(actor, done);
        const call = { id, input: given, request, reply, signal: hangUp.signal, actor, did };
        const fleet = ofFleet && fleetNow();
        const fleetId = fleet?.idOf(id, actor);
        const ofJob = fleet && fleetId ? await ofFleet({ ...call, id: fleetId }, fleet) : undefined;
        const answer = ofJob ?? (await handle(call));
        return answer === STREAMED ? undefined : answer;
      },
    });
  }
}
