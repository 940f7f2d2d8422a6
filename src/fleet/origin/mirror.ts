/** A copy in Valkey of each origin's jobs, for the others to read, which can always be made again from the disk. */
import { randomUUID } from "node:crypto";
import type { Redis } from "ioredis";
import type { FleetNetwork } from "../hosts/network.js";
import { PREFIX } from "../hosts/valkey.js";
import type { FleetJob } from "../job.js";
import type { FleetRecords } from "../records.js";

/** So many jobs take a few milliseconds to encrypt or to decrypt. */
const BATCH = 40;

/** `live` scores a job that is on some host 0, and the rest by number. `mark` changes with each write. */
const keysOf = (origin: string) => {
  const base = `${PREFIX}:jobs:${origin}`;
  return { jobs: base, live: `${base}:live`, ended: `${base}:ended`, mark: `${base}:mark` };
};

/** A transaction resolves even if a command in it has failed. */
const resultsOf = (replies: [Error | null, unknown][] | null): unknown[] =>
  (replies ?? []).map(([error, result]) => {
    if (error) throw error;
    return result;
  });

export class Mirror {
  /** The IDs of changed jobs. Each is copied from the disk, so the mirror is never ahead of the disk. */
  private readonly pending = new Set<string>();
  private mark: string | undefined;
  /** The number that a fresh copy has got to. */
  private copiedTo: number | undefined;
  private writing: Promise<void> = Promise.resolve();
  private queued: Promise<void> | undefined;

  constructor(
    private readonly network: FleetNetwork,
    private readonly records: FleetRecords,
  ) {}

  note(ids: string[]): void {
    // Whatever is missed while Valkey is away is made up for by a fresh copy.
    if (this.network.valkey.fault) this.mark = undefined;
    else {
      for (const id of ids) this.pending.add(id);
      void this.flush();
    }
  }

  /** Resolves once all that was noted is written, or cannot be. Valkey may have lost what it was given before. */
  flush(): Promise<void> {
    this.queued ??= this.writing.then(() => {
      this.queued = undefined;
      this.writing = this.ask((redis) => this.write(redis)).catch(() => {
        this.mark = undefined;
      });
      return this.writing;
    });
    return this.queued;
  }

  async remove(redis: Redis, origin: string): Promise<void> {
    await redis.del(Object.values(keysOf(origin)));
  }

  jobs(origin: string, ids: string[]): Promise<FleetJob[]> {
    const { seal } = this.network;
    return this.ask(async (redis) => {
      const jobs: FleetJob[] = [];
      for (let at = 0; at < ids.length; at += BATCH) {
        const batch = ids.slice(at, at + BATCH);
        const texts = await redis.hmget(keysOf(origin).jobs, ...batch);
        jobs.push(...batch.flatMap((id, nth) => seal.open<FleetJob>(["job", id], texts[nth]) ?? []));
      }
      return jobs;
    });
  }

  /** Every job that is on some host, the first `maxWaiting` of the rest, and how many were left out. */
  async live(origin: string, maxWaiting = Infinity): Promise<{ jobs: FleetJob[]; unlisted: number }> {
    const { live } = keysOf(origin);
    // In one transaction, or a job that is placed meanwhile would be in neither list.
    const replies = await this.ask((redis) =>
      redis
        .multi()
        .zrangebyscore(live, 0, 0)
        .zrangebyscore(live, 1, "+inf", "LIMIT", 0, maxWaiting === Infinity ? -1 : maxWaiting)
        .zcount(live, 1, "+inf")
        .exec()
        .then(resultsOf),
    );
    const [placed, waiting, count] = replies as [string[], string[], number];
    const jobs = await this.jobs(origin, [...placed, ...waiting]);
    const open = jobs.filter(({ end }) => !end).sort((a, b) => a.number - b.number);
    return { jobs: open, unlisted: count - waiting.length };
  }

  /** Reads live and ended jobs from one list, so that a job that ends meanwhile is not missed. */
  async all(origin: string): Promise<FleetJob[]> {
    return this.jobs(origin, await this.ask((redis) => redis.hkeys(keysOf(origin).jobs)));
  }

  /** Newest first. */
  async ended(origin: string, offset: number, limit: number): Promise<FleetJob[]> {
    const { ended } = keysOf(origin);
    return this.jobs(origin, await this.ask((redis) => redis.zrevrange(ended, offset, offset + limit - 1)));
  }

  private ask<T>(question: (redis: Redis) => Promise<T>): Promise<T> {
    return this.network.valkey.ask(({ redis }) => question(redis));
  }

  private async write(redis: Redis): Promise<void> {
    const keys = keysOf(this.network.options.name);
    if ((await redis.get(keys.mark)) !== this.mark) {
      await this.dropUnknown(redis, keys);
      this.pending.clear();
      this.copiedTo = 0;
    }
    for (let batch = this.nextBatch(); batch; batch = this.nextBatch()) {
      const writes = redis.multi();
      const jobs = batch.flatMap(([, job]) => job ?? []);
      const gone = batch.flatMap(([id, job]) => (job ? [] : id));
      // One command for all the jobs, as the client's cost is mostly for each command.
      const send = (command: string, key: string, values: (string | number)[]) =>
        values.length > 0 && writes.call(command, [key, ...values]);
      send(
        "hset",
        keys.jobs,
        jobs.flatMap((job) => [job.id, this.network.seal.close(["job", job.id], job)]),
      );
      send(
        "zadd",
        keys.live,
        jobs.flatMap(({ id, end, offer, number }) => (end ? [] : [offer ? 0 : number, id])),
      );
      send(
        "zadd",
        keys.ended,
        jobs.flatMap(({ id, end }) => (end ? [end.atMs, id] : [])),
      );
      send("zrem", keys.live, [...gone, ...jobs.flatMap(({ id, end }) => (end ? id : []))]);
      send("zrem", keys.ended, gone);
      send("hdel", keys.jobs, gone);
      const mark = randomUUID();
      resultsOf(await writes.set(keys.mark, mark).exec());
      this.mark = mark;
    }
  }

  /** A fresh copy goes over the old one, so that no reader finds a job missing meanwhile. */
  private async dropUnknown(redis: Redis, { jobs, live, ended }: ReturnType<typeof keysOf>): Promise<void> {
    const known = new Set(this.records.ids());
    const unknown = (await redis.hkeys(jobs)).filter((id) => !known.has(id));
    if (unknown.length > 0)
      await Promise.all([
        redis.call("hdel", [jobs, ...unknown]),
        redis.zrem(live, unknown),
        redis.zrem(ended, unknown),
      ]);
  }

  /** Changed jobs go before the rest of a fresh copy. */
  private nextBatch(): [string, FleetJob | undefined][] | undefined {
    const changed: [string, FleetJob | undefined][] = [];
    for (const id of this.pending) {
      this.pending.delete(id);
      if (changed.push([id, this.records.job(id)]) === BATCH) break;
    }
    if (changed.length > 0) return changed;
    if (this.copiedTo === undefined) return undefined;
    const stored = this.records.after(this.copiedTo, BATCH);
    this.copiedTo = stored.at(-1)?.number;
    return stored.map((job) => [job.id, job]);
  }
}
