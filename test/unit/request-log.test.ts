import { expect, test } from "vitest";
import { MAX_LOGGED_REQUESTS, RequestLog, RequestRecord } from "../../src/metrics/request-log.js";

/** Every field has a value of its own, so that one which is not copied shows. */
function filled(mark, tokens) {
  const record = new RequestRecord();
  for (const field of Object.keys(record)) record[field] = `${field} ${mark}`;
  return Object.assign(record, { tokens });
}

test.each([{ input: 4, output: 5, perSecond: 6 }, { input: 4, output: 5 }, undefined])(
  "a logged request has nothing of the one whose place it takes (tokens: %j)",
  (tokens) => {
    const log = new RequestLog();
    const old = filled("old", { input: 1, output: 2, perSecond: 3 });
    for (let nth = 0; nth < MAX_LOGGED_REQUESTS; nth++) log.add(old);
    log.add(filled("new", tokens));
    expect(log.newestFirst.slice(0, 2)).toEqual([filled("new", tokens), old]);
    expect(old.tokens).toEqual({ input: 1, output: 2, perSecond: 3 });
  },
);
