/** Stores the core's backlog: the changes to many jobs that those jobs' own rows do not all show yet. */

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

/** A change of the core's backlog, or of a fleet origin's. */
type Change = { type: string; array?: { params?: Params[] | undefined } | null };

export function jsonOfChange(change: Change): string {
  if (!change.array?.params) return JSON.stringify(change);
  return JSON.stringify({ ...change, array: { ...change.array, params: pack(change.array.params) } });
}

export function changeFrom<T extends Change>(json: string): T {
  const change = JSON.parse(json);
  if (change.array?.params) change.array.params = unpack(change.array.params);
  return change;
}

/** Call within the transaction that stores the jobs which the entry has changed. */
export function saveBacklogEntry(queries: Queries, { number, change, ids, done }: BacklogEntry): void {
  if (done === ids.length) queries.run("DELETE FROM backlog WHERE number = ?", number);
  else if (queries.run("UPDATE backlog SET done = ? WHERE number = ?", done, number) === 0) {
    const submission = change.type === "submit" ? change.terms.submission : null;
    const sql = "INSERT INTO backlog VALUES (?, ?, ?, ?, ?)";
    queries.run(sql, number, submission, done, JSON.stringify(ids), jsonOfChange(change));
  }
}

export function storedBacklog(queries: Queries): BacklogEntry[] {
  const sql = "SELECT number, done, ids, change FROM backlog ORDER BY number";
  return queries
    .all<{ number: number; done: number; ids: string; change: string }>(sql)
    .map(({ ids, change, ...entry }) => ({ ...entry, ids: JSON.parse(ids), change: changeFrom(change) }));
}

/** Whether some of the submission's jobs have no row of their own yet. */
export const hasUnstoredJobs = (queries: Queries, submission: number): boolean =>
  queries.value("SELECT 1 FROM backlog WHERE submission = ?", submission) !== undefined;

/** The highest ID that a submission in the backlog has taken, or 0. */
export const lastIdInBacklog = (queries: Queries): number =>
  queries.value<number>("SELECT max(submission + json_array_length(ids) - 1) FROM backlog") ?? 0;
