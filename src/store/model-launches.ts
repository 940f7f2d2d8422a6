import type { Queries } from "./database.js";

/** The ID of a model's latest launch, or of a later one that failed before it had a lease. Other refusals do not count. */
export function lastLaunchOf(queries: Queries, model: string): number | undefined {
  const sql = `SELECT id FROM workloads WHERE name = ? AND kind = 'model'
     AND (lease IS NOT NULL OR reason = 'launch_failed') ORDER BY id DESC LIMIT 1`;
  return queries.value<number>(sql, model);
}
