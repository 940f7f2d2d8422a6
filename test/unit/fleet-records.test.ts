import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { FleetRecords } from "../../src/fleet/records.js";
import { HISTORY } from "../../src/store/history.js";
import { Store } from "../../src/store/store.js";
import { PAGE } from "../../src/system/slices.js";

/** An origin's records. `save` stores a submission of ended jobs, and returns their IDs. `add` also prunes. */
function origin() {
  const home = mkdtempSync(join(tmpdir(), "hotdesk-"));
  const store = new Store(home);
  onTestFinished(() => {
    store.close();
    rmSync(home, { recursive: true });
  });
  const records = new FleetRecords(store.queries, store.outbox, store.environments);
  const save = (name, reasons) => {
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
    records.save({ jobs, events: [], submitted: { key: null, terms: { request: {} } } });
    return jobs.map(({ id }) => id);
  };
  const add = async (name, reasons) => {
    const ids = save(name, reasons);
    for await (const forgotten of records.prune()) expect(forgotten.length).toBeLessThanOrEqual(PAGE);
    return ids;
  };
  return { records, save, add, queries: store.queries };
}

test("fleet jobs that never ran push no result out of the history", async () => {
  const { records, add } = origin();
  const [result] = await add("train", ["completed"]);
  const mistakes = await add("mistake", Array(HISTORY + 10).fill("cancelled"));
  expect(records.job(result).name).toBe("train");
  expect(records.job(mistakes[5])).toBeUndefined();
});

test("a fleet array that is partly forgotten keeps a job that shows its failure", async () => {
  const { records, add } = origin();
  const sweep = await add("sweep", ["failed", "failed", "completed", "completed"]);
  await add("later", Array(HISTORY - 1).fill("completed"));
  expect(sweep.map((id) => records.job(id)?.end.reason)).toEqual([
    "failed",
    undefined,
    undefined,
    "completed",
  ]);
  expect(records.job(sweep[0]).standsForOthers).toBe(true);
});

test("a submission is forgotten with its last job, and a job that is stored during the pruning stays", async () => {
  const { records, save, queries } = origin();
  const old = save("old", Array(3 * PAGE).fill("completed"));
  save("later", Array(HISTORY).fill("completed"));
  const [forgotten, meanwhile] = [[], []];
  for await (const ids of records.prune()) {
    forgotten.push(...ids);
    meanwhile.push(...save("old", ["failed"]));
  }
  expect(forgotten).toEqual(old);
  expect(meanwhile.map((id) => records.job(id).name)).toEqual(["old", "old", "old"]);
  expect(queries.value("SELECT min(id) FROM fleet_submissions")).toBe(old.length + 1);
  expect(await records.startingWith("later", "me")).toHaveLength(HISTORY);
});
