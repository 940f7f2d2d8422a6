/** Makes a submission with `--host` into fleet jobs, or says why no host could run it. */
import { submit } from "../../api/requests.js";
import { requireMayPrioritize } from "../../api/rights.js";
import { read } from "../../api/route.js";
import { requestOf } from "../../api/submission.js";
import { formatList } from "../../common/format.js";
import { fail, ProblemError } from "../../common/problem.js";
import { SHUTTING_DOWN } from "../../core/index.js";
import type { Daemon } from "../../daemon/daemon.js";
import { requireSameCommand, type SubmissionRequest } from "../../daemon/submissions/submissions.js";
import { didYouMean } from "../../system/nearest.js";
import { pauseIfMany } from "../../system/slices.js";
import type { Actor } from "../../users/actor.js";
import type { Registry } from "../hosts/registry.js";
import { type FleetJob, type FleetJobRequest, idsOf } from "../job.js";
import { type JobTemplate, type SubmitChange, submittedJobs } from "./backlog.js";
import { lastingCauses } from "./fit.js";
import type { OriginLoop } from "./loop.js";

/** A longer `after` is not copied into each job of an array. */
const MAX_COPIED_AFTER = 10;

/** Reads a request as this host would its own. The job's models, and the jobs that it waits for, need not be here. */
export const checkTerms = (daemon: Daemon, actor: Actor, request: FleetJobRequest): SubmissionRequest =>
  requestOf(daemon, actor, read(submit, { ...request, needs: [], after: [], after_any: [] }));

/** Resolves to the IDs of the new jobs, or of those that were submitted under the same idempotency key. */
export async function submitJobs(
  daemon: Daemon,
  origin: OriginLoop,
  actor: Actor,
  given: FleetJobRequest,
  rerunOf: FleetJob[] = [],
): Promise<string[]> {
  const { records } = origin;
  const asked = read(submit, given);
  if (asked.kind !== "job" || asked.client_pid !== undefined)
    return fail("invalid_request", "A client cannot start a job on another host.", "Leave out `client_pid`.");
  if ((asked.on_conflict ?? "wait") !== "wait")
    fail(
      "invalid_request",
      "A fleet job always waits for its resources.",
      "Leave out --on-conflict, or --host.",
    );
  if (asked.after_failure.length > 0 || (asked.after.length > 0 && asked.after_any.length > 0))
    fail(
      "invalid_request",
      "A fleet job takes either --after or --after-any, and no other dependency.",
      "Leave out one of them, or --host.",
    );
  requireMayPrioritize(actor, asked.priority);
  const local = checkTerms(daemon, actor, given);
  await pauseIfMany(local.array?.indices ?? rerunOf);
  const { key } = local.details;
  const earlier = key === null ? undefined : records.firstSubmitted(key);
  if (earlier) {
    const commandOf = ({ command, params }: FleetJobRequest) => [command, params];
    requireSameCommand(commandOf(given), commandOf(records.terms(earlier).request), earlier.id);
    return origin.whenSettled(() => records.idsOfSubmission(earlier.submission));
  }
  if (daemon.state.shuttingDown) throw new ProblemError(SHUTTING_DOWN);

  const { image, driver } = asked;
  const array = rerunOf.length > 0 ? arrayOf(rerunOf) : local.array;
  const { hostName } = daemon.config;
  const submission = records.lastNumber() + 1;
  const arrayId = rerunOf[0]?.array?.id ?? `${hostName}:${submission}`;
  const after = [...new Set([...asked.after, ...asked.after_any])];
  const sharesAfter = array !== null && array.indices.length > 1 && after.length > MAX_COPIED_AFTER;
  const template: JobTemplate = {
    origin: hostName,
    submission,
    name: local.name,
    owner: actor.account.name,
    project: local.project,
    priority: local.priority,
    claim: local.claim,
    needs: asked.needs,
    uid: local.task.uid,
    ...(asked.allow_overlap && { mayOverlap: true }),
    host: asked.host === "any" ? null : (asked.host ?? null),
    container: image === undefined ? null : { image, driver: driver === "process" ? null : (driver ?? null) },
    array: array && { id: arrayId, limit: local.array?.limit ?? null },
    ...(sharesAfter ? { after: after.slice(0, MAX_COPIED_AFTER), sharesAfter } : { after }),
    ...(asked.after_any.length > 0 && { afterAny: true }),
    ...(asked.hold && { isHeld: true }),
    timeLimitMs: local.task.timeLimitMs,
    notBeforeMs: asked.at ?? null,
    retriesLeft: asked.retries,
    createdAtMs: Date.now(),
  };
  const [first] = submittedJobs({ template, array: array && { indices: array.indices.slice(0, 1) } });
  requireHost(first as FleetJob, origin.network.registry);
  // `hasCompleted` throws for a job that is not known.
  for (const id of after) origin.hasCompleted(id);
  const { env, add_env, idempotency_key: _key, ...rest } = given;
  const terms = { request: { ...rest, add_env: { ...env, ...add_env } }, scope: actor.scope };
  const jobs = await origin.add({ type: "submit", template, array }, { key, terms }, after);
  // Every host has to know the ID by the time that it is printed.
  await origin.mirror.flush();
  return idsOf(jobs);
}

/** The indices and parameters of jobs of one submission. */
function arrayOf(jobs: FleetJob[]): SubmitChange["array"] {
  if (!jobs[0]?.array) return null;
  const indices = jobs.map(({ array }) => array?.index ?? 0);
  return { indices, params: jobs[0].params && jobs.map(({ params = {} }) => params) };
}

export function requireHost(job: FleetJob, { hosts, leftOut }: Registry): void {
  const notes = leftOut.flatMap((name) =>
    name === (job.host ?? name) ? `${name} has another \`fleet.secret\`, so it is left out.` : [],
  );
  if (job.host !== null && notes[0])
    fail("invalid_request", notes[0], "Give every host the same `fleet.secret`.");
  const causes = lastingCauses(job, hosts, job.createdAtMs);
  if (!causes) return;
  const names = hosts.map(({ row }) => row.name);
  if (causes.length === 0)
    fail(
      "invalid_request",
      `There is no host "${job.host}".${didYouMean(job.host ?? "", names)}`,
      `The fleet has ${formatList(names)}. Name one of them, or any.`,
    );
  fail(
    "never_fits",
    `${job.host === null ? `${job.name} fits no host` : `${job.host} cannot run ${job.name}`}. ${[...causes, ...notes].join(" ")}`,
    "Ask for what one of the hosts has: see `hotdesk hosts`.",
  );
}
