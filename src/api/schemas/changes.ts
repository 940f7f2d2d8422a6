/** The requests that change a submitted job, or run it again. */
import { z } from "zod";
import { MAX_ARRAY, parseSignal } from "../../config/units.js";
import { SIGNAL_TARGETS, type TermChanges } from "../../core/index.js";
import { parsed } from "../fields.js";
import { after, arrayLimit, idList, limit, priority, size, toggle } from "../requests.js";

const terms = { ...size, time: limit, array_limit: arrayLimit };
const ids = idList(MAX_ARRAY, 1);

export const update = z.strictObject({
  ...terms,
  priority: priority.optional(),
  hold: z.boolean().optional().describe("`true` keeps a queued job from starting, and `false` releases it."),
});
export const updateMany = update.extend({ ids });

export const rerun = z.strictObject({
  ...terms,
  after: after
    .optional()
    .describe(
      "Jobs that must complete first. If the original job never got past its dependencies, `after` or `after_any` is required.",
    ),
  after_any: after.optional(),
});
export const rerunMany = rerun.extend({ ids });

export const requeue = z.strictObject({ hold: toggle });
export const signal = z.strictObject({
  signal: parsed(parseSignal),
  to: z.enum(SIGNAL_TARGETS).default("main"),
});

export type UpdateRequest = z.output<typeof update>;
export type RerunRequest = z.output<typeof rerun>;
/** A rerun's request, with its new terms read. */
export type RerunTerms = Pick<RerunRequest, "after" | "after_any"> & { changes: TermChanges };
