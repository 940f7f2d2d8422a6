/** Routes about the machine and the daemon as a whole. */

import { formatDuration } from "../common/format.js";
import { fail, ProblemError, problemOf, withoutDetails } from "../common/problem.js";
import type { Daemon } from "../daemon/daemon.js";
import type { Diagnosis } from "../doctor/diagnose.js";
import { saveRehearsal } from "../store/rehearsals.js";
import { iso } from "../system/time.js";
import { type Actor, covers, mayManage } from "../users/actor.js";
import * as answers from "./answers.js";
import type { ControlAddress } from "./control-address.js";
import type { FleetApi } from "./fleet.js";
import { listLive } from "./listings.js";
import { hostJson, ledgerJson, listedWorkloads, modelJson } from "./machine-view.js";
import { allShownTo, shownTo } from "./privacy.js";
import * as requests from "./requests.js";
import { limitsOn } from "./rights.js";
import { type Route, route, STREAMED } from "./route.js";
import { openEventStream, sendListing, sendLog } from "./streams.js";
import { errorJson, progressJson, workloadJson } from "./workload-view.js";

/** The running program around the daemon. */
export interface ApiContext {
  daemon: Daemon;
  fleet: FleetApi | undefined;
  listen: string[];
  control: ControlAddress;
  diagnose(): Promise<Diagnosis>;
  /** Resolves when what had to stop is gone. The process then exits. */
  shutDown(drain: boolean, all: boolean): Promise<void>;
}

/** `pause` and `resume` answer with the status, and have no use for a long queue. */
const FEW_QUEUED = 20;

const describeDevices = (selectors: string[]): string =>
  selectors.length > 0 ? `GPU ${selectors.join(", ")}` : "the machine";

