/** Reads a fleet job's log, of which each attempt's part stays on the host that ran it. */
import { Readable } from "node:stream";
import type { LogRange } from "../../api/fleet.js";
import type { LogOutput } from "../../store/log-file.js";
import { type LogStart, positionAfter } from "../../system/log-position.js";
import { type FleetJob, isWaiting } from "../job.js";
import type { JobFinder } from "../origin/job-finder.js";

/** A position names the attempt too, so that a reader who comes back is not sent into the middle of the next. */
const SPAN = 2 ** 40;

/** Breaks the connection, so that the reader asks again from its position. */
class AskAgain extends Error {}

export interface LogSource {
  logAt(host: string, token: string, range: LogRange, signal: AbortSignal): Promise<LogOutput>;
}

type AttemptRef = { host: string; token: string };

/** The attempts that have started, in order. */
const startedOf = ({ offer, past }: FleetJob): AttemptRef[] =>
  offer && !isWaiting(offer) ? [...past, offer] : past;

export class LogReader {
  constructor(
    private readonly finder: JobFinder,
    private readonly source: LogSource,
    private readonly signal: AbortSignal,
  ) {}

  /** Reads the log of the latest attempt, and with `follow` those of any later ones. */
  async read(job: FleetJob, { from, tail, follow }: LogRange): Promise<LogOutput> {
    const started = startedOf(job);
    const nth = Math.max(0, started.length - 1);
    const latest = started[nth];
    const range = {
      from: Math.floor(from / SPAN) === nth ? from % SPAN : 0,
      tail,
      follow: follow && !job.end,
    };
    const opened =
      latest &&
      (range.follow
        ? await this.followOne(job, latest, range).catch(() => undefined)
        : await this.source.logAt(latest.host, latest.token, range, this.signal));
    const output: LogOutput = opened ?? { start: range.from, chunks: Readable.from([]) };
    const { start, head } = output;
    return {
      start: nth * SPAN + start,
      ...(head && { head: { ...head, start: nth * SPAN + head.start } }),
      chunks: range.follow ? this.follow(job, nth, output, opened) : output.chunks,
    };
  }

  /** `told` is the start position that the reader was given. */
  private async *follow(
    first: FleetJob,
    firstNth: number,
    told: LogStart,
    opened: LogOutput | undefined,
  ): AsyncGenerator<Buffer> {
    let [nth, begin, readBytes] = [firstNth, told, 0];
    for await (const job of this.finder.follow(first, this.signal)) {
      for (let attempt = startedOf(job)[nth]; attempt; attempt = startedOf(job)[nth]) {
        try {
          const output =
            opened ?? (await this.followOne(job, attempt, { from: positionAfter(begin, readBytes) }));
          opened = undefined;
          // The reader's count of bytes has to keep giving its position.
          if (nth === firstNth && output.start !== begin.start + readBytes)
            throw new AskAgain("A cut overtook its reader.");
          [begin, readBytes] = [output, 0];
          for await (const chunk of output.chunks) {
            readBytes += chunk.length;
            yield chunk;
          }
        } catch (error) {
          if (error instanceof AskAgain) throw error;
          // The attempt's host is away, and is asked again unless the attempt has been given up.
          if (job.offer?.token === attempt.token) break;
          if (job.end && !isGivenUp(job, attempt) && !startedOf(job)[nth + 1]) throw error;
        }
        [nth, begin, readBytes] = [nth + 1, { start: 0 }, 0];
      }
      if (job.end) return;
    }
    throw new AskAgain("This host has left the fleet.");
  }

  /** A host that is cut off from the fleet may still send, and is not told to stop until it is back. */
  private async followOne(first: FleetJob, attempt: AttemptRef, range: Omit<LogRange, "follow">) {
    const over = new AbortController();
    const signal = AbortSignal.any([over.signal, this.signal]);
    const watch = async () => {
      for await (const job of this.finder.follow(first, signal)) if (isGivenUp(job, attempt)) over.abort();
    };
    watch().catch(() => over.abort());
    try {
      const output = await this.source.logAt(attempt.host, attempt.token, { ...range, follow: true }, signal);
      return { ...output, chunks: abortingAfter(output.chunks, over) };
    } catch (error) {
      over.abort();
      throw error;
    }
  }
}

async function* abortingAfter(chunks: AsyncIterable<Buffer>, over: AbortController): AsyncGenerator<Buffer> {
  try {
    yield* chunks;
  } finally {
    over.abort();
  }
}

const isGivenUp = ({ abandoned }: FleetJob, attempt: AttemptRef): boolean =>
  abandoned.some(({ token }) => token === attempt.token);
