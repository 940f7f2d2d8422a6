/** Finds the top-level members of a JSON object as bytes, so that an edit leaves the rest as written. */
import type { Body, ByteRange } from "./body.js";

interface JsonMember {
  key: string;
  /** The value's bytes, with no white space around them. */
  span: ByteRange;
}

const [QUOTE, BACKSLASH, COLON, COMMA, SPACE] = [0x22, 0x5c, 0x3a, 0x2c, 0x20];

function endOfString(body: Body, start: number): number {
  for (let at = body.indexOf(QUOTE, start + 1); ; at = body.indexOf(QUOTE, at + 1)) {
    if (at < 0) return body.length;
    let slashes = 0;
    while (body.at(at - 1 - slashes) === BACKSLASH) slashes++;
    if (slashes % 2 === 0) return at + 1;
  }
}

/** `body` has to be valid JSON. */
export function membersOf(body: Body): JsonMember[] {
  const members: JsonMember[] = [];
  let depth = 0;
  let key = "";
  let start: number | undefined;
  for (let at = 0; at < body.length; at++) {
    const byte = body.at(at);
    if (byte === QUOTE) {
      const end = endOfString(body, at);
      if (depth === 1 && start === undefined) key = JSON.parse(body.toString("utf8", at, end));
      at = end - 1;
    } else if (byte === 0x7b || byte === 0x5b) depth++;
    else if (depth === 1 && byte === COLON) start = at + 1;
    else if (byte === COMMA ? depth === 1 : (byte === 0x7d || byte === 0x5d) && --depth === 0) {
      if (start === undefined) continue;
      let end = at;
      while ((body.at(end - 1) ?? 0xff) <= SPACE) end--;
      members.push({ key, span: [afterSpace(body, start), end] });
      start = undefined;
    }
  }
  return members;
}

/** `findValue` gives up on a key that occurs more often. */
const MAX_CANDIDATES = 16;

/** How many more brackets open than close between two places that are outside any string. */
function depthBetween(body: Body, start: number, end: number): number {
  let depth = 0;
  for (let at = start; at < end; at++) {
    const byte = body.at(at);
    if (byte === QUOTE) at = endOfString(body, at) - 1;
    else if (byte === 0x7b || byte === 0x5b) depth++;
    else if (byte === 0x7d || byte === 0x5d) depth--;
  }
  return depth;
}

export function afterSpace(body: Body, start: number): number {
  let at = start;
  while ((body.at(at) ?? 0xff) <= SPACE) at++;
  return at;
}

/**
 * Finds the last value of a top-level key, if that is a string or `true`. Returns `null` if it cannot tell.
 * The walk goes only from the key to the nearer end. A prompt's quotes are escaped, so none looks like a key.
 */
export function findValue(body: Body, key: string): ByteRange | undefined | null {
  const quoted = `${key}"`;
  let [span, candidates]: [ByteRange | undefined, number] = [undefined, 0];
  for (let at = body.indexOf(quoted); at >= 0; at = body.indexOf(quoted, at + 1)) {
    const colon = afterSpace(body, at + quoted.length);
    if (body.at(at - 1) !== QUOTE || body.at(at - 2) === BACKSLASH || body.at(colon) !== COLON) continue;
    if (++candidates > MAX_CANDIDATES) return null;
    const depth =
      at < body.length / 2 ? depthBetween(body, 0, at - 1) : -depthBetween(body, colon, body.length);
    const start = afterSpace(body, colon + 1);
    if (depth === 1)
      span = [start, body.at(start) === QUOTE ? endOfString(body, start) : start + "true".length];
  }
  return span;
}
