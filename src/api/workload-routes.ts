/** Routes that look at workloads of any kind, and stop them. */
import { explain } from "../core/explain.js";
import { fail } from "../core/problem.js";
import { nameOf, type Workload } from "../core/workload.js";
import type { Daemon } from "../daemon/daemon.js";
import { liveNamed } from "../daemon/subjects.js";
import { nowMs } from "../system/time.js";
import { type Actor, requireOwner, requireScope } from "../users/actor.js";
import * as answers from "./answers.js";
import { detailsJson } from "./details-view.js";
import { liveWorkloads } from "./machine-view.js";
import * as requests from "./requests.js";
import { requireOwnIfNamed } from "./rights.js";
import { type Route, route, STREAMED } from "./route.js";
import { openEventStream, sendListing, sendLog } from "./streams.js";
import { recordJson, subjectJson, whyJson, workloadJson } from "./workload-view.js";

const MAX_NAMED = 20;

export function workloadRoutes(daemon: Daemon): Route[] {
  const { logs, store, users } = daemon.parts;
  const subjectOf = (id: string, actor: Actor) =>
    daemon.settled().then(() => daemon.subject(id, actor.account.name));
  return [
    route({
      method: "GET",
      path: "/workloads",
      summary: "The live workloads",
      input: requests.search,
      answer: answers.workloads,
      async handle({ input: { max_queued, name = "", ...exact }, reply }) {
        await daemon.settled();
        const matches = (one: Workload) =>
          (exact.kind ?? one.kind) === one.kind &&
          (exact.project ?? one.project) === one.project &&
          (exact.owner === undefined || exact.owner === daemon.ownerOf(one)) &&
          (name === "" || `${one.id}` === name || one.name.toLowerCase().includes(name.toLowerCase()));
        return sendListing(reply, {}, liveWorkloads(daemon.state, max_queued, matches), (one) =>
          workloadJson(daemon, one),
        );
      },
    }),
    route({
      method: "GET",
      path: "/history",
      summary: "Ended workloads, newest first",
      input: requests.history,
      answer: answers.workloads,
      handle: ({ input, reply }) => sendListing(reply, {}, store.history(input), recordJson),
    }),
    route({
      method: "GET",
      path: "/workloads/{id}",
      summary: "One workload, with its command and its attempts",
      answer: answers.details,
      handle: async ({ id, actor }) => detailsJson(daemon, await subjectOf(id, actor), actor),
    }),
    route({
      method: "GET",
      path: "/workloads/{id}/why",
      summary: "Why it waits, or why it ended",
      answer: answers.why,
      handle: async ({ id, actor }) => whyJson(daemon, await subjectOf(id, actor)),
    }),
    route({
      method: "GET",
      path: "/workloads/{id}/logs",
      summary: "Its output. `follow` goes on until it has ended, or for a model's name without end",
      input: requests.logs,
      async handle({ id, input, reply, signal, actor }) {
        const { recipe, live, record } = await subjectOf(id, actor);
        if (record?.task) requireOwner(actor, record, "read its log");
        else if (users.isSystem) requireScope(actor, "admin", "read a model's log");
        const log = record?.task
          ? logs.ofTask(record.id)
          : logs.ofModel(recipe?.spec.name ?? record?.name ?? "");
        if (record?.task?.start === "client" && log.end === 0) {
          fail(
            "not_found",
            `The output of ${record.name} goes to the terminal that it was started in.`,
            "Use `hotdesk submit` for a job with a log.",
          );
        }
        const goesOn = () =>
          input.follow && (recipe !== undefined || live.some(({ state }) => state !== "ended"));
        return sendLog(reply, log, input, goesOn, signal);
      },
    }),
    route({
      method: "GET",
      path: "/workloads/{id}/wait",
      summary: "Answers once it has ended",
      answer: answers.workload,
      async handle({ id, signal, actor }) {
        const subject = await subjectOf(id, actor);
        const [workload] = subject.live;
        if (workload) daemon.attemptOf(workload)?.processes?.check();
        if (workload) await daemon.until(() => workload.state === "ended", signal);
        return subjectJson(daemon, subject);
      },
    }),
    route({
      method: "GET",
      path: "/workloads/{id}/watch",
      summary:
        "The workload as a `workload` event, now and whenever its state, its wait or its warning changes",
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
            stream.send("workload", workload ? workloadJson(daemon, workload) : first);
          last = seen ?? last;
          return !workload || workload.state === "ended";
        };
        await daemon.until(sendChange, signal);
        stream.end();
        return STREAMED;
      },
    }),
    route({
      method: "POST",
      path: "/workloads/{id}/stop",
      summary: "Stops, cancels, unloads or releases it. Answers once it is gone",
      input: requests.stop,
      answer: answers.workloads,
      async handle({ id, input, actor, did }) {
        const { live, record } = await subjectOf(id, actor);
        requireOwnIfNamed(daemon, actor, id, record);
        await stopAs(daemon, { actor, did }, live, !input.now);
        return { workloads: live.map((workload) => workloadJson(daemon, workload)) };
      },
    }),
    route({
      method: "POST",
      path: "/stop",
      summary: "Stops several workloads. An unknown ID stops none",
      input: requests.stopMany,
      answer: answers.stopped,
      async handle({ input: { ids, project, owner, queued, now }, actor, did }) {
        if (ids.length === 0 && project === undefined && owner === undefined && !queued)
          fail("invalid_request", "Nothing is named.", "Give IDs, a project, an owner, or queued.");
        await daemon.settled();
        if (owner !== undefined && owner !== actor.account.name) {
          requireScope(actor, "admin", "stop another user's work");
          // An account that is gone may still have work.
          if (!liveWorkloads(daemon.state).some((one) => one.owner === owner)) await users.named(owner);
        }
        // An admin who clears their queue does not mean everyone's.
        const whose = owner ?? (users.isSystem ? actor.account.name : undefined);
        const isTheirs = (one: Workload) => whose === undefined || daemon.ownerOf(one) === whose;
        const named =
          ids.length > 0
            ? ids.flatMap((id) => allOf(daemon, id, isTheirs))
            : liveWorkloads(daemon.state).filter((one) => one.task && isTheirs(one));
        const chosen = named.filter(
          (one) => (project === undefined || one.project === project) && (!queued || one.state === "queued"),
        );
        await stopAs(daemon, { actor, did }, chosen, !now);
        return { ids: chosen.map(({ id }) => `${id}`) };
      },
    }),
  ];
}

