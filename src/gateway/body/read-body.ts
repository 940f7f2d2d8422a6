import { formatMib } from "../../common/format.js";
import { type Problem, ProblemError } from "../../common/problem.js";
import type { RequestQuota } from "../access/request-quota.js";
import { inNextBatch } from "../batch.js";
import type { Reply } from "../reply.js";
import { Body } from "./body.js";

const HUNG_UP: Problem = { code: "cancelled", message: "The client hung up.", hint: "Try again." };
const tooLarge = (maxBytes: number) =>
  new ProblemError({
    code: "body_too_large",
    message: `The request's body is larger than ${formatMib(maxBytes / 2 ** 20)}.`,
    hint: "Send less, or raise `gateway.maxBody`.",
  });

/** Small chunks are joined, as each piece costs some hundred bytes that the quota does not count. */
const MIN_PIECE_BYTES = 4096;

/**
 * Buffers the whole body, as the model's name may come last. After a refusal the rest is read and
 * dropped, as a client that is cut off in mid-upload never sees the reason.
 */
export function readBody(
  { request, origin }: Reply,
  maxBytes: number,
  arriving: RequestQuota,
): Promise<Body> {
  return new Promise((resolve, reject) => {
    const declaredBytes = Number(request.headers["content-length"] ?? 0);
    if (declaredBytes > maxBytes) throw tooLarge(maxBytes);
    let pieces: Buffer[] = [];
    let bytes = 0;
    const release = () => {
      arriving.release(origin, 0, bytes);
      [pieces, bytes] = [[], 0];
    };
    const refuse = (error: unknown) => {
      request.off("data", take);
      release();
      reject(error);
    };
    const take = (chunk: Buffer) => {
      try {
        if (bytes + chunk.length > maxBytes) throw tooLarge(maxBytes);
        arriving.take(origin, 0, chunk.length);
      } catch (error) {
        return refuse(error);
      }
      bytes += chunk.length;
      const last = pieces.at(-1);
      if (last && last.length + chunk.length <= MIN_PIECE_BYTES)
        pieces[pieces.length - 1] = joined(last, chunk);
      else pieces.push(chunk);
    };
    const finish = () => {
      resolve(new Body(pieces));
      release();
    };
    const hangUp = () => refuse(new ProblemError(HUNG_UP));
    const listen = () => request.on("data", take).on("end", finish).on("error", hangUp);
    // Node would stop reading a larger body until it is listened for.
    if (declaredBytes >= request.readableHighWaterMark) return void listen();
    // By the next batch a small body has arrived, and taking it at once costs less than listening for it.
    inNextBatch(() => {
      if (request.destroyed) return hangUp();
      if (!request.complete) return listen();
      const all: Buffer | null = request.read();
      if (all) take(all);
      finish();
    });
  });
}

/** Avoids Node's buffer pool, where a few bytes keep a whole slab alive. */
function joined(first: Buffer, second: Buffer): Buffer {
  const both = Buffer.allocUnsafeSlow(first.length + second.length);
  both.set(first);
  both.set(second, first.length);
  return both;
}
