/** The headers that say where in a log an answer starts, so that its reader can ask for the rest later. */
import type { IncomingHttpHeaders } from "node:http";

const [START, HEAD] = ["hotdesk-log-start", "hotdesk-log-head"];

export interface LogStart {
  /** Once `head` has been read, `start` plus the bytes read is the position to go on from. */
  start: number;
  /** Set if the answer begins before a cut: where it does, and how many bytes come before the cut. */
  head?: { start: number; bytes: number };
}

export const logHeadersOf = ({ start, head }: LogStart): Record<string, string> => ({
  [START]: `${start}`,
  ...(head && { [HEAD]: `${head.start},${head.bytes}` }),
});

export function logStartIn(headers: IncomingHttpHeaders): LogStart {
  const [start = 0, bytes = 0] = `${headers[HEAD] ?? "0,0"}`.split(",").map(Number);
  return { start: Number(headers[START]), ...(bytes > 0 && { head: { start, bytes } }) };
}

export const positionAfter = ({ start, head }: LogStart, readBytes: number): number =>
  readBytes + (head && readBytes <= head.bytes ? head.start : start);
