/** What a name stands for, where it may be that of a whole array. */

import { arrayIdOf, idOf } from "../core/workload.js";
import { liveNamed } from "../daemon/subjects.js";
import type { ArrayMember } from "../store/named-jobs.js";
import { wallOffsetMs } from "../system/time.js";
import type { ArrayJobJson } from "./answers.js";
import type { Service } from "./machine-routes.js";

type Member = Omit<ArrayMember, "id"> & { id: string; warning?: string | null };

/** Each costs a few fields, and no explanation, as an array has up to 10,000. */
async function jobsNamed({ daemon, fleet }: Service, name: string, owner: string): Promise<Member[]> {
  const filter = { owner, kind: "job", name, limit: Infinity };
  const inFleet = fleet ? [...(await fleet.live()).workloads, ...(await fleet.history(filter))] : [];
  await daemon.settled();
  const live = liveNamed(daemon, name).flatMap((job): Member | [] => {
    const { kind, task, state, createdAtMs } = job;
    if (kind !== "job" || !task || daemon.ownerOf(job) !== owner) return [];
    const [array, index] = task.array ? [arrayIdOf(task), task.array.index] : [null, null];
    return {
      id: idOf(job),
      name: job.name,
      array,
      index,
      state,
      reason: null,
      createdAt: createdAtMs + wallOffsetMs(),
    };
  });
  const all = [
    ...inFleet.flatMap((job): Member | [] => {
      const { id, state, reason, warning, array_id: array, array_index: index } = job;
      const createdAt = Date.parse(job.created_at);
      return job.owner === owner
        ? { id, name: job.name, array, index, state, reason, warning, createdAt }
        : [];
    }),
    ...daemon.parts.store.endedNamed(name, owner).map((job) => ({ ...job, id: `${job.id}` })),
    ...live,
  ];
  return all.filter((job) => job.name === (job.index === null ? name : `${name}[${job.index}]`));
}

/** The jobs of the owner's newest array of that name, ended or not. None, if the name was last given to a single job. */
export async function arrayNamed(service: Service, name: string, owner: string): Promise<ArrayJobJson[]> {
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
