import { formatMib } from "../common/format.js";
import { ProblemError } from "../common/problem.js";
import type { Allowance } from "./allowance.js";
import { Body } from "./body.js";
import type { Reply } from "./reply.js";

const tooLarge = (maxBytes: number) =>
  new ProblemError({
    code: "body_too_large",
    message: `The request's body is larger than ${formatMib(maxBytes / 2 ** 20)}.`,
    hint: "Send less, or raise `gateway.maxBody`.",
  });

/** Each piece costs some hundred bytes beside its own, which the bounds do not count. */
const LEAST_PIECE_BYTES = 4096;

/**
 * The whole body, which has to be held: the model's name may come last in it. After a refusal the rest is
 * read and dropped, as a client that is cut off in mid-upload never sees the reason.
 */
export function readBody(
  { request, origin }: Pick<Reply, "request" | "origin">,
  maxBytes: number,
  arriving: Allowance,
): Promise<Body> {
  return new Promise((resolve, reject) => {
    if (Number(request.headers["content-length"] ?? 0) > maxBytes) throw tooLarge(maxBytes);
    let pieces: Buffer[] = [];
    let bytes = 0;
    const letGo = () => {
      arriving.giveBack(origin, 0, bytes);
      [pieces, bytes] = [[], 0];
    };
    const refuse = (error: unknown) => {
      request.off("data", take);
      letGo();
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
      if (last && last.length + chunk.length <= LEAST_PIECE_BYTES)
        pieces[pieces.length - 1] = joined(last, chunk);
      else pieces.push(chunk);
    };
    request.on("data", take);
    request.on("end", () => {
      resolve(new Body(pieces));
      letGo();
    });
    request.on("error", () =>
      refuse(new ProblemError({ code: "cancelled", message: "The client hung up.", hint: "Try again." })),
    );
  });
}

/** Not from Node's pool, where a few bytes keep a whole slab alive. */
function joined(first: Buffer, second: Buffer): Buffer {
  const both = Buffer.allocUnsafeSlow(first.length + second.length);
  both.set(first);
  both.set(second, first.length);
  return both;
}
