/** Routes that look at workloads of any kind, and stop them. */
import { fail } from "../../common/problem.js";
import { JOB_ID } from "../../config/units.js";
import { idOf, liveWorkloads, nameOf, type Workload } from "../../core/index.js";
import type { Daemon } from "../../daemon/daemon.js";
import { liveNamed, modelMeantBy } from "../../daemon/lookup.js";
import { inSlices, mapPages, pauseIfMany } from "../../system/slices.js";
import {
  type Actor,
  isAdmin,
  mayManage,
  type Owned,
  owns,
  requireOwner,
  requireScope,
} from "../../users/actor.js";
import * as answers from "../answers.js";
import type { ChosenJob, FleetApi } from "../fleet.js";
import * as requests from "../requests.js";
import { requireOwnIfNamed } from "../rights.js";
import { type AddRoute, type ApiContext, invalid, type RouteCall, STREAMED } from "../route.js";
import { openEventStream, sendListing, sendLog } from "../streams.js";
import { detailsJson } from "../views/details.js";
import { causeOf, isGpuOutOfMemory } from "../views/failure-cause.js";
import { listEnded, listLive } from "../views/listings.js";
import { fallbackNote } from "../views/machine.js";
import { messageFor, shownTo } from "../views/privacy.js";
import { signatureOf, subjectJson, whyJson, workloadJson } from "../views/workload.js";

const MAX_NAMED = 20;

