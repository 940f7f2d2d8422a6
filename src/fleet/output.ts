/** A fleet job's log. It stays on the host that ran the attempt, and is read from there. */
import type { LogRange } from "../api/fleet.js";
import type { Directory } from "./directory.js";
import { type FleetJob, isWaiting } from "./job.js";
import type { FleetPeers } from "./peers.js";

/** A position names the attempt too, so that a reader who comes back is not sent into the middle of the next. */
const SPAN = 2 ** 40;

export interface Output {
  start: number;
  chunks: AsyncIterable<Buffer>;
}

type Trace = { host: string; token: string };

/** The attempts that have started, in order. */
const tracesOf = ({ offer, past }: FleetJob): Trace[] =>
  offer && !isWaiting(offer) ? [...past, offer] : past;

export class OutputReader {
  constructor(
    private readonly directory: Directory,
    private readonly peers: FleetPeers,
    private readonly signal: AbortSignal,
  ) {}

  /** That of its latest attempt, and with `follow` those of the attempts after it. */
  async read(job: FleetJob, { from, tail, follow }: LogRange): Promise<Output> {
    const traces = tracesOf(job);
    const nth = Math.max(0, traces.length - 1);
    const offset = Math.floor(from / SPAN) === nth ? from % SPAN : 0;
    const mayGoOn = follow && !job.end;
    const [latest, peek] = [traces[nth], new AbortController()];
    const range = { from: offset, tail, follow: false };
    const sofar =
      latest &&
      (await this.peers
        .logAt(latest.host, latest.token, range, mayGoOn ? peek.signal : this.signal)
        .catch((error) => (mayGoOn ? undefined : Promise.reject(error))));
    peek.abort();
    const start = sofar?.start ?? offset;
    const chunks = mayGoOn || !sofar ? this.follow(job, nth, start, mayGoOn) : sofar.chunks;
    return { start: nth * SPAN + start, chunks };
  }

  private async *follow(
    first: FleetJob,
    firstNth: number,
    from: number,
    goesOn: boolean,
  ): AsyncGenerator<Buffer> {
    let [nth, offset] = [firstNth, from];
    for await (const job of goesOn ? this.directory.follow(first, this.signal) : []) {
      for (let trace = tracesOf(job)[nth]; trace; trace = tracesOf(job)[nth]) {
        try {
          for await (const chunk of this.followOne(job, trace, offset)) {
            offset += chunk.length;
            yield chunk;
          }
        } catch (error) {
          // Its host is away. It is asked again, unless the attempt has been given up.
          if (job.offer?.token === trace.token) break;
          if (job.end && !isGivenUp(job, trace) && !tracesOf(job)[nth + 1]) throw error;
        }
        [nth, offset] = [nth + 1, 0];
      }
      if (job.end) return;
    }
    // It breaks the connection, so that the reader asks again.
    if (goesOn) throw new Error("This host has left the fleet.");
  }

  /** A host that is cut off from the fleet may still send, and is not told to stop until it is back. */
  private async *followOne(first: FleetJob, trace: Trace, from: number): AsyncGenerator<Buffer> {
    const over = new AbortController();
    const signal = AbortSignal.any([over.signal, this.signal]);
    const watch = async () => {
      for await (const job of this.directory.follow(first, signal)) if (isGivenUp(job, trace)) over.abort();
    };
    watch().catch(() => over.abort());
    try {
      yield* (await this.peers.logAt(trace.host, trace.token, { from, follow: true }, signal)).chunks;
    } finally {
      over.abort();
    }
  }
}

const isGivenUp = ({ abandoned }: FleetJob, trace: Trace): boolean =>
  abandoned.some(({ token }) => token === trace.token);
