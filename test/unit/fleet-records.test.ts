import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { FleetRecords } from "../../src/fleet/records.js";
import { HISTORY } from "../../src/store/history.js";
import { Store } from "../../src/store/store.js";

/** An origin's records. `add` stores one submission of jobs that have ended, and returns their IDs. */
function origin() {
  const home = mkdtempSync(join(tmpdir(), "hotdesk-"));
  const store = new Store(home);
  onTestFinished(() => {
    store.close();
    rmSync(home, { recursive: true });
  });
  const records = new FleetRecords(store.queries, store.outbox, store.environments);
  const add = (name, reasons) => {
    const submission = records.lastNumber() + 1;
    const jobs = reasons.map((reason, index) => ({
      id: `a:${submission + index}`,
      number: submission + index,
      submission,
      owner: "me",
      name: reasons.length > 1 ? `${name}[${index}]` : name,
      array: reasons.length > 1 ? { id: `a:${submission}`, index } : null,
      past: reason === "cancelled" ? [] : [{ host: "a" }],
      abandoned: [],
      end: { reason, atMs: submission + index },
    }));
    records.save(jobs, [], [], { key: null, terms: { request: {} } });
    return jobs.map(({ id }) => id);
  };
  return { records, add };
}

test("fleet jobs that never ran push no result out of the history", () => {
  const { records, add } = origin();
  const [result] = add("train", ["completed"]);
  const mistakes = add("mistake", Array(HISTORY + 10).fill("cancelled"));
  expect(records.job(result).name).toBe("train");
  expect(records.job(mistakes[5])).toBeUndefined();
});

test("a fleet array that is partly forgotten keeps a job that shows its failure", () => {
  const { records, add } = origin();
  const sweep = add("sweep", ["failed", "failed", "completed", "completed"]);
  add("later", Array(HISTORY - 1).fill("completed"));
  expect(sweep.map((id) => records.job(id)?.end.reason)).toEqual([
    "failed",
    undefined,
    undefined,
    "completed",
  ]);
  expect(records.job(sweep[0]).standsForOthers).toBe(true);
});