export function workloadRoutes(route: AddRoute, context: ApiContext): void {
  const { daemon } = context;
  const { logs, users } = daemon.parts;
  const subjectOf = (id: string, actor: Actor) =>
    daemon.settled().then(() => daemon.lookUp(id, actor.account));

  async function withCause(
    why: Omit<answers.WhyJson, "cause">,
    job: answers.WorkloadJson | undefined,
    { actor, signal }: RouteCall,
  ) {
    const cause = job ? await causeOf(context, job, actor, signal) : null;
    const more =
      cause &&
      isGpuOutOfMemory(cause) &&
      `It ran out of GPU memory. Give it more with \`hotdesk rerun ${why.id} --vram SIZE\`.`;
    return { ...why, cause, hint: [more, why.hint].filter(Boolean).join(" ") || null };
  }

  route("GET", "/workloads", {
    summary: "Lists the workloads that have not ended",
    input: requests.search,
    answer: answers.workloads,
    async handle(call) {
      const { max_queued, fold_arrays, fresh: _fresh, ...filter } = call.input;
      await daemon.settled();
      return sendListing(call, {}, (await listLive(context, { max_queued, fold_arrays }, filter)).workloads);
    },
  });
  route("GET", "/history", {
    summary: "Lists the workloads that have ended, newest first",
    input: requests.history,
    answer: answers.history,
    async handle(call) {
      const workloads = await listEnded(context, { ...call.input, foldsArrays: call.input.fold_arrays });
      return sendListing(call, { fleet_error: context.fleet?.error ?? null }, workloads);
    },
  });
  route("GET", "/workloads/{id}", {
    summary: "Returns one workload, with its command and attempts",
    input: requests.show,
    answer: answers.details,
    async handle({ id, input, actor }) {
      const subject = await subjectOf(id, actor);
      if (input.own) requireOwnIfNamed(daemon, actor, id, subject.record);
      return detailsJson(daemon, subject, actor);
    },
    handleFleetJob: ({ id, actor }, fleet) => fleet.show(id, actor),
  });
  route("GET", "/workloads/{id}/why", {
    summary: "Explains why a workload is waiting, or why it ended",
    answer: answers.why,
    async handle(call) {
      const { id, actor } = call;
      const { live, recipe } = await subjectOf(id, actor);
      if (live[0]) await daemon.checked(live[0]);
      else if (recipe) await daemon.refresh();
      const refusal = recipe && (await daemon.launchRefusal(recipe));
      // The workload may have started or ended meanwhile.
      const subject = daemon.lookUp(id, actor.account);
      const why = whyJson(daemon, subject, refusal);
      const about = subject.record ?? { name: id, owner: users.owner };
      const cause = subject.live[0]?.stop?.reason ?? why.code;
      // The hint after a failure is to read the log, which others may not.
      const hidesHint =
        !mayManage(actor, about) && (cause === "launch_failed" || (subject.record?.task && !subject.live[0]));
      const message =
        messageFor(actor, about, cause, why.message) + (recipe ? fallbackNote(daemon, recipe, why.code) : "");
      const job = subject.record?.task ? subjectJson(daemon, subject) : undefined;
      return withCause({ ...why, message, hint: hidesHint ? null : why.hint }, job, call);
    },
    handleFleetJob: async (call, fleet) =>
      withCause(await fleet.why(call.id, call.actor), await fleet.show(call.id, call.actor), call),
  });
  route("GET", "/workloads/{id}/logs", {
    summary:
      "Returns a workload's output. `follow` streams it until the workload ends or, for a model's name, indefinitely",
    input: requests.logs,
    async handle({ id, input, reply, signal, actor }) {
      const { recipe, live, record } = await subjectOf(id, actor);
      if (record?.task) requireOwner(actor, record, "read its log");
      else if (users.isSystem) requireScope(actor, "admin", "read a model's log");
      const log = record?.task
        ? logs.ofTask(record.id)
        : logs.ofModel(recipe?.spec.name ?? record?.name ?? "");
      if (record?.task?.start === "client" && log.end === 0)
        fail(
          "not_found",
          `The output of ${record.name} goes to the terminal that it was started in.`,
          "Use `hotdesk submit` for a job with a log.",
        );
      const goesOn = () =>
        input.follow && (recipe !== undefined || live.some(({ state }) => state !== "ended"));
      return sendLog(reply, log.read(input, goesOn, signal));
    },
    handleFleetJob: async ({ id, input, reply, signal, actor }, fleet) =>
      sendLog(reply, await fleet.log(id, input, actor, signal)),
  });
  route("GET", "/workloads/{id}/wait", {
    summary: "Waits until a workload has ended, and then returns it",
    answer: answers.workload,
    async handle({ id, signal, actor }) {
      const subject = await subjectOf(id, actor);
      requireOwnIfNamed(daemon, actor, id, subject.record);
      const [workload] = subject.live;
      if (workload) daemon.attemptOf(workload)?.processes?.check();
      if (workload) await daemon.until(() => workload.state === "ended", signal);
      return shownTo(actor, subjectJson(daemon, subject));
    },
    async handleFleetJob({ id, signal, reply, actor }, fleet) {
      for await (const workload of await fleet.watch(id, signal))
        if (workload.state === "ended") return shownTo(actor, workload);
      // This host has left the fleet. Hang up as at a restart, which clients ride through.
      reply.hijack().raw.destroy();
      return STREAMED;
    },
  });
  route("GET", "/workloads/{id}/watch", {
    summary:
      "Streams a `workload` event now, and whenever the workload's state, reason for waiting or warning changes",
    answer: answers.workload,
    events: true,
    async handle({ id, reply, signal, actor }) {
      const subject = await subjectOf(id, actor);
      const first = subjectJson(daemon, subject);
      const stream = openEventStream(reply);
      const [workload] = subject.live;
      let last: string | undefined;
      const sendChange = () => {
        const seen = workload && signatureOf(daemon, workload);
        if (!workload || (seen !== last && seen !== undefined))
          stream.send("workload", shownTo(actor, workload ? workloadJson(daemon, workload) : first));
        last = seen ?? last;
        return !workload || workload.state === "ended";
      };
      await daemon.until(sendChange, signal);
      stream.end();
      return STREAMED;
    },
    async handleFleetJob({ id, reply, signal, actor }, fleet) {
      const changes = await fleet.watch(id, signal);
      const stream = openEventStream(reply);
      for await (const workload of changes) stream.send("workload", shownTo(actor, workload));
      stream.end();
      return STREAMED;
    },
  });
  route("POST", "/workloads/{id}/stop", {
    summary: "Stops, cancels, unloads or releases a workload. Responds once the workload has ended",
    input: requests.stop,
    answer: answers.workloads,
    async handle(call) {
      const { id, input, actor } = call;
      const { live, record } = await subjectOf(id, actor);
      requireOwnIfNamed(daemon, actor, id, record);
      requireOneMeaning(daemon, id, live);
      await stopAs(daemon, call, live, [id], !input.now);
      return { workloads: live.map((workload) => workloadJson(daemon, workload)) };
    },
    async handleFleetJob(call, fleet) {
      const stopped = await stopInFleet(fleet, call, await fleet.chosen([call.id], () => true));
      return { workloads: await Promise.all(stopped.map((id) => fleet.show(id, call.actor))) };
    },
  });
  route("POST", "/stop", {
    summary: "Stops several workloads. If any ID is unknown, none is stopped",
    input: requests.stopMany,
    answer: answers.changed,
    async handle(call) {
      const { input, actor } = call;
      const { ids, project, owner, queued, now, detach } = input;
      const { fleet } = context;
      if (ids.length === 0 && project === undefined && owner === undefined && !queued)
        invalid("No workload is named.", "Give IDs, a project, an owner, or queued.");
      await daemon.settled();
      const isAnothers = owner !== undefined && owner !== actor.account.name;
      if (isAnothers) {
        requireScope(actor, "admin", "stop another user's work");
        // An account that is gone may still have work.
        if (liveWorkloads(daemon.state, (one) => one.owner === owner).length === 0) await users.named(owner);
      }
      // An admin who clears their queue does not mean everyone's.
      const isChosenOwner = (owned: Owned) =>
        isAnothers
          ? owned.owner === owner
          : (owner === undefined && !users.isSystem) || owns(actor.account, owned);
      const isTheirs = (one: Workload) => isChosenOwner(daemon.ownerOf(one));
      const isPicked = (one: Pick<Workload, "project" | "state">) =>
        (project === undefined || one.project === project) && (!queued || one.state === "queued");
      const inFleet = (await fleet?.chosen(ids, isChosenOwner)) ?? [];
      const isElsewhere = (id: string) =>
        JOB_ID.test(id)
          ? fleet?.idOf(id, actor)
          : liveNamed(daemon, id).every(({ task }) => task?.fleetAttempt) &&
            (fleet?.idOf(id, actor) || inFleet.some(({ name }) => name === id || name.startsWith(`${id}[`)));
      const byIds = new Set<Workload>();
      // A model that is not loaded, or a kernel that has just ended, is stopped by its name or its ID alone.
      const names: string[] = [];
      for await (const id of inSlices(ids)) {
        const live = fleet && isElsewhere(id) ? [] : liveWorkloadsOf(daemon, id, isTheirs);
        requireOneMeaning(daemon, id, live);
        for (const one of live) byIds.add(one);
        if (live[0]?.kind !== "job") names.push(id);
      }
      const theirTasks = (page: Workload[]) => page.filter((one) => one.task && isTheirs(one));
      const named = ids.length > 0 ? [...byIds] : await mapPages(liveWorkloads(daemon.state), theirTasks);
      await pauseIfMany({ length: named.length + inFleet.length });
      // From here to the stop nothing is awaited, or a job that `queued` has picked could start in between.
      const chosen = named.filter((one) => !one.end && isPicked(one));
      requireMayStop(daemon, actor, chosen);
      const elsewhere = inFleet.filter(isPicked);
      const gone = stopAs(daemon, call, chosen, queued ? [] : names, !now);
      const [stopped] = await Promise.all([
        fleet ? stopInFleet(fleet, call, elsewhere) : [],
        detach ? Promise.race([gone, daemon.cancelled(chosen)]) : gone,
      ]);
      const alsoHere = new Set(stopped);
      const own = await mapPages(chosen, (page) => page.map(idOf).filter((id) => !alsoHere.has(id)));
      return { ids: own.concat(stopped) };
    },
  });
}

