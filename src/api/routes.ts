/** The control API under /api/v1. */
import { Readable } from "node:stream";
import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { z } from "zod";
import { fail, problemOf } from "../core/problem.js";
import { ON_CONFLICT } from "../core/workload.js";
import type { Daemon } from "../daemon/daemon.js";
import type { LogFile } from "../store/log-file.js";
import { hangUpSignal, openEventStream } from "./event-stream.js";
import { ledgerJson, modelJson } from "./machine-view.js";
import type { StatusJson, WorkloadJson } from "./types.js";
import { errorJson, progressJson, recordJson, whyJson, workloadJson } from "./workload-view.js";

/** The running program around the daemon. */
export interface Service {
  daemon: Daemon;
  describe(): Pick<StatusJson, "config_error" | "listen">;
  /** Resolves when the models are gone. The process then exits. */
  shutDown(drain: boolean): Promise<void>;
}

function read<T>(schema: z.ZodType<T>, input: unknown): T {
  const { data, error } = schema.safeParse(input ?? {});
  if (!error) return data;
  const faults = error.issues.map(({ path, message }) =>
    [path.join("."), message].filter(Boolean).join(": "),
  );
  return fail("invalid_request", `${faults.join("; ")}.`, "See docs/api.md for the fields of each route.");
}

const idOf = (request: FastifyRequest): string => (request.params as { id: string }).id;

const loadBody = z.strictObject({ on_conflict: z.enum(ON_CONFLICT).default("fail") });
const stopBody = z.strictObject({ now: z.boolean().default(false) });
const shutdownBody = stopBody.extend({ all: z.boolean().default(false) });
const resumeBody = z.strictObject({ devices: z.array(z.string().min(1)).max(64).default([]) });
const pauseBody = resumeBody.extend({ for_seconds: z.number().positive().max(1e9).optional() });
const logsQuery = z.object({ follow: z.stringbool().default(false) });

export function addRoutes(api: FastifyInstance, service: Service): void {
  const { daemon } = service;
  const { journal, logs } = daemon.parts;
  const status = (): StatusJson => ({ ...ledgerJson(daemon), ...service.describe() });

  api.get("/status", () => daemon.refresh().then(status));

  api.get("/events", (_, reply) => {
    const stream = openEventStream(reply);
    reply.raw.once(
      "close",
      journal.follow((progress) => stream.send("progress", progressJson(progress))),
    );
  });

  api.get("/logs", (request, reply) => sendLog(request, reply, logs.daemon, () => true));

  api.get("/models", async () => {
    await daemon.settled();
    return { models: daemon.recipes.map((recipe) => modelJson(daemon, recipe)) };
  });

  api.post("/models/:id/load", (request, reply) => load(daemon, request, reply));

  api.get("/workloads", async () => {
    await daemon.settled();
    return { workloads: ledgerJson(daemon).workloads };
  });

  api.get("/workloads/:id", async (request): Promise<WorkloadJson> => {
    await daemon.settled();
    const { live, record } = daemon.subject(idOf(request));
    if (live[0]) return workloadJson(daemon, live[0]);
    if (record) return recordJson(record);
    return fail(
      "model_not_loaded",
      `${idOf(request)} has never been loaded.`,
      "See it in `hotdesk models`, or load it with `hotdesk load`.",
    );
  });

  api.get("/workloads/:id/why", async (request) => {
    await daemon.settled();
    return whyJson(daemon, daemon.subject(idOf(request)));
  });

  api.get("/workloads/:id/logs", (request, reply) => {
    const { recipe, live, record } = daemon.subject(idOf(request));
    // A model's name is followed from one launch to the next; an ID only to its end.
    const goesOn = () => recipe !== undefined || live.some(({ state }) => state !== "ended");
    return sendLog(request, reply, logs.ofModel(recipe?.spec.name ?? record?.name ?? ""), goesOn);
  });

  api.post("/workloads/:id/stop", async (request) => {
    const { now } = read(stopBody, request.body);
    await daemon.settled();
    const { live } = daemon.subject(idOf(request));
    await daemon.stop(live, !now);
    return { workloads: live.map((workload) => workloadJson(daemon, workload)) };
  });

  api.post("/pause", async (request) => {
    const { devices, for_seconds = Infinity } = read(pauseBody, request.body);
    await daemon.pause(devices, Math.round(for_seconds * 1000));
    return status();
  });

  api.post("/resume", (request) => daemon.resume(read(resumeBody, request.body).devices).then(status));

  api.post("/shutdown", async (request) => {
    await service.shutDown(!read(shutdownBody, request.body).now);
    return { pid: process.pid };
  });
}

function sendLog(request: FastifyRequest, reply: FastifyReply, log: LogFile, goesOn: () => boolean): void {
  const { follow } = read(logsQuery, request.query);
  const response = reply.hijack().raw;
  response.writeHead(200, { "content-type": "text/plain; charset=utf-8" }).flushHeaders();
  Readable.from(log.read(() => follow && goesOn(), hangUpSignal(reply)))
    .on("error", () => response.destroy())
    .pipe(response);
}

/** Answers with the workload, or, to a client that accepts events, with the progress towards it. */
async function load(
  daemon: Daemon,
  request: FastifyRequest,
  reply: FastifyReply,
): Promise<WorkloadJson | undefined> {
  const { on_conflict } = read(loadBody, request.body);
  const { name } = daemon.model(idOf(request)).spec;
  const loaded = daemon.reception.load(name, on_conflict, hangUpSignal(reply));
  if (!request.headers.accept?.includes("text/event-stream")) return workloadJson(daemon, await loaded);

  const stream = openEventStream(reply);
  const unfollow = daemon.parts.journal.follow((progress) => {
    if (progress.workload.name === name || progress.forWaiter?.name === name)
      stream.send("progress", progressJson(progress));
  });
  await loaded.then(
    (holder) => stream.send("result", workloadJson(daemon, holder)),
    (error) => stream.send("error", { error: errorJson(daemon, problemOf(error)) }),
  );
  unfollow();
  stream.end();
  return undefined;
}
