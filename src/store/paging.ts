/** Cuts a query over a large table into pages. The table may change between two of them. */

import { mapPages, PAGE } from "../system/slices.js";
import type { Queries, Value } from "./database.js";

/** A page of sums has few rows to hand over, so it can cover more. */
const SUMMED_PAGE = 2000;

/** The test for the IDs of a page, which are given as JSON. */
export const IN_PAGE = "IN (SELECT value FROM json_each(?1))";

/** The column `id` of a query that reads only an index. As one text, 100,000 IDs take a tenth of the time that rows do. */
export function idsFrom(queries: Queries, sql: string, ...values: Value[]): number[] {
  return JSON.parse(queries.value<string>(`SELECT json_group_array(id) FROM (${sql})`, ...values) ?? "[]");
}

/** Runs a query that uses `IN_PAGE` for each page of the IDs. Its further values start at `?2`. */
export const rowsFor = <T>(queries: Queries, sql: string, ids: number[], ...values: Value[]): Promise<T[]> =>
  mapPages(ids, (page) => queries.all<T>(sql, JSON.stringify(page), ...values));

/** The IDs of the workloads that ended at `sinceAt` or later, newest first. */
export function* endedPages(queries: Queries, sinceAt = 0): Generator<number[]> {
  // In two halves, as 100,000 jobs can have the same end, and each half can go straight to its place in the index.
  const sql = `SELECT id, ended_at FROM workloads WHERE ended_at = ?2 AND id < ?3
     UNION ALL SELECT id, ended_at FROM workloads WHERE ended_at >= ?1 AND ended_at < ?2
     ORDER BY ended_at DESC, id DESC LIMIT ${PAGE}`;
  let [lastAt, lastId] = [Number.MAX_SAFE_INTEGER, 0];
  for (;;) {
    const ids = idsFrom(queries, sql, sinceAt, lastAt, lastId);
    if (ids.length === 0) return;
    lastId = ids.at(-1) as number;
    lastAt = queries.value<number>("SELECT ended_at FROM workloads WHERE id = ?", lastId) as number;
    yield ids;
  }
}

/** Ranges of a table's integer key that together cover all above `after`. Each is `key > low AND key <= high`. */
export function* keyRanges(
  queries: Queries,
  table: string,
  key: string,
  after = 0,
): Generator<[number, number]> {
  const sql = `SELECT ${key} FROM ${table} WHERE ${key} > ? ORDER BY ${key} LIMIT 1 OFFSET ${SUMMED_PAGE}`;
  for (let low = after; low < Number.MAX_SAFE_INTEGER; ) {
    const high = queries.value<number>(sql, low) ?? Number.MAX_SAFE_INTEGER;
    yield [low, high];
    low = high;
  }
}
