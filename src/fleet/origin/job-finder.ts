/** Finds fleet jobs: this origin's own on its disk, and the others' in the mirror. */

import { sum } from "../../common/numbers.js";
import { fail } from "../../common/problem.js";
import { JOB_ID } from "../../config/units.js";
import { inSlices, mapPages, PAGE } from "../../system/slices.js";
import { sleep } from "../../system/time.js";
import type { FleetNetwork } from "../hosts/network.js";
import { type FleetJob, isNamed } from "../job.js";
import type { OriginLoop } from "./loop.js";

/** How often the mirror is polled for a job: the first wait, and the longest. */
const POLL_MS = [20, 1000] as const;

export const originOf = (id: string): string | undefined => id.match(JOB_ID)?.[1];

export class JobFinder {
  constructor(
    private readonly network: FleetNetwork,
    private readonly origin: OriginLoop,
    private readonly closing: AbortSignal,
  ) {}

  private get others(): string[] {
    return this.network.registry.others.map(({ row }) => row.name);
  }

  isOwn(id: string): boolean {
    return (
      this.origin.table.jobs.has(id) ||
      originOf(id) === this.network.options.name ||
      this.origin.find(id) !== undefined
    );
  }

  /** Lets other work run only if it has to read very many ended jobs, or ask another host. */
  async findAll(ids: string[]): Promise<FleetJob[]> {
    const { table, records } = this.origin;
    const found = new Map<string, FleetJob | undefined>();
    for (const id of ids) found.set(id, table.jobs.get(id));
    const others = ids.filter((id) => !found.get(id));
    for await (const id of inSlices(others)) found.set(id, records.job(id));
    const foreign = others.filter((id) => !found.get(id) && originOf(id) !== this.network.options.name);
    for (const name of new Set(foreign.map(originOf))) {
      const theirs = foreign.filter((id) => originOf(id) === name);
      for (const job of await this.origin.mirror.jobs(name ?? "", theirs)) found.set(job.id, job);
    }
    const hint = "See the IDs with `hotdesk status` and `hotdesk history`.";
    const unknown = others.find((id) => !found.get(id));
    if (unknown !== undefined) fail("workload_not_found", `There is no job ${unknown}.`, hint);
    return [...found.values()] as FleetJob[];
  }

  async find(id: string): Promise<FleetJob> {
    return (await this.findAll([id]))[0] as FleetJob;
  }

  /** Yields the job repeatedly until it ends or this host leaves, unchanged while the mirror cannot be read. */
  async *follow(first: FleetJob, signal: AbortSignal): AsyncGenerator<FleetJob> {
    const isOwn = this.isOwn(first.id);
    let job = first;
    let waitMs: number = POLL_MS[0];
    while (!signal.aborted && !this.closing.aborted) {
      const hasEnded = job.end !== null;
      yield job;
      if (hasEnded) return;
      if (!job.end) await (isOwn ? this.origin.nextChange(POLL_MS[1], signal) : sleep(waitMs, signal));
      job = await this.find(job.id).catch(() => job);
      waitMs = Math.min(1.25 * waitMs, POLL_MS[1]);
    }
  }

  /** While the mirror cannot be read, finds only this origin's jobs. */
  async live(maxWaiting = Infinity): Promise<{ jobs: FleetJob[]; unlisted: number }> {
    const { live, mirror } = this.origin;
    let room = maxWaiting;
    const own = live.filter(({ offer }) => offer || room-- > 0);
    const answers = await Promise.all(
      this.others.map((name) => mirror.live(name, maxWaiting).catch(() => [])),
    );
    const lists = [{ jobs: own, unlisted: Math.max(0, -room) }, ...answers.flat()];
    return { jobs: lists.flatMap(({ jobs }) => jobs), unlisted: sum(lists, ({ unlisted }) => unlisted) };
  }

  /** Each origin adds all such jobs, live or ended, or none: a part of an array would pass for the whole. */
  async named(name: string, owner: string): Promise<FleetJob[]> {
    const { table, mirror, records } = this.origin;
    const foreign = await Promise.all(this.others.map((other) => mirror.all(other).catch(() => [])));
    const isWanted = (job: FleetJob) => job.owner === owner && isNamed(job, name);
    // A job that is still in the backlog has no record yet. It may get one, and end, while the records are read.
    const unstored = () => table.backlog.submittedIds.flatMap((id) => table.jobs.get(id) ?? []);
    const before = unstored();
    const stored = await records.startingWith(name, owner);
    const own = [...stored, ...before, ...unstored()].sort((a, b) => a.number - b.number);
    const distinct = own.filter((job, nth) => job.number !== own[nth + 1]?.number);
    return mapPages([...distinct, ...foreign.flat()], (page) =>
      page.filter(isWanted).map((job) => table.jobs.get(job.id) ?? job),
    );
  }

  /** The newest `limit` ended jobs of each origin that `pick` accepts. */
  async ended<T>(limit: number, pick: (job: FleetJob) => T | undefined): Promise<T[]> {
    const { records, mirror } = this.origin;
    const search = async (name: string | null) => {
      const found: T[] = [];
      for (let offset = 0; found.length < limit; offset += PAGE) {
        const page = name
          ? await mirror.ended(name, offset, PAGE).catch(() => [])
          : records.ended(offset, PAGE);
        if (page.length === 0) break;
        found.push(...page.flatMap((job) => pick(job) ?? []));
        await sleep(0);
      }
      return found;
    };
    return (await Promise.all([null, ...this.others].map(search))).flat();
  }
}