export function machineRoutes(service: ApiContext): Route[] {
  const { daemon } = service;
  const { journal, logs, users } = daemon.parts;
  const head = (actor: Actor) => ({
    ...ledgerJson(daemon, actor),
    listen: service.listen,
    hosts: service.fleet?.hosts().filter(({ self }) => !self) ?? [],
    hosts_left_out: service.fleet?.leftOut ?? [],
    fleet_error: service.fleet?.error ?? null,
  });
  const shortStatus = (actor: Actor) => ({
    ...head(actor),
    workloads: listedWorkloads(daemon.state, FEW_QUEUED).map((one) =>
      shownTo(actor, workloadJson(daemon, one)),
    ),
  });
  return [
    route({
      method: "GET",
      path: "/status",
      summary: "The ledger, freshly read, and the live workloads",
      input: requests.listing,
      answer: answers.status,
      async handle({ input, reply, actor }) {
        // A token that may only read cannot keep the GPU tools running.
        await daemon.refresh(input.fresh && covers(actor.scope, "submit") ? 0 : undefined);
        const { workloads, queued } = await listLive(service, input.max_queued);
        return sendListing(reply, { ...head(actor), queued }, allShownTo(actor, workloads));
      },
    }),
    route({
      method: "GET",
      path: "/hosts",
      summary: "The hosts of the fleet, or with no fleet this one",
      answer: answers.hosts,
      async handle() {
        await daemon.refresh(60_000);
        const { fleet, listen } = service;
        return {
          hosts: fleet?.hosts() ?? [hostJson(daemon, listen[0] ?? null)],
          hosts_left_out: fleet?.leftOut ?? [],
          fleet_error: fleet?.error ?? null,
        };
      },
    }),
    route({
      method: "GET",
      path: "/events",
      summary: "What happens to every workload from now on, as `progress` events",
      input: requests.events,
      answer: answers.progress,
      events: true,
      handle({ input, reply, signal, actor }) {
        const stream = openEventStream(reply);
        const tell = (message: string) => stream.send("change", { message, at: new Date().toISOString() });
        if (input.changes) signal.addEventListener("abort", journal.followChanges(tell));
        signal.addEventListener(
          "abort",
          journal.follow((progress) => stream.send("progress", progressJson(daemon, progress, actor))),
        );
        return STREAMED;
      },
    }),
    route({
      method: "GET",
      path: "/logs",
      summary: "The daemon's own log",
      needs: "admin",
      deed: "read the daemon's log",
      input: requests.logs,
      handle: ({ input, reply, signal }) =>
        sendLog(
          reply,
          logs.daemon.read(input, () => input.follow, signal),
        ),
    }),
    route({
      method: "GET",
      path: "/doctor",
      summary: "What the daemon finds of this machine, each fault with its fix",
      needs: "admin",
      deed: "have the daemon checked",
      answer: answers.diagnosis,
      handle: () => service.diagnose(),
    }),
    route({
      method: "POST",
      path: "/doctor/gpu",
      summary: "Stores what `hotdesk doctor --gpu` has found of one card and driver version",
      needs: "admin",
      deed: "store a rehearsal",
      input: requests.rehearsal,
      answer: answers.rehearsal,
      handle({ input: { uuid, driver_version: driverVersion, size_mib: sizeMib, checks }, did }) {
        if (!daemon.state.devices.some((one) => one.uuid === uuid && one.driverVersion === driverVersion))
          fail(
            "unknown_device",
            "This machine has no such card with that driver.",
            "Run `hotdesk doctor --gpu` again.",
          );
        const at = Date.now();
        saveRehearsal(daemon.parts.store.queries, { uuid, driverVersion, at, sizeMib, checks });
        did(`stored a rehearsal of ${uuid}`);
        return { stored_at: iso(at) };
      },
    }),
    route({
      method: "GET",
      path: "/models",
      summary: "The configured models",
      answer: answers.models,
      async handle({ actor }) {
        await daemon.refresh(60_000);
        return {
          models: await Promise.all(daemon.recipes.map((recipe) => modelJson(daemon, recipe, actor))),
        };
      },
    }),
    route({
      method: "POST",
      path: "/models/{id}/load",
      summary:
        "Loads a model. With `Accept: text/event-stream`, sends `progress` events and then a `result` or an `error`",
      input: requests.load,
      answer: answers.workload,
      async handle({ id, input, request, reply, signal, actor, did }) {
        const { name } = daemon.model(id).spec;
        const limits = limitsOn(daemon, actor, input.on_conflict);
        did(`asked to load ${name}, on conflict ${input.on_conflict}`);
        const loaded = daemon.callers
          .load(
            {
              model: name,
              onConflict: input.on_conflict,
              mayReplaceJobs: input.may_end ?? input.yes,
              ...limits,
            },
            signal,
          )
          .catch((error) => {
            if (error instanceof ProblemError && !mayManage(actor, { owner: users.owner }))
              throw new ProblemError(withoutDetails(error.problem));
            throw error;
          });
        if (!request.headers.accept?.includes("text/event-stream")) return workloadJson(daemon, await loaded);
        const stream = openEventStream(reply);
        const unfollow = journal.follow((progress) => {
          const isOurs = [progress.workload, progress.forWaiter].some(
            (one) => one?.kind === "model" && one.name === name,
          );
          if (isOurs) stream.send("progress", progressJson(daemon, progress, actor));
        });
        await loaded.then(
          (holder) => stream.send("result", workloadJson(daemon, holder)),
          (error) => stream.send("error", { error: errorJson(daemon, problemOf(error), actor) }),
        );
        unfollow();
        stream.end();
        return STREAMED;
      },
    }),
    route({
      method: "POST",
      path: "/pause",
      summary: "Unloads the models and grants nothing. Answers once they are gone",
      needs: "admin",
      deed: "pause",
      input: requests.pause,
      answer: answers.status,
      async handle({ input: { device: devices, for: forMs = Infinity }, actor, did }) {
        const chosen = await daemon.select(devices);
        did(`paused ${describeDevices(devices)}${forMs < Infinity ? ` for ${formatDuration(forMs)}` : ""}`);
        await daemon.pause(chosen, forMs);
        return shortStatus(actor);
      },
    }),
    route({
      method: "POST",
      path: "/resume",
      summary: "Ends a pause",
      needs: "admin",
      deed: "resume",
      input: requests.resume,
      answer: answers.status,
      async handle({ input: { device: devices }, actor, did }) {
        await daemon.send({ type: "resume", devices: await daemon.select(devices) });
        did(`resumed ${describeDevices(devices)}`);
        return shortStatus(actor);
      },
    }),
    route({
      method: "POST",
      path: "/shutdown",
      summary: "Stops the models and ends the daemon",
      needs: "admin",
      deed: "shut the daemon down",
      input: requests.shutdown,
      answer: answers.ended,
      async handle({ input, did }) {
        did(`shut the daemon down${input.all ? ", with all its workloads" : ""}`);
        await service.shutDown(!input.now, input.all);
        return { pid: process.pid };
      },
    }),
  ];
}
