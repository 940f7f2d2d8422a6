/** Finds the jobs of an array by its name, here and in the fleet. */

import { idOf } from "../../core/index.js";
import { type ArrayMember, jobsNamed } from "../../store/named-jobs.js";
import type { Account } from "../../users/account.js";
import { owns } from "../../users/actor.js";
import type { ArrayJobJson } from "../answers.js";
import type { ApiContext } from "../route.js";

type ArrayJob = Omit<ArrayMember, "id"> & { id: string; warning?: string | null };

/** Reads only a few fields of each job, as an array has up to 10,000. */
async function findJobs({ daemon, fleet }: ApiContext, name: string, owner: Account): Promise<ArrayJob[]> {
  const inFleet = (await fleet?.named(name, owner.name))?.filter((job) => owns(owner, job)) ?? [];
  const fleetIds = new Set(inFleet.map(({ id }) => id));
  await daemon.settled();
  // The store has every job that was accepted, but on a full disk not its latest state.
  const rows = jobsNamed(daemon.parts.store.queries, owner.name, name);
  const local = rows.flatMap(({ isFleetAttempt, ...stored }): ArrayJob | [] => {
    if (!owns(owner, stored)) return [];
    const job = daemon.workload(stored.id);
    // A fleet attempt is listed by its origin, and here only while the origin cannot be asked.
    if (isFleetAttempt && (!job || fleetIds.has(idOf(job)))) return [];
    if (!job) return { ...stored, id: `${stored.id}` };
    return { ...stored, id: idOf(job), state: job.state, reason: job.end?.reason ?? null };
  });
  const remote = inFleet.map(({ array_id: array, array_index: index, created_at, ...job }): ArrayJob => {
    const { id, name, state, reason, warning } = job;
    return { id, name, array, index, state, reason, warning, createdAt: Date.parse(created_at) };
  });
  return [...remote, ...local].filter(
    (job) => job.name === (job.index === null ? name : `${name}[${job.index}]`),
  );
}

/** The jobs of the owner's newest array of that name, ended or not. None, if the name was last given to a single job. */
export async function arrayNamed(context: ApiContext, name: string, owner: Account): Promise<ArrayJobJson[]> {
  const numberOf = ({ id }: ArrayJob) => Number(id.slice(id.indexOf(":") + 1));
  // IDs tell the order on this host, whatever its wall clock did. Between hosts there is only that clock.
  const isLocal = ({ id }: ArrayJob) => !id.includes(":");
  const jobs = (await findJobs(context, name, owner)).sort(
    (a, b) => (isLocal(a) && isLocal(b) ? 0 : a.createdAt - b.createdAt) || numberOf(a) - numberOf(b),
  );
  const newest = jobs.at(-1)?.array;
  // A rerun takes the place of the run before it.
  const byIndex = new Map(jobs.flatMap((job) => (newest && job.array === newest ? [[job.index, job]] : [])));
  return [...byIndex.values()]
    .sort((a, b) => Number(a.index) - Number(b.index))
    .map(({ id, state, reason, warning = null }) => ({ id, state, reason, warning }));
}
