/** Stores the backlogs of the core and of a fleet's origin: the changes to many jobs that those jobs' own rows do not all show yet. */

import type { BacklogEntry, Params } from "../core/index.js";
import type { Queries } from "./database.js";

/** A sweep repeats each value in many jobs, which written out could come to 40 MB. So each is stored once. */
interface PackedParams {
  names: string[];
  values: string[];
  /** For each job in turn, the position in `values` of each name's value. */
  positions: number[];
}

function pack(all: Params[]): PackedParams {
  const names = Object.keys(all[0] ?? {});
  const known = new Map<string, number>();
  const positionOf = (value = "") => known.get(value) ?? known.set(value, known.size).size - 1;
  const positions: number[] = [];
  for (const params of all) for (const name of names) positions.push(positionOf(params[name]));
  return { names, values: [...known.keys()], positions };
}

const unpack = ({ names, values, positions }: PackedParams): Params[] =>
  Array.from({ length: positions.length / names.length }, (_, job) =>
    Object.fromEntries(
      names.map((name, nth) => [name, values[positions[job * names.length + nth] ?? 0] ?? ""]),
    ),
  );

type Change = { type: string; array?: { params?: Params[] | undefined } | null };

interface Entry {
  number: number;
  change: Change;
  ids: unknown[];
  done: number;
}

function jsonOf(change: Change): string {
  if (!change.array?.params) return JSON.stringify(change);
  return JSON.stringify({ ...change, array: { ...change.array, params: pack(change.array.params) } });
}

function changeFrom(json: string): Change {
  const change = JSON.parse(json);
  if (change.array?.params) change.array.params = unpack(change.array.params);
  return change;
}

export class BacklogTable<E extends Entry> {
  /** `lookupIdOf` gives the table's second column, by which a submission is looked up. It is null for any other change. */
  constructor(
    private readonly queries: Queries,
    private readonly table: "backlog" | "fleet_backlog",
    private readonly lookupIdOf: (entry: E) => number | null,
  ) {}

  /** Call within the transaction that stores the jobs which the entry has changed. */
  save(entry: E): void {
    const { queries, table } = this;
    const { number, change, ids, done } = entry;
    if (done === ids.length) queries.run(`DELETE FROM ${table} WHERE number = ?`, number);
    else if (queries.run(`UPDATE ${table} SET done = ? WHERE number = ?`, done, number) === 0) {
      const sql = `INSERT INTO ${table} VALUES (?, ?, ?, ?, ?)`;
      queries.run(sql, number, this.lookupIdOf(entry), done, JSON.stringify(ids), jsonOf(change));
    }
  }

  /** Oldest first. */
  entries(): E[] {
    const sql = `SELECT number, done, ids, change FROM ${this.table} ORDER BY number`;
    return this.queries
      .all<{ number: number; done: number; ids: string; change: string }>(sql)
      .map(
        ({ ids, change, ...entry }) => ({ ...entry, ids: JSON.parse(ids), change: changeFrom(change) }) as E,
      );
  }
}

export const hostBacklogTable = (queries: Queries): BacklogTable<BacklogEntry> =>
  new BacklogTable(queries, "backlog", ({ change }) =>
    change.type === "submit" ? change.terms.submission : null,
  );

/** Whether some of the submission's jobs have no row of their own yet. */
export const hasUnstoredJobs = (queries: Queries, submission: number): boolean =>
  queries.value("SELECT 1 FROM backlog WHERE submission = ?", submission) !== undefined;

/** The highest ID that a submission in the backlog has taken, or 0. */
export const lastIdInBacklog = (queries: Queries): number =>
  queries.value<number>("SELECT max(submission + json_array_length(ids) - 1) FROM backlog") ?? 0;
