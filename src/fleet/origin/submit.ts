/** Makes a submission with `--host` into fleet jobs, or says why no host could run it. */
import { submit } from "../../api/requests.js";
import { requireMayPrioritize } from "../../api/rights.js";
import { read } from "../../api/route.js";
import { requestOf } from "../../api/submission.js";
import { formatList } from "../../common/format.js";
import { fail } from "../../common/problem.js";
import type { Daemon } from "../../daemon/daemon.js";
import { didYouMean } from "../../system/nearest.js";
import type { Actor } from "../../users/actor.js";
import type { FleetJob, FleetJobRequest, JobTerms } from "../job.js";
import type { FleetRecords } from "../records.js";
import type { Registry } from "../registry.js";
import { fitOf, hostsFor } from "./fit.js";

export interface Intake {
  jobs: FleetJob[];
  terms: JobTerms;
  key: string | null;
  after: string[];
}

/** A longer `after` is not copied into each job of an array. */
const MAX_COPIED_AFTER = 10;

/** `again` picks one job of an array that was submitted before. */
export function intakeOf(
  daemon: Daemon,
  records: FleetRecords,
  actor: Actor,
  given: FleetJobRequest,
  again?: FleetJob["array"],
): Intake {
  const asked = read(submit, given);
  if (asked.kind !== "job" || asked.client_pid !== undefined)
    return fail("invalid_request", "A client cannot start a job on another host.", "Leave out `client_pid`.");
  if ((asked.on_conflict ?? "wait") !== "wait")
    fail("invalid_request", "A fleet job always waits for its room.", "Leave out --on-conflict, or --host.");
  requireMayPrioritize(actor, asked.priority);
  // Its models and the jobs before it need not be this host's.
  const { name, claim, project, priority, task, details } = requestOf(daemon, actor, {
    ...asked,
    needs: [],
    after: [],
  });
  const { image, driver, array } = asked;
  const origin = daemon.config.hostName;
  const submission = records.lastNumber() + 1;
  const indices = again ? [again.index] : (array?.indices ?? [null]);
  const arrayId = again?.id ?? `${origin}:${submission}`;
  const after = [...new Set(asked.after)];
  const sharesAfter = indices.length > 1 && after.length > MAX_COPIED_AFTER;
  const jobs = indices.map(
    (one, nth): FleetJob => ({
      ...{ id: `${origin}:${submission + nth}`, origin, number: submission + nth, submission },
      name: one === null ? name : `${name}[${one}]`,
      ...{ owner: actor.account.name, project, priority, claim, needs: asked.needs },
      ...(task.uid !== undefined && { uid: task.uid }),
      ...(asked.allow_overlap && { mayOverlap: true }),
      host: asked.host === "any" ? null : (asked.host ?? null),
      container:
        image === undefined ? null : { image, driver: driver === "process" ? null : (driver ?? null) },
      array: one === null ? null : { id: arrayId, index: one, limit: array?.limit ?? null },
      ...(sharesAfter ? { after: after.slice(0, MAX_COPIED_AFTER), sharesAfter } : { after }),
      ...{ notBeforeMs: asked.at ?? null, retriesLeft: asked.retries },
      ...{ createdAtMs: Date.now(), offer: null, moves: 0, refusals: [], abandoned: [], past: [], end: null },
    }),
  );
  const { env, add_env, idempotency_key: _key, ...rest } = given;
  return {
    jobs,
    key: details.key,
    after,
    terms: { request: { ...rest, add_env: { ...env, ...add_env } }, scope: actor.scope },
  };
}

export function checkFit(job: FleetJob, { hosts, strangers }: Registry): void {
  const leftOut = strangers.flatMap((name) =>
    name === (job.host ?? name) ? `${name} has another \`fleet.secret\`, so it is left out.` : [],
  );
  if (job.host !== null && leftOut[0]) fail("invalid_request", leftOut[0], "Give every host the same.");
  const names = hosts.map(({ row }) => row.name);
  const fits = hostsFor(job, hosts).map((host) => fitOf(job, host, job.createdAtMs));
  if (fits.length === 0)
    fail(
      "invalid_request",
      `There is no host "${job.host}".${didYouMean(job.host ?? "", names)}`,
      `The fleet has ${formatList(names)}. Name one of them, or any.`,
    );
  const causes = fits.flatMap((fit) => ("cause" in fit && fit.isLasting ? fit.cause : []));
  if (causes.length === fits.length)
    fail(
      "never_fits",
      `${job.host === null ? `${job.name} fits no host` : `${job.host} cannot run ${job.name}`}. ${[...causes, ...leftOut].join(" ")}`,
      "Ask for what one of the hosts has: see `hotdesk hosts`.",
    );
}
