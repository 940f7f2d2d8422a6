import type { IncomingMessage } from "node:http";
import { formatMib } from "../core/format.js";
import { ProblemError } from "../core/problem.js";
import type { Allowance } from "./allowance.js";

const tooLarge = (maxBytes: number) =>
  new ProblemError({
    code: "body_too_large",
    message: `The request's body is larger than ${formatMib(maxBytes / 2 ** 20)}.`,
    hint: "Send less, or raise `gateway.maxBody`.",
  });

const EMPTY = Buffer.alloc(0);
/** A stated length is believed once this part of it has come. */
const EARNEST = 1 / 64;

/**
 * The whole body, which has to be held: the model's name may come last in it. It is copied into place as it
 * comes, so that a large one never holds up the loop. After a refusal the rest is read and dropped, as a
 * client that is cut off in mid-upload never sees the reason.
 */
export function readBody(request: IncomingMessage, maxBytes: number, arriving: Allowance): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const statedBytes = Number(request.headers["content-length"] ?? 0);
    if (statedBytes > maxBytes) throw tooLarge(maxBytes);
    let body: Buffer = EMPTY;
    let bytes = 0;
    const refuse = (error: unknown) => {
      request.off("data", take);
      arriving.giveBack(0, bytes);
      [body, bytes] = [EMPTY, 0];
      reject(error);
    };
    const take = (chunk: Buffer) => {
      const end = bytes + chunk.length;
      try {
        if (end > maxBytes) throw tooLarge(maxBytes);
        arriving.take(0, chunk.length);
      } catch (error) {
        return refuse(error);
      }
      if (bytes === 0) body = chunk;
      else {
        if (end > body.length)
          body = grown(body, bytes, statedBytes > 0 && end >= statedBytes * EARNEST ? statedBytes : 2 * end);
        chunk.copy(body, bytes);
      }
      bytes = end;
    };
    request.on("data", take);
    request.on("end", () => {
      resolve(bytes === body.length ? body : body.subarray(0, bytes));
      arriving.giveBack(0, bytes);
      bytes = 0;
    });
    request.on("error", () =>
      refuse(new ProblemError({ code: "cancelled", message: "The client hung up.", hint: "Try again." })),
    );
  });
}

function grown(body: Buffer, bytes: number, size: number): Buffer {
  const larger = Buffer.allocUnsafe(size);
  body.copy(larger, 0, 0, bytes);
  return larger;
}
