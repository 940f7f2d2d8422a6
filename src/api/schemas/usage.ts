/** The query and the answer of `usage`. */
import { z } from "zod";
import { parsePeriod } from "../../config/period.js";
import { parseLimit } from "../../config/units.js";
import { parsed } from "../fields.js";
import { maybeNumber, maybeText, time } from "./values.js";

export const usageQuery = z.object({
  since: parsed(parseLimit)
    .optional()
    .describe("How far back to report, such as `12h` or `7d`. Without `from` or `to`, the default is `30d`."),
  from: parsed(parsePeriod)
    .optional()
    .describe(
      "The start of the range: a year, month, day or ISO 8601 time. Without an offset, the daemon's time zone applies.",
    ),
  to: parsed(parsePeriod)
    .optional()
    .describe("The end of the range, written like `from`. A year, month or day is included to its end."),
  by: z
    .enum(["user", "project"])
    .optional()
    .describe("How to group the rows. The default is by both user and project."),
});

const measured = {
  gpu_hours_used: z
    .number()
    .describe("GPU-hours of VRAM that was measured in use. Half of a GPU's VRAM for two hours is 1."),
  gpu_hours_busy: maybeNumber.describe(
    "This row's share of GPU utilization, in GPU-hours. 50% utilization for two hours is 1.",
  ),
  gpu_hours_busy_unknown: z
    .number()
    .describe(
      "The GPU-hours leased (for foreign use, the GPU-hours used) while the utilization was unknown.",
    ),
};

export const usage = z.object({
  from: time,
  to: time,
  usage: z.array(
    z.object({
      user: maybeText,
      project: maybeText,
      gpu_hours_leased: z.number().describe("GPU-hours leased. Half of a GPU's VRAM for two hours is 1."),
      ...measured,
    }),
  ),
  foreign: z
    .array(
      z.object({
        user: maybeText.describe(
          "The user's name, or the uid if there is no name. `null` for use that cannot be attributed.",
        ),
        gpu_hours_leased_elsewhere: z
          .number()
          .describe("GPU-hours leased from this user's own daemon on the same machine."),
        ...measured,
      }),
    )
    .describe("GPU use by programs with no lease from this daemon. It is always grouped by user."),
  recorded_from: time.describe("When the records begin. The figures leave out earlier use."),
  foreign_recorded_from: time.describe("When the records for `foreign` begin."),
});

export type UsageQuery = z.infer<typeof usageQuery>;
export type UsageJson = z.infer<typeof usage>;
