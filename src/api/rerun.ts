import { plural, withoutIndex } from "../common/format.js";
import { fail, problemOf } from "../common/problem.js";
import { arrayIdOf, PLAIN_TASK, resized } from "../core/index.js";
import type { Daemon } from "../daemon/daemon.js";
import type { SubmissionRequest } from "../daemon/submissions/submissions.js";
import { limitOfArray } from "../store/named-jobs.js";
import type { WorkloadRecord } from "../store/records.js";
import { groupedInSlices, inSlices } from "../system/slices.js";
import type { Actor } from "../users/actor.js";
import type { ReceiptJson } from "./answers.js";
import { allowedPriority } from "./rights.js";
import { invalid } from "./route.js";
import type { RerunTerms } from "./schemas/changes.js";
import { checkedWarning, dependenciesOf } from "./submission.js";

export const refuseWithoutAfter = (job: string): never =>
  invalid(
    `${job} was to run after a job that has not completed.`,
    "Rerun that one first, and give its new ID with --after.",
  );

export const refuseStandIn = (job: string): never =>
  invalid(
    `${job} also represents other jobs of its array that did not complete, and those are no longer in the history.`,
    "Submit the array again.",
  );

export const refuseWithoutEnvironment = (job: string, id: number | string): never =>
  invalid(
    `The environment of ${job} has been erased, so it cannot be run again as it was.`,
    `Submit it again: \`hotdesk show ${id}\` has its command and folder. \`jobs.keepEnvironment\` sets how long environments are kept.`,
  );

/** Makes one receipt of several submissions. If a later one is refused, the refusal says what is queued already. */
export async function submitEach<T>(
  all: T[],
  submit: (one: T) => Promise<ReceiptJson>,
): Promise<ReceiptJson> {
  const receipts: ReceiptJson[] = [];
  const ids = () => receipts.flatMap((receipt) => receipt.ids);
  for (const one of all) {
    const receipt = await submit(one).catch((error) => {
      if (receipts.length === 0) throw error;
      const { code, message, hint } = problemOf(error);
      return fail(
        code,
        `${message} Before that, hotdesk queued ${plural(ids().length, "job")} again, starting at ID ${ids()[0]}.`,
        hint,
      );
    });
    receipts.push(receipt);
  }
  const [first = invalid("None of the named workloads is a job.", "Use `hotdesk load` for a model.")] =
    receipts;
  return { ...first, ids: ids() };
}

/** Builds requests for the same commands, in the background. Jobs of one array that have the same terms share one. */
export async function rerunsOf(
  daemon: Daemon,
  actor: Actor,
  records: WorkloadRecord[],
  asked: RerunTerms,
): Promise<SubmissionRequest[]> {
  for (const { id, name, task, reason } of records) {
    if (task?.standsForOthers) refuseStandIn(`${name} (${id})`);
    const neverStarted = task?.after.length || reason === "dependency_failed";
    if (neverStarted && !asked.after && !asked.after_any) refuseWithoutAfter(`${name} (${id})`);
  }
  const termsOf = ({ id, task, claim, priority }: WorkloadRecord) =>
    task?.array ? [task.submission, task.timeLimitMs, task.restated, claim, priority] : id;
  const requests: SubmissionRequest[] = [];
  for await (const group of inSlices(await groupedInSlices(records, termsOf)))
    requests.push(rerunOf(daemon, actor, group, asked));
  return requests;
}

function rerunOf(
  daemon: Daemon,
  actor: Actor,
  group: [WorkloadRecord, ...WorkloadRecord[]],
  asked: RerunTerms,
): SubmissionRequest {
  const [{ id, kind, name, claim, owner, project, priority, task }] = group;
  const job = `${name} (${id})`;
  const details = task && daemon.parts.store.details(task.submission);
  const isOrphanContainer = task?.container && !details?.container;
  const needsTerminal = kind === "session" && task?.start === "client";
  if (!task || !details || isOrphanContainer || task.start === "none" || needsTerminal)
    invalid(`${job} cannot be run again in the background.`, "It has no command, or needs a terminal.");
  if (details.isEnvErased) refuseWithoutEnvironment(job, id);
  const { uid, clocks, needs, preemptible, killAfterMs, warningSignal, array, container } = task;
  const { size, stated, timeLimitMs = task.timeLimitMs, arrayLimit } = asked.changes;
  const params = group.flatMap((one) => (one.task?.params ? [one.task.params] : []));
  return {
    kind,
    claim: size ? resized(claim, size) : claim,
    owner,
    project,
    priority: allowedPriority(actor, priority),
    name: array ? withoutIndex(name) : name,
    task: {
      ...PLAIN_TASK,
      start: "daemon",
      ...dependenciesOf(asked),
      timeLimitMs,
      clocks,
      needs,
      preemptible,
      killAfterMs,
      retriesLeft: details.retries,
      ...(uid !== undefined && { uid }),
      ...(task.park !== undefined && { park: task.park }),
      ...(task.requeuesIfInterrupted && { requeuesIfInterrupted: true }),
      ...(warningSignal &&
        timeLimitMs !== null && { warningSignal: checkedWarning(warningSignal, timeLimitMs) }),
      ...(array && { arrayId: arrayIdOf(task) }),
      ...(container && { container }),
    },
    details: {
      ...details,
      process: null,
      key: null,
      stated: { memory: false, cpus: false, ...details.stated, ...task.restated, ...stated },
    },
    array: array && {
      indices: group.flatMap((one) => one.task?.array?.index ?? []),
      limit:
        arrayLimit === undefined ? limitOfArray(daemon.parts.store.queries, arrayIdOf(task)) : arrayLimit,
      params: params.length > 0 ? params : undefined,
    },
    withinParent: null,
  };
}
