/** Routes about the machine and the daemon as a whole. */

import { randomUUID } from "node:crypto";
import { formatDuration } from "../../common/format.js";
import { fail, ProblemError, problemOf, withoutDetails } from "../../common/problem.js";
import { idOf, isParkedTask } from "../../core/index.js";
import { saveRehearsal } from "../../store/rehearsals.js";
import { iso } from "../../system/time.js";
import { type Actor, covers, mayManage } from "../../users/actor.js";
import * as answers from "../answers.js";
import { DetachedLoads } from "../detached-loads.js";
import * as requests from "../requests.js";
import { limitsOn } from "../rights.js";
import { type AddRoute, type ApiContext, STREAMED } from "../route.js";
import { openEventStream, sendListing, sendLog } from "../streams.js";
import { ArraySummaries } from "../views/array-summaries.js";
import { listLive } from "../views/listings.js";
import { hostJson, ledgerJson, listedWorkloads, modelJson } from "../views/machine.js";
import { shownTo } from "../views/privacy.js";
import { errorJson, progressJson, workloadJson } from "../views/workload.js";

/** `pause` and `resume` answer with the status, and have no use for a long queue. */
const FEW_QUEUED = 20;

const loadRequest = requests.load.extend({
  detach: requests.toggle.describe(
    "Responds once the model is starting or has a reason to wait. The load continues without the client.",
  ),
});

const describeDevices = (selectors: string[]): string =>
  selectors.length > 0 ? `GPU ${selectors.join(", ")}` : "the machine";

