import { arrayIdOf, PLAIN_TASK } from "../core/index.js";
import type { Daemon } from "../daemon/daemon.js";
import type { SubmissionRequest } from "../daemon/submissions/submissions.js";
import { withoutIndex } from "../store/history.js";
import type { WorkloadRecord } from "../store/records.js";
import type { Actor } from "../users/actor.js";
import { allowedPriority } from "./rights.js";
import { invalid } from "./route.js";
import { ownIds } from "./submission.js";

export const refuseWithoutAfter = (job: string): never =>
  invalid(
    `${job} was to run after a job that has not completed.`,
    "Rerun that one first, and give its new ID with --after.",
  );

export const refuseStandIn = (job: string): never =>
  invalid(
    `${job} stands for other jobs of its array that did not complete either, and that have left the history.`,
    "Submit the array again.",
  );

export const refuseWithoutEnvironment = (job: string, id: number | string): never =>
  invalid(
    `The environment of ${job} has been erased, so it cannot be run again as it was.`,
    `Submit it again: \`hotdesk show ${id}\` has its command and folder. \`jobs.keepEnvironment\` sets how long one is kept.`,
  );

/** Builds a request for the same command on the same terms, in the background. */
export function rerunOf(
  daemon: Daemon,
  actor: Actor,
  record: WorkloadRecord,
  after?: string[],
): SubmissionRequest {
  const { id, kind, name, claim, owner, project, priority, task, reason } = record;
  const job = `${name} (${id})`;
  const details = task && daemon.parts.store.details(task.submission);
  const isOrphanContainer = task?.container && !details?.container;
  const needsTerminal = kind === "session" && task?.start === "client";
  if (!task || !details || isOrphanContainer || task.start === "none" || needsTerminal)
    invalid(`${job} cannot be run again in the background.`, "It has no command, or needs a terminal.");
  if (task.standsForOthers) refuseStandIn(job);
  if (!after && (task.after.length > 0 || reason === "dependency_failed")) refuseWithoutAfter(job);
  if (details.isEnvErased) refuseWithoutEnvironment(job, id);
  const { uid, timeLimitMs, clocks, needs, preemptible, killAfterMs, warningSignal, array, container } = task;
  return {
    kind,
    claim,
    owner,
    project,
    priority: allowedPriority(actor, priority),
    name: array ? withoutIndex(name) : name,
    task: {
      ...PLAIN_TASK,
      start: "daemon",
      after: ownIds(after ?? []),
      timeLimitMs,
      clocks,
      needs,
      preemptible,
      killAfterMs,
      retriesLeft: details.retries,
      ...(uid !== undefined && { uid }),
      ...(task.park !== undefined && { park: task.park }),
      ...(warningSignal && { warningSignal }),
      ...(array && { arrayId: arrayIdOf(task) }),
      ...(container && { container }),
    },
    details: { ...details, process: null, key: null },
    array: array && { indices: [array.index], limit: null },
    withinParent: null,
  };
}
