import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { Store } from "../../src/store/store.js";

test("history is bounded for each owner and each kind, and what is live is never pruned", async () => {
  const home = mkdtempSync(join(tmpdir(), "hotdesk-"));
  vi.stubEnv("HOTDESK_RUNTIME_DIR", home);
  const store = new Store(home);
  onTestFinished(() => {
    store.close();
    rmSync(home, { recursive: true });
  });
  const blank = {
    kind: "model",
    name: "a",
    owner: "me",
    project: null,
    priority: 0,
    task: null,
    recovery: null,
    attempts: 0,
    claim: {},
    lease: null,
    reason: null,
    message: null,
    exitCode: null,
    createdAt: 0,
    startedAt: null,
  };
  const ended = Array.from({ length: 10_500 }, (_, n) => ({
    ...blank,
    id: n + 2,
    state: "ended",
    endedAt: n,
  }));
  store.commit({
    workloads: [
      { ...blank, id: 1, state: "running", endedAt: null },
      { ...ended[0], id: 0, owner: "other" },
      { ...ended[0], id: -1, kind: "job", attempts: 1, reason: "completed" },
      { ...ended[0], id: -2, attempts: 1 },
      ...ended,
    ],
    submissions: [],
    attempts: [],
    released: [],
    events: [],
    sizes: new Map(),
  });
  for await (const id of store.prune()) expect(store.workload(id)).toBeUndefined();
  expect([0, 1, 2, 500, 502].map((id) => store.workload(id)?.id)).toEqual([0, 1, undefined, undefined, 502]);
  expect([-1, -2].map((id) => store.workload(id)?.id)).toEqual([-1, -2]);
  expect(store.lastId()).toBe(10_501);
});
