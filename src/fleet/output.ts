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

interface Trace {
  host: string;
  token: string;
  /** Where its positions begin. */
  base: number;
}

function tracesOf({ offer, past }: FleetJob): Trace[] {
  const all = offer && !isWaiting(offer) ? [...past, offer] : past;
  return all.map(({ host, token }, nth) => ({ host, token, base: nth * SPAN }));
}

/** That of its latest attempt, and with `follow` those of the attempts after it. */
export async function readOutput(
  first: FleetJob,
  { from, tail, follow }: LogRange,
  { directory, peers, signal }: { directory: Directory; peers: FleetPeers; signal: AbortSignal },
): Promise<Output> {
  let position = from;
  const open = async (trace: Trace, bytes?: number) => {
    const offset = position >= trace.base && position < trace.base + SPAN ? position - trace.base : 0;
    const { start, chunks } = await peers.logAt(
      trace.host,
      trace.token,
      { from: offset, tail: bytes, follow },
      signal,
    );
    position = trace.base + start;
    return chunks;
  };
  const latest = tracesOf(first).at(-1);
  const mayGoOn = follow && !first.end;
  let opened =
    latest && (await open(latest, tail).catch((error) => (mayGoOn ? undefined : Promise.reject(error))));

  async function* read(): AsyncGenerator<Buffer> {
    if (!mayGoOn) return yield* opened ?? [];
    let next = latest ? latest.base / SPAN : 0;
    for await (const job of directory.follow(first, signal)) {
      const traces = tracesOf(job);
      for (let trace = traces[next]; trace; trace = traces[++next]) {
        try {
          for await (const chunk of opened ?? (await open(trace))) {
            position += chunk.length;
            yield chunk;
          }
        } catch (error) {
          // Its host is away. It is tried again, unless another attempt has taken its place.
          if (trace === traces.at(-1) && job.end) throw error;
          if (trace === traces.at(-1)) break;
        } finally {
          opened = undefined;
        }
      }
    }
  }
  return { start: position, chunks: read() };
}