export function machineRoutes(route: AddRoute, context: ApiContext): void {
  const { daemon } = context;
  const { journal, logs, users } = daemon.parts;
  const summaries = new ArraySummaries(context);
  const detachedLoads = new DetachedLoads(daemon);
  const startId = randomUUID();
  let eventCount = 0;
  journal.follow(() => eventCount++);
  journal.followChanges(() => eventCount++);
  const fleetHealth = () => ({
    hosts_left_out: context.fleet?.leftOut ?? [],
    fleet_error: context.fleet?.error ?? null,
  });
  const head = (actor: Actor) => ({
    ...ledgerJson(daemon, actor),
    listen: context.listen,
    hosts: context.fleet?.hosts().filter(({ self }) => !self) ?? [],
    ...fleetHealth(),
  });
  const shortStatus = (actor: Actor) => {
    const listed = listedWorkloads(daemon.state, FEW_QUEUED);
    return {
      ...head(actor),
      arrays: [],
      workloads: listed.map((one) => shownTo(actor, workloadJson(daemon, one))),
    };
  };

  route("GET", "/status", {
    summary: "Returns the current use of GPUs, host memory and CPUs, and the workloads that have not ended",
    input: requests.listing,
    answer: answers.status,
    async handle(call) {
      const { input, actor } = call;
      // A token that may only read cannot keep the GPU tools running.
      await daemon.refresh(input.fresh && covers(actor.scope, "submit") ? 0 : undefined);
      const { workloads, queued, elsewhere } = await listLive(context, input);
      const status = { ...head(actor), queued };
      return sendListing(call, { ...status, arrays: await summaries.ofLive(elsewhere) }, workloads);
    },
  });
  route("GET", "/hosts", {
    summary: "Lists the hosts in the fleet. Without a fleet, it lists only this host",
    answer: answers.hosts,
    async handle() {
      await daemon.refresh(60_000);
      const { fleet, listen } = context;
      return { hosts: fleet?.hosts() ?? [hostJson(daemon, listen[0] ?? null)], ...fleetHealth() };
    },
  });
  route("GET", "/events", {
    summary: "Streams `progress` events for every workload, starting now",
    input: requests.events,
    answer: answers.progress,
    events: true,
    handle({ input, reply, signal, actor }) {
      const stream = openEventStream(reply);
      const tell = (message: string) => stream.send("change", { message, at: new Date().toISOString() });
      if (input.changes) signal.addEventListener("abort", journal.followChanges(tell));
      const unfollow = journal.follow((progress) =>
        stream.send("progress", progressJson(daemon, progress, actor)),
      );
      signal.addEventListener("abort", unfollow);
      return STREAMED;
    },
  });
  route("GET", "/revision", {
    summary:
      "Returns a value that changes with every event, for clients that poll instead of keeping `/events` open",
    answer: answers.revision,
    handle: () => ({ revision: `${startId}:${eventCount}`, at: iso(Date.now()) }),
  });
  route("GET", "/logs", {
    summary: "Returns the daemon's own log",
    adminOnly: "read the daemon's log",
    input: requests.logs,
    handle: ({ input, reply, signal }) =>
      sendLog(
        reply,
        logs.daemon.read(input, () => input.follow, signal),
      ),
  });
  route("GET", "/doctor", {
    summary: "Checks this machine, and returns the findings with a fix for each problem",
    adminOnly: "have the daemon checked",
    answer: answers.diagnosis,
    handle: () => context.diagnose(),
  });
  route("POST", "/doctor/gpu", {
    summary: "Stores the results of `hotdesk doctor --gpu` for one GPU and driver version",
    adminOnly: "store the result of `doctor --gpu`",
    input: requests.rehearsal,
    answer: answers.rehearsal,
    handle({ input: { uuid, driver_version: driverVersion, size_mib: sizeMib, checks }, audit }) {
      if (!daemon.state.devices.some((one) => one.uuid === uuid && one.driverVersion === driverVersion))
        fail(
          "unknown_device",
          "This machine has no such GPU with that driver.",
          "Run `hotdesk doctor --gpu` again.",
        );
      const at = Date.now();
      saveRehearsal(daemon.parts.store.queries, { uuid, driverVersion, at, sizeMib, checks });
      audit(`stored the result of a test of ${uuid}`);
      return { stored_at: iso(at) };
    },
  });
  route("GET", "/models", {
    summary: "Lists the configured models",
    answer: answers.models,
    async handle({ actor }) {
      await daemon.refresh(60_000);
      return {
        models: await Promise.all(
          daemon.recipes.map((recipe) =>
            modelJson(daemon, recipe, actor, detachedLoads.lateRefusalOf(recipe.spec.name)),
          ),
        ),
        remote_models: context.remoteModels.map(({ name, aliases, url }) => ({
          name,
          aliases,
          host: new URL(url).host,
        })),
      };
    },
  });
  route("POST", "/models/{id}/load", {
    summary:
      "Loads a model. With `Accept: text/event-stream`, sends `progress` events and then a `result` or an `error`",
    input: loadRequest,
    answer: answers.workload,
    async handle({ id, input, request, reply, signal, actor, audit }) {
      const { name } = daemon.model(id).spec;
      const { on_conflict: onConflict, yes, may_end: mayReplaceJobs = yes, may_park: mayParkJobs } = input;
      const terms = {
        model: name,
        onConflict,
        mayReplaceJobs,
        mayParkJobs,
        ...limitsOn(daemon, actor, onConflict),
      };
      audit(`asked to load ${name}, on conflict ${onConflict}`);
      const load = (until: AbortSignal) => daemon.callers.load(terms, until);
      const loading = input.detach ? detachedLoads.start(name, actor.account.uid, load) : load(signal);
      const loaded = loading.catch((error) => {
        if (error instanceof ProblemError && !mayManage(actor, { owner: users.owner }))
          throw new ProblemError(withoutDetails(error.problem));
        throw error;
      });
      if (!request.headers.accept?.includes("text/event-stream")) return workloadJson(daemon, await loaded);
      const stream = openEventStream(reply);
      const unfollow = journal.follow((progress) => {
        const isInvolved = [progress.workload, progress.forWaiter].some(
          (one) => one?.kind === "model" && one.name === name,
        );
        if (isInvolved) stream.send("progress", progressJson(daemon, progress, actor));
      });
      await loaded.then(
        (holder) => stream.send("result", workloadJson(daemon, holder)),
        (error) => stream.send("error", { error: errorJson(daemon, problemOf(error), actor) }),
      );
      unfollow();
      stream.end();
      return STREAMED;
    },
  });
  route("POST", "/pause", {
    summary:
      "Pauses GPUs: unloads their models, parks the work that allows it, and grants no new leases. Responds once those workloads are off the GPUs",
    adminOnly: "pause",
    input: requests.pause,
    answer: answers.status,
    async handle({ input: { device: devices, for: forMs = Infinity, hold }, reply, signal, actor, audit }) {
      const chosen = await daemon.select(devices);
      audit(`paused ${describeDevices(devices)}${forMs < Infinity ? ` for ${formatDuration(forMs)}` : ""}`);
      if (!hold) return daemon.pause(chosen, forMs).then(() => shortStatus(actor));
      const heldBy = randomUUID();
      const paused = daemon.pause(chosen, forMs, heldBy);
      const end = () => {
        audit(`ended the pause of ${describeDevices(devices)}`);
        void daemon.send({ type: "resume", devices: null, heldBy });
      };
      if (signal.aborted) end();
      else signal.addEventListener("abort", end);
      await paused;
      openEventStream(reply).send("paused", shortStatus(actor));
      return STREAMED;
    },
  });
  route("POST", "/resume", {
    summary: "Ends a pause",
    adminOnly: "resume",
    input: requests.resume,
    answer: answers.status,
    async handle({ input: { device: devices }, actor, audit }) {
      await daemon.send({ type: "resume", devices: await daemon.select(devices) });
      audit(`resumed ${describeDevices(devices)}`);
      return shortStatus(actor);
    },
  });
  route("POST", "/shutdown", {
    summary: "Stops the models and shuts the daemon down",
    adminOnly: "shut the daemon down",
    input: requests.shutdown,
    answer: answers.shutdown,
    async handle({ input, audit }) {
      audit(`shut the daemon down${input.all ? ", with all its workloads" : ""}`);
      const wereParked = [...daemon.state.holders].filter(isParkedTask);
      await context.shutDown(!input.now, input.all);
      const parked = [...daemon.state.holders].filter(({ state }) => state === "parked");
      const unparked = wereParked.filter(({ state }) => state === "running");
      return { pid: process.pid, parked: parked.map(idOf), unparked: unparked.map(idOf) };
    },
  });
}
