/** The requests and answers about the jobs of an array together. */
import { z } from "zod";
import { END_REASONS } from "../../core/index.js";
import { list, text } from "../fields.js";
import * as requests from "../requests.js";
import { id, maybeNumber, maybeText, params } from "./values.js";

export const arrayQuery = z.object({
  by_id: requests.queryFlag.describe("If true, a job's ID selects the whole array that the job belongs to."),
});

export const pageQuery = z.object({
  limit: z.coerce.number().int().min(1).max(100).default(20),
  offset: z.coerce.number().int().min(0).max(1e9).default(0),
});

export const jobsQuery = z.object({
  ids: text(12_000)
    .transform((ids) => ids.split(","))
    .pipe(list(requests.id, 1000))
    .describe("Up to 1,000 IDs, separated by commas."),
});

export const arraySummary = z.object({
  id: id.describe("The array's ID, which its jobs report as `array_id`."),
  name: z.string(),
  owner: z.string(),
  done: z.number().describe("The number of jobs that completed. Only the latest run of each job counts."),
  failed: z
    .number()
    .describe("The number of jobs that ended without completing. Cancelled jobs are not counted."),
  cancelled: z.number(),
  running: z.number(),
  waiting: z.number(),
  seconds_left: maybeNumber.describe(
    "The time left, estimated from the completed jobs and the number of running jobs.",
  ),
});

export const arrayReport = arraySummary.extend({
  failures: z
    .array(
      z.object({
        id,
        name: z.string(),
        params,
        reason: z.enum(END_REASONS),
        message: z.string(),
        cause: maybeText,
      }),
    )
    .describe("The first jobs that failed. `cause` is the log line that best explains the failure."),
});

export type ArraySummaryJson = z.infer<typeof arraySummary>;
export type ArrayReportJson = z.infer<typeof arrayReport>;
