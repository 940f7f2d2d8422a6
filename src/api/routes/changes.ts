/** Routes that change the terms of live work, or act on it without ending it. */

import { formatDuration } from "../../common/format.js";
import { fail } from "../../common/problem.js";
import {
  arrayIdOf,
  idOf,
  liveWorkload,
  liveWorkloads,
  mayRequeue,
  nameOf,
  type TermChanges,
  type Workload,
} from "../../core/index.js";
import { forEachInSlices, inSlices, mapPages, pauseIfMany } from "../../system/slices.js";
import { type Actor, requireOwner, requireScope } from "../../users/actor.js";
import * as answers from "../answers.js";
import { findLive, refuseAsNotRunning, requireStartedByHotdesk } from "../find.js";
import type { FleetApi } from "../fleet.js";
import * as requests from "../requests.js";
import { requireMayPrioritize } from "../rights.js";
import { type AddRoute, type ApiContext, invalid, type RouteCall } from "../route.js";
import * as schemas from "../schemas/changes.js";
import { describeChanges, termChangesOf } from "../term-changes.js";
import { workloadJson } from "../views/workload.js";
import { andMore } from "./tasks.js";

/** A fleet job's origin keeps the terms that hold before it starts, or across hosts. */
const isForOrigin = ({ isHeld, size, arrayLimit }: TermChanges): boolean =>
  [isHeld, size, arrayLimit].some((change) => change !== undefined);

