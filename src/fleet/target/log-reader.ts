/** A fleet job's log. It stays on the host that ran the attempt, and is read from there. */
import { Readable } from "node:stream";
import type { LogRange } from "../../api/fleet.js";
import type { LogOutput } from "../../store/log-file.js";
import { type LogStart, positionAfter } from "../../system/log-position.js";
import type { FleetPeers } from "../hosts/peers.js";
import { type FleetJob, isWaiting } from "../job.js";
import type { JobFinder } from "../origin/job-finder.js";

/** A position names the attempt too, so that a reader who comes back is not sent into the middle of the next. */
const SPAN = 2 ** 40;

/** Breaks the connection, so that the reader asks again from its position. */
class AskAgain extends Error {}

type Trace = { host: string; token: string };

/** The attempts that have started, in order. */
const tracesOf = ({ offer, past }: FleetJob): Trace[] =>
  offer && !isWaiting(offer) ? [...past, offer] : past;

export class LogReader {
  constructor(
    private readonly directory: JobFinder,
    private readonly peers: FleetPeers,
    private readonly signal: AbortSignal,
  ) {}

  /** That of its latest attempt, and with `follow` those of the attempts after it. */
  async read(job: FleetJob, { from, tail, follow }: LogRange): Promise<LogOutput> {
    const traces = tracesOf(job);
    const nth = Math.max(0, traces.length - 1);
    const latest = traces[nth];
    const range = {
      from: Math.floor(from / SPAN) === nth ? from % SPAN : 0,
      tail,
      follow: follow && !job.end,
    };
    const opened =
      latest &&
      (range.follow
        ? await this.followOne(job, latest, range).catch(() => undefined)
        : await this.peers.logAt(latest.host, latest.token, range, this.signal));
    const output: LogOutput = opened ?? { start: range.from, chunks: Readable.from([]) };
    const { start, head } = output;
    return {
      start: nth * SPAN + start,
      ...(head && { head: { ...head, start: nth * SPAN + head.start } }),
      chunks: range.follow ? this.follow(job, nth, output, opened) : output.chunks,
    };
  }

  /** `told` is where the reader was told that it starts. */
  private async *follow(
    first: FleetJob,
    firstNth: number,
    told: LogStart,
    opened: LogOutput | undefined,
  ): AsyncGenerator<Buffer> {
    let [nth, begin, readBytes] = [firstNth, told, 0];
    for await (const job of this.directory.follow(first, this.signal)) {
      for (let trace = tracesOf(job)[nth]; trace; trace = tracesOf(job)[nth]) {
        try {
          const output =
            opened ?? (await this.followOne(job, trace, { from: positionAfter(begin, readBytes) }));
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
          // Its host is away. It is asked again, unless the attempt has been given up.
          if (job.offer?.token === trace.token) break;
          if (job.end && !isGivenUp(job, trace) && !tracesOf(job)[nth + 1]) throw error;
        }
        [nth, begin, readBytes] = [nth + 1, { start: 0 }, 0];
      }
      if (job.end) return;
    }
    throw new AskAgain("This host has left the fleet.");
  }

  /** A host that is cut off from the fleet may still send, and is not told to stop until it is back. */
  private async followOne(
    first: FleetJob,
    trace: Trace,
    range: Omit<LogRange, "follow">,
  ): Promise<LogOutput> {
    const over = new AbortController();
    const signal = AbortSignal.any([over.signal, this.signal]);
    const watch = async () => {
      for await (const job of this.directory.follow(first, signal)) if (isGivenUp(job, trace)) over.abort();
    };
    watch().catch(() => over.abort());
    try {
      const output = await this.peers.logAt(trace.host, trace.token, { ...range, follow: true }, signal);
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

const isGivenUp = ({ abandoned }: FleetJob, trace: Trace): boolean =>
  abandoned.some(({ token }) => token === trace.token);
