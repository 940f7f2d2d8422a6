/** What a name stands for, where it may be that of a whole array. */

import { idOf } from "../core/index.js";
import type { ArrayMember } from "../store/named-jobs.js";
import type { Account } from "../users/account.js";
import { owns } from "../users/actor.js";
import type { ArrayJobJson } from "./answers.js";
import type { ApiContext } from "./machine-routes.js";

type Member = Omit<ArrayMember, "id"> & { id: string; warning?: string | null };

/** Each costs a few fields, and no explanation, as an array has up to 10,000. */
async function jobsNamed({ daemon, fleet }: ApiContext, name: string, owner: Account): Promise<Member[]> {
  const inFleet = (await fleet?.named(name, owner.name))?.filter((job) => owns(owner, job)) ?? [];
  const fleetIds = new Set(inFleet.map(({ id }) => id));
  await daemon.settled();
  // The store has every job that was accepted, but on a full disk not its latest state.
  const local = daemon.parts.store
    .jobsNamed(name, owner.name)
    .flatMap(({ isFleetAttempt, ...stored }): Member | [] => {
      if (!owns(owner, stored)) return [];
      const job = daemon.workload(stored.id);
      // A guest is its origin's to list, and stands in only while that cannot be asked.
      if (isFleetAttempt && (!job || fleetIds.has(idOf(job)))) return [];
      if (!job) return { ...stored, id: `${stored.id}` };
      return { ...stored, id: idOf(job), state: job.state, reason: job.end?.reason ?? null };
    });
  const all = [
    ...inFleet.map((job): Member => {
      const { id, state, reason, warning, array_id: array, array_index: index } = job;
      return {
        id,
        name: job.name,
        array,
        index,
        state,
        reason,
        warning,
        createdAt: Date.parse(job.created_at),
      };
    }),
    ...local,
  ];
  return all.filter((job) => job.name === (job.index === null ? name : `${name}[${job.index}]`));
}

/** The jobs of the owner's newest array of that name, ended or not. None, if the name was last given to a single job. */
export async function arrayNamed(service: ApiContext, name: string, owner: Account): Promise<ArrayJobJson[]> {
  const numberOf = ({ id }: Member) => Number(id.slice(id.indexOf(":") + 1));
  // IDs tell the order on this host, whatever its wall clock did. Between hosts there is only that clock.
  const isLocal = ({ id }: Member) => !id.includes(":");
  const jobs = (await jobsNamed(service, name, owner)).sort(
    (a, b) => (isLocal(a) && isLocal(b) ? 0 : a.createdAt - b.createdAt) || numberOf(a) - numberOf(b),
  );
  const newest = jobs.at(-1)?.array;
  // A rerun takes the place of the run before it.
  const byIndex = new Map(jobs.flatMap((job) => (newest && job.array === newest ? [[job.index, job]] : [])));
  return [...byIndex.values()]
    .sort((a, b) => Number(a.index) - Number(b.index))
    .map(({ id, state, reason, warning = null }) => ({ id, state, reason, warning }));
}