/** Stops all of them, or if the actor may not stop one, none. */
async function stopAs(
  daemon: Daemon,
  { actor, did }: { actor: Actor; did(deed: string): void },
  workloads: Workload[],
  drain: boolean,
): Promise<void> {
  if (daemon.parts.users.isSystem && workloads.some(({ task }) => !task))
    requireScope(actor, "admin", "stop a model");
  for (const one of workloads) requireOwner(actor, { ...one, owner: daemon.ownerOf(one) }, "stop it");
  const more = workloads.length > MAX_NAMED ? ` and ${workloads.length - MAX_NAMED} more` : "";
  if (workloads.length > 0) did(`stopped ${workloads.slice(0, MAX_NAMED).map(nameOf).join(", ")}${more}`);
  await daemon.stop(workloads, drain, daemon.parts.users.isSystem ? `by ${actor.account.name}` : undefined);
}

/** A name stands for all of one user's that have it. One that stands for nothing, now or before, is an error. */
function allOf(daemon: Daemon, idOrName: string, isTheirs: (one: Workload) => boolean): Workload[] {
  const named = /^\d+$/.test(idOrName) ? [] : liveNamed(daemon, idOrName);
  const chosen = named.filter((one) => !one.task || isTheirs(one));
  const [other] = named;
  if (chosen.length === 0 && other)
    fail("forbidden", `${nameOf(other)} belongs to ${other.owner}.`, "An admin can stop it by its ID.");
  return chosen.length > 0 ? chosen : daemon.subject(idOrName).live;
}

/** Changes when there is something new to say. While the hardware is being read, there is not. */
function signatureOf({ state }: Daemon, workload: Workload): string | undefined {
  const { code, message, blockedBy } = explain(state, workload, nowMs());
  if (code === "checking") return undefined;
  return [
    workload.state,
    workload.attempts,
    code,
    blockedBy[0]?.id,
    code === "pulling" || code === "runtime_unavailable" ? message : "",
    workload.lease?.idle?.warning?.message,
    workload.lease?.notes?.length,
  ].join();
}