/** A stop cannot be undone, so it does not choose between a workload's ID and a loaded model of that name. */
function requireOneMeaning(daemon: Daemon, idOrName: string, [found]: Workload[]): void {
  const models = daemon.findModel(idOrName) ? liveNamed(daemon, idOrName) : [];
  const [model] = models;
  if (!found || !model || models.includes(found)) return;
  invalid(
    `${idOrName} is both the ID of ${found.name} and the name of a loaded model.`,
    `Unload the model with \`hotdesk stop ${model.id}\`. To stop ${found.name}, give its name, or unload the model first.`,
  );
}

function requireMayStop(daemon: Daemon, actor: Actor, workloads: Workload[]): void {
  if (isAdmin(actor)) return;
  if (daemon.parts.users.isSystem && workloads.some(({ task }) => !task))
    requireScope(actor, "admin", "stop a model");
  const others = workloads.find((one) => !mayManage(actor, daemon.ownerOf(one)));
  if (others) requireOwner(actor, { ...others, ...daemon.ownerOf(others) }, "stop it");
}

function auditStop<T>({ audit }: RouteCall, stopped: T[], describe: (one: T) => string): void {
  const more = stopped.length > MAX_NAMED ? ` and ${stopped.length - MAX_NAMED} more` : "";
  if (stopped.length > 0) audit(`stopped ${stopped.slice(0, MAX_NAMED).map(describe).join(", ")}${more}`);
}

/** Stops all the workloads, or none if the actor may not stop one of them. */
async function stopAs(
  daemon: Daemon,
  call: RouteCall,
  live: Workload[],
  names: string[],
  drain: boolean,
): Promise<void> {
  const { actor } = call;
  // A kernel that has just ended still has its room held.
  const kernels = daemon.state.restartHolds.map(({ waiter }) => waiter);
  const workloads = live.concat(kernels.filter(({ id }) => names.includes(`${id}`)));
  requireMayStop(daemon, actor, workloads);
  auditStop(call, workloads, nameOf);
  const { isSystem } = daemon.parts.users;
  const models =
    isSystem && !isAdmin(actor) ? [] : names.flatMap((name) => modelMeantBy(daemon, name)?.spec.name ?? []);
  await daemon.stop(workloads, drain, isSystem ? `by ${actor.account.name}` : undefined, models);
}

async function stopInFleet(fleet: FleetApi, call: RouteCall, jobs: ChosenJob[]): Promise<string[]> {
  const stopped = await fleet.stop(jobs, call.actor, call.signal);
  auditStop(call, stopped, String);
  return stopped;
}

/** A name stands for all of one user's workloads that have it. A name that nothing ever had is an error. */
function liveWorkloadsOf(daemon: Daemon, idOrName: string, isTheirs: (one: Workload) => boolean): Workload[] {
  const named = /^\d+$/.test(idOrName) ? [] : liveNamed(daemon, idOrName);
  const chosen = named.filter((one) => !one.task || isTheirs(one));
  const [other] = named;
  if (chosen.length === 0 && other)
    fail("forbidden", `${nameOf(other)} belongs to ${other.owner}.`, "An admin can stop it by its ID.");
  return chosen.length > 0 ? chosen : daemon.lookUp(idOrName).live;
}
