/** The kinds of value that answers are made of. Times are ISO 8601; `null` is unknown or none. */
import { z } from "zod";

export const id = z.string();
export const time = z.iso.datetime();
export const maybeTime = time.nullable();
export const maybeText = z.string().nullable();
export const maybeNumber = z.number().nullable();
export const ids = z.array(id);
export const texts = z.array(z.string());
export const params = z
  .record(z.string(), z.string())
  .nullable()
  .describe("The job's parameter values, if it belongs to a sweep. Only its owner and admins see them.");
