/** What a name stands for, where it may be that of a whole array. */
import type { HistoryJson, MeJson, WorkloadJson } from "../api/answers.js";
import { type Transport, workloadPath } from "../client/transport.js";
import { JOB_ID, MAX_ARRAY } from "../config/units.js";

/** An array's name stands for all its jobs, those that have ended too, if it is the user's newest with that name. */
export async function meantBy(to: Transport, name: string): Promise<WorkloadJson[]> {
  const jobs = (JOB_ID.test(name) ? [] : await ownJobsLike(to, name))
    .filter((job) => job.name === name || job.name === `${name}[${job.array_index}]`)
    .sort((a, b) => a.created_at.localeCompare(b.created_at));
  const newest = jobs.at(-1);
  const single = to.ask<WorkloadJson>("GET", workloadPath(name));
  if (!newest || newest.name === name) return [await single];
  const ended = await single.catch(() => undefined);
  if (ended?.name === name && ended.created_at > newest.created_at) return [ended];
  const runs = jobs.filter(({ array_id }) => array_id === newest.array_id);
  // A rerun takes the place of the run before it.
  const byIndex = new Map(runs.map((job) => [job.array_index, job]));
  return [...byIndex.values()].sort((a, b) => Number(a.array_index) - Number(b.array_index));
}

/** The job of an array that `why` is most likely asked about. */
export async function mostTellingOf(to: Transport, name: string): Promise<WorkloadJson | undefined> {
  const jobs = (await meantBy(to, name).catch(() => [])).filter(({ array_id }) => array_id !== null);
  return (
    jobs.find(({ state }) => state === "queued") ??
    jobs.find(({ state }) => state !== "ended") ??
    jobs.find(({ reason }) => reason !== "completed") ??
    jobs.at(-1)
  );
}

/** An ID is left for the daemon to check, as there may be thousands. */
export async function idsOf(to: Transport, idsOrNames: string[]): Promise<string[]> {
  const ids: string[] = [];
  for (const word of idsOrNames)
    ids.push(...(JOB_ID.test(word) ? [word] : (await meantBy(to, word)).map(({ id }) => id)));
  return ids;
}

/** Those that are live, and of those that have ended the ones of arrays. */
async function ownJobsLike(to: Transport, name: string): Promise<WorkloadJson[]> {
  const { user } = await to.ask<MeJson>("GET", "/me");
  const list = async (path: string, filter: Record<string, string>) => {
    const query = new URLSearchParams({ ...filter, owner: user, kind: "job" });
    return (await to.ask<HistoryJson>("GET", `${path}?${query}`)).workloads;
  };
  // In this order, one that ends meanwhile is listed twice, and not missed.
  const jobs = await list("/workloads", { name });
  for (let offset = 0; ; offset += MAX_ARRAY) {
    const page = await list("/history", { name: `${name}[`, limit: `${MAX_ARRAY}`, offset: `${offset}` });
    jobs.push(...page);
    if (page.length < MAX_ARRAY) return [...new Map(jobs.map((job) => [job.id, job])).values()];
  }
}
