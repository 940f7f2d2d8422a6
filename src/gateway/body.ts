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

/**
 * The whole body, which has to be held: the model's name may come last in it. After a refusal the
 * rest is read and dropped, as a client that is cut off in mid-upload never sees the reason.
 */
export function readBody(request: IncomingMessage, maxBytes: number, arriving: Allowance): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    if (Number(request.headers["content-length"]) > maxBytes) throw tooLarge(maxBytes);
    let chunks: Buffer[] = [];
    let bytes = 0;
    const finish = () => {
      request.off("data", take);
      arriving.giveBack(0, bytes);
      chunks = [];
      bytes = 0;
    };
    const take = (chunk: Buffer) => {
      try {
        if (bytes + chunk.length > maxBytes) throw tooLarge(maxBytes);
        arriving.take(0, chunk.length);
        chunks.push(chunk);
        bytes += chunk.length;
      } catch (error) {
        finish();
        reject(error);
      }
    };
    request.on("data", take);
    request.on("end", () => {
      resolve(chunks.length === 1 && chunks[0] ? chunks[0] : Buffer.concat(chunks, bytes));
      finish();
    });
    request.on("error", () => {
      finish();
      reject(new ProblemError({ code: "cancelled", message: "The client hung up.", hint: "Try again." }));
    });
  });
}
