import { IncomingMessage } from "node:http";
import { Socket } from "node:net";
import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { RequestQuota } from "../../src/gateway/access/request-quota.js";
import { readBody } from "../../src/gateway/body/read-body.js";

/** Reads a body of no stated length. `end` does what Node's parser does at its last byte. */
function reading({ maxBytes = 10, quotaBytes = 10 } = {}) {
  const request = new IncomingMessage(new Socket());
  const quota = new RequestQuota("being received", () => ({ count: 1, bytes: quotaBytes, maxBodyBytes: 1 }));
  const outcome = readBody({ request }, maxBytes, quota).then(
    (body) => body.toString(),
    ({ problem }) => problem.code,
  );
  const end = () => Object.assign(request, { complete: true }).push(null);
  return { request, quota, outcome, end };
}

const CASES = [
  [["abc", "def"], {}, "abcdef"],
  [[], {}, ""],
  [["abc", "def"], { maxBytes: 5 }, "body_too_large"],
  [["abc", "def"], { quotaBytes: 5 }, "queue_full"],
];

test.each(CASES)(
  "the chunks %j with %j give %j, whether they come at once or late",
  async (chunks, limits, expected) => {
    for (const isLate of [false, true]) {
      const { request, quota, outcome, end } = reading(limits);
      for (const chunk of chunks) {
        request.push(chunk);
        if (isLate) await setImmediate();
      }
      end();
      expect([await outcome, quota.total.bytes]).toEqual([expected, 0]);
    }
  },
);

test.each([false, true])("a client that hangs up in mid-body cancels it (late: %s)", async (isLate) => {
  const { request, quota, outcome } = reading();
  request.push("abc");
  if (isLate) await setImmediate();
  request.destroy(new Error("aborted"));
  expect([await outcome, quota.total.bytes]).toEqual(["cancelled", 0]);
});
