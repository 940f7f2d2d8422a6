/** Routes that look at the jobs of an array together. */

import type { WorkloadJson } from "../answers.js";
import * as answers from "../answers.js";
import { type AddRoute, type ApiContext, invalid, type RouteCall } from "../route.js";
import { arrayQuery, arrayReport, jobsQuery, pageQuery } from "../schemas/arrays.js";
import { sendListing } from "../streams.js";
import { hasFailed, summaryOf } from "../views/array-summaries.js";
import { arrayJobJson, arrayNamed, arrayOf, membersOf } from "../views/arrays.js";
import { causeOf } from "../views/failure-cause.js";
import { shownTo } from "../views/privacy.js";
import { recordJson, subjectJson, workloadJson } from "../views/workload.js";

const MAX_FAILURES = 20;

export function arrayRoutes(route: AddRoute, context: ApiContext): void {
  const { daemon } = context;

  function localJob(id: string): WorkloadJson | undefined {
    if (id.includes(":")) return undefined;
    const live = daemon.workload(Number(id));
    const record = live ? undefined : daemon.parts.store.workload(Number(id));
    return live ? workloadJson(daemon, live) : record && recordJson(daemon, record);
  }

  const requireArray = (job: WorkloadJson) =>
    arrayOf(job) ??
    invalid(`${job.name} (${job.id}) is not part of an array.`, "See it with `hotdesk show`.");

  async function pageOf(job: WorkloadJson, { input, actor }: RouteCall<{ limit: number; offset: number }>) {
    const members = (await membersOf(context, requireArray(job))).slice(
      input.offset,
      input.offset + input.limit,
    );
    const jobs = await Promise.all(members.map(({ id }) => localJob(id) ?? context.fleet?.show(id, actor)));
    return { workloads: jobs.flatMap((one) => (one ? shownTo(actor, one) : [])) };
  }

  async function reportOn(job: WorkloadJson, { actor, signal }: RouteCall) {
    const array = requireArray(job);
    const members = await membersOf(context, array);
    const failed = await Promise.all(
      members
        .filter(hasFailed)
        .slice(0, MAX_FAILURES)
        .map(({ id }) => localJob(id) ?? context.fleet?.show(id, actor)),
    );
    const failures = failed
      .flatMap((one) => one ?? [])
      .map(async (one) => {
        const { id, name, params, reason, message } = shownTo(actor, one);
        return {
          id,
          name,
          params,
          reason: reason ?? "failed",
          message,
          cause: await causeOf(context, one, actor, signal),
        };
      });
    return { ...summaryOf(array, members, Date.now()), failures: await Promise.all(failures) };
  }

  route("GET", "/workloads/{id}/array", {
    summary:
      "Lists the latest run of each job in the caller's newest array with this name or, with `by_id`, in this job's array. The list is empty if there is no such array",
    input: arrayQuery,
    answer: answers.arrayJobs,
    async handle({ id, input, actor }) {
      const isFleetId = context.fleet?.idOf(id, actor) === id;
      if (!isFleetId && !/^\d+$/.test(id))
        return { jobs: daemon.findModel(id) ? [] : await arrayNamed(context, id, actor.account) };
      const job = input.by_id && (isFleetId ? await context.fleet?.show(id, actor) : localJob(id));
      const array = job && arrayOf(job);
      return { jobs: array ? (await membersOf(context, array)).map(arrayJobJson) : [] };
    },
  });
  route("GET", "/workloads/{id}/summary", {
    summary: "Returns the progress of this job's array, and why its failed jobs failed",
    answer: arrayReport,
    handle: (call) => reportOn(subjectJson(daemon, daemon.lookUp(call.id, call.actor.account)), call),
    handleFleetJob: async (call, fleet) => reportOn(await fleet.show(call.id, call.actor), call),
  });
  route("GET", "/workloads/{id}/jobs", {
    summary: "Lists one page of this job's array: the latest run of each job, ordered by index",
    input: pageQuery,
    answer: answers.workloads,
    handle: (call) => pageOf(subjectJson(daemon, daemon.lookUp(call.id, call.actor.account)), call),
    handleFleetJob: async (call, fleet) => pageOf(await fleet.show(call.id, call.actor), call),
  });
  route("GET", "/jobs", {
    summary:
      "Lists this host's workloads with these IDs, including ended ones. An array's ID selects the latest run of each of its jobs",
    input: jobsQuery,
    answer: answers.workloads,
    async handle(call) {
      await daemon.settled();
      const ids = new Set<string>();
      for (const id of new Set(call.input.ids)) {
        const job = localJob(id);
        const array = job?.array_id === id ? arrayOf(job) : undefined;
        for (const member of array ? await membersOf(context, array) : [{ id }]) ids.add(member.id);
      }
      function* found() {
        for (const id of ids) yield* [localJob(id) ?? []].flat();
      }
      return sendListing(call, {}, found());
    },
  });
}
