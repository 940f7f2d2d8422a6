// The database, as JSON text in the product's own record format.
import { recordOf, workloadFrom } from "../../src/store/records.js";

export class Disk {
  /** `fails` writes nothing. `short` still writes, and has no room for new work. */
  fault = undefined;
  workloads = new Map();
  unfinished = new Set();
  /** The tokens of attempts whose pid is stored. */
  handles = new Set();
  after = new Map();
  /** By number, as JSON. */
  backlog = new Map();
  sizes = new Map();
  pauses = [];
  lastId = 0;

  commit({ workloads, submissions, backlog, attempts, sizes, pauses }) {
    if (this.fault === "fails") throw new Error("disk I/O error");
    for (const workload of workloads) {
      this.workloads.set(workload.id, JSON.stringify(recordOf(workload, "me", 0)));
      this.unfinished[workload.end ? "delete" : "add"](workload.id);
      this.lastId = Math.max(this.lastId, workload.id);
    }
    for (const { id, after, afterAny } of submissions)
      this.after.set(id, structuredClone({ after, afterAny }));
    for (const entry of backlog) {
      if (entry.done === entry.ids.length) this.backlog.delete(entry.number);
      else this.backlog.set(entry.number, JSON.stringify(entry));
      this.lastId = Math.max(this.lastId, ...entry.ids);
    }
    for (const { lease } of attempts) this.handles.delete(lease.token);
    for (const [model, size] of sizes) this.sizes.set(model, structuredClone(size));
    if (pauses) this.pauses = structuredClone(pauses);
  }

  saveHandle(token) {
    if (this.fault !== "fails") this.handles.add(token);
    return this.fault !== "fails";
  }

  record(id) {
    return JSON.parse(this.workloads.get(id) ?? "null");
  }

  get entries() {
    return [...this.backlog.values()].map((json) => JSON.parse(json)).sort((a, b) => a.number - b.number);
  }

  /** Whether the next daemon would know of the workload. */
  has(id) {
    return (
      this.workloads.has(id) ||
      this.entries.some(({ change, ids }) => change.type === "submit" && ids.includes(id))
    );
  }

  load() {
    const workloads = [...this.unfinished]
      .sort((a, b) => a - b)
      .map((id) => workloadFrom(this.record(id), (submission) => this.after.get(submission)));
    const [sizes, pauses] = structuredClone([this.sizes, this.pauses]);
    return { workloads, backlog: this.entries, stored: { nextId: this.lastId + 1, sizes, pauses } };
  }
}
