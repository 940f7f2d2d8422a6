/** Edits the top level of a JSON object as bytes, so that what is not touched stays as it was written. */

export interface Member {
  key: string;
  /** Where its value is, with no white space around it. */
  span: [start: number, end: number];
}

const [QUOTE, BACKSLASH, COLON, COMMA, SPACE] = [0x22, 0x5c, 0x3a, 0x2c, 0x20];

function endOfString(body: Buffer, start: number): number {
  for (let at = body.indexOf(QUOTE, start + 1); ; at = body.indexOf(QUOTE, at + 1)) {
    let slashes = 0;
    while (body[at - 1 - slashes] === BACKSLASH) slashes++;
    if (slashes % 2 === 0) return at + 1;
  }
}

/** `body` has to be valid JSON. */
export function membersOf(body: Buffer): Member[] {
  const members: Member[] = [];
  let depth = 0;
  let key = "";
  let start: number | undefined;
  for (let at = 0; at < body.length; at++) {
    const byte = body[at];
    if (byte === QUOTE) {
      const end = endOfString(body, at);
      if (depth === 1 && start === undefined) key = JSON.parse(body.toString("utf8", at, end));
      at = end - 1;
    } else if (byte === 0x7b || byte === 0x5b) depth++;
    else if (depth === 1 && byte === COLON) start = at + 1;
    else if (byte === COMMA ? depth === 1 : (byte === 0x7d || byte === 0x5d) && --depth === 0) {
      if (start === undefined) continue;
      let end = at;
      while ((body[start] ?? 0xff) <= SPACE) start++;
      while ((body[end - 1] ?? 0xff) <= SPACE) end--;
      members.push({ key, span: [start, end] });
      start = undefined;
    }
  }
  return members;
}
