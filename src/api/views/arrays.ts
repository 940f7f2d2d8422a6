/** Finds the jobs of an array, here and in the fleet. */

import { withoutIndex } from "../../common/format.js";
import { ProblemError } from "../../common/problem.js";
import { arrayIdOf, type BacklogEntry, idOf } from "../../core/index.js";
import { type ArrayMember, jobsOfArray, type NamedJob, newestJobNamed } from "../../store/named-jobs.js";
import { mapPages } from "../../system/slices.js";
import type { Account } from "../../users/account.js";
import { type Owned, owns } from "../../users/actor.js";
import type { ArrayJobJson, WorkloadJson } from "../answers.js";
import type { ApiContext } from "../route.js";

export type ArrayJob = Omit<ArrayMember, "id"> & Owned & { id: string; warning?: string | null };

/** An array, as any one of its jobs tells of it. */
export interface ArrayRef {
  id: string;
  name: string;
  owner: string;
}

export const arrayOf = ({
  array_id: id,
  name,
  owner,
}: Pick<WorkloadJson, "array_id" | "name" | "owner">): ArrayRef | undefined =>
  id === null ? undefined : { id, name: withoutIndex(name), owner };

export const arrayJobJson = ({ id, state, reason, warning = null }: ArrayJob): ArrayJobJson => ({
  id,
  state,
  reason,
  warning,
});

const msOf = (time: string | null): number | null => (time === null ? null : Date.parse(time));

/** The fleet's jobs and the stored ones, in the order of their submission. */
async function combined(
  { daemon }: ApiContext,
  inFleet: WorkloadJson[],
  rows: NamedJob[],
): Promise<ArrayJob[]> {
  const fleetIds = new Set(inFleet.map(({ id }) => id));
  // The store has every job that was accepted, but on a full disk not its latest state.
  const localJobOf = ({ isFleetAttempt, ...stored }: NamedJob): ArrayJob | [] => {
    const job = stored.state === "ended" ? undefined : daemon.workload(stored.id);
    // A fleet attempt is listed by its origin, and here only while the origin cannot be asked.
    if (isFleetAttempt && (!job || fleetIds.has(idOf(job)))) return [];
    const current = job
      ? { id: idOf(job), state: job.state, reason: job.end?.reason ?? null }
      : { id: `${stored.id}` };
    return Object.assign(stored, current as { id: string });
  };
  const local = await mapPages(rows, (page) => page.flatMap(localJobOf));
  const remote = await mapPages(inFleet, (page) => page.map(remoteJobOf));
  const numberOf = ({ id }: ArrayJob) => Number(id.slice(id.indexOf(":") + 1));
  // IDs tell the order on this host, whatever its wall clock did. Between hosts there is only that clock.
  const isLocal = ({ id }: ArrayJob) => !id.includes(":");
  return [...remote, ...local].sort(
    (a, b) => (isLocal(a) && isLocal(b) ? 0 : a.createdAt - b.createdAt) || numberOf(a) - numberOf(b),
  );
}

function remoteJobOf(job: WorkloadJson): ArrayJob {
  const { id, name, owner, uid, array_id: array, array_index: index, state, reason, warning } = job;
  const [createdAt, startedAt, endedAt] = [
    Date.parse(job.created_at),
    msOf(job.started_at),
    msOf(job.ended_at),
  ];
  return { id, name, owner, uid, array, index, state, reason, warning, createdAt, startedAt, endedAt };
}

/** In order of index. A rerun takes the place of the run before it. */
function latestRuns(jobs: ArrayJob[], arrayId: string): ArrayJob[] {
  const byIndex = new Map(jobs.flatMap((job) => (job.array === arrayId ? [[job.index, job]] : [])));
  return [...byIndex.values()].sort((a, b) => Number(a.index) - Number(b.index));
}

/** Reads only a few fields of each job, as an array has up to 10,000. */
async function membersAmong(
  context: ApiContext,
  inFleet: WorkloadJson[],
  arrayId: string,
): Promise<ArrayJob[]> {
  const { daemon } = context;
  const isItsSubmission = ({ change }: BacklogEntry) =>
    change.type === "submit" && arrayIdOf(change.terms) === arrayId;
  await daemon.until(() => ![...daemon.state.backlog.entries].some(isItsSubmission));
  // While writes fail, the rows may be only some of its jobs.
  const { machineFault } = daemon.state;
  if (machineFault && daemon.parts.store.backlog().some(isItsSubmission))
    throw new ProblemError(machineFault);
  const rows = await jobsOfArray(daemon.parts.store.queries, arrayId);
  return latestRuns(await combined(context, inFleet, rows), arrayId);
}

export async function membersOf(context: ApiContext, { id, name, owner }: ArrayRef): Promise<ArrayJob[]> {
  const inFleet = id.includes(":") ? await context.fleet?.named(name, owner) : undefined;
  return membersAmong(context, inFleet ?? [], id);
}

/** The jobs of the owner's newest array of that name, ended or not. None, if the name was last given to a single job. */
export async function arrayNamed(context: ApiContext, name: string, owner: Account): Promise<ArrayJobJson[]> {
  const { daemon, fleet } = context;
  const inFleet = (await fleet?.named(name, owner.name)) ?? [];
  const isMeant = (job: Owned & Pick<ArrayJob, "name" | "index">) =>
    owns(owner, job) && job.name === (job.index === null ? name : `${name}[${job.index}]`);
  await daemon.settled();
  const stored = await newestJobNamed(
    daemon.parts.store.queries,
    name,
    (job) => isMeant(job) && (!job.isFleetAttempt || daemon.workload(job.id) !== undefined),
  );
  const newest = (await combined(context, inFleet, stored ? [stored] : [])).findLast(isMeant)?.array;
  return newest ? (await membersAmong(context, inFleet, newest)).filter(isMeant).map(arrayJobJson) : [];
}
