/** Finds fleet jobs: this origin's own on its disk, and the others' in the mirror. */

import { fail } from "../../common/problem.js";
import { JOB_ID } from "../../config/units.js";
import { sleep } from "../../system/time.js";
import { type FleetJob, isNamed } from "../job.js";
import type { FleetRecords } from "../records.js";
import type { Registry } from "../registry.js";
import type { OriginLoop } from "./loop.js";
import type { Mirror } from "./mirror.js";

const PAGE = 200;
/** How often the mirror is asked after a job: at first, and at the least. */
const POLL_MS = [20, 1000] as const;

export const originOf = (id: string): string | undefined => id.match(JOB_ID)?.[1];

export class JobFinder {
  constructor(
    private readonly name: string,
    private readonly parts: { origin: OriginLoop; mirror: Mirror; registry: Registry; records: FleetRecords },
    private readonly closing: AbortSignal,
  ) {}

  private get others(): string[] {
    return this.parts.registry.hosts.flatMap(({ row }) => (row.name === this.name ? [] : row.name));
  }

  isOwn(id: string): boolean {
    return originOf(id) === this.name || this.parts.origin.find(id) !== undefined;
  }

  async findAll(ids: string[]): Promise<FleetJob[]> {
    const { origin, mirror } = this.parts;
    const found = new Map(ids.map((id) => [id, origin.find(id)]));
    const foreign = ids.filter((id) => !found.get(id) && originOf(id) !== this.name);
    for (const name of new Set(foreign.map(originOf))) {
      const theirs = foreign.filter((id) => originOf(id) === name);
      for (const job of await mirror.jobs(name ?? "", theirs)) found.set(job.id, job);
    }
    return [...found].map(
      ([id, job]) =>
        job ??
        fail(
          "workload_not_found",
          `There is no job ${id}.`,
          "See the IDs with `hotdesk status` and `hotdesk history`.",
        ),
    );
  }

  async find(id: string): Promise<FleetJob> {
    return (await this.findAll([id]))[0] as FleetJob;
  }

  /** The job again and again, until it has ended or this host has left. While the mirror cannot be read, it stays as it was. */
  async *follow(first: FleetJob, signal: AbortSignal): AsyncGenerator<FleetJob> {
    const { origin } = this.parts;
    const isOwn = this.isOwn(first.id);
    let job = first;
    for (
      let waitMs: number = POLL_MS[0];
      !signal.aborted && !this.closing.aborted;
      waitMs = Math.min(1.25 * waitMs, POLL_MS[1])
    ) {
      const hasEnded = job.end !== null;
      yield job;
      if (hasEnded) return;
      if (!job.end) await (isOwn ? origin.nextChange(POLL_MS[1], signal) : sleep(waitMs, signal));
      job = await this.find(job.id).catch(() => job);
    }
  }

  /** With the mirror out of reach, only this origin's. */
  async live(maxWaiting = Infinity): Promise<{ jobs: FleetJob[]; unlisted: number }> {
    const { origin, mirror } = this.parts;
    let room = maxWaiting;
    const own = origin.live.filter(({ offer }) => offer || room-- > 0);
    const lists = await Promise.all(
      this.others.map((name) => mirror.live(name, maxWaiting).catch(() => undefined)),
    );
    return {
      jobs: [...own, ...lists.flatMap((list) => list?.jobs ?? [])],
      unlisted: lists.reduce((count, list) => count + (list?.unlisted ?? 0), Math.max(0, -room)),
    };
  }

  /** Live or ended. Each origin adds all of its own or none, as a part of an array would pass for the whole. */
  async named(name: string, owner: string): Promise<FleetJob[]> {
    const { origin, mirror, records } = this.parts;
    const foreign = await Promise.all(this.others.map((other) => mirror.all(other).catch(() => [])));
    const own = records.startingWith(name, owner).map((stored) => origin.table.jobs.get(stored.id) ?? stored);
    return [...own, ...foreign.flat()].filter((job) => job.owner === owner && isNamed(job, name));
  }

  /** Of each origin, the newest `limit` that `picks`. */
  async ended<T>(limit: number, pick: (job: FleetJob) => T | undefined): Promise<T[]> {
    const { records, mirror } = this.parts;
    const search = async (name: string) => {
      const found: T[] = [];
      for (let offset = 0; found.length < limit; offset += PAGE) {
        const page =
          name === this.name
            ? records.ended(offset, PAGE)
            : await mirror.ended(name, offset, PAGE).catch(() => []);
        if (page.length === 0) break;
        found.push(...page.flatMap((job) => pick(job) ?? []));
        await sleep(0);
      }
      return found;
    };
    return (await Promise.all([this.name, ...this.others].map(search))).flat();
  }
}