export function changeRoutes(route: AddRoute, context: ApiContext): void {
  const { daemon } = context;

  async function findToPark(id: string, actor: Actor, verb: string): Promise<Workload> {
    const workload = await findLive(daemon, id, actor, `${verb} it`);
    if (!workload.task && daemon.parts.users.isSystem) requireScope(actor, "admin", `${verb} a model`);
    return workload;
  }

  function changesOf({ input }: RouteCall<schemas.UpdateRequest>): TermChanges {
    const changes = termChangesOf(daemon, input);
    if (describeChanges(changes).length === 0)
      invalid("No change is given.", "Give a priority, a size, a time, a hold or an array limit.");
    return changes;
  }

  async function liveJobsOfArrays(jobs: Workload[]): Promise<Workload[]> {
    const arrays = new Set<string>();
    await forEachInSlices(jobs, ({ task }) => task?.array && arrays.add(arrayIdOf(task)));
    return mapPages(liveWorkloads(daemon.state), (page) =>
      page.filter(({ task }) => task?.array && arrays.has(arrayIdOf(task))),
    );
  }

  /** Resolves to the IDs of the workloads that were changed. */
  async function update(
    workloads: Workload[],
    changes: TermChanges,
    { actor, audit }: RouteCall,
  ): Promise<string[]> {
    await forEachInSlices(workloads, (one) => {
      requireOwner(actor, { id: idOf(one), name: one.name, ...daemon.ownerOf(one) }, "change it");
      if (changes.priority !== undefined) requireMayPrioritize(actor, changes.priority, one.priority);
    });
    if (changes.size) await daemon.firstReading();
    await pauseIfMany(workloads);
    const changed = await daemon.update(
      workloads.map(({ id }) => id),
      changes,
    );
    const { arrayLimit } = changes;
    // The limit is that of the whole array, whichever of its jobs was named.
    const members = arrayLimit === undefined ? [] : await liveJobsOfArrays(changed);
    if (members.length > changed.length)
      await daemon.update(
        members.map(({ id }) => id),
        { arrayLimit },
      );
    if (changed[0])
      audit(`updated ${nameOf(changed[0])}${andMore(changed)}: ${describeChanges(changes).join(", ")}`);
    return changed.map(idOf);
  }

  async function updateAtOrigin(
    ids: string[],
    changes: TermChanges,
    { actor, audit }: RouteCall,
    fleet: FleetApi,
    mayChangeNone = false,
  ) {
    const changed = await fleet.update(ids, changes, actor, mayChangeNone);
    if (changed.length > 0)
      audit(`updated ${changed[0]}${andMore(changed)}: ${describeChanges(changes).join(", ")}`);
    return changed;
  }

  async function findStarted(id: string, actor: Actor, action: string): Promise<Workload> {
    const workload = await findLive(daemon, id, actor, action);
    requireStartedByHotdesk(workload, "Use `hotdesk stop` to end it.");
    return workload;
  }

  route("PATCH", "/workloads/{id}", {
    summary:
      "Changes a workload's priority, time limit or array limit. While the workload is queued, its size and hold can change too",
    input: schemas.update,
    answer: answers.workload,
    async handle(call) {
      const workload = await findLive(daemon, call.id, call.actor, "change it");
      await update([workload], changesOf(call), call);
      return workloadJson(daemon, workload);
    },
    async handleFleetJob(call, fleet) {
      const changes = changesOf(call);
      const isHere = liveWorkloads(daemon.state, ({ task }) => task?.fleetAttempt?.id === call.id).length > 0;
      if (isHere && !isForOrigin(changes)) return undefined;
      await updateAtOrigin([call.id], changes, call, fleet);
      return fleet.show(call.id, call.actor);
    },
  });
  route("POST", "/update", {
    summary:
      "Changes several workloads, as PATCH does for one. Skips workloads that have ended or that the change does not apply to",
    input: schemas.updateMany,
    answer: answers.changed,
    async handle(call) {
      const [ids, changes] = [new Set(call.input.ids), changesOf(call)];
      await daemon.settled();
      const isForHere = ({ task, lease }: Workload) =>
        !!task?.fleetAttempt && ids.has(task.fleetAttempt.id) && !isForOrigin(changes) && !!lease;
      const own = [...ids].flatMap((id) =>
        id.includes(":") ? [] : (liveWorkload(daemon.state, Number(id)) ?? []),
      );
      const live = [
        ...own.filter(({ task }) => !task?.fleetAttempt),
        ...[...daemon.state.holders].filter(isForHere),
      ];
      for (const one of live) ids.delete(idOf(one));
      const inFleet = context.fleet ? [...ids].filter((id) => id.includes(":")) : [];
      // `lookUp` refuses an ID that nothing has.
      for await (const id of inSlices(ids)) if (!context.fleet || !id.includes(":")) daemon.lookUp(id);
      const atOrigin =
        context.fleet && inFleet.length > 0
          ? await updateAtOrigin(inFleet, changes, call, context.fleet, live.length > 0)
          : [];
      const here = live.length > 0 || inFleet.length === 0 ? await update(live, changes, call) : [];
      return { ids: [...here, ...atOrigin] };
    },
  });
  route("POST", "/workloads/{id}/requeue", {
    summary:
      "Stops a job and queues it again under the same ID. Responds immediately, so a job can requeue itself",
    input: schemas.requeue,
    answer: answers.workload,
    async handle({ id, input, actor, audit }) {
      const job = await findStarted(id, actor, "requeue it");
      if (job.kind !== "job" || job.task?.start !== "daemon" || (input.hold && job.task.fleetAttempt))
        invalid(`${nameOf(job)} cannot be requeued in this way.`, "Stop it, and use `hotdesk rerun`.");
      if (!mayRequeue(job))
        fail(
          "not_live",
          `${nameOf(job)} has completed, or is being stopped.`,
          "Use `hotdesk rerun` once it has ended.",
        );
      if (job.lease) await daemon.send({ type: "requeue", id: job.id, isHeld: input.hold });
      else if (input.hold) await daemon.update([job.id], { isHeld: true });
      audit(`requeued ${nameOf(job)}`);
      return workloadJson(daemon, job);
    },
    handleFleetJob: ({ id, actor }, fleet) => fleet.requireHere(id, actor),
  });
  route("POST", "/workloads/{id}/signal", {
    summary: "Sends a signal to a running job or session",
    input: schemas.signal,
    answer: answers.workload,
    async handle({ id, input: { signal, to }, actor, audit }) {
      const workload = await findStarted(id, actor, "signal it");
      // A job that is being stopped can be hurried, as by `scancel --signal=KILL`.
      if (!["running", "draining", "stopping"].includes(workload.phase.name)) refuseAsNotRunning(workload);
      daemon.attemptOf(workload)?.signal(signal, to);
      audit(`sent ${signal} to ${nameOf(workload)}`);
      return workloadJson(daemon, workload);
    },
    handleFleetJob: ({ id, actor }, fleet) => fleet.requireHere(id, actor),
  });
  route("POST", "/workloads/{id}/extend", {
    summary: "Extends a lease, up to its maximum lifetime, or extends a job's time limit",
    input: requests.extend,
    answer: answers.workload,
    async handle({ id, input: { by = null }, actor, audit }) {
      const workload = await findLive(daemon, id, actor, "extend it");
      const { maxTimeMs } = daemon.config.defaults;
      await daemon.callers.extend({ id: workload.id, byMs: by, maxTimeMs });
      audit(`extended ${nameOf(workload)}${by === null ? "" : ` by ${formatDuration(by)}`}`);
      return workloadJson(daemon, workload);
    },
    handleFleetJob: ({ id, actor }, fleet) => fleet.requireHere(id, actor),
  });
  route("POST", "/workloads/{id}/park", {
    summary: "Parks a workload until `unpark`. Responds once the GPU shows that the workload's VRAM is free",
    answer: answers.workload,
    async handle({ id, actor, audit, signal }) {
      const workload = await findToPark(id, actor, "park");
      audit(`asked to park ${nameOf(workload)}`);
      await daemon.park(workload, signal);
      return workloadJson(daemon, workload);
    },
    handleFleetJob: ({ id, actor }, fleet) => fleet.requireHere(id, actor),
  });
  route("POST", "/workloads/{id}/unpark", {
    summary:
      "Lets a parked workload return to its GPU. The workload stays `parked` until enough VRAM is free",
    answer: answers.workload,
    async handle({ id, actor, audit, signal }) {
      const workload = await findToPark(id, actor, "unpark");
      if (!workload.lease)
        fail(
          "not_live",
          `${nameOf(workload)} is queued, and not parked.`,
          `See \`hotdesk why ${workload.id}\`.`,
        );
      if (workload.parked || workload.lease.parking?.awaitsUnpark) audit(`unparked ${nameOf(workload)}`);
      await daemon.send({ type: "unpark", id: workload.id });
      // A copy that is under way is finished first, and until then the workload shows as running.
      await daemon.until(() => workload.phase.name !== "parking", signal);
      await daemon.checked(workload);
      return workloadJson(daemon, workload);
    },
    handleFleetJob: ({ id, actor }, fleet) => fleet.requireHere(id, actor),
  });
}
