/**
 * Changes to many of an origin's jobs that are decided and stored, but not yet made to each job, as in the core's
 * backlog. Entries are worked off strictly in order. A job is offered to no host until every entry that covers it is
 * finished, so no host sees a change in part, and a job that is on a host is in no entry.
 */
import type { Params, TermChanges } from "../../core/index.js";
import type { FleetJob, HostRefusal } from "../job.js";

type OfEachJob =
  "id" | "number" | "array" | "params" | "offer" | "moves" | "refusals" | "abandoned" | "past" | "end";
export type JobTemplate = Omit<FleetJob, OfEachJob> & { array: { id: string; limit: number | null } | null };

/** Has all that a later daemon needs to make the jobs whose own records were not yet stored. */
export interface SubmitChange {
  type: "submit";
  /** What the jobs have in common. Its name has no index. */
  template: JobTemplate;
  array: { indices: number[]; params?: Params[] | undefined } | null;
}

/** These shapes are part of the database's format. */
export type FleetChange =
  | SubmitChange
  | { type: "cancel"; stopMessage: string; atMs: number }
  | { type: "update"; changes: TermChanges }
  | { type: "refusal"; submission: number; refusal: HostRefusal };

export interface FleetBacklogEntry {
  number: number;
  change: FleetChange;
  ids: string[];
  /** How many of the jobs have been changed. */
  done: number;
}

export function submittedJobs({ template, array }: Omit<SubmitChange, "type">): FleetJob[] {
  const { origin, submission, name } = template;
  // Each field is named. V8 would give each spread copy a shape of its own once it gains a field, and be slow to read it.
  return (array?.indices ?? [null]).map((index, nth) => ({
    id: `${origin}:${submission + nth}`,
    origin,
    number: submission + nth,
    submission,
    name: index === null ? name : `${name}[${index}]`,
    owner: template.owner,
    uid: template.uid,
    project: template.project,
    priority: template.priority,
    claim: template.claim,
    host: template.host,
    needs: template.needs,
    container: template.container,
    array:
      index === null ? null : template.array && { id: template.array.id, index, limit: template.array.limit },
    after: template.after,
    afterAny: template.afterAny,
    sharesAfter: template.sharesAfter,
    isHeld: template.isHeld,
    params: array?.params?.[nth],
    timeLimitMs: template.timeLimitMs,
    restated: undefined,
    notBeforeMs: template.notBeforeMs,
    retriesLeft: template.retriesLeft,
    mayOverlap: template.mayOverlap,
    createdAtMs: template.createdAtMs,
    offer: null,
    moves: 0,
    refusals: [],
    abandoned: [],
    past: [],
    end: null,
  }));
}

export class FleetBacklog {
  /** Oldest first. */
  readonly entries: FleetBacklogEntry[] = [];
  /** The entries that have to be stored, or deleted, in the next commit. */
  readonly changed = new Set<FleetBacklogEntry>();
  private lastNumber = 0;
  /** By job: how many entries cover it. */
  private readonly pending = new Map<string, number>();

  get isEmpty(): boolean {
    return this.entries.length === 0;
  }

  /** The jobs of the submissions that are not yet stored to the last. */
  get submittedIds(): string[] {
    const unstored = new Set([...this.entries, ...this.changed]);
    return [...unstored].flatMap(({ change, ids }) => (change.type === "submit" ? ids : []));
  }

  covers({ id }: FleetJob): boolean {
    return this.pending.has(id);
  }

  /** An entry that is not in the backlog until it is added. */
  newEntry(change: FleetChange, ids: string[], done = 0): FleetBacklogEntry {
    return { number: this.lastNumber + 1, change, ids, done };
  }

  add(entry: FleetBacklogEntry): void {
    this.entries.push(entry);
    this.lastNumber = entry.number;
    for (const id of entry.ids) this.pending.set(id, (this.pending.get(id) ?? 0) + 1);
  }

  /** Yields the next jobs to change, up to `most` in all, and counts them as done. */
  *take(most: number): Generator<[FleetChange, string[]]> {
    let left = most;
    for (let entry = this.entries[0]; entry && left > 0; entry = this.entries[0]) {
      const ids = entry.ids.slice(entry.done, entry.done + left);
      left -= ids.length;
      entry.done += ids.length;
      this.changed.add(entry);
      if (entry.done === entry.ids.length) this.finishOldest();
      yield [entry.change, ids];
    }
  }

  private finishOldest(): void {
    for (const id of this.entries.shift()?.ids ?? []) {
      const others = (this.pending.get(id) ?? 1) - 1;
      if (others > 0) this.pending.set(id, others);
      else this.pending.delete(id);
    }
  }
}
