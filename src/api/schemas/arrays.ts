/** The requests and answers about the jobs of an array together. */
import { z } from "zod";
import { END_REASONS } from "../../core/index.js";
import { list, text } from "../fields.js";
import * as requests from "../requests.js";
import { id, maybeNumber, maybeText, params } from "./values.js";

export const arrayQuery = z.object({
  by_id: requests.queryFlag.describe("The ID of a job stands for the array that it is part of."),
});

export const pageQuery = z.object({
  limit: z.coerce.number().int().min(1).max(100).default(20),
  offset: z.coerce.number().int().min(0).max(1e9).default(0),
});

export const jobsQuery = z.object({
  ids: text(12_000)
    .transform((ids) => ids.split(","))
    .pipe(list(requests.id, 1000))
    .describe("Up to 1,000 IDs, with commas."),
});

export const arraySummary = z.object({
  id: id.describe("Its `array_id`."),
  name: z.string(),
  owner: z.string(),
  done: z.number().describe("How many have completed. Of each job, only the latest run counts."),
  failed: z.number().describe("How many have ended in another way, but were not cancelled."),
  cancelled: z.number(),
  running: z.number(),
  waiting: z.number(),
  seconds_left: maybeNumber.describe(
    "An estimate, from the jobs that have completed and the number that run.",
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
    .describe("The first of the failed jobs. `cause` is as in `why`."),
});

export type ArraySummaryJson = z.infer<typeof arraySummary>;
export type ArrayReportJson = z.infer<typeof arrayReport>;
