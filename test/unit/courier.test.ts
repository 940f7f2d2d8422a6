// The order, retries and quarantine of a notify target, on a real outbox and a made-up clock.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { Courier } from "../../src/notify/courier.js";
import { MAX_UNCONFIRMED } from "../../src/store/outbox.js";
import { Store } from "../../src/store/store.js";

const DOWN = { cause: "it is down", permanent: false };

function post(answer = () => undefined) {
  vi.useFakeTimers();
  const home = mkdtempSync(join(tmpdir(), "hotdesk-"));
  const store = new Store(home);
  const box = { answer, added: 0, tried: [], warnings: [] };
  const send = async (_, { body }) => {
    box.tried.push(JSON.parse(body));
    return box.answer();
  };
  const journal = { write() {}, warn: (message) => box.warnings.push(message) };
  box.courier = new Courier(
    { key: "k", name: "hook", secret: "s", timeoutMs: 10_000 },
    { outbox: store.outbox, send, journal },
  );
  box.add = (count) => {
    const events = Array(count).fill({ targets: ["k"], bodyOf: () => `{"id": "${++box.added}"}` });
    store.commit({ workloads: [], submissions: [], attempts: [], released: [], sizes: new Map(), events });
    box.courier.noticeNews();
  };
  box.ids = () => box.tried.map(({ id }) => id);
  onTestFinished(async () => {
    await box.courier.close(0);
    vi.useRealTimers();
    store.close();
    rmSync(home, { recursive: true });
  });
  return box;
}

test("a failure is retried before anything later is sent, and quarantines nothing", async () => {
  const answers = [undefined, DOWN, DOWN];
  const box = post(() => answers.shift());
  box.add(3);
  await vi.advanceTimersByTimeAsync(1000);
  expect([box.ids(), box.warnings, box.courier.unconfirmed]).toEqual([["1", "2", "2", "2", "3"], [], 0]);
});

test("a dead target is probed less and less, and goes on from its first unconfirmed event", async () => {
  const box = post(() => DOWN);
  box.add(2);
  await vi.advanceTimersByTimeAsync(1000);
  expect(box.courier.quarantine.cause).toBe("it is down");
  box.answer = () => ({ cause: "another cause", permanent: true });
  box.add(1);
  await vi.advanceTimersByTimeAsync(600_000);
  expect([box.courier.quarantine.cause, box.warnings.length]).toEqual(["it is down", 1]);
  expect([new Set(box.ids()), box.tried.length < 50]).toEqual([new Set(["1"]), true]);

  Object.assign(box, { answer: () => undefined, tried: [] });
  await vi.advanceTimersByTimeAsync(15_000);
  expect([box.ids(), box.courier.quarantine]).toEqual([["1", "2", "3"], undefined]);
});

test("a permanent failure quarantines at once", async () => {
  const box = post(() => ({ cause: "it answered 404", permanent: true }));
  box.add(1);
  await vi.advanceTimersByTimeAsync(0);
  expect(box.courier.quarantine.cause).toBe("it answered 404");
});

test("a missed deadline quarantines, and an answer after it confirms nothing", async () => {
  const box = post(() => new Promise((resolve) => setTimeout(resolve, 10_100)));
  box.add(1);
  await vi.advanceTimersByTimeAsync(10_200);
  expect([box.courier.quarantine.cause, box.courier.unconfirmed]).toEqual([
    expect.stringContaining("10s"),
    1,
  ]);
});

test("past the bound the oldest events go, and the target is told how many", async () => {
  const box = post(() => DOWN);
  box.add(MAX_UNCONFIRMED);
  await vi.advanceTimersByTimeAsync(0);
  box.add(3);
  box.add(4);
  expect(box.courier.unconfirmed).toBe(MAX_UNCONFIRMED);
  Object.assign(box, { answer: () => (box.tried.length > 2 ? DOWN : undefined), tried: [] });
  await vi.advanceTimersByTimeAsync(250);
  expect(box.tried).toMatchObject([{ type: "gap", missed: 7 }, { id: "8" }, { id: "9" }]);
});
