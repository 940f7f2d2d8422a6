/** `hotdesk wait`. */
import type { MeJson, WhyJson, WorkloadJson } from "../api/answers.js";
import { type Transport, throughRestarts, workloadPath } from "../client/transport.js";
import { JOB_ID, MAX_ARRAY } from "../config/units.js";
import { exitCodeFor } from "./exit-codes.js";
import { daemon, type Json } from "./options.js";
import { print, say, sayDaemonIsGone } from "./output.js";

export async function wait(names: string[], options: Json): Promise<void> {
  const to = daemon();
  const tell = (message: string | null) => message && !options.json && say(message);
  // A typo shows now, not after the first job's three days. zsh passes `$ids` as one word.
  const awaited: WorkloadJson[] = [];
  for (const name of names.flatMap((word) => word.split("\n"))) awaited.push(...(await meantBy(to, name)));
  for (const warning of new Set(awaited.map(({ warning }) => warning))) tell(warning);
  const workloads: WorkloadJson[] = [];
  for (const { id } of awaited) {
    const ended = await throughRestarts(
      () => to.ask<WorkloadJson>("GET", workloadPath(id, "/wait")),
      sayDaemonIsGone,
    );
    if (ended.reason !== "completed") tell(`${id}: ${ended.message}`);
    workloads.push(ended);
  }
  const failed = workloads.find((ended) => exitCodeFor(ended) !== 0);
  process.exitCode = failed ? exitCodeFor(failed) : 0;
  if (options.json) print(options, { workloads }, () => "");
  else if (failed)
    tell((await to.ask<WhyJson>("GET", workloadPath(failed.id, "/why")).catch(() => null))?.hint ?? null);
}

/** An array's name stands for all its jobs, those that have ended too, if it is the user's newest with that name. */
async function meantBy(to: Transport, name: string): Promise<WorkloadJson[]> {
  const jobs = JOB_ID.test(name) ? [] : await ownJobsLike(to, name);
  const [newest] = jobs
    .filter((job) => job.name === name || job.name === `${name}[${job.array_index}]`)
    .sort((a, b) => b.created_at.localeCompare(a.created_at));
  const single = to.ask<WorkloadJson>("GET", workloadPath(name));
  if (!newest || newest.name === name) return [await single];
  const ended = await single.catch(() => undefined);
  if (ended?.name === name && ended.created_at > newest.created_at) return [ended];
  return jobs
    .filter(({ array_id }) => array_id === newest.array_id)
    .sort((a, b) => Number(a.array_index) - Number(b.array_index));
}

/** Those that are live, and of those that have ended the ones of arrays. */
async function ownJobsLike(to: Transport, name: string): Promise<WorkloadJson[]> {
  const { user } = await to.ask<MeJson>("GET", "/me");
  const list = async (path: string, filter: Record<string, string>) => {
    const query = new URLSearchParams({ ...filter, owner: user, kind: "job" });
    return (await to.ask<{ workloads: WorkloadJson[] }>("GET", `${path}?${query}`)).workloads;
  };
  // In this order, one that ends meanwhile is listed twice, and not missed.
  const live = await list("/workloads", { name });
  const ended = await list("/history", { name: `${name}[`, limit: `${MAX_ARRAY}` });
  return [...new Map([...live, ...ended].map((job) => [job.id, job])).values()];
}
